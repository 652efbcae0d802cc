//! From a path in a container or on a node to the bytes behind it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::faults::{Budget, Missing};
use super::mounts::{Item, Location, Mount, Mounts, ObjectKind, Source};
use super::value::Site;
use crate::scan::disk::Storage;
use crate::scan::entry::{Entry, File, Group, closeness, extension};
use crate::scan::inputs::InputError;
use crate::scan::within_root;
use crate::secret::DataObject;
use crate::text::{HIDDEN_KEY, decode_lossy, hide_secrets, nearest};

/// The files that one process can see.
#[derive(Clone, Copy)]
pub(crate) struct Files<'a> {
    pub(crate) machine: &'a Machine<'a>,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) mounts: &'a Mounts,
}

pub(crate) struct Opened {
    pub(crate) file: File,
    pub(crate) provenance: Provenance,
}

/// What decides who may read a file.
pub(crate) enum Provenance {
    /// The kubelet writes it for root with this mode.
    Projected { mode: u32 },
    Disk {
        path: PathBuf,
        /// How many of the folders above it the process has to pass through.
        folders: usize,
        /// The folder that it was found under as the node's `/`, if it was.
        root: Option<PathBuf>,
    },
    /// systemd hands it to the process.
    Granted,
}

impl<'a> Files<'a> {
    /// Those of a process that runs on the node itself, outside Kubernetes.
    pub(crate) fn on_host(machine: &'a Machine<'a>, mounts: &'a Mounts) -> Self {
        Self {
            machine,
            namespace: None,
            mounts,
        }
    }

    /// Opens a certificate, a key or a CRL.
    pub(crate) fn open(&self, path: &str) -> Result<Opened, Missing> {
        self.open_with(path, Machine::open)
    }

    /// Opens a file of settings.
    pub(crate) fn open_settings(&self, path: &str) -> Result<File, Missing> {
        Ok(self.open_with(path, Machine::open_settings)?.file)
    }

    /// Records that a file of settings was read as `what`, so that it is not also read by itself.
    pub(crate) fn note_loaded(&self, file: &File, what: &'static str) {
        self.machine.site.note_loaded(file, what);
    }

