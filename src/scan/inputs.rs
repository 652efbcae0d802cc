//! The files that a user points at.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;

use super::content::Content;
use super::disk;
use super::documents::Document;
use super::entry::{Entry, Group, SMALL_BYTES, Source, relative};
use super::load::{self, KeysetFile, Loaded};
use super::log::{HEAD_BYTES, Log};
use super::settings::Running;
use crate::secret::checks::ManifestError;
use crate::secret::{Bytes, DataObject};
use crate::text::{self, HIDDEN_KEY, Wiped, hide_secrets, printable};
use crate::x509::container::Unlocker;

/// Certificates, keys, CRLs, Secrets, kOps keysets, manifests, units and logs, in any mix.
///
/// Each is recognised by its content and read as people save it. A [`Survey`](crate::Survey)
/// judges them, and an [`Inspection`](crate::Inspection) describes them.
///
/// ```
/// use etcd_pki::{Inputs, KeyAlgorithm, Keyset, Request, Secret, Survey};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let client = ca.issue(&Request::client("backup"), now)?;
/// let manifest = Secret::tls("backup-client", &client, &ca.trust_bundle())?.to_yaml();
///
/// // `add_path` takes a file or a folder in the same way.
/// let mut inputs = Inputs::new();
/// inputs.add_bytes("secret.yaml", manifest)?;
///
/// let report = Survey::new(now).check(&inputs);
/// assert!(report.checked().any(|certificate| certificate.subject() == "CN=backup"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Inputs {
    entries: Vec<Arc<Entry>>,
    keysets: Vec<Arc<KeysetFile>>,
    secrets: Vec<DataObject>,
    config_maps: Vec<DataObject>,
    documents: Vec<Document>,
    pub(crate) logs: Vec<Log>,
    /// The processes that a doctor has found.
    pub(crate) running: Vec<Running>,
    /// The files that were given as bytes, which settings may name.
    in_memory: BTreeMap<PathBuf, Bytes>,
    passed_over: Vec<PassedOver>,
    unreadable: Vec<InputError>,
    /// The names given, as opposed to those found.
    origins: Vec<String>,
    /// The names of what came as bytes or from a stream.
    sent: HashSet<String>,
    /// The files read so far, under their folders' real paths.
    seen: HashSet<PathBuf>,
    /// The folders that stand for nodes' `/`, once settings have been followed.
    roots: Vec<PathBuf>,
    pool: Pool,
    passphrase: Option<Wiped>,
}

impl Inputs {
    /// Starts with nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the passphrase of the PKCS#12 files and encrypted keys that are added after this call.
    ///
    /// An empty passphrase is always tried. One that does not fit is no error here: a survey, an
    /// inspection or an import reports it.
    pub fn passphrase(&mut self, passphrase: &[u8]) -> &mut Self {
        self.passphrase = Some(Wiped::new(passphrase.to_vec()));
        self
    }

    /// Adds a file, or everything in a folder and below it. A file is read once however it is reached.
    ///
    /// In a folder, links are followed, and pipes, devices and files of other kinds are passed
    /// over. A file there that cannot be read is no error here: a survey reports it.
    pub fn add_path(&mut self, path: impl AsRef<Path>) -> Result<&mut Self, InputError> {
        let path = path.as_ref();
        self.origins.push(path.display().to_string());
        let metadata = path.metadata().map_err(InputError::io(path))?;
        if !metadata.is_dir() {
            let source = Source::named(path)?;
            if !metadata.is_file() || path.starts_with("/dev/stdin") || path.starts_with("/dev/fd")
            {
                self.sent.insert(source.name());
            }
            if self.seen.insert(source.identity()) {
                self.absorb(source.load(&self.pool)?);
            }
            return Ok(self);
        }

        let mut listing = disk::list(path)?;
        listing
            .files
            .retain(|file| self.seen.insert(file.identity()));
        self.unreadable.append(&mut listing.unreadable);
        self.passed_over.append(&mut listing.passed_over);
        let files = listing.files.into_par_iter();
        let results: Vec<Result<Loaded, InputError>> =
            files.map(|file| file.load(&self.pool)).collect();
        for result in results {
            match result {
                Ok(loaded) => self.absorb(loaded),
                Err(error) => self.unreadable.push(error),
            }
        }
        Ok(self)
    }

