//! Keeps the spec, `pki.lock`, the store and `out` apart, wherever links lead.
//!
//! `out` gets deployed, so the store must not be in it. git ignores both, so the spec and
//! `pki.lock` must be in neither.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::error::{ErrorKind, ProjectError, shown};

/// More links in a row than any system follows.
const LINKS: usize = 40;

pub(super) struct Places<'a> {
    pub(super) spec: &'a Path,
    pub(super) lock_file: &'a Path,
    /// `None` if it is not a folder.
    pub(super) store: Option<&'a Path>,
    pub(super) out: &'a Path,
}

impl Places<'_> {
    /// Whether the paths overlap as they are written.
    pub(super) fn overlap(&self) -> bool {
        let [spec, out] = [self.spec, self.out].map(|path| resolve(path, 0));
        let clashes = |store: PathBuf| {
            spec.starts_with(&store) || out.starts_with(&store) || store.starts_with(&out)
        };
        spec.starts_with(&out) || self.store.map(|path| resolve(path, 0)).is_some_and(clashes)
    }

    /// Refuses links that make them overlap.
    pub(super) fn check_links(&self) -> Result<(), ProjectError> {
        let spec = real_path(self.spec);
        let spec_folder = real_path(self.spec.parent().unwrap_or(self.spec));
        let refuse = |link: &Path, danger: &'static str| {
            Err(ErrorKind::Spec.error(format_args!(
                "{} leads by a link to {}, which {danger}; remove the link, or point it elsewhere",
                shown(link),
                shown(&real_path(link))
            )))
        };
        let holds_spec =
            |folder: &Path| spec.starts_with(folder) || spec_folder.starts_with(folder);

        // If both overlap, the one that is itself a link is blamed.
        let mut folders = vec![(self.out, self.store)];
        folders.extend(self.store.map(|store| (store, Some(self.out))));
        folders.sort_by_key(|(folder, _)| !folder.is_symlink());
        for &(folder, other) in &folders {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let links = entries
                .map(|entry| entry.path())
                .filter(|path| path.is_symlink());
            for path in std::iter::once(folder.to_owned()).chain(links) {
                let target = real_path(&path);
                if holds_spec(&target) {
                    return refuse(
                        &path,
                        "holds the spec, so git would ignore the spec or see the keys",
                    );
                }
                if other.is_some_and(|other| are_nested(&target, other)) {
                    return refuse(&path, "would put the store's CA keys among the outputs");
                }
            }
        }
        for file in [self.spec, self.lock_file]
            .into_iter()
            .filter(|file| file.is_symlink())
        {
            let target = real_path(file);
            if folders
                .iter()
                .any(|(folder, _)| target.starts_with(real_path(folder)))
            {
                return refuse(file, "git ignores");
            }
        }
        Ok(())
    }
}

/// Whether one of two places is, or is inside, the other.
pub(super) fn are_nested(one: &Path, other: &Path) -> bool {
    let [one, other] = [one, other].map(real_path);
    one.starts_with(&other) || other.starts_with(&one)
}

/// Where `path` leads, whether or not anything is there yet.
pub(super) fn real_path(path: &Path) -> PathBuf {
    resolve(path, LINKS)
}

/// An absolute path without `.` or `..`, and with up to `links` links followed.
fn resolve(path: &Path, links: usize) -> PathBuf {
    let absolute = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into());
    let (mut resolved, mut rest, mut links) = (PathBuf::new(), absolute, links);
    'path: loop {
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            match part {
                Component::CurDir => continue,
                Component::ParentDir => {
                    resolved.pop();
                }
                part => resolved.push(part),
            }
            if links > 0
                && let Ok(target) = fs::read_link(&resolved)
            {
                links -= 1;
                resolved.pop();
                rest = target.join(parts.as_path());
                continue 'path;
            }
        }
        return resolved;
    }
}
