//! Values that remember where they were written.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::faults::Budget;
use crate::scan::disk::Storage;
use crate::scan::entry::{Entry, Group};
use crate::scan::index::Index;
use crate::scan::inputs::Inputs;
use crate::secret::DataObject;
use crate::text::yaml::Node;
use crate::text::{HIDDEN, HIDDEN_KEY, hide_secrets, names_secret};
use crate::value::EtcdVersion;
use crate::x509::Role;

/// A place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) file: Arc<str>,
    /// Zero for a process, which has no lines.
    pub(crate) line: usize,
}

impl Origin {
    pub(crate) fn start_of(file: &str) -> Self {
        let file = file.into();
        Self { file, line: 1 }
    }

    /// Puts the line before a message about this place.
    pub(crate) fn say(&self, message: impl fmt::Display) -> String {
        match self.line {
            0 => message.to_string(),
            line => format!("line {line}: {message}"),
        }
    }

    /// Another line of the same file.
    pub(crate) fn at(&self, line: usize) -> Self {
        let file = self.file.clone();
        Self { file, line }
    }

    pub(crate) fn word(&self, text: impl Into<String>) -> Word {
        Word {
            text: text.into(),
            origin: self.clone(),
        }
    }

    /// The text of a YAML value in the same file.
    pub(crate) fn word_of(&self, node: &Node) -> Option<Word> {
        Some(self.at(node.line).word(node.text()?))
    }
}

/// Such as `etcd.yaml, line 12`.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}, line {line}", self.file),
        }
    }
}

/// An argument of a command, or the value of a variable.
#[derive(Clone)]
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) origin: Origin,
}

impl Word {
    /// What takes the place of a reference to the variable `name`, which has this value. Secrets
    /// are hidden here, since nothing marks one once it is split into words or is part of a path.
    pub(crate) fn substituted(&self, name: &str) -> Self {
        if names_secret(name) && !self.text.is_empty() && !self.text.contains("${") {
            return self.origin.word(HIDDEN);
        }
        self.origin.word(hide_secrets(&self.text))
    }
}

pub(crate) type Environment = BTreeMap<String, Word>;

/// One flag, variable or key, with its value. No verdict rests on a secret, so it holds none.
#[derive(Clone)]
pub(crate) struct Setting {
    /// As it was written: `--cert-file`, `ETCD_CERT_FILE` or `client-transport-security.cert-file`.
    pub(crate) name: String,
    pub(crate) origin: Origin,
    pub(crate) value: String,
    /// The items of a list in a configuration file, in which a comma parts nothing.
    pub(crate) listed: Option<Vec<String>>,
}

impl Setting {
    pub(crate) fn new(name: impl Into<String>, value: &Word) -> Self {
        let text = hide_secrets(&value.text);
        let is_key = text.contains(HIDDEN_KEY);
        Self {
            name: name.into(),
            origin: value.origin.clone(),
            value: if is_key { HIDDEN_KEY } else { &text }.to_owned(),
            listed: None,
        }
    }

    /// Its value, without spaces around it.
    pub(crate) fn text(&self) -> &str {
        self.value.trim()
    }

    /// Its value with any spaces around it, which count in a name.
    pub(crate) fn exact(&self) -> &str {
        &self.value
    }

    /// The items of a list with commas.
    pub(crate) fn items(&self) -> impl Iterator<Item = &str> {
        let items = self.value.split(',').map(str::trim);
        items.filter(|item| !item.is_empty())
    }

    /// The items of a list of names, in which etcd keeps spaces and empty items.
    pub(crate) fn names(&self) -> Vec<String> {
        self.listed
            .clone()
            .unwrap_or_else(|| self.value.split(',').map(str::to_owned).collect())
    }

    /// Whether its value is a word for false. A value that is no boolean is neither on nor off.
    pub(crate) fn is_off(&self) -> bool {
        let words = ["0", "f", "false", "n", "no", "off"];
        words
            .iter()
            .any(|word| self.text().eq_ignore_ascii_case(word))
    }

    /// Its value as a boolean of Go's or of YAML's.
    pub(crate) fn is_on(&self) -> bool {
        let words = ["1", "t", "true", "y", "yes", "on"];
        words
            .iter()
            .any(|word| self.text().eq_ignore_ascii_case(word))
    }
}

