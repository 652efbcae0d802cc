//! From a path on a node to a file here: under a root, in a copy of the node, among the inputs, or
//! on this machine.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use super::fault::Missing;
use super::site::Site;
use crate::input::{File, Group, InputError, Storage, closeness};

/// How many links one path may lead through, as in Linux.
const LINKS: usize = 40;

/// The node that a manifest, unit or configuration file belongs to.
#[derive(Clone)]
pub(crate) struct Machine<'a> {
    pub(crate) site: &'a Site<'a>,
    pub(crate) storage: &'a Storage<'a>,
    pub(crate) manifest: &'a str,
    /// The folder that stands for its `/`, if that is known.
    pub(crate) root: Option<PathBuf>,
    is_root_given: bool,
    member: &'a str,
    /// The names of the other files that its programs open.
    expected: HashSet<&'a str>,
}

/// A file of a node.
pub(super) struct NodeFile {
    pub(super) file: File,
    /// Where it is here, past any links.
    pub(super) path: PathBuf,
    /// The folder that it was found under as the node's `/`, if it was.
    pub(super) root: Option<PathBuf>,
}

impl<'a> Machine<'a> {
    /// `member` is the name of the etcd member that runs on it, or empty if that is not known.
    pub(crate) fn new(site: &'a Site<'a>, manifest: &'a str, member: &'a str) -> Self {
        let storage = site.storage_for(manifest);
        let given = choose_root(site, manifest, member);
        let is_root_given = given.is_some();
        let root = match (given, site.copy_around(manifest)) {
            // The root that was given holds a copy of each node.
            (Some(given), Some(copy))
                if copy.parent() == Some(&given) && !is_node(storage, &given) =>
            {
                Some(copy)
            }
            (given, copy) => given.or(copy),
        };
        Self {
            site,
            storage,
            manifest,
            root,
            is_root_given,
            member,
            expected: HashSet::new(),
        }
    }

    /// Gives the paths that its programs open. Their file names help to find, among the inputs, the
    /// copy of the folder that holds them.
    pub(super) fn expecting(mut self, paths: impl Iterator<Item = &'a str>) -> Self {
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
        self.root.as_deref().or(before_etc)
    }

    /// Opens a certificate, a key or a CRL by its absolute path on the node.
    pub(super) fn open(&self, path: &Path) -> Result<NodeFile, Missing> {
        let has_folder = |root: &Path| {
            let folder = path.parent().and_then(|folder| self.resolve(root, folder));
            folder.is_some_and(|folder| self.storage.is_folder(&folder))
        };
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
    pub(super) fn open_settings(&self, path: &Path) -> Result<NodeFile, Missing> {
        let in_root = match &self.root {
            Some(root) => self.read(Some(root), path),
            None => return self.named_beside(path).or_else(|_| self.open(path)),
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
    pub(super) fn open_beside(&self, path: &Path) -> Result<NodeFile, Missing> {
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

    pub(super) fn beside(&self, path: &Path) -> PathBuf {
        Path::new(self.manifest)
            .with_file_name("")
            .join(path)
            .components()
            .filter(|part| *part != Component::CurDir)
            .collect()
    }

    /// The names in one of the node's folders. Empty unless it is known where the node's files are.
    pub(super) fn list(&self, folder: &Path) -> Vec<String> {
        let folder = self
            .root
            .as_ref()
            .and_then(|root| self.resolve(root, folder));
        folder.map_or_else(Vec::new, |folder| self.storage.list(&folder))
    }

    /// Whether a path of the node is a large file and no script.
    pub(super) fn is_binary(&self, path: &Path) -> bool {
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        let here = self.resolve(root, path);
        here.is_some_and(|here| self.storage.is_binary(&here))
    }

    pub(super) fn read(&self, root: Option<&Path>, path: &Path) -> Result<NodeFile, Missing> {
        let here = match root {
            Some(root) => self
                .resolve(root, path)
                .ok_or_else(|| Missing::Unreadable {
                    file: under(root, path).display().to_string(),
                    reason: format!("it leads through more than {LINKS} links"),
                })?,
            None => path.to_owned(),
        };
        // A link that works here too goes by its own name, as it does among the inputs.
        let written = root.map(|root| under(root, path));
        let is_same =
            |written: &PathBuf| *written != here && self.storage.is_same_file(written, &here);
        let shown = written.filter(is_same).unwrap_or_else(|| here.clone());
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

    /// `path` on a node whose `/` is `root`. Neither `..` nor a link can lead out of `root`.
    /// `None` if it leads through more links than the node would follow.
    fn resolve(&self, root: &Path, path: &Path) -> Option<PathBuf> {
        let mut pending = Vec::from_iter(path.iter().rev().map(PathBuf::from));
        let (mut inner, mut links) = (PathBuf::new(), 0);
        while let Some(part) = pending.pop() {
            match part.components().next() {
                Some(Component::Normal(name)) => inner.push(name),
                Some(Component::ParentDir) => drop(inner.pop()),
                Some(Component::RootDir) => inner.clear(),
                _ => {}
            }
            let here = root.join(&inner);
            if inner.file_name().is_some()
                && let Some(target) = self.storage.link(&here)
            {
                self.site.note_link(&here);
                links += 1;
                if links > LINKS {
                    return None;
                }
                inner.pop();
                pending.extend(target.iter().rev().map(PathBuf::from));
            }
        }
        Some(root.join(inner))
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
    let own = under(root, Path::new(member));
    let storage = site.storage_for(manifest);
    let is_member_folder = is_node(storage, &own) && !is_node(storage, root);
    Some(if is_member_folder { own } else { root.clone() })
}

fn is_node(storage: &Storage<'_>, folder: &Path) -> bool {
    let mut tops = ["etc", "var", "srv", "opt"].into_iter();
    tops.any(|top| storage.is_folder(&folder.join(top)))
}
