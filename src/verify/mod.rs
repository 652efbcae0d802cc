//! What etcd will make of a set of files.
//!
//! The verdict is that of etcd 3.7, which Go 1.26 builds, unless another release is asked for.
//! `files` finds what Go sees in each file, `path` looks for a chain to a trusted CA, `leaf` applies
//! the role, and `report` tells it.

mod files;
mod leaf;
mod pair;
mod path;
mod trust;
mod verifier;

pub use files::RawFile;
pub(crate) use files::readable_key;
pub(crate) use trust::Revocations;
pub use verifier::Verifier;
