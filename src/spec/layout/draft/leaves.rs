//! A leaf: the layout's request, with the spec's options laid over it.

use super::{Defaults, Draft};
use crate::keyset::Request;
use crate::spec::wanted::{KeysetRef, LeafId, LeafRef, Party, Stated, WantedLeaf};
use crate::spec::{Extra, Fault, KeySource, LeafOptions, Member, SpecError};
use crate::x509::Role;

impl Draft<'_> {
    /// Adds `<owner>/<purpose>`, with the member's key and validity.
    pub(in crate::spec::layout) fn member_leaf(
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
    pub(in crate::spec::layout) fn leaf(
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
        let mut stated = Stated::default();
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
            stated.common_name |= options.common_name.is_some();
            stated.organizations |= options.organizations.is_some();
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
            stated,
        });
        self.secret(
            &[&[self.spec.name.as_str()], suffix].concat(),
            self.tls_entries(leaf),
        )?;
        Ok(leaf)
    }

    /// Adds a client that the deployment always has. The spec may list it, to set its options.
    pub(in crate::spec::layout) fn own_client(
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

    pub(super) fn extra(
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
}
