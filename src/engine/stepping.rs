//! One turn of a rotation: a look at the store and the members, what is safe to do, and what the
//! caller must do next. It never waits.

use std::time::Duration;

use time::OffsetDateTime;

use super::run::{self, Run};
use super::{Delivery, Engine, Outcome};
use crate::error::{ErrorKind, Objection, ProjectError, Refusal, Remedy};
use crate::ops::{self, Action, ApplyOptions, Context, Position, Rotation, RotationRun, RunStep};
use crate::state::{Stamp, State};
use crate::store::Lease;
use crate::text::{list_some, printable};
use crate::value::{Name, Party};

/// What the caller of [`Engine::advance_rotation`] must do before it asks again.
#[derive(Debug)]
#[expect(
    clippy::exhaustive_enums,
    reason = "a caller must handle each, or the rotation stands still"
)]
pub enum NextAction {
    /// Hand these outputs to every member and client, and ask again with their
    /// [stamp](Outcome::stamp). A project has written them to `out`.
    Deliver(Box<Outcome>),
    /// Restart this member. All others are healthy.
    ///
    /// The answer stays the same until the member is seen to go down or to be up to date. So restart
    /// it once for each `token`, as a pod does whose template has the token in an annotation.
    #[non_exhaustive]
    Restart {
        /// Its name in the spec.
        member: Name,
        /// It is the same for each member after one step, and another after the next.
        token: String,
        /// What shows that it has not restarted, in words.
        reason: String,
    },
    /// Bring up to date those whom no probe can see, and ask again with a run that
    /// [confirms](RotationRun::confirm) them.
    #[non_exhaustive]
    Confirm {
        /// Who they are.
        parties: Vec<Party>,
        /// What each must have done.
        objections: Vec<Objection>,
    },
    /// Ask again later.
    Wait(Wait),
    /// The rotation is over, and every member runs on the new CAs alone.
    Done,
}

/// Why a rotation cannot go on yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wait {
    /// When it is worth asking again.
    pub after: Duration,
    /// What has to happen.
    pub cause: WaitsFor,
    /// The members that it has to happen to.
    pub members: Vec<Name>,
    /// The same in words.
    pub reason: String,
    /// Whether one member alone is down, at a point where members restart anyway. Starting it cannot
    /// cost the quorum, so a caller that may have stopped it and then died should do that.
    pub may_restart: bool,
}

/// The cause of a [`Wait`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitsFor {
    /// Members must become healthy.
    Health,
    /// Members must serve the leaves that were delivered.
    Leaves,
    /// Another run is at work on the store.
    OtherRun,
}

impl Wait {
    fn new(cause: WaitsFor, members: Vec<Name>, reason: String) -> Self {
        Self {
            after: Duration::from_secs(1),
            cause,
            members,
            reason,
            may_restart: false,
        }
    }
}

impl<D: Delivery> Engine<D> {
    /// Takes a rotation as far as is safe now, and says what the caller must do next. It looks at
    /// the store and dials each member, and never waits for one to change.
    ///
    /// `number` tells one rotation from the next. The store remembers the highest that is over, and
    /// for that or a lower one the answer is [`Done`](NextAction::Done) at once. So pass a field that
    /// starts at zero, and that the user raises. A rotation that was begun in another way is
    /// finished first. One that is under way is finished even if the number is lowered, and one that
    /// is rolled back by hand counts as over.
    ///
    /// `delivered` is the [stamp](Outcome::stamp) of the last outputs that you have handed out in
    /// full. With `None`, or an old one, you are asked to deliver again. Nothing else needs keeping,
    /// so a caller may be killed at any point.
    ///
    /// ```no_run
    /// # use etcd_pki::{Engine, NextAction, Party, RotationRun};
    /// # fn example(engine: Engine) -> Result<(), etcd_pki::ProjectError> {
    /// let (run, mut delivered) = (RotationRun::new().confirm(Party::Clients), None);
    /// loop {
    ///     match engine.advance_rotation(&run, 1, delivered.as_ref(), time::OffsetDateTime::now_utc())? {
    ///         NextAction::Deliver(outcome) => delivered = outcome.stamp(), // once they are handed out
    ///         NextAction::Restart { member, token, .. } => println!("restart {member} for {token}"),
    ///         NextAction::Confirm { parties, .. } => println!("ask someone about {parties:?}"),
    ///         NextAction::Wait(wait) => std::thread::sleep(wait.after),
    ///         NextAction::Done => return Ok(()),
    ///     }
    /// }
    /// # }
    /// ```
    pub fn advance_rotation(
        &self,
        run: &RotationRun,
        number: u64,
        delivered: Option<&Stamp>,
        now: OffsetDateTime,
    ) -> Result<NextAction, ProjectError> {
        if run.dry_run {
            return Err(ErrorKind::Argument.error("a rotation cannot advance in a dry run; to see its steps, give that to `run_rotation`"));
        }
        if run.extent.patience.is_some() || run.extent.stop.is_some() {
            return Err(ErrorKind::Argument.error("a rotation that advances by turns never waits, so it has no use for `wait` or `stop_on`; give those to `run_rotation`"));
        }
        let mut begin = |step| {
            (run.extent.on_step)(&step);
            Ok(())
        };
        let look = |cx: &Context<'_>, state: State| {
            let is_done = ops::rotate::is_done(cx, &state, run, number)?;
            (!is_done).then(|| position(cx, &state, run)).transpose()
        };
        let other_run = || {
            let reason = "another run is at work on the store".to_owned();
            NextAction::Wait(Wait::new(WaitsFor::OtherRun, Vec::new(), reason))
        };
        // The rotation that a turn ends may be one that was begun in another way.
        while let Some(position) = self.read(now, look)? {
            if Lease::is_in_use(&*self.store, now)? {
                return Ok(other_run());
            }
            let mut turn = Turn {
                engine: self,
                run,
                number,
                may_begin: true,
                expected: position.stamp.as_ref(),
                begin: &mut begin,
                now,
            };
            match turn.take(&position, delivered) {
                Ok(NextAction::Done) => {}
                Err(error) if error.kind() == ErrorKind::Busy => return Ok(other_run()),
                next => return next,
            }
        }
        Ok(NextAction::Done)
    }

    pub(super) fn look(
        &self,
        run: &RotationRun,
        now: OffsetDateTime,
    ) -> Result<Position, ProjectError> {
        self.read(now, |cx, state| position(cx, &state, run))
    }
}

