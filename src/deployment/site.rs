use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::limits::Overruns;
use super::version::EtcdVersion;
use crate::input::{Entry, Group, Index, Inputs, Storage};
use crate::kube::DataObject;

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
    pub(super) lookup: &'a Lookup,
    /// The files that start programs, in the order given.
    pub(super) manifests: Vec<String>,
    /// The copies of nodes that those files lie in.
    pub(super) copies: HashSet<PathBuf>,
    pub(super) overruns: Overruns,
    secrets: HashMap<&'a str, Vec<&'a DataObject>>,
    config_maps: HashMap<&'a str, Vec<&'a DataObject>>,
    /// The files of settings that have been read on behalf of others, and what as.
    loaded: RefCell<Vec<(String, &'static str)>>,
    loaded_files: RefCell<HashSet<(Group, String)>>,
    /// The links that were followed within a root, and may lead nowhere on this machine.
    links: RefCell<HashSet<PathBuf>>,
}

impl<'a> Site<'a> {
    pub(super) fn new(index: &'a Index<'a>, lookup: &'a Lookup) -> Self {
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
            overruns: Overruns::default(),
            secrets: by_name(index.inputs().secrets()),
            config_maps: by_name(index.inputs().config_maps()),
            loaded: RefCell::default(),
            loaded_files: RefCell::default(),
            links: RefCell::default(),
        }
    }

    pub(super) fn inputs(&self) -> &'a Inputs {
        self.inputs_alone.index.inputs()
    }

    /// What the paths in a file may lead to. Whoever sent it must not learn what this machine
    /// holds, unless the caller has given a root.
    pub(super) fn storage_for(&self, file: &str) -> &Storage<'a> {
        if self.lookup.roots.is_empty() && self.inputs().was_sent(file) {
            &self.inputs_alone
        } else {
            &self.with_local_files
        }
    }

    /// The copy of a node that a file lies in. Since every file is under `/`, the answer is `/`
    /// only for a file at one of the standard places.
    pub(super) fn copy_around(&self, file: &str) -> Option<PathBuf> {
        let mut above = Path::new(file)
            .ancestors()
            .filter(|each| *each != Path::new("/"));
        let mut around = || above.find(|each| self.copies.contains(*each));
        copy_holding(file).or_else(|| around().map(Path::to_owned))
    }

    pub(super) fn secret(&self, namespace: Option<&str>, name: &str) -> Option<&'a DataObject> {
        in_namespace(self.secrets.get(name)?, namespace)
    }

    pub(super) fn config_map(&self, namespace: Option<&str>, name: &str) -> Option<&'a DataObject> {
        in_namespace(self.config_maps.get(name)?, namespace)
    }

    /// Records that a file of settings was read as `what`, so that it is not also read by itself.
    pub(super) fn note_loaded(&self, file: &Entry, what: &'static str) {
        if self.loaded_files.borrow_mut().insert(identity(file)) {
            self.loaded.borrow_mut().push((file.name.clone(), what));
        }
    }

    pub(super) fn is_loaded(&self, file: &Entry) -> bool {
        self.loaded_files.borrow().contains(&identity(file))
    }

    /// Each file whose settings were read, and what as.
    pub(crate) fn loaded(&self) -> Vec<(String, &'static str)> {
        self.loaded.borrow().clone()
    }

    pub(super) fn note_link(&self, link: &Path) {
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
