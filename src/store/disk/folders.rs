//! Making folders, and making their entries durable.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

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

pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    // Only Unix can open a folder.
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// Syncs the whole file system that `folder` is on, unless its device is among `done`.
#[cfg(target_os = "linux")]
pub(super) fn sync_file_system(folder: &Path, done: &mut BTreeSet<u64>) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;

    if done.insert(folder.metadata()?.dev()) {
        rustix::fs::syncfs(File::open(folder)?)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn sync_file_system(folder: &Path, _: &mut BTreeSet<u64>) -> io::Result<()> {
    sync_folder(folder)
}
