//! A whole spec.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::builder::{LayoutBuilder, secret_name};
use super::common::{CommonFields, Member};
use super::error::{Fault, Line, SpecError};
use super::field::parsed;
use super::layouts::{Layout, Section};
use super::profile::Profile;
use super::record::{Binding, Flattened, Key, Record, record};
use super::rules::Rollout;
use super::store::{Encryption, StoreAddress, check_encryption};
use super::wanted::Wanted;
use super::written::{Written, WrittenField};
use crate::notice::{Advice, Notice};
use crate::secret::checks;
use crate::text::yaml::{self, ForeignDocument, Node};
use crate::text::{self, TextError};
use crate::value::{Host, Lifetime, Name};
use crate::x509::{Certificate, KeyAlgorithm};

pub(crate) const DEFAULT_STORE: &str = "store";
pub(crate) const DEFAULT_OUT: &str = "out";

record! {
    /// What a cluster looks like: its layout, members and clients.
    ///
    /// Build one in code, or [`parse`](Self::parse) the text of a `pki.yaml`, which reaches every
    /// setting. A spec built in code is checked as a whole when it is used. Two specs are equal if
    /// they state the same fields with the same values, however they were written.
    ///
    /// # In a custom resource
    ///
    /// The serde form is that of `pki.yaml`, in any self-describing format. Deserializing makes
    /// every check that `parse` makes, and an error gives the path of the field at fault. In the
    /// resource's schema, declare the field as an object with
    /// `x-kubernetes-preserve-unknown-fields: true`. The API server then stores invalid specs too,
    /// so a controller that lists many should take each as a JSON value and convert it on its own.
    ///
    /// ```
    /// use etcd_pki::{Layout, Spec};
    /// use serde_json::json;
    ///
    /// let mut resource = json!({
    ///     "version": 1, "layout": "etcd", "name": "demo",
    ///     "members": [{"name": "a", "hosts": ["192.0.2.1"]}],
    /// });
    /// let spec: Spec = serde_json::from_value(resource.clone())?;
    /// assert_eq!((spec.layout(), spec.secret_namespace()), (Layout::Etcd, "kube-system"));
    /// assert_eq!(serde_json::to_value(&spec)?, resource);
    ///
    /// resource["members"][0]["hosts"][0] = json!("192.0.2.1:2379");
    /// let error = serde_json::from_value::<Spec>(resource).unwrap_err();
    /// assert!(error.to_string().starts_with("members[0].hosts[0]: `192.0.2.1:2379` is not"));
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub struct Spec {
        name: Name = Key::required("name").checked(check_name),
        common: CommonFields = Flattened,
        store: StoreAddress = Key::with_default("store", StoreAddress::Folder(DEFAULT_STORE.into())),
        encryption: Option<Encryption> = Key::optional("encryption").checked(check_encryption),
        out: PathBuf = Key::with_default("out", PathBuf::from(DEFAULT_OUT)),
        folders_line: Line = FoldersLine,
        section: Section = LayoutSection,
    }
}

impl Spec {
    /// A spec with no members yet. For kOps, `name` is the cluster's DNS name; for Karmada, the
    /// instance's.
    pub fn new(layout: Layout, name: Name) -> Self {
        Self {
            name,
            common: CommonFields::default(),
            store: StoreAddress::Folder(DEFAULT_STORE.into()),
            encryption: None,
            out: DEFAULT_OUT.into(),
            folders_line: Line::default(),
            section: layout.default_section(),
        }
    }