    pub(crate) fn budget(&self) -> &'a Budget {
        &self.machine.site.budget
    }

    /// The file that a program's path leads to, if it is a script.
    pub(crate) fn script(&self, path: &str) -> Option<File> {
        let is_binary = |location: &Location| match location {
            // This machine's programs say nothing about another's.
            Location::Host { path, .. } if path.starts_with('/') => {
                self.machine.root.is_none() || self.machine.is_binary(Path::new(path))
            }
            _ => false,
        };
        if !path.contains('/') || self.mounts.locate(path).iter().any(is_binary) {
            return None;
        }
        let file = self.open_settings(path).ok()?;
        (file.bytes.starts_with(b"#!") || extension(&file.file_name) == "sh").then_some(file)
    }

    /// Whether a volume provides the path, whether or not the file is there.
    pub(crate) fn is_mounted(&self, path: &str) -> bool {
        self.mounts.locate(path) != [Location::Image]
    }

    /// Whether a Secret's key is among the files that the process can see.
    pub(crate) fn shows(&self, secret: &str, key: &str) -> bool {
        self.mounts.shows(secret, key)
    }

    /// The values of mounted Secrets and ConfigMaps, and the YAML files that Docker mounts, which
    /// may configure a client of etcd.
    pub(crate) fn mounted_settings(&self, includes_host: bool) -> Vec<File> {
        let mut paths = Vec::new();
        for mount in &self.mounts.mounts {
            paths.push(mount.path.clone());
            for source in &mount.sources {
                let names = match source {
                    Source::Object(each) if each.items.is_empty() => {
                        let values = self.object(each.kind, &each.name).map(|each| &*each.values);
                        let values = values.unwrap_or_default().iter();
                        values.map(|(key, _)| key.clone()).collect()
                    }
                    Source::Object(each) => each.items.iter().map(|i| i.path.clone()).collect(),
                    Source::Host(folder) if includes_host => self.yaml_files_in(folder),
                    _ => Vec::new(),
                };
                paths.extend(names.iter().map(|name| format!("{}/{name}", mount.path)));
            }
        }
        let is_wanted = |path: &&String| match self.mounts.locate(path).first() {
            Some(Location::Host { path, .. }) => includes_host && is_yaml(path),
            _ => true,
        };
        let paths = paths.iter().filter(is_wanted);
        paths
            .filter_map(|path| self.open_settings(path).ok())
            .collect()
    }

    /// How reports name each item that a volume demands of a Secret or ConfigMap which lacks it.
    pub(crate) fn lacking_items(&self) -> Vec<(&'a Item, String)> {
        let projections = self.mounts.mounts.iter().flat_map(Mount::projections);
        let mut lacking = Vec::new();
        for each in projections.filter(|each| !each.is_optional) {
            let Some(object) = self.object(each.kind, &each.name) else {
                continue;
            };
            let items = each
                .items
                .iter()
                .filter(|item| object.get(&item.key).is_none());
            lacking.extend(items.map(|item| (item, Group::of_object(object).name_of(&item.key))));
        }
        lacking
    }

    fn yaml_files_in(&self, folder: &str) -> Vec<String> {
        let (machine, folder) = (self.machine, Path::new(folder));
        let mut names = if folder.has_root() {
            machine.list(folder)
        } else {
            machine.storage.list(&machine.beside(folder))
        };
        names.retain(|name| is_yaml(name));
        names
    }

    fn open_with(
        &self,
        path: &str,
        on_node: fn(&Machine<'a>, &Path) -> Result<NodeFile, Missing>,
    ) -> Result<Opened, Missing> {
        let path = &*hide_secrets(path);
        if path.contains(HIDDEN_KEY) {
            return Err(Missing::KeyAsPath);
        } else if path.contains('$') {
            return Err(Missing::Unknown);
        }
        let on_host = |path: &str| match Path::new(path) {
            _ if path.contains('$') || path.starts_with('~') => Err(Missing::Unknown),
            path => on_node(self.machine, path),
        };
        let open = |location: Location| match location {
            Location::Object {
                kind,
                name,
                key,
                mode,
            } => Ok(Opened {
                file: self.in_object(kind, name, &key)?,
                provenance: Provenance::Projected { mode },
            }),
            Location::Host {
                path: wanted,
                mounted,
            } => {
                let NodeFile { file, path, root } = on_host(&wanted)?;
                let depth = |path: &str| Path::new(path).iter().count();
                let folders = depth(&wanted).saturating_sub(depth(&mounted));
                let provenance = Provenance::Disk {
                    path,
                    folders,
                    root,
                };
                Ok(Opened { file, provenance })
            }
            Location::Credential(path) => Ok(Opened {
                file: on_host(&path)?.file,
                provenance: Provenance::Granted,
            }),
            Location::Volume(name) => Err(Missing::Volume(name)),
            Location::Hidden(by) => Err(Missing::Hidden(by)),
            Location::Image => Err(Missing::Unmounted),
        };
        let results = self.mounts.locate(path).into_iter().map(open);
        results
            .reduce(Result::or)
            .unwrap_or(Err(Missing::Unmounted))
    }

    fn object(&self, kind: ObjectKind, name: &str) -> Option<&'a DataObject> {
        match kind {
            ObjectKind::Secret => self.machine.site.secret(self.namespace, name),
            ObjectKind::ConfigMap => self.machine.site.config_map(self.namespace, name),
        }
    }

    fn in_object(&self, kind: ObjectKind, name: String, key: &str) -> Result<File, Missing> {
        let Some(object) = self.object(kind, &name) else {
            return Err(Missing::Object { kind, name });
        };
        let group = Arc::new(Group::of_object(object));
        let bytes = object.get(key).ok_or_else(|| Missing::Key {
            name: group.name_of(key),
            nearest: nearest(key, object.values.iter().map(|(key, _)| key)).cloned(),
        })?;
        let known = self
            .machine
            .storage
            .index
            .find(&group, key)
            .map(Entry::packed);
        Ok(known.unwrap_or_else(|| Arc::new(Entry::read_value(&group, key, bytes))))
    }
}

/// The text of a script, a unit or a file of variables. Shells and systemd mind no byte that is not
/// UTF-8 in a comment, so such bytes are replaced and the rest is read. Lines may end in a lone
/// carriage return, as systemd allows.
pub(crate) fn text_of(file: &Entry) -> Cow<'_, str> {
    let (text, _) = decode_lossy(&file.bytes);
    if text.contains('\n') {
        text
    } else {
        text.replace('\r', "\n").into()
    }
}

