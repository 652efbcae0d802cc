use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use time::{Duration, OffsetDateTime};

use super::frontend::{Frontend, commit};
use super::links::Places;
use super::lockfile::{LockFile, Owner};
use super::runner::{Run, Runner};
use crate::input::Inputs;
use crate::keyset::Request;
use crate::layout::Spec;
use crate::ops::rollout::{self, Delivery};
use crate::ops::{
    self, ApplyOptions, Changed, Context, ImportOptions, OutputScope, PkiError, ProbeReport,
    ProjectError, Revocation, Rotation,
};
use crate::output::{FolderChanges, check_folder, use_keys_in_outputs};
use crate::plan::{Action, Advice, Note, Plan, Progress, Reason, Status, Target};
use crate::spec::{Fault, SpecError, StoreAddress};
use crate::state::{Checkout, Pins};
use crate::store::{
    Access, AgeIdentity, FolderStore, Interrupted, RemoteStore, SAVED, Store, Transaction, disk,
};
use crate::text;
use crate::tls::Probe;
use crate::token::Pkcs11;
use crate::verify::Report;
use crate::x509::{Certificate, KeyProvider, PublicKey};

/// A `pki.yaml` with its `pki.lock`, its store and its outputs.
///
/// It does what an [`Engine`](crate::Engine) does, and also refuses a store that is behind
/// `pki.lock` and writes the outputs to `out`. Each call reads the store afresh, so several processes may
/// share one. A store in S3 or Kubernetes is reached by the process's environment.
///
/// ```
/// use etcd_pki::{ApplyOptions, Project, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let folder = tempfile::tempdir()?;
/// Project::init(folder.path().join("pki.yaml"), &spec)?;
///
/// let project = Project::open(folder.path().join("pki.yaml"))?;
/// project.apply(&ApplyOptions::default(), now)?;
/// assert!(folder.path().join("out/members/a/peer.crt").is_file());
/// assert!(project.verify(now, time::Duration::days(30))?.is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Project {
    runner: Runner,
    out: PathBuf,
    pub(super) lock_file: PathBuf,
    owner: Owner,
}

