//! What each kind of deployment needs: keysets, leaves, files, ports and advice.
//!
//! Each file in `kinds` holds all that is particular to one layout, as an implementation of
//! [`Rules`](rules::Rules). Nothing else names a layout.

mod builder;
mod derive;
mod kinds;
mod rollout;
mod rules;
mod spec;
mod template;
mod wanted;

pub(crate) use derive::derive_spec;
pub use kinds::Layout;
pub(crate) use rollout::{ChangedKeyset, Rollout};
pub use spec::Spec;
pub(crate) use wanted::{
    Content, Form, KeysetRef, LeafRef, Payload, Port, Shape, SignedBy, Wanted, WantedLeaf,
    WantedOutput,
};
