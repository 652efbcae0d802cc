//! One input, and where it came from.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use super::content::Content;
use super::inputs::{InputError, Pool};
use crate::secret::{Bytes, DataObject};
use crate::text;
use crate::x509::container::Unlocker;
use crate::x509::{Certificate, CertificateError, KeyError};

/// Endings that promise a certificate, a key or a CRL.
pub(crate) const EXTENSIONS: [&str; 7] = ["crt", "cer", "cert", "pem", "der", "key", "crl"];

/// Endings that promise a certificate or a key, and nothing else.
const PEM_EXTENSIONS: [&str; 4] = ["crt", "cer", "cert", "key"];

/// A file that several parts of a survey refer to.
pub(crate) type File = Arc<Entry>;

/// One file, or one value of a Secret or of another document.
#[derive(Clone)]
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
    /// Whether the user named this very file, as opposed to its folder or its Secret.
    pub(crate) is_named: bool,
    pub(crate) content: Arc<Content>,
    /// What a container holds, as PEM, unless the file is meant for etcd. It is judged in place of
    /// `bytes`.
    pub(crate) unpacked: Option<Bytes>,
}

impl Entry {
    pub(crate) fn first_certificate(&self) -> Option<&Certificate> {
        self.content.certificates.first()
    }

    /// Reads a value of a Secret or a ConfigMap as PEM or DER, whatever it holds.
    pub(crate) fn read_value(group: &Arc<Group>, key: &str, bytes: &Bytes) -> Self {
        Self::of_value(group, key, bytes, &Pool::default())
    }

    pub(crate) fn of_file(source: &Source, bytes: Bytes, mode: Option<u32>, pool: &Pool) -> Self {
        let (bytes, content) = pool.share(bytes);
        Self {
            mode,
            content,
            ..Self::of_text(source, bytes)
        }
    }

    /// A file of settings, in which no PEM is looked for.
    pub(crate) fn of_text(source: &Source, bytes: Bytes) -> Self {
        Self {
            name: source.name(),
            file_name: source.file_name(),
            group: source.folder.clone(),
            bytes,
            mode: None,
            is_named: source.is_named,
            content: Arc::default(),
            unpacked: None,
        }
    }

    pub(crate) fn of_value(group: &Arc<Group>, key: &str, bytes: &Bytes, pool: &Pool) -> Self {
        let (bytes, content) = pool.share(bytes.clone());
        Self {
            name: group.name_of(key),
            group: group.clone(),
            file_name: key.to_owned(),
            bytes,
            mode: None,
            is_named: false,
            unpacked: None,
            content,
        }
    }

    /// Opens a container or an encrypted key, as far as `unlocker` allows.
    pub(crate) fn unlock(&mut self, unlocker: &Unlocker<'_>) {
        if self.content.is_locked() {
            self.content = Arc::new(Content::read_with(&self.bytes, Some(unlocker)));
        }
        if self.content.container.is_some() && !self.is_named_as_pem() {
            self.unpacked = Some(Arc::new(self.content.to_pem()));
        }
    }

    /// The file as a program that is pointed at it gets it, with a container left packed.
    pub(crate) fn packed(self: &Arc<Self>) -> File {
        match self.unpacked {
            Some(_) => Arc::new(Self {
                unpacked: None,
                ..Self::clone(self)
            }),
            None => self.clone(),
        }
    }

    /// Whether it is a request or a container that gave nothing, under a name that promises no more.
    pub(crate) fn has_nothing_to_judge(&self) -> bool {
        let Content {
            container,
            requests,
            ..
        } = &*self.content;
        self.content.is_empty()
            && (container.is_some() || !requests.is_empty())
            && !PEM_EXTENSIONS.contains(&&*extension(&self.file_name))
    }

    fn only_quotes_pem(&self) -> bool {
        let content = &*self.content;
        let is_read =
            !content.certificates.is_empty() || !content.keys.is_empty() || content.crl.is_some();
        let is_found = !self.is_named && matches!(*self.group, Group::Folder(_));
        let is_damaged = matches!(
            content.certificate_fault,
            Some(CertificateError::DamagedPem { .. })
        ) || content.key_fault == Some(KeyError::Malformed);
        is_found
            && is_damaged
            && !is_read
            && !self.bytes.trim_ascii_start().starts_with(b"-----BEGIN ")
    }

