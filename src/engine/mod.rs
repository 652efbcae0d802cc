//! The public entry points to the operations. Each loads the state, probes if a guard needs it, runs
//! one operation, commits, and delivers the outputs. [`Engine`] hands them back as values, and
//! [`Project`] writes them to a folder.

mod adopting;
#[cfg(feature = "kubernetes")]
mod deploying;
mod fleet;
mod installing;
mod lockfile;
mod migration;
mod project;
mod rollout;
mod rotation;
mod run;
mod stepping;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use time::OffsetDateTime;

use crate::adopt::{ImportOptions, import_into};
use crate::error::{ErrorKind, ProjectError, lines};
use crate::keyset::Request;
use crate::ops::{
    self, ApplyOptions, Context, Plan, ProbeReport, Progress, Revocation, Rotation, Status,
};
use crate::output::{Output, Pki};
use crate::scan::{Index, Inputs};
use crate::secret::Secret;
use crate::signer::{Pkcs11, Vault};
use crate::spec::{Recipients, Spec, Wanted};
use crate::state::{Checkpoint, Stamp};
use crate::store::{AgeIdentity, Store};
use crate::tls::Probe;
use crate::x509::{Certificate, KeyProvider, PublicKey, TrustBundle};
use run::Run;

pub use fleet::Fleet;
pub use project::{OnDisk, Project};
pub use stepping::{NextAction, Wait, WaitsFor};

/// The whole life of a [`Spec`]'s PKI on any [`Store`]: issuing, renewal, import, revocation and
/// guarded rotation. It reads and writes no file of its own, and hands Secrets and files back as
/// values.
///
/// Each call reads the store afresh, so several engines may share one. A call that is refused
/// changes nothing. One that is cut short loses no CA, and calling it again finishes the job.
/// An engine refuses a store that is older than one it has seen. Keep its [`Checkpoint`], so that
/// the next engine does too.
///
/// **Calls block**, some for seconds. In asynchronous code, make them in `spawn_blocking`.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, Layout, MemoryStore, Revocation, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::new(Layout::Etcd, "demo".parse()?)
///     .member("a".parse()?, ["192.0.2.1".parse()?])
///     .client("backup".parse()?);
/// let engine = Engine::new(&spec, MemoryStore::new())?;
///
/// let first = engine.apply(&ApplyOptions::default(), now)?;
/// assert!(first.secrets().iter().any(|secret| secret.name() == "demo-backup-client"));
/// assert!(engine.apply(&ApplyOptions::default(), now)?.plan().steps().is_empty());
///
/// engine.revoke(&Revocation::new("backup"), now)?;
/// assert_eq!(engine.status(now)?.keysets()[0].revoked(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Engine<D = InMemory> {
    pub(crate) spec: Arc<Spec>,
    pub(crate) wanted: Wanted,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) delivery: D,
    pub(crate) observer: Box<dyn Fn(Progress) + Send + Sync>,
    pub(crate) lock_timeout: Option<Duration>,
    pub(crate) identity: Option<AgeIdentity>,
    /// The store that this one was copied from, where no address leads to it.
    pub(crate) original: Option<Arc<dyn Store>>,
    pub(crate) recipients: Recipients,
    /// A project has `pki.lock` in its place.
    pub(crate) seen: Mutex<Checkpoint>,
}

/// Where an [`Engine`] puts its outputs: [`InMemory`], or [`OnDisk`] for a
/// [`Project`](crate::Project). No other type can implement it.
#[expect(private_bounds, reason = "it seals the trait")]
pub trait Delivery: HasFolder + Sync {
    /// What a change returns.
    type Outcome: From<Outcome>;
}

pub(crate) trait HasFolder {
    fn folder(&self) -> Option<&OnDisk>;
}

/// Hands the outputs back as values, in an [`Outcome`].
#[derive(Debug)]
#[non_exhaustive]
pub struct InMemory;

impl Delivery for InMemory {
    type Outcome = Outcome;
}

impl HasFolder for InMemory {
    fn folder(&self) -> Option<&OnDisk> {
        None
    }
}

