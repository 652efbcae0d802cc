//! What a cluster should look like: `pki.yaml`, and the keysets, leaves, files and ports that follow
//! from it. No IO.

mod builder;
mod common;
mod document;
mod error;
mod holders;
pub(crate) mod layouts;
mod outputs;
mod store;
mod template;
mod wanted;

pub(crate) use common::{
    Client, CommonFields, KeySource, KeysetOptions, LeafOptions, Member, OtherLeaf, StatedParts,
    TrustedCas,
};
pub use document::Spec;
pub use error::SpecError;
pub(crate) use holders::{Holder, Place};
pub use layouts::Layout;
pub(crate) use outputs::{
    Contents, FileAccess, FileOutput, Format, LeafPart, MEMBER, OutputPath, Passphrase,
    SecretOutput, Source,
};
#[cfg(feature = "age")]
pub(crate) use store::Recipient;
pub(crate) use store::{Recipients, StoreAddress};
pub(crate) use wanted::{
    Content, Form, KeysetRef, LeafRef, Payload, Port, PortKind, Shape, SignedBy, Wanted,
    WantedLeaf, WantedOutput,
};
