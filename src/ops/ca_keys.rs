//! Where each CA's key is made and found: in the store, on a token, in Vault, or with the caller's provider.
//!
//! A provider is the one thing that an operation calls out to, and it does so only to make a key
//! or a signature that it will keep.

use std::io;
use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::context::Context;
use crate::keyset::{CaKey, Keyset, KeysetError};
use crate::spec::{KeysetRef, Wanted};
use crate::state::State;
use crate::value::{Name, SignerUri};
use crate::x509::{
    Certificate, Fingerprint, KeyAlgorithm, KeyError, KeyProvider, PrivateKey, PublicKey, Signer,
    random,
};

/// The most leaves whose signatures one request to Vault asks for.
const WAITING_THREADS: usize = 128;

/// Where a keyset's new keys go, if not into the store.
pub(crate) struct ExternalKeyStore {
    pub(crate) provider: Arc<dyn KeyProvider>,
    /// `None` for the caller's own provider.
    pub(crate) token: Option<SignerUri>,
}

impl ExternalKeyStore {
    pub(crate) fn of(wanted: &Wanted, keyset: KeysetRef) -> Option<Self> {
        let (provider, token) = match (&wanted[keyset].provider, &wanted[keyset].signer) {
            (Some(provider), _) => (Arc::clone(provider), None),
            (None, Some(uri)) => (provider_at(wanted, keyset, uri), Some(uri.clone())),
            (None, None) => return None,
        };
        Some(Self { provider, token })
    }
}

fn provider_at(wanted: &Wanted, keyset: KeysetRef, uri: &SignerUri) -> Arc<dyn KeyProvider> {
    match uri.vault() {
        Some(mount) => wanted.vault.transit(mount, &wanted[keyset].key_prefix),
        None => wanted.pkcs11.token(uri),
    }
}

/// More threads than there are cores, if any of these leaves is signed in Vault. They mostly wait,
/// and the signatures of all that wait together take one request.
pub(super) fn signing_pool<'a>(
    state: &State,
    keysets_of_leaves: impl Iterator<Item = &'a Name>,
) -> Option<ThreadPool> {
    let is_in_vault = |name: &&Name| {
        let ca = state.signing_ca(name);
        let uri = ca.and_then(|ca| state.ledger(name).external_key(ca.public_key())?.as_ref());
        uri.is_some_and(|uri| uri.vault().is_some())
    };
    let threads = keysets_of_leaves
        .filter(is_in_vault)
        .take(WAITING_THREADS)
        .count();
    if threads <= rayon::current_num_threads() {
        return None;
    }
    ThreadPoolBuilder::new().num_threads(threads).build().ok()
}

/// Gives the keysets that were just loaded what their ledgers keep for them: a signer for each key
/// that is elsewhere, and their cross-certificates.
pub(crate) fn attach_external_signers(wanted: &Wanted, state: &mut State) {
    for keyset in wanted.keyset_refs() {
        let (name, key_store) = (&wanted[keyset].name, ExternalKeyStore::of(wanted, keyset));
        let Some(stored) = state.keyset_with_or_without_ca(name) else {
            continue;
        };
        let keys = stored.keys_lacking(|_| true);

        // A new keyset is written before its ledger, and a crash may have come between the two.
        if let Some(key_store) = &key_store
            && !state.has_ledger(name)
        {
            for key in &keys {
                state
                    .ledger_mut(name)
                    .add_external_key(key, key_store.token.clone());
            }
        }

        let ledger = state.ledger(name);
        let signer = |key: &PublicKey| -> Option<Arc<dyn Signer>> {
            let token = ledger.external_key(key)?.clone();
            // The spec's comes second, for a token that has a new label or has been restored to another.
            let noted = token.iter().map(|uri| provider_at(wanted, keyset, uri));
            let providers = noted.chain(key_store.iter().map(|own| Arc::clone(&own.provider)));
            Some(Arc::new(OnDemand {
                public: key.clone(),
                providers: providers.collect(),
                token,
                found: OnceLock::new(),
            }))
        };
        let signers = Vec::from_iter(keys.iter().filter_map(signer));
        let requested = ledger
            .request()
            .and_then(|request| signer(request.public_key()));
        if let Some(stored) = state.keyset_mut(name) {
            for signer in signers {
                stored.attach_signer(signer);
            }
            if let Some(signer) = requested {
                stored.attach_requested_key(CaKey::External(signer));
            }
        }
        state.attach_cross_certificates(name);
    }
}

/// A signer that looks for its key when it is first asked to sign.
struct OnDemand {
    public: PublicKey,
    providers: Vec<Arc<dyn KeyProvider>>,
    token: Option<SignerUri>,
    found: OnceLock<Result<Arc<dyn Signer>, Arc<io::Error>>>,
}