    /// Reads and checks the text of a `pki.yaml`. `docs/spec.md` lists its fields.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self, SpecError> {
        Self::read(bytes.as_ref())?.checked()
    }

    /// Changes the name.
    #[must_use]
    pub fn name(mut self, name: Name) -> Self {
        self.name = name;
        self
    }

    /// Adds a member, with the names and addresses it has beyond those that the layout gives it.
    #[must_use]
    pub fn member(mut self, name: Name, hosts: impl IntoIterator<Item = Host>) -> Self {
        let member = Member::new(name, hosts.into_iter().collect());
        self.common.members.push(member);
        self
    }

    /// Adds a client.
    #[must_use]
    pub fn client(mut self, name: Name) -> Self {
        self.common.add_client(name);
        self
    }

    /// Sets the key type of leaves and of new CAs.
    #[must_use]
    pub fn key(mut self, algorithm: KeyAlgorithm) -> Self {
        self.common.key = Some(algorithm);
        self
    }

    /// Sets how long leaves last.
    #[must_use]
    pub fn validity(mut self, validity: Lifetime) -> Self {
        self.common.validity = Some(validity);
        self
    }

    /// Sets the Secrets' namespace.
    #[must_use]
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.common.namespace = Some(namespace.to_owned());
        self
    }

    /// The kind of deployment.
    pub fn layout(&self) -> Layout {
        self.section.layout()
    }

    /// The spec's `name`.
    pub fn cluster_name(&self) -> &Name {
        &self.name
    }

    /// Each member's name, and the hosts that the spec lists for it.
    pub fn members(&self) -> impl Iterator<Item = (&Name, &[Host])> {
        self.common.members.iter().map(|m| (&m.name, &m.hosts[..]))
    }

    /// The clients that the spec lists. The layout may add its own.
    pub fn clients(&self) -> impl Iterator<Item = &Name> {
        self.common.clients.iter().map(|client| &client.name)
    }

    /// The key type of the leaves and new CAs that state none: the spec's, or else the layout's.
    pub fn key_algorithm(&self) -> KeyAlgorithm {
        self.common.key.unwrap_or(self.profile().key)
    }

    /// How long the leaves that state no validity last: the spec's, or else 365 days.
    pub fn leaf_validity(&self) -> Lifetime {
        self.common.validity_or_default()
    }

    /// The Secrets' namespace: the spec's, or else the layout's.
    pub fn secret_namespace(&self) -> &str {
        self.common.namespace_or_default(self.profile())
    }

    /// The labels of every Secret, in the order of their keys.
    pub fn secret_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.common.labels.0.iter().map(|(k, v)| (&**k, &**v))
    }
}

/// What the rest of the crate asks of a spec, so that none of it names a layout.
impl Spec {
    /// Checks the spec as a whole and lays it out.
    pub(crate) fn wanted(&self) -> Result<Wanted, SpecError> {
        let mut builder = LayoutBuilder::new(&self.name, &self.common, self.profile())?;
        let defaults = self.section.rules().lay_out(&mut builder)?;
        builder.finish(defaults)
    }

    /// How the changes of a run reach the cluster, beyond copying files and restarting.
    pub(crate) fn instructions(&self, rollout: &Rollout<'_>) -> Vec<Advice> {
        let rules = self.section.rules();
        rules.instructions(&self.name, &self.common, rollout)
    }

    /// The deployment's program that could not load this CA's key, if there is one.
    pub(crate) fn program_that_cannot_load(&self, ca: &Certificate) -> Option<&'static str> {
        let limit = self.profile().limit_against(ca.public_key().into())?;
        Some(limit.program)
    }

    /// A warning, if the deployment's own tools would replace this CA.
    pub(crate) fn warning_about(&self, ca: &Certificate) -> Option<Notice> {
        self.section.rules().warning_about(ca)
    }

    /// What the spec asks for that the deployment's own tools will not honour.
    pub(crate) fn notices_on_applying(&self) -> Vec<Notice> {
        self.section.rules().notices_on_applying(&self.common)
    }

    /// Why etcd's CA is Kubernetes' too, where the deployment always has it so.
    pub(crate) fn why_ca_is_shared(&self) -> Option<&'static str> {
        self.section.rules().why_ca_is_shared()
    }

    /// How members get new leaves, where they issue their own from the CA's key.
    pub(crate) fn how_members_reissue(&self) -> Option<&'static str> {
        self.section.rules().how_members_reissue()
    }

    /// Words for the programs that run beside a member and have leaves with its names.
    pub(crate) fn neighbours(&self) -> &'static [&'static str] {
        self.profile().neighbours
    }

    pub(crate) fn profile(&self) -> &'static Profile {
        self.section.rules().profile()
    }
}

/// Reading and writing. Text and serde both go through `from_node` and `to_fields`.
impl Spec {
    /// Checks each field, but not how they fit together.
    pub(crate) fn read(bytes: &[u8]) -> Result<Self, SpecError> {
        let documents = yaml::documents(&text::decode(bytes)?)?;
        let [root] = &documents[..] else {
            return Err(SpecError::from(TextError::Expected {
                line: documents.get(1).map_or(1, |second| second.line),
                expected: "one spec, with `version`, `layout` and `name`",
            }));
        };
        Self::from_node(root)
    }

