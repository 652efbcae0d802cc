//! The Secret, written and read. There is no cluster client.

pub(crate) mod checks;
mod manifest;
pub(crate) mod parse;

pub use checks::{ManifestError, SecretError};
pub use manifest::Secret;
pub(crate) use manifest::{Bytes, DataObject};
