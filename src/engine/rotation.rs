//! A whole rotation in one call: a loop that takes turns, does what each asks, and waits.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use time::OffsetDateTime;

use super::stepping::{NextAction, Turn, WaitsFor, not_ready};
use super::{Delivery, Engine, Outcome, Project};
use crate::error::{ErrorKind, ProjectError, Refusal};
use crate::ops::{Position, Progress, RotationRun, RunStep};
use crate::output::Nodes;
use crate::store::{Access, Lease};
use crate::text::printable;
use crate::value::Name;

pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// The pause between two looks at the members.
pub(super) const PAUSE: Duration = Duration::from_millis(250);

/// How long a member that is down when a run begins gets to come up by itself. The run before may
/// have been cut short while it was restarting.
const GRACE: Duration = Duration::from_secs(10);

impl<D: Delivery> Engine<D> {
    /// Runs the rotation, and returns the steps that it took. `check` may refuse it before it begins.
    pub(crate) fn drive(
        &self,
        run: &RotationRun,
        deploy: &mut dyn FnMut(&Outcome) -> io::Result<()>,
        restart: &mut dyn FnMut(&str) -> io::Result<()>,
        check: &dyn Fn() -> Result<(), ProjectError>,
        now: OffsetDateTime,
    ) -> Result<Vec<RunStep>, ProjectError> {
        let mut driver = Driver {
            engine: self,
            run,
            deploy,
            restart,
            renew_lease: &|| Ok(()),
            start_time: now,
            started: Instant::now(),
            steps: Vec::new(),
        };
        if run.dry_run {
            let position = self.look(run, now)?;
            return driver.preview(&position);
        }

        check()?;
        // The lease is taken by the first action, so a run that is refused leaves none in the store.
        let on_wait = || (self.observer)(Progress::WatchingLease);
        let lease = Mutex::new(Lease::wait_for(&*self.store, on_wait)?);
        let lease = || lease.lock().unwrap_or_else(PoisonError::into_inner);
        let lock_store = || self.lock(&*self.store, Access::Write, &|_| {});
        let started = driver.started;
        let renew_lease = || lock_store().and_then(|_lock| lease().renew(now + started.elapsed()));
        driver.renew_lease = &renew_lease;
        let steps = thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(Lease::PERIOD) == Err(RecvTimeoutError::Timeout) {
                    if lease().is_held() {
                        // The run renews it too before each action, and stops if that fails.
                        let _ = renew_lease();
                    }
                }
            });
            driver.drive()
        });
        if lease().is_held() {
            // If this fails, the next run waits a little.
            let _ = lock_store().and_then(|_lock| lease().give_up());
        }
        steps
    }
}

struct Driver<'a, D> {
    engine: &'a Engine<D>,
    run: &'a RotationRun,
    deploy: &'a mut dyn FnMut(&Outcome) -> io::Result<()>,
    restart: &'a mut dyn FnMut(&str) -> io::Result<()>,
    renew_lease: &'a dyn Fn() -> Result<(), ProjectError>,
    /// The time that the caller gave, which was the time at `started`.
    start_time: OffsetDateTime,
    started: Instant,
    steps: Vec<RunStep>,
}

