//! The store: one `keyset.yaml` for each keyset, and one file for everything else.
//!
//! Every write replaces one whole object, and no order of writes needs two to land together. An
//! object store with conditional writes could therefore take the place of the folder and its lock.

mod format;

use std::fs::{File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::outputs::Written;
use super::{Progress, ProjectError, disk};
use crate::keyset::Keyset;
use crate::plan::State;
use crate::value::Name;
use crate::x509::Fingerprint;

pub(super) struct Store {
    root: PathBuf,
}

/// What `state.json` holds.
#[derive(Default)]
pub(super) struct Stored {
    /// Its keysets are read apart, since only those that the spec names may be touched.
    pub(super) state: State,
    pub(super) written: Written,
    /// Of the file as it is, so that a run with nothing to do writes nothing.
    checksum: Option<Fingerprint>,
}

impl Store {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn keyset_path(&self, name: &Name) -> PathBuf {
        self.root
            .join("private")
            .join(name.as_str())
            .join("keyset.yaml")
    }

    /// Our own files keep to one folder, beside those of kOps.
    fn own(&self, name: &str) -> PathBuf {
        self.root.join("etcd-pki").join(name)
    }

    /// Whether anything has ever taken the lock for writing.
    pub(super) fn has_lock(&self) -> bool {
        self.own("lock").exists()
    }

    /// Waits until no other process uses the store. Dropping the file lets the next one in.
    pub(super) fn lock_for_writing(
        &self,
        observer: &dyn Fn(Progress),
    ) -> Result<File, ProjectError> {
        // Renaming over a locked file would defeat the lock, so it has a file of its own.
        let path = self.own("lock");
        disk::ensure_folder(&self.own(""))?;
        let file = OpenOptions::new().append(true).create(true).open(&path);
        let file = file.and_then(|file| wait(file, File::try_lock, File::lock, observer));
        let file = file.map_err(|error| ProjectError::write(&path, error))?;
        disk::ignore_in_git(&self.root)?;
        Ok(file)
    }

    /// Waits until no other process writes, and creates nothing.
    pub(super) fn lock_for_reading(
        &self,
        observer: &dyn Fn(Progress),
    ) -> Result<Option<File>, ProjectError> {
        let path = self.own("lock");
        let lock = |file: File| wait(file, File::try_lock_shared, File::lock_shared, observer);
        let file = self.has_lock().then(|| File::open(&path).and_then(lock));
        file.transpose()
            .map_err(|error| ProjectError::read(&path, error))
    }

    pub(super) fn read_keyset(&self, name: &Name) -> Result<Option<Keyset>, ProjectError> {
        let path = self.keyset_path(name);
        let Some((bytes, _)) = disk::read(&path)? else {
            return Ok(None);
        };
        let keyset = Keyset::from_kops_yaml(&Zeroizing::new(bytes));
        keyset
            .map(Some)
            .map_err(|error| ProjectError::damaged(&path, error))
    }

    pub(super) fn write_keyset(&self, name: &Name, keyset: &Keyset) -> Result<(), ProjectError> {
        let yaml = Zeroizing::new(keyset.to_kops_yaml());
        disk::replace(&self.keyset_path(name), yaml.as_bytes(), true)
    }

    pub(super) fn read_state(&self) -> Result<Stored, ProjectError> {
        let path = self.own("state.json");
        match disk::read(&path)? {
            Some((bytes, _)) => format::decode(&path, &Zeroizing::new(bytes)),
            None => Ok(Stored::default()),
        }
    }

    /// Writes the state if it has changed.
    pub(super) fn write_state(&self, stored: &mut Stored) -> Result<(), ProjectError> {
        let path = self.own("state.json");
        let encoded =
            format::encode(stored).map_err(|error| ProjectError::write(&path, error.into()));
        let (checksum, bytes) = encoded?;
        if stored.checksum != Some(checksum) {
            disk::replace(&path, &bytes, true)?;
            stored.checksum = Some(checksum);
        }
        Ok(())
    }

    /// Keeps a file that `--overwrite` is about to replace.
    pub(super) fn save(&self, output: &str, bytes: &[u8]) -> Result<(), ProjectError> {
        let digest = Fingerprint::of(bytes);
        let path = self.saved().join(format!("{digest:.16}")).join(output);
        disk::replace(&path, bytes, true)
    }

    pub(super) fn saved(&self) -> PathBuf {
        self.own("saved")
    }
}

fn wait(
    file: File,
    attempt: fn(&File) -> Result<(), TryLockError>,
    block: fn(&File) -> std::io::Result<()>,
    observer: &dyn Fn(Progress),
) -> std::io::Result<File> {
    match attempt(&file) {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(error),
        Err(TryLockError::WouldBlock) => {
            observer(Progress::Waiting);
            block(&file)?;
        }
    }
    Ok(file)
}
