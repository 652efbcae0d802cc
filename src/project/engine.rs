use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use time::OffsetDateTime;

use super::frontend::{Frontend, commit};
use super::outcome::Outcome;
use super::runner::{Run, Runner};
use crate::input::Inputs;
use crate::keyset::Request;
use crate::layout::Spec;
use crate::ops::{
    self, ApplyOptions, Changed, Context, ImportOptions, PkiError, ProbeReport, ProjectError,
    Revocation, Rotation, rollout,
};
use crate::output::{Pki, Rendered};
use crate::plan::{Plan, Progress, Status};
use crate::state::{Checkout, Pins};
use crate::store::{AgeIdentity, Interrupted, Store, Transaction};
use crate::tls::Probe;
use crate::token::Pkcs11;
use crate::x509::{Certificate, KeyProvider, PublicKey, TrustBundle};

/// The whole life of a [`Spec`]'s PKI on any [`Store`]: issuing, renewal, import, revocation and
/// guarded rotation. It reads and writes no file of its own, and hands Secrets and files back as
/// values.
///
/// Each call reads the store afresh, so several engines may share one. A call that is refused
/// changes nothing. One that is cut short loses no CA, and calling it again finishes the job.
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
pub struct Engine {
    runner: Runner,
}

impl Engine {
    /// Checks the spec. Its `store` and `out` are not used, and the store is not read yet.
    pub fn new(spec: &Spec, store: impl Store + 'static) -> Result<Self, ProjectError> {
        let wanted = spec.wanted().map_err(PkiError::from)?;
        Ok(Self {
            runner: Runner::new(spec.clone(), wanted, Arc::new(store)),
        })
    }

    /// Gives a keyset the CAs that it trusts beside its own. They take the place of the files under
    /// its `alsoTrust`, which an engine does not read.
    pub fn also_trust(mut self, keyset: &str, cas: &TrustBundle) -> Result<Self, ProjectError> {
        let found = ops::find_keyset(&self.runner.wanted, keyset)?;
        let wanted = &mut self.runner.wanted[found];
        ops::check_anchors(keyset.as_ref(), cas.certificates())?;
        wanted.also_trust.clear();
        wanted.anchors = cas.certificates().to_vec();
        Ok(self)
    }

    /// Sets the passphrase of the PKCS#12 outputs for which the spec states none. An empty one
    /// counts as none.
    #[must_use]
    pub fn output_passphrase(mut self, passphrase: &str) -> Self {
        self.runner.wanted.passphrase = (!passphrase.is_empty()).then(|| passphrase.into());
        self
    }

    /// Has `observer` told of work that takes a while. It is called from several threads.
    #[must_use]
    pub fn on_progress(mut self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.runner.observer = Box::new(observer);
        self
    }

