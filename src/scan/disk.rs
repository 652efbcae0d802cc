//! Listing folders, and opening the files that settings name.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind, Read};
use std::path::Component;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use time::OffsetDateTime;

use super::entry::{EXTENSIONS, Entry, File, Group, SMALL_BYTES, Source, extension, relative};
use super::index::Index;
use super::inputs::{FILES, InputError, PassedOver, Pool, Skip};
use super::naming::{is_backup_file, is_backup_folder};
use crate::text::Wiped;

pub(crate) struct Storage<'a> {
    pub(crate) index: &'a Index<'a>,
    documents: HashMap<(&'a Group, &'a str), &'a File>,
    /// Whether this machine's files may be opened.
    pub(crate) is_local: bool,
}

/// Who may open a file or search a folder.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Permissions {
    pub(crate) mode: u32,
    pub(crate) owner: u32,
    pub(crate) group: u32,
}

impl<'a> Storage<'a> {
    pub(crate) fn new(index: &'a Index<'a>, is_local: bool) -> Self {
        let files = index.inputs().documents().iter().map(|each| &each.file);
        // A large document has dropped its bytes, so it must be read again.
        let files = files.filter(|file| !file.bytes.is_empty());
        let documents = files.map(|file| ((&*file.group, &*file.file_name), file));
        Self {
            index,
            documents: documents.collect(),
            is_local,
        }
    }

    /// A regular file, whatever it holds. One that is among the inputs is not read again.
    pub(crate) fn read(&self, path: &Path) -> Result<File, InputError> {
        let in_memory = self.index.inputs().in_memory().get(relative(path));
        let source = match in_memory {
            Some(_) => Source::in_memory(path),
            None if self.is_local => Source::named(path)?,
            None => return self.among_inputs(path),
        };
        let name = source.file_name();
        let document = || self.documents.get(&(&*source.folder, &*name)).copied();
        if let Some(known) = self.index.find(&source.folder, &name).or_else(document) {
            return Ok(known.packed());
        }

        let (bytes, mode) = match in_memory {
            Some(bytes) => (bytes.clone(), None),
            None => {
                let (bytes, mode) = read_regular(&source).map_err(InputError::io(path))?;
                (Arc::new(Wiped::new(bytes)), mode)
            }
        };
        let entry = Entry::of_file(&source, bytes, mode, &Pool::default());
        Ok(Arc::new(entry))
    }

    fn among_inputs(&self, path: &Path) -> Result<File, InputError> {
        let entries = self.index.inputs().entries().iter();
        let mut files = entries.chain(self.documents.values().copied());
        let file = files.find(|file| relative(Path::new(&file.name)) == relative(path));
        file.map(|file| file.packed())
            .ok_or_else(|| InputError::io(path)(ErrorKind::NotFound.into()))
    }

    /// Whether a file is large and no script, which is told without reading all of it.
    pub(crate) fn is_binary(&self, path: &Path) -> bool {
        let is_script = || {
            let mut start = [0; 2];
            let read = fs::File::open(path).and_then(|mut file| file.read_exact(&mut start));
            read.is_ok() && start == *b"#!"
        };
        self.is_local && path.metadata().is_ok_and(|each| each.len() > SMALL_BYTES) && !is_script()
    }

    pub(crate) fn is_node(&self, folder: &Path) -> bool {
        is_node(folder, |top| self.is_folder(top))
    }

    pub(crate) fn is_folder(&self, path: &Path) -> bool {
        self.in_memory_under(path).next().is_some() || (self.is_local && on_disk(path).is_dir())
    }

    /// The names in a folder, in order. Empty if it cannot be listed.
    pub(crate) fn list(&self, folder: &Path) -> Vec<String> {
        let mut names: Vec<_> = self.in_memory_under(folder).collect();
        if self.is_local {
            let children = fs::read_dir(on_disk(folder))
                .into_iter()
                .flatten()
                .flatten();
            names.extend(children.filter_map(|child| child.file_name().into_string().ok()));
        }
        names.sort();
        names.dedup();
        names
    }

    /// Whether two paths lead to one file on this machine.
    pub(crate) fn is_same_file(&self, a: &Path, b: &Path) -> bool {
        self.is_local
            && a.is_file()
            && b.is_file()
            && same_file::is_same_file(a, b).unwrap_or(false)
    }

