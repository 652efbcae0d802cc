//! `state.json`. `docs/formats.md` describes it, and a test pins it.

use std::collections::BTreeMap;
use std::path::Path;

use data_encoding::BASE64;
use rayon::prelude::*;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use super::blobs::malformed;
use super::encryption::{Cipher, LeafKeys};
use crate::error::ProjectError;
use crate::spec::Recipients;
use crate::state::Deliveries;
use crate::state::{
    Clock, Editions, Holders, Inherited, Leaf, Ledger, Lineage, Material, Records, State,
    WrittenOutputs,
};
use crate::text::Wiped;
use crate::text::yaml::is_default;
use crate::value::{LeafId, Name};
use crate::x509::{Certificate, Fingerprint, Identity, PrivateKey, Role};

/// What is written. Every earlier version is read too, since each has only added optional fields.
const VERSION: u64 = 3;

/// What `state.json` holds for the store's own sake, beside the state.
#[derive(Default)]
pub(super) struct Storage {
    pub(super) journal: Journal,
    pub(super) encryption: Option<Encryption>,
    /// Leaves' keys as they are encrypted, by the digest of the public key. Encrypting one again
    /// would give other bytes, and so a write in every run.
    pub(super) leaf_keys: BTreeMap<Fingerprint, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Encryption {
    pub(super) recipients: Recipients,
    /// Whether saved copies and former keysets may not have followed a change of recipients yet.
    #[serde(
        rename = "unfinished",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub(super) is_unfinished: bool,
}

/// Changed keysets that are committed, and may not have reached their own files yet.
pub(super) type Journal = BTreeMap<Name, JournalEntry>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct JournalEntry {
    /// The SHA-256 of the `keyset.yaml` that it takes the place of.
    pub(super) replaces: Fingerprint,
    pub(super) yaml: Zeroizing<String>,
}

pub(super) struct Decoded {
    pub(super) state: State,
    pub(super) storage: Storage,
    pub(super) checksum: Fingerprint,
}

/// All that a later version is bound to keep is `version`.
#[derive(Deserialize)]
struct Envelope<'a> {
    version: u64,
    #[serde(borrow)]
    sha256: Option<&'a RawValue>,
    #[serde(borrow)]
    state: Option<&'a RawValue>,
}

/// Borrows its parts for writing, and owns them for reading.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body<Ledgers, Leaves, Outputs> {
    #[serde(default, rename = "store", skip_serializing_if = "Option::is_none")]
    lineage: Option<Lineage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    moved_to: Option<String>,
    #[serde(default, rename = "specs", skip_serializing_if = "Editions::is_empty")]
    editions: Editions,
    keysets: Ledgers,
    leaves: Leaves,
    outputs: Outputs,
    #[serde(default, skip_serializing_if = "is_default")]
    holders: Holders,
    #[serde(default, skip_serializing_if = "is_default")]
    deliveries: Deliveries,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    clock: Option<Clock>,
    #[serde(default, skip_serializing_if = "Journal::is_empty")]
    pending_keysets: Journal,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encryption: Option<Encryption>,
}

/// Certificates and keys are DER in base64, and keys are PKCS#8.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeafRecord {
    keyset: Name,
    signer: Fingerprint,
    role: Role,
    chain: Vec<String>,
    key: Option<Zeroizing<String>>,
    /// An armored age file with the key's PEM, in place of `key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encrypted_key: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    inherited: Inherited,
}

impl LeafRecord {
    fn new(leaf: &Leaf, storage: &Storage) -> Self {
        let mut record = Self {
            keyset: leaf.keyset.clone(),
            signer: leaf.signer,
            role: leaf.role,
            chain: leaf
                .chain()
                .iter()
                .map(|each| BASE64.encode(each.der()))
                .collect(),
            key: None,
            encrypted_key: None,
            inherited: leaf.inherited.clone(),
        };
        if storage.encryption.is_none() {
            let key = |identity: &Identity| BASE64.encode(&identity.private_key().pkcs8_der());
            record.key = leaf.identity().map(key).map(Zeroizing::new);
        } else if leaf.has_key() {
            record.encrypted_key = storage.leaf_keys.get(&key_digest(leaf)).cloned();
        }
        record
    }

    /// `None` if the record is damaged. `decrypted` is the key in `encrypted_key`, if it was opened.
    fn to_leaf(&self, decrypted: Option<PrivateKey>) -> Option<Leaf> {
        let certificate =
            |text: &String| Certificate::from_der(&BASE64.decode(text.as_bytes()).ok()?).ok();
        let chain: Vec<Certificate> = self.chain.iter().map(certificate).collect::<Option<_>>()?;
        let key = match &self.key {
            Some(text) => {
                let der = Wiped::new(BASE64.decode(text.as_bytes()).ok()?);
                Some(PrivateKey::from_stored_der(&der).ok()?)
            }
            None => decrypted,
        };
        let material = match key {
            _ if chain.is_empty() => return None,
            Some(key) => Material::WithKey(Identity::new(chain, key).ok()?),
            None if self.encrypted_key.is_some() => Material::Encrypted(chain),
            None => Material::WithoutKey(chain),
        };
        Some(Leaf {
            keyset: self.keyset.clone(),
            signer: self.signer,
            role: self.role,
            material,
            inherited: self.inherited.clone(),
        })
    }
}

fn key_digest(leaf: &Leaf) -> Fingerprint {
    leaf.certificate().public_key().fingerprint()
}

/// The leaves whose records are in memory at once while they are written.
const BATCH: usize = 1024;

