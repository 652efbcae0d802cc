//! How every operation runs: lock the store, load it, change the state, commit, and deliver.

use std::time::{Duration, Instant};
use std::{io, thread};

use time::OffsetDateTime;

use super::engine::{Delivery, Engine};
use super::on_disk::OnDisk;
use super::outcome::Outcome;
use crate::error::{ErrorKind, ProjectError, shown};
use crate::ops::{self, Changed, Context, OutputScope, Overrides};
use crate::output::Pki;
use crate::plan::Progress;
use crate::state::State;
use crate::store::{Access, Cipher, Interrupted, Loaded, Store, Transaction};

/// The longest pause between two tries for the lock.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How often a run starts again after losing a race, before it reports the store as busy.
const ATTEMPTS: usize = 100;

/// How one operation runs.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) now: OffsetDateTime,
    pub(super) access: Access,
    /// Whether the operation goes on without the keysets that cannot be read.
    pub(super) skips_unreadable: bool,
    /// Whether an encrypted store needs an identity.
    pub(super) needs_keys: bool,
    pub(super) is_locked: bool,
    pub(super) overrides: Overrides,
    /// Whether a project leaves `out` alone.
    pub(super) skips_outputs: bool,
}

impl Run {
    pub(super) fn new(dry_run: bool, now: OffsetDateTime) -> Self {
        let access = if dry_run { Access::Read } else { Access::Write };
        Self {
            now,
            access,
            skips_unreadable: false,
            needs_keys: !dry_run,
            is_locked: false,
            overrides: Overrides::default(),
            skips_outputs: false,
        }
    }

    pub(super) fn reading(now: OffsetDateTime) -> Self {
        Self::new(true, now)
    }

    pub(super) fn writing(now: OffsetDateTime) -> Self {
        Self::new(false, now)
    }
}

