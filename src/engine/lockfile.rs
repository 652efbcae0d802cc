//! `pki.lock`, version 1: what git knows of the store, so that a stale store can be told.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::project::real_path;
use crate::error::{ErrorKind, ProjectError, shown};
use crate::state::{Pins, SeenStore};
use crate::store::Readers;
use crate::store::disk::{self, NewFile};
use crate::text::yaml::{self, Node};
use crate::value::Name;

const VERSION: u64 = 1;
const HEADER: &str = "# Written by etcd-pki. It holds no secrets: commit it with the spec.\n";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LockFile {
    version: u64,
    pub(crate) spec: Option<Owner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) store: Option<SeenStore>,
    pub(crate) keysets: Pins,
}

/// The spec that last wrote the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) file: String,
    pub(crate) name: Name,
}

impl LockFile {
    pub(crate) fn read(path: &Path) -> Result<Self, ProjectError> {
        let Some((bytes, _)) = disk::read(path).map_err(|error| ProjectError::read(path, error))?
        else {
            return Ok(Self::default());
        };
        let damaged = |error| ProjectError::damaged(path, error);
        let root = yaml::document(&bytes, "one YAML document").map_err(damaged)?;
        let lock: Self = match root
            .require("version")
            .and_then(Node::read)
            .map_err(damaged)?
        {
            VERSION => root.read_known_fields().map_err(damaged)?,
            0 => return Err(damaged(root.expected("`version: 1`"))),
            version => return Err(ProjectError::newer_format(path, version)),
        };
        match lock
            .keysets
            .iter()
            .find(|(_, pin)| pin.cas.primary().is_none())
        {
            Some((name, _)) => Err(ProjectError::damaged(
                path,
                format!("expected a primary among the CAs of {name}"),
            )),
            None => Ok(lock),
        }
    }

    /// Keeps a second cluster's spec in the same folder from taking over the first one's store.
    /// Renaming the file, or the cluster, is no such case.
    pub(crate) fn check_owner(&self, path: &Path, spec: &Owner) -> Result<(), ProjectError> {
        let other = self
            .spec
            .as_ref()
            .filter(|owner| owner.file != spec.file && owner.name != spec.name);
        match other.map(|owner| path.with_file_name(&owner.file)) {
            Some(other) if other.exists() => Err(ErrorKind::Spec.error(format_args!(
                "the pki.lock beside this spec belongs to {}; give each spec a folder of its own",
                shown(&other)
            ))),
            _ => Ok(()),
        }
    }

    /// If `path` is a link, the file that it leads to is written.
    pub(crate) fn write(
        path: &Path,
        spec: &Owner,
        store: Option<SeenStore>,
        keysets: Pins,
    ) -> Result<(), ProjectError> {
        let lock = Self {
            version: VERSION,
            spec: Some(spec.clone()),
            store,
            keysets,
        };
        let text = format!("{HEADER}{}", yaml::to_string(&lock));
        let path = if path.is_symlink() {
            real_path(path)
        } else {
            path.to_owned()
        };
        let file = NewFile {
            path: &path,
            bytes: text.as_bytes(),
            readers: Readers::Anyone,
            ownership: Default::default(),
        };
        Ok(disk::replace(file)?)
    }
}
