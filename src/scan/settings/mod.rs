//! What etcd and its clients would run with: settings, where each came from, and the files that
//! they name.
//!
//! There is one reader for each way of starting a program (`pod`, `unit`, `compose`, `docker` and
//! `standalone`), and each gives a [`Workload`]. Nothing is run, so a value that only a running
//! system knows keeps a `$` in it.

mod clients;
mod command;
mod compose;
mod config_file;
mod container;
mod dialler;
mod docker;
mod env_file;
mod faults;
mod files;
mod flags;
mod invocation;
mod mounts;
mod pod;
mod read;
mod releases;
mod running;
mod shell;
mod unit;
mod uses;
mod value;
mod workload;

pub(crate) use clients::{Api, Program};
pub(crate) use faults::{Fault, FaultKind, Missing, Overrun};
pub(crate) use files::{Files, Machine, Opened, Provenance};
pub(crate) use flags::{Address, BadValue, EtcdUrl, LISTEN_FLAGS, Reason};
pub(crate) use invocation::{ClientSettings, Invocation, Pair, PortSettings, Trigger};
pub(crate) use pod::HookKind;
pub(crate) use read::Scan;
pub(crate) use running::Running;
pub(crate) use unit::FOLDERS as UNIT_FOLDERS;
pub(crate) use uses::{Home, Job, TlsUse, UsedFile};
pub(crate) use value::{Lookup, Origin, Setting, Side, Site};
pub(crate) use workload::{Container, Kind, NetworkProbe, Pod, Protocol, Server, User, Workload};
