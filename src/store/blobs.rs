//! The names of a store's blobs, and reading and writing them with errors that say where.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::interface::{Blob, Store, Version};
use crate::error::ProjectError;
use crate::ops::Locations;
use crate::text::{limits, too_large};
use crate::value::Name;

/// Every blob is in one of these.
pub(super) const FOLDERS: [&str; 2] = ["etcd-pki", "private"];

pub(super) const STATE: &str = "etcd-pki/state.json";

/// Which stores this one is a copy of, until it has taken their place.
pub(super) const COPY: &str = "etcd-pki/copy.json";

/// Held by a rotation run.
pub(super) const LEASE: &str = "etcd-pki/lease.json";

/// Where files go that would otherwise be lost.
pub(crate) const SAVED: &str = "etcd-pki/saved";

pub(super) fn keyset_blob(name: &Name) -> String {
    format!("private/{name}/keyset.yaml")
}

/// The name of the keyset that a blob holds, if it holds one.
pub(super) fn keyset_in(blob: &str) -> Option<Name> {
    let name = blob
        .strip_prefix("private/")?
        .strip_suffix("/keyset.yaml")?;
    name.parse().ok()
}

impl<S: Store> Locations for S {
    fn of_store(&self) -> PathBuf {
        self.location("")
    }

    fn of_keyset(&self, name: &Name) -> PathBuf {
        self.location(&keyset_blob(name))
    }
}

/// Why a run did not get to its end.
pub(crate) enum Interrupted {
    /// Another run wrote first. This one must start again from the new state.
    LostRace,
    Failed(ProjectError),
}

impl<E: Into<ProjectError>> From<E> for Interrupted {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Blobs<'a>(pub(super) &'a dyn Store);

impl Blobs<'_> {
    pub(super) fn location(self, name: &str) -> PathBuf {
        self.0.location(name)
    }

    pub(super) fn read(self, name: &str) -> Result<Option<Blob>, ProjectError> {
        let read = self.0.read(name).and_then(|blob| {
            blob.iter()
                .try_for_each(|blob| check_size(blob.bytes.len() as u64))?;
            Ok(blob)
        });
        read.map_err(|error| ProjectError::read(&self.location(name), error))
    }

    pub(super) fn write(
        self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> Result<Version, Interrupted> {
        let written =
            check_size(bytes.len() as u64).and_then(|()| self.0.write(name, bytes, expected));
        if let Some(version) =
            written.map_err(|error| ProjectError::write(&self.location(name), error))?
        {
            return Ok(version);
        }
        // A write that landed and lost its answer looks like a lost race once it is tried again.
        match self.read(name)? {
            Some(blob) if *blob.bytes == bytes => Ok(blob.version),
            _ => Err(Interrupted::LostRace),
        }
    }

    /// Reads a small blob that holds no key.
    pub(super) fn read_json<T: DeserializeOwned>(
        self,
        name: &str,
    ) -> Result<Option<(T, Version)>, ProjectError> {
        let Some(blob) = self.read(name)? else {
            return Ok(None);
        };
        let value = serde_json::from_slice(&blob.bytes).map_err(malformed(&self.location(name)))?;
        Ok(Some((value, blob.version)))
    }

    pub(super) fn write_json(
        self,
        name: &str,
        value: &impl Serialize,
        expected: Option<&Version>,
    ) -> Result<Version, Interrupted> {
        let bytes = serde_json::to_vec(value);
        let bytes =
            bytes.map_err(|error| ProjectError::write(&self.location(name), error.into()))?;
        self.write(name, &bytes, expected)
    }

    /// Every name, in order. What else lies beside a store, as kOps's SSH keys, is no part of it.
    pub(super) fn list(self) -> Result<Vec<String>, ProjectError> {
        let names = self.0.list();
        let mut names = names.map_err(|error| ProjectError::read(&self.location(""), error))?;
        let is_ours = |name: &str| {
            name.split_once('/')
                .is_some_and(|(top, _)| FOLDERS.contains(&top))
        };
        names.retain(|name| is_ours(name));
        names.sort();
        Ok(names)
    }

    /// The same, or none if the store cannot list its blobs.
    pub(super) fn list_if_able(self) -> Result<Vec<String>, ProjectError> {
        match self.list() {
            Err(error) if error.cause_as().map(io::Error::kind) == Some(ErrorKind::Unsupported) => {
                Ok(Vec::new())
            }
            names => names,
        }
    }
}

/// Nothing is written that could not be read back.
pub(super) fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > limits::FILE_BYTES {
        return Err(too_large());
    }
    Ok(())
}

/// serde's own messages quote values, which here may be keys.
pub(super) fn malformed(path: &Path) -> impl Fn(serde_json::Error) -> ProjectError {
    move |error| {
        let (line, column) = (error.line(), error.column());
        ProjectError::damaged(
            path,
            format!("unexpected JSON at line {line}, column {column}"),
        )
    }
}
