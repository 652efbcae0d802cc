//! Encrypts and decrypts the keys of a store. Each key is one armored age file with PEM in it.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::blobs::{Blobs, Interrupted, SAVED, keyset_in};
use super::disk;
use crate::error::{ErrorKind, ProjectError, Remedy, shown};
use crate::keyset::{Decrypted, ENCRYPTED, Keyset};
use crate::spec::Recipients;
use crate::state::{State, WrittenOutputs};
use crate::text::{self, TextError, Wiped};
use crate::value::LeafId;
use crate::x509::{Fingerprint, PrivateKey, pem};

/// How one run treats the store's keys.
#[derive(Clone, Copy)]
pub(crate) struct Cipher<'a> {
    /// The spec's. What the store records is never encrypted to, or whoever can write to the store
    /// could make themselves a recipient.
    pub(crate) recipients: &'a Recipients,
    pub(crate) identity: Option<&'a AgeIdentity>,
    /// Whether it is an error to have no identity. Otherwise the keys just stay encrypted.
    pub(crate) needs_keys: bool,
    pub(crate) leaf_keys: LeafKeys<'a>,
}

/// Where a run gets the leaves' keys, since decrypting each takes longer than all else that an idle run does.
#[derive(Clone, Copy)]
pub(crate) enum LeafKeys<'a> {
    /// They stay encrypted.
    Unused,
    Decrypted,
    /// From the output that has each, if that is as the store wrote it.
    Copied(&'a KeyFiles),
}

/// The file below `out` that holds a leaf's key alone.
pub(crate) type KeyFiles = HashMap<LeafId, PathBuf>;

impl Cipher<'_> {
    pub(super) fn check_feature(self) -> Result<(), ProjectError> {
        if cfg!(feature = "age") || self.recipients.is_empty() {
            return Ok(());
        }
        Err(ProjectError::no_feature("age"))
    }

    pub(super) fn encrypt(self, path: &Path, clear: &[u8]) -> Result<String, ProjectError> {
        backend::encrypt(path, self.recipients, clear)
    }

    pub(super) fn decrypt(self, path: &Path, encrypted: &[u8]) -> Result<Wiped, ProjectError> {
        match self.identity {
            Some(identity) => backend::decrypt(path, identity, encrypted),
            None if cfg!(feature = "age") => {
                let message = format!(
                    "the keys in {} are encrypted; give the age identity of one of the store's recipients",
                    shown(path)
                );
                Err(ErrorKind::Identity
                    .error(message)
                    .suggest([Remedy::AgeIdentity]))
            }
            None => Err(ProjectError::no_feature("age")),
        }
    }

    /// `None` if there is no identity and the run can do without.
    pub(super) fn decrypt_key(
        self,
        path: &Path,
        encrypted: &[u8],
    ) -> Result<Option<Decrypted>, ProjectError> {
        if self.identity.is_none() && !self.needs_keys {
            return Ok(None);
        }
        let pem = self.decrypt(path, encrypted)?;
        let key = PrivateKey::parse(&pem).map_err(|error| ProjectError::damaged(path, error))?;
        Ok(Some((key, pem)))
    }

    /// A key that the store once wrote for this leaf, which may be an earlier one.
    pub(super) fn copy_of_key(self, leaf: &LeafId, written: &WrittenOutputs) -> Option<PrivateKey> {
        let LeafKeys::Copied(files) = self.leaf_keys else {
            return None;
        };
        let (bytes, _) = disk::read(files.get(leaf)?).ok()??;
        let blocks = written
            .has_written(Fingerprint::of(&bytes))
            .then(|| pem::scan(&bytes).blocks)?;
        PrivateKey::from_stored_der(&blocks.first()?.der).ok()
    }

    /// The keyset's blob, with every key encrypted to the recipients if there are any.
    pub(super) fn keyset_yaml(
        self,
        path: &Path,
        keyset: &Keyset,
    ) -> Result<Zeroizing<String>, ProjectError> {
        let mut keyset = keyset.duplicate();
        keyset.decrypt_keys(|encrypted| self.decrypt_key(path, encrypted))?;
        if !self.recipients.is_empty() {
            keyset.encrypt_keys(|pem| self.encrypt(path, pem))?;
        }
        Ok(Zeroizing::new(keyset.to_kops_yaml()))
    }

    /// Whether the caller could not open what is encrypted to the recipients. A run that needs no
    /// keys may leave its identity out.
    pub(super) fn locks_identity_out(self) -> bool {
        (self.identity.is_some() || self.needs_keys)
            && self.own_recipients().is_disjoint(self.recipients)
    }

    /// The public halves of the identity.
    pub(super) fn own_recipients(self) -> Recipients {
        self.identity.map(backend::recipients).unwrap_or_default()
    }
}