    fn is_named_as_pem(&self) -> bool {
        let extension = extension(&self.file_name);
        extension == "pem" || PEM_EXTENSIONS.contains(&&*extension)
    }

    /// Whether its first key belongs to a certificate of `file`.
    pub(crate) fn has_key_of(&self, file: &Self) -> bool {
        self.content.keys.first().is_some_and(|key| {
            let mut owners = file.content.certificates.iter();
            owners.any(|owner| owner.public_key() == key.public_key())
        })
    }

    /// Whether it holds something that can be described, or its name promises one and it holds nothing.
    pub(crate) fn is_relevant(&self) -> bool {
        let extension = extension(&self.file_name);
        match &*extension {
            // Scripts, notes and settings quote PEM too, and no program loads them as such.
            "md" | "sh" | "conf" | "config" | "toml" | "ini" | "yaml" | "yml" | "json"
                if !self.bytes.starts_with(b"-----BEGIN ") =>
            {
                false
            }
            // So does source code, where no block is whole.
            extension if !EXTENSIONS.contains(&extension) && self.only_quotes_pem() => false,
            _ if !self.content.is_empty() || self.has_nothing_to_judge() => true,
            // A request or a public key in such a file has been mistaken for the real thing.
            extension if PEM_EXTENSIONS.contains(&extension) => true,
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
    /// A mapping in a document such as a kubeconfig.
    Embedded {
        file: String,
        /// The keys that lead to it, with dots between.
        path: String,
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
            Self::Embedded { file, path } => [&**file].into_iter().chain(path.split('.')).collect(),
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
            Self::Embedded { file, path } if path.is_empty() => format!("{file}#{key}"),
            Self::Embedded { file, path } => format!("{file}#{path}.{key}"),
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

/// How many names two paths start with in common.
pub(crate) fn closeness(a: &[&str], b: &[&str]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// In a folder, a larger file is read only if its name is promising. etcd's data is not.
pub(crate) const SMALL_BYTES: u64 = 1 << 20;

/// A file that is yet to be read.
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) folder: Arc<Group>,
    /// Whether the user named it, as opposed to its folder.
    pub(crate) is_named: bool,
}

impl Source {
    pub(crate) fn named(path: &Path) -> Result<Self, InputError> {
        let parent = path.parent().filter(|parent| *parent != Path::new(""));
        let folder = match parent.unwrap_or(Path::new(".")) {
            // The link to a container's `/` reads as this machine's own.
            folder if folder.starts_with("/proc") => Ok(folder.to_owned()),
            folder => folder.canonicalize(),
        };
        Ok(Self {
            path: path.to_owned(),
            folder: Arc::new(Group::Folder(folder.map_err(InputError::io(path))?)),
            is_named: true,
        })
    }

    pub(crate) fn in_memory(path: &Path) -> Self {
        let path = path.to_owned();
        let folder = path.parent().unwrap_or(&path);
        let folder = relative(folder).to_owned();
        Self {
            path,
            folder: Arc::new(Group::Folder(folder)),
            is_named: true,
        }
    }

    pub(crate) fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub(crate) fn file_name(&self) -> String {
        let file_name = self.path.file_name().unwrap_or_default();
        file_name.to_string_lossy().into_owned()
    }

    /// The same for every way of spelling its folder.
    pub(crate) fn identity(&self) -> PathBuf {
        match &*self.folder {
            Group::Folder(folder) => folder.join(self.path.file_name().unwrap_or_default()),
            _ => self.path.clone(),
        }
    }

    pub(crate) fn read(&self, limit: u64) -> io::Result<(Vec<u8>, Option<u32>)> {
        let file = std::fs::File::open(&self.path)?;
        let metadata = file.metadata()?;
        if metadata.len() > limit {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok((text::read_all(file, metadata.len())?, mode(&metadata)))
        }
    }
}

/// A path without a `./` at its start.
pub(crate) fn relative(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}

#[cfg(unix)]
fn mode(metadata: &Metadata) -> Option<u32> {
    use std::os::unix::fs::PermissionsExt;
    metadata
        .is_file()
        .then(|| metadata.permissions().mode() & 0o777)
}

#[cfg(not(unix))]
fn mode(_: &Metadata) -> Option<u32> {
    None
}
