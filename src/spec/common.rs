//! The fields that every layout has. `docs/spec.md` describes them for users.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::layouts::Profile;
use super::layouts::kops::EtcdCluster;
use super::outputs::Outputs;
use super::store::{Encryption, StoreAddress};
use super::{FileOwner, NodeFolder, Service, SshTarget};
use crate::secret::checks::{SecretError, check_namespace};
use crate::text::yaml::{Line, is_default};
use crate::value::{Host, Lifetime, Name, SignerUri, Url, ValueError, VaultMount, serde_as_text};
use crate::x509::write::{NameConstraint, Subject, SubjectPart};
use crate::x509::{Certificate, KeyAlgorithm, Role, UriName};

pub(crate) const DEFAULT_OUT: &str = "out";

/// The fields of a spec that every layout has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Fields {
    /// The cluster's members.
    #[serde(default, skip_serializing_if = "is_default")]
    pub members: Vec<Member>,
    /// The programs that call etcd. Each gets a leaf.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clients: Vec<Client>,
    /// Leaves of any role that belong to no member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaves: Vec<OtherLeaf>,
    /// Options for the layout's keysets, and further keysets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keysets: Vec<KeysetOptions>,
    /// Options for single leaves, by id, such as `a/peer`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: BTreeMap<String, LeafOptions>,
    /// The Secrets' namespace. An empty one leaves it out.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Labels for every Secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The type of key, for leaves and new CAs.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<KeyAlgorithm>,
    /// How long leaves last, such as `365d`.
    #[serde(
        default,
        deserialize_with = "above_zero",
        skip_serializing_if = "is_default"
    )]
    pub validity: Option<Lifetime>,
    /// Whether server and peer leaves get loopback names.
    #[serde(skip_serializing_if = "is_default")]
    pub loopback: Option<bool>,
    /// Files and Secrets under names of your own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Outputs,
    /// A folder, `s3://BUCKET/PREFIX` or `kubernetes://NAMESPACE/NAME`. An engine does not use it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store: StoreAddress,
    /// Who can decrypt the store's keys.
    #[serde(skip_serializing_if = "is_default")]
    pub encryption: Option<Encryption>,
    /// The folder of the outputs. An engine does not use it.
    #[serde(skip_serializing_if = "is_default")]
    pub out: Option<StatedPath>,
}

impl Fields {
    pub(crate) fn namespace_or_default<'a>(&'a self, profile: &Profile) -> &'a str {
        self.namespace.as_deref().unwrap_or(profile.namespace)
    }

    /// `None` if the spec states an empty one, which leaves the choice to whoever applies the Secrets.
    pub(crate) fn checked_namespace<'a>(
        &'a self,
        profile: &Profile,
    ) -> Result<Option<&'a str>, SecretError> {
        match self.namespace_or_default(profile) {
            "" if !profile.needs_namespace => Ok(None),
            namespace => check_namespace(namespace).map(|()| Some(namespace)),
        }
    }

    pub(crate) fn out_or_default(&self) -> &Path {
        Path::new(self.out.as_ref().map_or(DEFAULT_OUT, |out| &out.0))
    }

    pub(crate) fn validity_or_default(&self) -> Lifetime {
        self.validity.unwrap_or(Lifetime::days(365))
    }

    /// The member of that name, which is added if there is none.
    pub(crate) fn member_mut(&mut self, name: Name) -> &mut Member {
        let position = self.members.iter().position(|member| member.name == name);
        let position = position.unwrap_or_else(|| {
            self.members.push(Member::new(name, Vec::new()));
            self.members.len() - 1
        });
        &mut self.members[position]
    }

    /// The options of the keyset of that name, which is listed if it is not yet.
    pub(crate) fn keyset_mut(&mut self, name: &Name) -> &mut KeysetOptions {
        let position = self.keysets.iter().position(|keyset| keyset.name == *name);
        let position = position.unwrap_or_else(|| {
            self.keysets.push(KeysetOptions::named(name.clone()));
            self.keysets.len() - 1
        });
        &mut self.keysets[position]
    }

    pub(crate) fn add_client(&mut self, name: Name) {
        self.clients.push(Client::new(name));
    }
}

