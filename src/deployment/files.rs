//! From a path in a container or on a node to the bytes behind it.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fault::Missing;
use super::limits::Overruns;
use super::machine::{Machine, NodeFile};
use super::mounts::{Location, Mounts, ObjectKind, Source};
use crate::input::{Entry, File, Group, extension};
use crate::kube::DataObject;
use crate::text::{HIDDEN_KEY, hide_secrets, nearest};

/// The files that one process can see.
#[derive(Clone, Copy)]
pub(crate) struct Files<'a> {
    pub(super) machine: &'a Machine<'a>,
    pub(super) namespace: Option<&'a str>,
    pub(super) mounts: &'a Mounts,
}

pub(crate) struct Opened {
    pub(crate) file: File,
    pub(crate) provenance: Provenance,
}

/// What decides who may read a file.
pub(crate) enum Provenance {
    /// The kubelet writes it for root with this mode.
    Projected { mode: u32 },
    Disk {
        path: PathBuf,
        /// How many of the folders above it the process has to pass through.
        folders: usize,
        /// The folder that it was found under as the node's `/`, if it was.
        root: Option<PathBuf>,
    },
    /// systemd hands it to the process.
    Granted,
}

impl<'a> Files<'a> {
    /// Those of a process that runs on the node itself, outside Kubernetes.
    pub(super) fn on_host(machine: &'a Machine<'a>, mounts: &'a Mounts) -> Self {
        Self {
            machine,
            namespace: None,
            mounts,
        }
    }

    /// Opens a certificate, a key or a CRL.
    pub(crate) fn open(&self, path: &str) -> Result<Opened, Missing> {
        self.open_with(path, Machine::open)
    }

    /// Opens a file of settings.
    pub(super) fn open_settings(&self, path: &str) -> Result<File, Missing> {
        Ok(self.open_with(path, Machine::open_settings)?.file)
    }

    /// Records that a file of settings was read as `what`, so that it is not also read by itself.
    pub(super) fn note_loaded(&self, file: &File, what: &'static str) {
        self.machine.site.note_loaded(file, what);
    }

