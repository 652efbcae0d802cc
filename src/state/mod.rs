//! What exists: keysets, leaves, and what was issued and revoked. No IO.
//!
//! Other modules read and change it through methods, and only [`State::settle`] raises a revision.

mod current;
mod deliveries;
mod editions;
mod holders;
mod inherited;
mod ledger;
mod lineage;
mod pin;
mod upgrade;
mod written;

pub(crate) use current::{Clock, Leaf, Material, Records, State};
pub(crate) use deliveries::{Delivered, Deliveries, OFF_NODES};
pub(crate) use editions::{EQUALS, EditSource, Editions, MissedEdit};
pub(crate) use holders::{Files, HolderRecord, Holders, PortRecord};
pub(crate) use inherited::{Inherited, without};
pub(crate) use ledger::{Issued, Ledger, chain_above};
#[cfg(feature = "kubernetes")]
pub(crate) use lineage::ClusterId;
pub(crate) use lineage::Lineage;
pub use lineage::{Commit, Stamp};
pub use pin::Checkpoint;
pub(crate) use pin::{CaStates, Checkout, Pins, SeenStore, TrustChange};
pub(crate) use written::WrittenOutputs;