impl<D: Delivery> Driver<'_, D> {
    fn drive(mut self) -> Result<Vec<RunStep>, ProjectError> {
        let mut position = self.engine.look(self.run, self.now())?;
        let under_way = position.under_way();
        if !under_way.is_empty() {
            self.begin_action(RunStep::Resume(under_way))?;
        }
        let (mut delivered, mut restarted, mut repeated) = (None, HashSet::new(), HashSet::new());
        let mut since = Instant::now();
        loop {
            let mut token_delivered = None;
            let mut patience = self.run.extent.patience.unwrap_or(PATIENCE);
            // What to fail with if nothing has changed by the time that the patience runs out.
            let fault = match self.with_turn(|turn| turn.take(&position, delivered.as_ref()))? {
                NextAction::Done => return Ok(self.steps),
                NextAction::Confirm { objections, .. } => {
                    return Err(Refusal::Guards { objections }.into());
                }
                NextAction::Deliver(outcome) => {
                    self.begin_action(RunStep::Deploy)?;
                    (self.deploy)(&outcome).map_err(|error| stopped(RunStep::Deploy, error))?;
                    token_delivered = outcome.pki().map(|pki| position.token_of(&pki.state));
                    None
                }
                NextAction::Restart { member, token, .. }
                    if restarted.insert((member.clone(), token.clone())) =>
                {
                    self.restart(&member)?;
                    None
                }
                // A new pod may have been given the Secret as its node last saw it.
                NextAction::Restart { member, token, .. }
                    if since.elapsed() >= patience / 2
                        && self.is_pod(&member)
                        && repeated.insert((member.clone(), token.clone())) =>
                {
                    self.restart(&member)?;
                    None
                }
                NextAction::Restart { member, reason, .. } => {
                    let advice = "check that the deployment reaches it, and that it did restart";
                    Some(stopped(
                        RunStep::Restart(member),
                        format!("{reason}; {advice}"),
                    ))
                }
                NextAction::Wait(wait) if wait.cause == WaitsFor::Leaves => {
                    Some(stopped(RunStep::AwaitLeaves, wait.reason))
                }
                NextAction::Wait(wait) => match &self.steps[..] {
                    [.., RunStep::Restart(member)] if wait.members.contains(member) => {
                        Some(stopped(
                            RunStep::Restart(member.clone()),
                            format!("it is not back: {}", wait.reason),
                        ))
                    }
                    [RunStep::Resume(_), RunStep::Deploy]
                        if wait.may_restart && since.elapsed() >= GRACE.min(patience) =>
                    {
                        restarted.insert((wait.members[0].clone(), position.token.clone()));
                        self.restart(&wait.members[0])?;
                        None
                    }
                    steps => {
                        if !wait.may_restart
                            && matches!(steps, [] | [RunStep::Resume(_), RunStep::Deploy])
                        {
                            patience = patience.min(GRACE);
                        }
                        Some(not_ready(&format!(
                            "{}, so no member is restarted. Run the rotation again once all are healthy",
                            wait.reason
                        )))
                    }
                },
            };
            match fault {
                None => since = Instant::now(),
                Some(fault) if since.elapsed() >= patience => return Err(fault),
                Some(_) => {
                    self.check_not_stopped()?;
                    thread::sleep(PAUSE);
                }
            }
            position = self.engine.look(self.run, self.now())?;
            // Recording a delivery is a commit too, so the outputs' own stamp is out of date.
            if token_delivered.as_ref() == Some(&position.token) {
                delivered.clone_from(&position.stamp);
            }
        }
    }

    fn with_turn<T>(&mut self, work: impl FnOnce(&mut Turn<'_, D>) -> T) -> T {
        let (engine, run, now) = (self.engine, self.run, self.now());
        // A run takes one rotation to its end, whoever began it.
        let may_begin = self.steps.is_empty();
        let begin = &mut |step| match self.steps.last() {
            Some(RunStep::AwaitLeaves) if step == RunStep::AwaitLeaves => Ok(()),
            _ => self.begin_action(step),
        };
        work(&mut Turn {
            engine,
            run,
            number: 0,
            may_begin,
            expected: None,
            begin,
            now,
        })
    }

    fn is_pod(&self, name: &Name) -> bool {
        let spec = &self.engine.spec;
        spec.common
            .members
            .iter()
            .any(|member| member.name == *name && spec.runs_as_pod(member))
    }

    fn restart(&mut self, member: &Name) -> Result<(), ProjectError> {
        let step = RunStep::Restart(member.clone());
        self.begin_action(step.clone())?;
        (self.restart)(member.as_str()).map_err(|error| stopped(step, error))
    }

    /// The steps that a run would take if every one of them went well.
    fn preview(mut self, position: &Position) -> Result<Vec<RunStep>, ProjectError> {
        let (mut staged, mut promoted) = (position.staged.clone(), position.promoted.clone());
        let (under_way, mut awaiting) = (position.under_way(), &position.awaiting);
        let is_resumed = !under_way.is_empty();
        if is_resumed {
            self.begin(RunStep::Resume(under_way));
        } else {
            (staged, awaiting) = (position.keysets.clone(), &position.by_request);
        }
        let crossed = &position.to_cross_sign;
        if !is_resumed {
            self.with_turn(|turn| turn.step(turn.staging(&staged, turn.run.cross_sign)))?;
            if self.run.cross_sign {
                promoted.append(&mut staged);
            }
        } else if !crossed.is_empty() && awaiting.is_empty() {
            self.with_turn(|turn| turn.step(turn.staging(crossed, true)))?;
            promoted.extend(staged.extract_if(.., |name| crossed.contains(name)));
        }
        if let Some(reason) = position.obstacle.clone() {
            return Err(not_ready(&reason));
        } else if !awaiting.is_empty() {
            self.begin(RunStep::AwaitCertificate(awaiting.clone()));
            return Ok(self.steps);
        }

        // What the members show now holds only until the first step is taken.
        let mut is_as_seen = matches!(self.steps[..], [RunStep::Resume(_)]);
        loop {
            self.begin(RunStep::Deploy);
            let awaits_leaves =
                staged.is_empty() && !promoted.is_empty() && !position.restart_brings_leaves;
            for member in &position.members {
                let restarts = if is_as_seen && member.trouble.is_none() {
                    position.needs_restart(member)
                } else {
                    !awaits_leaves
                };
                if restarts {
                    self.begin(RunStep::Restart(member.name.clone()));
                }
            }
            is_as_seen = false;
            if !promoted.is_empty() && !position.restart_brings_leaves {
                self.begin(RunStep::AwaitLeaves);
            }

            if staged.is_empty() && promoted.is_empty() {
                return Ok(self.steps);
            } else if !position.unconfirmed.is_empty() {
                self.begin(RunStep::AwaitConfirmation(position.unconfirmed.clone()));
            }
            if staged.is_empty() {
                self.begin(RunStep::Retire(std::mem::take(&mut promoted)));
            } else {
                self.begin(RunStep::Promote(staged.clone()));
                promoted.append(&mut staged);
            }
        }
    }

    /// Begins a step that changes something, which only the lease's holder may do.
    fn begin_action(&mut self, step: RunStep) -> Result<(), ProjectError> {
        self.check_not_stopped()?;
        (self.renew_lease)()?;
        self.begin(step);
        Ok(())
    }

    fn check_not_stopped(&self) -> Result<(), ProjectError> {
        if !self
            .run
            .extent
            .stop
            .as_ref()
            .is_some_and(|flag| flag.load(Ordering::Relaxed))
        {
            return Ok(());
        }
        Err(match self.steps.last() {
            Some(step) => stopped(step.clone(), "it was told to stop"),
            None => not_ready("the rotation was told to stop before it began"),
        })
    }

    fn begin(&mut self, step: RunStep) {
        (self.run.extent.on_step)(&step);
        self.steps.push(step);
    }

    fn now(&self) -> OffsetDateTime {
        self.start_time + self.started.elapsed()
    }
}

