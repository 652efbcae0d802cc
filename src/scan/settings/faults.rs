//! What is wrong with the way in which settings are given, and where a limit was reached.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::PathBuf;

use super::flags::BadValue;
use super::mounts::ObjectKind;
use super::value::{Origin, Word};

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
}

/// What is wrong. Each variant names settings as they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// A word that belongs to no flag. etcd exits.
    Stray(String),
    /// A variable whose flag is given too. The program exits.
    Shadowed(String),
    /// A flag about TLS, URLs or the cluster that etcd does not have, or a flag and its value as one word. etcd exits.
    UnknownFlag(String),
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
    /// An assignment that systemd ignores, since `export` stands before it.
    Exported(String),
    /// A second `ExecStart=` with no empty one before it. systemd refuses the unit.
    SecondCommand,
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

/// How many Compose services may extend each other in turn, and how deep the default of a variable
/// may stand within other defaults.
pub(crate) const COMPOSE_DEPTH: usize = 8;

/// The bytes that variables may add to one script or container, since each can double the last.
const EXPANSION_BYTES: usize = 1 << 20;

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
            Self::Extends => ("services extend each other", COMPOSE_DEPTH, "levels"),
            Self::Defaults => ("defaults of variables nest", COMPOSE_DEPTH, "levels"),
            Self::Expansion => ("variables expand", EXPANSION_BYTES >> 20, "MiB"),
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

/// The first place where each limit was reached in the document that is being read.
#[derive(Default)]
pub(crate) struct Overruns(RefCell<Vec<Overrun>>);

impl Overruns {
    pub(crate) fn add(&self, limit: Limit, origin: &Origin) {
        let mut known = self.0.borrow_mut();
        if known.iter().all(|each| each.limit != limit) {
            let origin = origin.clone();
            known.push(Overrun { limit, origin });
        }
    }

    pub(crate) fn take(&self) -> Vec<Overrun> {
        self.0.take()
    }
}

/// What variables may still add to one script, container, command line or Compose file.
pub(crate) struct ExpansionBudget<'a> {
    bytes: Cell<usize>,
    overruns: &'a Overruns,
}

impl<'a> ExpansionBudget<'a> {
    pub(crate) fn new(overruns: &'a Overruns) -> Self {
        let bytes = Cell::new(EXPANSION_BYTES);
        Self { bytes, overruns }
    }

    /// Pays for one use of a variable's value. If too little is left, it records that and is false.
    pub(crate) fn spend(&self, value: &Word) -> bool {
        let Some(left) = self.bytes.get().checked_sub(value.text.len()) else {
            self.overruns.add(Limit::Expansion, &value.origin);
            return false;
        };
        self.bytes.set(left);
        true
    }
}
