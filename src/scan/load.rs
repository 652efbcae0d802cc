//! Reads one file and tells what kind it is.

use std::borrow::Cow;
use std::fs;
use std::io::{ErrorKind, Read};
use std::sync::{Arc, LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};
use rayon::prelude::*;

use super::content;
use super::documents::{
    Body, Document, Object, Objects, endpoint_in, is_dump, is_secret_without_kind, may_name_etcd,
    mentions_etcd, mentions_etcd_tls, parse_documents,
};
use super::entry::{EXTENSIONS, Entry, File, Group, SMALL_BYTES, Source, extension};
use super::inputs::{InputError, PassedOver, Pool, Skip};
use super::log::{HEAD_BYTES, Log};
use crate::keyset::{Keyset, KeysetError};
use crate::secret::checks::ManifestError;
use crate::secret::parse::{field, is_template_line, items, refuse_template, word};
use crate::secret::{Bytes, DataObject};
use crate::text::yaml::Node;
use crate::text::{self, TextError, Wiped};
use crate::x509::pem;

const YAML_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// No program is started from a file that ends in one of these.
const PROSE_EXTENSIONS: [&str; 6] = ["md", "rst", "txt", "log", "html", "adoc"];
const TEMPLATE_EXTENSIONS: [&str; 5] = ["j2", "tpl", "tmpl", "erb", "template"];

/// Text without which a file of another name is no manifest or configuration file.
const YAML_MARKS: [&str; 10] = [
    ":2379",
    "kind:",
    "Kind:",
    "\"kind\"",
    "etcd",
    "ETCD_",
    "-urls",
    "-transport-security",
    "initial-cluster",
    "endpoints:",
];

/// Further text that makes a file in a folder worth a closer look: PEM, a port, and JSON's keys.
const OTHER_MARKS: [&str; 10] = [
    "BEGIN ",
    content::BEGIN_IN_BASE64,
    "2379",
    "ETCD",
    "Etcd",
    "apiVersion",
    "\"data\"",
    "\"stringData\"",
    "\"endpoints\"",
    "\"services\"",
];

/// Finds any mark in one pass, which is all that most files of a node get.
static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    // Only a leftmost search uses SIMD. A few short words are far below the limits of the automaton.
    let mut builder = AhoCorasick::builder();
    let marks = builder
        .match_kind(MatchKind::LeftmostFirst)
        .build(YAML_MARKS.iter().chain(&OTHER_MARKS));
    marks.expect("a small automaton")
});

/// What one file holds.
#[derive(Default)]
pub(crate) struct Loaded {
    pub(crate) entries: Vec<File>,
    pub(crate) secrets: Vec<DataObject>,
    pub(crate) config_maps: Vec<DataObject>,
    pub(crate) keyset: Option<Box<KeysetFile>>,
    pub(crate) document: Option<Box<Document>>,
    pub(crate) log: Option<Box<Log>>,
    pub(crate) passed_over: Option<Box<PassedOver>>,
}

impl Loaded {
    fn of_log(log: Log) -> Self {
        Self {
            log: Some(Box::new(log)),
            ..Self::default()
        }
    }
}

/// A file that says it is a kOps keyset.
#[derive(Debug)]
pub(crate) struct KeysetFile {
    pub(crate) name: String,
    /// The permission bits of a regular file on Unix.
    pub(crate) mode: Option<u32>,
    pub(crate) keyset: Result<Keyset, KeysetError>,
}

