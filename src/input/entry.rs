use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zeroize::Zeroizing;

use super::load::Source;
use super::pool::Pool;
use super::{Content, InputError};
use crate::kube::read::{Bytes, DataObject};

/// Endings that promise a certificate, a key or a CRL.
pub(super) const EXTENSIONS: [&str; 7] = ["crt", "cer", "cert", "pem", "der", "key", "crl"];

/// What holds entries side by side.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Group {
    /// Under its real path, if it is on disk.
    Folder(PathBuf),
    /// Also a ConfigMap.
    Secret {
        file: String,
        namespace: Option<String>,
        name: String,
    },
}

impl Group {
    pub(crate) fn of_object(object: &DataObject) -> Self {
        Self::Secret {
            file: object.file.clone(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
        }
    }

    /// The names that lead to it, its own last.
    pub(crate) fn path(&self) -> Vec<&str> {
        match self {
            Self::Folder(path) => path.iter().filter_map(|part| part.to_str()).collect(),
            Self::Secret {
                file,
                namespace,
                name,
            } => vec![file, namespace.as_deref().unwrap_or_default(), name],
        }
    }

    /// How reports name the value of `key`: `secrets.yaml#namespace/name/key`, or `name.yaml#key`
    /// if the file bears the Secret's name.
    pub(crate) fn name_of(&self, key: &str) -> String {
        match self {
            Self::Folder(path) => path.join(key).display().to_string(),
            Self::Secret {
                file,
                namespace,
                name,
            } => match namespace {
                _ if Path::new(file).file_stem() == Some(name.as_ref()) => format!("{file}#{key}"),
                Some(namespace) => format!("{file}#{namespace}/{name}/{key}"),
                None => format!("{file}#{name}/{key}"),
            },
        }
    }
}

/// One file, or one value of a Secret.
pub(crate) struct Entry {
    /// How reports name it.
    pub(crate) name: String,
    pub(crate) group: Arc<Group>,
    /// The last part of its path, or its key in the Secret.
    pub(crate) file_name: String,
    /// What etcd would read.
    pub(crate) bytes: Bytes,
    /// The permission bits of a regular file on Unix.
    pub(crate) mode: Option<u32>,
    pub(crate) content: Arc<Content>,
}

impl Entry {
    /// Reads a regular file as PEM or DER, whatever it holds.
    pub(crate) fn read(path: &Path) -> Result<Self, InputError> {
        let source = Source::named(path)?;
        let (bytes, mode) = source.read_regular()?;
        Ok(Self::of_file(source, bytes, mode, &Pool::default()))
    }

    /// Reads a value of a Secret or a ConfigMap as PEM or DER, whatever it holds.
    pub(crate) fn read_value(group: &Arc<Group>, key: &str, bytes: &Bytes) -> Self {
        Self::of_value(group, key, bytes, &Pool::default())
    }

    pub(super) fn of_file(source: Source, bytes: Vec<u8>, mode: Option<u32>, pool: &Pool) -> Self {
        let (bytes, content) = pool.share(Arc::new(Zeroizing::new(bytes)));
        Self {
            name: source.name(),
            file_name: source.file_name(),
            group: source.folder,
            bytes,
            mode,
            content,
        }
    }

    pub(super) fn of_value(group: &Arc<Group>, key: &str, bytes: &Bytes, pool: &Pool) -> Self {
        let (bytes, content) = pool.share(bytes.clone());
        Self {
            name: group.name_of(key),
            group: group.clone(),
            file_name: key.to_owned(),
            bytes,
            mode: None,
            content,
        }
    }

    /// Whether it holds a certificate, key or CRL, or its name promises one and it holds nothing.
    pub(super) fn is_relevant(&self) -> bool {
        let extension: String = extension(&self.file_name);
        match &*extension {
            // Scripts, notes and settings quote PEM too, and no program loads them as such.
            "md" | "sh" | "conf" | "config" | "toml" | "ini" | "yaml" | "yml" | "json"
                if !self.bytes.starts_with(b"-----BEGIN ") =>
            {
                false
            }
            _ if !self.content.is_empty() => true,
            // A request or a public key in such a file has been mistaken for the real thing.
            "crt" | "cer" | "cert" | "key" => true,
            extension => EXTENSIONS.contains(&extension) && !self.content.has_other,
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// What follows the last dot, in lower case.
pub(crate) fn extension(file_name: &str) -> String {
    let (_, extension) = file_name.rsplit_once('.').unwrap_or_default();
    extension.to_ascii_lowercase()
}