    /// Where to record that a limit was reached.
    pub(super) fn overruns(&self) -> &'a Overruns {
        &self.machine.site.overruns
    }

    /// The file that a program's path leads to, if it is a script.
    pub(super) fn script(&self, path: &str) -> Option<File> {
        let is_binary = |location: &Location| match location {
            // This machine's programs say nothing about another's.
            Location::Host { path, .. } if path.starts_with('/') => {
                self.machine.root.is_none() || self.machine.is_binary(Path::new(path))
            }
            _ => false,
        };
        if !path.contains('/') || self.mounts.locate(path).iter().any(is_binary) {
            return None;
        }
        let file = self.open_settings(path).ok()?;
        (file.bytes.starts_with(b"#!") || extension(&file.file_name) == "sh").then_some(file)
    }

    /// Whether a volume provides the path, whether or not the file is there.
    pub(super) fn is_mounted(&self, path: &str) -> bool {
        self.mounts.locate(path) != [Location::Image]
    }

    /// Whether a Secret's key is among the files that the process can see.
    pub(crate) fn shows(&self, secret: &str, key: &str) -> bool {
        self.mounts.shows(secret, key)
    }

    /// The values of mounted Secrets and ConfigMaps, and the YAML files that Docker mounts, which
    /// may configure a client of etcd.
    pub(super) fn mounted_settings(&self, includes_host: bool) -> Vec<File> {
        let mut paths = Vec::new();
        for mount in &self.mounts.mounts {
            paths.push(mount.path.clone());
            for source in &mount.sources {
                let names = match source {
                    Source::Object(each) if each.items.is_empty() => {
                        let values = self.object(each.kind, &each.name).map(|each| &*each.values);
                        let values = values.unwrap_or_default().iter();
                        values.map(|(key, _)| key.clone()).collect()
                    }
                    Source::Object(each) => each.items.iter().map(|i| i.path.clone()).collect(),
                    Source::Host(folder) if includes_host => self.yaml_files_in(folder),
                    _ => Vec::new(),
                };
                paths.extend(names.iter().map(|name| format!("{}/{name}", mount.path)));
            }
        }
        let is_wanted = |path: &&String| match self.mounts.locate(path).first() {
            Some(Location::Host { path, .. }) => includes_host && is_yaml(path),
            _ => true,
        };
        let paths = paths.iter().filter(is_wanted);
        paths
            .filter_map(|path| self.open_settings(path).ok())
            .collect()
    }

    fn yaml_files_in(&self, folder: &str) -> Vec<String> {
        let (machine, folder) = (self.machine, Path::new(folder));
        let mut names = if folder.has_root() {
            machine.list(folder)
        } else {
            machine.storage.list(&machine.beside(folder))
        };
        names.retain(|name| is_yaml(name));
        names
    }

    fn open_with(
        &self,
        path: &str,
        on_node: fn(&Machine<'a>, &Path) -> Result<NodeFile, Missing>,
    ) -> Result<Opened, Missing> {
        let path = &*hide_secrets(path);
        if path.contains(HIDDEN_KEY) {
            return Err(Missing::KeyAsPath);
        } else if path.contains('$') {
            return Err(Missing::Unknown);
        }
        let on_host = |path: &str| match Path::new(path) {
            _ if path.contains('$') || path.starts_with('~') => Err(Missing::Unknown),
            path if path.has_root() => on_node(self.machine, path),
            path => self.machine.open_beside(path),
        };
        let open = |location: Location| match location {
            Location::Object {
                kind,
                name,
                key,
                mode,
            } => Ok(Opened {
                file: self.in_object(kind, name, &key)?,
                provenance: Provenance::Projected { mode },
            }),
            Location::Host {
                path: wanted,
                mounted,
            } => {
                let NodeFile { file, path, root } = on_host(&wanted)?;
                let depth = |path: &str| Path::new(path).iter().count();
                let folders = depth(&wanted).saturating_sub(depth(&mounted));
                let provenance = Provenance::Disk {
                    path,
                    folders,
                    root,
                };
                Ok(Opened { file, provenance })
            }
            Location::Credential(path) => Ok(Opened {
                file: on_host(&path)?.file,
                provenance: Provenance::Granted,
            }),
            Location::Volume(name) => Err(Missing::Volume(name)),
            Location::Image => Err(Missing::Unmounted),
        };
        let results = self.mounts.locate(path).into_iter().map(open);
        results
            .reduce(Result::or)
            .unwrap_or(Err(Missing::Unmounted))
    }

    fn object(&self, kind: ObjectKind, name: &str) -> Option<&'a DataObject> {
        match kind {
            ObjectKind::Secret => self.machine.site.secret(self.namespace, name),
            ObjectKind::ConfigMap => self.machine.site.config_map(self.namespace, name),
        }
    }

    fn in_object(&self, kind: ObjectKind, name: String, key: &str) -> Result<File, Missing> {
        let Some(object) = self.object(kind, &name) else {
            return Err(Missing::Object { kind, name });
        };
        let group = Arc::new(Group::of_object(object));
        let bytes = object.get(key).ok_or_else(|| Missing::Key {
            name: group.name_of(key),
            nearest: nearest(key, object.values.iter().map(|(key, _)| key)).cloned(),
        })?;
        let known = self
            .machine
            .storage
            .index
            .find(&group, key)
            .map(Entry::packed);
        Ok(known.unwrap_or_else(|| Arc::new(Entry::read_value(&group, key, bytes))))
    }
}

/// The text of a script, a unit or a file of variables. Shells and systemd mind no byte that is not
/// UTF-8 in a comment, so such bytes are replaced and the rest is read. Lines may end in a lone
/// carriage return, as systemd allows.
pub(super) fn text_of(file: &Entry) -> Cow<'_, str> {
    let (text, ..) = encoding_rs::UTF_8.decode(&file.bytes);
    if text.contains('\n') {
        text
    } else {
        text.replace('\r', "\n").into()
    }
}

fn is_yaml(name: &str) -> bool {
    ["yaml", "yml"].contains(&&*extension(name))
}