impl Source {
    pub(crate) fn load(self, pool: &Pool) -> Result<Loaded, InputError> {
        let extension = extension(&self.file_name());
        if self.is_log_on_disk(&extension) {
            let read = |file: fs::File| {
                let modified = file.metadata()?.modified().ok().map(Into::into);
                Log::read(&self.name(), file, modified)
            };
            return match fs::File::open(&self.path).and_then(read) {
                Ok(log) => Ok(Loaded::of_log(log)),
                Err(error) if self.is_named => Err(InputError::io(&self.path)(error)),
                Err(_) => Ok(self.skip(Skip::Unreadable)),
            };
        }
        let is_promising = self.is_named
            || EXTENSIONS.contains(&&*extension)
            || YAML_EXTENSIONS.contains(&&*extension);
        match self.read(if is_promising { u64::MAX } else { SMALL_BYTES }) {
            Ok((bytes, _)) if self.is_bystander(&extension, &bytes) => {
                drop(Wiped::new(bytes));
                Ok(self.skip(Skip::Irrelevant))
            }
            Ok((bytes, mode)) => self.classify(Arc::new(Wiped::new(bytes)), mode, pool),
            Err(error) if is_promising => Err(InputError::io(&self.path)(error)),
            Err(error) if error.kind() == ErrorKind::FileTooLarge => Ok(self.skip(Skip::TooLarge)),
            Err(error) if self.may_hold_settings() => Err(InputError::io(&self.path)(error)),
            Err(_) => Ok(self.skip(Skip::Unreadable)),
        }
    }

    pub(crate) fn classify(
        self,
        bytes: Bytes,
        mode: Option<u32>,
        pool: &Pool,
    ) -> Result<Loaded, InputError> {
        let file = self.name();
        if self.is_named && Log::is_one(&self.file_name(), &bytes) {
            let log = Log::read(&file, &bytes[..], None).map_err(InputError::io(&self.path))?;
            return Ok(Loaded::of_log(log));
        }
        self.sort(bytes, mode, pool)
            .map_err(|cause| InputError::Manifest { file, cause })
    }

    fn sort(self, bytes: Bytes, mode: Option<u32>, pool: &Pool) -> Result<Loaded, ManifestError> {
        let Some(text) = self.text(&bytes)? else {
            return Ok(self.plain_file(bytes, mode, false, pool));
        };
        let extension = extension(&self.file_name());
        if !self.is_named && TEMPLATE_EXTENSIONS.contains(&&*extension) {
            return Ok(self.skip(Skip::Template));
        } else if !self.is_named && PROSE_EXTENSIONS.contains(&&*extension) {
            return Ok(self.plain_file(bytes, mode, false, pool));
        }

        let mentions_tls = text.len() as u64 <= SMALL_BYTES && mentions_etcd_tls(&text);
        let is_about_etcd =
            may_name_etcd(&text) || mentions_etcd(&self.file_name()) || self.is_drop_in_for_etcd();
        if let Some(body) = Body::of_text(&self.file_name(), &text)
            && (is_about_etcd || text.contains("kube-apiserver") && matches!(body, Body::Unit))
            && !has_pem_of_its_own(&text)
        {
            if matches!(body, Body::Unit | Body::Variables) {
                refuse_in_text(&text)?;
            }
            return Ok(Loaded {
                document: Some(self.document(bytes, body, mentions_tls)),
                ..Loaded::default()
            });
        }

        let is_ours = self.is_named || is_about_etcd;
        let loaded = if text.len() as u64 > SMALL_BYTES && is_dump(&text) {
            drop(text);
            Objects::of_dump(&self.name(), into_text(bytes)?)
                .map(|objects| self.objects(Bytes::default(), objects, false, pool))
        } else {
            match self.yaml(&text) {
                Ok(Some(documents)) => self.documents(bytes, mode, documents, mentions_tls, pool),
                Ok(None) if endpoint_in(&text).is_some() && !content::may_be_in(&text) => {
                    let document = Some(self.document(bytes, Body::Keys, mentions_tls));
                    Ok(Loaded {
                        document,
                        ..Loaded::default()
                    })
                }
                Ok(None) => Ok(self.plain_file(bytes, mode, mentions_tls, pool)),
                Err(error) => Err(error),
            }
        };
        match loaded {
            // A folder also holds other programs' charts and sealed Secrets.
            Err(ManifestError::Template { .. }) if !is_ours => Ok(self.skip(Skip::Template)),
            Err(ManifestError::Sealed { .. }) if !is_ours => Ok(self.skip(Skip::Unreadable)),
            loaded => loaded,
        }
    }

