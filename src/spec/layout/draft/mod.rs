//! What all layouts share: adding keysets, leaves and outputs without collisions.

mod leaves;
mod outputs;

use std::collections::{HashMap, HashSet};

use super::EtcdCluster;
use crate::keyset::{CA_VALIDITY, CaProfile};
use crate::kube::names;
use crate::spec::wanted::{Content, KeysetRef, LeafRef, Party, Port, Shape, Wanted, WantedKeyset};
use crate::spec::{Fault, Line, Member, Override, Spec, SpecError};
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