fn position(cx: &Context<'_>, state: &State, run: &RotationRun) -> Result<Position, ProjectError> {
    let ports = Vec::from_iter(cx.wanted.ports.iter().filter(|port| !run.skips(port)));
    Position::of(cx, state, run, &run::for_run(cx, state, &ports, &run.probe))
}

/// Fails if someone has changed the store since it had the `expected` stamp.
pub(super) fn check_unchanged(state: &State, expected: Option<&Stamp>) -> Result<(), ProjectError> {
    match expected {
        Some(expected) if state.stamp().as_ref() != Some(expected) => {
            Err(ErrorKind::Busy.error("another run has changed the store; try again"))
        }
        _ => Ok(()),
    }
}

pub(super) struct Turn<'a, D> {
    pub(super) engine: &'a Engine<D>,
    pub(super) run: &'a RotationRun,
    /// Zero for a rotation that has none.
    pub(super) number: u64,
    /// Whether it begins a rotation if none is under way.
    pub(super) may_begin: bool,
    /// For a turn that holds no lease, the stamp at which it looked. It acts on that state alone.
    pub(super) expected: Option<&'a Stamp>,
    /// Is told of each step before it is taken, and may stop it.
    pub(super) begin: &'a mut dyn FnMut(RunStep) -> Result<(), ProjectError>,
    pub(super) now: OffsetDateTime,
}

