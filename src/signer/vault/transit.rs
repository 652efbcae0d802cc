//! CA keys in Vault's transit engine. Nothing here deletes one.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use data_encoding::BASE64;
use http::Method;
use serde_json::{Value, json};

use super::{Connection, Vault, wrong_engine};
use crate::signer::lock;
use crate::value::VaultMount;
use crate::x509::{KeyAlgorithm, KeyProvider, PublicKey, Signer};

/// What comes before an Ed25519 key in its SubjectPublicKeyInfo (RFC 8410, section 4).
const ED25519_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

pub(super) struct Transit {
    pub(super) vault: Vault,
    pub(super) mount: VaultMount,
    /// How the names of the keys that we make for the keyset start.
    pub(super) prefix: String,
}

impl Transit {
    /// Each version of the key with this name, the oldest first, and what Vault says of it.
    fn read(&self, engine: &Connection, name: &str) -> io::Result<(Vec<Key>, Value)> {
        let details = engine.send(Method::GET, &format!("keys/{name}"), &Value::Null)?;
        let details = details.unwrap_or_default();
        let versions = details["keys"].as_object().into_iter().flatten();
        let mut keys = Vec::from_iter(versions.filter_map(|(version, key)| {
            Some(Key {
                engine: engine.clone(),
                mount: self.mount.clone(),
                name: name.to_owned(),
                version: version.parse().ok()?,
                public: public_key(key["public_key"].as_str()?)?,
                queue: Mutex::default(),
                answered: Condvar::new(),
            })
        }));
        keys.sort_by_key(|key| key.version);
        Ok((keys, details))
    }
}

impl KeyProvider for Transit {
    fn generate(&self, label: &str, algorithm: KeyAlgorithm) -> io::Result<Arc<dyn Signer>> {
        // If the name is taken, Vault keeps the old key whatever type is asked for. That suits a run
        // that was cut short, as long as a change of type is also a change of name.
        let name = format!("{label}-{algorithm}");
        let engine = self.vault.connect(&self.mount)?;
        let body = json!({"type": algorithm});
        engine.send(Method::POST, &format!("keys/{name}"), &body)?;
        let (mut keys, details) = self.read(&engine, &name)?;
        let key = keys
            .pop()
            .ok_or_else(|| wrong_engine(&self.mount, "transit"))?;
        let could_leave = ["exportable", "allow_plaintext_backup", "imported_key"];
        if key.public.algorithm() != Some(algorithm)
            || could_leave.iter().any(|flag| details[flag] == true)
        {
            return Err(io::Error::other(format!(
                "{}: the key {name} exists already, and is of another type or could be known outside Vault; delete it",
                self.mount
            )));
        }
        Ok(Arc::new(key))
    }

    fn find(&self, public: &PublicKey) -> io::Result<Option<Arc<dyn Signer>>> {
        let engine = self.vault.connect(&self.mount)?;
        let listed = engine
            .send(Method::GET, "keys/?list=true", &Value::Null)?
            .unwrap_or_default();
        let names = listed["keys"].as_array().into_iter().flatten();
        // An imported CA's key may have any name, but the engine may hold many keys of other teams.
        let (ours, others): (Vec<_>, Vec<_>) = names
            .filter_map(Value::as_str)
            .partition(|name| name.starts_with(&self.prefix));
        for name in ours.iter().chain(&others) {
            let versions = match self.read(&engine, name) {
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied && !ours.contains(name) =>
                {
                    continue;
                }
                read => read?.0,
            };
            if let Some(key) = versions.into_iter().find(|key| key.public == *public) {
                return Ok(Some(Arc::new(key)));
            }
        }
        Ok(None)
    }
}

/// One version of a key. Someone may rotate the key, which must not change the CA's.
///
/// One request is under way at a time. The messages that other threads bring meanwhile all go into
/// the next, so many leaves cost few round trips.
struct Key {
    engine: Connection,
    mount: VaultMount,
    name: String,
    version: u64,
    public: PublicKey,
    queue: Mutex<Queue>,
    answered: Condvar,
}

impl Key {
    fn sign_all(&self, jobs: &[Arc<Job>]) -> io::Result<Vec<Vec<u8>>> {
        let hash = match self.public.algorithm() {
            Some(KeyAlgorithm::EcdsaP384) => "sha2-384",
            // P-521 is the one curve of Vault's for which we make no keys.
            None if self.public.rsa_bits().is_none() => "sha2-512",
            _ => "sha2-256",
        };
        let body = json!({
            "key_version": self.version,
            "hash_algorithm": hash,
            // The default for RSA is PSS. Other types of key ignore this.
            "signature_algorithm": "pkcs1v15",
            "batch_input": Vec::from_iter(jobs.iter().map(|job| json!({"input": job.input}))),
        });
        let answer = self
            .engine
            .send(Method::POST, &format!("sign/{}", self.name), &body)?;
        let answer = answer.unwrap_or_default();
        let signatures = (0..jobs.len()).map(|index| {
            let (_, signature) = answer["batch_results"][index]["signature"]
                .as_str()?
                .rsplit_once(':')?;
            BASE64.decode(signature.as_bytes()).ok()
        });
        signatures
            .collect::<Option<_>>()
            .ok_or_else(|| wrong_engine(&self.mount, "transit"))
    }
}

impl Signer for Key {
    fn public_key(&self) -> &PublicKey {
        &self.public
    }

    fn sign(&self, message: &[u8]) -> io::Result<Vec<u8>> {
        let own = Arc::new(Job {
            input: BASE64.encode(message),
            signature: OnceLock::new(),
        });
        let mut queue = lock(&self.queue);
        queue.waiting.push(Arc::clone(&own));
        loop {
            if let Some(signature) = own.signature.get() {
                return signature
                    .clone()
                    .map_err(|error| io::Error::new(error.kind(), error));
            } else if queue.is_sending {
                queue = self
                    .answered
                    .wait(queue)
                    .unwrap_or_else(PoisonError::into_inner);
                continue;
            }

            queue.is_sending = true;
            let jobs = std::mem::take(&mut queue.waiting);
            drop(queue);
            let signatures = self.sign_all(&jobs).map_err(Arc::new);
            for (index, job) in jobs.iter().enumerate() {
                let signature = signatures.as_ref().map(|all| all[index].clone());
                job.signature.get_or_init(|| signature.map_err(Arc::clone));
            }
            queue = lock(&self.queue);
            queue.is_sending = false;
            self.answered.notify_all();
        }
    }
}

#[derive(Default)]
struct Queue {
    waiting: Vec<Arc<Job>>,
    is_sending: bool,
}

struct Job {
    /// The message in base64.
    input: String,
    signature: OnceLock<Result<Vec<u8>, Arc<io::Error>>>,
}

/// Vault gives an Ed25519 key bare, and every other in PEM.
fn public_key(text: &str) -> Option<PublicKey> {
    let der = match pem::parse(text) {
        Ok(block) => block.into_contents(),
        Err(_) => [ED25519_PREFIX, &BASE64.decode(text.as_bytes()).ok()?].concat(),
    };
    PublicKey::from_der(&der).ok()
}
