//! What a ledger knows of a keyset's CAs that kOps's format has no place for: keys that are kept
//! elsewhere, a request that awaits its answer, and cross-certificates.

use super::current::State;
use super::ledger::Ledger;
use crate::keyset::is_same_ca;
use crate::value::{Name, TokenUri};
use crate::x509::{Certificate, CertificateRequest, PublicKey};

impl Ledger {
    /// Notes that a CA's key is on `token` or, with `None`, with a program's own provider.
    pub(crate) fn add_external_key(&mut self, key: &PublicKey, token: Option<TokenUri>) {
        self.external_keys.insert(key.fingerprint(), token);
    }

    /// What was noted for this key, if it is kept elsewhere.
    pub(crate) fn external_key(&self, key: &PublicKey) -> Option<&Option<TokenUri>> {
        self.external_keys.get(&key.fingerprint())
    }

    pub(crate) fn has_key_at(&self, token: &Option<TokenUri>) -> bool {
        self.external_keys.values().any(|other| other == token)
    }

    pub(crate) fn request(&self) -> Option<&CertificateRequest> {
        self.request.as_ref()
    }

    pub(crate) fn set_request(&mut self, request: Option<CertificateRequest>) {
        self.request = request;
    }

    pub(crate) fn has_unfinished_run(&self, primary: &Certificate) -> bool {
        self.unfinished_run == Some(primary.fingerprint())
    }

    pub(crate) fn set_unfinished_run(&mut self, primary: Option<&Certificate>) {
        self.unfinished_run = primary.map(Certificate::fingerprint);
    }
}

impl State {
    /// Has the leaves of the CA that `cross` is for carry it.
    pub(crate) fn add_cross_certificate(&mut self, keyset: &Name, cross: Certificate) {
        self.ledger_mut(keyset).cross_certificates.push(cross);
        self.attach_cross_certificates(keyset);
    }

    /// Forgets the cross-certificate of a CA that a rollback has stopped from signing.
    pub(crate) fn remove_cross_certificate(&mut self, keyset: &Name, ca: &Certificate) {
        let all = &mut self.ledger_mut(keyset).cross_certificates;
        all.retain(|cross| !is_same_ca(cross, ca));
        self.attach_cross_certificates(keyset);
    }

    pub(crate) fn attach_cross_certificates(&mut self, name: &Name) {
        let all = self.ledger(name).cross_certificates.clone();
        if let Some(keyset) = self.keyset_mut(name) {
            keyset.attach_cross_certificates(&all);
        }
    }
}
