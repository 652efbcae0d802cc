use std::io;
use std::path::Path;

use crate::kube::ManifestError;
use crate::text::{HIDDEN_KEY, hide_secrets, printable};

/// The files and folders under one folder. The outputs of 10,000 leaves are a tenth of this.
pub(super) const FILES: usize = 500_000;

/// An input could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// The system would not list or read it.
    #[error("cannot read {}: {cause}", printable(.file))]
    Io {
        /// The file or folder.
        file: String,
        /// What the system said.
        #[source]
        cause: io::Error,
    },

    /// It is meant as a Secret, a manifest or etcd's configuration, and is not valid.
    #[error("{}: {cause}", printable(.file))]
    Manifest {
        /// The file.
        file: String,
        /// What is wrong with it.
        #[source]
        cause: ManifestError,
    },

    /// A folder holds more files than the limit.
    #[error(
        "{} holds more than the limit of {FILES} files; name the folders with the certificates",
        printable(.folder)
    )]
    TooManyFiles {
        /// The folder that was given.
        folder: String,
    },
}

impl InputError {
    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |mut cause| {
            let file = hide_secrets(&path.to_string_lossy()).into_owned();
            if file.contains(HIDDEN_KEY) {
                cause = io::Error::new(cause.kind(), "give the path of a file, not the key itself");
            }
            Self::Io { file, cause }
        }
    }

    /// The file or folder, and what is wrong with it.
    pub(crate) fn parts(&self) -> (&str, String) {
        match self {
            Self::Io { file, cause } => (file, cause.to_string()),
            Self::Manifest { file, cause } => (file, cause.to_string()),
            Self::TooManyFiles { folder } => (folder, format!("it has over {FILES} files")),
        }
    }
}
