//! Kubernetes objects, written and read. There is no cluster client.

pub(crate) mod names;
pub(crate) mod read;
mod secret;

pub use names::SecretError;
pub use read::ManifestError;
pub use secret::Secret;
