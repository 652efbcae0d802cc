use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::options::Rotation;
use crate::error::ProjectError;
use crate::ops::changed::Changed;
use crate::ops::context::Context;
use crate::plan::{Plan, RunStep};
use crate::state::State;
use crate::value::Name;

/// A whole rotation, for [`Engine::run_rotation`](crate::Engine::run_rotation).
///
/// ```
/// use etcd_pki::{Party, RotationRun};
///
/// let run = RotationRun::new()
///     .cross_sign(true)
///     .confirm(Party::Clients)
///     .on_step(|step| println!("{step}"));
/// ```
pub type RotationRun = Rotation<WholeRun>;

/// The part of a [`RotationRun`] that a single step lacks.
pub struct WholeRun {
    pub(crate) patience: Duration,
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) on_step: Box<dyn Fn(&RunStep) + Send + Sync>,
    pub(crate) on_plan: Box<dyn Fn(&Plan) + Send + Sync>,
}

impl RotationRun {
    /// The long rotation of every keyset of the spec.
    pub fn new() -> Self {
        Self::of(WholeRun {
            patience: Duration::from_secs(120),
            stop: Arc::default(),
            on_step: Box::new(|_| {}),
            on_plan: Box::new(|_| {}),
        })
    }

    /// Sets how long a member may take to come back, or to serve a new leaf. The default is two minutes.
    #[must_use]
    pub fn wait(mut self, patience: Duration) -> Self {
        self.extent.patience = patience;
        self
    }

    /// Has the run stop with an error, before its next action, once `flag` is set.
    #[must_use]
    pub fn stop_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.extent.stop = flag;
        self
    }

    /// Has `observer` told of each step as it begins.
    #[must_use]
    pub fn on_step(mut self, observer: impl Fn(&RunStep) + Send + Sync + 'static) -> Self {
        self.extent.on_step = Box::new(observer);
        self
    }

    /// Has `observer` shown the plan of each change to the store, with its notices.
    #[must_use]
    pub fn on_plan(mut self, observer: impl Fn(&Plan) + Send + Sync + 'static) -> Self {
        self.extent.on_plan = Box::new(observer);
        self
    }

    /// `step` for these keysets, with this run's options.
    pub(crate) fn rotation(&self, mut step: Rotation, keysets: &[Name]) -> Rotation {
        step.extent.is_driven = true;
        Rotation {
            keysets: keysets.iter().map(Name::to_string).collect(),
            confirmed: self.confirmed.clone(),
            skipped: self.skipped.clone(),
            rekey: self.rekey,
            probe: self.probe.clone(),
            dry_run: self.dry_run,
            ..step
        }
    }
}

impl Default for RotationRun {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for WholeRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WholeRun")
            .field("patience", &self.patience)
            .finish_non_exhaustive()
    }
}

/// Records that the run has seen every member restarted, so that the next begins a new rotation.
pub(crate) fn end_run(
    cx: &Context<'_>,
    mut state: State,
    keysets: &[Name],
) -> Result<Changed, ProjectError> {
    cx.check_store(&state)?;
    for keyset in keysets {
        state.ledger_mut(keyset).set_unfinished_run(None);
    }
    Ok(Changed::without_outputs(cx, state, Plan::default()))
}
