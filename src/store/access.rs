//! Who may read a file: keeping that when it is replaced, and setting what a spec states. Only Unix has any of it.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use crate::value::{FileMode, FileOwner};

/// The widest circle that can read a file, or that may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readers {
    Owner,
    /// A group may be how the operator lets etcd read a key. A new file starts without it.
    Group,
    Anyone,
}

#[cfg(unix)]
impl Readers {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        match metadata.mode() {
            mode if mode & 0o004 != 0 => Self::Anyone,
            mode if mode & 0o040 != 0 => Self::Group,
            _ => Self::Owner,
        }
    }

    /// Creates the file that will take the place of `old`, with its owner, group and mode. If more
    /// could read `old` than may, only the owner can read the new one.
    pub(crate) fn create(self, draft: &Path, old: Option<(&Path, &Metadata)>) -> io::Result<File> {
        let mode = if self == Self::Anyone && old.is_none() {
            0o644
        } else {
            0o600
        };
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(draft)?;
        let Some((old, metadata)) = old else {
            return Ok(file);
        };

        let (own, owner) = (file.metadata()?, (metadata.uid(), metadata.gid()));
        if (own.uid(), own.gid()) != owner {
            let changed = fchown(&file, Some(owner.0), Some(owner.1));
            // Its owner loses nothing if everyone can read it.
            if changed.is_err() && Self::of(metadata) != Self::Anyone {
                let reason = format!(
                    "it belongs to {}:{}, which this user cannot give a new file (run as that user or as root)",
                    owner.0, owner.1
                );
                return Err(io::Error::new(ErrorKind::PermissionDenied, reason));
            }
        }
        if Self::of(metadata) <= self {
            copy_acl(old, &file)?;
            if metadata.mode() != own.mode() {
                file.set_permissions(fs::Permissions::from_mode(metadata.mode() & 0o777))?;
            }
        }
        Ok(file)
    }
}

#[cfg(not(unix))]
impl Readers {
    pub(crate) fn of(_: &Metadata) -> Self {
        Self::Owner
    }

    pub(crate) fn create(self, draft: &Path, _: Option<(&Path, &Metadata)>) -> io::Result<File> {
        OpenOptions::new().write(true).create_new(true).open(draft)
    }
}

/// With an ACL, a mode's group bits are only a mask. Without it they would open the file to its group.
#[cfg(target_os = "linux")]
fn copy_acl(old: &Path, new: &File) -> io::Result<()> {
    const ACL: &str = "system.posix_acl_access";
    let mut acl = [0; 4096];
    if let Ok(length) = rustix::fs::getxattr(old, ACL, &mut acl) {
        rustix::fs::fsetxattr(new, ACL, &acl[..length], rustix::fs::XattrFlags::empty())?;
    }
    Ok(())
}

#[cfg(all(unix, not(target_os = "linux")))]
fn copy_acl(_: &Path, _: &File) -> io::Result<()> {
    Ok(())
}

/// Leaves every file below `folder` to its owner alone. Links are not followed.
pub(crate) fn close_to_others(folder: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            close_to_others(&entry.path())?;
        } else if metadata.is_file() && Readers::of(&metadata) != Readers::Owner {
            #[cfg(unix)]
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o600))?;
        }
    }
    Ok(())
}

/// Whether an open file is still the one at `path`.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    #[cfg(unix)]
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    #[cfg(not(unix))]
    let identity = |_: Metadata| ();
    file.metadata().map(identity).ok() == path.metadata().map(identity).ok()
}

// Giving a file the owner and mode that a spec states. Only Unix has them.

/// What a file must have. Whatever is `None` is left as it is.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) struct Ownership {
    user: Option<u32>,
    group: Option<u32>,
    mode: Option<u32>,
}

impl Ownership {
    pub(crate) fn has_mode(self) -> bool {
        self.mode.is_some()
    }
}

#[cfg(unix)]
impl Ownership {
    /// Names are those of this machine.
    pub(crate) fn look_up(owner: Option<&FileOwner>, mode: Option<FileMode>) -> io::Result<Self> {
        use nix::unistd::{Group, User};

        let id = |name: &str, kind: &str, find: fn(&str) -> nix::Result<Option<u32>>| {
            let found = name.parse().map(Some).or_else(|_| find(name))?;
            found.ok_or_else(|| {
                io::Error::other(format!(
                    "this machine has no {kind} `{name}` (write the number that it has on the node)"
                ))
            })
        };
        let uid = |name: &str| Ok(User::from_name(name)?.map(|user| user.uid.as_raw()));
        let gid = |name: &str| Ok(Group::from_name(name)?.map(|group| group.gid.as_raw()));
        let user = owner.and_then(|owner| owner.user.as_deref());
        let group = owner.and_then(|owner| owner.group.as_deref());
        Ok(Self {
            user: user.map(|name| id(name, "user", uid)).transpose()?,
            group: group.map(|name| id(name, "group", gid)).transpose()?,
            mode: mode.map(FileMode::bits),
        })
    }

    pub(crate) fn is_that_of(self, metadata: &Metadata) -> bool {
        self.user.is_none_or(|user| user == metadata.uid())
            && self.group.is_none_or(|group| group == metadata.gid())
            && self.mode.is_none_or(|mode| mode == metadata.mode() & 0o777)
    }

    /// The owner changes first, so that the mode never opens the file to the wrong group.
    pub(crate) fn give_to(self, file: &File) -> io::Result<()> {
        if self.user.or(self.group).is_some() {
            fchown(file, self.user, self.group).map_err(|error| {
                let reason = "this user cannot give it the `owner` in the spec (run as root, or drop `owner`)";
                io::Error::new(error.kind(), reason)
            })?;
        }
        let mode = self.mode.map(PermissionsExt::from_mode);
        mode.map_or(Ok(()), |mode| file.set_permissions(mode))
    }
}

#[cfg(not(unix))]
impl Ownership {
    pub(crate) fn look_up(owner: Option<&FileOwner>, mode: Option<FileMode>) -> io::Result<Self> {
        if owner.is_some() || mode.is_some() {
            return Err(io::Error::other(
                "only Unix has an `owner` and a `mode` (drop them)",
            ));
        }
        Ok(Self::default())
    }

    pub(crate) fn is_that_of(self, _: &Metadata) -> bool {
        true
    }

    pub(crate) fn give_to(self, _: &File) -> io::Result<()> {
        Ok(())
    }
}
