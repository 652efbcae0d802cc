//! Files in, uses out: what a user points at, and what etcd and its clients would run with.

mod content;
mod disk;
mod documents;
mod entry;
mod index;
mod inputs;
mod load;
mod log;
mod naming;
mod recognize;
mod settings;

pub(crate) use content::Content;
pub(crate) use disk::{Permissions, Storage, is_node, within_root};
pub(crate) use documents::{Body, mentions_etcd, parse_documents};
pub(crate) use entry::{Entry, File, Group, closeness};
pub(crate) use index::{CANDIDATES, Found, Index};
pub use inputs::{InputError, Inputs};
pub(crate) use inputs::{PassedOver, Pool, Skip};
pub(crate) use load::KeysetFile;
pub(crate) use log::{Event, Log};
pub(crate) use naming::{Label, has_backup_mark, has_word, pattern, stem};
pub(crate) use recognize::{
    Authority, LooseLeaf, Recognizer, address_in_name, is_for_kubernetes, is_kubernetes, is_marked,
};
pub(crate) use settings::{
    Address, Api, BadValue, ClientSettings, Container, EtcdUrl, Fault, FaultKind, Files, Home,
    HookKind, Invocation, Job, Kind, LISTEN_FLAGS, Lookup, Machine, Missing, NetworkProbe, Opened,
    Origin, Overrun, Pair, Pod, PortSettings, Program, Protocol, Provenance, Reason, Running, Scan,
    Server, Setting, Side, Site, TlsUse, Trigger, UNIT_FOLDERS, UsedFile, User, Workload,
};
