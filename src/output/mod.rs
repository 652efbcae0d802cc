//! The files and Secrets that are derived from the state, as values and in a folder.

mod check;
#[cfg(feature = "kubernetes")]
mod cluster;
mod folder;
#[cfg(feature = "kubernetes")]
mod ownership;
mod pki;
mod render;
mod written;

pub(crate) use check::check_folder;
#[cfg(feature = "kubernetes")]
pub(crate) use cluster::{ClusterChanges, cannot_deploy};
pub(crate) use folder::FolderChanges;
pub use pki::{Output, Pki};
pub(crate) use render::use_keys_in_outputs;
pub use written::{PkiFolder, TlsFiles};
