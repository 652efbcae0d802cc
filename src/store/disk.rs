//! Durable writes: a file is whole and old, or whole and new, whenever the power goes.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::access::{Ownership, Readers};
use crate::error::ProjectError;
use crate::text::{self, Wiped};
use crate::x509::Fingerprint;

/// Reads a file within the size limit, or gives `None` if nothing at all is there. A link that
/// leads nowhere is an error.
pub(crate) fn read(path: &Path) -> io::Result<Option<(Wiped, Metadata)>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
        metadata => metadata?,
    };
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file; move it away"));
    }
    let bytes = text::read_all(File::open(path)?, metadata.len())?;
    Ok(Some((Wiped::new(bytes), metadata)))
}

const RULE: &[u8] = b"# This folder holds private keys.\n*\n";

/// Keeps git out of `folder`. Someone's own rules there stay, and ours goes after them.
pub(crate) fn ignore_in_git(folder: &Path) -> io::Result<()> {
    let path = folder.join(".gitignore");
    // git does not follow a link here, so a file takes its place.
    let is_link = path.is_symlink();
    let mut rules = match read(&path) {
        Err(_) if is_link => Vec::new(),
        found => found?.map(|(bytes, _)| bytes.to_vec()).unwrap_or_default(),
    };
    if ignores_everything(&String::from_utf8_lossy(&rules)) {
        if !is_link {
            return Ok(());
        }
    } else {
        if rules.last().is_some_and(|last| *last != b'\n') {
            rules.push(b'\n');
        }
        rules.extend(RULE);
    }
    let file = NewFile {
        path: &path,
        bytes: &rules[..],
        readers: Readers::Anyone,
        ownership: Default::default(),
    };
    replace(file).map_err(|failure| failure.cause)
}

/// Of the rules that match a file, the last one counts.
fn ignores_everything(rules: &str) -> bool {
    let is_exception = |rule: &&str| rule.starts_with('!') && *rule != "!.gitignore";
    let mut last_rules = rules
        .lines()
        .rev()
        .map(str::trim_end)
        .take_while(|rule| !is_exception(rule));
    last_rules.any(|rule| rule == "*")
}

// Making folders, and making their entries durable.

pub(crate) fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// Makes `folder` and its parents durably.
pub(crate) fn ensure_folder(folder: &Path) -> io::Result<()> {
    let mut changed = BTreeSet::new();
    create_folder(folder, &mut changed)?;
    changed.into_iter().try_for_each(sync_folder)
}

