//! The operations. Each is a pure function of what is wanted, the state, the evidence and the
//! time, and returns a new state with a plan. No IO.

mod anchors;
pub(crate) mod apply;
mod ca_keys;
mod changed;
pub(crate) mod checkout;
mod context;
#[cfg(feature = "kubernetes")]
pub(crate) mod deploy;
mod derivation;
mod evidence;
pub(crate) mod import;
pub(crate) mod migrate;
mod next_step;
mod parents;
pub(crate) mod probe;
mod probe_metrics;
mod reconcile;
pub(crate) mod revoke;
pub(crate) mod rollout;
pub(crate) mod rotate;
pub(crate) mod sign;
pub(crate) mod status;

pub(crate) use anchors::{check_anchors, require_anchors};
pub use apply::ApplyOptions;
pub(crate) use ca_keys::attach;
pub(crate) use changed::{Changed, OutputScope};
pub(crate) use context::{Context, Locations, Overrides, find_keyset};
#[cfg(feature = "kubernetes")]
pub use deploy::DeployOptions;
pub use derivation::Derivation;
pub use evidence::ProbeReport;
pub use import::ImportOptions;
pub(crate) use reconcile::{Choices, Decisions, reconcile};
pub use revoke::Revocation;
pub(crate) use rollout::DeliveredOutputs;
pub use rotate::{OneStep, Rotation, RotationRun, WholeRun};
pub(crate) use rotate::{Position, Sighting, end_run};
