//! A lease in the store, which keeps a second rotation run from restarting members beside the first.
//!
//! The holder writes it anew every few seconds. Whoever finds it held watches it for a while: if it
//! changes, the holder is alive, and if not, the holder was killed. So no two clocks need agree.

use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::blobs::{Blobs, Interrupted, LEASE};
use super::interface::{Store, Version};
use crate::error::{ErrorKind, ProjectError, shown};
use crate::x509::random_id;

/// How long a lease must stay unchanged before it is taken from its holder.
const LIFE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Record {
    /// Random for each run, and `None` once the lease is given up.
    holder: Option<String>,
    renewals: u64,
    /// By the holder's clock. Only those who cannot wait and watch go by it.
    #[serde(default, with = "time::serde::rfc3339::option")]
    renewed: Option<OffsetDateTime>,
}

/// One run's claim to the lease. Each method that writes needs the store's lock.
pub(crate) struct Lease<'a> {
    blobs: Blobs<'a>,
    holder: String,
    renewals: u64,
    is_held: bool,
    /// Of the lease as this run last saw it.
    version: Option<Version>,
}

impl<'a> Lease<'a> {
    /// How often the holder must [`renew`](Self::renew) it.
    pub(crate) const PERIOD: Duration = Duration::from_secs(1);

    /// Waits until the lease is free or its holder has fallen silent. It is not yet taken.
    pub(crate) fn wait_for(
        store: &'a dyn Store,
        on_wait: impl FnOnce(),
    ) -> Result<Self, ProjectError> {
        let blobs = Blobs(store);
        let holder =
            random_id().map_err(|error| ProjectError::write(&blobs.location(LEASE), error))?;
        let (start, mut on_wait) = (Instant::now(), Some(on_wait));
        let mut lease = Self {
            blobs,
            holder: format!("{holder:032x}"),
            renewals: 0,
            is_held: false,
            version: None,
        };
        while let Some((record, version)) = blobs.read_json::<Record>(LEASE)? {
            let has_changed = lease.version.as_ref().is_some_and(|last| *last != version);
            (lease.renewals, lease.version) = (record.renewals, Some(version));
            match record.holder {
                Some(_) if has_changed => return Err(lease.lost()),
                Some(_) if start.elapsed() < LIFE => on_wait.take().map_or((), |tell| tell()),
                _ => break,
            }
            thread::sleep(Self::PERIOD / 2);
        }
        Ok(lease)
    }

    /// Whether a run has renewed the lease lately, allowing for clocks that differ by a minute.
    pub(crate) fn is_in_use(store: &dyn Store, now: OffsetDateTime) -> Result<bool, ProjectError> {
        let renewed = Blobs(store)
            .read_json::<Record>(LEASE)?
            .and_then(|(record, _)| record.renewed);
        Ok(renewed.is_some_and(|renewed| (now - renewed).abs() < time::Duration::MINUTE + LIFE))
    }

    pub(crate) fn is_held(&self) -> bool {
        self.is_held
    }

    /// Takes the lease, or keeps it. It fails if another run has taken it since this one looked.
    pub(crate) fn renew(&mut self, now: OffsetDateTime) -> Result<(), ProjectError> {
        self.write(Some(now))?;
        self.is_held = true;
        Ok(())
    }

    pub(crate) fn give_up(&mut self) -> Result<(), ProjectError> {
        self.write(None)
    }

    /// `None` gives the lease up.
    fn write(&mut self, renewed: Option<OffsetDateTime>) -> Result<(), ProjectError> {
        self.renewals += 1;
        let record = Record {
            holder: renewed.map(|_| self.holder.clone()),
            renewals: self.renewals,
            renewed,
        };
        loop {
            match self.blobs.write_json(LEASE, &record, self.version.as_ref()) {
                Ok(version) => self.version = Some(version),
                Err(Interrupted::Failed(error)) => return Err(error),
                // An earlier renewal may have landed after it seemed to fail.
                Err(Interrupted::LostRace) => match self.blobs.read_json::<Record>(LEASE)? {
                    Some((stored, version))
                        if stored.holder.as_ref() == Some(&self.holder)
                            && self.version.as_ref() != Some(&version) =>
                    {
                        self.version = Some(version);
                        continue;
                    }
                    _ => return Err(self.lost()),
                },
            }
            return Ok(());
        }
    }

    fn lost(&self) -> ProjectError {
        let store = shown(&self.blobs.location(""));
        ErrorKind::RunInProgress.error(format_args!(
            "another rotation run is at work on {store}; wait until it has ended"
        ))
    }
}
