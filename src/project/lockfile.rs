//! `pki.lock`, version 1: what git knows of the store, so that a stale store can be told.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use serde::Serialize;

use super::standing::{Ca, Standing};
use super::{ProjectError, disk};
use crate::plan::Ledger;
use crate::text;
use crate::text::yaml::{self, Node};
use crate::value::Name;

const VERSION: u64 = 1;
const HEADER: &str = "# Written by etcd-pki. It holds no secrets: commit it with the spec.\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct LockFile {
    version: u64,
    spec: Option<Owner>,
    pub(super) keysets: BTreeMap<Name, Locked>,
}

/// The spec that last wrote the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Owner {
    pub(super) file: String,
    pub(super) name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Locked {
    pub(super) revision: u64,
    /// How many serials are revoked.
    pub(super) revoked: u64,
    pub(super) cas: Standing,
}

impl LockFile {
    pub(super) fn read(path: &Path) -> Result<Self, ProjectError> {
        let mut lock = Self {
            version: VERSION,
            spec: None,
            keysets: BTreeMap::new(),
        };
        if let Some((bytes, _)) = disk::read(path)? {
            lock.parse(&bytes)
                .map_err(|error| ProjectError::damaged(path, error))?;
        }
        match lock.version {
            VERSION => Ok(lock),
            version => Err(ProjectError::NewerFormat {
                path: path.into(),
                version,
            }),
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
        for entry in root.require("keysets")?.map()? {
            let mut cas = Standing::default();
            for ca in entry.value.require("cas")?.list()? {
                cas.0.push(Ca {
                    sha256: ca.require("sha256")?.word()?.parse()?,
                    state: ca.require("state")?.word()?.parse()?,
                });
            }
            cas.primary()
                .ok_or(entry.value.expected("a primary among the CAs"))?;
            let locked = Locked {
                revision: number(&entry.value, "revision")?,
                revoked: number(&entry.value, "revoked")?,
                cas,
            };
            self.keysets.insert(entry.key.parse()?, locked);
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
            Some(other) if other.exists() => Err(ProjectError::SharedFolder { other }),
            _ => Ok(()),
        }
    }

    pub(super) fn write(mut self, path: &Path, spec: &Owner) -> Result<(), ProjectError> {
        self.spec = Some(spec.clone());
        let text = format!("{HEADER}{}", yaml::to_string(&self));
        disk::replace(path, text.as_bytes(), false)
    }
}

impl Locked {
    /// What a store with these CAs and this ledger lacks, if it is behind.
    pub(super) fn gap(&self, held: &Standing, ledger: Option<&Ledger>) -> Option<String> {
        // A store that we have not seen, such as a fresh copy from kOps, has no revision.
        let revision = ledger
            .filter(|ledger| ledger.standing.is_some())
            .map(|ledger| ledger.revision);
        let revoked = ledger.map_or(0, |ledger| ledger.revoked.len() as u64);
        if let Some(lost) = self.cas.trusted().find(|ca| held.position(*ca).is_none()) {
            Some(format!("the CA with SHA-256 {lost} is not in the store"))
        } else if let Some(revision) = revision.filter(|revision| *revision < self.revision) {
            Some(format!(
                "the store is at revision {revision} and pki.lock at {}",
                self.revision
            ))
        } else if revoked < self.revoked {
            Some(format!(
                "the store knows {revoked} of {} revoked serials (import a deployed CRL too; if the rest have expired, lower `revoked` in pki.lock)",
                self.revoked
            ))
        } else if revision > Some(self.revision) {
            None
        } else {
            let setback = held.setback_from(&self.cas)?;
            Some(format!(
                "{setback} (if you went back with kOps on purpose, delete this keyset from pki.lock)"
            ))
        }
    }
}

fn number(parent: &Node, field: &'static str) -> Result<u64, text::TextError> {
    let node = parent.require(field)?;
    let number: Result<u32, _> = node.word()?.parse();
    number
        .map(u64::from)
        .map_err(|_| node.expected("a whole number"))
}