    pub(crate) fn modified(&self, path: &Path) -> Option<OffsetDateTime> {
        let metadata = self.is_local.then(|| path.metadata().ok())??;
        Some(metadata.modified().ok()?.into())
    }

    /// What a symbolic link says.
    pub(crate) fn link(&self, path: &Path) -> Option<PathBuf> {
        self.is_local.then(|| path.read_link().ok())?
    }

    /// On a node, a top folder such as /etc is root's. If it has the file's owner instead, this is a
    /// copy that belongs to whoever made it.
    pub(crate) fn has_lost_owner(&self, path: &Path, root: Option<&Path>) -> bool {
        let top = path
            .ancestors()
            .skip(1)
            .find(|each| root.is_some() && each.parent() == root);
        let owner = |path: &Path| Some(self.permissions(path)?.owner);
        top.and_then(owner)
            .is_some_and(|top| top != 0 && Some(top) == owner(path))
    }

    /// `None` where the mode does not tell: off Unix, in memory, or with an access control list.
    pub(crate) fn permissions(&self, path: &Path) -> Option<Permissions> {
        let path = on_disk(path);
        (self.is_local && !has_access_list(path)).then(|| permissions(path))?
    }

    fn in_memory_under(&self, folder: &Path) -> impl Iterator<Item = String> {
        let folder = relative(folder).to_owned();
        let later = self.index.inputs().in_memory().range(folder.clone()..);
        let inside = later.map_while(move |(path, _)| path.strip_prefix(&folder).ok());
        inside.filter_map(|rest| Some(rest.iter().next()?.to_str()?.to_owned()))
    }
}

/// The system does not take the empty path for the working folder.
fn on_disk(path: &Path) -> &Path {
    if path == Path::new("") {
        Path::new(".")
    } else {
        path
    }
}

/// A pipe or a device might never end.
fn read_regular(source: &Source) -> io::Result<(Vec<u8>, Option<u32>)> {
    if !source.path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    source.read(u64::MAX)
}

#[cfg(unix)]
fn permissions(path: &Path) -> Option<Permissions> {
    use std::os::unix::fs::MetadataExt;
    let metadata = path.metadata().ok()?;
    Some(Permissions {
        mode: metadata.mode() & 0o777,
        owner: metadata.uid(),
        group: metadata.gid(),
    })
}

#[cfg(not(unix))]
fn permissions(_: &Path) -> Option<Permissions> {
    None
}

#[cfg(target_os = "linux")]
fn has_access_list(path: &Path) -> bool {
    rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0][..]).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn has_access_list(_: &Path) -> bool {
    false
}

// Lists the regular files under a folder, whatever its links do.

#[derive(Default)]
pub(crate) struct Listing {
    /// In the order of their paths.
    pub(crate) files: Vec<Source>,
    pub(crate) passed_over: Vec<PassedOver>,
    pub(crate) unreadable: Vec<InputError>,
}

/// A folder under the name it was reached by, and under its real path.
struct Folder {
    shown: PathBuf,
    real: PathBuf,
}

pub(crate) fn list(top: &Path) -> Result<Listing, InputError> {
    let mut listing = Listing::default();
    let mut visited: HashSet<PathBuf> = HashSet::new();
    let mut budget = FILES;
    let mut pending = VecDeque::from([Folder {
        shown: top.to_owned(),
        real: top.canonicalize().map_err(InputError::io(top))?,
    }]);

    while let Some(folder) = pending.pop_front() {
        if !visited.insert(folder.real.clone()) {
            continue;
        }
        let children = match children(&folder.shown, budget + 1) {
            Ok(children) => children,
            Err(error) if folder.shown == top => return Err(InputError::io(top)(error)),
            Err(error) => {
                listing
                    .unreadable
                    .push(InputError::io(&folder.shown)(error));
                continue;
            }
        };
        budget = budget.checked_sub(children.len()).ok_or_else(|| {
            let folder = top.display().to_string();
            InputError::TooManyFiles { folder }
        })?;

        let group = Arc::new(Group::Folder(folder.real.clone()));
        for child in children.iter().filter(|child| !is_excluded(child)) {
            if let Err(error) = listing.add(child, &folder, &group, &mut pending) {
                listing.add_broken(&child.path(), error);
            }
        }
    }
    // Bytes compare much faster than components do.
    let files = &mut listing.files;
    files.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(listing)
}

