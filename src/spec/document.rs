//! A whole spec.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::builder::{LayoutBuilder, secret_name};
use super::common::{Fields, Member};
use super::error::SpecError;
use super::layouts::{Layout, Profile, Section};
use super::wanted::Wanted;
use crate::error::Remedy;
use crate::notice::Notice;
use crate::secret::checks;
use crate::text::yaml::{self, Entry, Line, Node};
use crate::text::{TextError, hide_secrets};
use crate::value::{Host, Lifetime, Name};
use crate::x509::KeyAlgorithm;

/// What a cluster looks like: its layout, members and clients.
///
/// Build one in code, where [`edit`](Self::edit) reaches every field, or [`parse`](Self::parse) the
/// text of a `pki.yaml`. A spec built in code is checked as a whole when it is used. Two specs are equal if
/// they state the same fields with the same values, however they were written.
///
/// # In a custom resource
///
/// The serde form is that of `pki.yaml`, in any self-describing format. Deserializing makes
/// every check that `parse` makes, and an error gives the path of the field at fault. The feature
/// `schemars` gives it a schema for the resource. The API server stores specs that fit the schema
/// and are still not valid, so a controller should take each as a JSON value and convert it on its own.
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub(crate) name: Name,
    pub(crate) common: Fields,
    pub(crate) section: Section,
    /// The line to blame if `store` and `out` overlap.
    pub(crate) folders_line: Line,
}

impl Spec {
    /// A spec with no members yet. For kOps, `name` is the cluster's DNS name; for Karmada, the
    /// instance's.
    pub fn new(layout: Layout, name: Name) -> Self {
        Self {
            name,
            common: Fields::default(),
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

    /// Changes any of the fields, and checks each as [`parse`](Self::parse) would.
    ///
    /// ```
    /// use etcd_pki::spec::{Client, Member};
    /// use etcd_pki::{Layout, Spec, Url};
    ///
    /// let mut member = Member::new("a".parse()?, vec!["192.0.2.1".parse()?]);
    /// member.client_url = "https://192.0.2.1:4001".parse::<Url>()?.into();
    /// let mut backup = Client::new("backup".parse()?);
    /// backup.options.common_name = Some("root".into());
    ///
    /// let spec = Spec::new(Layout::Etcd, "demo".parse()?).edit(|fields| {
    ///     fields.members.push(member);
    ///     fields.clients.push(backup);
    /// })?;
    /// assert!(spec.to_yaml().contains("commonName: root"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn edit(mut self, change: impl FnOnce(&mut Fields)) -> Result<Self, SpecError> {
        change(&mut self.common);
        let root = self.to_node();
        let blamed = |error: SpecError| root.blame::<de::value::Error>(error.line, &error.reason);
        Self::from_node(&root).map_err(|error| SpecError::new(blamed(error)))?;
        Ok(self)
    }

    /// Sets the layout, with its own settings.
    #[must_use]
    pub fn section(mut self, section: Section) -> Self {
        self.section = section;
        self
    }

    /// The fields as they are stated, with no default filled in.
    pub fn fields(&self) -> &Fields {
        &self.common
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

    /// The key type of the leaves and new CAs that state none: the spec's, or else the layout's.
    pub fn key_algorithm(&self) -> KeyAlgorithm {
        self.common.key.unwrap_or(self.profile().key)
    }

    /// How long the leaves that state no validity last: the spec's, or else 365 days.
    pub fn leaf_validity(&self) -> Lifetime {
        self.common.validity_or_default()
    }

    /// The Secrets' namespace: the spec's, or else the layout's. It is empty if they have none.
    pub fn secret_namespace(&self) -> &str {
        self.common.namespace_or_default(self.profile())
    }
}

/// What the rest of the crate asks of a spec, so that none of it names a layout.
impl Spec {
    /// Checks the spec as a whole and lays it out.
    pub(crate) fn wanted(&self) -> Result<Wanted, SpecError> {
        if self.common.members.is_empty() && self.profile().needs_members {
            let name = self.profile().name;
            let message = format!(
                "the {name} layout needs at least one member; add `members: [{{name: a, hosts: [192.0.2.1]}}]`"
            );
            return Err(SpecError::new(message).suggest(Remedy::NameMembers));
        }
        self.lay_out()
    }

    /// The same, with or without members.
    pub(crate) fn lay_out(&self) -> Result<Wanted, SpecError> {
        let mut builder = LayoutBuilder::new(&self.name, &self.common, self.profile())?;
        let defaults = self.section.rules().lay_out(&mut builder)?;
        builder.finish(defaults)
    }

    /// What the spec asks for that the deployment's own tools will not honour.
    pub(crate) fn notices_on_applying(&self) -> Vec<Notice> {
        self.section.rules().notices_on_applying(&self.common)
    }

    /// How members get new leaves, where they issue their own from the CA's key.
    pub(crate) fn how_members_reissue(&self) -> Option<&'static str> {
        self.profile().how_members_reissue
    }

    pub(crate) fn profile(&self) -> &'static Profile {
        self.section.rules().profile()
    }
}

