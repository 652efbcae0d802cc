//! The fields of `pki.yaml` that all layouts share, and how a field is read and written.
//!
//! [`Spec`](crate::Spec) itself is in `layout`, since it also holds one layout's settings.

mod authority;
mod builder;
mod common;
mod contents;
mod document;
pub(crate) mod error;
mod field;
mod layouts;
mod metadata;
mod outputs;
mod per_cluster;
mod profile;
mod record;
mod rules;
mod store;
mod template;
mod wanted;
mod written;

pub(crate) use common::{
    Client, CommonFields, KeySource, KeysetOptions, LeafOptions, Member, OtherLeaf,
};
pub(crate) use contents::{Contents, Format, LeafPart, Passphrase, Source};
pub use document::Spec;
pub use error::SpecError;
pub use layouts::Layout;
pub(crate) use outputs::{FileAccess, FileOutput, MEMBER, OutputPath, SecretOutput};
pub(crate) use rules::{ChangedKeyset, Manifests, Rollout, Rules, member_name, name_in};
pub(crate) use store::{Recipient, Recipients, StoreAddress};
pub(crate) use wanted::{
    Content, Form, KeysetRef, LeafRef, Payload, Port, Shape, SignedBy, Wanted, WantedLeaf,
    WantedOutput,
};

// The modules that are not private are named by the code that `record!` and `words!` expand to.
