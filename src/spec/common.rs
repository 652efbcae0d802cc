//! The fields that every layout has. `docs/spec.md` describes them for users.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::authority::{Parent, StatedConstraints, StatedParts};
use super::error::{Fault, Line, SpecError};
use super::field::{Field, parsed, write_map};
use super::metadata::Labels;
use super::outputs::Outputs;
use super::per_cluster::PerCluster;
use super::profile::Profile;
use super::record::{FirstLine, Flattened, Key, record};
use super::written::Written;
use crate::secret::checks;
use crate::text::yaml::Node;
use crate::value::{Host, Lifetime, Name, TokenUri, Url};
use crate::x509::{KeyAlgorithm, Role, UriName};

record! {
    /// The optional top-level fields.
    #[derive(Default)]
    pub(crate) struct CommonFields {
        members: Vec<Member> = Key::optional("members"),
        clients: Vec<Client> = Key::optional("clients"),
        leaves: Vec<OtherLeaf> = Key::optional("leaves"),
        keysets: Vec<KeysetOptions> = Key::optional("keysets"),
        overrides: Overrides = Key::optional("overrides"),
        namespace: Option<String> = Key::optional("namespace").checked(check_namespace),
        labels: Labels = Key::optional("labels"),
        key: Option<KeyAlgorithm> = Key::optional("key").checked(check_key),
        validity: Option<Lifetime> = Key::optional("validity"),
        loopback: Option<bool> = Key::optional("loopback"),
        outputs: Outputs = Key::optional("outputs"),
    }
}

impl CommonFields {
    pub(crate) fn namespace_or_default<'a>(&'a self, profile: &Profile) -> &'a str {
        self.namespace.as_deref().unwrap_or(profile.namespace)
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

    pub(crate) fn add_client(&mut self, name: Name) {
        self.clients.push(Client {
            name,
            keyset: None,
            options: LeafOptions::default(),
        });
    }
}

fn check_namespace(namespace: &Option<String>, _: &Profile) -> Result<(), Fault> {
    Ok(namespace
        .as_deref()
        .map_or(Ok(()), checks::check_namespace)?)
}

fn check_key(key: &Option<KeyAlgorithm>, profile: &Profile) -> Result<(), Fault> {
    key.map_or(Ok(()), |key| profile.check_key(key))
}

record! {
    pub(crate) struct Member {
        line: Line = FirstLine,
        name: Name = Key::required("name"),
        /// For those of the member's leaves that are dialled.
        hosts: Vec<Host> = Key::optional("hosts"),
        key: Option<KeySource> = Key::optional("key"),
        validity: Option<Lifetime> = Key::optional("validity"),
        /// What the member is called in an etcd cluster, where that is not `name`.
        etcd_names: PerCluster<Name> = Key::optional("etcdNames").only_if(Profile::has_several_clusters),
        client_url: PerCluster<Url> = Key::optional("clientUrl"),
        peer_url: PerCluster<Url> = Key::optional("peerUrl"),
    }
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
        }
    }

    /// Adds the hosts that the member does not have yet.
    pub(crate) fn add_hosts(&mut self, hosts: impl IntoIterator<Item = Host>) {
        let mut known: HashSet<_> = self.hosts.iter().cloned().collect();
        let new = hosts.into_iter().filter(|host| known.insert(host.clone()));
        self.hosts.extend(new);
    }
}

record! {
    pub(crate) struct Client {
        name: Name = Key::required("name"),
        keyset: Option<Name> = Key::optional("keyset"),
        options: LeafOptions = Flattened,
    }
}

record! {
    /// A leaf of any role that belongs to no member.
    pub(crate) struct OtherLeaf {
        name: Name = Key::required("name"),
        role: Role = Key::required("role"),
        keyset: Option<Name> = Key::optional("keyset"),
        options: LeafOptions = Flattened,
    }
}

record! {
    #[derive(Default)]
    pub(crate) struct LeafOptions {
        line: Line = FirstLine,
        hosts: Vec<Host> = Key::optional("hosts"),
        key: Option<KeySource> = Key::optional("key"),
        validity: Option<Lifetime> = Key::optional("validity"),
        common_name: Option<String> = Key::optional("commonName"),
        organizations: Option<Vec<String>> = Key::optional("organizations"),
        parts: StatedParts = Flattened,
        uris: Vec<UriName> = Key::optional("uris"),
    }
}

record! {
    pub(crate) struct KeysetOptions {
        line: Line = FirstLine,
        name: Name = Key::required("name"),
        key: Option<KeyAlgorithm> = Key::optional("key"),
        validity: Option<Lifetime> = Key::optional("validity"),
        also_trust: Vec<PathBuf> = Key::optional("alsoTrust"),
        signer: Option<TokenUri> = Key::optional("signer"),
        parent: Option<Parent> = Key::optional("parent"),
        common_name: Option<String> = Key::optional("commonName"),
        organizations: Vec<String> = Key::optional("organizations"),
        parts: StatedParts = Flattened,
        name_constraints: StatedConstraints = Key::optional("nameConstraints"),
    }
}

impl KeysetOptions {
    pub(crate) fn named(name: Name) -> Self {
        Self {
            line: Line::default(),
            name,
            key: None,
            validity: None,
            also_trust: Vec::new(),
            signer: None,
            parent: None,
            common_name: None,
            organizations: Vec::new(),
            parts: StatedParts::default(),
            name_constraints: StatedConstraints::default(),
        }
    }
}

/// What a leaf's `key` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeySource {
    Generated(KeyAlgorithm),
    /// The key stays with its holder, who sends a request.
    Csr,
}

impl Field for KeySource {
    fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
        if node.word()?.eq_ignore_ascii_case("csr") {
            return Ok(Self::Csr);
        }
        parsed(node).map(Self::Generated)
    }

    fn write(&self) -> Written {
        match self {
            Self::Generated(algorithm) => algorithm.write(),
            Self::Csr => Written::text("csr"),
        }
    }
}

/// Options for single leaves, by the leaf's id as it was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Overrides(pub(crate) BTreeMap<String, LeafOptions>);

impl Field for Overrides {
    fn read(node: &Node, profile: &Profile) -> Result<Self, SpecError> {
        let mut overrides = BTreeMap::new();
        for entry in node.map()? {
            let mut options = LeafOptions::read(&entry.value, profile)?;
            options.line = Line(Some(entry.line));
            overrides.insert(entry.key.clone(), options);
        }
        Ok(Self(overrides))
    }

    fn write(&self) -> Written {
        write_map(&self.0)
    }
}
