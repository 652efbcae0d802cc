use std::collections::HashSet;

use super::matching::Match;
use crate::error::{ErrorKind, ProjectError};
use crate::input::{Found, Index};
use crate::keyset::KeysetError;
use crate::layout::KeysetRef;
use crate::ops::context::Context;
use crate::plan::Plan;
use crate::state::State;
use crate::text::printable;
use crate::x509::{Fingerprint, KeyError, PrivateKey};

type KeyOrFault<'a> = Result<&'a PrivateKey, (&'a str, KeysetError)>;

/// One import in progress.
pub(super) struct Importer<'a> {
    pub(super) cx: &'a Context<'a>,
    pub(super) index: &'a Index<'a>,
    /// The certificate that stands for each leaf of the spec, where one does.
    pub(super) matches: Vec<Match<'a>>,
    /// The one keyset to import into, if the caller named one.
    pub(super) only: Option<KeysetRef>,
    pub(super) state: State,
    pub(super) plan: Plan,
    /// The certificates that are accounted for.
    pub(super) taken: HashSet<Fingerprint>,
}

impl<'a> Importer<'a> {
    /// The certificates in files and Secrets, as opposed to those that are only in a kOps keyset.
    pub(super) fn in_files(&self) -> impl Iterator<Item = &'a Found<'a>> + use<'a> {
        self.index
            .certificates()
            .iter()
            .filter(|found| !found.entries.is_empty())
    }

    /// The private key of a certificate, or the name of the file to blame and why.
    ///
    /// A key whose numbers do not fit together ends the import, since etcd would not load it.
    pub(super) fn key_of(&self, found: &Found<'a>) -> Result<KeyOrFault<'a>, ProjectError> {
        let key = self.index.key_of(found);
        let mut entries = self.index.inputs().entries().iter();
        let damaged = match key {
            Ok(key) if key.check_numbers().is_err() => {
                let is_same = |other: &PrivateKey| other.public_key() == key.public_key();
                entries.rfind(|entry| entry.content.keys.iter().any(is_same))
            }
            // Damage to the public numbers makes a key look like another certificate's.
            Err((file, KeysetError::Key(KeyError::Mismatch))) => {
                entries.find(|entry| entry.name == file).filter(|entry| {
                    entry
                        .content
                        .keys
                        .iter()
                        .any(|k| k.check_numbers().is_err())
                })
            }
            _ => None,
        };
        match damaged {
            Some(entry) => Err(unusable(&entry.name, KeyError::Inconsistent.into())),
            None => Ok(key),
        }
    }

    /// The CAs whose keys are among the inputs.
    pub(super) fn cas_with_keys(&self) -> impl Iterator<Item = &'a Found<'a>> + use<'a> {
        let index = self.index;
        self.in_files().filter(move |found| {
            found.certificate.is_meant_as_ca() && index.private_key(found.certificate).is_some()
        })
    }
}

pub(super) fn unusable(file: &str, cause: KeysetError) -> ProjectError {
    let remedies = match &cause {
        KeysetError::Key(cause) => cause.remedies(),
        _ => Vec::new(),
    };
    let message = format!("{}: {cause}", printable(file));
    ErrorKind::Import
        .error(message)
        .suggest(remedies)
        .caused_by(cause)
}
