//! How every operation runs: lock the store, load it, change the state, commit, and deliver.

use std::time::{Duration, Instant};
use std::{io, thread};

use time::OffsetDateTime;

use super::project::OnDisk;
use super::{Delivery, Engine, Outcome};
use crate::error::{ErrorKind, ProjectError, shown};
use crate::ops::{self, Changed, Context, OutputScope, Overrides, ProbeReport, Progress, Sighting};
use crate::output::Pki;
use crate::spec::{Port, PortKind};
use crate::state::State;
use crate::store::{Access, Cipher, Interrupted, LeafKeys, Loaded, Store, Transaction};
use crate::tls::{Observation, Probe, side_by_side};
use crate::value::Url;
use crate::verify::Verifier;
use crate::x509::{Identity, TrustBundle};

/// The longest pause between two tries for the lock.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How often a run starts again after losing a race, before it reports the store as busy.
const ATTEMPTS: usize = 100;

/// How one operation runs.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) now: OffsetDateTime,
    pub(crate) access: Access,
    /// Whether the operation goes on without the keysets that cannot be read.
    pub(crate) skips_unreadable: bool,
    /// Whether an encrypted store needs an identity.
    pub(crate) needs_keys: bool,
    /// Whether the leaves' keys are of no use to it, even if it could decrypt them.
    pub(crate) skips_leaf_keys: bool,
    pub(crate) is_locked: bool,
    pub(crate) overrides: Overrides,
    /// Whether a project leaves `out` alone, and an engine makes no Secret or file.
    pub(crate) skips_outputs: bool,
}

impl Run {
    pub(crate) fn new(dry_run: bool, now: OffsetDateTime) -> Self {
        let access = if dry_run { Access::Read } else { Access::Write };
        Self {
            now,
            access,
            skips_unreadable: false,
            needs_keys: !dry_run,
            skips_leaf_keys: false,
            is_locked: false,
            overrides: Overrides::default(),
            skips_outputs: false,
        }
    }

    pub(crate) fn reading(now: OffsetDateTime) -> Self {
        Self::new(true, now)
    }

    pub(crate) fn without_outputs(now: OffsetDateTime) -> Self {
        Self {
            skips_outputs: true,
            ..Self::writing(now)
        }
    }

    pub(crate) fn writing(now: OffsetDateTime) -> Self {
        Self::new(false, now)
    }
}

