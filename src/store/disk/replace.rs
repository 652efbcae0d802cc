use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::drafts::{Draft, Drafts, discard, draft_of, drafts_for};
use super::folders::{ensure_folder, folder_of, sync_file_system, sync_folder};
use super::ownership::Ownership;
use super::permissions::Readers;
use crate::error::ProjectError;

/// Above this many files, one sync of the file system beats a sync of each. Below it, it is not
/// worth waiting for other programs' data.
const SYNC_EACH_UP_TO: usize = 100;

#[derive(Clone, Copy)]
pub(crate) struct NewFile<'a> {
    pub(crate) path: &'a Path,
    pub(crate) bytes: &'a [u8],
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
    files: &[NewFile<'_>],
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

fn write_draft(file: &NewFile<'_>, draft: &Draft, sync: bool) -> io::Result<()> {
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
    handle.write_all(file.bytes)?;
    if sync { handle.sync_all() } else { Ok(()) }
}
