use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::document::Document;
use super::entry::Entry;
use super::error::InputError;
use super::load::{KeysetFile, Loaded};
use super::passed_over::PassedOver;
use super::pool::Pool;
use super::source::{SMALL_BYTES, Source, relative};
use super::walk;
use crate::kube::{Bytes, DataObject};
use crate::text::{self, Wiped};
use crate::x509::container::Unlocker;

/// Certificates, keys, CRLs, Secrets, kOps keysets, manifests and units, in any mix.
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
    keysets: Vec<KeysetFile>,
    secrets: Vec<DataObject>,
    config_maps: Vec<DataObject>,
    documents: Vec<Document>,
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

        let mut listing = walk::list(path)?;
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
    pub fn add_reader(&mut self, name: &str, reader: impl Read) -> Result<&mut Self, InputError> {
        let bytes = text::read_all(reader, 0).map_err(InputError::io(Path::new(name)))?;
        self.add_bytes(name, bytes)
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
        self.keysets.extend(loaded.keyset.map(|each| *each));
        self.documents.extend(loaded.document.map(|each| *each));
        self.passed_over
            .extend(loaded.passed_over.map(|each| *each));
    }
}

impl Inputs {
    /// The files and Secret values that hold a certificate, key or CRL, or whose names say so.
    pub(crate) fn entries(&self) -> &[Arc<Entry>] {
        &self.entries
    }

    pub(crate) fn keysets(&self) -> &[KeysetFile] {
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

    pub(super) fn in_memory(&self) -> &BTreeMap<PathBuf, Bytes> {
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
