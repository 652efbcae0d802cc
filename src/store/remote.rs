//! A store that is not a folder, as a project uses it.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::interface::{Access, Blob, Store, Version};
use crate::error::ProjectError;
use crate::spec::StoreAddress;

/// Connects by the environment when it is first used, since verifying the outputs needs no store.
pub(crate) struct RemoteStore {
    address: StoreAddress,
    connected: OnceLock<Box<dyn Store>>,
    /// The folder whose `pki.lock` and outputs are written from this store, if there is one.
    project: Option<PathBuf>,
}

impl RemoteStore {
    pub(crate) fn new(address: StoreAddress, project: Option<&Path>) -> Self {
        Self {
            address,
            connected: OnceLock::new(),
            project: project.map(|folder| Path::new(".").join(folder)),
        }
    }

    fn connected(&self) -> io::Result<&dyn Store> {
        if let Some(store) = self.connected.get() {
            return Ok(&**store);
        }
        let store = connect(&self.address)?;
        Ok(&**self.connected.get_or_init(|| store))
    }
}

fn connect(address: &StoreAddress) -> io::Result<Box<dyn Store>> {
    let feature = match address {
        #[cfg(feature = "s3")]
        StoreAddress::S3 { .. } => {
            return Ok(Box::new(super::S3Store::from_env(&address.to_string())?));
        }
        #[cfg(feature = "kubernetes")]
        StoreAddress::Kubernetes { .. } => {
            let (client, url) = (super::KubernetesClient::from_env()?, address.to_string());
            return Ok(Box::new(super::KubernetesStore::new(client, &url)?));
        }
        #[cfg(not(feature = "kubernetes"))]
        StoreAddress::Kubernetes { .. } => "kubernetes",
        _ => "s3",
    };
    Err(io::Error::other(ProjectError::no_feature(feature)))
}

impl Store for RemoteStore {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        self.connected()?.read(name)
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        self.connected()?.write(name, bytes, expected)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.connected()?.list()
    }

    fn location(&self, name: &str) -> PathBuf {
        let url = format!("{}/{name}", self.address);
        url.trim_end_matches('/').into()
    }

    /// The store itself needs no lock. But of two runs in one folder, the one that committed first
    /// could write its outputs last, and so put back an old CRL. They take turns, by a lock on the
    /// folder itself: that needs no file, and ends with its process.
    fn try_lock(&self, access: Access) -> io::Result<Box<dyn Send>> {
        let Some(Ok(folder)) = self.project.as_ref().map(File::open) else {
            return Ok(Box::new(()));
        };
        let locked = match access {
            Access::Read => folder.try_lock_shared(),
            Access::Write => folder.try_lock(),
        };
        match locked {
            Err(TryLockError::WouldBlock) => Err(ErrorKind::WouldBlock.into()),
            // Windows and NFS cannot lock a folder. The store is safe all the same.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Box::new(folder)),
        }
    }
}