    /// The file as text, unless it is PEM or binary.
    fn text<'b>(&self, bytes: &'b [u8]) -> Result<Option<Cow<'b, str>>, TextError> {
        if bytes.starts_with(b"-----BEGIN ") {
            return Ok(None);
        }
        let is_ours = || self.is_named || may_matter(&String::from_utf8_lossy(bytes));
        match text::decode(bytes) {
            Ok(text) => Ok(Some(text)),
            Err(error) if self.is_yaml() && is_ours() => Err(error),
            Err(error) if self.may_hold_settings() => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// The YAML or JSON documents in the file, or `None` if it is something else.
    fn yaml(&self, text: &str) -> Result<Option<Vec<Node>>, ManifestError> {
        let is_marked = YAML_MARKS.iter().any(|mark| text.contains(mark));
        let is_encoded = content::may_be_in(text) && !text.contains("\n-----BEGIN ");
        if !self.is_yaml() && !is_marked && !is_encoded {
            return Ok(None);
        }

        let is_meant = if self.is_named {
            let has_keys = ["kind:", "\"kind\"", "-urls:", "-security:"].map(|k| text.contains(k));
            self.is_yaml()
                || text.contains("apiVersion")
                || (has_keys.contains(&true) && !text.contains("-----BEGIN "))
        } else {
            self.is_yaml() && may_matter(text)
        };
        match parse_documents(text) {
            Ok(documents) if documents.iter().all(|node| node.text().is_some()) => Ok(None),
            Ok(documents) => Ok(Some(documents)),
            Err(error) if is_meant => Err(error),
            Err(_) => Ok(None),
        }
    }

    fn documents(
        &self,
        mut bytes: Bytes,
        mode: Option<u32>,
        documents: Vec<Node>,
        mentions_tls: bool,
        pool: &Pool,
    ) -> Result<Loaded, ManifestError> {
        let name = self.name();
        let mut loaded = Loaded::default();
        let mut kinds = documents.iter().filter_map(|node| node.text_at(&["kind"]));
        if kinds.any(|kind| kind.trim().eq_ignore_ascii_case("keyset")) {
            let keyset = Keyset::from_kops_yaml(&bytes);
            loaded.keyset = Some(Box::new(KeysetFile { name, mode, keyset }));
            return Ok(loaded);
        }

        // k3s keeps a Secret without its kind or version among its certificates.
        if let [only] = &*documents
            && is_secret_without_kind(only)
            && only.get("apiVersion").is_none()
            && !self.is_named
        {
            loaded.entries = content::entries(&name, &[only], pool);
            return Ok(loaded);
        }

        // A large file should not stay in memory beside what was read from it.
        if bytes.len() as u64 > SMALL_BYTES {
            bytes = Bytes::default();
        }
        let objects = Objects::sort(&name, documents)?;
        Ok(self.objects(bytes, objects, mentions_tls, pool))
    }

    fn objects(
        &self,
        bytes: Bytes,
        mut objects: Objects,
        mentions_tls: bool,
        pool: &Pool,
    ) -> Loaded {
        let (name, mut loaded) = (self.name(), Loaded::default());
        let others = objects.others.iter().map(|object| &object.node);
        loaded.entries = content::entries(&name, &others.collect::<Vec<_>>(), pool);
        loaded.entries.extend(values(&mut objects.secrets, pool));
        let mut in_config_maps = values(&mut objects.config_maps, pool);
        in_config_maps.retain(|entry| !entry.content.is_empty());
        loaded.entries.extend(in_config_maps);

        let has_data = !loaded.entries.is_empty() || !objects.secrets.is_empty();
        (loaded.secrets, loaded.config_maps) = (objects.secrets, objects.config_maps);
        if !objects.others.is_empty() {
            let body = Body::Objects(objects.others);
            let mut document = self.document(bytes, body, mentions_tls && !has_data);
            document.has_data = has_data;
            loaded.document = Some(document);
        } else if loaded.entries.is_empty() {
            // A pod may yet turn out to load these Secrets or ConfigMaps.
            let reason = if mentions_tls {
                Skip::NotUnderstood { is_named: false }
            } else {
                Skip::Irrelevant
            };
            loaded.passed_over = self.skip(reason).passed_over;
        }
        loaded
    }

    /// A file of PEM or DER, or one that holds nothing that is known.
    fn plain_file(&self, bytes: Bytes, mode: Option<u32>, has_tls: bool, pool: &Pool) -> Loaded {
        // An export that failed leaves an empty file, which must not pass among sound ones.
        let is_void = self.is_named && bytes.trim_ascii().is_empty();
        let entry = Entry::of_file(self, bytes, mode, pool);
        if is_void || entry.is_relevant() {
            return Loaded {
                entries: vec![Arc::new(entry)],
                ..Loaded::default()
            };
        }
        let is_named = self.is_named;
        self.skip(if has_tls {
            Skip::NotUnderstood { is_named }
        } else {
            Skip::Irrelevant
        })
    }

    fn document(&self, bytes: Bytes, body: Body, mentions_tls: bool) -> Box<Document> {
        Box::new(Document {
            file: Arc::new(Entry::of_text(self, bytes)),
            body,
            mentions_tls,
            has_data: false,
        })
    }

    fn skip(&self, reason: Skip) -> Loaded {
        Loaded {
            passed_over: Some(Box::new(PassedOver::new(self.name(), reason))),
            ..Loaded::default()
        }
    }

    /// Whether neither its name nor its bytes have anything that the rest of this file looks for.
    fn is_bystander(&self, extension: &str, bytes: &[u8]) -> bool {
        let is_promising = [&EXTENSIONS[..], &TEMPLATE_EXTENSIONS, &["yaml", "yml"]]
            .iter()
            .any(|list| list.contains(&extension));
        !(self.is_named
            || is_promising
            || mentions_etcd(&self.file_name())
            || self.is_drop_in_for_etcd()
            || pem::may_hide_blocks(bytes)
            || MARKS.find(bytes).is_some())
    }

    /// In a folder, a log is read if its own name or its folder's says etcd.
    fn is_log_on_disk(&self, extension: &str) -> bool {
        if !self.is_named {
            let is_etcds = || {
                mentions_etcd(&self.file_name())
                    || self.folder.path().pop().is_some_and(mentions_etcd)
            };
            return extension == "log" && is_etcds();
        }
        // A pipe can be read only once.
        let mut head = Wiped::default();
        let read = |file: fs::File| file.take(HEAD_BYTES).read_to_end(&mut head);
        self.path.is_file()
            && fs::File::open(&self.path).and_then(read).is_ok()
            && Log::is_one(&self.file_name(), &head)
    }

    fn is_yaml(&self) -> bool {
        YAML_EXTENSIONS.contains(&&*extension(&self.file_name()))
    }

    fn is_drop_in_for_etcd(&self) -> bool {
        let folder = self.folder.path().pop();
        folder.is_some_and(|folder| folder.ends_with(".service.d") && mentions_etcd(folder))
    }

    /// Whether it is named like `etcd.service` or `etcd.env`.
    fn may_hold_settings(&self) -> bool {
        let name = self.file_name();
        mentions_etcd(&name) && ["service", "conf", "env"].contains(&&*extension(&name))
    }
}

