//! Every project below a folder, handled side by side.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, mpsc};
use std::{fs, io, thread};

use time::OffsetDateTime;

use super::project::{Project, real_path};
use crate::error::{ErrorKind, ProjectError, shown};
use crate::ops::{ApplyOptions, ClusterResult, Overview};
use crate::spec::StoreAddress;
use crate::text::{group_by, list_first};
use crate::tls::Probe;

const SPEC: &str = "pki.yaml";

/// How many clusters are handled at once. Most of their time goes on waiting for disks and servers.
const AT_ONCE: usize = 32;

/// Every [`Project`] below a folder.
///
/// Each operation handles the clusters side by side, and returns an [`Overview`]. A cluster that
/// fails stops no other, and the overview holds its error.
///
/// ```
/// use etcd_pki::{ApplyOptions, Fleet, Project, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let tenants = tempfile::tempdir()?;
/// for tenant in ["red", "blue"] {
///     std::fs::create_dir(tenants.path().join(tenant))?;
///     Project::init(tenants.path().join(tenant).join("pki.yaml"), &spec)?;
/// }
///
/// assert!(Fleet::find(&tenants)?.apply(&ApplyOptions::default(), now).is_ok());
/// assert_eq!(Fleet::find(&tenants)?.status(now).results().count(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Fleet {
    /// By the path of the spec, in order.
    projects: Vec<(PathBuf, Project)>,
    failures: Vec<(PathBuf, ProjectError)>,
}

impl Fleet {
    /// Opens every `pki.yaml` below `folder`. It is an error if there is none.
    ///
    /// It does not search `.git`, or a project's store and outputs. It follows a link to a folder
    /// only if that folder itself has a spec. A spec that cannot be opened, or a folder that cannot
    /// be listed, counts as a cluster that has failed. So do specs that name one store, except for
    /// one that alone has a `pki.lock`.
    pub fn find(folder: impl AsRef<Path>) -> Result<Self, ProjectError> {
        let top = folder.as_ref();
        let mut fleet = Self {
            projects: Vec::new(),
            failures: Vec::new(),
        };
        let (mut folders, mut links) = (VecDeque::from([top.to_owned()]), Vec::new());
        // The folders that were seen already, and those that a project keeps for itself.
        let mut closed = HashSet::new();
        while let Some(folder) = folders.pop_front() {
            if !closed.insert(real_path(&folder)) {
                continue;
            }
            closed.extend(fleet.open(&folder));
            match children(&folder) {
                Ok(children) => {
                    let (linked, real): (Vec<_>, Vec<_>) =
                        children.into_iter().partition(|child| child.is_symlink());
                    links.extend(linked);
                    folders.extend(real);
                }
                Err(cause) if folder == top => return Err(ProjectError::read(top, cause)),
                Err(cause) => fleet
                    .failures
                    .push((folder.clone(), ProjectError::read(&folder, cause))),
            }
        }
        // These come last, so that a cluster with several paths is known by its real one.
        for link in links {
            if closed.insert(real_path(&link)) {
                fleet.open(&link);
            }
        }
        if fleet.projects.is_empty() && fleet.failures.is_empty() {
            return Err(ErrorKind::Argument.error(format_args!(
                "there is no {SPEC} below {}; name the folder that holds the clusters' folders",
                shown(top)
            )));
        }
        fleet
            .projects
            .sort_by(|(one, _), (other, _)| one.cmp(other));
        fleet.refuse_shared_stores();
        Ok(fleet)
    }

    /// Gives each project its settings, such as an [age identity](Project::age_identity). `configure`
    /// also gets the path of its spec.
    #[must_use]
    pub fn configure(self, mut configure: impl FnMut(&Path, Project) -> Project) -> Self {
        let projects = self.projects.into_iter();
        Self {
            projects: projects
                .map(|(spec, project)| (spec.clone(), configure(&spec, project)))
                .collect(),
            ..self
        }
    }

    /// The [status](Project::status) of each cluster.
    pub fn status(self, now: OffsetDateTime) -> Overview {
        self.run("status", now, nothing, |project| {
            project.status(now).map(ClusterResult::Status)
        })
    }

    /// The [plan](Project::plan) of each cluster.
    pub fn plan(self, options: &ApplyOptions, now: OffsetDateTime) -> Overview {
        self.run("plan", now, nothing, |project| {
            project.plan(options, now).map(ClusterResult::Plan)
        })
    }

    /// [Applies](Project::apply) each spec. Those that share a folder of outputs take turns.
    pub fn apply(self, options: &ApplyOptions, now: OffsetDateTime) -> Overview {
        let out = |project: &Project| vec![real_path(project.out())];
        self.run("apply", now, out, |project| {
            project.apply(options, now).map(ClusterResult::Plan)
        })
    }

    /// [Deploys](Project::deploy) the Secrets of each spec to one Kubernetes cluster. Specs that
    /// name the same Secret take turns, so that the later one finds it taken.
    #[cfg(feature = "kubernetes")]
    pub fn deploy(
        self,
        cluster: &crate::store::KubernetesClient,
        options: &crate::ops::DeployOptions,
        now: OffsetDateTime,
    ) -> Overview {
        let secrets = |Project { wanted, .. }: &Project| {
            let ids = wanted
                .outputs
                .iter()
                .filter_map(|output| match &output.shape {
                    crate::spec::Shape::Secret { name, metadata, .. } => {
                        let namespace = metadata.namespace.as_ref().or(wanted.namespace.as_ref());
                        Some((namespace.cloned(), name.clone()))
                    }
                    _ => None,
                });
            ids.collect()
        };
        self.run("deploy", now, secrets, |project| {
            project
                .deploy(cluster, options, now)
                .map(ClusterResult::Plan)
        })
    }