impl Project {
    /// Writes `spec` to `path` as a commented `pki.yaml`, never over an existing file.
    pub fn init(path: impl AsRef<Path>, spec: &Spec) -> Result<(), ProjectError> {
        let path = path.as_ref();
        spec.wanted().map_err(PkiError::from)?;
        disk::create_new(path, spec.to_yaml().as_bytes()).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists if path.symlink_metadata().is_ok() => {
                ProjectError::SpecExists { path: path.into() }
            }
            _ => ProjectError::write(path, error),
        })
    }

    /// Reads and checks the spec at `path`, and the `alsoTrust` files that it names.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ProjectError> {
        let path = path.as_ref();
        let bytes = text::read_file(path).map_err(|source| match source.kind() {
            ErrorKind::NotFound => ProjectError::NoSpec { path: path.into() },
            _ => ProjectError::read(path, source),
        })?;
        let invalid = |cause: SpecError| ProjectError::Spec {
            path: path.into(),
            cause,
        };
        let spec = Spec::read(&bytes).map_err(invalid)?;
        let mut wanted = spec.wanted().map_err(invalid)?;

        let folder = path.parent().unwrap_or(Path::new(""));
        let (out, lock_file) = (folder.join(&spec.out), folder.join("pki.lock"));
        let store_folder = match &spec.store {
            StoreAddress::Folder(store) => Some(folder.join(store)),
            _ => None,
        };
        let places = Places {
            spec: path,
            lock_file: &lock_file,
            store: store_folder.as_deref(),
            out: &out,
        };
        if places.overlap() {
            return Err(invalid(SpecError::new(spec.folders_line, Fault::Folders)));
        }
        places.check_links()?;

        for keyset in &mut wanted.keysets {
            for file in std::mem::take(&mut keyset.also_trust) {
                keyset.anchors.extend(read_anchors(&folder.join(file))?);
            }
        }
        let owner = Owner {
            file: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            name: spec.name.clone(),
        };
        let store: Arc<dyn Store> = match store_folder {
            Some(store) => Arc::new(FolderStore::new(store)),
            None => Arc::new(RemoteStore::new(spec.store.clone(), Some(folder))),
        };
        let runner = Runner::new(spec, wanted, store);
        Ok(Self {
            runner,
            out,
            lock_file,
            owner,
        })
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
    pub fn lock_timeout(mut self, timeout: std::time::Duration) -> Self {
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

    /// As [`Engine::key_provider`](crate::Engine::key_provider).
    pub fn key_provider(
        mut self,
        keyset: &str,
        provider: Arc<dyn KeyProvider>,
    ) -> Result<Self, ProjectError> {
        self.runner.set_key_provider(keyset, provider)?;
        Ok(self)
    }

    /// What [`apply`](Self::apply) would do at `now`, or how it would fail. Writes nothing.
    pub fn plan(&self, options: &ApplyOptions, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        Frontend::apply(self, Run::reading(now), options)
    }

    /// Brings the store, `pki.lock` and the outputs into line with the spec.
    pub fn apply(&self, options: &ApplyOptions, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        Frontend::apply(self, Run::writing(now), options)
    }

    /// As [`Engine::import`](crate::Engine::import). It writes the store and `pki.lock`, and no output.
    pub fn import(
        &self,
        inputs: &Inputs,
        options: &ImportOptions,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        Frontend::import(self, inputs, options, now)
    }

    /// As [`Engine::rotate`](crate::Engine::rotate), and writes the outputs.
    pub fn rotate(&self, rotation: &Rotation, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        Frontend::rotate(self, rotation, now)
    }

    /// As [`Engine::revoke`](crate::Engine::revoke), and writes the outputs that hold a CRL or a
    /// revoked leaf. One that someone has edited is left alone, with a notice.
    pub fn revoke(
        &self,
        revocation: &Revocation,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        Frontend::revoke(self, revocation, now)
    }

    /// As [`Engine::sign`](crate::Engine::sign).
    pub fn sign(
        &self,
        keyset: &str,
        request: &Request,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Vec<Certificate>, ProjectError> {
        Frontend::sign(self, keyset, request, key, now)
    }

    /// As [`Engine::sign_leaf`](crate::Engine::sign_leaf), and writes the outputs.
    pub fn sign_leaf(
        &self,
        leaf: &str,
        key: &PublicKey,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        Frontend::sign_leaf(self, leaf, key, now)
    }

    /// Describes the store as of `now`. A store that is behind `pki.lock` is refused.
    pub fn status(&self, now: OffsetDateTime) -> Result<Status, ProjectError> {
        Frontend::status(self, now)
    }

    /// As [`Engine::probe`](crate::Engine::probe). It needs no store, so the spec alone will do on
    /// a machine that only gathers evidence.
    pub fn probe(&self, probe: &Probe, now: OffsetDateTime) -> Result<ProbeReport, ProjectError> {
        Frontend::probe(self, probe, now)
    }

    /// Judges the outputs as they are on disk. Certificates that end within `expiry_window` get a
    /// warning.
    pub fn verify(
        &self,
        now: OffsetDateTime,
        expiry_window: Duration,
    ) -> Result<Report, ProjectError> {
        self.runner.locked(Access::Read, || {
            let report = check_folder(&self.out, &self.runner.wanted, now, expiry_window)?;
            Ok(report.cluster(self.runner.spec.name.as_str()))
        })
    }

    /// The folder of the outputs.
    pub fn out(&self) -> &Path {
        &self.out
    }

    /// Returns whether `pki.lock` is to be written.
    fn describe_lock(&self, cx: &Context<'_>, changed: &mut Changed) -> bool {
        if changed.pins == *cx.pins && changed.pending.new_cas().is_empty() {
            return false;
        }
        if cx.is_locked {
            changed.plan.note(Note::LockLeft);
            return false;
        }
        let reason = if cx.pins.is_empty() {
            Reason::Missing
        } else {
            Reason::Outdated
        };
        changed.plan.step(
            Action::Write,
            Target::File(self.lock_file.clone()),
            vec![reason],
        );
        true
    }

    fn advise(&self, cx: &Context<'_>, files: &FolderChanges<'_>, changed: &mut Changed) {
        let delivery = Delivery {
            folder: Some(&self.out),
            written: &|output| files.written(output).map(|path| path.display().to_string()),
            replaces_any: files.replaces_any(),
        };
        rollout::advise(cx, changed, &delivery);
        if files.foreign().next().is_some() {
            let saved = self.runner.store.location(SAVED);
            let text = format!("the overwritten files are kept in {}", saved.display());
            changed.plan.next.insert(0, Advice::new(text, None));
        }
    }
}

impl Frontend for Project {
    type Outcome = Plan;

    fn runner(&self) -> &Runner {
        &self.runner
    }

    fn lock_file(&self) -> Result<(Pins, Option<Checkout>), ProjectError> {
        let lock = LockFile::read(&self.lock_file)?;
        lock.check_owner(&self.lock_file, &self.owner)?;
        let checkout = Checkout {
            name: lock.spec.map(|owner| owner.name),
            store: lock.store,
        };
        Ok((lock.keysets, Some(checkout)))
    }

    /// The order of writing is the store, `pki.lock`, the outputs. Whichever of them a crash leaves
    /// unwritten follows from those before it, so the next run has only to catch up.
    fn deliver(
        &self,
        cx: &Context<'_>,
        run: Run,
        transaction: Transaction<'_>,
        mut changed: Changed,
    ) -> Result<Plan, Interrupted> {
        if run.skips_outputs {
            changed.scope = OutputScope::None;
        } else if cx.is_preview {
            use_keys_in_outputs(&self.out, cx.wanted, &mut changed);
        }
        let files = FolderChanges::find(&self.out, cx.wanted, &mut changed)?;
        transaction.describe(&changed.state, cx.overrides, &mut changed.plan)?;
        let writes_lock = self.describe_lock(cx, &mut changed);
        files.describe(&mut changed.plan);
        if run.skips_outputs {
            rollout::advise_without_folder(cx, &mut changed);
        } else {
            self.advise(cx, &files, &mut changed);
        }
        self.runner
            .replace_originals(cx, &changed.state, &mut changed.plan)?;
        if cx.is_preview {
            return Ok(changed.plan);
        }

        for (output, bytes) in files.foreign() {
            transaction.save(output, bytes)?;
        }
        commit(
            transaction,
            &mut changed.state,
            changed.trust_changes,
            || {
                let seen_before = cx.checkout.and_then(|checkout| checkout.store.clone());
                let seen = changed.seen.or(seen_before.clone());
                let has_seen_more =
                    seen != seen_before && !cx.is_locked && !changed.pins.is_empty();
                if writes_lock || has_seen_more {
                    match LockFile::write(&self.lock_file, &self.owner, seen, changed.pins) {
                        // An edit of the spec must not depend on a lock file that can be written.
                        Err(ProjectError::Write { source, .. })
                            if !writes_lock && is_read_only(&source) => {}
                        written => written?,
                    }
                }
                match changed.scope {
                    OutputScope::None => Ok(()),
                    _ => files.make(cx.observer),
                }
            },
        )?;
        Ok(changed.plan)
    }

    fn plan_of(plan: &Plan) -> &Plan {
        plan
    }
}

impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Project")
            .field("spec", &self.runner.spec)
            .finish_non_exhaustive()
    }
}

/// A single file that is mounted into a container is busy, and cannot be replaced.
fn is_read_only(error: &std::io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy
    )
}

fn read_anchors(path: &Path) -> Result<Vec<Certificate>, ProjectError> {
    let bytes = text::read_file(path).map_err(|source| ProjectError::read(path, source))?;
    let anchors = Certificate::parse_all(&bytes).map_err(|error| ProjectError::Anchor {
        path: path.into(),
        reason: error.to_string(),
    })?;
    ops::check_anchors(path, &anchors)?;
    Ok(anchors)
}
