//! The operations. Each is a pure function of what is wanted, the state, the evidence and the
//! time, and returns a new state with a plan. No IO.

pub(crate) mod apply;
mod ca_keys;
pub(crate) mod checkout;
pub(crate) mod connections;
mod context;
pub(crate) mod deploy;
mod evidence;
pub(crate) mod install;
pub(crate) mod next_step;
mod overview;
pub(crate) mod parents;
mod plan;
pub(crate) mod probe;
mod prospect;
mod reconcile;
pub(crate) mod revoke;
pub(crate) mod rotate;
pub(crate) mod sign;
pub(crate) mod status;
mod step;

pub use apply::ApplyOptions;
pub(crate) use ca_keys::{ExternalKeyStore, attach_external_signers};
pub(crate) use context::{
    Changed, Context, Locations, OutputScope, Overrides, check_anchors, check_fit_to_copy,
    find_keyset, require_anchors,
};
#[cfg(feature = "kubernetes")]
pub use deploy::DeployOptions;
pub use evidence::ProbeReport;
pub use install::InstallOptions;
pub(crate) use next_step::DeliveredOutputs;
pub use overview::{ClusterResult, Overview};
pub use plan::{Plan, Progress, RunStep};
pub(crate) use prospect::assume_holders;
pub(crate) use reconcile::{Choices, Decisions, reconcile, without_issuing};
pub use revoke::Revocation;
pub use rotate::{OneStep, Rotation, RotationRun, WholeRun};
pub(crate) use rotate::{Position, Sighting, cas_ever_trusted, check_foreign_ca, end_run};
pub use status::{
    CaStatus, KeysetStatus, LeafState, LeafStatus, Status, Undelivered, UnmanagedLeaf,
};
pub use step::{Action, Reason, Step, Target};