/// One member of the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Member {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    /// Its name in the ids of its leaves, and in paths.
    pub name: Name,
    /// Its addresses and DNS names, for its server and peer leaves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<Host>,
    /// The type of key, or `csr` if the key stays with its holder.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<KeySource>,
    /// How long its leaves last.
    #[serde(
        default,
        deserialize_with = "above_zero",
        skip_serializing_if = "is_default"
    )]
    pub validity: Option<Lifetime>,
    /// For kOps, its name in each etcd cluster where that is not `name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd_names: PerCluster<Name>,
    /// Where its client port is dialled. For kOps, one for each etcd cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_url: PerCluster<Url>,
    /// Where its peer port is dialled. For kOps, one for each etcd cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peer_url: PerCluster<Url>,
    /// For kOps, where etcd-manager's own port is dialled, for each etcd cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manager_url: PerCluster<Url>,
    /// How ssh reaches its node, if not at its first host.
    #[serde(skip_serializing_if = "is_default")]
    pub ssh: Option<SshTarget>,
    /// What is restarted for it: its own unit or pod, and then those of the clients on its node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Vec<Service>,
    /// The folder on its node that its files are installed in.
    #[serde(skip_serializing_if = "is_default")]
    pub folder: Option<NodeFolder>,
    /// The user that etcd runs as on its node, who is given each new file.
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<FileOwner>,
}

impl Member {
    /// A member with no options.
    pub fn new(name: Name, hosts: Vec<Host>) -> Self {
        Self {
            line: Line::default(),
            name,
            hosts,
            key: None,
            validity: None,
            etcd_names: PerCluster::default(),
            client_url: PerCluster::default(),
            peer_url: PerCluster::default(),
            manager_url: PerCluster::default(),
            ssh: None,
            restart: Vec::new(),
            folder: None,
            user: None,
        }
    }

    /// Adds the hosts that the member does not have yet.
    pub(crate) fn add_hosts(&mut self, hosts: impl IntoIterator<Item = Host>) {
        let mut known: HashSet<_> = self.hosts.iter().cloned().collect();
        let new = hosts.into_iter().filter(|host| known.insert(host.clone()));
        self.hosts.extend(new);
    }
}

/// A program that calls etcd.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Client {
    /// Its name, which is also its user in etcd unless it has a common name.
    pub name: Name,
    /// The keyset that signs it, if not the layout's usual one.
    #[serde(skip_serializing_if = "is_default")]
    pub keyset: Option<Name>,
    /// What its leaf says.
    #[serde(rename = "$rest")]
    pub options: LeafOptions,
}

impl Client {
    /// A client with no options.
    pub fn new(name: Name) -> Self {
        Self {
            name,
            keyset: None,
            options: LeafOptions::default(),
        }
    }
}

impl OtherLeaf {
    /// A leaf with no options.
    pub fn new(name: Name, role: Role) -> Self {
        Self {
            name,
            role,
            keyset: None,
            options: LeafOptions::default(),
        }
    }
}

/// A leaf of any role that belongs to no member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct OtherLeaf {
    /// Its name.
    pub name: Name,
    /// What it is for.
    pub role: Role,
    /// The keyset that signs it, if not the layout's usual one.
    #[serde(skip_serializing_if = "is_default")]
    pub keyset: Option<Name>,
    /// What it says.
    #[serde(rename = "$rest")]
    pub options: LeafOptions,
}

/// What a leaf says beyond what the layout gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct LeafOptions {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    /// More addresses and DNS names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<Host>,
    /// The type of key, or `csr` if the key stays with its holder.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<KeySource>,
    /// How long it lasts.
    #[serde(
        default,
        deserialize_with = "above_zero",
        skip_serializing_if = "is_default"
    )]
    pub validity: Option<Lifetime>,
    /// Its common name, which is its user where etcd's authentication is on. With `""` it has none.
    #[serde(skip_serializing_if = "is_default")]
    pub common_name: Option<String>,
    /// The organizations in its subject.
    #[serde(skip_serializing_if = "is_default")]
    pub organizations: Option<Vec<String>>,
    /// The rest of its subject.
    #[serde(rename = "$rest")]
    pub parts: StatedParts,
    /// URI names, such as a SPIFFE id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uris: Vec<UriName>,
}

