//! What all layouts share: adding keysets, leaves and outputs without collisions.

use std::collections::{HashMap, HashSet};

use super::{EtcdCluster, secret_name};
use crate::keyset::{CA_VALIDITY, CaProfile, Request};
use crate::kube::names;
use crate::spec::wanted::{
    Content, Entries, KeysetRef, LeafId, LeafRef, Party, Port, Shape, Wanted, WantedKeyset,
    WantedLeaf, WantedOutput,
};
use crate::spec::{Extra, Fault, KeySource, LeafOptions, Line, Member, Override, Spec, SpecError};
use crate::text::nearest;
use crate::value::{Host, Name, Url};
use crate::x509::Role;

pub(super) struct Draft<'a> {
    pub(super) spec: &'a Spec,
    /// The line blamed for whatever goes wrong next.
    line: Line,
    wanted: Wanted,
    /// Leaf ids and output paths, in lower case.
    taken: HashSet<String>,
    urls: HashSet<Url>,
    /// Those that no leaf has used yet.
    overrides: HashMap<&'a str, &'a Override>,
    /// The clients that the layout has added itself.
    own_clients: Vec<&'static str>,
}

/// The keysets of the leaves that do not name one.
pub(super) struct Defaults {
    pub(super) clients: KeysetRef,
    pub(super) peers: KeysetRef,
}

impl Defaults {
    pub(super) fn single(keyset: KeysetRef) -> Self {
        Self {
            clients: keyset,
            peers: keyset,
        }
    }
}

impl<'a> Draft<'a> {
    pub(super) fn new(spec: &'a Spec) -> Result<Self, SpecError> {
        let mut draft = Self {
            spec,
            line: None,
            wanted: Wanted::default(),
            taken: HashSet::new(),
            urls: HashSet::new(),
            overrides: spec.overrides.iter().map(|o| (&*o.leaf, o)).collect(),
            own_clients: Vec::new(),
        };
        if spec.members.is_empty() && spec.layout != super::Layout::Karmada {
            return Err(draft.fault(Fault::NoMembers(spec.layout)));
        }
        distinct("member", spec.members.iter().map(|m| (m.line, &m.name)))?;
        distinct("client", spec.clients.iter().map(|c| (c.line, &c.name)))?;
        distinct("leaf", spec.leaves.iter().map(|l| (l.line, &l.name)))?;
        distinct("keyset", spec.keysets.iter().map(|k| (k.line, &k.name)))?;

        names::check_namespace(spec.effective_namespace()).map_err(|e| draft.fault(e))?;
        draft.wanted.namespace = spec.effective_namespace().to_owned();
        draft.wanted.labels.clone_from(&spec.labels);
        Ok(draft)
    }

    pub(super) fn fault(&self, fault: impl Into<Fault>) -> SpecError {
        SpecError::new(self.line, fault)
    }

    /// Blames `member` for what follows.
    pub(super) fn enter(&mut self, member: &Member) {
        self.line = member.line;
    }

    /// A name that the layout makes up from the spec's.
    pub(super) fn host(&self, name: &str) -> Result<Host, SpecError> {
        name.parse()
            .map_err(|error: crate::value::ValueError| self.fault(error))
    }

    pub(super) fn loopback(&self) -> impl Iterator<Item = Host> + use<> {
        let wanted = self.spec.loopback.unwrap_or(self.spec.layout.loopback());
        Host::loopback().into_iter().filter(move |_| wanted)
    }

    /// The first host that reaches this member and no other, or else the member's name.
    pub(super) fn own_host(&self, member: &Member) -> Result<Host, SpecError> {
        let others = || {
            self.spec
                .members
                .iter()
                .filter(|other| other.name != member.name)
        };
        let is_own = |host: &&Host| !others().any(|other| other.options.hosts.contains(host));
        let dialable = member
            .options
            .hosts
            .iter()
            .filter(|host| !host.is_wildcard());
        let own = dialable
            .filter(is_own)
            .min_by_key(|host| host.is_loopback());
        match own.or(member.options.hosts.first()) {
            Some(host) if own.is_some() => Ok(host.clone()),
            // A name such as `1` is no host, and need not be one while the URLs are given.
            Some(host) => Ok(self
                .host(member.name.as_str())
                .unwrap_or_else(|_| host.clone())),
            None => self.host(member.name.as_str()),
        }
    }

