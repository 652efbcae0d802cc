//! Encrypts and decrypts the keys of a store. Each key is one armored age file with PEM in it.

use std::path::Path;

use zeroize::Zeroizing;

use super::identity::AgeIdentity;
use crate::error::{ErrorKind, ProjectError, Remedy, shown};
use crate::keyset::{Decrypted, Keyset};
use crate::spec::Recipients;
use crate::text::Wiped;
use crate::x509::PrivateKey;

/// How one run treats the store's keys.
#[derive(Clone, Copy)]
pub(crate) struct Cipher<'a> {
    /// The spec's. What the store records is never encrypted to, or whoever can write to the store
    /// could make themselves a recipient.
    pub(crate) recipients: &'a Recipients,
    pub(crate) identity: Option<&'a AgeIdentity>,
    /// Whether it is an error to have no identity. Otherwise the keys just stay encrypted.
    pub(crate) needs_keys: bool,
}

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
    use crate::store::identity::{AgeIdentity, parse_key};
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
    use crate::store::identity::AgeIdentity;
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