    /// Fails with [`ProjectError::Busy`] after waiting this long for the store's lock. By default a
    /// call waits until the lock is free.
    #[must_use]
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.runner.lock_timeout = Some(timeout);
        self
    }

    /// Gives the identity that opens an encrypted store. Whatever changes such a store needs it;
    /// [`status`](Self::status), [`plan`](Self::plan) and [`probe`](Self::probe) do not.
    #[must_use]
    pub fn age_identity(mut self, identity: AgeIdentity) -> Self {
        self.runner.identity = Some(identity);
        self
    }

    /// Sets the module and the PIN for the tokens that the spec names under `signer`.
    #[must_use]
    pub fn pkcs11(mut self, access: Pkcs11) -> Self {
        self.runner.wanted.pkcs11 = access;
        self
    }

    /// Has `provider` make and keep the keyset's CA keys from now on. The store then holds only
    /// their certificates. A CA that exists keeps its key where it is, until a rotation replaces it.
    pub fn key_provider(
        mut self,
        keyset: &str,
        provider: Arc<dyn KeyProvider>,
    ) -> Result<Self, ProjectError> {
        self.runner.set_key_provider(keyset, provider)?;
        Ok(self)
    }

    /// Gives the store that this one was [migrated](Self::migrate) from, so that the first change
    /// here stops all further work there. An engine finds a folder by itself, and no other store.
    #[must_use]
    pub fn migrated_from(mut self, original: impl Store + 'static) -> Self {
        self.runner.original = Some(Arc::new(original));
        self
    }

    /// What [`apply`](Self::apply) would do at `now`, or how it would fail. Writes nothing.
    pub fn plan(&self, options: &ApplyOptions, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        Ok(Frontend::apply(self, Run::reading(now), options)?.plan)
    }

    /// Issues what is missing or due, and nothing else.
    pub fn apply(
        &self,
        options: &ApplyOptions,
        now: OffsetDateTime,
    ) -> Result<Outcome, ProjectError> {
        Frontend::apply(self, Run::writing(now), options)
    }

    /// Adopts the leaves among `inputs` that the spec describes, and the CAs that signed them.
    ///
    /// It issues nothing, so that the plan's notices can be acted on before
    /// [`apply`](Self::apply). It never replaces a primary or a stored leaf.
    pub fn import(
        &self,
        inputs: &Inputs,
        options: &ImportOptions,
        now: OffsetDateTime,
    ) -> Result<Outcome, ProjectError> {
        Frontend::import(self, inputs, options, now)
    }

    /// Takes one step of a CA rotation, and brings the leaves into line with it.
    ///
    /// Every keyset takes the step or none does. Repeating a step changes nothing. The guards rest
    /// on the rotation's [evidence](Rotation::evidence). Only if it has none are the members dialled.
    pub fn rotate(
        &self,
        rotation: &Rotation,
        now: OffsetDateTime,
    ) -> Result<Outcome, ProjectError> {
        Frontend::rotate(self, rotation, now)
    }

    /// Revokes leaves for good, and reissues on new keys those that the spec still has.
    ///
    /// Renewals share a key, so each certificate of a revoked key goes on the CRL. Nothing else is
    /// issued, and a fault in another keyset does not stop it.
    pub fn revoke(
        &self,
        revocation: &Revocation,
        now: OffsetDateTime,
    ) -> Result<Outcome, ProjectError> {
        Frontend::revoke(self, revocation, now)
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
        Frontend::sign(self, keyset, request, key, now)
    }

    /// Issues a leaf of the spec that has `key: csr`. The store keeps `key`, and renews the leaf
    /// from it.
    pub fn sign_leaf(
        &self,
        leaf: &str,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Outcome, ProjectError> {
        Frontend::sign_leaf(self, leaf, key, now)
    }

    /// Describes the store as of `now`.
    pub fn status(&self, now: OffsetDateTime) -> Result<Status, ProjectError> {
        Frontend::status(self, now)
    }

    /// Probes both ports of every member, and compares what they show with the store.
    ///
    /// With the store's keys it also asks for the cluster's membership, and whether each member
    /// enforces the CRL.
    pub fn probe(&self, probe: &Probe, now: OffsetDateTime) -> Result<ProbeReport, ProjectError> {
        Frontend::probe(self, probe, now)
    }
}

impl Frontend for Engine {
    type Outcome = Outcome;

    fn runner(&self) -> &Runner {
        &self.runner
    }

    fn lock_file(&self) -> Result<(Pins, Option<Checkout>), ProjectError> {
        Ok((Pins::new(), None))
    }

    fn deliver(
        &self,
        cx: &Context<'_>,
        _: Run,
        transaction: Transaction<'_>,
        mut changed: Changed,
    ) -> Result<Outcome, Interrupted> {
        rollout::advise_without_folder(cx, &mut changed);
        transaction.describe(&changed.state, cx.overrides, &mut changed.plan)?;
        let (mut state, mut plan) = (changed.state, changed.plan);
        // An output that cannot be made, such as a Secret that is too large, stores nothing.
        let rendered = (!cx.is_preview)
            .then(|| Rendered::new(cx.wanted, &state))
            .transpose()?;
        self.runner.replace_originals(cx, &state, &mut plan)?;
        let Some(rendered) = rendered else {
            return Ok(Outcome { plan, pki: None });
        };
        commit(transaction, &mut state, changed.trust_changes, || Ok(()))?;
        let pki = Some(Pki::new(state, rendered, &plan));
        Ok(Outcome { plan, pki })
    }

    fn plan_of(outcome: &Outcome) -> &Plan {
        outcome.plan()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("spec", &self.runner.spec)
            .finish_non_exhaustive()
    }
}