/// Its name and its place, such as `--cert-file (etcd.yaml, line 12)`.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.origin)
    }
}

/// Leaves out the value, which may be a password.
impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Stands for a value that is known only at run time. Shells leave it alone.
pub(crate) fn unknown(name: &str) -> String {
    format!("${{?{name}}}")
}

/// The first `$NAME`, `${NAME}` or `$(NAME)` in a text that does not come from [`unknown`].
pub(crate) fn unexpanded(text: &str) -> Option<&str> {
    let mut signs = text.match_indices('$').map(|(at, _)| &text[at..]);
    let rest = signs.find(|rest| !rest.starts_with("${?"))?;
    rest.split([':', '/', ',', '.', '=']).next()
}

/// Splits `NAME=value`.
pub(crate) fn assignment(word: &str) -> Option<(&str, &str)> {
    let (name, value) = word.split_once('=')?;
    is_variable_name(name).then_some((name, value))
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_name_character)
}

/// The variable's name that a text starts with, and the rest.
pub(crate) fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_name_character(c)).unwrap_or(text.len()))
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The last part of a path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path).trim()
}

/// Folders that lie directly under a node's `/`. What comes before one of them is a copy of a node.
const STANDARD_PLACES: [&str; 9] = [
    "/usr/local/lib/systemd/",
    "/usr/lib/systemd/",
    "/lib/systemd/",
    "/etc/systemd/",
    "/var/lib/rancher/",
    "/etc/kubernetes/",
    "/etc/default/",
    "/etc/sysconfig/",
    "/etc/cni/",
];

/// Where the files that settings name are looked for, and whose rules apply.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lookup {
    /// The folders that stand for nodes' `/`.
    pub(crate) roots: Vec<PathBuf>,
    /// Whether nothing but the inputs may be opened, even under a root.
    pub(crate) is_without_local_files: bool,
    /// The release of etcd, whatever the images' tags say.
    pub(crate) version: Option<EtcdVersion>,
}

impl Lookup {
    /// With the roots under which the inputs' settings were followed.
    pub(crate) fn of(inputs: &Inputs) -> Self {
        Self::under(inputs.roots())
    }

    pub(crate) fn under(roots: &[PathBuf]) -> Self {
        Self {
            roots: roots.to_vec(),
            ..Self::default()
        }
    }
}

/// All that a deployment's files can refer to.
pub(crate) struct Site<'a> {
    inputs_alone: Storage<'a>,
    with_local_files: Storage<'a>,
    pub(crate) lookup: &'a Lookup,
    /// The files that start programs, in the order given.
    pub(crate) manifests: Vec<String>,
    /// The copies of nodes that those files lie in.
    pub(crate) copies: HashSet<PathBuf>,
    /// The member that runs in each of them, once all settings are read.
    pub(crate) members: HashMap<PathBuf, String>,
    pub(crate) budget: Budget,
    secrets: HashMap<&'a str, Vec<&'a DataObject>>,
    config_maps: HashMap<&'a str, Vec<&'a DataObject>>,
    /// The files of settings that have been read on behalf of others, and what as.
    loaded: RefCell<Vec<(String, &'static str)>>,
    loaded_files: RefCell<HashSet<(Group, String)>>,
    /// The links that were followed within a root, and may lead nowhere on this machine.
    links: RefCell<HashSet<PathBuf>>,
}

