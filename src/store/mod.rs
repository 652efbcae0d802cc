//! Where the state's bytes are kept, and the order of writing that keeps them whole.

mod archive;
mod blobs;
mod cipher;
mod copy;
pub(crate) mod disk;
mod folder;
mod format;
mod identity;
mod interface;
#[cfg(feature = "kubernetes")]
pub(crate) mod kubernetes;
mod lease;
mod memory;
#[cfg(any(feature = "kubernetes", feature = "s3"))]
mod network;
mod remote;
#[cfg(feature = "s3")]
mod s3;
mod transaction;

pub(crate) use blobs::{Interrupted, SAVED};
pub(crate) use cipher::Cipher;
pub(crate) use copy::{Copier, UnusedCopy, unfit_destination};
pub use folder::FolderStore;
pub use identity::{AgeIdentity, AgeIdentityError};
pub use interface::{Access, Blob, Store, Version};
#[cfg(feature = "kubernetes")]
pub use kubernetes::{KubernetesClient, KubernetesStore};
pub(crate) use lease::Lease;
pub use memory::MemoryStore;
pub(crate) use remote::RemoteStore;
#[cfg(feature = "s3")]
pub use s3::S3Store;
pub(crate) use transaction::{Loaded, Transaction};
