//! `pki.lock`, version 1: what git knows of the store, so that a stale store can be told.

use std::error::Error;
use std::path::Path;

use serde::Serialize;

use super::real_path;
use crate::error::{ErrorKind, ProjectError, shown};
use crate::state::{Ca, CaStates, Pin, Pins, SeenStore};
use crate::store::Readers;
use crate::store::disk::{self, NewFile};
use crate::text;
use crate::text::yaml::{self, Node};
use crate::value::Name;

const VERSION: u64 = 1;
const HEADER: &str = "# Written by etcd-pki. It holds no secrets: commit it with the spec.\n";

#[derive(Debug, Serialize)]
pub(super) struct LockFile {
    version: u64,
    pub(super) spec: Option<Owner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) store: Option<SeenStore>,
    pub(super) keysets: Pins,
}

/// The spec that last wrote the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Owner {
    pub(super) file: String,
    pub(super) name: Name,
}

impl LockFile {
    pub(super) fn read(path: &Path) -> Result<Self, ProjectError> {
        let mut lock = Self {
            version: VERSION,
            spec: None,
            store: None,
            keysets: Pins::new(),
        };
        if let Some((bytes, _)) =
            disk::read(path).map_err(|error| ProjectError::read(path, error))?
        {
            lock.parse(&bytes)
                .map_err(|error| ProjectError::damaged(path, error))?;
        }
        match lock.version {
            VERSION => Ok(lock),
            version => Err(ProjectError::newer_format(path, version)),
        }
    }

    /// Stops at the version if that is not ours.
    fn parse(&mut self, bytes: &[u8]) -> Result<(), Box<dyn Error>> {
        let documents = yaml::documents(&text::decode(bytes)?)?;
        let [root] = &documents[..] else {
            return Err("it is not one YAML document".into());
        };
        self.version = number(root, "version")?;
        if self.version > VERSION {
            return Ok(());
        } else if self.version < VERSION {
            return Err(root.expected("`version: 1`").into());
        }

        if let Some(spec) = root.get("spec") {
            self.spec = Some(Owner {
                file: spec.require("file")?.word()?.to_owned(),
                name: spec.require("name")?.word()?.parse()?,
            });
        }
        if let Some(store) = root.get("store") {
            self.store = Some(SeenStore {
                id: store.require("id")?.word()?.to_owned(),
                editions: number(store, "editions")?.try_into()?,
            });
        }
        for entry in root.require("keysets")?.map()? {
            self.keysets.insert(entry.key.parse()?, pin(&entry.value)?);
        }
        Ok(())
    }

    /// Keeps a second cluster's spec in the same folder from taking over the first one's store.
    /// Renaming the file, or the cluster, is no such case.
    pub(super) fn check_owner(&self, path: &Path, spec: &Owner) -> Result<(), ProjectError> {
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
    pub(super) fn write(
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

fn pin(node: &Node) -> Result<Pin, Box<dyn Error>> {
    let cas = node.require("cas")?.list()?.iter().map(|ca| {
        Ok(Ca {
            sha256: ca.require("sha256")?.word()?.parse()?,
            state: ca.require("state")?.word()?.parse()?,
        })
    });
    let cas = cas.collect::<Result<CaStates, Box<dyn Error>>>()?;
    cas.primary()
        .ok_or(node.expected("a primary among the CAs"))?;

    let serials = node
        .get("serials")
        .map(Node::list)
        .transpose()?
        .unwrap_or_default();
    let serials = serials.iter().map(|serial| Ok(serial.word()?.parse()?));
    Ok(Pin {
        revision: number(node, "revision")?,
        revoked: number(node, "revoked")?,
        cas,
        serials: serials.collect::<Result<_, Box<dyn Error>>>()?,
    })
}

fn number(parent: &Node, field: &'static str) -> Result<u64, text::TextError> {
    let node = parent.require(field)?;
    let number: Result<u32, _> = node.word()?.parse();
    number
        .map(u64::from)
        .map_err(|_| node.expected("a whole number"))
}
