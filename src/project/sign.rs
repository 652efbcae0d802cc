//! Leaves for keys that never leave their holders.

use std::collections::HashSet;

use time::OffsetDateTime;

use super::session::{Access, Permits, Session};
use super::{Project, ProjectError, Refusal};
use crate::keyset::Request;
use crate::plan::{Choices, PkiError, Plan};
use crate::x509::{Certificate, PublicKey};

impl Project {
    /// Signs a certificate outside the spec, and records its serial so that it can be revoked.
    /// It is not renewed.
    ///
    /// Take `key` from a request with [`PublicKey::from_csr`]. Returns the leaf, followed by the
    /// CA if that is an intermediate.
    pub fn sign(
        &self,
        keyset: &str,
        request: &Request,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, ProjectError> {
        let keyset = self.find_keyset(keyset)?;
        let name = &self.wanted[keyset].name;
        self.visit(Access::Write, |mut session| {
            admit(&session, key)?;
            let chain = session.keyset(keyset)?.sign(request, key, now);
            let chain = chain.map_err(|cause| PkiError::keyset(name, cause))?;
            let chain = session.state().sendable(name, &chain);
            let ledger = session.state_mut().ledger_mut(name);
            chain
                .first()
                .into_iter()
                .for_each(|leaf| ledger.record(None, leaf));
            session.save(&mut Plan::default(), now)?;
            Ok(chain)
        })
    }

    /// Issues a leaf of the spec that has `key: csr`, and writes its outputs. The store keeps
    /// `key`, and renews the leaf from it.
    pub fn sign_leaf(
        &self,
        leaf: &str,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        let leaf = self.find_leaf(leaf)?;
        let wanted = &self.wanted[leaf];
        if !wanted.is_from_csr() {
            return Err(ProjectError::NotFromCsr {
                leaf: wanted.id.to_string(),
            });
        }

        self.visit(Access::Write, |session| {
            admit(&session, key)?;
            let stored = session.state().leaves.get(&wanted.id);
            let mut choices = Choices::default();
            if stored.is_none_or(|stored| stored.certificate().public_key() != key) {
                choices.requests.insert(leaf, key.clone());
            }
            session.commit(&choices, Permits::default(), Plan::default(), now)
        })
    }
}

fn admit(session: &Session<'_>, key: &PublicKey) -> Result<(), Refusal> {
    session.check(&HashSet::new())?;
    match session.state().is_revoked(key) {
        true => Err(Refusal::RevokedKey),
        false => Ok(()),
    }
}