impl<D: Delivery> Engine<D> {
    /// Runs an operation that only looks at the state.
    pub(super) fn read<T>(
        &self,
        now: OffsetDateTime,
        operation: impl Fn(&Context<'_>, State) -> Result<T, ProjectError>,
    ) -> Result<T, ProjectError> {
        let run = Run::reading(now);
        self.locked(run, |cx| {
            Ok(self.load(cx, run, |state| operation(cx, state))?.1)
        })
    }

    /// Runs an operation that changes the state, and delivers the result.
    pub(super) fn change(
        &self,
        run: Run,
        operation: impl Fn(&Context<'_>, State) -> Result<Changed, ProjectError>,
    ) -> Result<Outcome, ProjectError> {
        self.locked(run, |cx| {
            let (transaction, changed) = self.load(cx, run, |state| operation(cx, state))?;
            self.deliver(cx, run, transaction, changed)
        })
    }

    /// Runs `attempt` under the store's lock, and again whenever it loses a race.
    pub(super) fn locked<T>(
        &self,
        run: Run,
        attempt: impl Fn(&Context<'_>) -> Result<T, Interrupted>,
    ) -> Result<T, ProjectError> {
        let _lock = self.lock(&*self.store, run.access, &*self.observer)?;
        for _ in 0..ATTEMPTS {
            let lock_file = self
                .delivery
                .folder()
                .map(OnDisk::read_lock_file)
                .transpose()?;
            let (pins, checkout) = lock_file.unzip();
            let cx = Context {
                spec: &self.spec,
                wanted: &self.wanted,
                pins: &pins.unwrap_or_default(),
                checkout: checkout.as_ref(),
                is_locked: run.is_locked,
                overrides: run.overrides,
                now: run.now,
                is_preview: run.access == Access::Read,
                observer: &*self.observer,
                locations: &self.store,
            };
            match attempt(&cx) {
                Ok(value) => return Ok(value),
                Err(Interrupted::Failed(error)) => return Err(error),
                Err(Interrupted::LostRace) => {}
            }
        }
        Err(busy(&*self.store))
    }

    /// Waits for a store's lock, and tells `observer` if it is not free.
    pub(super) fn lock(
        &self,
        store: &dyn Store,
        access: Access,
        observer: &dyn Fn(Progress),
    ) -> Result<Box<dyn Send>, ProjectError> {
        let (start, mut pause) = (Instant::now(), Duration::ZERO);
        loop {
            match store.try_lock(access) {
                Ok(lock) => return Ok(lock),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) if access == Access::Read => {
                    return Err(ProjectError::read(&store.location(""), error));
                }
                Err(error) => return Err(ProjectError::write(&store.location(""), error)),
            }
            if self
                .lock_timeout
                .is_some_and(|timeout| start.elapsed() >= timeout)
            {
                return Err(busy(store));
            }
            if pause.is_zero() {
                observer(Progress::Waiting);
            }
            pause = (pause * 2).clamp(Duration::from_millis(1), LONGEST_PAUSE);
            thread::sleep(pause);
        }
    }

    /// Stores a change and delivers its outputs. A preview only completes the plan.
    ///
    /// The order of writing is the store, `pki.lock`, the outputs. Whichever of them a crash leaves
    /// unwritten follows from those before it, so the next run has only to catch up.
    pub(super) fn deliver(
        &self,
        cx: &Context<'_>,
        run: Run,
        mut transaction: Transaction<'_>,
        mut changed: Changed,
    ) -> Result<Outcome, Interrupted> {
        ops::checkout::record_spec(cx, &mut changed, transaction.changes_recipients())?;
        transaction.describe(&changed.state, cx.overrides, &mut changed.plan)?;
        let folder = self.delivery.folder();
        let files = folder
            .map(|folder| folder.describe(cx, run, &mut changed))
            .transpose()?;
        if folder.is_none() || run.skips_outputs {
            ops::rollout::advise_without_folder(cx, &mut changed);
        }
        self.replace_originals(cx, &changed.state, &mut changed.plan)?;
        if cx.is_preview {
            return Ok(Outcome {
                plan: changed.plan,
                pki: None,
            });
        }

        // An output that cannot be made, such as a Secret that is too large, stores nothing.
        let outputs = if folder.is_none() {
            &cx.wanted.outputs[..]
        } else {
            &[]
        };
        let mut pki = Pki::new(cx.wanted, outputs, changed.state, &changed.plan)?;
        for (output, bytes) in files.iter().flat_map(|(files, _)| files.foreign()) {
            transaction.save(output, bytes)?;
        }
        let needs_finish =
            !changed.trust_changes.is_empty() || transaction.needs_finish(&pki.state);
        transaction.commit(&mut pki.state)?;
        if let (Some(folder), Some((files, must_write_lock))) = (folder, files) {
            folder.write_lock_file(cx, changed.pins, changed.seen, must_write_lock)?;
            if !matches!(changed.scope, OutputScope::None) {
                files.make(cx.observer)?;
            }
        }
        // The new CAs count as deployed only now, so that a run which finishes the job of one that
        // crashed still says who must restart.
        if needs_finish {
            pki.state.mark_deployed(changed.trust_changes);
            transaction.finish(&mut pki.state)?;
        }
        Ok(Outcome {
            plan: changed.plan,
            pki: Some(pki),
        })
    }

    /// Loads the state and gives it to `operation`. The caller must hold the lock.
    pub(super) fn load<T>(
        &self,
        cx: &Context<'_>,
        run: Run,
        operation: impl FnOnce(State) -> Result<T, ProjectError>,
    ) -> Result<(Transaction<'_>, T), Interrupted> {
        ops::require_anchors(&self.wanted)?;
        let names = self.wanted.keysets.iter().map(|keyset| &keyset.name);
        let cipher = Cipher {
            recipients: &self.recipients,
            identity: self.identity.as_ref(),
            needs_keys: run.needs_keys,
        };
        let Loaded {
            transaction,
            mut state,
            unreadable,
        } = Transaction::begin(&*self.store, cipher, names)?;
        ops::checkout::check_owner(cx, &state)?;
        ops::attach(&self.wanted, &mut state);
        match unreadable.into_iter().next() {
            None => Ok((transaction, operation(state)?)),
            // If the operation did need that keyset, why it cannot be read is the better answer.
            Some(error) if run.skips_unreadable => {
                Ok((transaction, operation(state).map_err(|_| error)?))
            }
            Some(error) => Err(error.into()),
        }
    }
}

fn busy(store: &dyn Store) -> ProjectError {
    let store = shown(&store.location(""));
    ErrorKind::Busy.error(format_args!(
        "{store} is busy with another run; try again later, or wait longer"
    ))
}