impl<D: Delivery> Engine<D> {
    /// Runs an operation that only looks at the state.
    pub(crate) fn read<T>(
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
    pub(crate) fn change(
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
    pub(crate) fn locked<T>(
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
                pins: &pins.unwrap_or_else(|| self.seen().0.clone()),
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
    pub(crate) fn lock(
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
    pub(crate) fn deliver(
        &self,
        cx: &Context<'_>,
        run: Run,
        mut transaction: Transaction<'_>,
        mut changed: Changed,
    ) -> Result<Outcome, Interrupted> {
        ops::checkout::record_spec(cx, &mut changed, transaction.changes_recipients())?;
        let folder = self.delivery.folder();
        ops::connections::check(cx, &mut changed, folder.is_none() && !run.skips_outputs)?;
        transaction.describe(&changed.state, cx.overrides, &mut changed.plan)?;
        let files = folder
            .map(|folder| folder.describe(cx, run, &mut changed))
            .transpose()?;
        if folder.is_none() || run.skips_outputs {
            ops::next_step::advise_without_folder(cx, &mut changed);
        }
        self.replace_originals(cx, &changed.state, &mut changed.plan)?;
        if cx.is_preview {
            return Ok(Outcome {
                plan: changed.plan,
                pki: None,
            });
        }

        // An output that cannot be made, such as a Secret that is too large, stores nothing.
        let outputs = if folder.is_none() && !run.skips_outputs {
            &cx.wanted.outputs[..]
        } else {
            &[]
        };
        let mut pki = Pki::new(&self.spec, cx.wanted, outputs, changed.state, &changed.plan)?;
        for (output, bytes) in files.iter().flat_map(|(files, _)| files.foreign()) {
            transaction.save(output, bytes)?;
        }
        let needs_finish =
            !changed.trust_changes.is_empty() || transaction.needs_finish(&pki.state);
        transaction.commit(&mut pki.state)?;
        self.seen().advance(changed.pins.clone());
        // A keyset that starts over has no pin until it has a CA again.
        self.seen()
            .0
            .retain(|keyset, _| changed.pins.contains_key(keyset) || !cx.pins.contains_key(keyset));
        if let (Some(folder), Some((files, must_write_lock))) = (folder, files) {
            folder.write_lock_file(cx, changed.pins, changed.seen, must_write_lock)?;
            if !matches!(changed.scope, OutputScope::None) {
                files.make(cx, &pki.state)?;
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
    pub(crate) fn load<T>(
        &self,
        cx: &Context<'_>,
        run: Run,
        operation: impl FnOnce(State) -> Result<T, ProjectError>,
    ) -> Result<(Transaction<'_>, T), Interrupted> {
        ops::require_anchors(&self.wanted)?;
        if !cfg!(feature = "vault") && self.wanted.uses_vault() {
            return Err(ProjectError::no_feature("vault").into());
        }
        let names = self.wanted.keysets.iter().map(|keyset| &keyset.name);
        let cipher = Cipher {
            recipients: &self.recipients,
            identity: self.identity.as_ref(),
            needs_keys: run.needs_keys,
            leaf_keys: match self.delivery.folder() {
                _ if run.skips_leaf_keys => LeafKeys::Unused,
                Some(folder) if self.identity.is_some() => {
                    LeafKeys::Copied(folder.key_files(&self.wanted))
                }
                _ => LeafKeys::Decrypted,
            },
        };
        let Loaded {
            transaction,
            mut state,
            unreadable,
        } = Transaction::begin(&*self.store, cipher, names)?;
        ops::checkout::check_owner(cx, &state)?;
        self.seen().advance(state.pins_as_stored(cx.pins));
        ops::attach_external_signers(&self.wanted, &mut state);
        state.mark_imported_leaves(cx.now);
        ops::assume_holders(cx, &mut state)?;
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

// Dials the members, for a probe and for the guards.

impl ProbeReport {
    /// Probes `urls` at once, and judges each chain as a server's. Without `trust`, who signed it
    /// is not judged.
    pub fn of_urls(
        urls: &[Url],
        probe: &Probe,
        trust: Option<TrustBundle>,
        now: OffsetDateTime,
    ) -> Self {
        let observations = side_by_side(urls, |url| probe.run(url, now));
        let given = trust.as_ref().map_or(&[][..], TrustBundle::certificates);
        let unloaded = Vec::from_iter(
            observations
                .iter()
                .flat_map(|seen| ops::probe::unloaded_cas(seen, given)),
        );
        let verifier = trust.map_or_else(
            || Verifier::without_trust(now),
            |trust| Verifier::new(trust, now),
        );
        let mut probed = Self::judged(observations, &verifier, now);
        probed.report.push_all(unloaded);
        probed
    }
}

/// Probes both ports of every member, and compares what they show with the state.
pub(crate) fn report(cx: &Context<'_>, state: State, probe: &Probe) -> ProbeReport {
    let observations = side_by_side(&cx.wanted.ports, |port| {
        let mut seen = observe(cx, &state, port, probe);
        if seen.loaded_cas().is_some() && port.kind != PortKind::Manager {
            test_crl(cx, &state, port, probe, &mut seen);
        }
        seen
    });
    ops::probe::judge(cx, state, observations)
}

pub(crate) fn for_guards(
    cx: &Context<'_>,
    state: &State,
    ports: &[&Port],
    probe: &Probe,
) -> Vec<Observation> {
    side_by_side(ports, |port| observe(cx, state, port, probe))
}

/// The same, with the health of each member.
pub(crate) fn for_run<'a>(
    cx: &Context<'_>,
    state: &State,
    ports: &[&'a Port],
    probe: &Probe,
) -> Vec<Sighting<'a>> {
    side_by_side(ports, |&port| {
        let seen = observe(cx, state, port, probe);
        let is_healthy = port.kind == PortKind::Client
            && seen.address().is_some()
            && with_each_identity(cx, state, port, probe).any(|probe| probe.is_healthy(&port.url));
        Sighting {
            port,
            seen,
            is_healthy,
        }
    })
}

/// `probe` with each identity that the port may accept, and last as it is.
fn with_each_identity(
    cx: &Context<'_>,
    state: &State,
    port: &Port,
    probe: &Probe,
) -> impl Iterator<Item = Probe> {
    let identities = ops::probe::identities(cx, state, port).into_iter();
    let ours = identities.flat_map(|identity| probe.clone().identity(&identity));
    ours.chain([probe.clone()])
}

fn observe(cx: &Context<'_>, state: &State, port: &Port, probe: &Probe) -> Observation {
    // The caller's identity is a client's, which a peer port would refuse.
    let mut seen = match port.kind {
        PortKind::Client => probe.run(&port.url, cx.now),
        _ => probe.without_identity().run(&port.url, cx.now),
    };
    let is_down = seen.failure().is_some() && (port.url.is_tls() || seen.address().is_none());
    if is_down || port.kind == PortKind::Manager {
        return seen;
    }

    let mut probes = with_each_identity(cx, state, port, probe);
    if let Some(membership) = probes.find_map(|probe| probe.membership(&port.url, port.role())) {
        seen.details.member_id = membership.own_id;
        seen.details.members = Some(membership.members);
    }
    seen
}

/// Finds out whether the port refuses a revoked serial, if the keyset has one.
fn test_crl(cx: &Context<'_>, state: &State, port: &Port, probe: &Probe, seen: &mut Observation) {
    let with = |identity: &Identity| probe.clone().identity(identity).ok();
    let accepts = |probe: &Probe| probe.run(&port.url, cx.now).accepted();
    let pairs = ops::probe::crl_test_pairs(cx, state, port);
    let mut pairs = pairs
        .iter()
        .filter_map(|(valid, revoked)| with(valid).zip(with(revoked)));
    let Some((valid, revoked)) = pairs.find(|(valid, _)| accepts(valid) == Some(true)) else {
        return;
    };
    // Keys are read and written over gRPC, which may have a port and a CRL check of its own.
    let details = &mut seen.details;
    details.serves_grpc = (port.kind == PortKind::Client).then(|| valid.serves_grpc(&port.url));
    details.enforces_crl = accepts(&revoked).map(|is_accepted| !is_accepted);
    if details.serves_grpc == Some(false) {
        details.enforces_crl.take_if(|is_enforced| *is_enforced);
    }
}
