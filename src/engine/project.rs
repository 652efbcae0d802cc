//! An engine with a folder: `pki.yaml`, `pki.lock` and `out`.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::OnceLock;
use std::{fs, io};

use time::{Duration, OffsetDateTime};

use super::lockfile::{LockFile, Owner};
use super::run::Run;
use super::{Delivery, Engine, HasFolder};
use crate::error::{ErrorKind, ProjectError, Remedy, shown};
use crate::notice::{Advice, NoticeKind};
use crate::ops::{
    self, Action, Changed, Context, DeliveredOutputs, OutputScope, Plan, Reason, Target, next_step,
};
use crate::output::{FolderChanges, check_folder, use_keys_in_outputs};
use crate::report::Report;
use crate::spec::{Content, Shape, Wanted};
use crate::spec::{Spec, SpecError, StoreAddress};
use crate::state::{Checkout, Pins, SeenStore};
use crate::store::KeyFiles;
use crate::store::{Access, FolderStore, RemoteStore, SAVED, Store, disk};
use crate::text;
use crate::value::EtcdVersion;
use crate::x509::Certificate;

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
pub type Project = Engine<OnDisk>;

/// Writes the outputs to the spec's `out`, and keeps `pki.lock`. A change returns its [`Plan`].
#[derive(Debug)]
pub struct OnDisk {
    out: PathBuf,
    pub(crate) lock_file: PathBuf,
    owner: Owner,
    key_files: OnceLock<KeyFiles>,
}

impl Delivery for OnDisk {
    type Outcome = Plan;
}

impl HasFolder for OnDisk {
    fn folder(&self) -> Option<&OnDisk> {
        Some(self)
    }
}

impl Project {
    /// Writes `spec` to `path` as a commented `pki.yaml`, never over an existing file.
    pub fn init(path: impl AsRef<Path>, spec: &Spec) -> Result<(), ProjectError> {
        let path = path.as_ref();
        spec.wanted()?;
        disk::create_new(path, spec.to_yaml().as_bytes()).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists if path.symlink_metadata().is_ok() => spec_exists(path),
            _ => ProjectError::write(path, error),
        })
    }

    /// Reads and checks the spec at `path`, and the `alsoTrust` files that it names.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ProjectError> {
        let path = path.as_ref();
        let bytes = text::read_file(path).map_err(|source| match source.kind() {
            io::ErrorKind::NotFound => {
                let message = format!(
                    "{}: no such spec; write one, or say where it is",
                    shown(path)
                );
                ErrorKind::Spec
                    .error(message)
                    .suggest([Remedy::Init, Remedy::NameSpec])
            }
            _ => ProjectError::read(path, source),
        })?;
        Self::of_spec(
            path,
            Spec::read(&bytes).map_err(|cause| invalid_spec(path, cause))?,
        )
    }

    /// The project that `spec` makes if it lies at `path`.
    pub(super) fn of_spec(path: &Path, spec: Spec) -> Result<Self, ProjectError> {
        let invalid = |cause| invalid_spec(path, cause);
        let mut wanted = spec.wanted().map_err(invalid)?;

        let folder = path.parent().unwrap_or(Path::new(""));
        let (out, lock_file) = (
            folder.join(spec.common.out_or_default()),
            folder.join("pki.lock"),
        );
        let store_folder = match &spec.common.store {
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
            return Err(invalid(SpecError::new("`store` and `out` must be separate folders, neither inside the other, and neither holding the spec").at(spec.folders_line)));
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
            None => Arc::new(RemoteStore::new(spec.common.store.clone(), Some(folder))),
        };
        let delivery = OnDisk {
            key_files: OnceLock::new(),
            out,
            lock_file,
            owner,
        };
        Ok(Self::from_parts(spec, wanted, store, delivery))
    }

    /// Judges the outputs as they are on disk. Certificates that end within `expiry_window` get a
    /// warning. `None` gives [the default](crate::Verifier::expiry_window).
    pub fn verify(
        &self,
        now: OffsetDateTime,
        expiry_window: impl Into<Option<Duration>>,
    ) -> Result<Report, ProjectError> {
        self.verify_as(EtcdVersion::default(), now, expiry_window)
    }

    /// The same, as this release of etcd would.
    pub fn verify_as(
        &self,
        version: EtcdVersion,
        now: OffsetDateTime,
        expiry_window: impl Into<Option<Duration>>,
    ) -> Result<Report, ProjectError> {
        let _lock = self.lock(&*self.store, Access::Read, &*self.observer)?;
        let report = check_folder(self.out(), &self.wanted, now, expiry_window.into(), version)?;
        Ok(report.cluster(self.spec.name.as_str()))
    }

    /// The folder of the outputs.
    pub fn out(&self) -> &Path {
        &self.delivery.out
    }
}

