use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::options::Rotation;
use crate::layout::Port;
use crate::ops::changed::Changed;
use crate::ops::context::Context;
use crate::ops::error::ProjectError;
use crate::plan::{Plan, RunStep};
use crate::state::State;
use crate::tls::Probe;
use crate::value::{Name, Party};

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
pub struct RotationRun {
    pub(super) keysets: Vec<String>,
    pub(super) confirmed: Vec<Party>,
    pub(super) skipped: Vec<String>,
    rekey: bool,
    pub(crate) cross_sign: bool,
    pub(crate) dry_run: bool,
    pub(crate) probe: Probe,
    pub(crate) patience: Duration,
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) on_step: Box<dyn Fn(&RunStep) + Send + Sync>,
    pub(crate) on_plan: Box<dyn Fn(&Plan) + Send + Sync>,
}

impl RotationRun {
    /// The long rotation of every keyset of the spec.
    pub fn new() -> Self {
        Self {
            keysets: Vec::new(),
            confirmed: Vec::new(),
            skipped: Vec::new(),
            rekey: false,
            cross_sign: false,
            dry_run: false,
            probe: Probe::new(),
            patience: Duration::from_secs(120),
            stop: Arc::default(),
            on_step: Box::new(|_| {}),
            on_plan: Box::new(|_| {}),
        }
    }

    /// As [`Rotation::keyset`].
    #[must_use]
    pub fn keyset(mut self, name: &str) -> Self {
        self.keysets.push(name.to_owned());
        self
    }

    /// Takes the short rotation, with one restart for each member. See [`Rotation::cross_sign`].
    #[must_use]
    pub fn cross_sign(mut self, yes: bool) -> Self {
        self.cross_sign = yes;
        self
    }

    /// Vouches that each deployment brings `party` up to date too. Without that, the run stops
    /// before every step that needs it.
    #[must_use]
    pub fn confirm(mut self, party: Party) -> Self {
        self.confirmed.push(party);
        self
    }

    /// Neither checks nor restarts this member. The run is refused unless the others keep a quorum
    /// while one of them restarts.
    #[must_use]
    pub fn skip_member(mut self, name: &str) -> Self {
        if !self.skipped.iter().any(|skipped| skipped == name) {
            self.skipped.push(name.to_owned());
        }
        self
    }

    /// As [`Rotation::rekey`].
    #[must_use]
    pub fn rekey(mut self, yes: bool) -> Self {
        self.rekey = yes;
        self
    }

    /// Sets how the members are probed.
    #[must_use]
    pub fn probe(mut self, probe: Probe) -> Self {
        self.probe = probe;
        self
    }

    /// Sets how long a member may take to come back, or to serve a new leaf. The default is two minutes.
    #[must_use]
    pub fn wait(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Only works out the steps. Nothing is written, and nothing is deployed or restarted.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }

    /// Has the run stop with an error, before its next action, once `flag` is set.
    #[must_use]
    pub fn stop_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.stop = flag;
        self
    }

    /// Has `observer` told of each step as it begins.
    #[must_use]
    pub fn on_step(mut self, observer: impl Fn(&RunStep) + Send + Sync + 'static) -> Self {
        self.on_step = Box::new(observer);
        self
    }

    /// Has `observer` shown the plan of each change to the store, with its notices.
    #[must_use]
    pub fn on_plan(mut self, observer: impl Fn(&Plan) + Send + Sync + 'static) -> Self {
        self.on_plan = Box::new(observer);
        self
    }

    pub(crate) fn skips(&self, port: &Port) -> bool {
        port.belongs_to_any(&self.skipped)
    }

    /// `step` for these keysets, with this run's options.
    pub(crate) fn rotation(&self, step: Rotation, keysets: &[Name]) -> Rotation {
        Rotation {
            keysets: keysets.iter().map(Name::to_string).collect(),
            confirmed: self.confirmed.clone(),
            skipped: self.skipped.clone(),
            rekey: self.rekey,
            is_driven: true,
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

impl fmt::Debug for RotationRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RotationRun")
            .field("keysets", &self.keysets)
            .field("cross_sign", &self.cross_sign)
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