    /// [Probes](Project::probe) the members of each cluster.
    pub fn probe(self, probe: &Probe, now: OffsetDateTime) -> Overview {
        self.run("probe", now, nothing, |project| {
            project.probe(probe, now).map(ClusterResult::Probe)
        })
    }

    /// Adds the folder's spec, if it has one, and returns where its store and its outputs are.
    fn open(&mut self, folder: &Path) -> Vec<PathBuf> {
        let spec = folder.join(SPEC);
        if spec.symlink_metadata().is_err() {
            return Vec::new();
        }
        // Reading a pipe would hold up every other cluster.
        let opened = if spec.is_file() {
            Project::open(&spec)
        } else {
            Err(ErrorKind::Spec.error(format_args!(
                "{} is not a file, or is a link that leads to none; replace it or remove it",
                shown(&spec)
            )))
        };
        match opened {
            Ok(project) => {
                let own = vec![store_of(&project), real_path(project.out())];
                self.projects.push((spec, project));
                own
            }
            Err(error) => {
                self.failures.push((spec, error));
                Vec::from(["store", "out"].map(|usual| real_path(&folder.join(usual))))
            }
        }
    }

    /// A store cannot tell two specs of one name apart, and would give both clusters the same keys.
    /// A spec that has been applied goes on, so that a careless copy of it stops no renewal.
    fn refuse_shared_stores(&mut self) {
        let projects = std::mem::take(&mut self.projects);
        for sharing in group_by(projects, |(_, project)| store_of(project)) {
            let has_lock = |project: &Project| project.delivery.lock_file.exists();
            let specs = Vec::from_iter(sharing.iter().map(|(spec, _)| shown(spec)));
            let locks = sharing
                .iter()
                .filter(|(_, project)| has_lock(project))
                .count();
            for (spec, project) in sharing {
                if specs.len() == 1 || (locks == 1 && has_lock(&project)) {
                    self.projects.push((spec, project));
                    continue;
                }
                let error = ErrorKind::Spec.error(format_args!(
                    "{} is the store of several specs ({}); give each cluster a store of its own",
                    shown(&store_of(&project)),
                    list_first(3, &specs)
                ));
                self.failures.push((spec, error));
            }
        }
    }

    /// `claims` names what the job writes outside a project's store, where no lock protects it.
    fn run<Claim: Eq + Hash>(
        self,
        operation: &'static str,
        now: OffsetDateTime,
        claims: impl Fn(&Project) -> Vec<Claim>,
        job: impl Fn(&Project) -> Result<ClusterResult, ProjectError> + Sync,
    ) -> Overview {
        let (mut claimants, mut contested) = (HashMap::new(), HashSet::new());
        for (spec, project) in &self.projects {
            for claim in claims(project) {
                if let Some(other) = claimants.insert(claim, spec) {
                    contested.extend([spec, other]);
                }
            }
        }
        let turns = group_by(&self.projects, |(spec, _)| {
            (!contested.contains(spec)).then_some(spec)
        });

        let threads = turns.len().min(AT_ONCE);
        let (queue, (sender, results)) = (Mutex::new(turns.into_iter()), mpsc::channel());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || {
            for (spec, project) in std::iter::from_fn(next).flatten() {
                // The receiver outlives every thread.
                let _ = sender.send((spec, project, job(project)));
            }
        };
        // A thread of rayon's would start on another cluster while it holds the lock of one, so
        // that two runs could each wait for the other.
        thread::scope(|scope| {
            for _ in 1..threads {
                // The threads that did start, or this one alone, do all the work.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });

        let results = results.try_iter().map(|(spec, project, result)| {
            // The plan of an unfinished job says what was done, and what is left.
            let result = result.unwrap_or_else(|error| match error.outcome() {
                Some(done) => ClusterResult::Plan(done.plan().clone()),
                None => ClusterResult::Error(error),
            });
            (spec.clone(), Some(project.spec.name.clone()), result)
        });
        let failures = self.failures.into_iter();
        let failures = failures.map(|(spec, error)| (spec, None, ClusterResult::Error(error)));
        Overview::new(operation, results.chain(failures), now)
    }
}

fn nothing(_: &Project) -> Vec<()> {
    Vec::new()
}

/// The same for any two specs that name one store.
fn store_of(project: &Project) -> PathBuf {
    let location = project.store.location("");
    match project.spec.common.store {
        StoreAddress::Folder(_) => real_path(&location),
        _ => location,
    }
}

/// The folders in `folder` that may hold specs, in order.
fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        // A mounted ConfigMap has its files a second time, in folders that start with two dots.
        let is_system =
            name == ".git" || name == "lost+found" || name.as_encoded_bytes().starts_with(b"..");
        if !is_system && entry.path().is_dir() {
            children.push(entry.path());
        }
    }
    children.sort();
    Ok(children)
}
