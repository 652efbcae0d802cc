//! A temporary folder to run commands in.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{BINARY, Outcome, command, run};

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn inside(parent: &Path) -> Self {
        Self(tempfile::tempdir_in(parent).unwrap())
    }

    /// A folder with this `pki.yaml`.
    pub fn with_spec(spec: &str) -> Self {
        let folder = Self::new();
        folder.write("pki.yaml", spec);
        folder
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root().join(relative)
    }

    /// Writes a file, making its folders.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn bytes(&self, relative: impl AsRef<Path>) -> Vec<u8> {
        let path = self.path(relative);
        fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    #[track_caller]
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        String::from_utf8(self.bytes(relative)).unwrap()
    }

    /// A command that will run in this folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = command(program);
        command.current_dir(self.root());
        command
    }

    /// Runs a program here. `arguments` is split as a shell would, with nothing expanded.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &str) -> Outcome {
        run(self.command(program).args(shlex::split(arguments).unwrap()))
    }

    /// Runs our binary here.
    pub fn pki(&self, arguments: &str) -> Outcome {
        self.run(BINARY, arguments)
    }
}

/// Every file under `root`, by relative path. Empty if `root` is not there.
pub fn snapshot(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files(root)
        .map(|relative| (relative.clone(), fs::read(root.join(relative)).unwrap()))
        .collect()
}

/// Copies every file under `from` to `to`, each by a rename, so that a running etcd never reads
/// half of one.
#[track_caller]
pub fn copy_tree(from: &Path, to: &Path) {
    assert!(from.is_dir(), "{} is not a folder", from.display());
    for relative in files(from) {
        let target = to.join(&relative);
        let arriving = target.with_extension("arriving");
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(from.join(&relative), &arriving).unwrap();
        fs::rename(arriving, target).unwrap();
    }
}

fn files(root: &Path) -> impl Iterator<Item = PathBuf> {
    let walk = root.exists().then(|| walkdir::WalkDir::new(root));
    walk.into_iter()
        .flatten()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
        .map(move |entry| entry.path().strip_prefix(root).unwrap().to_owned())
}