/// Options for the next CA of a keyset. They never change a CA that exists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct KeysetOptions {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    /// The keyset's name.
    pub name: Name,
    /// Whether a running cluster has its CA already, so that it must be imported and not made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
    /// The type of the CA's key.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<KeyAlgorithm>,
    /// How long a CA lasts.
    #[serde(
        default,
        deserialize_with = "above_zero",
        skip_serializing_if = "is_default"
    )]
    pub validity: Option<Lifetime>,
    /// More CAs for the trust bundle: files, or certificates in PEM.
    #[serde(default, skip_serializing_if = "is_default")]
    pub also_trust: Vec<TrustedCas>,
    /// The token on which its keys are made, or `vault://MOUNT` for Vault's transit engine.
    #[serde(skip_serializing_if = "is_default")]
    pub signer: Option<SignerUri>,
    /// Who signs its CAs: `csr`, `self`, another keyset, or `vault://MOUNT` for Vault's PKI engine.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: Option<Parent>,
    /// The CA's common name.
    #[serde(skip_serializing_if = "is_default")]
    pub common_name: Option<String>,
    /// The organizations in the CA's subject.
    #[serde(default, skip_serializing_if = "is_default")]
    pub organizations: Vec<String>,
    /// The rest of the CA's subject.
    #[serde(rename = "$rest")]
    pub parts: StatedParts,
    /// The names that the CA may sign for.
    #[serde(skip_serializing_if = "is_default")]
    pub name_constraints: Option<StatedConstraints>,
}

impl KeysetOptions {
    /// A keyset with no options.
    pub fn named(name: Name) -> Self {
        Self {
            line: Line::default(),
            name,
            adopted: false,
            key: None,
            validity: None,
            also_trust: Vec::new(),
            signer: None,
            parent: None,
            common_name: None,
            organizations: Vec::new(),
            parts: StatedParts::default(),
            name_constraints: None,
        }
    }
}

/// What a leaf's `key` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum KeySource {
    /// The store makes a key of this type.
    #[strum(to_string = "{0}")]
    Generated(KeyAlgorithm),
    /// The key stays with its holder, who sends a request.
    Csr,
}

impl FromStr for KeySource {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.eq_ignore_ascii_case("csr") {
            return Ok(Self::Csr);
        }
        text.parse().map(Self::Generated)
    }
}

serde_as_text!(KeySource);

/// A path, relative to the spec's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct StatedPath(pub(crate) String);

impl TryFrom<String> for StatedPath {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        match &*path {
            "" => Err("expected a path"),
            _ if path.starts_with("~/") => {
                Err("expected a path without `~`, which only a shell expands")
            }
            _ => Ok(Self(path)),
        }
    }
}

/// One entry of `alsoTrust`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum TrustedCas {
    /// They are in this file.
    File(StatedPath),
    /// They are written out in PEM.
    Inline(Vec<Certificate>),
}

impl TrustedCas {
    pub(crate) fn inline(&self) -> &[Certificate] {
        match self {
            Self::File(_) => &[],
            Self::Inline(cas) => cas,
        }
    }
}

impl TryFrom<String> for TrustedCas {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !text.contains("-----BEGIN") {
            return Ok(Self::File(text.try_into()?));
        }
        let cas = Certificate::parse_all(text.as_bytes()).map_err(|error| error.to_string())?;
        match cas.iter().find_map(Certificate::defect) {
            Some(defect) => Err(format!(
                "etcd would not start with this CA: {defect}; leave it out"
            )),
            None => Ok(Self::Inline(cas)),
        }
    }
}

/// Each certificate follows its subject, so that a reader can tell which it is.
impl From<TrustedCas> for String {
    fn from(cas: TrustedCas) -> Self {
        match cas {
            TrustedCas::File(path) => path.0,
            TrustedCas::Inline(cas) => {
                let named = |ca: &Certificate| format!("{}\n{}", ca.subject(), ca.to_pem());
                cas.iter().map(named).collect()
            }
        }
    }
}

fn above_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Lifetime>, D::Error> {
    let lifetime = Lifetime::deserialize(deserializer)?;
    if lifetime.duration().is_zero() {
        return Err(de::Error::custom("expected a validity above zero"));
    }
    Ok(Some(lifetime))
}

// The fields that say what a CA or a leaf is called, and who signs a CA.

/// The parts of a subject beside `commonName` and `organizations`, under cert-manager's names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StatedParts {
    /// `OU`.
    #[serde(skip_serializing_if = "is_default")]
    pub organizational_units: Option<Vec<String>>,
    /// `C`.
    #[serde(skip_serializing_if = "is_default")]
    pub countries: Option<Vec<String>>,
    /// `ST`.
    #[serde(skip_serializing_if = "is_default")]
    pub provinces: Option<Vec<String>>,
    /// `L`.
    #[serde(skip_serializing_if = "is_default")]
    pub localities: Option<Vec<String>>,
    /// `street`.
    #[serde(skip_serializing_if = "is_default")]
    pub street_addresses: Option<Vec<String>>,
    /// `postalCode`.
    #[serde(skip_serializing_if = "is_default")]
    pub postal_codes: Option<Vec<String>>,
}

