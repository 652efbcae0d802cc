//! A store in a folder.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256, digest};
use data_encoding::HEXLOWER;

use super::access::{self, Readers};
use super::blobs::{FOLDERS, SAVED};
use super::disk::{self, NewFile};
use super::interface::{Access, Blob, Store, Version};
use crate::text::Wiped;

/// Renaming over a locked file would defeat the lock, so it has a file of its own.
const LOCK: &str = "etcd-pki/lock";

/// A [`Store`] in a folder, which is what a [`Project`](crate::Project) uses by default.
///
/// Each blob is a file that only its owner can read. A file system has no conditional write, so
/// writes are safe from races only while [the lock](Store::try_lock) is held. An engine always
/// holds it.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, FolderStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let folder = tempfile::tempdir()?;
/// let store = folder.path().join("store");
///
/// Engine::new(&spec, FolderStore::new(&store))?.apply(&ApplyOptions::default(), now)?;
/// assert!(store.join("private/etcd-peers-ca/keyset.yaml").is_file());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct FolderStore {
    root: PathBuf,
}

impl FolderStore {
    /// The folder is made when something is first written.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            root: folder.into(),
        }
    }

    fn path(&self, name: &str) -> io::Result<PathBuf> {
        if !Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "the name leads out of the store",
            ));
        }
        Ok(self.root.join(name))
    }

    fn lock_for_writing(&self) -> io::Result<WriteLock> {
        let path = self.root.join(LOCK);
        let is_absent =
            |folder: &&Path| !folder.as_os_str().is_empty() && folder.symlink_metadata().is_err();
        let made = path
            .ancestors()
            .skip(1)
            .take_while(is_absent)
            .map(Path::to_owned)
            .collect();
        let opened = disk::ensure_folder(disk::folder_of(&path))
            .and_then(|()| OpenOptions::new().append(true).create(true).open(&path));
        let file = match opened {
            // A run that wrote nothing has just taken its folders away again.
            Err(error) if error.kind() == ErrorKind::NotFound && !self.root.is_symlink() => {
                return Err(ErrorKind::WouldBlock.into());
            }
            opened => opened?,
        };
        file.try_lock()?;
        if !access::is_at(&file, &path) {
            return Err(ErrorKind::WouldBlock.into());
        }
        access::close_to_others(&self.root.join(SAVED))?;
        Ok(WriteLock {
            _file: file,
            path,
            made,
            root: self.root.clone(),
        })
    }
}

impl Store for FolderStore {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        Ok(
            disk::read(&self.path(name)?)?.map(|(bytes, metadata)| Blob {
                version: version_of(&bytes),
                is_exposed: Readers::of(&metadata) != Readers::Owner,
                bytes,
            }),
        )
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        if version_on_disk(&self.path(name)?)?.as_ref() != expected {
            return Ok(None);
        }
        disk::ignore_in_git(&self.root)?;
        let file = NewFile {
            path: &self.path(name)?,
            bytes,
            readers: Readers::Owner,
            ownership: Default::default(),
        };
        disk::replace(file).map_err(|failure| failure.cause)?;
        Ok(Some(version_of(bytes)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let (mut names, mut rest) = (Vec::new(), Vec::from(FOLDERS.map(str::to_owned)));
        // Links are followed, as in reading. The system refuses a path that goes round and round.
        while let Some(name) = rest.pop() {
            let path = self.root.join(&name);
            match fs::metadata(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {}
                Err(error) => return Err(error),
                Ok(metadata) if metadata.is_dir() => {
                    for entry in fs::read_dir(&path)? {
                        let file = entry?.file_name().into_string();
                        let odd = |file| {
                            io::Error::other(format!("{file:?} in {name} is not UTF-8; rename it"))
                        };
                        rest.push(format!("{name}/{}", file.map_err(odd)?));
                    }
                }
                Ok(_) if name == LOCK => {}
                Ok(_) => names.push(name),
            }
        }
        Ok(names)
    }

    fn location(&self, name: &str) -> PathBuf {
        if name.is_empty() {
            self.root.clone()
        } else {
            self.root.join(name)
        }
    }

    fn try_lock(&self, access: Access) -> io::Result<Box<dyn Send>> {
        if access == Access::Write {
            return Ok(Box::new(self.lock_for_writing()?));
        }
        // A reader creates nothing.
        match File::open(self.root.join(LOCK)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Box::new(())),
            opened => {
                let file = opened?;
                file.try_lock_shared()?;
                Ok(Box::new(file))
            }
        }
    }
}

fn version_of(bytes: &[u8]) -> Version {
    Version::new(HEXLOWER.encode(digest(&SHA256, bytes).as_ref()))
}

/// Reads a piece at a time, since a large state would otherwise be in memory twice.
fn version_on_disk(path: &Path) -> io::Result<Option<Version>> {
    if !path.is_file() {
        return Ok(disk::read(path)?.map(|(bytes, _)| version_of(&bytes)));
    }
    let (mut file, mut hasher) = (File::open(path)?, Context::new(&SHA256));
    let mut piece = Wiped::new(vec![0; 1 << 16]);
    loop {
        match file.read(&mut piece)? {
            0 => {
                return Ok(Some(Version::new(
                    HEXLOWER.encode(hasher.finish().as_ref()),
                )));
            }
            length => hasher.update(&piece[..length]),
        }
    }
}

struct WriteLock {
    _file: File,
    path: PathBuf,
    root: PathBuf,
    /// The folders that were made for the lock, innermost first.
    made: Vec<PathBuf>,
}

/// A run that was refused leaves no empty store in the way of the one to be restored.
impl Drop for WriteLock {
    fn drop(&mut self) {
        let holds_one =
            |folder: &Path| fs::read_dir(folder).is_ok_and(|entries| entries.count() == 1);
        let has_new_blobs = !holds_one(disk::folder_of(&self.path))
            || (self.made.contains(&self.root) && !holds_one(&self.root));
        if !self.made.is_empty() && !has_new_blobs {
            // What cannot be removed does no harm.
            let _ = fs::remove_file(&self.path)
                .and_then(|()| self.made.iter().try_for_each(fs::remove_dir));
        }
    }
}
