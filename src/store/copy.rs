//! Copies one store to another, byte for byte, and stops the original once the copy is in use.
//!
//! A copy may only be a backup, so making it leaves the original alone. The copy notes where it came
//! from, and the first run that writes to it marks the original as left behind.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::blobs::{Blobs, COPY, Interrupted, LEASE, STATE};
use super::disk;
use super::interface::{Blob, Store, Version};
use super::transaction::{Loaded, Transaction};
use crate::error::{ErrorKind, ProjectError, lines};
use crate::state::State;
use crate::x509::{Fingerprint, random_id};

/// The content of [`COPY`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct CopyNote {
    /// Random, so that one store under two addresses is not taken for two.
    token: String,
    /// The checksum of the state that was copied.
    state: Option<Fingerprint>,
    /// The addresses of the stores that have yet to be told. A copy of an unused copy has several.
    originals: Vec<String>,
}

/// A store that was copied from others, which may still be in use.
pub(crate) struct UnusedCopy<'a> {
    blobs: Blobs<'a>,
    note: CopyNote,
    version: Version,
}

impl<'a> UnusedCopy<'a> {
    pub(crate) fn read(store: &'a dyn Store) -> Result<Option<Self>, ProjectError> {
        let blobs = Blobs(store);
        let note = blobs.read_json::<CopyNote>(COPY)?;
        let note = note.filter(|(note, _)| !note.originals.is_empty());
        Ok(note.map(|(note, version)| Self {
            blobs,
            note,
            version,
        }))
    }

    pub(crate) fn originals(&self) -> &[String] {
        &self.note.originals
    }

    /// Whether `store` is this very store, as when a backup was put back in its original's place.
    pub(crate) fn is(&self, store: &dyn Store) -> Result<bool, ProjectError> {
        has_note(Blobs(store), &self.note)
    }

    /// Reads `original`, unless it is gone, has been told already, or is another PKI's by now.
    /// Returns it with whether it has changed since it was copied.
    pub(crate) fn compare<'o>(
        &self,
        state: &State,
        address: &str,
        original: &'o dyn Store,
    ) -> Result<Option<(Loaded<'o>, bool)>, Interrupted> {
        let loaded = Transaction::begin_without_keys(original)?;
        let (checksum, theirs) = (loaded.transaction.checksum(), &loaded.state);
        let ids = state.lineage().zip(theirs.lineage());
        let is_unchanged = checksum == self.note.state;
        // A store of an earlier format has no id to compare until its first commit.
        let is_another = ids.is_some_and(|(own, theirs)| {
            own.id != theirs.id && (is_unchanged || own.commit().number > 0)
        });
        if checksum.is_none() || is_another || theirs.records().moved_to.as_deref() == Some(address)
        {
            return Ok(None);
        }
        Ok(Some((loaded, !is_unchanged)))
    }

    /// Records that only these originals are left to be told.
    pub(crate) fn keep_only(mut self, originals: Vec<String>) -> Result<(), Interrupted> {
        if originals != self.note.originals {
            self.note.originals = originals;
            self.blobs
                .write_json(COPY, &self.note, Some(&self.version))?;
        }
        Ok(())
    }
}

fn has_note(blobs: Blobs<'_>, note: &CopyNote) -> Result<bool, ProjectError> {
    let theirs = blobs.read_json::<CopyNote>(COPY)?;
    Ok(theirs.is_some_and(|(theirs, _)| theirs.token == note.token))
}

pub(crate) struct Copier<'a> {
    from: Blobs<'a>,
    to: Blobs<'a>,
    /// How a later run can reach the source.
    address: String,
    /// What earlier attempts have written, which alone may be replaced.
    written: BTreeMap<String, Version>,
}

impl<'a> Copier<'a> {
    pub(crate) fn new(from: &'a dyn Store, to: &'a dyn Store, address: String) -> Self {
        Self {
            from: Blobs(from),
            to: Blobs(to),
            address,
            written: BTreeMap::new(),
        }
    }