impl Engine {
    /// Checks the spec. Its `store` and `out` are not used, and the store is not read yet.
    pub fn new(spec: &Spec, store: impl Store + 'static) -> Result<Self, ProjectError> {
        Ok(Self::from_parts(
            spec.clone(),
            spec.wanted()?,
            Arc::new(store),
            InMemory,
        ))
    }

    /// The newest state of the store that this engine has seen. Save it after each call, also one
    /// that failed, and give it to the next engine on that store.
    pub fn checkpoint(&self) -> Checkpoint {
        self.seen().clone()
    }

    /// Has the engine refuse a store that is behind `checkpoint`. The default one refuses none.
    #[must_use]
    pub fn with_checkpoint(self, checkpoint: Checkpoint) -> Self {
        self.seen().advance(checkpoint.0);
        self
    }
}

impl<D: Delivery> Engine<D> {
    pub(crate) fn from_parts(
        spec: Spec,
        wanted: Wanted,
        store: Arc<dyn Store>,
        delivery: D,
    ) -> Self {
        let recipients = spec
            .common
            .encryption
            .iter()
            .flat_map(|each| &each.recipients);
        Self {
            recipients: recipients.cloned().collect(),
            spec: Arc::new(spec),
            wanted,
            store,
            delivery,
            seen: Mutex::default(),
            observer: Box::new(|_| {}),
            lock_timeout: None,
            identity: None,
            original: None,
        }
    }

    pub(crate) fn seen(&self) -> MutexGuard<'_, Checkpoint> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives a keyset the CAs that it trusts beside its own. They take the place of the files under
    /// its `alsoTrust`, which an engine does not read.
    pub fn also_trust(mut self, keyset: &str, cas: &TrustBundle) -> Result<Self, ProjectError> {
        let found = ops::find_keyset(&self.wanted, keyset)?;
        let wanted = &mut self.wanted[found];
        ops::check_anchors(keyset.as_ref(), cas.certificates())?;
        wanted.also_trust.clear();
        wanted.anchors.extend_from_slice(cas.certificates());
        Ok(self)
    }

    /// Sets the passphrase of the PKCS#12 outputs for which the spec states none. An empty one
    /// counts as none.
    #[must_use]
    pub fn output_passphrase(mut self, passphrase: &str) -> Self {
        self.wanted.passphrase = (!passphrase.is_empty()).then(|| passphrase.into());
        self
    }

    /// Has `observer` told of work that takes a while. It is called from several threads.
    #[must_use]
    pub fn on_progress(mut self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Fails with [`Busy`](crate::ErrorKind::Busy) after waiting this long for the store's lock. By default a
    /// call waits until the lock is free.
    #[must_use]
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.lock_timeout = Some(timeout);
        self
    }

    /// Gives the identity that opens an encrypted store. Whatever changes such a store needs it;
    /// [`status`](Self::status), [`plan`](Self::plan) and [`probe`](Self::probe) do not.
    #[must_use]
    pub fn age_identity(mut self, identity: AgeIdentity) -> Self {
        self.identity = Some(identity);
        self
    }

    /// Sets the module and the PIN for the tokens that the spec names under `signer`.
    #[must_use]
    pub fn pkcs11(mut self, access: Pkcs11) -> Self {
        self.wanted.pkcs11 = access;
        self
    }

    /// Sets the server for the `vault://` mounts that the spec names under `signer` and `parent`.
    #[must_use]
    pub fn vault(mut self, server: Vault) -> Self {
        self.wanted.vault = server;
        self
    }

    /// Has `provider` make and keep the keyset's CA keys from now on. The store then holds only
    /// their certificates. A CA that exists keeps its key where it is, until a rotation replaces it.
    pub fn key_provider(
        mut self,
        keyset: &str,
        provider: Arc<dyn KeyProvider>,
    ) -> Result<Self, ProjectError> {
        let keyset = ops::find_keyset(&self.wanted, keyset)?;
        let checked = self.wanted.check_external_key(keyset, self.spec.profile());
        checked?;
        self.wanted[keyset].provider = Some(provider);
        Ok(self)
    }

    /// Gives the store that this one was [migrated](Self::migrate) from, so that the first change
    /// here stops all further work there. An engine finds a folder by itself, and no other store.
    #[must_use]
    pub fn migrated_from(mut self, original: impl Store + 'static) -> Self {
        self.original = Some(Arc::new(original));
        self
    }