#[cfg(feature = "age")]
mod backend {
    use std::io::{self, Read, Write};
    use std::path::Path;

    use age::armor::{ArmoredReader, ArmoredWriter, Format};
    use age::{DecryptError, Decryptor, Encryptor, pq, x25519};
    use zeroize::Zeroizing;

    use crate::error::{ErrorKind, ProjectError, shown};
    use crate::spec::{Recipient, Recipients};
    use crate::store::encryption::{AgeIdentity, parse_key};
    use crate::text::Wiped;

    pub(super) fn encrypt(
        path: &Path,
        recipients: &Recipients,
        clear: &[u8],
    ) -> Result<String, ProjectError> {
        let attempt = || {
            let keys: Option<Vec<_>> = recipients.iter().map(Recipient::key).collect();
            let keys = keys.ok_or_else(|| io::Error::other("a recipient is mistyped"))?;
            let encryptor = Encryptor::with_recipients(keys.iter().map(|key| &**key));
            let armor = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?;
            let mut writer = encryptor.map_err(io::Error::other)?.wrap_output(armor)?;
            writer.write_all(clear)?;
            String::from_utf8(writer.finish()?.finish()?).map_err(io::Error::other)
        };
        attempt().map_err(|error| ProjectError::write(path, error))
    }

    pub(super) fn decrypt(
        path: &Path,
        identity: &AgeIdentity,
        encrypted: &[u8],
    ) -> Result<Wiped, ProjectError> {
        let attempt = || {
            let keys: Vec<_> = identity
                .keys
                .iter()
                .filter_map(|key| parse_key(key))
                .collect();
            let decryptor = Decryptor::new_buffered(ArmoredReader::new(encrypted))?;
            // With room for all of it, the buffer never moves and leaves no copy behind.
            let mut clear = Wiped::new(Vec::with_capacity(encrypted.len()));
            let mut reader = decryptor.decrypt(keys.iter().map(|key| &**key))?;
            reader.read_to_end(&mut clear)?;
            Ok(clear)
        };
        attempt().map_err(|error| match error {
            DecryptError::NoMatchingKeys => ErrorKind::Identity.error(format_args!(
                "the age identity does not open {}; give that of one of its recipients",
                shown(path)
            )),
            error => ProjectError::damaged(path, format!("age cannot decrypt it ({error})")),
        })
    }

    pub(super) fn recipients(identity: &AgeIdentity) -> Recipients {
        let public = |key: &Zeroizing<String>| match key.parse::<x25519::Identity>() {
            Ok(key) => Some(key.to_public().to_string()),
            Err(_) => Some(key.parse::<pq::Identity>().ok()?.to_public().to_string()),
        };
        identity
            .keys
            .iter()
            .filter_map(public)
            .map(Recipient)
            .collect()
    }
}

#[cfg(not(feature = "age"))]
mod backend {
    use std::path::Path;

    use crate::error::ProjectError;
    use crate::spec::Recipients;
    use crate::store::encryption::AgeIdentity;
    use crate::text::Wiped;

    pub(super) fn encrypt(_: &Path, _: &Recipients, _: &[u8]) -> Result<String, ProjectError> {
        Err(ProjectError::no_feature("age"))
    }

    pub(super) fn decrypt(_: &Path, _: &AgeIdentity, _: &[u8]) -> Result<Wiped, ProjectError> {
        Err(ProjectError::no_feature("age"))
    }

    pub(super) fn recipients(_: &AgeIdentity) -> Recipients {
        Recipients::new()
    }
}

// The age identities that open an encrypted store.

/// The private keys in an [age](https://age-encryption.org) identity file, such as `age-keygen`
/// writes. `Debug` does not show them.
///
/// Whatever changes an encrypted store needs one. Using it takes the Cargo feature `age`.
///
/// ```no_run
/// use etcd_pki::{AgeIdentity, Project};
///
/// let identity = AgeIdentity::parse(&std::fs::read("age.key")?)?;
/// let project = Project::open("pki.yaml")?.age_identity(identity);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct AgeIdentity {
    pub(super) keys: Vec<Zeroizing<String>>,
}

impl AgeIdentity {
    /// Reads X25519 and post-quantum identities, one on each line. Empty lines and `#` comments are skipped.
    pub fn parse(bytes: &[u8]) -> Result<Self, AgeIdentityError> {
        if [&b"age-encryption.org/"[..], ENCRYPTED]
            .iter()
            .any(|start| bytes.starts_with(start))
        {
            return Err(AgeIdentityError::Encrypted);
        }
        let mut keys = Vec::new();
        for (line, text) in (1..).zip(text::decode(bytes)?.lines().map(str::trim)) {
            if is_identity(text) {
                keys.push(Zeroizing::new(text.to_owned()));
            } else if !text.is_empty() && !text.starts_with('#') {
                return Err(AgeIdentityError::NotAnIdentity { line });
            }
        }
        if keys.is_empty() {
            return Err(AgeIdentityError::Empty);
        }
        Ok(Self { keys })
    }