/// Adds to `changed` each folder that gains an entry.
fn create_folder<'a>(folder: &'a Path, changed: &mut BTreeSet<&'a Path>) -> io::Result<()> {
    let parent = folder_of(folder);
    let made = fs::create_dir(folder).or_else(|error| match error.kind() {
        ErrorKind::NotFound if parent != folder => {
            create_folder(parent, changed).and_then(|()| fs::create_dir(folder))
        }
        _ => Err(error),
    });
    match made {
        Ok(()) => drop(changed.insert(parent)),
        Err(_) if folder.is_dir() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    // Only Unix can open a folder.
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// Syncs the whole file system that `folder` is on, unless its device is among `done`.
#[cfg(target_os = "linux")]
pub(crate) fn sync_file_system(folder: &Path, done: &mut BTreeSet<u64>) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;

    if done.insert(folder.metadata()?.dev()) {
        rustix::fs::syncfs(File::open(folder)?)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn sync_file_system(folder: &Path, _: &mut BTreeSet<u64>) -> io::Result<()> {
    sync_folder(folder)
}

// Where a file or a new folder is written before it is renamed into its place.

/// A fixed name, so that the next run finds whatever a killed one left behind.
pub(crate) fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let digest = Fingerprint::of(name);
    path.with_file_name(format!(".{digest:.16}.tmp"))
}

pub(crate) fn is_draft(path: impl AsRef<Path>) -> bool {
    let name = path.as_ref().file_name().unwrap_or_default();
    let digest = name.as_encoded_bytes().strip_prefix(b".");
    let digest = digest.and_then(|name| name.strip_suffix(b".tmp"));
    digest.is_some_and(|digest| digest.len() == 16)
}

/// The drafts in which a killed run may have left this file below `root`.
pub(crate) fn drafts_for(path: &Path, root: &Path) -> impl Iterator<Item = PathBuf> {
    let below_root = path.ancestors().take_while(move |each| *each != root);
    below_root.map(draft_of)
}

pub(crate) fn has_draft(path: &Path, root: &Path) -> bool {
    drafts_for(path, root).any(|draft| draft.exists())
}

/// Removes a draft of either kind, if it is there.
pub(crate) fn discard(draft: &Path) -> io::Result<()> {
    match fs::symlink_metadata(draft) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(draft),
        Ok(_) => fs::remove_file(draft),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// The drafts for a batch of files.
///
/// A folder that does not exist yet is written whole under a draft's name. One rename then puts
/// all its files in place, which is much quicker than a rename for each.
#[derive(Default)]
pub(crate) struct Drafts<'a> {
    /// The files and folders whose drafts are to be renamed.
    pub(crate) renamed: Vec<&'a Path>,
    /// For each folder looked at, where its files are written if it does not exist.
    new_folders: HashMap<&'a Path, Option<PathBuf>>,
}

/// Where one file is written.
pub(crate) enum Draft {
    /// Beside its place, where there may be a file that it replaces.
    Beside(PathBuf),
    InNewFolder(PathBuf),
}

impl<'a> Drafts<'a> {
    pub(crate) fn add(&mut self, file: &'a Path) -> io::Result<Draft> {
        Ok(match self.new_folder(folder_of(file))? {
            Some(folder) => Draft::InNewFolder(folder.join(file.file_name().unwrap_or_default())),
            None => {
                self.renamed.push(file);
                Draft::Beside(draft_of(file))
            }
        })
    }

    /// The folders that the drafts are in, or are, and that do not exist yet.
    pub(crate) fn folders(&self) -> BTreeSet<&Path> {
        let new = self.new_folders.values().flatten();
        new.map(PathBuf::as_path).collect()
    }

    fn new_folder(&mut self, folder: &'a Path) -> io::Result<Option<&Path>> {
        if !self.new_folders.contains_key(folder) {
            let draft = self.look_at(folder)?;
            self.new_folders.insert(folder, draft);
        }
        Ok(self.new_folders[folder].as_deref())
    }

    fn look_at(&mut self, folder: &'a Path) -> io::Result<Option<PathBuf>> {
        let Some(name) = folder.file_name() else {
            return Ok(None);
        };
        if let Some(parent) = self.new_folder(folder_of(folder))? {
            return Ok(Some(parent.join(name)));
        }
        match fs::symlink_metadata(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let draft = draft_of(folder);
                discard(&draft)?;
                self.renamed.push(folder);
                Ok(Some(draft))
            }
            found => found.map(|_| None),
        }
    }
}

/// Above this many files, one sync of the file system beats a sync of each. Below it, it is not
/// worth waiting for other programs' data.
const SYNC_EACH_UP_TO: usize = 100;

/// What a new file holds, which need not be in memory until it is written.
pub(crate) trait Contents: Sync {
    fn write_to(&self, file: &mut File) -> io::Result<()>;
}

