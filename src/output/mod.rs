//! The files and Secrets that are derived from the state, as values and in a folder.

mod adopted;
mod check;
#[cfg(feature = "kubernetes")]
mod cluster;
mod folder;
mod install;
mod node;
#[cfg(feature = "kubernetes")]
mod ownership;
mod pki;
mod render;
mod written;

pub(crate) use adopted::check_adopted;
pub(crate) use check::check_folder;
#[cfg(feature = "kubernetes")]
pub(crate) use cluster::{ClusterChanges, cannot_deploy, patch_secrets};
pub(crate) use folder::FolderChanges;
pub(crate) use install::NodeChanges;
pub use node::Nodes;
pub(crate) use node::PATIENCE as NODE_PATIENCE;
pub use pki::{Output, Pki};
pub(crate) use render::use_keys_in_outputs;
pub use written::{PkiFolder, TlsFiles};
