//! What is wrong with the way in which settings are given, and where a limit was reached.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::PathBuf;

use super::flags::BadValue;
use super::mounts::ObjectKind;
use super::value::{Origin, Word};
use crate::text::limits;
use crate::value::EtcdVersion;

/// A way of giving settings that does not do what was meant, and where it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) origin: Origin,
}

impl Fault {
    /// For the file of settings at `path`, which `setting` names.
    pub(crate) fn unopened(setting: &str, path: &Word, cause: Missing) -> Self {
        let kind = FaultKind::Unopened {
            setting: setting.to_owned(),
            path: path.text.clone(),
            cause,
        };
        kind.at(&path.origin)
    }

    /// For a key of a unit, service or pod that is in neither of its reader's `lists`: of what it
    /// models, and of what has no bearing on TLS. A `*` in a list stands for any ending.
    pub(crate) fn unless_listed(key: &str, lists: [&str; 2], origin: &Origin) -> Option<Self> {
        let is_it = |name: &str| {
            name.strip_suffix('*')
                .map_or(name == key, |start| key.starts_with(start))
        };
        let is_listed = lists.iter().flat_map(|list| list.split(' ')).any(is_it);
        (!is_listed).then(|| FaultKind::Unmodelled(key.to_owned()).at(origin))
    }
}

/// What is wrong. Each variant names settings as they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// A word that belongs to no flag. etcd exits.
    Stray(String),
    /// A variable whose flag is given too. The program exits.
    Shadowed(String),
    /// A flag that the release does not have, or a flag and its value as one word. etcd exits.
    UnknownFlag { flag: String, fix: String },
    /// The last flag of a command takes a value, and has none. etcd exits.
    NoValue(String),
    /// A fault on which etcd exits from this release on, where an earlier one runs or may run.
    Later(EtcdVersion, Box<Self>),
    /// A variable about TLS, URLs or the cluster that etcd does not have, and ignores.
    UnknownVariable { name: String, meant: String },
    /// A boolean with a value that Go does not read as one. The program exits.
    NotBoolean(String),
    /// A value that etcd refuses. It exits.
    BadValue { setting: String, value: BadValue },
    /// A setting that etcd discards, because this one makes it sign a certificate for itself.
    DiscardedByAutoTls { setting: String, by: String },
    /// A path that starts or ends with a space, so that the file is not found.
    Padded(String),
    /// A key of the configuration file that etcd ignores, and the key that would have an effect.
    IgnoredKey { key: String, meant: Option<String> },
    /// A key of the configuration file with the wrong type of value. etcd exits.
    WrongType { key: String, expected: &'static str },
    /// A configuration file that cannot be parsed, and why. etcd exits.
    BadConfigFile(String),
    /// A TLS setting that etcd ignores, because it is given this configuration file.
    Overridden { setting: String, by: String },
    /// A setting with a `$` in it that nothing replaces.
    Unexpanded { setting: String, reference: String },
    /// A script takes a setting from a variable that its container does not have.
    Unset { setting: String, name: String },
    /// A probe uses a variable that the kubelet replaces with nothing.
    EmptyInProbe(String),
    /// Bitnami's health check has no CA to verify etcd with.
    HealthCheckWithoutCa,
    /// A flag on a line of a unit that continues no other, which systemd drops.
    LostFlag(String),
    /// A setting that systemd ignores, and why.
    IgnoredBySystemd {
        what: String,
        cause: &'static str,
        fix: &'static str,
    },
    /// Something for which systemd, Compose or the kubelet starts nothing.
    Refused {
        by: &'static str,
        cause: String,
        fix: &'static str,
    },
    /// A pod needs a key that its Secret or ConfigMap lacks, so it never starts.
    LacksKey(String),
    /// A setting that could bear on TLS, and whose effect is not worked out.
    Unmodelled(String),
    /// A file of settings that cannot be opened.
    Unopened {
        setting: String,
        path: String,
        cause: Missing,
    },
    /// A file with TLS settings that this one, which starts etcd without any, does not load.
    NotLoaded(String),
    /// Some or all of the settings come from a script or a variable that cannot be read.
    Opaque,
    /// A StatefulSet has more replicas than the limit, so the last ones are not judged.
    TooManyReplicas { replicas: usize, limit: usize },
}

impl FaultKind {
    pub(crate) fn refused(by: &'static str, cause: impl Into<String>, fix: &'static str) -> Self {
        Self::Refused {
            by,
            cause: cause.into(),
            fix,
        }
    }

