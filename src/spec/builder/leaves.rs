//! Leaves: the layout's request, with the spec's options applied to it.

use super::LayoutBuilder;
use crate::keyset::Request;
use crate::spec::common::{KeySource, LeafOptions, Member};
use crate::spec::error::SpecError;
use crate::spec::wanted::{Content, KeysetRef, LeafRef, Stated, Wanted, WantedLeaf};
use crate::value::{LeafId, LeafKind, Name, Party};
use crate::x509::Role;
use crate::x509::write::Subject;

/// The keysets that sign the spec's clients and leaves, unless those name another.
#[derive(Clone, Copy)]
pub(crate) struct DefaultKeysets {
    pub(crate) clients: KeysetRef,
    pub(crate) peers: KeysetRef,
}

impl DefaultKeysets {
    pub(crate) fn single(keyset: KeysetRef) -> Self {
        Self {
            clients: keyset,
            peers: keyset,
        }
    }
}

impl LayoutBuilder<'_> {
    /// Adds `<name>/<purpose>`, with the member's key and validity.
    pub(crate) fn member_leaf(
        &mut self,
        member: &Member,
        (name, purpose): (&str, &str),
        keyset: KeysetRef,
        request: Request,
    ) -> Result<LeafRef, SpecError> {
        let kind = LeafKind::Member {
            member: name,
            purpose,
        };
        let options = LeafOptions {
            key: member.key,
            validity: member.validity,
            ..LeafOptions::default()
        };
        self.leaf(kind, keyset, request, &options)
    }

    /// Adds `etcd/<purpose>`, which all members use.
    pub(crate) fn shared_leaf(
        &mut self,
        purpose: &str,
        keyset: KeysetRef,
        request: Request,
    ) -> Result<LeafRef, SpecError> {
        let member = "etcd";
        let kind = LeafKind::Member { member, purpose };
        self.leaf(kind, keyset, request, &LeafOptions::default())
    }

    /// Adds a client that the deployment always has. The spec may list it, to set its options.
    pub(crate) fn own_client(
        &mut self,
        name: &'static str,
        keyset: KeysetRef,
    ) -> Result<LeafRef, SpecError> {
        self.own_clients.push(name);
        let listed = self.spec.clients.iter().find(|c| c.name.as_str() == name);
        let options = listed.map(|c| c.options.clone()).unwrap_or_default();
        self.line = options.line;
        let stated = listed.and_then(|client| client.keyset.as_ref());
        if stated.is_some_and(|stated| *stated != self.wanted[keyset].name) {
            return self.refuse(format!(
                "the layout decides which keyset signs `{name}`; drop `keyset`"
            ));
        }
        let request = Request::new(Role::Client, name);
        self.leaf(LeafKind::Client { name }, keyset, request, &options)
    }

    /// Adds the keysets, clients and leaves that the spec lists beyond the layout's own.
    pub(crate) fn finish(mut self, defaults: DefaultKeysets) -> Result<Wanted, SpecError> {
        self.add_listed_keysets()?;
        for client in &self.spec.clients {
            let name = client.name.as_str();
            if !self.own_clients.contains(&name) {
                self.line = client.options.line;
                let keyset = self.signer(client.keyset.as_ref(), defaults.clients)?;
                let request = Request::new(Role::Client, name);
                self.leaf(LeafKind::Client { name }, keyset, request, &client.options)?;
            }
        }
        for leaf in &self.spec.leaves {
            let name = leaf.name.as_str();
            let default = match leaf.role {
                Role::Peer => defaults.peers,
                _ => defaults.clients,
            };
            self.line = leaf.options.line;
            let keyset = self.signer(leaf.keyset.as_ref(), default)?;
            let request = Request::new(leaf.role, name);
            self.leaf(LeafKind::Other { name }, keyset, request, &leaf.options)?;
        }

        let unused = self.unused_overrides.iter();
        if let Some((id, options)) = unused.min_by_key(|(_, options)| options.line.0) {
            self.line = options.line;
            let known = self.wanted.leaves.iter().map(|leaf| leaf.id.as_str());
            return Err(self.unknown("leaf", id, known));
        }
        self.add_stated_outputs()?;
        self.add_authorities()?;
        self.add_implied_hosts();
        Ok(self.wanted)
    }

    /// The keyset that signs one of the spec's clients or leaves.
    fn signer(&mut self, name: Option<&Name>, default: KeysetRef) -> Result<KeysetRef, SpecError> {
        let keyset = match name {
            Some(name) => self.existing_keyset("keyset", name.as_str())?,
            None => default,
        };
        // The leaf's holder cannot be probed, so a rotation of this keyset needs a confirmation.
        let unseen = &mut self.wanted[keyset].unseen;
        unseen.get_or_insert(Party::Clients);
        Ok(keyset)
    }

    /// Adds a leaf and its Secret. A leaf that belongs to no member also gets a folder.
    fn leaf(
        &mut self,
        kind: LeafKind<'_>,
        keyset: KeysetRef,
        request: Request,
        options: &LeafOptions,
    ) -> Result<LeafRef, SpecError> {
        let (id, role) = (LeafId::new(kind), request.role.to_string());
        let leaf = LeafRef(self.wanted.leaves.len());
        let lower_case = id.as_str().to_ascii_lowercase();
        if self.wanted.leaves_by_id.insert(lower_case, leaf).is_some() {
            return self.collision(id.as_str());
        }
        let overridden = self.unused_overrides.remove(id.as_str());
        let line = overridden.map_or(self.line, |options| options.line);
        let all_options = std::iter::once(options).chain(overridden);
        let wanted = self
            .apply_options(id.clone(), keyset, request, all_options)
            .map_err(|error| error.at(line))?;
        self.wanted.leaves.push(wanted);

        let (prefix, mut entries) = (self.name.as_str(), self.tls_entries(leaf));
        match kind {
            LeafKind::Member { member, purpose } => {
                if ["server", "peer"].contains(&purpose) {
                    entries.push(("ca.crl", Content::Crl(keyset)));
                }
                self.secret(&[prefix, member, purpose], entries)?;
            }
            LeafKind::Client { name } | LeafKind::Other { name } => {
                self.secret(&[prefix, name, &role], entries.clone())?;
                self.files(id.as_str(), &entries)?;
            }
        }
        Ok(leaf)
    }

    /// Applies the spec's top-level options and then `options`, so that the last one wins.
    fn apply_options<'o>(
        &self,
        id: LeafId,
        keyset: KeysetRef,
        mut request: Request,
        options: impl Iterator<Item = &'o LeafOptions>,
    ) -> Result<WantedLeaf, SpecError> {
        let mut key = self.spec.key.map(KeySource::Generated);
        let mut stated = Stated {
            validity: self.spec.validity.is_some(),
            ..Stated::default()
        };
        request.validity = self.spec.validity_or_default();
        let usual_name = request.subject.common_name.clone();
        for options in options {
            key = options.key.or(key);
            request = request.hosts(options.hosts.iter().cloned());
            request.validity = options.validity.unwrap_or(request.validity);
            stated.validity |= options.validity.is_some();
            if let Some(common_name) = &options.common_name {
                request.subject.common_name =
                    (!common_name.is_empty()).then(|| common_name.clone());
                stated.common_name = true;
            }
            if let Some(organizations) = &options.organizations {
                request.subject.organizations.clone_from(organizations);
                stated.organizations = true;
            }
            for (part, values) in options.parts.iter() {
                request.subject.replace(part, values);
                stated.parts.push(part);
            }
            request = options.uris.iter().cloned().fold(request, Request::uri);
        }

        // Java refuses a certificate with no subject and no other name (RFC 5280, section 4.1.2.6).
        if stated.common_name && request.subject == Subject::default() {
            if !stated.organizations {
                request.subject.organizations.extend(usual_name);
            } else if request.hosts.is_empty() && request.uris.is_empty() {
                return Err(SpecError::new(format!(
                    "{id} would have no name at all; give it `organizations`, or drop that field"
                )));
            }
        }

        let algorithm = match key {
            Some(KeySource::Generated(algorithm)) => algorithm,
            Some(KeySource::Csr) | None => self.profile.key,
        };
        self.profile.check_key(algorithm)?;
        if request.subject.common_name.is_some() && !request.role.rules().common_name {
            return Err(SpecError::new(format!(
                "{id} has a common name, with which etcd's gRPC proxy will not start; use `organizations`"
            )));
        }
        request
            .check()
            .map_err(|cause| SpecError::within(&id, cause))?;
        Ok(WantedLeaf {
            id,
            keyset,
            request: request.key(algorithm),
            key,
            stated,
        })
    }
}
