//! Where the state's bytes are kept, and the order of writing that keeps them whole.

mod access;
mod blobs;
mod copy;
pub(crate) mod disk;
mod encryption;
mod folder;
mod format;
mod interface;
#[cfg(feature = "kubernetes")]
pub(crate) mod kubernetes;
mod lease;
mod remote;
#[cfg(feature = "s3")]
mod s3;
mod transaction;

pub(crate) use access::{Ownership, Readers};
pub(crate) use blobs::{Interrupted, SAVED};
pub(crate) use copy::{Copier, UnusedCopy, unfit_destination};
pub use encryption::{AgeIdentity, AgeIdentityError};
pub(crate) use encryption::{Cipher, KeyFiles, LeafKeys};
pub use folder::FolderStore;
pub use interface::{Access, Blob, MemoryStore, Store, Version};
#[cfg(feature = "kubernetes")]
pub use kubernetes::{KubernetesClient, KubernetesStore};
pub(crate) use lease::Lease;
pub(crate) use remote::RemoteStore;
#[cfg(feature = "s3")]
pub use s3::S3Store;
pub(crate) use transaction::{Loaded, Transaction};
