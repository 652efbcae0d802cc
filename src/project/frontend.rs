//! How each operation is run, written once for an engine and a project.

use time::OffsetDateTime;

use super::probing;
use super::runner::{Run, Runner};
use crate::input::{Index, Inputs};
use crate::keyset::Request;
use crate::ops::{
    self, ApplyOptions, Changed, Context, ImportOptions, ProbeReport, ProjectError, Revocation,
    Rotation,
};
use crate::plan::{Plan, Status};
use crate::state::{Checkout, Pins, State, TrustChange};
use crate::store::{Interrupted, Transaction};
use crate::tls::Probe;
use crate::x509::{Certificate, PublicKey};

/// An engine or a project. They differ only in whether there is a lock file, and in where the
/// outputs go.
pub(super) trait Frontend {
    /// What the caller gets back from a change.
    type Outcome;

    fn runner(&self) -> &Runner;

    /// What the lock file says now. An engine has none.
    fn lock_file(&self) -> Result<(Pins, Option<Checkout>), ProjectError>;

    /// Stores a change and delivers its outputs. A preview only completes the plan.
    fn deliver(
        &self,
        cx: &Context<'_>,
        run: Run,
        transaction: Transaction<'_>,
        changed: Changed,
    ) -> Result<Self::Outcome, Interrupted>;

    fn plan_of(outcome: &Self::Outcome) -> &Plan;

    fn apply(&self, run: Run, options: &ApplyOptions) -> Result<Self::Outcome, ProjectError> {
        self.change(run.applying(options), |cx, state| {
            ops::apply::apply(cx, state, options)
        })
    }

    fn import(
        &self,
        inputs: &Inputs,
        options: &ImportOptions,
        now: OffsetDateTime,
    ) -> Result<Self::Outcome, ProjectError> {
        let mut index = Index::new(inputs);
        if let Some(passphrase) = &options.passphrase {
            index.unlock(passphrase);
        }
        self.change(Run::new(options.dry_run, now), |cx, state| {
            ops::import::import(cx, state, &index, options)
        })
    }

    /// Probes the members between the step's two halves, unless the rotation brings evidence.
    fn rotate(
        &self,
        rotation: &Rotation,
        now: OffsetDateTime,
    ) -> Result<Self::Outcome, ProjectError> {
        self.change(Run::new(rotation.dry_run, now), |cx, state| {
            let pending = ops::rotate::begin(cx, state, rotation)?;
            let ports = pending.ports_to_probe();
            let probed = probing::for_guards(cx, pending.state(), &ports, &rotation.probe);
            pending.finish(&probed)
        })
    }

    fn revoke(
        &self,
        revocation: &Revocation,
        now: OffsetDateTime,
    ) -> Result<Self::Outcome, ProjectError> {
        let run = Run::new(revocation.dry_run, now).skipping_unreadable();
        self.change(run, |cx, state| ops::revoke::revoke(cx, state, revocation))
    }

    fn sign(
        &self,
        keyset: &str,
        request: &Request,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, ProjectError> {
        let run = Run::writing(now);
        self.locked(run, |cx| {
            let sign = |state| ops::sign::sign(cx, state, keyset, request, key);
            let (transaction, (changed, chain)) = self.runner().load(cx, run, sign)?;
            self.conclude(cx, run, transaction, changed)?;
            Ok(chain)
        })
    }

    fn sign_leaf(
        &self,
        leaf: &str,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Self::Outcome, ProjectError> {
        self.change(Run::writing(now), |cx, state| {
            ops::sign::sign_leaf(cx, state, leaf, key)
        })
    }

    fn status(&self, now: OffsetDateTime) -> Result<Status, ProjectError> {
        self.read(now, |cx, state| ops::status::status(cx, &state))
    }

    fn probe(&self, probe: &Probe, now: OffsetDateTime) -> Result<ProbeReport, ProjectError> {
        self.read(now, |cx, state| Ok(probing::report(cx, state, probe)))
    }

    /// Runs an operation that only looks at the state.
    fn read<T>(
        &self,
        now: OffsetDateTime,
        operation: impl Fn(&Context<'_>, State) -> Result<T, ProjectError>,
    ) -> Result<T, ProjectError> {
        let run = Run::reading(now);
        self.locked(run, |cx| {
            let (_, value) = self.runner().load(cx, run, |state| operation(cx, state))?;
            Ok(value)
        })
    }

    /// Runs an operation that changes the state, and delivers the result.
    fn change(
        &self,
        run: Run,
        operation: impl Fn(&Context<'_>, State) -> Result<Changed, ProjectError>,
    ) -> Result<Self::Outcome, ProjectError> {
        self.locked(run, |cx| {
            let (transaction, changed) =
                self.runner().load(cx, run, |state| operation(cx, state))?;
            self.conclude(cx, run, transaction, changed)
        })
    }

    /// Checks that the spec may make a change, and delivers it.
    fn conclude(
        &self,
        cx: &Context<'_>,
        run: Run,
        transaction: Transaction<'_>,
        mut changed: Changed,
    ) -> Result<Self::Outcome, Interrupted> {
        ops::checkout::record_spec(cx, &mut changed, transaction.changes_recipients())?;
        self.deliver(cx, run, transaction, changed)
    }

    /// Runs `attempt` under the store's lock, and again whenever it loses a race.
    fn locked<T>(
        &self,
        run: Run,
        attempt: impl Fn(&Context<'_>) -> Result<T, Interrupted>,
    ) -> Result<T, ProjectError> {
        let runner = self.runner();
        runner.locked(run.access, || {
            let (pins, checkout) = self.lock_file()?;
            attempt(&runner.context(&pins, checkout.as_ref(), run))
        })
    }
}

/// Commits `state`, and then calls `write_outputs`.
///
/// The new CAs are recorded as deployed only after that, so that a run which finishes the job of one
/// that crashed still says who must restart.
pub(super) fn commit(
    mut transaction: Transaction<'_>,
    state: &mut State,
    trust_changes: Vec<TrustChange>,
    write_outputs: impl FnOnce() -> Result<(), ProjectError>,
) -> Result<(), Interrupted> {
    let needs_finish = !trust_changes.is_empty() || transaction.needs_finish(state);
    transaction.commit(state)?;
    write_outputs()?;
    if needs_finish {
        state.mark_deployed(trust_changes);
        transaction.finish(state)?;
    }
    Ok(())
}