    pub(crate) fn checked(self) -> Result<Self, SpecError> {
        self.wanted()?;
        Ok(self)
    }

    fn from_node(root: &Node) -> Result<Self, SpecError> {
        // A newer spec may have fields that we do not know, so the version is checked first.
        if let Some(version) = root.get("version")
            && version.word()? != "1"
        {
            let found = version.word()?.chars().take(20).collect();
            return Err(SpecError::at(version, Fault::Version(found)));
        }

        // A misspelt `layout` is better reported as an unknown field than as a missing one.
        let layout = root.get("layout").map_or(Ok(Layout::Etcd), parsed)?;
        let profile = layout.profile();
        root.only_fields(&[&["version", "layout"], &Self::keys(profile)[..]].concat())?;
        root.require("version")?;
        root.require("layout")?;
        Self::read_fields(root, profile)
    }

    pub(crate) fn to_fields(&self) -> Vec<WrittenField> {
        let mut fields = vec![
            WrittenField::new("version", Written::Number(1)),
            WrittenField::new("layout", Written::text(self.layout())),
        ];
        fields.extend(self.write_fields());
        fields
    }
}

impl Serialize for Spec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Written::Map(self.to_fields()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = ForeignDocument::deserialize(deserializer)?;
        let spec = Self::from_node(&document.root).map_err(|error| document.error(error))?;
        let understood = Written::Map(spec.to_fields());
        if let Some(node) = boolean_taken_for_text(&document, &document.root, &understood) {
            return Err(document.not_text(node));
        }
        spec.checked().map_err(|error| document.error(error))
    }
}

/// Finds a boolean below `node` that stands where the spec, as it was `understood`, has text.
///
/// kubectl reads an unquoted `no` or `y` as a boolean. The word is lost by the time it gets here,
/// and a member must not quietly be named `false` instead.
fn boolean_taken_for_text<'a>(
    document: &ForeignDocument,
    node: &'a Node,
    understood: &Written,
) -> Option<&'a Node> {
    let search = |(node, understood)| boolean_taken_for_text(document, node, understood);
    match understood {
        Written::Flag(_) => None,
        _ if document.was_boolean(node) => Some(node),
        Written::List(items) => node.items().iter().zip(items).find_map(search),
        _ => {
            let fields = understood.fields().iter();
            let fields: HashMap<_, _> = fields.map(|f| (&f.key, &f.value)).collect();
            let entries = node.entries().iter();
            // A field that is not written back has its default, and no default is such a word.
            let mut pairs = entries.filter_map(|e| Some((&e.value, *fields.get(&e.key)?)));
            pairs.find_map(search)
        }
    }
}

/// The name starts the name of every Secret.
fn check_name(name: &Name, _: &Profile) -> Result<(), Fault> {
    Ok(checks::check_name(&secret_name(&[name.as_str()]))?)
}

/// The line to blame if `store` and `out` overlap.
struct FoldersLine;

impl Binding<Line> for FoldersLine {
    fn read(self, root: &Node, _: &Profile) -> Result<Line, SpecError> {
        let folder = root.get("out").or(root.get("store"));
        Ok(folder.map(Line::of).unwrap_or_default())
    }
}

/// The mapping under the layout's name. A layout with no settings has none.
struct LayoutSection;

impl Binding<Section> for LayoutSection {
    fn keys(self, profile: &Profile) -> Vec<&'static str> {
        let has_settings = Layout::with_profile(profile).has_settings();
        Vec::from_iter(has_settings.then_some(profile.name))
    }

    fn read(self, root: &Node, profile: &Profile) -> Result<Section, SpecError> {
        let layout = Layout::with_profile(profile);
        match root.get(profile.name) {
            Some(node) => layout.read_section(node),
            None => Ok(layout.default_section()),
        }
    }

    fn write(self, section: &Section) -> Vec<WrittenField> {
        let (name, fields) = (section.rules().profile().name, section.write_fields());
        if fields.is_empty() {
            return Vec::new();
        }
        vec![WrittenField::new(name, Written::Map(fields))]
    }
}