fn is_yaml(name: &str) -> bool {
    ["yaml", "yml"].contains(&&*extension(name))
}

// From a path on a node to a file here: under a root, in a copy of the node, among the inputs, or
// on this machine.

/// The node that a manifest, unit or configuration file belongs to.
#[derive(Clone)]
pub(crate) struct Machine<'a> {
    pub(crate) site: &'a Site<'a>,
    pub(crate) storage: &'a Storage<'a>,
    pub(crate) manifest: &'a str,
    /// The folder that stands for its `/`, if that is known.
    pub(crate) root: Option<PathBuf>,
    is_root_given: bool,
    /// The copy of a node that the manifest lies in, if that is not `root`.
    own_copy: Option<PathBuf>,
    member: &'a str,
    /// The names of the other files that its programs open.
    expected: HashSet<&'a str>,
}

/// A file of a node.
pub(crate) struct NodeFile {
    pub(crate) file: File,
    /// Where it is here, past any links.
    pub(crate) path: PathBuf,
    /// The folder that it was found under as the node's `/`, if it was.
    pub(crate) root: Option<PathBuf>,
}

impl<'a> Machine<'a> {
    /// `member` is the name of the etcd member that runs on it, or empty if that is not known.
    pub(crate) fn new(site: &'a Site<'a>, manifest: &'a str, member: &'a str) -> Self {
        let storage = site.storage_for(manifest);
        let process = site
            .inputs()
            .running
            .iter()
            .find(|process| process.name == manifest);
        let given = process
            .and_then(|process| process.root.clone())
            .or_else(|| choose_root(site, manifest, member));
        let is_root_given = given.is_some();
        let copy = site.copy_around(manifest);
        let root = match (given, copy.clone()) {
            // The root that was given holds a copy of each node.
            (Some(given), Some(copy))
                if copy.parent() == Some(&given) && !storage.is_node(&given) =>
            {
                Some(copy)
            }
            (given, copy) => given.or(copy),
        };
        Self {
            site,
            storage,
            manifest,
            own_copy: copy.filter(|copy| process.is_none() && Some(copy) != root.as_ref()),
            root,
            is_root_given,
            member,
            expected: HashSet::new(),
        }
    }

    /// Gives the paths that its programs open. Their file names help to find, among the inputs, the
    /// copy of the folder that holds them.
    pub(crate) fn expecting(mut self, paths: impl Iterator<Item = &'a str>) -> Self {
        self.expected = paths.filter_map(|path| path.rsplit('/').next()).collect();
        self
    }

    /// Whether two files are known to be on one node, or known not to be.
    pub(crate) fn is_same_node(&self, other: &Self) -> Option<bool> {
        Some(self.node()? == other.node()?)
    }

    /// The folder that tells its node from others.
    fn node(&self) -> Option<&Path> {
        let mut above = Path::new(self.manifest).ancestors();
        let before_etc = above
            .find(|each| each.ends_with("etc"))
            .and_then(Path::parent);
        let root = self.root.as_deref().or(before_etc)?;
        Some(if root.starts_with("/proc") {
            Path::new("/")
        } else {
            root
        })
    }

    /// Opens a certificate, a key or a CRL by its path on the node.
    pub(crate) fn open(&self, path: &Path) -> Result<NodeFile, Missing> {
        let has_folder = |root: &Path| {
            let folder = path
                .parent()
                .and_then(|folder| self.resolve(root, folder).ok());
            folder.is_some_and(|folder| self.storage.is_folder(&folder))
        };
        if !path.has_root() {
            // The outputs have such a file at the same relative path below the member's folder.
            let other_root = self.root.as_ref().filter(|root| {
                self.is_root_given
                    && !Path::new(self.manifest).starts_with(root)
                    && !root.starts_with("/proc")
            });
            let is_members = |root: &PathBuf| !self.site.lookup.roots.contains(root);
            return match other_root.filter(|root| {
                is_members(root) || (path.parent() != Some(Path::new("")) && has_folder(root))
            }) {
                Some(root) => self.read(Some(root), path),
                None => self.open_beside(path),
            };
        }
        if let Some(root) = &self.root
            && (self.is_root_given || has_folder(root) || self.site.copies.len() > 1)
        {
            return self.read(Some(root), path);
        }

        let mut above = Path::new(self.manifest).ancestors().skip(1);
        match above.find(|root| has_folder(root)) {
            Some(copy) if copy != Path::new("/") => self.read(Some(copy), path),
            _ => match (self.among_inputs(path), &self.root) {
                (Some(found), _) => self.read(None, &found),
                (None, Some(root)) => self.read(Some(root), path),
                (None, None) => self.read(Some(Path::new("/")), path),
            },
        }
    }