    /// A second copy of the keys.
    #[must_use]
    pub fn duplicate(&self) -> Self {
        Self {
            keys: self.keys.clone(),
        }
    }
}

#[cfg(feature = "age")]
pub(super) fn parse_key(text: &str) -> Option<Box<dyn age::Identity>> {
    Some(match text.parse::<age::x25519::Identity>() {
        Ok(key) => Box::new(key),
        Err(_) => Box::new(text.parse::<age::pq::Identity>().ok()?),
    })
}

fn is_identity(text: &str) -> bool {
    #[cfg(feature = "age")]
    return parse_key(text).is_some();
    #[cfg(not(feature = "age"))]
    return text.starts_with("AGE-SECRET-KEY-");
}

impl fmt::Debug for AgeIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgeIdentity").finish_non_exhaustive()
    }
}

/// Some bytes are not an [`AgeIdentity`]. No message quotes them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AgeIdentityError {
    /// They are not text.
    #[error(transparent)]
    Text(#[from] TextError),
    /// A line is something else, or is mistyped.
    #[error(
        "line {line} is not an age identity, which starts with `AGE-SECRET-KEY-`; give the file that age-keygen wrote"
    )]
    #[non_exhaustive]
    NotAnIdentity {
        /// The line, counted from 1.
        line: usize,
    },
    /// They hold nothing but comments.
    #[error("there is no age identity in it; give the file that age-keygen wrote")]
    Empty,
    /// They are encrypted themselves.
    #[error("this identity file is itself encrypted; give what `age -d` makes of it")]
    Encrypted,
}

// The keys that a store keeps and no run loads: saved copies, and the keysets that have left the
// spec. They follow the store's encryption all the same.

#[derive(Clone, Copy)]
pub(super) struct Archive<'a> {
    pub(super) blobs: Blobs<'a>,
    pub(super) cipher: Cipher<'a>,
}

impl Archive<'_> {
    /// Keeps a copy, unless it is kept already. It is encrypted whole, for anything may be in it.
    pub(super) fn save(self, name: &str, bytes: &[u8]) -> Result<(), Interrupted> {
        let name = format!("{}{name}", folder_for(bytes));
        if self.blobs.read(&name)?.is_none() {
            let stored = self.stored_form(&self.blobs.location(&name), bytes)?;
            self.blobs.write(&name, &stored, None)?;
        }
        Ok(())
    }

    /// Writes everything anew for the cipher's recipients.
    pub(super) fn rewrite(self, state: &State) -> Result<(), Interrupted> {
        for name in self.blobs.list_if_able()? {
            let is_former_keyset = keyset_in(&name).is_some_and(|keyset| {
                state.has_ledger(&keyset) && state.keyset_with_or_without_ca(&keyset).is_none()
            });
            if (is_former_keyset || name.starts_with(SAVED))
                && let Some(blob) = self.blobs.read(&name)?
            {
                let path = self.blobs.location(&name);
                let bytes = if is_former_keyset {
                    self.keyset(&path, &blob.bytes)?
                } else {
                    self.saved_copy(&name, &path, &blob.bytes)?
                };
                if bytes != blob.bytes {
                    self.blobs.write(&name, &bytes, Some(&blob.version))?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn keyset(self, path: &Path, yaml: &[u8]) -> Result<Wiped, ProjectError> {
        let keyset = Keyset::from_kops_yaml(yaml);
        let keyset = keyset.map_err(|error| ProjectError::damaged(path, error))?;
        let yaml = self.cipher.keyset_yaml(path, &keyset)?;
        Ok(Wiped::new(yaml.as_bytes().to_vec()))
    }

    fn saved_copy(self, name: &str, path: &Path, bytes: &[u8]) -> Result<Wiped, ProjectError> {
        // Someone's own age file was saved as it is, and so lies under its own digest.
        if bytes.starts_with(ENCRYPTED) && !name.starts_with(&folder_for(bytes)) {
            return self.stored_form(path, &self.cipher.decrypt(path, bytes)?);
        }
        self.stored_form(path, bytes)
    }

    fn stored_form(self, path: &Path, clear: &[u8]) -> Result<Wiped, ProjectError> {
        if self.cipher.recipients.is_empty() {
            return Ok(Wiped::new(clear.to_vec()));
        }
        Ok(self.cipher.encrypt(path, clear)?.into_bytes().into())
    }
}

fn folder_for(clear: &[u8]) -> String {
    format!("{SAVED}/{:.16}/", Fingerprint::of(clear))
}
