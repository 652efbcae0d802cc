//! Drives a whole rotation: the steps, the deployments and the restarts, with a look at the
//! members before each.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use time::OffsetDateTime;

use super::project::Project;
use super::run::{self, Run};
use super::{Delivery, Engine, Outcome};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::ops::{ApplyOptions, Position, Progress, Rotation, RotationRun, RunStep, end_run};
use crate::store::{Access, Lease};
use crate::text::{list_some, printable};
use crate::value::Name;

/// The pause between two looks at the members.
const PAUSE: Duration = Duration::from_millis(250);

/// How long a member that is down when a run begins gets to come up by itself. The run before may
/// have been cut short while it was restarting.
const GRACE: Duration = Duration::from_secs(10);

impl<D: Delivery> Engine<D> {
    /// Runs the rotation, and returns the steps that it took.
    pub(crate) fn drive(
        &self,
        run: &RotationRun,
        deploy: &mut dyn FnMut(&Outcome) -> io::Result<()>,
        restart: &mut dyn FnMut(&str) -> io::Result<()>,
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
            let position = driver.look()?;
            return driver.preview(&position);
        }

        // The lease is taken by the first action, so a run that is refused leaves none in the store.
        let on_wait = || (self.observer)(Progress::WatchingLease);
        let lease = Mutex::new(Lease::wait_for(&*self.store, on_wait)?);
        let lease = || lease.lock().unwrap_or_else(PoisonError::into_inner);
        let lock_store = || self.lock(&*self.store, Access::Write, &|_| {});
        let renew_lease = || lock_store().and_then(|_lock| lease().renew());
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
        let first = self.look()?;
        let under_way = first.under_way();
        let mut is_resumed = !under_way.is_empty();
        let mut outcome = if is_resumed {
            self.begin_action(RunStep::Resume(under_way))?;
            // The last run may have been cut short between the store and the outputs.
            self.engine
                .apply_in(Run::writing(self.now()), &ApplyOptions::default())?
        } else {
            // A rotation that can never work is refused for that, whatever the members show.
            let (_, staging) = self.staging(&first.keysets);
            self.engine.take_step(&staging.dry_run(true), self.now())?;
            self.await_health(GRACE, false)?;
            self.take(self.staging(&first.keysets))?
        };

