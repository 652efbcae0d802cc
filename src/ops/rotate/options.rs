//! What a rotation is asked to do: one step, or a whole run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::error::{ErrorKind, ProjectError};
use crate::keyset::Phase;
use crate::ops::context::{Changed, Context};
use crate::ops::evidence::ProbeReport;
use crate::ops::plan::{Plan, RunStep};
use crate::spec::Port;
use crate::state::State;
use crate::tls::Probe;
use crate::value::{Lifetime, Name, Party};
use crate::x509::{Certificate, PrivateKey};

/// One step of a CA rotation, for [`Engine::rotate`](crate::Engine::rotate).
///
/// ```
/// use etcd_pki::{Party, Rotation};
///
/// let step = Rotation::promote().confirm(Party::Clients).skip_member("c");
/// ```
#[derive(Debug)]
pub struct Rotation<Extent = OneStep> {
    pub(crate) extent: Extent,
    pub(super) keysets: Vec<String>,
    pub(super) rekey: bool,
    pub(crate) cross_sign: bool,
    pub(super) confirmed: Vec<Party>,
    pub(super) skipped: Vec<String>,
    pub(crate) probe: Probe,
    pub(crate) dry_run: bool,
}

/// The part of a [`Rotation`] that only a single step has.
#[derive(Debug)]
pub struct OneStep {
    pub(super) kind: StepKind,
    pub(crate) force: bool,
    /// Whether a rotation run takes this step, and so will restart the members after it.
    pub(super) is_driven: bool,
    /// The number that the caller has given the rotation, or zero.
    pub(super) number: u64,
    pub(super) evidence: Option<(ProbeReport, Lifetime)>,
}

#[derive(Debug)]
pub(super) enum StepKind {
    Stage,
    /// Without a key, the keyset's signer must have it.
    StageExisting(Certificate, Option<PrivateKey>),
    Promote,
    Retire,
    Renew,
    RenewWith(Certificate),
    Rollback(Phase),
}

impl StepKind {
    pub(super) fn is_stage(&self) -> bool {
        matches!(self, Self::Stage | Self::StageExisting(..))
    }
    pub(super) fn is_renewal(&self) -> bool {
        matches!(self, Self::Renew | Self::RenewWith(_))
    }
}

impl Rotation {
    /// Adds a new CA to the trust bundles.
    pub fn stage() -> Self {
        Self::step(StepKind::Stage)
    }

    /// Adds your own CA to the trust bundle of one keyset.
    pub fn stage_existing(certificate: Certificate, key: PrivateKey) -> Self {
        Self::step(StepKind::StageExisting(certificate, Some(key)))
    }

    /// Like [`stage_existing`](Self::stage_existing), for a CA whose key is on the keyset's token,
    /// or with its [`KeyProvider`](crate::KeyProvider).
    pub fn stage_with_signer(certificate: Certificate) -> Self {
        Self::step(StepKind::StageExisting(certificate, None))
    }

    /// Makes the staged CA sign, and reissues the leaves. Every member must have loaded it.
    pub fn promote() -> Self {
        Self::step(StepKind::Promote)
    }

    /// Distrusts the old CA. No member may still serve one of its leaves.
    pub fn retire() -> Self {
        Self::step(StepKind::Retire)
    }

    /// Ends a [cross-signed](Self::cross_sign) rotation: only the new CA stays trusted. It is
    /// [`retire`](Self::retire) under the same guards, and each member then restarts once.
    pub fn finish() -> Self {
        Self::retire()
    }

    /// Signs the primary again on its own key and subject, and reissues the leaves on theirs.
    ///
    /// It needs no running member and works on a CA that has expired. Every leaf of the CA stays
    /// valid. Both certificates are trusted until [`retire`](Self::retire), whose guards check that
    /// each member has loaded the new one.
    pub fn renew() -> Self {
        Self::step(StepKind::Renew)
    }

    /// Like [`renew`](Self::renew) for one keyset, with a certificate that the CA's issuer has
    /// signed again.
    pub fn renew_with(certificate: Certificate) -> Self {
        Self::step(StepKind::RenewWith(certificate))
    }

    /// Goes back to an earlier phase, under the same guards.
    pub fn rollback(to: Phase) -> Self {
        Self::step(StepKind::Rollback(to))
    }

    /// Has the guards rest on a probe made elsewhere, at most `max_age` ago, and dial nothing.
    #[must_use]
    pub fn evidence(mut self, report: ProbeReport, max_age: Lifetime) -> Self {
        self.extent.evidence = Some((report, max_age));
        self
    }

    /// Takes the step though guards fail. The plan's notices say which did.
    #[must_use]
    pub fn force(mut self, yes: bool) -> Self {
        self.extent.force = yes;
        self
    }

    /// Refuses an option that would have no effect.
    pub(crate) fn check(&self) -> Result<(), ProjectError> {
        let is_stage = self.extent.kind.is_stage();
        let fault = if self.cross_sign && !is_stage {
            "only a stage can be cross-signed; leave that option out"
        } else if self.rekey && !is_stage && !matches!(self.extent.kind, StepKind::Promote) {
            "only a stage or a promotion gives leaves new keys; leave that option out, and renew them with new keys afterwards"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Argument.error(fault))
    }