    /// Adds the content of a file. `name` is read as its path, which may tell its role and its folder.
    ///
    /// A path in it leads only to other inputs, and to no other file of this machine, unless a
    /// [root](crate::Survey::root) is given.
    pub fn add_bytes(
        &mut self,
        name: &str,
        bytes: impl Into<Vec<u8>>,
    ) -> Result<&mut Self, InputError> {
        self.origins.push(name.to_owned());
        self.sent.insert(name.to_owned());
        let (path, bytes) = (Path::new(name), Arc::new(Wiped::new(bytes.into())));
        let small = (bytes.len() as u64 <= SMALL_BYTES).then(|| bytes.clone());
        self.absorb(Source::in_memory(path).classify(bytes, None, &self.pool)?);
        self.in_memory
            .extend(small.map(|bytes| (relative(path).to_owned(), bytes)));
        Ok(self)
    }

    /// Like [`add_bytes`](Self::add_bytes) for a stream, such as standard input.
    pub fn add_reader(
        &mut self,
        name: &str,
        mut reader: impl Read,
    ) -> Result<&mut Self, InputError> {
        let (mut head, fault) = (Wiped::default(), || InputError::io(Path::new(name)));
        reader
            .by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut head)
            .map_err(fault())?;
        let whole = head.chain(reader);
        if Log::is_one(name, &head) {
            self.origins.push(name.to_owned());
            self.logs
                .push(Log::read(name, whole, None).map_err(fault())?);
            return Ok(self);
        }
        self.add_bytes(name, text::read_all(whole, 0).map_err(fault())?)
    }

    fn absorb(&mut self, mut loaded: Loaded) {
        // All the Secrets of one file share its limit on work.
        let unlocker = Unlocker::new(self.passphrase.as_deref().map(Vec::as_slice));
        for entry in &mut loaded.entries {
            if entry.content.is_locked() || entry.content.container.is_some() {
                Arc::make_mut(entry).unlock(&unlocker);
            }
        }
        self.entries.extend(loaded.entries);
        self.secrets.extend(loaded.secrets);
        self.config_maps.extend(loaded.config_maps);
        self.logs.extend(loaded.log.map(|each| *each));
        self.keysets.extend(loaded.keyset.map(Arc::from));
        self.documents.extend(loaded.document.map(|each| *each));
        self.passed_over
            .extend(loaded.passed_over.map(|each| *each));
    }
}

impl Inputs {
    /// The files and settings among these inputs, with further Secrets and ConfigMaps. Each takes the
    /// place of any that has its name.
    pub(crate) fn with_objects(&self, objects: impl Iterator<Item = DataObject>) -> Self {
        let mut objects = Vec::from_iter(objects);
        let groups: HashSet<_> = objects.iter().map(Group::of_object).collect();
        let kept = self
            .entries
            .iter()
            .filter(|entry| !groups.contains(&entry.group));
        let entries = kept
            .cloned()
            .chain(load::values(&mut objects, &self.pool))
            .collect();
        let (secrets, config_maps): (Vec<_>, _) =
            objects.into_iter().partition(|object| object.is_secret);
        Self {
            entries,
            keysets: self.keysets.clone(),
            secrets: [&self.secrets[..], &secrets].concat(),
            config_maps: [&self.config_maps[..], &config_maps].concat(),
            documents: self.documents.clone(),
            in_memory: self.in_memory.clone(),
            origins: self.origins.clone(),
            sent: self.sent.clone(),
            roots: self.roots.clone(),
            ..Self::default()
        }
    }

    /// The files and Secret values that hold a certificate, key or CRL, or whose names say so.
    pub(crate) fn entries(&self) -> &[Arc<Entry>] {
        &self.entries
    }

    pub(crate) fn keysets(&self) -> &[Arc<KeysetFile>] {
        &self.keysets
    }

    pub(crate) fn secrets(&self) -> &[DataObject] {
        &self.secrets
    }

    pub(crate) fn config_maps(&self) -> &[DataObject] {
        &self.config_maps
    }

    /// The manifests, units, scripts and configuration files.
    pub(crate) fn documents(&self) -> &[Document] {
        &self.documents
    }

    pub(crate) fn in_memory(&self) -> &BTreeMap<PathBuf, Bytes> {
        &self.in_memory
    }

    /// The files that hold nothing of interest.
    pub(crate) fn passed_over(&self) -> &[PassedOver] {
        &self.passed_over
    }