impl OnDisk {
    pub(crate) fn key_files(&self, wanted: &Wanted) -> &KeyFiles {
        self.key_files.get_or_init(|| {
            let files = wanted
                .outputs
                .iter()
                .filter_map(|output| match &output.shape {
                    Shape::File(payload) => match payload.parts[..] {
                        [Content::Key(leaf)] => {
                            Some((wanted[leaf].id.clone(), self.out.join(&output.path)))
                        }
                        _ => None,
                    },
                    _ => None,
                });
            files.collect()
        })
    }

    pub(crate) fn read_lock_file(&self) -> Result<(Pins, Checkout), ProjectError> {
        let lock = LockFile::read(&self.lock_file)?;
        lock.check_owner(&self.lock_file, &self.owner)?;
        let checkout = Checkout {
            name: lock.spec.map(|owner| owner.name),
            store: lock.store,
        };
        Ok((lock.keysets, checkout))
    }

    /// Adds `pki.lock` and the outputs to the plan. Returns the changes to `out`, and whether
    /// `pki.lock` must be written.
    pub(crate) fn describe<'a>(
        &'a self,
        cx: &Context<'a>,
        run: Run,
        changed: &mut Changed,
    ) -> Result<(FolderChanges<'a>, bool), ProjectError> {
        if run.skips_outputs {
            changed.scope = OutputScope::None;
        } else if cx.is_preview {
            use_keys_in_outputs(&self.out, cx.wanted, changed);
        }
        let files = FolderChanges::find(&self.out, cx.wanted, changed)?;

        let is_behind = changed.pins != *cx.pins || !changed.pending.new_cas().is_empty();
        if is_behind && cx.is_locked {
            let text = "the store is ahead of pki.lock, which a locked run leaves alone. Apply without the lock, and commit the file";
            changed
                .plan
                .note(NoticeKind::LockLeft, text)
                .suggest(Remedy::Apply);
        } else if is_behind {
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
        }

        files.describe(&mut changed.plan);
        if !run.skips_outputs {
            let delivered = DeliveredOutputs {
                folder: Some(&self.out),
                written: &|output| files.written(output).map(|path| path.display().to_string()),
                replaces_any: files.replaces_any(),
            };
            next_step::advise_rollout(cx, changed, &delivered);
        }
        if files.foreign().next().is_some() {
            let saved = cx.locations.of_store().join(SAVED);
            let text = format!("the overwritten files are kept in {}", saved.display());
            changed.plan.next.insert(0, Advice::new(text, None));
        }
        Ok((files, is_behind && !cx.is_locked))
    }

    /// Writes `pki.lock` if it must be written, or if this checkout has seen more edits of the spec.
    pub(crate) fn write_lock_file(
        &self,
        cx: &Context<'_>,
        pins: Pins,
        seen: Option<SeenStore>,
        is_needed: bool,
    ) -> Result<(), ProjectError> {
        let seen_before = cx.checkout.and_then(|checkout| checkout.store.clone());
        let seen = seen.or(seen_before.clone());
        if !is_needed && (seen == seen_before || cx.is_locked || pins.is_empty()) {
            return Ok(());
        }
        match LockFile::write(&self.lock_file, &self.owner, seen, pins) {
            // An edit of the spec must not depend on a lock file that can be written.
            Err(error) if !is_needed && error.cause_as().is_some_and(is_read_only) => Ok(()),
            written => written,
        }
    }
}

pub(super) fn spec_exists(path: &Path) -> ProjectError {
    let message = format!(
        "{} exists and is left as it is; edit it, or choose another path",
        shown(path)
    );
    ErrorKind::Spec.error(message).suggest([Remedy::NameSpec])
}

fn invalid_spec(path: &Path, cause: SpecError) -> ProjectError {
    let message = format!("{}: {cause}", shown(path));
    ErrorKind::Spec
        .error(message)
        .suggest(cause.remedies())
        .caused_by(cause)
}