        loop {
            let position = self.look()?;
            if !position.awaiting.is_empty() {
                let message = format!(
                    "have the request of {} signed, import the certificate with its chain, and run the rotation again; each request is among the outputs, in requests/",
                    list_some(&position.awaiting)
                );
                return Err(ErrorKind::AwaitsCertificate
                    .error(message)
                    .suggest([Remedy::AnswerRequest]));
            }
            if self.run.cross_sign && !position.staged.is_empty() {
                outcome = self.take(self.staging(&position.staged))?;
                continue;
            }

            self.begin_action(RunStep::Deploy)?;
            (self.deploy)(&outcome).map_err(|error| stopped(RunStep::Deploy, error))?;
            self.bring_members_up_to_date(std::mem::take(&mut is_resumed))?;
            outcome = match self.next(&position) {
                Some(next) => self.take(next)?,
                None => break,
            };
        }
        self.engine
            .change(Run::without_outputs(self.now()), |cx, state| {
                end_run(cx, state, &first.keysets)
            })?;
        Ok(self.steps)
    }

    fn staging(&self, keysets: &[Name]) -> (RunStep, Rotation) {
        let step = if self.run.cross_sign {
            RunStep::CrossSign
        } else {
            RunStep::Stage
        };
        let rotation = Rotation::stage().cross_sign(self.run.cross_sign);
        (step(keysets.into()), self.run.rotation(rotation, keysets))
    }

    /// The step that follows from where the keysets stand, unless the rotation is over.
    fn next(&self, position: &Position) -> Option<(RunStep, Rotation)> {
        let (staged, promoted) = (&position.staged, &position.promoted);
        if !staged.is_empty() {
            Some((
                RunStep::Promote(staged.clone()),
                self.run.rotation(Rotation::promote(), staged),
            ))
        } else if !promoted.is_empty() {
            Some((
                RunStep::Retire(promoted.clone()),
                self.run.rotation(Rotation::retire(), promoted),
            ))
        } else {
            None
        }
    }

    fn take(&mut self, (step, rotation): (RunStep, Rotation)) -> Result<Outcome, ProjectError> {
        self.begin_action(step)?;
        let outcome = self.engine.take_step(&rotation, self.now())?;
        (self.run.extent.on_plan)(outcome.plan());
        Ok(outcome)
    }

    fn bring_members_up_to_date(&mut self, is_resumed: bool) -> Result<(), ProjectError> {
        let patience = if is_resumed {
            GRACE
        } else {
            self.run.extent.patience
        };
        let mut position = self.await_health(patience, is_resumed)?;
        // Each member restarts at most once here, whatever it shows later.
        let mut restarted = Vec::new();
        loop {
            let is_behind = |member: &&_| position.needs_restart(member);
            let down = position.troubles().map(|(name, _)| name).next();
            let mut behind = position
                .members
                .iter()
                .filter(is_behind)
                .map(|member| &member.name);
            let Some(member) = down.or_else(|| behind.next()).cloned() else {
                break;
            };
            if restarted.contains(&member) {
                return Err(stopped(
                    RunStep::Restart(member),
                    "it came back with the right CAs, and has since gone back to others",
                ));
            }
            self.restart(&member)?;
            restarted.push(member);
            position = self.await_health(self.run.extent.patience, false)?;
        }

        if position.promoted.is_empty() || position.restart_brings_leaves {
            return Ok(());
        }
        self.begin(RunStep::AwaitLeaves);
        let (_, fault) = self.wait(self.run.extent.patience, |position| {
            let member = position.members.iter().find(|member| member.has_old_leaf)?;
            Some(format!(
                "{} still serves a leaf of the old CA; check that the deployment reaches it",
                member.name
            ))
        })?;
        fault.map_or(Ok(()), |reason| Err(stopped(RunStep::AwaitLeaves, reason)))
    }

    fn restart(&mut self, name: &Name) -> Result<(), ProjectError> {
        let step = RunStep::Restart(name.clone());
        self.begin_action(step.clone())?;
        (self.restart)(name.as_str()).map_err(|error| stopped(step.clone(), error))?;
        let (_, fault) = self.wait(self.run.extent.patience, |position| {
            let member = position
                .members
                .iter()
                .find(|member| member.name == *name)?;
            let advice = "check that the deployment reaches it, and that it did restart";
            match (&member.trouble, &member.stale_trust) {
                (Some(trouble), _) => Some(format!("it is not back: {trouble}")),
                (None, Some(stale)) => Some(format!("it {stale}; {advice}")),
                (None, None) => position
                    .needs_restart(member)
                    .then(|| format!("it still serves a leaf of the old CA; {advice}")),
            }
        })?;
        fault.map_or(Ok(()), |reason| Err(stopped(step, reason)))
    }

    /// Waits until every member is healthy. With `may_revive`, a single member may stay down if
    /// members are due to restart anyway, since restarting that one cannot cost the quorum.
    fn await_health(&self, patience: Duration, may_revive: bool) -> Result<Position, ProjectError> {
        let (position, fault) = self.wait(patience.min(self.run.extent.patience), |position| {
            let troubles = position
                .troubles()
                .map(|(name, trouble)| format!("{name} is not healthy ({trouble})"));
            let troubles = Vec::from_iter(troubles);
            (position.obstacle.is_none() && !troubles.is_empty()).then(|| troubles.join(", and "))
        })?;
        let can_revive = may_revive && position.is_restarting() && position.troubles().count() == 1;
        let reason = match (&position.obstacle, fault) {
            (Some(obstacle), _) => obstacle.clone(),
            (None, Some(fault)) if !can_revive => format!(
                "{fault}, so no member is restarted. Run the rotation again once all are healthy"
            ),
            (None, _) => return Ok(position),
        };
        Err(not_ready(&reason))
    }

    /// Looks until `fault` finds none, or the time is up. Returns the last look and its fault.
    fn wait(
        &self,
        patience: Duration,
        fault: impl Fn(&Position) -> Option<String>,
    ) -> Result<(Position, Option<String>), ProjectError> {
        let start = Instant::now();
        loop {
            let position = self.look()?;
            let fault = fault(&position);
            if fault.is_none() || start.elapsed() >= patience {
                return Ok((position, fault));
            }
            self.check_not_stopped()?;
            thread::sleep(PAUSE);
        }
    }

    fn look(&self) -> Result<Position, ProjectError> {
        self.engine.read(self.now(), |cx, state| {
            let ports = Vec::from_iter(cx.wanted.ports.iter().filter(|port| !self.run.skips(port)));
            let sightings = run::for_run(cx, &state, &ports, &self.run.probe);
            Position::of(cx, &state, self.run, &sightings)
        })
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
        if !is_resumed || (self.run.cross_sign && !staged.is_empty() && awaiting.is_empty()) {
            self.take(self.staging(&staged))?;
            if self.run.cross_sign {
                promoted.append(&mut staged);
            }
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
        if !self.run.extent.stop.load(Ordering::Relaxed) {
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

fn not_ready(reason: &str) -> ProjectError {
    ErrorKind::NotReady
        .error(printable(reason))
        .suggest([Remedy::Probe])
}

// A whole rotation on an engine and on a project.

impl Engine {
    /// Drives a whole rotation on running members, and returns the steps that it took.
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
        self.drive(run, &mut deploy, &mut restart, now)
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
        self.drive(run, &mut |_| deploy(self.out()), &mut restart, now)
    }
}