    /// Adds a keyset, unless it is there, with its trust-only Secret and its CRL.
    pub(super) fn keyset(
        &mut self,
        name: &str,
        unseen: Option<Party>,
    ) -> Result<KeysetRef, SpecError> {
        if let Some(keyset) = self.wanted.find_keyset(name) {
            return Ok(keyset);
        }

        let options = self.spec.keysets.iter().find(|k| k.name.as_str() == name);
        self.line = options.and_then(|options| options.line);
        let key = options.and_then(|options| options.key).or(self.spec.key);
        let algorithm = key.unwrap_or(self.spec.layout.key());
        self.spec
            .layout
            .check_key(algorithm)
            .map_err(|fault| self.fault(fault))?;

        let keyset = KeysetRef(self.wanted.keysets.len());
        self.wanted.keysets.push(WantedKeyset {
            name: name
                .parse()
                .map_err(|error: crate::value::ValueError| self.fault(error))?,
            profile: CaProfile {
                algorithm,
                validity: options
                    .and_then(|options| options.validity)
                    .unwrap_or(CA_VALIDITY),
            },
            key_is_stated: key.is_some(),
            also_trust: options
                .map(|options| options.also_trust.clone())
                .unwrap_or_default(),
            anchors: Vec::new(),
            unseen,
        });
        self.output(format!("crl/{name}.crl"), Shape::File(Content::Crl(keyset)))?;
        let entries = vec![("ca.crt", Content::Bundle(keyset))];
        self.secret(&[self.spec.name.as_str(), name], entries)?;
        Ok(keyset)
    }

    /// Adds `<owner>/<purpose>`, with the member's key and validity.
    pub(super) fn member_leaf(
        &mut self,
        member: &Member,
        (owner, purpose): (&str, &str),
        keyset: KeysetRef,
        request: Request,
    ) -> Result<LeafRef, SpecError> {
        let options = LeafOptions {
            hosts: Vec::new(),
            ..member.options.clone()
        };
        self.leaf(
            LeafId::new(owner, purpose),
            &[owner, purpose],
            keyset,
            request,
            &options,
        )
    }

    /// Adds a leaf and its Secret, `<name>-<suffix>`.
    pub(super) fn leaf(
        &mut self,
        id: LeafId,
        suffix: &[&str],
        keyset: KeysetRef,
        mut request: Request,
        options: &LeafOptions,
    ) -> Result<LeafRef, SpecError> {
        self.claim(id.as_str(), "leaf ")?;
        let special = self.overrides.remove(id.as_str());
        let blame = |fault: Fault| SpecError::new(special.map_or(self.line, |o| o.line), fault);

        let mut key = self.spec.key.map(KeySource::Generated);
        let mut subject_is_stated = false;
        request.validity = self.spec.validity.unwrap_or(request.validity);
        for options in [Some(options), special.map(|o| &o.options)]
            .into_iter()
            .flatten()
        {
            key = options.key.or(key);
            request = request.hosts(options.hosts.iter().cloned());
            request.validity = options.validity.unwrap_or(request.validity);
            let subject = &mut request.subject;
            subject.common_name = options.common_name.clone().or(subject.common_name.take());
            if let Some(organizations) = &options.organizations {
                subject.organizations.clone_from(organizations);
            }
            subject_is_stated |= options.common_name.is_some() || options.organizations.is_some();
        }

        let algorithm = match key {
            Some(KeySource::Generated(algorithm)) => algorithm,
            Some(KeySource::Csr) | None => self.spec.layout.key(),
        };
        self.spec.layout.check_key(algorithm).map_err(blame)?;
        if request.subject.common_name.is_some() && !request.role.rules().common_name {
            return Err(blame(Fault::ProxyCommonName(id.to_string())));
        }
        request.check().map_err(|cause| {
            let leaf = id.to_string();
            blame(Fault::Leaf { leaf, cause })
        })?;

        let leaf = LeafRef(self.wanted.leaves.len());
        self.wanted.leaves.push(WantedLeaf {
            id,
            keyset,
            request: request.key(algorithm),
            key,
            subject_is_stated,
        });
        self.secret(
            &[&[self.spec.name.as_str()], suffix].concat(),
            self.tls_entries(leaf),
        )?;
        Ok(leaf)
    }