/// The values that hold certificates, keys or CRLs, themselves or in a document such as a
/// kubeconfig.
pub(super) fn values(objects: &mut [DataObject], pool: &Pool) -> Vec<File> {
    let entries = objects.par_iter_mut().flat_map_iter(|object| {
        let group = Arc::new(Group::of_object(object));
        object.values.iter_mut().flat_map(move |(key, bytes)| {
            let entry = Entry::of_value(&group, key, bytes, pool);
            bytes.clone_from(&entry.bytes);
            if entry.is_relevant() {
                return vec![Arc::new(entry)];
            }
            let text = text::decode(bytes).unwrap_or_default();
            content::entries_in_text(&entry.name, &text, pool)
        })
    });
    entries.collect()
}

/// The text of a file, in the memory that its bytes had if it is plain UTF-8. A copy would double
/// the peak memory of reading a dump.
fn into_text(mut bytes: Bytes) -> Result<String, TextError> {
    match text::decode(&bytes)? {
        Cow::Borrowed(text) if text.len() == bytes.len() => {}
        text => return Ok(text.into_owned()),
    }
    let bytes = std::mem::take(&mut **Arc::make_mut(&mut bytes));
    String::from_utf8(bytes).map_err(|error| TextError::new(None, error))
}

/// Whether a document that cannot be parsed might have held something to check.
fn may_matter(text: &str) -> bool {
    mentions_etcd(text) || text.contains("Secret") || text.contains("Keyset")
}