impl Listing {
    fn add(
        &mut self,
        child: &DirEntry,
        parent: &Folder,
        group: &Arc<Group>,
        pending: &mut VecDeque<Folder>,
    ) -> io::Result<()> {
        let shown: PathBuf = if parent.shown == Path::new(".") {
            child.file_name().into()
        } else {
            child.path()
        };
        let own = child.file_type()?;
        let target = if own.is_symlink() {
            shown.metadata()?.file_type()
        } else {
            own
        };

        let name = child.file_name().to_string_lossy().into_owned();
        // The folders under these are named after clients and members, whatever those are called.
        let is_output = ["clients", "leaves", "members", "nodes"]
            .iter()
            .any(|each| parent.real.ends_with(each));
        let is_backup = if target.is_dir() {
            !is_output && is_backup_folder(&name, |sibling| parent.real.join(sibling).is_dir())
        } else {
            is_backup_file(&name)
        };

        if is_backup {
            self.passed_over
                .push(PassedOver::new(shown.display(), Skip::Backup));
        } else if own.is_dir() {
            let real = parent.real.join(child.file_name());
            pending.push_front(Folder { shown, real });
        } else if target.is_dir() {
            // Links wait, so that a folder goes by its own name. One that leads back up is a loop.
            let real = shown.canonicalize()?;
            if !parent.real.starts_with(&real) {
                pending.push_back(Folder { shown, real });
            }
        } else if target.is_file() {
            self.files.push(Source {
                path: shown,
                folder: group.clone(),
                is_named: false,
            });
        } else {
            self.passed_over
                .push(PassedOver::new(shown.display(), Skip::NotAFile));
        }
        Ok(())
    }

    /// A link that leads nowhere matters if it stands for a certificate or a key.
    fn add_broken(&mut self, path: &Path, error: io::Error) {
        let name = path.display().to_string();
        if EXTENSIONS.contains(&&*extension(&name)) {
            self.unreadable.push(InputError::io(path)(error))
        } else {
            self.passed_over.push(PassedOver::new(name, Skip::NotAFile))
        }
    }
}

fn children(folder: &Path, limit: usize) -> io::Result<Vec<DirEntry>> {
    let mut children: Vec<_> = fs::read_dir(folder)?
        .take(limit)
        .collect::<Result<_, _>>()?;
    children.sort_by_cached_key(DirEntry::file_name);
    Ok(children)
}

fn is_excluded(child: &DirEntry) -> bool {
    match &*child.file_name().to_string_lossy() {
        ".git" | ".gitignore" | "lost+found" => true,
        // What an installation has replaced.
        ".etcd-pki" => true,
        // A store's record of what was issued and saved. Nothing runs on it.
        "etcd-pki" => child.path().join("state.json").is_file(),
        // The draft of a file that a killed run left behind.
        name if name.starts_with('.') && name.ends_with(".tmp") => true,
        // A mounted Secret's files are links into `..data`, and macOS leaves `._` twins of files.
        name => name.starts_with("..") || name.starts_with("._"),
    }
}

/// Whether a folder seems to be a node's `/`.
pub(crate) fn is_node(folder: &Path, is_folder: impl Fn(&Path) -> bool) -> bool {
    ["etc", "var", "srv", "opt"]
        .iter()
        .any(|top| is_folder(&folder.join(top)))
}

/// `path` on a node whose `/` is `root`. Neither `..` nor a link can lead out of `root`.
pub(crate) fn within_root(
    root: &Path,
    path: &Path,
    read_link: impl Fn(&Path) -> Option<PathBuf>,
) -> io::Result<PathBuf> {
    /// How many links one path may lead through, as in Linux.
    const LINKS: usize = 40;

    let mut pending = Vec::from_iter(path.iter().rev().map(PathBuf::from));
    let (mut inner, mut links) = (PathBuf::new(), 0);
    while let Some(part) = pending.pop() {
        match part.components().next() {
            Some(Component::Normal(name)) => inner.push(name),
            Some(Component::ParentDir) => drop(inner.pop()),
            Some(Component::RootDir) => inner.clear(),
            _ => {}
        }
        if inner.file_name().is_some()
            && let Some(target) = read_link(&root.join(&inner))
        {
            links += 1;
            if links > LINKS {
                return Err(io::Error::other(format!(
                    "it leads through more than {LINKS} links"
                )));
            }
            inner.pop();
            pending.extend(target.iter().rev().map(PathBuf::from));
        }
    }
    Ok(root.join(inner))
}