/// Reading and writing. Text and serde both go through a tree.
impl Spec {
    /// Checks each field, but not how they fit together.
    pub(crate) fn read(bytes: &[u8]) -> Result<Self, SpecError> {
        Self::from_node(&yaml::document(
            bytes,
            "one spec, with `version`, `layout` and `name`",
        )?)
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
            let found = hide_secrets(version.word()?);
            let reason = format!(
                "this release reads `version: 1`, not `{found:.20}`; upgrade etcd-pki if the spec is newer"
            );
            return Err(TextError::new(version.line, reason).into());
        }

        // A misspelt `layout` is better reported as an unknown field than as a missing one.
        let layout = root.get("layout").map_or(Ok(Layout::Etcd), Node::read)?;
        let profile = layout.profile();
        check_member_shapes(root, profile)?;
        let common = root.read_beside(&["version", "layout", "name", profile.name])?;
        root.require("version")?;
        root.require("layout")?;
        let spec = Self {
            name: root.require("name")?.read()?,
            common,
            section: layout.section(root.get(profile.name))?,
            folders_line: Line(root.get("out").or(root.get("store")).map(|node| node.line)),
        };
        spec.check_fields(root)?;
        Ok(spec)
    }

    /// The checks of single fields that go beyond their types.
    fn check_fields(&self, root: &Node) -> Result<(), SpecError> {
        let (common, profile) = (&self.common, self.profile());
        // The name starts the name of every Secret.
        let name = secret_name(&[self.name.as_str()]);
        blame(root.get("name"), checks::check_name(&name))?;
        let namespace = common.checked_namespace(profile);
        blame(root.get("namespace"), namespace.map(drop))?;
        blame(root.get("key"), profile.check_key(self.key_algorithm()))?;
        if let (Some(_), Some(reason)) = (&common.encryption, profile.why_no_encryption) {
            return blame(root.get("encryption"), Err(SpecError::new(reason)));
        }

        let secrets = root
            .at(&["outputs", "secrets"])
            .map_or(&[][..], Node::items);
        for owner in std::iter::once(root).chain(secrets) {
            let entries = |key| owner.get(key).map_or(&[][..], Node::entries);
            for Entry { key, value, .. } in entries("labels") {
                blame(Some(value), checks::check_label(key, value.word()?))?;
            }
            let mut bytes = 0;
            for Entry { key, value, .. } in entries("annotations") {
                bytes += key.len() + value.text().map_or(0, str::len);
                let checked =
                    checks::check_annotation_key(key).and(checks::check_annotations_size(bytes));
                blame(Some(value), checked)?;
            }
            if let Some(data) = owner.get("data").filter(|data| data.entries().is_empty()) {
                return Err(data
                    .expected("at least one key, as in `tls.crt: {chain: a/server}`")
                    .into());
            }
        }
        Ok(())
    }

    pub(crate) fn to_node(&self) -> Node {
        #[derive(Serialize)]
        struct Document<'a> {
            version: u32,
            layout: Layout,
            name: &'a Name,
            #[serde(flatten)]
            common: &'a Fields,
            #[serde(flatten)]
            section: Option<&'a Section>,
        }

        // Plain etcd's section is empty while it has its defaults.
        let is_empty =
            self.layout() == Layout::Etcd && self.section == Layout::Etcd.default_section();
        let document = Document {
            version: 1,
            layout: self.layout(),
            name: &self.name,
            common: &self.common,
            section: (!is_empty).then_some(&self.section),
        };
        Node::of(&document).expect("a spec is plain data")
    }
}

fn blame(node: Option<&Node>, checked: Result<(), impl Into<SpecError>>) -> Result<(), SpecError> {
    checked.map_err(|error| error.into().at(Line(node.map(|node| node.line))))
}

/// A member has one URL for each port, unless it runs several etcd clusters.
fn check_member_shapes(root: &Node, profile: &Profile) -> Result<(), TextError> {
    for member in root.get("members").map_or(&[][..], Node::items) {
        for key in ["etcdNames", "clientUrl", "peerUrl", "managerUrl"] {
            match member.get(key) {
                None => {}
                Some(node) if profile.has_several_clusters => {
                    let expected = "one for each etcd cluster, as in `{main: ..., events: ...}`";
                    node.map().map_err(|_| node.expected(expected))?;
                }
                Some(node) if ["etcdNames", "managerUrl"].contains(&key) => {
                    let reason = format!(
                        "unknown field `{key}`; remove it, or check that it is in the right place"
                    );
                    return Err(TextError::new(node.line, reason));
                }
                Some(node) => _ = node.word()?,
            }
        }
    }
    Ok(())
}

impl Serialize for Spec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_node().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let root = Node::deserialize(deserializer)?;
        let spec = Self::from_node(&root).and_then(Self::checked);
        spec.map_err(|error| root.blame(error.line, &error.reason))
    }
}