impl Contents for &[u8] {
    fn write_to(&self, file: &mut File) -> io::Result<()> {
        file.write_all(self)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct NewFile<'a, C = &'a [u8]> {
    pub(crate) path: &'a Path,
    pub(crate) bytes: C,
    /// Who may read it at most, from the moment it exists.
    pub(crate) readers: Readers,
    pub(crate) ownership: Ownership,
}

#[derive(Debug)]
pub(crate) struct WriteFailure {
    path: PathBuf,
    pub(crate) cause: io::Error,
}

impl From<WriteFailure> for ProjectError {
    fn from(WriteFailure { path, cause }: WriteFailure) -> Self {
        Self::write(&path, cause)
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> WriteFailure {
    move |cause| WriteFailure {
        path: path.to_owned(),
        cause,
    }
}

/// Replaces one file, and makes its folder if need be. The caller must hold the store's lock.
pub(crate) fn replace(file: NewFile<'_>) -> Result<(), WriteFailure> {
    let folder = folder_of(file.path);
    ensure_folder(folder).map_err(at(folder))?;
    let draft = draft_of(file.path);
    write_draft(&file, &Draft::Beside(draft.clone()), true)
        .and_then(|()| fs::rename(&draft, file.path))
        .and_then(|()| sync_folder(folder))
        .inspect_err(|_| drop(discard(&draft)))
        .map_err(at(file.path))
}

/// Writes a draft of every file and syncs, then renames the drafts and syncs again.
///
/// So a full disk stops the run before anything is replaced, and a key and its certificate change
/// within moments of each other. The caller must hold the store's lock.
pub(crate) fn replace_all(
    files: &[NewFile<'_, impl Contents>],
    tick: &(dyn Fn() + Sync),
) -> Result<(), WriteFailure> {
    let mut drafts = Drafts::default();
    let places = files
        .iter()
        .map(|file| drafts.add(file.path).map_err(at(file.path)));
    let places: Vec<Draft> = places.collect::<Result<_, _>>()?;
    let new_folders = drafts.folders();
    let changed_folders = BTreeSet::from_iter(drafts.renamed.iter().map(|each| folder_of(each)));

    let write = || {
        let sync_each = is_worth_syncing_each(files.len());
        (files.par_iter().zip(&places)).try_for_each(|(file, draft)| {
            let written = write_draft(file, draft, sync_each);
            written.inspect(|()| tick()).map_err(at(file.path))
        })?;
        if sync_each {
            sync_each_folder(&new_folders)?;
        } else {
            sync_file_systems(&changed_folders)?;
        }

        (drafts.renamed.par_iter())
            .try_for_each(|path| fs::rename(draft_of(path), path).map_err(at(path)))?;
        if is_worth_syncing_each(changed_folders.len()) {
            sync_each_folder(&changed_folders)
        } else {
            sync_file_systems(&changed_folders)
        }
    };
    write().inspect_err(|_| {
        let drafts = drafts.renamed.iter().map(|path| draft_of(path));
        drafts.for_each(|draft| drop(discard(&draft)));
    })
}

fn is_worth_syncing_each(count: usize) -> bool {
    count <= SYNC_EACH_UP_TO || cfg!(not(target_os = "linux"))
}

fn sync_each_folder(folders: &BTreeSet<&Path>) -> Result<(), WriteFailure> {
    (folders.par_iter()).try_for_each(|folder| sync_folder(folder).map_err(at(folder)))
}

fn sync_file_systems(folders: &BTreeSet<&Path>) -> Result<(), WriteFailure> {
    let mut done = BTreeSet::new();
    (folders.iter()).try_for_each(|folder| sync_file_system(folder, &mut done).map_err(at(folder)))
}

/// Deletes a file, and the folders below `root` that this empties.
pub(crate) fn delete(path: &Path, root: &Path) -> Result<(), WriteFailure> {
    for draft in drafts_for(path, root) {
        discard(&draft).map_err(at(&draft))?;
    }
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(at(path)(error)),
        _ => {}
    }
    let mut folders = path
        .ancestors()
        .skip(1)
        .take_while(|folder| *folder != root);
    let _still_in_use = folders.try_for_each(fs::remove_dir);
    Ok(())
}

/// Writes a file that must not exist yet.
pub(crate) fn create_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder_of(path))?;
    let mut file = File::create_new(path)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    written.inspect_err(|_| drop(fs::remove_file(path)))
}

fn write_draft(file: &NewFile<'_, impl Contents>, draft: &Draft, sync: bool) -> io::Result<()> {
    let (path, old) = match draft {
        Draft::Beside(path) => (path, fs::metadata(file.path).ok()),
        Draft::InNewFolder(path) => (path, None),
    };
    let create = || (file.readers).create(path, old.as_ref().map(|old| (file.path, old)));
    let mut handle = create().or_else(|error| match (error.kind(), draft) {
        (ErrorKind::AlreadyExists, Draft::Beside(_)) => discard(path).and_then(|()| create()),
        (ErrorKind::NotFound, Draft::InNewFolder(_)) => {
            fs::create_dir_all(folder_of(path)).and_then(|()| create())
        }
        _ => Err(error),
    })?;
    file.ownership.give_to(&handle)?;
    file.bytes.write_to(&mut handle)?;
    if sync { handle.sync_all() } else { Ok(()) }
}