    /// Opens a file of settings. In a copy of a node, no other file stands in for it.
    pub(crate) fn open_settings(&self, path: &Path) -> Result<NodeFile, Missing> {
        if !path.has_root() {
            return self.open_beside(path);
        }
        let Some(in_root) = self.read_settings(path) else {
            return self.named_beside(path).or_else(|_| self.open(path));
        };
        in_root.or_else(|missing| self.named_beside(path).map_err(|_| missing))
    }

    /// The one file of that name that the user gave together with the manifest.
    fn named_beside(&self, path: &Path) -> Result<NodeFile, Missing> {
        let folder = Path::new(self.manifest).parent();
        let documents = self.site.inputs().documents().iter().map(|each| &each.file);
        let mut namesakes = documents.filter(|file| {
            let is_beside = Path::new(&file.name).parent() == folder;
            path.ends_with(&file.file_name)
                && file.name != self.manifest
                && (file.is_named || is_beside)
        });
        match (namesakes.next(), namesakes.next()) {
            (Some(only), None) => self.read(None, Path::new(&only.name)),
            _ => Err(Missing::Unmounted),
        }
    }

    /// Opens a path that is relative to the manifest's folder.
    fn open_beside(&self, path: &Path) -> Result<NodeFile, Missing> {
        let beside = self.beside(path);
        let has_folder = beside
            .parent()
            .is_some_and(|each| self.storage.is_folder(each));
        // A script may be run from another folder than its own.
        let elsewhere = if has_folder {
            None
        } else {
            self.among_inputs(path)
        };
        self.read(None, &elsewhere.unwrap_or(beside))
    }

    pub(crate) fn beside(&self, path: &Path) -> PathBuf {
        Path::new(self.manifest)
            .with_file_name("")
            .join(path)
            .components()
            .filter(|part| *part != Component::CurDir)
            .collect()
    }

    /// The names in one of the node's folders of settings. Empty unless it is known where the node's files are.
    pub(crate) fn list(&self, folder: &Path) -> Vec<String> {
        let folders = self
            .roots_of_settings()
            .flat_map(|root| self.resolve(root, folder));
        let mut lists = folders.map(|folder| self.storage.list(&folder));
        lists.find(|names| !names.is_empty()).unwrap_or_default()
    }

    /// A root may hold only certificates, as the outputs do. The settings are then in the copy that
    /// the manifest lies in.
    fn roots_of_settings(&self) -> impl Iterator<Item = &Path> {
        self.root.iter().chain(&self.own_copy).map(PathBuf::as_path)
    }

    /// Reads a file of settings by its absolute path, if it is known where the node's files are.
    pub(crate) fn read_settings(&self, path: &Path) -> Option<Result<NodeFile, Missing>> {
        let results = self
            .roots_of_settings()
            .map(|root| self.read(Some(root), path));
        results.reduce(|first, second| first.or_else(|missing| second.map_err(|_| missing)))
    }

    /// Whether a path of the node is a large file and no script.
    pub(crate) fn is_binary(&self, path: &Path) -> bool {
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        let here = self.resolve(root, path);
        here.is_ok_and(|here| self.storage.is_binary(&here))
    }

    pub(crate) fn read(&self, root: Option<&Path>, path: &Path) -> Result<NodeFile, Missing> {
        let here = match root {
            Some(root) => self
                .resolve(root, path)
                .map_err(|error| Missing::Unreadable {
                    file: under(root, path).display().to_string(),
                    reason: error.to_string(),
                })?,
            None => path.to_owned(),
        };
        // A link that works here too goes by its own name, as it does among the inputs.
        // So does a file that a container has at the same path as its node.
        let on_node = root
            .filter(|root| root.starts_with("/proc"))
            .map(|_| path.to_owned());
        let mut written = on_node
            .into_iter()
            .chain(root.map(|root| under(root, path)));
        let is_same =
            |written: &PathBuf| *written != here && self.storage.is_same_file(written, &here);
        let shown = written.find(is_same).unwrap_or_else(|| here.clone());
        match self.storage.read(&shown) {
            Ok(file) => Ok(NodeFile {
                file,
                path: here,
                root: root.map(Path::to_owned),
            }),
            Err(InputError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                let has_root = self.root.is_some();
                Err(Missing::OnNode {
                    path: here,
                    has_root,
                })
            }
            Err(error) => {
                let (file, reason) = error.parts();
                let file = file.to_owned();
                Err(Missing::Unreadable { file, reason })
            }
        }
    }

