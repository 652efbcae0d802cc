//! What a process finds at each path.

use crate::text::hide_secrets;

/// Where a file that a process opens comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    /// A path on the node. One that is not absolute starts at the manifest's folder.
    Host {
        path: String,
        /// The folder on the node that is mounted. The process passes through none above it.
        mounted: String,
    },
    /// A file on the node that systemd reads as root and hands to the process.
    Credential(String),
    /// A key of a Secret or a ConfigMap.
    Object {
        kind: ObjectKind,
        name: String,
        key: String,
        mode: u32,
    },
    /// A volume that is filled at run time, or that the manifest does not define.
    Volume(String),
    /// This setting of its unit hides the path.
    Hidden(String),
    /// No volume: the file would have to be part of the image.
    Image,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum ObjectKind {
    #[strum(to_string = "Secret")]
    Secret,
    #[strum(to_string = "ConfigMap")]
    ConfigMap,
}

/// The volumes of one container, each at its place.
#[derive(Clone, Debug)]
pub(crate) struct Mounts {
    pub(crate) mounts: Vec<Mount>,
    /// `None` if it is not known. A relative path then starts at the manifest's folder.
    pub(crate) working_dir: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Mount {
    pub(crate) path: String,
    pub(crate) sub_path: String,
    pub(crate) name: String,
    /// Several only in a projected volume, and none in one that is filled at run time.
    pub(crate) sources: Vec<Source>,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Host(String),
    Credential(String),
    Object(Projection),
    /// What the kubelet makes at run time, beside the other sources of a projected volume.
    RunTime(String),
    /// Nothing, because of this setting.
    Hidden(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Projection {
    pub(crate) kind: ObjectKind,
    pub(crate) name: String,
    pub(crate) mode: u32,
    pub(crate) is_optional: bool,
    /// If there are none, each key appears under its own name.
    pub(crate) items: Vec<Item>,
}

/// One key of a Secret or a ConfigMap, and the path that it appears under.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub(crate) key: String,
    pub(crate) path: String,
    pub(crate) mode: Option<u32>,
}

impl Mounts {
    /// Those of a process that runs on the node itself.
    pub(crate) fn of_host(working_dir: Option<String>) -> Self {
        let mounts = vec![Mount::new("/", Source::Host("/".to_owned()))];
        Self {
            mounts,
            working_dir,
        }
    }

    /// Where `path` may come from. There is always one answer, and more in a projected volume.
    pub(crate) fn locate(&self, path: &str) -> Vec<Location> {
        let absolute = match &self.working_dir {
            _ if path.starts_with('/') => path.to_owned(),
            Some(folder) => format!("{folder}/{path}"),
            None => {
                let (path, mounted) = (path.to_owned(), path.to_owned());
                return vec![Location::Host { path, mounted }];
            }
        };
        let parts = components(&absolute);
        // Of two mounts at one place, the later hides the earlier.
        let mounts = self.mounts.iter().rev();
        let within = mounts.filter_map(|m| Some((m, parts.strip_prefix(&*components(&m.path))?)));
        let Some((mount, rest)) = within.min_by_key(|(_, rest)| rest.len()) else {
            return vec![Location::Image];
        };

        let inner = [&components(&mount.sub_path), rest].concat().join("/");
        // Of two sources with one path, the kubelet writes the later.
        let sources = mount.sources.iter().rev();
        let mut locations: Vec<_> = sources.filter_map(|source| source.locate(&inner)).collect();
        if locations.is_empty() {
            locations.push(Location::Volume(mount.name.clone()));
        }
        locations
    }

    /// Whether the container can read a Secret's key.
    pub(crate) fn shows(&self, secret: &str, key: &str) -> bool {
        let whole = self.mounts.iter().filter(|mount| mount.sub_path.is_empty());
        whole.flat_map(Mount::projections).any(|each| {
            let has_key = each.items.is_empty() || each.items.iter().any(|item| item.key == key);
            each.kind == ObjectKind::Secret && each.name == secret && has_key
        })
    }
}

impl Mount {
    pub(crate) fn new(path: &str, source: Source) -> Self {
        Self {
            sources: vec![source],
            ..Self::filled_at_run_time(path, path)
        }
    }

    pub(crate) fn filled_at_run_time(path: &str, name: &str) -> Self {
        Self {
            path: path.to_owned(),
            sub_path: String::new(),
            name: name.to_owned(),
            sources: Vec::new(),
        }
    }

    pub(crate) fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.sources.iter().filter_map(|source| match source {
            Source::Object(projection) => Some(projection),
            _ => None,
        })
    }
}

impl Source {
    fn locate(&self, inner: &str) -> Option<Location> {
        let join = |folder: &str| match inner {
            "" => folder.to_owned(),
            _ => format!("{}/{inner}", folder.trim_end_matches('/')),
        };
        Some(match self {
            Self::Host(folder) => Location::Host {
                path: join(&hide_secrets(folder)),
                mounted: folder.clone(),
            },
            Self::Credential(file) => Location::Credential(join(file)),
            Self::RunTime(name) => Location::Volume(name.clone()),
            Self::Hidden(by) => Location::Hidden(by.clone()),
            Self::Object(Projection {
                kind,
                name,
                mode,
                items,
                ..
            }) => {
                let item = items
                    .iter()
                    .find(|item| components(&item.path).join("/") == inner);
                if item.is_none() && !items.is_empty() {
                    return None;
                }
                Location::Object {
                    kind: *kind,
                    name: name.clone(),
                    key: item.map_or(inner, |item| &item.key).to_owned(),
                    mode: item.and_then(|item| item.mode).unwrap_or(*mode),
                }
            }
        })
    }
}

/// The parts of a POSIX path, with `.` and `..` worked out.
pub(crate) fn components(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    parts
}