    /// Copies what the destination lacks, and compares the two afterwards. If another run has
    /// changed the source meanwhile, that is a lost race.
    pub(crate) fn attempt(&mut self) -> Result<(), Interrupted> {
        let source = read_all(self.from)?;
        let (mut writes, mut paths) = (Vec::new(), Vec::new());
        for (name, blob) in &source {
            match self.to.read(name)? {
                Some(there) if there.bytes == blob.bytes => {}
                Some(there) if self.written.get(name) != Some(&there.version) => {
                    paths.push(self.to.location(name));
                }
                there => writes.push((name, blob, there.map(|there| there.version))),
            }
        }
        // The state of another PKI would not fit our keysets.
        if !source.contains_key(STATE) && self.to.read(STATE)?.is_some() {
            paths.push(self.to.location(STATE));
        }
        if !paths.is_empty() {
            let message = format!(
                "the destination has something else in:{}\n\
                 Choose an empty place. If that is an earlier copy which nothing has run on, delete it first",
                lines(paths.iter().map(|path| path.display()))
            );
            return Err(ErrorKind::StoreExists.error(message).into());
        }

        // The state goes first. A run on a copy that was cut short then misses a keyset and is
        // refused, where keysets without the state would pass for a store with nothing revoked.
        let (state, others) = writes.into_iter().partition(|(name, ..)| *name == STATE);
        self.write_all(state)?;
        self.write_note()?;
        self.write_all(others)?;

        for (name, blob) in read_all(self.from)? {
            if source.get(&name).map(Blob::version) != Some(&blob.version) {
                return Err(Interrupted::LostRace);
            } else if self.to.read(&name)?.map(|copy| copy.bytes) != Some(blob.bytes) {
                let cause = std::io::Error::other("it does not read back as it was written");
                return Err(ProjectError::write(&self.to.location(&name), cause).into());
            }
        }
        Ok(())
    }

    fn write_all(
        &mut self,
        writes: Vec<(&String, &Blob, Option<Version>)>,
    ) -> Result<(), Interrupted> {
        for (name, blob, expected) in writes {
            let version = self.to.write(name, &blob.bytes, expected.as_ref())?;
            self.written.insert(name.clone(), version);
        }
        Ok(())
    }

    /// Writes the note. If it then shows in the source, the two are one store.
    fn write_note(&self) -> Result<(), Interrupted> {
        let own = self.from.read_json::<CopyNote>(COPY)?;
        let own = own.map(|(note, _)| note).unwrap_or_default();
        let token =
            random_id().map_err(|error| ProjectError::write(&self.to.location(COPY), error))?;
        let note = CopyNote {
            token: format!("{token:032x}"),
            state: Transaction::begin_without_keys(self.from.0)?
                .transaction
                .checksum(),
            originals: Vec::from_iter(own.originals.iter().chain([&self.address]).cloned()),
        };
        let there = self.to.read(COPY)?;
        let version = self
            .to
            .write_json(COPY, &note, there.as_ref().map(Blob::version))?;
        if has_note(self.from, &note)? {
            self.to.write_json(COPY, &own, Some(&version))?;
            return Err(unfit_destination("it is the present store").into());
        }
        Ok(())
    }

    pub(crate) fn written(&self) -> impl Iterator<Item = PathBuf> {
        self.written.keys().map(|name| self.to.location(name))
    }
}

fn read_all(blobs: Blobs<'_>) -> Result<BTreeMap<String, Blob>, ProjectError> {
    let mut all = BTreeMap::new();
    for name in blobs.list()? {
        if !disk::is_draft(&name)
            && ![COPY, LEASE].contains(&&*name)
            && let Some(blob) = blobs.read(&name)?
        {
            all.insert(name, blob);
        }
    }
    Ok(all)
}

pub(crate) fn unfit_destination(reason: impl std::fmt::Display) -> ProjectError {
    ErrorKind::Argument.error(format_args!("cannot copy the store there: {reason}"))
}
