//! The fields of `pki.yaml` that all layouts share, and how a field is read and written.
//!
//! [`Spec`](crate::Spec) itself is in `layout`, since it also holds one layout's settings.

mod authority;
mod common;
mod contents;
pub(crate) mod error;
pub(crate) mod field;
mod metadata;
mod outputs;
mod per_cluster;
pub(crate) mod profile;
pub(crate) mod record;
mod store;
pub(crate) mod written;

pub(crate) use authority::Parent;
pub(crate) use common::{
    Client, CommonFields, KeySource, KeysetOptions, LeafOptions, Member, OtherLeaf,
};
pub(crate) use contents::{Contents, Format, LeafPart, Passphrase, Source};
pub use error::SpecError;
pub(crate) use outputs::{FileAccess, FileOutput, MEMBER, OutputPath, SecretOutput};
pub(crate) use store::{Encryption, Recipient, Recipients, StoreAddress, check_encryption};

// The modules that are not private are named by the code that `record!` and `words!` expand to.