    /// Why files that were found in folders, and may matter, could not be read.
    pub(crate) fn unreadable(&self) -> &[InputError] {
        &self.unreadable
    }

    /// Whether a file came as bytes or from a stream, and so may be from another machine.
    pub(crate) fn was_sent(&self, file: &str) -> bool {
        self.sent.contains(file)
    }

    pub(crate) fn roots(&self) -> &[PathBuf] {
        &self.roots
    }

    pub(crate) fn set_roots(&mut self, roots: Vec<PathBuf>) {
        self.roots = roots;
    }

    pub(crate) fn origins(&self) -> &[String] {
        &self.origins
    }
}

impl fmt::Debug for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs")
            .field("origins", &self.origins)
            .finish_non_exhaustive()
    }
}

/// The files and folders under one folder. The outputs of 10,000 leaves are a tenth of this.
pub(crate) const FILES: usize = 500_000;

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

    /// A [`Doctor`](crate::Doctor) was given the id of no process that it knows.
    #[error(
        "process {pid} is not etcd, etcd-manager, the gRPC proxy or the API server, or has ended; `pgrep -a etcd` lists them"
    )]
    NoProcess {
        /// The id.
        pid: u32,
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
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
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
            Self::NoProcess { .. } => ("this machine", self.to_string()),
            Self::TooManyFiles { folder } => (folder, format!("it has over {FILES} files")),
        }
    }
}

/// A file or folder among the inputs that is not judged.
#[derive(Clone, Debug)]
pub(crate) struct PassedOver {
    pub(crate) file: String,
    pub(crate) reason: Skip,
}

/// Why an input is not judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Skip {
    Irrelevant,
    Backup,
    NotAFile,
    TooLarge,
    /// A limit stopped its reading, and nothing ties it to etcd.
    PastLimit,
    Unreadable,
    Template,
    /// It seems to hold TLS settings for etcd, in a form that no reader knows.
    NotUnderstood {
        /// Whether the user named it, as opposed to its folder.
        is_named: bool,
    },
    /// It has this endpoint, in a form that no reader knows.
    NamesEndpoint(String),
    /// The program reads this other file in its place.
    Replaced(String),
    /// This unit or manifest starts etcd on the same node, and does not read it.
    Unused(String),
}

impl PassedOver {
    pub(crate) fn new(file: impl fmt::Display, reason: Skip) -> Self {
        let file = file.to_string();
        Self { file, reason }
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Irrelevant => "no certificate and no settings for etcd",
            Self::Backup => "named as a copy kept aside",
            Self::NotAFile => "a pipe, a device or a link that leads nowhere",
            Self::TooLarge => "over 1 MiB, and not named as a certificate or a manifest",
            Self::PastLimit => "too long or too deeply nested to follow to its end",
            Self::Unreadable => "cannot be read, and nothing ties it to etcd",
            Self::Template => "an unrendered template",
            Self::NotUnderstood { .. } => "seems to hold TLS settings, in a form that is not known",
            Self::NamesEndpoint(endpoint) => {
                return write!(f, "names {endpoint}, in a form that is not known");
            }
            Self::Replaced(other) => return write!(f, "{other} takes its place"),
            Self::Unused(other) => return write!(f, "{other} starts etcd without it"),
        })
    }
}

/// Equal files, held and parsed once. A CA lies beside each of thousands of leaves, and each leaf
/// may be there both as a file and in a Secret.
#[derive(Default)]
pub(crate) struct Pool {
    hasher: RandomState,
    known: Mutex<HashMap<u64, (Bytes, Arc<Content>)>>,
}

impl Pool {
    pub(crate) fn share(&self, bytes: Bytes) -> (Bytes, Arc<Content>) {
        let hash = self.hasher.hash_one(&**bytes);
        // The map is whole between any two calls, so a panic elsewhere does not spoil it.
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(twin) = known().get(&hash).filter(|(other, _)| **other == *bytes) {
            return twin.clone();
        }

        let content = Arc::new(Content::read(&bytes));
        // The index needs these, and is made on one core. Files are read on all of them.
        for certificate in &content.certificates {
            certificate.fingerprint();
        }
        if !content.is_empty() {
            known().insert(hash, (bytes.clone(), content.clone()));
        }
        (bytes, content)
    }
}