    /// What [`apply`](Self::apply) would do at `now`, or how it would fail. Writes nothing.
    pub fn plan(&self, options: &ApplyOptions, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        Ok(self.apply_in(Run::reading(now), options)?.finished()?.plan)
    }

    /// Issues what is missing or due, and nothing else.
    ///
    /// If a CA cannot sign all of that, the rest is done, and the error is
    /// [`Unfinished`](ProjectError::Unfinished).
    pub fn apply(
        &self,
        options: &ApplyOptions,
        now: OffsetDateTime,
    ) -> Result<D::Outcome, ProjectError> {
        Ok(self
            .apply_in(Run::writing(now), options)?
            .finished()?
            .into())
    }

    /// Adopts the leaves among `inputs` that the spec describes, and the CAs that signed them.
    ///
    /// It issues nothing, so that the plan's notices can be acted on before
    /// [`apply`](Self::apply). It never replaces a primary, and a stored leaf only by a newer
    /// one. A project writes no output.
    pub fn import(
        &self,
        inputs: &Inputs,
        options: &ImportOptions,
        now: OffsetDateTime,
    ) -> Result<D::Outcome, ProjectError> {
        let index = Index::new(inputs);
        let import = |cx: &Context<'_>, state| import_into(cx, state, &index, options);
        self.change(Run::new(options.dry_run, now), import)
            .map(Into::into)
    }

    /// Takes one step of a CA rotation, and brings the leaves into line with it.
    ///
    /// Every keyset takes the step or none does. Repeating a step changes nothing. The guards rest
    /// on the rotation's [evidence](Rotation::evidence). Only if it has none are the members dialled.
    pub fn rotate(
        &self,
        rotation: &Rotation,
        now: OffsetDateTime,
    ) -> Result<D::Outcome, ProjectError> {
        self.take_step(rotation, None, now).map(Into::into)
    }

    /// Revokes leaves for good, and reissues on new keys those that the spec still has.
    ///
    /// Renewals share a key, so each certificate of a revoked key goes on the CRL. Nothing else is
    /// issued, and a fault in another keyset does not stop it. A project writes only the outputs
    /// that hold a CRL or a revoked leaf, and leaves one that someone has edited, with a notice.
    pub fn revoke(
        &self,
        revocation: &Revocation,
        now: OffsetDateTime,
    ) -> Result<D::Outcome, ProjectError> {
        let run = Run {
            skips_unreadable: true,
            ..Run::new(revocation.dry_run, now)
        };
        let outcome = self.change(run, |cx, state| ops::revoke::revoke(cx, state, revocation))?;
        Ok(outcome.finished()?.into())
    }

