//! What exists: keysets, leaves, and what was issued and revoked. No IO.
//!
//! Other modules read and change it through methods, and only [`State::settle`] raises a revision.

mod ca_states;
mod clock;
mod current;
mod custody;
mod deployed;
mod editions;
mod encoding;
mod issuers;
mod leaf;
mod ledger;
mod lineage;
mod pin;
mod written;

pub(crate) use ca_states::{Ca, CaStates};
pub(crate) use clock::Clock;
pub(crate) use current::{Records, State};
pub(crate) use deployed::TrustChange;
pub(crate) use editions::{EQUALS, EditSource, Editions, MissedEdit};
pub(crate) use issuers::chain_above;
pub(crate) use leaf::{Inherited, Leaf, Material};
pub(crate) use ledger::{Issued, Ledger};
#[cfg(feature = "kubernetes")]
pub(crate) use lineage::ClusterId;
pub(crate) use lineage::Lineage;
pub use lineage::{Commit, Stamp};
pub(crate) use pin::{Checkout, Pin, Pins, SeenStore};
pub(crate) use written::WrittenOutputs;