    pub(crate) fn at(self, origin: &Origin) -> Fault {
        let origin = origin.clone();
        Fault { kind: self, origin }
    }
}

/// Why a path leads to no file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Missing {
    /// A Secret or ConfigMap is not among the inputs.
    Object {
        kind: ObjectKind,
        name: String,
    },
    /// A Secret or ConfigMap lacks the key.
    Key {
        /// How reports would name the value.
        name: String,
        nearest: Option<String>,
    },
    OnNode {
        path: PathBuf,
        /// Whether it is known where the node's files are.
        has_root: bool,
    },
    Unreadable {
        file: String,
        reason: String,
    },
    /// The volume of that name is filled at run time.
    Volume(String),
    /// This setting of its unit hides the path from the program.
    Hidden(String),
    /// It is no path, but a private key.
    KeyAsPath,
    /// No volume provides it.
    Unmounted,
    /// The path has a variable that is known only at run time.
    Unknown,
}

// Bounds on the work that settings can cause, and a record of where one was reached.

/// How deep scripts may stand within scripts.
pub(crate) const SCRIPT_DEPTH: usize = 4;

/// How many known programs and scripts one command line may lead to.
pub(crate) const PROGRAMS: usize = 256;

/// How many words after a wrapper such as `sudo` are tried as the name of a program.
pub(crate) const WRAPPED_WORDS: usize = 128;

/// How many Compose services or files may lead to each other in turn, and how deep the default of a
/// variable may stand within other defaults.
pub(crate) const COMPOSE_DEPTH: usize = 8;

/// The bytes that one file may expand to, beyond what its size allows each replica.
const EXPANSION_BYTES: usize = 8 << 20;

/// A bound that can keep settings from being read. It is shown as what went past it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    ScriptDepth,
    Programs,
    WrappedWords,
    Extends,
    Defaults,
    Expansion,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, limit, unit) = match self {
            Self::ScriptDepth => ("scripts run each other", SCRIPT_DEPTH, "levels"),
            Self::Programs => ("the commands go on", PROGRAMS, "programs and scripts"),
            Self::WrappedWords => ("a wrapper's arguments go on", WRAPPED_WORDS, "words"),
            Self::Extends => (
                "services or files lead to each other",
                COMPOSE_DEPTH,
                "levels",
            ),
            Self::Defaults => ("defaults of variables nest", COMPOSE_DEPTH, "levels"),
            Self::Expansion => (
                "variables and arguments expand",
                EXPANSION_BYTES >> 20,
                "MiB",
            ),
        };
        write!(f, "{what} past the limit of {limit} {unit}")
    }
}

/// A place where a reader stopped because of a limit.
#[derive(Debug)]
pub(crate) struct Overrun {
    pub(crate) limit: Limit,
    pub(crate) origin: Origin,
}

/// What the document that is being read may still expand to, and the first place where it reached
/// each limit. A variable can double another, `"$@"` can multiply arguments, and each replica copies
/// them all, so every copy is paid for here.
#[derive(Default)]
pub(crate) struct Budget {
    bytes: Cell<usize>,
    overruns: RefCell<Vec<Overrun>>,
}

impl Budget {
    /// Starts anew, for a document of this size.
    pub(crate) fn renew(&self, size: usize) {
        self.bytes
            .set(EXPANSION_BYTES.saturating_add(size.saturating_mul(limits::MEMBERS)));
    }

    /// Pays for one word of this length. If too little is left, it records that and is false from then on.
    pub(crate) fn spend(&self, length: usize, origin: &Origin) -> bool {
        let left = self.bytes.get().checked_sub(length + size_of::<Word>());
        self.bytes.set(left.unwrap_or(0));
        if left.is_none() {
            self.overrun(Limit::Expansion, origin);
        }
        left.is_some()
    }

    pub(crate) fn spend_on(&self, word: &Word) -> bool {
        self.spend(word.text.len(), &word.origin)
    }

    pub(crate) fn spend_on_all<'w>(
        &self,
        words: impl IntoIterator<Item = &'w Word>,
        origin: &Origin,
    ) -> bool {
        words
            .into_iter()
            .all(|word| self.spend(word.text.len(), origin))
    }

    pub(crate) fn overrun(&self, limit: Limit, origin: &Origin) {
        let mut known = self.overruns.borrow_mut();
        if known.iter().all(|each| each.limit != limit) {
            let origin = origin.clone();
            known.push(Overrun { limit, origin });
        }
    }

    pub(crate) fn take_overruns(&self) -> Vec<Overrun> {
        self.overruns.take()
    }
}