impl<'a> Site<'a> {
    pub(crate) fn new(index: &'a Index<'a>, lookup: &'a Lookup) -> Self {
        let by_name = |objects: &'a [DataObject]| {
            let mut map = HashMap::<_, Vec<_>>::new();
            for object in objects {
                map.entry(&*object.name).or_default().push(object);
            }
            map
        };
        let names = index
            .inputs()
            .documents()
            .iter()
            .map(|each| &each.file.name);
        let copies: HashSet<_> = names.filter_map(|name| copy_holding(name)).collect();
        Self {
            inputs_alone: Storage::new(index, false),
            with_local_files: Storage::new(index, !lookup.is_without_local_files),
            lookup,
            manifests: Vec::new(),
            copies,
            members: HashMap::new(),
            budget: Budget::default(),
            secrets: by_name(index.inputs().secrets()),
            config_maps: by_name(index.inputs().config_maps()),
            loaded: RefCell::default(),
            loaded_files: RefCell::default(),
            links: RefCell::default(),
        }
    }

    pub(crate) fn inputs(&self) -> &'a Inputs {
        self.inputs_alone.index.inputs()
    }

    /// Whether the user named this document, as opposed to its folder.
    pub(crate) fn is_named(&self, file: &str) -> bool {
        self.inputs().origins().iter().any(|origin| origin == file)
    }

    /// What the paths in a file may lead to. Whoever sent it must not learn what this machine
    /// holds, unless the caller has given a root.
    pub(crate) fn storage_for(&self, file: &str) -> &Storage<'a> {
        if self.lookup.roots.is_empty() && self.inputs().was_sent(file) {
            &self.inputs_alone
        } else {
            &self.with_local_files
        }
    }

    /// The copy of a node that a file lies in. Since every file is under `/`, the answer is `/`
    /// only for a file at one of the standard places.
    pub(crate) fn copy_around(&self, file: &str) -> Option<PathBuf> {
        let mut above = Path::new(file)
            .ancestors()
            .filter(|each| *each != Path::new("/"));
        let mut around = || above.find(|each| self.copies.contains(*each));
        copy_holding(file).or_else(|| around().map(Path::to_owned))
    }

    pub(crate) fn secret(&self, namespace: Option<&str>, name: &str) -> Option<&'a DataObject> {
        in_namespace(self.secrets.get(name)?, namespace)
    }

    pub(crate) fn config_map(&self, namespace: Option<&str>, name: &str) -> Option<&'a DataObject> {
        in_namespace(self.config_maps.get(name)?, namespace)
    }

    /// Records that a file of settings was read as `what`, so that it is not also read by itself.
    pub(crate) fn note_loaded(&self, file: &Entry, what: &'static str) {
        if self.loaded_files.borrow_mut().insert(identity(file)) {
            self.loaded.borrow_mut().push((file.name.clone(), what));
        }
    }

    pub(crate) fn is_loaded(&self, file: &Entry) -> bool {
        self.loaded_files.borrow().contains(&identity(file))
    }

    /// Each file whose settings were read, and what as.
    pub(crate) fn loaded(&self) -> Vec<(String, &'static str)> {
        self.loaded.borrow().clone()
    }

    pub(crate) fn note_link(&self, link: &Path) {
        self.links.borrow_mut().insert(link.to_owned());
    }

    /// Whether `path` is a link that was followed as its node would follow it.
    pub(crate) fn has_followed(&self, path: &Path) -> bool {
        self.links.borrow().contains(path)
    }
}

/// The copy of a node that a file lies in, if it is at one of the usual places.
fn copy_holding(file: &str) -> Option<PathBuf> {
    let path = format!("/{file}");
    let (before, _) = STANDARD_PLACES
        .iter()
        .find_map(|place| path.rsplit_once(place))?;
    Some(match before {
        "/" => PathBuf::from("/"),
        _ => PathBuf::from(before.get(1..).unwrap_or_default()),
    })
}

fn identity(file: &Entry) -> (Group, String) {
    (Group::clone(&file.group), file.file_name.clone())
}

/// The object that a pod in `namespace` gets. Of several, the last one applies.
fn in_namespace<'a>(named: &[&'a DataObject], namespace: Option<&str>) -> Option<&'a DataObject> {
    let named = || named.iter().rev().copied();
    // Where a namespace is left out, kubectl supplies it.
    named()
        .find(|object| object.namespace.as_deref() == namespace)
        .or_else(|| named().find(|object| namespace.is_none() || object.namespace.is_none()))
}

/// One of etcd's two ports. It is shown as in etcd's flags: `client` or `peer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Side {
    Client,
    Peer,
}

impl Side {
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "client" => Some(Self::Client),
            "peer" => Some(Self::Peer),
            _ => None,
        }
    }

    /// The role of the leaf that is served on it.
    pub(crate) fn role(self) -> Role {
        match self {
            Self::Client => Role::Server,
            Self::Peer => Role::Peer,
        }
    }

    /// This port's form of a flag such as `cert-file`, which has a prefix only for peers.
    pub(crate) fn flag(self, name: &str) -> String {
        match self {
            Self::Client => name.to_owned(),
            Self::Peer => format!("peer-{name}"),
        }
    }
}