    pub(super) fn is_cross_signing(&self) -> bool {
        self.cross_sign && self.extent.kind.is_stage()
    }

    fn step(kind: StepKind) -> Self {
        Self::of(OneStep {
            kind,
            force: false,
            is_driven: false,
            number: 0,
            evidence: None,
        })
    }
}

/// The options that a single step and a [whole run](crate::RotationRun) share.
impl<Extent> Rotation<Extent> {
    pub(crate) fn of(extent: Extent) -> Self {
        Self {
            extent,
            keysets: Vec::new(),
            rekey: false,
            cross_sign: false,
            confirmed: Vec::new(),
            skipped: Vec::new(),
            probe: Probe::new(),
            dry_run: false,
        }
    }

    pub(crate) fn skips(&self, port: &Port) -> bool {
        port.member_names()
            .iter()
            .any(|name| self.skips_member(name))
    }

    pub(super) fn skips_member(&self, name: &str) -> bool {
        self.skipped.iter().any(|skipped| skipped == name)
    }

    /// Rotates this keyset. If none is named, all of the spec's are rotated.
    #[must_use]
    pub fn keyset(mut self, name: &str) -> Self {
        self.keysets.push(name.to_owned());
        self
    }

    /// Vouches that `party` is ready for the step or, in a run, that each deployment brings it up
    /// to date too. No other guard is skipped.
    #[must_use]
    pub fn confirm(mut self, party: Party) -> Self {
        self.confirmed.push(party);
        self
    }

    /// Waives the guards for one member, such as one that is dead. The others are still checked.
    /// A run does not restart it, and is refused unless the others keep a quorum while one restarts.
    #[must_use]
    pub fn skip_member(mut self, name: &str) -> Self {
        if !self.skips_member(name) {
            self.skipped.push(name.to_owned());
        }
        self
    }

    /// Takes the short rotation, which starts with a [`stage`](Rotation::stage). The old CA signs the
    /// new one, and the leaves move to that at once and carry the cross-certificate, so nobody restarts
    /// until [`finish`](Rotation::finish). A CA that is staged already is cross-signed as it is.
    #[must_use]
    pub fn cross_sign(mut self, yes: bool) -> Self {
        self.cross_sign = yes;
        self
    }

    /// Has a [`promote`](Rotation::promote) or a cross-signed stage give every leaf a new key too, as a
    /// leak calls for.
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

    /// Only shows what would be done. Nothing is written, deployed or restarted.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }
}

/// A whole rotation, for [`Engine::run_rotation`](crate::Engine::run_rotation) and
/// [`Engine::advance_rotation`](crate::Engine::advance_rotation).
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
    pub(crate) patience: Option<Duration>,
    pub(crate) stop: Option<Arc<AtomicBool>>,
    pub(crate) on_step: Box<dyn Fn(&RunStep) + Send + Sync>,
    pub(crate) on_plan: Box<dyn Fn(&Plan) + Send + Sync>,
}

impl RotationRun {
    /// The long rotation of every keyset of the spec.
    pub fn new() -> Self {
        Self::of(WholeRun {
            patience: None,
            stop: None,
            on_step: Box::new(|_| {}),
            on_plan: Box::new(|_| {}),
        })
    }

    /// Sets how long a member may take to come back, or to serve a new leaf. The default is two minutes.
    #[must_use]
    pub fn wait(mut self, patience: Duration) -> Self {
        self.extent.patience = Some(patience);
        self
    }

    /// Has the run stop with an error, before its next action, once `flag` is set.
    #[must_use]
    pub fn stop_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.extent.stop = Some(flag);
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
    pub(crate) fn rotation(&self, mut step: Rotation, keysets: &[Name], number: u64) -> Rotation {
        (step.extent.is_driven, step.extent.number) = (true, number);
        Rotation {
            keysets: keysets.iter().map(Name::to_string).collect(),
            confirmed: self.confirmed.clone(),
            skipped: self.skipped.clone(),
            rekey: self.rekey && !matches!(step.extent.kind, StepKind::Retire),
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
        let ledger = state.ledger_mut(keyset);
        ledger.set_unfinished_run(None);
        ledger.end_numbered_rotation();
    }
    Ok(Changed::without_outputs(cx, state, Plan::default()))
}

/// Whether each keyset of the run has had the rotation of this number, or a later one.
pub(crate) fn is_done(
    cx: &Context<'_>,
    state: &State,
    run: &RotationRun,
    number: u64,
) -> Result<bool, ProjectError> {
    cx.check_store(state)?;
    let keysets = cx.find_keysets(&run.keysets)?.into_iter();
    let mut ledgers = keysets.map(|keyset| state.ledger(&cx.wanted[keyset].name));
    Ok(ledgers.all(|ledger| ledger.rotation_begun == 0 && ledger.rotation_done >= number))
}