    /// cert-manager's three keys for a leaf.
    pub(super) fn tls_entries(&self, leaf: LeafRef) -> Entries {
        vec![
            ("ca.crt", Content::Bundle(self.wanted[leaf].keyset)),
            ("tls.crt", Content::Chain(leaf)),
            ("tls.key", Content::Key(leaf)),
        ]
    }

    /// Adds a client that the deployment always has. The spec may list it, to set its options.
    pub(super) fn own_client(
        &mut self,
        name: &'static str,
        keyset: KeysetRef,
    ) -> Result<LeafRef, SpecError> {
        self.own_clients.push(name);
        let listed = self.spec.clients.iter().find(|c| c.name.as_str() == name);
        self.line = listed.and_then(|client| client.line);
        if listed
            .and_then(|c| c.keyset.as_ref())
            .is_some_and(|k| *k != self.wanted[keyset].name)
        {
            return Err(self.fault(Fault::FixedKeyset(name)));
        }
        let options = listed
            .map(|client| client.options.clone())
            .unwrap_or_default();
        self.standalone("clients", name, Role::Client, keyset, &options)
    }

    fn standalone(
        &mut self,
        group: &str,
        name: &str,
        role: Role,
        keyset: KeysetRef,
        options: &LeafOptions,
    ) -> Result<LeafRef, SpecError> {
        let (id, request) = (LeafId::new(group, name), Request::new(role, name));
        let leaf = self.leaf(id, &[name, &role.to_string()], keyset, request, options)?;
        self.files(&format!("{group}/{name}"), &self.tls_entries(leaf))?;
        Ok(leaf)
    }

    /// Adds files in one folder. The key of a leaf that comes from a CSR is left out.
    pub(super) fn files(
        &mut self,
        folder: &str,
        files: &[(&str, Content)],
    ) -> Result<(), SpecError> {
        for &(name, content) in files {
            if self.is_held(content) {
                self.output(format!("{folder}/{name}"), Shape::File(content))?;
            }
        }
        Ok(())
    }

    /// Adds the folder that plain etcd runs from.
    pub(super) fn member_folder(
        &mut self,
        name: &str,
        server: LeafRef,
        peer: LeafRef,
    ) -> Result<(), SpecError> {
        let (clients, peers) = (self.wanted[server].keyset, self.wanted[peer].keyset);
        let files = [
            ("server.crt", Content::Chain(server)),
            ("server.key", Content::Key(server)),
            ("peer.crt", Content::Chain(peer)),
            ("peer.key", Content::Key(peer)),
            ("clients-ca.crt", Content::Bundle(clients)),
            ("peers-ca.crt", Content::Bundle(peers)),
            ("clients-ca.crl", Content::Crl(clients)),
            ("peers-ca.crl", Content::Crl(peers)),
        ];
        self.files(&format!("members/{name}"), &files)
    }

    pub(super) fn secret(&mut self, name: &[&str], mut entries: Entries) -> Result<(), SpecError> {
        let name = secret_name(name);
        names::check_name(&name).map_err(|error| self.fault(error))?;
        entries.retain(|(_, content)| self.is_held(*content));
        self.output(
            format!("secrets/{name}.yaml"),
            Shape::Secret { name, entries },
        )
    }

    pub(super) fn patch(
        &mut self,
        name: String,
        mut entries: Entries,
        removed: &'static str,
    ) -> Result<(), SpecError> {
        entries.retain(|(_, content)| self.is_held(*content));
        self.output(
            format!("patches/{name}.json"),
            Shape::Patch {
                name,
                entries,
                removed,
            },
        )
    }

    fn is_held(&self, content: Content) -> bool {
        !matches!(content, Content::Key(leaf) if self.wanted[leaf].is_from_csr())
    }

    fn output(&mut self, path: String, shape: Shape) -> Result<(), SpecError> {
        if let Some(part) = path.split('/').find(|part| part.len() > 255) {
            return Err(self.fault(Fault::LongFileName(part.to_owned())));
        }
        self.claim(&path, "")?;
        self.wanted.outputs.push(WantedOutput { path, shape });
        Ok(())
    }