    /// Whether a file of settings is a link to `/dev/null`, with which systemd is told to do without it.
    pub(crate) fn is_masked(&self, path: &Path) -> bool {
        let mut targets = self
            .roots_of_settings()
            .flat_map(|root| Some((root, self.resolve(root, path).ok()?)));
        targets.any(|(root, target)| target == root.join("dev/null"))
    }

    fn resolve(&self, root: &Path, path: &Path) -> io::Result<PathBuf> {
        within_root(root, path, |here| {
            self.storage
                .link(here)
                .inspect(|_| self.site.note_link(here))
        })
    }

    /// The file of that name in the folder that stands for `path`'s, or where it should have been.
    ///
    /// Of the folders with any of the expected files, that is the one whose own path ends most like
    /// it, then the member's, then the one nearest the manifest. Another node's file never stands in.
    fn among_inputs(&self, path: &Path) -> Option<PathBuf> {
        let wanted: Vec<_> = path.iter().rev().filter_map(|part| part.to_str()).collect();
        let (file_name, folders) = wanted.split_first()?;
        let manifest: Vec<_> = self.manifest.split('/').collect();
        let rank = |file: &File| {
            let mut own = file.group.path();
            own.reverse();
            let shown: Vec<_> = file.name.split('/').collect();
            (
                closeness(&own, folders),
                own.contains(&self.member),
                closeness(&shown, &manifest),
                file.file_name == *file_name,
            )
        };

        let is_expected = |name: &str| name == *file_name || self.expected.contains(name);
        let files = self.site.inputs().entries().iter();
        let files = files.filter(|file| matches!(*file.group, Group::Folder(_)));
        let files: Vec<_> = files.filter(|file| is_expected(&file.file_name)).collect();
        let best = files.iter().copied().rev().max_by_key(|file| rank(file))?;
        let mut equals = files.iter().filter(|file| rank(file) == rank(best));
        let is_clear = best.file_name != *file_name || equals.all(|each| each.bytes == best.bytes);
        is_clear.then(|| Path::new(&best.name).with_file_name(file_name))
    }
}

/// `path` under `root`, which it cannot lead out of.
fn under(root: &Path, path: &Path) -> PathBuf {
    let mut inner = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => inner.push(name),
            Component::ParentDir => drop(inner.pop()),
            _ => {}
        }
    }
    root.join(inner)
}

/// Of the roots that the caller gave, the one for the node of `member`.
fn choose_root(site: &Site<'_>, manifest: &str, member: &str) -> Option<PathBuf> {
    let roots = &site.lookup.roots;
    let is_named = |root: &&PathBuf| root.file_name().is_some_and(|name| name == member);
    let holds = |root: &&PathBuf| roots.len() > 1 && Path::new(manifest).starts_with(root);
    let in_order = || {
        let index = site.manifests.iter().position(|each| each == manifest)?;
        (roots.len() == site.manifests.len()).then(|| roots.get(index))?
    };
    let root = (roots.iter().find(holds))
        .or_else(|| roots.iter().find(is_named))
        .or_else(in_order)
        .or(roots.first())?;

    // A member may be called `etc` or `var`, but a node's own folders do not hold `etc` again.
    let storage = site.storage_for(manifest);
    if storage.is_node(root) {
        return Some(root.clone());
    }
    let copy = site.copy_around(manifest);
    let neighbour = copy.as_ref().and_then(|copy| site.members.get(copy));
    let names = [
        Some(Path::new(member)),
        neighbour.map(Path::new),
        copy.as_ref()
            .and_then(|copy| copy.file_name())
            .map(Path::new),
    ];
    let mut folders = names.into_iter().flatten().map(|name| under(root, name));
    // The manifest may lie in the root, beside a folder of data that is named after the member.
    let is_outside = !Path::new(manifest).starts_with(root);
    let own = folders.find(|own| {
        own != root && (storage.is_node(own) || (is_outside && storage.is_folder(own)))
    });
    Some(own.unwrap_or_else(|| root.clone()))
}