impl OnDemand {
    fn find(&self) -> io::Result<Arc<dyn Signer>> {
        let mut failure = None;
        for provider in &self.providers {
            match provider.find(&self.public) {
                Ok(Some(signer)) => return Ok(signer),
                Ok(None) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let lost = match &self.token {
            Some(uri) => {
                format!("{uri} does not have the CA's key; restore it, or rotate to a new CA")
            }
            None if self.providers.is_empty() => {
                "a program keeps the CA's key, and its key provider was not given; use that program"
                    .to_owned()
            }
            None => {
                "the key provider does not have the CA's key; restore it, or rotate to a new CA"
                    .to_owned()
            }
        };
        Err(failure.unwrap_or_else(|| io::Error::other(lost)))
    }
}

impl Signer for OnDemand {
    fn public_key(&self) -> &PublicKey {
        &self.public
    }

    fn sign(&self, message: &[u8]) -> io::Result<Vec<u8>> {
        match self.found.get_or_init(|| self.find().map_err(Arc::new)) {
            Ok(signer) => signer.sign(message),
            Err(error) => Err(io::Error::new(error.kind(), Arc::clone(error))),
        }
    }
}

/// The key for the keyset's next CA. Pass it to [`record`] once it is used.
///
/// A preview gets one in memory, which is thrown away with the rest of its state.
pub(super) fn new_key(
    cx: &Context<'_>,
    state: &State,
    keyset: KeysetRef,
) -> Result<CaKey, KeysetError> {
    let wanted = &cx.wanted[keyset];
    let stored = state.keyset_with_or_without_ca(&wanted.name);
    let key_store = ExternalKeyStore::of(cx.wanted, keyset);
    let present = stored.and_then(|stored| stored.ca().ok()?.public_key().algorithm());
    let is_on_token = wanted.signer.iter().any(|uri| uri.vault().is_none());
    let algorithm = match present {
        Some(KeyAlgorithm::Ed25519) if is_on_token => wanted.profile.algorithm,
        Some(present) if !wanted.key_is_stated => present,
        _ => wanted.profile.algorithm,
    };
    let ExternalKeyStore { provider, token } = match key_store {
        Some(key_store) if !cx.is_preview => key_store,
        _ => return Ok(CaKey::InMemory(PrivateKey::generate(algorithm)?)),
    };

    if !state.ledger(&wanted.name).has_key_at(&token)
        && let Some(signer) = provider.existing().map_err(KeyError::signer)?
        && state
            .held_cas(&wanted.name)
            .all(|ca| ca.public_key() != signer.public_key())
    {
        return Ok(CaKey::External(signer));
    }
    let label = format!("{}{:.16}", wanted.key_prefix, tag(stored)?);
    let made = provider.generate(&label, algorithm);
    Ok(CaKey::External(made.map_err(KeyError::signer)?))
}

/// What sets a new key's label apart. It follows from the keyset, so that a run which was cut short
/// finds its key again. For a first CA it is random, or two clusters of one name would share a key.
fn tag(stored: Option<&Keyset>) -> Result<Fingerprint, KeyError> {
    let Some(stored) = stored else {
        return Ok(Fingerprint::of(&random::<32>()?));
    };
    let ids = stored.generations().iter().map(|each| each.id().as_bytes());
    let parts = ids.chain(stored.certificates().map(Certificate::der));
    Ok(Fingerprint::of(&Vec::from_iter(parts).concat()))
}

/// Notes in the ledger where a new CA's key is, if that is not the store.
pub(super) fn record(cx: &Context<'_>, state: &mut State, keyset: KeysetRef, key: &CaKey) {
    if let (CaKey::External(signer), Some(key_store)) =
        (key, ExternalKeyStore::of(cx.wanted, keyset))
    {
        let ledger = state.ledger_mut(&cx.wanted[keyset].name);
        ledger.add_external_key(signer.public_key(), key_store.token);
    }
}

/// A copy of `key`. A preview must not use a token or an encrypted key, so it gets a throwaway one.
pub(super) fn signing_copy(cx: &Context<'_>, key: &CaKey) -> Result<CaKey, KeysetError> {
    if cx.is_preview && key.in_memory().is_none() {
        return Ok(CaKey::InMemory(PrivateKey::generate(
            KeyAlgorithm::EcdsaP256,
        )?));
    }
    Ok(key.duplicate())
}

/// Checks that the primary's external signer works, by asking for a signature. A preview skips that.
pub(super) fn check_signer_answers(cx: &Context<'_>, keyset: &Keyset) -> Result<(), KeysetError> {
    if let Some(key @ CaKey::External(_)) = keyset.primary().key()
        && !cx.is_preview
    {
        key.signing_key()?.sign(b"etcd-pki: can this key sign?")?;
    }
    Ok(())
}