/// Makes the records on all cores, a batch at a time.
struct LeafRecords<'a>(&'a State, &'a Storage);

impl Serialize for LeafRecords<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(state, storage) = self;
        let leaves: Vec<_> = state.leaves().collect();
        serializer.collect_map(leaves.chunks(BATCH).flat_map(|batch| {
            let records = batch.par_iter();
            let records = records.map(|(id, leaf)| (id, LeafRecord::new(leaf, storage)));
            records.collect::<Vec<_>>()
        }))
    }
}

/// `storage` gains the keys that had to be encrypted.
pub(super) fn encode(
    path: &Path,
    state: &State,
    storage: &mut Storage,
    cipher: Cipher<'_>,
) -> Result<Wiped, ProjectError> {
    if storage.encryption.is_some() {
        let leaves = state.leaves().map(|(_, leaf)| leaf);
        let new = leaves.filter(|leaf| !storage.leaf_keys.contains_key(&key_digest(leaf)));
        let new: Vec<_> = new.filter_map(Leaf::identity).collect();
        let encrypted = new.into_par_iter().map(|identity| {
            let key = identity.private_key();
            let text = cipher.encrypt(path, key.traditional_pem().as_bytes())?;
            Ok((key.public_key().fingerprint(), text))
        });
        (storage.leaf_keys).extend(encrypted.collect::<Result<Vec<_>, ProjectError>>()?);
    }
    to_json(state, storage).map_err(|error| ProjectError::write(path, error.into()))
}

fn to_json(state: &State, storage: &Storage) -> Result<Wiped, serde_json::Error> {
    let records = state.records();
    let body = Body {
        lineage: records.lineage.clone(),
        moved_to: records.moved_to.clone(),
        editions: records.editions.clone(),
        keysets: &records.ledgers,
        leaves: LeafRecords(state, storage),
        outputs: &records.outputs,
        holders: records.holders.clone(),
        deliveries: records.deliveries.clone(),
        clock: records.clock,
        pending_keysets: storage.journal.clone(),
        encryption: storage.encryption.clone(),
    };
    let mut bytes = Wiped::new(format!("{{\"version\":{VERSION},\"state\":").into_bytes());
    // Room for a usual state, so that the buffer seldom moves and leaves a copy behind.
    bytes.reserve(state.leaves().count() * 2500);
    let start = bytes.len();
    serde_json::to_writer(&mut *bytes, &body)?;
    let checksum = Fingerprint::of(&bytes[start..]);
    bytes.extend(format!(",\"sha256\":{}}}\n", serde_json::to_string(&checksum)?).bytes());
    // Wiping would bring all the spare room into memory.
    bytes.shrink_to_fit();
    Ok(bytes)
}

pub(super) fn decode(
    path: &Path,
    bytes: &[u8],
    cipher: Cipher<'_>,
) -> Result<Decoded, ProjectError> {
    let Envelope {
        version,
        sha256,
        state,
    } = serde_json::from_slice(bytes).map_err(malformed(path))?;
    if version > VERSION {
        return Err(ProjectError::newer_format(path, version));
    }

    let stated = sha256.and_then(|raw| serde_json::from_str(raw.get()).ok());
    let state = state.map(RawValue::get).unwrap_or_default();
    let (checksum, body) = rayon::join(
        || Fingerprint::of(state.as_bytes()),
        || serde_json::from_str(state),
    );
    if version == 0 || stated != Some(checksum) {
        return Err(ProjectError::damaged(path, "its checksum does not match"));
    }

    let body: Body<BTreeMap<Name, Ledger>, BTreeMap<LeafId, LeafRecord>, WrittenOutputs> =
        body.map_err(malformed(path))?;
    // One key is decrypted whatever else is at hand, so that the wrong identity never passes.
    let mut encrypted = body
        .leaves
        .values()
        .filter_map(|record| record.encrypted_key.as_ref());
    if let Some(first) = encrypted.next() {
        cipher.decrypt_key(path, first.as_bytes())?;
    }
    let leaves = body.leaves.par_iter().map(|(id, record)| {
        let text = record
            .encrypted_key
            .as_ref()
            .filter(|_| !matches!(cipher.leaf_keys, LeafKeys::Unused));
        let copied =
            text.and_then(|_| record.to_leaf(Some(cipher.copy_of_key(id, &body.outputs)?)));
        let leaf = match (copied, text) {
            (Some(leaf), _) => Some(leaf),
            (None, Some(text)) => record.to_leaf(
                cipher
                    .decrypt_key(path, text.as_bytes())?
                    .map(|(key, _)| key),
            ),
            (None, None) => record.to_leaf(None),
        };
        let damaged = || ProjectError::damaged(path, format!("the leaf {id} cannot be read"));
        Ok((id.clone(), leaf.ok_or_else(damaged)?))
    });
    let leaves = leaves.collect::<Result<BTreeMap<_, _>, ProjectError>>()?;
    let leaf_keys = body.leaves.into_values().zip(leaves.values());
    let leaf_keys = leaf_keys
        .filter_map(|(record, leaf)| record.encrypted_key.map(|text| (key_digest(leaf), text)));
    let storage = Storage {
        journal: body.pending_keysets,
        encryption: body.encryption,
        leaf_keys: leaf_keys.collect(),
    };
    let records = Records {
        ledgers: body.keysets,
        outputs: body.outputs,
        holders: body.holders,
        deliveries: body.deliveries,
        clock: body.clock,
        lineage: body.lineage,
        editions: body.editions,
        moved_to: body.moved_to,
    };
    Ok(Decoded {
        state: State::new(leaves, records),
        storage,
        checksum,
    })
}