/// Whether its first PEM block starts a line, as opposed to being the value of a setting.
fn has_pem_of_its_own(text: &str) -> bool {
    let before = text.split_once("-----BEGIN ").map(|(before, _)| before);
    before.is_some_and(|before| before.trim_end_matches([' ', '\t']).ends_with(['\n', '\r']))
}

// Refuses unrendered templates whose actions all stand inside strings, so that they parse.

pub(crate) fn refuse_in_object(object: &Object) -> Result<(), ManifestError> {
    let node = &object.node;
    if object.kind.is_empty() && is_etcd_config(node) {
        return refuse_template(node);
    }
    let Some(pod) = object.pod() else {
        return Ok(());
    };
    for path in [&["spec", "replicas"][..], &["spec", "ordinals", "start"]] {
        if let Some(value) = field(node, path) {
            refuse_template(value)?;
            let number = value.word()?.parse::<u16>();
            number.map_err(|_| value.expected("a whole number"))?;
        }
    }

    // Other programs' arguments, such as alerting rules, are templates by right.
    let lists = ["containers", "initContainers"].map(|list| items(pod, &["spec", list]));
    for container in lists.into_iter().flatten().filter(|c| concerns_etcd(c)) {
        let names = ["name", "namespace"].map(|name| field(node, &["metadata", name]));
        let fixed = names.into_iter().chain([field(pod, &["spec", "volumes"])]);
        fixed.flatten().try_for_each(refuse_template)?;

        let variables = items(container, &["env"]).iter();
        let values = variables.filter_map(|variable| field(variable, &["value"]));
        for value in arguments(container).chain(values) {
            if refuse_in_text(value.text().unwrap_or_default()).is_err() {
                return Err(ManifestError::Template { line: value.line });
            }
        }
    }
    Ok(())
}

/// Refuses a unit, an environment file or a command with an action in it.
pub(crate) fn refuse_in_text(text: &str) -> Result<(), ManifestError> {
    // docker and kubectl take a template as the format of their output.
    let is_format = |line: &str| {
        ["format", "template", " -f "]
            .iter()
            .any(|w| line.contains(w))
    };
    let mut lines = text.lines();
    match lines.position(|line| is_template_line(line) && !is_format(line)) {
        Some(index) => Err(ManifestError::Template { line: index + 1 }),
        None => Ok(()),
    }
}

/// Whether a document has a top-level key that only etcd's configuration file has.
pub(crate) fn is_etcd_config(node: &Node) -> bool {
    let keys = [
        "listen-client-urls",
        "listen-peer-urls",
        "advertise-client-urls",
        "initial-advertise-peer-urls",
        "initial-cluster",
        "client-transport-security",
        "peer-transport-security",
    ];
    node.entries()
        .iter()
        .any(|entry| keys.contains(&&*entry.key))
}

fn arguments(container: &Node) -> impl Iterator<Item = &Node> {
    ["command", "args"]
        .into_iter()
        .flat_map(|list| items(container, &[list]))
}

fn concerns_etcd(container: &Node) -> bool {
    let variables = items(container, &["env"]).iter();
    let names = variables.filter_map(|variable| word(variable, &["name"]));
    let words = arguments(container).filter_map(Node::text);
    let mut texts = words.chain(names).chain(word(container, &["image"]));
    texts.any(mentions_etcd)
}
