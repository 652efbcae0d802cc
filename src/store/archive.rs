//! The keys that a store keeps and no run loads: saved copies, and the keysets that have left the
//! spec. They follow the store's encryption all the same.

use std::path::Path;

use super::blobs::{Blobs, Interrupted, SAVED, keyset_in};
use super::cipher::Cipher;
use crate::error::ProjectError;
use crate::keyset::{ENCRYPTED, Keyset};
use crate::state::State;
use crate::text::Wiped;
use crate::x509::Fingerprint;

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