/// A single file that is mounted into a container is busy, and cannot be replaced.
fn is_read_only(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::PermissionDenied
            | io::ErrorKind::ReadOnlyFilesystem
            | io::ErrorKind::ResourceBusy
    )
}

fn read_anchors(path: &Path) -> Result<Vec<Certificate>, ProjectError> {
    let bytes = text::read_file(path).map_err(|source| ProjectError::read(path, source))?;
    let anchors = Certificate::parse_all(&bytes).map_err(|error| {
        ErrorKind::Spec.error(format_args!("{} (alsoTrust): {error}", shown(path)))
    })?;
    ops::check_anchors(path, &anchors)?;
    Ok(anchors)
}

// Keeps the spec, `pki.lock`, the store and `out` apart, wherever links lead.
//
// `out` gets deployed, so the store must not be in it. git ignores both, so the spec and
// `pki.lock` must be in neither.

/// More links in a row than any system follows.
const LINKS: usize = 40;

pub(crate) struct Places<'a> {
    pub(crate) spec: &'a Path,
    pub(crate) lock_file: &'a Path,
    /// `None` if it is not a folder.
    pub(crate) store: Option<&'a Path>,
    pub(crate) out: &'a Path,
}

impl Places<'_> {
    /// Whether the paths overlap as they are written.
    pub(crate) fn overlap(&self) -> bool {
        let [spec, out] = [self.spec, self.out].map(|path| resolve(path, 0));
        let clashes = |store: PathBuf| {
            spec.starts_with(&store) || out.starts_with(&store) || store.starts_with(&out)
        };
        spec.starts_with(&out) || self.store.map(|path| resolve(path, 0)).is_some_and(clashes)
    }

    /// Refuses links that make them overlap.
    pub(crate) fn check_links(&self) -> Result<(), ProjectError> {
        let spec = real_path(self.spec);
        let spec_folder = real_path(self.spec.parent().unwrap_or(self.spec));
        let refuse = |link: &Path, danger: &'static str| {
            Err(ErrorKind::Spec.error(format_args!(
                "{} leads by a link to {}, which {danger}; remove the link, or point it elsewhere",
                shown(link),
                shown(&real_path(link))
            )))
        };
        let holds_spec =
            |folder: &Path| spec.starts_with(folder) || spec_folder.starts_with(folder);

        // If both overlap, the one that is itself a link is blamed.
        let mut folders = vec![(self.out, self.store)];
        folders.extend(self.store.map(|store| (store, Some(self.out))));
        folders.sort_by_key(|(folder, _)| !folder.is_symlink());
        for &(folder, other) in &folders {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let links = entries
                .map(|entry| entry.path())
                .filter(|path| path.is_symlink());
            for path in std::iter::once(folder.to_owned()).chain(links) {
                let target = real_path(&path);
                if holds_spec(&target) {
                    return refuse(
                        &path,
                        "holds the spec, so git would ignore the spec or see the keys",
                    );
                }
                if other.is_some_and(|other| are_nested(&target, other)) {
                    return refuse(&path, "would put the store's CA keys among the outputs");
                }
            }
        }
        for file in [self.spec, self.lock_file]
            .into_iter()
            .filter(|file| file.is_symlink())
        {
            let target = real_path(file);
            if folders
                .iter()
                .any(|(folder, _)| target.starts_with(real_path(folder)))
            {
                return refuse(file, "git ignores");
            }
        }
        Ok(())
    }
}

/// Whether one of two places is, or is inside, the other.
pub(crate) fn are_nested(one: &Path, other: &Path) -> bool {
    let [one, other] = [one, other].map(real_path);
    one.starts_with(&other) || other.starts_with(&one)
}

/// Where `path` leads, whether or not anything is there yet.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    resolve(path, LINKS)
}

/// An absolute path without `.` or `..`, and with up to `links` links followed.
fn resolve(path: &Path, links: usize) -> PathBuf {
    let absolute = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into());
    let (mut resolved, mut rest, mut links) = (PathBuf::new(), absolute, links);
    'path: loop {
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            match part {
                Component::CurDir => continue,
                Component::ParentDir => {
                    resolved.pop();
                }
                part => resolved.push(part),
            }
            if links > 0
                && let Ok(target) = fs::read_link(&resolved)
            {
                links -= 1;
                resolved.pop();
                rest = target.join(parts.as_path());
                continue 'path;
            }
        }
        return resolved;
    }
}