fn stopped(step: RunStep, reason: impl ToString) -> ProjectError {
    ErrorKind::RunStopped.error(format_args!(
        "the rotation stopped at `{step}`: {}. Mend that and run it again, to go on from there",
        printable(&reason.to_string())
    ))
}

// A whole rotation on an engine and on a project.

impl Engine {
    /// Drives a whole rotation on running members, and returns the steps that it took. It blocks
    /// until the end, so a controller uses [`advance_rotation`](Self::advance_rotation).
    ///
    /// After each step, `deploy` must hand out the outputs. `restart` must restart the member that
    /// the spec calls by that name. It is called for one member at a time, only while all others
    /// are healthy, and the run then waits until that member is back with the right CAs. The store
    /// is not locked during either, and both may be called again with nothing new to do.
    ///
    /// The run holds a lease in the store, so a second one is refused while it is at work. After a
    /// run was killed, the next waits ten seconds.
    ///
    /// The run stops at the first failure. Calling it again goes on from there, and restarts only
    /// the members that still need it. `now` is the time at which it begins.
    ///
    /// ```no_run
    /// # use etcd_pki::{Engine, Party, RotationRun, Secret};
    /// # fn put(_: &Secret) -> std::io::Result<()> { Ok(()) }
    /// # fn delete_pod(_: &str) -> std::io::Result<()> { Ok(()) }
    /// # fn example(engine: Engine) -> Result<(), etcd_pki::ProjectError> {
    /// engine.run_rotation(
    ///     &RotationRun::new().confirm(Party::Clients),
    ///     |outcome| outcome.secrets().iter().try_for_each(put),
    ///     |member| delete_pod(member),
    ///     time::OffsetDateTime::now_utc(),
    /// )?;
    /// # Ok(()) }
    /// ```
    pub fn run_rotation(
        &self,
        run: &RotationRun,
        mut deploy: impl FnMut(&Outcome) -> io::Result<()>,
        mut restart: impl FnMut(&str) -> io::Result<()>,
        now: OffsetDateTime,
    ) -> Result<Vec<RunStep>, ProjectError> {
        self.drive(
            run,
            &mut |outcome| {
                deploy(outcome)?;
                self.mark_delivered(now).map(drop).map_err(io::Error::other)
            },
            &mut restart,
            &|| Ok(()),
            now,
        )
    }
}

impl Project {
    /// As [`Engine::run_rotation`]. `deploy` is given the folder of the outputs.
    pub fn run_rotation(
        &self,
        run: &RotationRun,
        mut deploy: impl FnMut(&Path) -> io::Result<()>,
        mut restart: impl FnMut(&str) -> io::Result<()>,
        now: OffsetDateTime,
    ) -> Result<Vec<RunStep>, ProjectError> {
        self.run_rotation_with(
            run,
            &Nodes::from_env(),
            Some(&mut || deploy(self.out())),
            Some(&mut restart),
            now,
        )
    }
}
