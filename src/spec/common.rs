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
use crate::secret::checks::{SecretError, check_namespace};
use crate::text::yaml::{Line, is_default};
use crate::value::{Host, Lifetime, Name, TokenUri, Url, ValueError, serde_as_text};
use crate::x509::write::{NameConstraint, Subject, SubjectPart};
use crate::x509::{Certificate, KeyAlgorithm, Role, UriName};

pub(crate) const DEFAULT_OUT: &str = "out";

/// The optional top-level fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommonFields {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) members: Vec<Member>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) clients: Vec<Client>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) leaves: Vec<OtherLeaf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) keysets: Vec<KeysetOptions>,
    /// Options for single leaves, by the leaf's id as it was written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) overrides: BTreeMap<String, LeafOptions>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) namespace: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) key: Option<KeyAlgorithm>,
    #[serde(
        default,
        deserialize_with = "above_zero",
        skip_serializing_if = "is_default"
    )]
    pub(crate) validity: Option<Lifetime>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) loopback: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) outputs: Outputs,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) store: StoreAddress,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) encryption: Option<Encryption>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) out: Option<StatedPath>,
}

impl CommonFields {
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
        self.clients.push(Client {
            name,
            keyset: None,
            options: LeafOptions::default(),
        });
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Member {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    pub(crate) name: Name,
    /// For those of the member's leaves that are dialled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hosts: Vec<Host>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) key: Option<KeySource>,
    #[serde(
        default,
        deserialize_with = "above_zero",
        skip_serializing_if = "is_default"
    )]
    pub(crate) validity: Option<Lifetime>,
    /// What the member is called in an etcd cluster, where that is not `name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) etcd_names: PerCluster<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) client_url: PerCluster<Url>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) peer_url: PerCluster<Url>,
    /// Where etcd-manager's own port is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) manager_url: PerCluster<Url>,
}

impl Member {
    pub(crate) fn new(name: Name, hosts: Vec<Host>) -> Self {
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
        }
    }

    /// Adds the hosts that the member does not have yet.
    pub(crate) fn add_hosts(&mut self, hosts: impl IntoIterator<Item = Host>) {
        let mut known: HashSet<_> = self.hosts.iter().cloned().collect();
        let new = hosts.into_iter().filter(|host| known.insert(host.clone()));
        self.hosts.extend(new);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Client {
    pub(crate) name: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) keyset: Option<Name>,
    #[serde(rename = "$rest")]
    pub(crate) options: LeafOptions,
}

/// A leaf of any role that belongs to no member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OtherLeaf {
    pub(crate) name: Name,
    pub(crate) role: Role,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) keyset: Option<Name>,
    #[serde(rename = "$rest")]
    pub(crate) options: LeafOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeafOptions {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hosts: Vec<Host>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) key: Option<KeySource>,
    #[serde(
        default,
        deserialize_with = "above_zero",
        skip_serializing_if = "is_default"
    )]
    pub(crate) validity: Option<Lifetime>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) common_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) organizations: Option<Vec<String>>,
    #[serde(rename = "$rest")]
    pub(crate) parts: StatedParts,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) uris: Vec<UriName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KeysetOptions {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    pub(crate) name: Name,
    /// Whether a running cluster has its CA already, so that it must be imported and not made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) adopted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) key: Option<KeyAlgorithm>,
    #[serde(
        default,
        deserialize_with = "above_zero",
        skip_serializing_if = "is_default"
    )]
    pub(crate) validity: Option<Lifetime>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) also_trust: Vec<TrustedCas>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) signer: Option<TokenUri>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) parent: Option<Parent>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) common_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) organizations: Vec<String>,
    #[serde(rename = "$rest")]
    pub(crate) parts: StatedParts,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) name_constraints: Option<StatedConstraints>,
}

impl KeysetOptions {
    pub(crate) fn named(name: Name) -> Self {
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
pub(crate) enum KeySource {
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
pub(crate) struct StatedPath(pub(crate) String);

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
pub(crate) enum TrustedCas {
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
                let named = cas
                    .iter()
                    .map(|ca| format!("{}\n{}", ca.subject(), ca.to_pem()));
                named.collect()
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
pub(crate) struct StatedParts {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) organizational_units: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) countries: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) provinces: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) localities: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) street_addresses: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) postal_codes: Option<Vec<String>>,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StatedConstraints {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) permitted: Vec<NameConstraint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) excluded: Vec<NameConstraint>,
}

/// Who signs a keyset's CAs.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Parent {
    /// Someone else, who is sent a request.
    Csr,
    /// They sign themselves, even after an intermediate.
    #[strum(serialize = "self")]
    Itself,
    #[strum(to_string = "{0}")]
    Keyset(Name),
}

impl FromStr for Parent {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.eq_ignore_ascii_case("csr") {
            return Ok(Self::Csr);
        } else if text.eq_ignore_ascii_case("self") {
            return Ok(Self::Itself);
        }
        text.parse().map(Self::Keyset)
    }
}

serde_as_text!(Parent);

/// A member's value for each etcd cluster that it runs.
///
/// In a layout with only one, the cluster is `None`, and
/// the spec has a single value in place of a mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PerCluster<T>(Vec<(Option<&'static str>, T)>);

impl<T> PerCluster<T> {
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
        Ok(Self(vec![(
            None,
            T::deserialize(StrDeserializer::new(text))?,
        )]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        let values = BTreeMap::<EtcdCluster, T>::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Self(
            values
                .into_iter()
                .map(|(cluster, value)| (Some(cluster.name()), value))
                .collect(),
        ))
    }
}