impl StatedParts {
    /// Those that `subject` has.
    pub(crate) fn of(subject: &Subject) -> Self {
        let values = |part| Some(subject.values(part)).filter(|values| !values.is_empty());
        Self {
            organizational_units: values(SubjectPart::OrganizationalUnit),
            countries: values(SubjectPart::Country),
            provinces: values(SubjectPart::Province),
            localities: values(SubjectPart::Locality),
            street_addresses: values(SubjectPart::StreetAddress),
            postal_codes: values(SubjectPart::PostalCode),
        }
    }

    /// Each part that is stated, with its values.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (SubjectPart, &[String])> {
        let all = [
            (SubjectPart::OrganizationalUnit, &self.organizational_units),
            (SubjectPart::Country, &self.countries),
            (SubjectPart::Province, &self.provinces),
            (SubjectPart::Locality, &self.localities),
            (SubjectPart::StreetAddress, &self.street_addresses),
            (SubjectPart::PostalCode, &self.postal_codes),
        ];
        all.into_iter()
            .filter_map(|(part, values)| Some((part, values.as_deref()?)))
    }
}

/// The names that a CA may sign for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StatedConstraints {
    /// If there are any of a kind, a name of that kind must be within one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub permitted: Vec<NameConstraint>,
    /// No name may be within one of these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excluded: Vec<NameConstraint>,
}

/// Who signs a keyset's CAs.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Parent {
    /// Someone else, who is sent a request.
    Csr,
    /// They sign themselves, even after an intermediate.
    #[strum(serialize = "self")]
    Itself,
    /// The primary of this keyset.
    #[strum(to_string = "{0}")]
    Keyset(Name),
    /// The PKI engine at this mount.
    #[strum(to_string = "{0}")]
    Vault(VaultMount),
}

impl FromStr for Parent {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.eq_ignore_ascii_case("csr") {
            return Ok(Self::Csr);
        } else if text.eq_ignore_ascii_case("self") {
            return Ok(Self::Itself);
        } else if VaultMount::is_meant(text) {
            return text.parse().map(Self::Vault);
        }
        text.parse().map(Self::Keyset)
    }
}

serde_as_text!(Parent);

/// A member's value for each etcd cluster that it runs. Only kOps has more than one, so in other
/// layouts it is made [from](From) a single value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerCluster<T>(Vec<(Option<&'static str>, T)>);

impl<T> From<T> for PerCluster<T> {
    fn from(value: T) -> Self {
        Self(vec![(None, value)])
    }
}

impl<T> PerCluster<T> {
    /// Sets the value for one of kOps's etcd clusters.
    #[must_use]
    pub fn with(mut self, cluster: EtcdCluster, value: T) -> Self {
        self.set(Some(cluster.name()), value);
        self
    }

    pub(crate) fn get(&self, cluster: Option<&str>) -> Option<&T> {
        let (_, value) = self.0.iter().find(|(own, _)| *own == cluster)?;
        Some(value)
    }

    pub(crate) fn set(&mut self, cluster: Option<&'static str>, value: T) {
        self.0.retain(|(own, _)| *own != cluster);
        self.0.push((cluster, value));
    }

    pub(crate) fn set_if_absent(&mut self, cluster: Option<&'static str>, value: T) {
        if self.get(cluster).is_none() {
            self.set(cluster, value);
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.0.retain(|(_, value)| keep(value));
    }

    pub(crate) fn clusters(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(|(cluster, _)| *cluster)
    }

    pub(crate) fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_iter().map(|(_, value)| value)
    }
}

impl<T> Default for PerCluster<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Serialize> Serialize for PerCluster<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.get(None) {
            Some(only) => only.serialize(serializer),
            None => serializer.collect_map(self.0.iter().map(|(cluster, value)| (cluster, value))),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PerCluster<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for PerCluster<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value, or one for each etcd cluster")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        T::deserialize(StrDeserializer::new(text)).map(Self::from)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        let values = BTreeMap::<EtcdCluster, T>::deserialize(MapAccessDeserializer::new(map))?;
        let add = |all: Self, (cluster, value)| all.with(cluster, value);
        Ok(values.into_iter().fold(self, add))
    }
}