    fn claim(&mut self, name: &str, kind: &str) -> Result<(), SpecError> {
        match self
            .taken
            .insert(format!("{kind}{}", name.to_ascii_lowercase()))
        {
            true => Ok(()),
            false => Err(self.fault(Fault::Collision(name.to_owned()))),
        }
    }

    /// Adds a member's ports: for each, its role, the leaf served, and its default number.
    pub(super) fn ports(
        &mut self,
        member: &Member,
        (name, cluster): (&str, EtcdCluster),
        host: &Host,
        ports: &[(Role, LeafRef, u16)],
    ) -> Result<(), SpecError> {
        for &(role, leaf, number) in ports {
            let given = match role {
                Role::Peer => member.peer_url.get(&cluster),
                _ => member.client_url.get(&cluster),
            };
            if let Some(url) = given.filter(|url| !self.urls.insert((*url).clone())) {
                return Err(self.fault(Fault::SharedUrl(url.clone())));
            }
            self.wanted.ports.push(Port {
                member: name.to_owned(),
                role,
                url: given
                    .cloned()
                    .unwrap_or_else(|| Url::https(host.clone(), number)),
                leaf,
            });
        }
        Ok(())
    }

    /// Adds what the spec lists beyond the layout.
    pub(super) fn finish(mut self, defaults: Defaults) -> Result<Wanted, SpecError> {
        let spec = self.spec;
        let extras = || spec.clients.iter().chain(&spec.leaves);
        for options in &spec.keysets {
            // A misspelt name must not quietly become a new CA.
            if extras().any(|extra| extra.keyset.as_ref() == Some(&options.name)) {
                self.keyset(options.name.as_str(), Some(Party::Clients))?;
            } else if self.wanted.find_keyset(options.name.as_str()).is_none() {
                self.line = options.line;
                let known = self
                    .wanted
                    .keysets
                    .iter()
                    .map(|keyset| keyset.name.as_str());
                return Err(self.unknown(
                    "leaf signed by the keyset",
                    options.name.as_str(),
                    known,
                ));
            }
        }
        for client in &spec.clients {
            if !self.own_clients.contains(&client.name.as_str()) {
                self.extra("clients", client, &defaults)?;
            }
        }
        for leaf in &spec.leaves {
            self.extra("leaves", leaf, &defaults)?;
        }

        if let Some(unused) = self.overrides.values().min_by_key(|unused| unused.line) {
            self.line = unused.line;
            let known = self.wanted.leaves.iter().map(|leaf| leaf.id.as_str());
            return Err(self.unknown("leaf", &unused.leaf, known));
        }
        Ok(self.wanted)
    }

    fn extra(
        &mut self,
        group: &str,
        extra: &Extra,
        defaults: &Defaults,
    ) -> Result<LeafRef, SpecError> {
        self.line = extra.line;
        let keyset = match &extra.keyset {
            None if extra.role == Role::Peer => defaults.peers,
            None => defaults.clients,
            Some(name) => self.wanted.find_keyset(name.as_str()).ok_or_else(|| {
                let known = self
                    .wanted
                    .keysets
                    .iter()
                    .map(|keyset| keyset.name.as_str());
                self.unknown("keyset", name.as_str(), known)
            })?,
        };
        // No probe sees this leaf's holder, whichever keyset signs it.
        self.wanted.keysets[keyset.0]
            .unseen
            .get_or_insert(Party::Clients);
        self.standalone(
            group,
            extra.name.as_str(),
            extra.role,
            keyset,
            &extra.options,
        )
    }

    pub(super) fn unknown<T: AsRef<str>>(
        &self,
        what: &'static str,
        name: &str,
        known: impl IntoIterator<Item = T>,
    ) -> SpecError {
        self.fault(Fault::Unknown {
            what,
            name: name.to_owned(),
            nearest: nearest(name, known)
                .map(|n| n.as_ref().to_owned())
                .unwrap_or_default(),
        })
    }
}

fn distinct<'a>(
    what: &'static str,
    mut names: impl Iterator<Item = (Line, &'a Name)>,
) -> Result<(), SpecError> {
    let mut seen: HashSet<String> = HashSet::new();
    match names.find(|(_, name)| !seen.insert(name.as_str().to_ascii_lowercase())) {
        Some((line, name)) => {
            let name = name.clone();
            Err(SpecError::new(line, Fault::Duplicate { what, name }))
        }
        None => Ok(()),
    }
}