impl<D: Delivery> Turn<'_, D> {
    pub(super) fn take(
        &mut self,
        position: &Position,
        delivered: Option<&Stamp>,
    ) -> Result<NextAction, ProjectError> {
        let (staged, promoted) = (&position.staged, &position.promoted);
        if position.under_way().is_empty() && self.may_begin {
            // A rotation that can never work is refused for that, whatever the members show.
            let (_, staging) = self.staging(&position.keysets, self.run.cross_sign);
            self.engine
                .take_step(&staging.dry_run(true), None, self.now)?;
            return match wait_for_health(position)? {
                Some(wait) => Ok(NextAction::Wait(wait)),
                None => self.step(self.staging(&position.keysets, self.run.cross_sign)),
            };
        } else if !position.awaiting.is_empty() {
            return Err(awaits_certificate(&position.awaiting).with_work(self.apply()?));
        } else if !position.to_cross_sign.is_empty() {
            return self.step(self.staging(&position.to_cross_sign, true));
        } else if delivered.is_none() || delivered != position.stamp.as_ref() {
            return Ok(NextAction::Deliver(self.apply()?.into()));
        } else if let Some(wait) = wait_for_health(position)? {
            return Ok(NextAction::Wait(wait));
        }

        if let Some(member) = position
            .members
            .iter()
            .find(|member| position.needs_restart(member))
        {
            let fault = member
                .stale_trust
                .as_deref()
                .unwrap_or("still serves a leaf of the old CA");
            return Ok(NextAction::Restart {
                member: member.name.clone(),
                token: position.token.clone(),
                reason: format!("it {fault}"),
            });
        }
        if !promoted.is_empty() && !position.restart_brings_leaves {
            (self.begin)(RunStep::AwaitLeaves)?;
            let behind = position.members.iter().filter(|member| member.has_old_leaf);
            let behind = Vec::from_iter(behind.map(|member| member.name.clone()));
            if let Some(first) = behind.first() {
                let reason = format!(
                    "{first} still serves a leaf of the old CA; check that the deployment reaches it"
                );
                return Ok(NextAction::Wait(Wait::new(
                    WaitsFor::Leaves,
                    behind,
                    reason,
                )));
            }
        }

        let of = |step, keysets| self.run.rotation(step, keysets, self.number);
        if !staged.is_empty() {
            return self.step((
                RunStep::Promote(staged.clone()),
                of(Rotation::promote(), staged),
            ));
        } else if !promoted.is_empty() {
            return self.step((
                RunStep::Retire(promoted.clone()),
                of(Rotation::retire(), promoted),
            ));
        }
        let run = Run::without_outputs(self.now);
        self.engine.change(run, |cx, state| {
            check_unchanged(&state, self.expected)?;
            ops::end_run(cx, state, &position.keysets)
        })?;
        Ok(NextAction::Done)
    }

    fn apply(&self) -> Result<Outcome, ProjectError> {
        self.engine
            .apply_in(Run::writing(self.now), &ApplyOptions::default())
    }

    pub(super) fn staging(&self, keysets: &[Name], cross_sign: bool) -> (RunStep, Rotation) {
        let step = if cross_sign {
            RunStep::CrossSign
        } else {
            RunStep::Stage
        };
        let rotation = Rotation::stage().cross_sign(cross_sign);
        (
            step(keysets.into()),
            self.run.rotation(rotation, keysets, self.number),
        )
    }

    pub(super) fn step(
        &mut self,
        (step, rotation): (RunStep, Rotation),
    ) -> Result<NextAction, ProjectError> {
        (self.begin)(step)?;
        let outcome = match self.engine.take_step(&rotation, self.expected, self.now) {
            Err(ProjectError::Refused(Refusal::Guards { objections })) => {
                return ask_to_confirm(objections);
            }
            outcome => outcome?,
        };
        (self.run.extent.on_plan)(outcome.plan());
        let requests = outcome
            .plan()
            .steps()
            .iter()
            .filter(|step| step.action() == Action::RequestCa);
        let requests = Vec::from_iter(requests.map(|step| step.target()));
        if !requests.is_empty() && !self.run.dry_run {
            let error = awaits_certificate(&requests);
            return Err(error.with_work(outcome));
        }
        Ok(NextAction::Deliver(outcome.into()))
    }
}

/// It is an error if the guards object to more than that nobody has vouched.
fn ask_to_confirm(objections: Vec<Objection>) -> Result<NextAction, ProjectError> {
    let parties = objections.iter().map(|objection| match &objection.remedy {
        Some(Remedy::Confirm { parties }) => Some(parties.clone()),
        _ => None,
    });
    match parties.collect::<Option<Vec<_>>>() {
        Some(parties) => Ok(NextAction::Confirm {
            parties: parties.concat(),
            objections,
        }),
        None => Err(Refusal::Guards { objections }.into()),
    }
}

/// `None` if every member is healthy, and an error if no restart will ever be safe.
fn wait_for_health(position: &Position) -> Result<Option<Wait>, ProjectError> {
    if let Some(obstacle) = &position.obstacle {
        return Err(not_ready(obstacle));
    }
    let troubles = position
        .troubles()
        .map(|(name, trouble)| (name.clone(), format!("{name} is not healthy ({trouble})")));
    let (members, troubles): (Vec<_>, Vec<_>) = troubles.unzip();
    Ok((!members.is_empty()).then(|| Wait {
        may_restart: position.is_restarting() && members.len() == 1,
        ..Wait::new(WaitsFor::Health, members, troubles.join(", and "))
    }))
}

fn awaits_certificate(keysets: &[impl std::fmt::Display]) -> ProjectError {
    let message = format!(
        "have the request of {} signed, import the certificate with its chain, and run the rotation again; each request is among the outputs, in requests/",
        list_some(keysets)
    );
    ErrorKind::AwaitsCertificate
        .error(message)
        .suggest([Remedy::AnswerRequest])
}

pub(super) fn not_ready(reason: &str) -> ProjectError {
    ErrorKind::NotReady
        .error(printable(reason))
        .suggest([Remedy::Probe])
}
