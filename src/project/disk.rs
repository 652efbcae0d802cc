//! Durable writes: a file is whole and old, or whole and new, whenever the power goes.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
#[cfg(unix)]
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::ProjectError;
use crate::x509::Fingerprint;

/// Above this many files, one sync of the file system beats a sync of each. Below it, it is not
/// worth waiting for other programs' data.
const SYNC_EACH_UP_TO: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct NewFile<'a> {
    pub(super) path: &'a Path,
    pub(super) bytes: &'a [u8],
    /// Readable by its owner alone, from the moment it exists.
    pub(super) private: bool,
}

pub(super) fn replace(path: &Path, bytes: &[u8], private: bool) -> Result<(), ProjectError> {
    replace_all(
        &[NewFile {
            path,
            bytes,
            private,
        }],
        &|| {},
    )
}

/// Writes every file beside its place and syncs, then renames them all and syncs again.
///
/// So a full disk stops the run before anything is replaced, and a key and its certificate change
/// within moments of each other. The caller must hold the store's lock.
pub(super) fn replace_all(
    files: &[NewFile<'_>],
    tick: &(dyn Fn() + Sync),
) -> Result<(), ProjectError> {
    let sync_each = files.len() <= SYNC_EACH_UP_TO || cfg!(not(target_os = "linux"));
    let mut folders: BTreeSet<&Path> = files.iter().map(|file| folder_of(file.path)).collect();
    for folder in folders.clone() {
        create_folder(folder, &mut folders).map_err(|error| ProjectError::write(folder, error))?;
    }
    let sync_folders = || match sync_each {
        true => folders
            .par_iter()
            .try_for_each(|folder| sync_folder(folder)),
        false => sync_file_systems(&folders),
    };

    let drafts: Vec<PathBuf> = files.iter().map(|file| draft_of(file.path)).collect();
    let each = |act: &(dyn Fn(&NewFile<'_>, &Path) -> io::Result<()> + Sync)| {
        let mut pairs = files.iter().zip(&drafts);
        let act = |(file, draft): (&NewFile<'_>, &PathBuf)| {
            act(file, draft).map_err(|error| ProjectError::write(file.path, error))
        };
        match files.len() {
            1 => pairs.try_for_each(act),
            _ => files.par_iter().zip(&drafts).try_for_each(act),
        }
    };
    let result = each(&|file, draft| write_draft(file, draft, sync_each).inspect(|()| tick()))
        .and_then(|()| if sync_each { Ok(()) } else { sync_folders() })
        .and_then(|()| each(&|file, draft| fs::rename(draft, file.path)))
        .and_then(|()| sync_folders());
    if result.is_err() {
        drafts.iter().for_each(|draft| drop(fs::remove_file(draft)));
    }
    result
}

/// Deletes a file, and the folders below `root` that this empties.
pub(super) fn delete(path: &Path, root: &Path) -> Result<(), ProjectError> {
    for file in [&draft_of(path), path] {
        match fs::remove_file(file) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(ProjectError::write(file, error));
            }
            _ => {}
        }
    }
    let mut folders = path
        .ancestors()
        .skip(1)
        .take_while(|folder| *folder != root);
    let _still_in_use = folders.try_for_each(fs::remove_dir);
    Ok(())
}

/// Writes a file that must not exist yet.
pub(super) fn create_new(path: &Path, bytes: &[u8]) -> Result<(), ProjectError> {
    fs::create_dir_all(folder_of(path)).map_err(|error| ProjectError::write(path, error))?;
    let mut file = File::create_new(path).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => ProjectError::SpecExists { path: path.into() },
        _ => ProjectError::write(path, error),
    })?;
    file.write_all(bytes)
        .and_then(|()| file.sync_all())
        .map_err(|error| {
            let _ = fs::remove_file(path);
            ProjectError::write(path, error)
        })
}

/// Keeps git out of `folder`, unless someone has their own rules there.
pub(super) fn ignore_in_git(folder: &Path) -> Result<(), ProjectError> {
    let path = folder.join(".gitignore");
    match path.symlink_metadata() {
        Ok(_) => Ok(()),
        Err(_) => replace(&path, b"# This folder holds private keys.\n*\n", false),
    }
}

/// Reads a file, or gives `None` if nothing at all is there. A link that leads nowhere is an error.
pub(super) fn read(path: &Path) -> Result<Option<(Vec<u8>, fs::Metadata)>, ProjectError> {
    let contents = fs::metadata(path).and_then(|metadata| match metadata.is_file() {
        true => Ok((fs::read(path)?, metadata)),
        false => Err(io::Error::other("it is not a regular file; move it away")),
    });
    match contents {
        Ok(contents) => Ok(Some(contents)),
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => Err(ProjectError::read(path, error)),
    }
}

/// Whether anyone at all may read the file. A group may be how the operator lets etcd in.
pub(super) fn is_exposed(metadata: &fs::Metadata) -> bool {
    #[cfg(unix)]
    return metadata.permissions().mode() & 0o004 != 0;
    #[cfg(not(unix))]
    return false;
}

/// Makes `folder` and its parents durably.
pub(super) fn ensure_folder(folder: &Path) -> Result<(), ProjectError> {
    let mut changed = BTreeSet::new();
    create_folder(folder, &mut changed).map_err(|error| ProjectError::write(folder, error))?;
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

/// A fixed name, so that the next run reuses whatever a killed one left behind.
pub(super) fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let digest = Fingerprint::of(name);
    path.with_file_name(format!(".{digest:.16}.tmp"))
}

fn write_draft(file: &NewFile<'_>, draft: &Path, sync: bool) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    #[cfg(unix)]
    options.mode(if file.private { 0o600 } else { 0o644 });
    let mut handle = options.open(draft).or_else(|error| match error.kind() {
        ErrorKind::AlreadyExists => fs::remove_file(draft).and_then(|()| options.open(draft)),
        _ => Err(error),
    })?;
    handle.write_all(file.bytes)?;
    if sync { handle.sync_all() } else { Ok(()) }
}

fn sync_folder(folder: &Path) -> Result<(), ProjectError> {
    // Only Unix can open a folder.
    match cfg!(unix) {
        true => File::open(folder).and_then(|handle| handle.sync_all()),
        false => Ok(()),
    }
    .map_err(|error| ProjectError::write(folder, error))
}

/// Syncs each file system that one of `folders` is on.
#[cfg(target_os = "linux")]
fn sync_file_systems(folders: &BTreeSet<&Path>) -> Result<(), ProjectError> {
    use std::os::unix::fs::MetadataExt;

    let mut devices: BTreeSet<u64> = BTreeSet::new();
    let mut sync = |folder: &Path| -> io::Result<()> {
        if devices.insert(folder.metadata()?.dev()) {
            rustix::fs::syncfs(File::open(folder)?)?;
        }
        Ok(())
    };
    folders
        .iter()
        .try_for_each(|folder| sync(folder).map_err(|error| ProjectError::write(folder, error)))
}

#[cfg(not(target_os = "linux"))]
fn sync_file_systems(folders: &BTreeSet<&Path>) -> Result<(), ProjectError> {
    folders.iter().try_for_each(|folder| sync_folder(folder))
}

fn folder_of(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}