    /// Signs a certificate outside the spec, and records its serial so that it can be revoked.
    /// It is not renewed.
    ///
    /// Take `key` from a request with [`PublicKey::from_csr`]. Returns the leaf, followed by the
    /// CA if that is an intermediate.
    pub fn sign(
        &self,
        keyset: &str,
        request: &Request,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, ProjectError> {
        let run = Run::without_outputs(now);
        self.locked(run, |cx| {
            let sign = |state| ops::sign::sign(cx, state, keyset, request, key);
            let (transaction, (changed, chain)) = self.load(cx, run, sign)?;
            self.deliver(cx, run, transaction, changed)?;
            Ok(chain)
        })
    }

    /// Issues a leaf of the spec that has `key: csr`. The store keeps `key`, and renews the leaf
    /// from it.
    pub fn sign_leaf(
        &self,
        leaf: &str,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<D::Outcome, ProjectError> {
        let sign = |cx: &Context<'_>, state| ops::sign::sign_leaf(cx, state, leaf, key);
        self.change(Run::writing(now), sign).map(Into::into)
    }

    /// Describes the store as of `now`.
    pub fn status(&self, now: OffsetDateTime) -> Result<Status, ProjectError> {
        let run = Run {
            skips_leaf_keys: true,
            ..Run::reading(now)
        };
        self.locked(run, |cx| {
            Ok(self
                .load(cx, run, |state| ops::status::status(cx, &state))?
                .1)
        })
    }

    /// Probes both ports of every member, and compares what they show with the store.
    ///
    /// With the store's keys it also asks for the cluster's membership, and whether each member
    /// enforces the CRL. It needs no store, so the spec alone will do on a machine that only
    /// gathers evidence.
    pub fn probe(&self, probe: &Probe, now: OffsetDateTime) -> Result<ProbeReport, ProjectError> {
        self.read(now, |cx, state| Ok(run::report(cx, state, probe)))
    }

    pub(crate) fn apply_in(
        &self,
        run: Run,
        options: &ApplyOptions,
    ) -> Result<Outcome, ProjectError> {
        options.check(
            self.delivery.folder().is_some(),
            !self.recipients.is_empty(),
        )?;
        let run = Run {
            is_locked: options.locked,
            overrides: options.overrides,
            skips_outputs: options.no_outputs,
            ..run
        };
        self.change(run, |cx, state| ops::apply::apply(cx, state, options))
    }

    /// Probes the members between the step's two halves, unless the rotation brings evidence.
    pub(crate) fn take_step(
        &self,
        rotation: &Rotation,
        expected: Option<&Stamp>,
        now: OffsetDateTime,
    ) -> Result<Outcome, ProjectError> {
        rotation.check()?;
        let mut run = Run::new(rotation.dry_run, now);
        run.overrides.force = rotation.extent.force;
        self.change(run, |cx, state| {
            stepping::check_unchanged(&state, expected)?;
            let pending = ops::rotate::begin(cx, state, rotation)?;
            let ports = pending.ports_to_probe();
            let probed = run::for_guards(cx, pending.state(), &ports, &rotation.probe);
            pending.finish(&probed)
        })
    }
}

impl<D> fmt::Debug for Engine<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("spec", &self.spec)
            .finish_non_exhaustive()
    }
}

/// What an [`Engine`](crate::Engine) did, and the PKI as it now stands.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// let outcome = engine.apply(&ApplyOptions::default(), now)?;
///
/// assert!(outcome.plan().is_applied());
/// assert!(outcome.secrets().iter().any(|secret| secret.name() == "demo-a-peer"));
/// let key = outcome.outputs().iter().find(|file| file.path() == "members/a/peer.key");
/// assert!(key.is_some_and(|file| file.is_private()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Outcome {
    pub(crate) plan: Plan,
    pub(crate) pki: Option<Pki>,
}

impl Outcome {
    /// The changes, their reasons, and what to do next.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Every keyset, identity and output. `None` after a dry run, which makes nothing.
    pub fn pki(&self) -> Option<&Pki> {
        self.pki.as_ref()
    }

    /// The store and the commit that the Secrets and files come from. Keep it with whatever you
    /// deliver, so that older content never replaces newer. `None` after a dry run.
    pub fn stamp(&self) -> Option<Stamp> {
        self.pki()?.stamp()
    }

    /// Every Secret, whether it changed or not. There are none after a dry run, or from a project.
    pub fn secrets(&self) -> &[Secret] {
        self.pki().map_or(&[], Pki::secrets)
    }

    /// Every file, whether it changed or not. There are none after a dry run, or from a project.
    pub fn outputs(&self) -> &[Output] {
        self.pki().map_or(&[], Pki::outputs)
    }
}

impl Outcome {
    /// An operation that fell short is an error, which holds the outcome.
    pub(crate) fn finished(self) -> Result<Self, ProjectError> {
        if self.plan.is_ok() {
            return Ok(self);
        }
        let causes = Vec::from_iter(
            self.plan
                .notices()
                .iter()
                .filter(|notice| notice.is_shortfall()),
        );
        let remedies = causes
            .iter()
            .map(|notice| &notice.advice)
            .chain(self.plan.next());
        let remedies = Vec::from_iter(remedies.filter_map(|advice| advice.remedy.clone()));
        let error = ErrorKind::Unfinished
            .error(format_args!("the job cannot be finished:{}", lines(causes)));
        Err(error.suggest(remedies).with_work(self))
    }
}

impl ProjectError {
    /// What an [unfinished](Self::Unfinished) call did get done, or a rotation that
    /// [awaits a certificate](ErrorKind::AwaitsCertificate). Its outputs are safe to deliver.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.work()
    }
}

impl From<Outcome> for Plan {
    fn from(outcome: Outcome) -> Self {
        outcome.plan
    }
}
