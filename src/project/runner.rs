//! The settings that an engine and a project share, locking their store, and loading it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use time::OffsetDateTime;

use crate::layout::{Spec, Wanted};
use crate::ops::{self, ApplyOptions, Context, Overrides, PkiError, ProjectError};
use crate::plan::Progress;
use crate::spec::{Recipients, SpecError};
use crate::state::{Checkout, Pins, State};
use crate::store::{Access, AgeIdentity, Cipher, Interrupted, Loaded, Store, Transaction};
use crate::x509::KeyProvider;

/// The longest pause between two tries for the lock.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How often a run starts again after losing a race, before it reports the store as busy.
const ATTEMPTS: usize = 100;

pub(super) struct Runner {
    pub(super) spec: Spec,
    pub(super) wanted: Wanted,
    pub(super) store: Arc<dyn Store>,
    pub(super) observer: Box<dyn Fn(Progress) + Send + Sync>,
    pub(super) lock_timeout: Option<Duration>,
    pub(super) identity: Option<AgeIdentity>,
    /// The store that this one was copied from, where no address leads to it.
    pub(super) original: Option<Arc<dyn Store>>,
    recipients: Recipients,
}

/// How one operation runs.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) now: OffsetDateTime,
    pub(super) access: Access,
    /// Whether the operation goes on without the keysets that cannot be read.
    pub(super) skips_unreadable: bool,
    /// Whether an encrypted store needs an identity.
    needs_keys: bool,
    is_locked: bool,
    overrides: Overrides,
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

    pub(super) fn applying(self, options: &ApplyOptions) -> Self {
        Self {
            is_locked: options.locked,
            overrides: options.overrides,
            skips_outputs: options.no_outputs,
            ..self
        }
    }

    #[cfg(feature = "kubernetes")]
    pub(super) fn needing_keys(self) -> Self {
        Self {
            needs_keys: true,
            ..self
        }
    }

    pub(super) fn skipping_unreadable(self) -> Self {
        Self {
            skips_unreadable: true,
            ..self
        }
    }
}

impl Runner {
    pub(super) fn new(spec: Spec, wanted: Wanted, store: Arc<dyn Store>) -> Self {
        let recipients = spec.encryption.iter().flat_map(|each| &each.recipients);
        Self {
            recipients: recipients.cloned().collect(),
            identity: None,
            original: None,
            spec,
            wanted,
            store,
            observer: Box::new(|_| {}),
            lock_timeout: None,
        }
    }

    pub(super) fn set_key_provider(
        &mut self,
        keyset: &str,
        provider: Arc<dyn KeyProvider>,
    ) -> Result<(), ProjectError> {
        let keyset = ops::find_keyset(&self.wanted, keyset)?;
        let checked = self.wanted.check_external_key(keyset, self.spec.profile());
        checked.map_err(|fault| PkiError::from(SpecError::from(fault)))?;
        self.wanted[keyset].provider = Some(provider);
        Ok(())
    }

    /// Runs `attempt` under the store's lock, and again whenever it loses a race.
    pub(super) fn locked<T>(
        &self,
        access: Access,
        attempt: impl Fn() -> Result<T, Interrupted>,
    ) -> Result<T, ProjectError> {
        let _lock = self.lock(&*self.store, access)?;
        for _ in 0..ATTEMPTS {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(Interrupted::Failed(error)) => return Err(error),
                Err(Interrupted::LostRace) => {}
            }
        }
        Err(ProjectError::Busy {
            store: self.store.location(""),
        })
    }

    pub(super) fn encrypts(&self) -> bool {
        !self.recipients.is_empty()
    }

    pub(super) fn lock(
        &self,
        locked: &dyn Store,
        access: Access,
    ) -> Result<Box<dyn Send>, ProjectError> {
        self.wait_for_lock(locked, access, &*self.observer)
    }

    pub(super) fn lock_quietly(
        &self,
        locked: &dyn Store,
        access: Access,
    ) -> Result<Box<dyn Send>, ProjectError> {
        self.wait_for_lock(locked, access, &|_| {})
    }

    fn wait_for_lock(
        &self,
        locked: &dyn Store,
        access: Access,
        observer: &dyn Fn(Progress),
    ) -> Result<Box<dyn Send>, ProjectError> {
        let (start, mut pause) = (Instant::now(), Duration::ZERO);
        let store = locked.location("");
        loop {
            match locked.try_lock(access) {
                Ok(lock) => return Ok(lock),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if access == Access::Read => {
                    return Err(ProjectError::read(&store, error));
                }
                Err(error) => return Err(ProjectError::write(&store, error)),
            }
            if self
                .lock_timeout
                .is_some_and(|timeout| start.elapsed() >= timeout)
            {
                return Err(ProjectError::Busy { store });
            }
            if pause.is_zero() {
                observer(Progress::Waiting);
            }
            pause = (pause * 2).clamp(Duration::from_millis(1), LONGEST_PAUSE);
            thread::sleep(pause);
        }
    }

    pub(super) fn context<'a>(
        &'a self,
        pins: &'a Pins,
        checkout: Option<&'a Checkout>,
        run: Run,
    ) -> Context<'a> {
        Context {
            spec: &self.spec,
            wanted: &self.wanted,
            pins,
            checkout,
            is_locked: run.is_locked,
            overrides: run.overrides,
            now: run.now,
            is_preview: run.access == Access::Read,
            observer: &*self.observer,
            locations: &self.store,
        }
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
