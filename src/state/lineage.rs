//! Whose a store is, how far it has got, and where it delivers to.
//!
//! A number alone cannot tell a store from an old copy of it that has taken commits of its own. So
//! each commit also has a random token, and the store remembers the latest ones.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::value::Name;
use crate::x509::Fingerprint;

/// How many commits' tokens are kept. Anything older is taken for an ancestor.
const REMEMBERED_COMMITS: usize = 200;

/// Which store something came from, and from which of its commits.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// let first = engine.apply(&ApplyOptions::default(), now)?;
/// let second = engine.apply(&ApplyOptions::default().renew_all(true), now)?;
///
/// let (first, second) = (first.stamp().unwrap(), second.stamp().unwrap());
/// assert!(first.id == second.id && first.commit < second.commit);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stamp {
    /// The store's random id. A copy of the store has the same one.
    pub id: String,
    /// The name of the store's spec.
    pub name: Name,
    /// The commit.
    pub commit: Commit,
}

/// One write of a store's state. A later commit compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Commit {
    /// It rises by one with each commit.
    pub number: u64,
    /// A random value, which differs between two copies of a store that have gone separate ways.
    pub token: u32,
}

impl Commit {
    /// Reads what `Display` writes.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (number, token) = text.split_once('-')?;
        Some(Self {
            number: number.parse().ok()?,
            token: u32::from_str_radix(token, 16).ok()?,
        })
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:08x}", self.number, self.token)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Lineage {
    pub(crate) id: String,
    pub(crate) name: Name,
    /// Secrets that were deployed under these names are still ours.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former_names: Vec<Name>,
    commit: u64,
    /// Those of the latest commits, newest first.
    tokens: Vec<u32>,
    /// The Kubernetes clusters that the Secrets have been deployed to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) clusters: Vec<ClusterId>,
}

impl Lineage {
    pub(crate) fn new(id: String, name: Name) -> Self {
        Self {
            id,
            name,
            former_names: Vec::new(),
            commit: 0,
            tokens: Vec::new(),
            clusters: Vec::new(),
        }
    }

    pub(crate) fn rename(&mut self, name: &Name) {
        if self.name != *name {
            self.former_names.retain(|former| former != name);
            let former = std::mem::replace(&mut self.name, name.clone());
            self.former_names.push(former);
        }
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp {
            id: self.id.clone(),
            name: self.name.clone(),
            commit: self.commit(),
        }
    }

    pub(crate) fn commit(&self) -> Commit {
        Commit {
            number: self.commit,
            token: self.tokens.first().copied().unwrap_or_default(),
        }
    }

    pub(crate) fn add_commit(&mut self, token: u32) {
        self.commit += 1;
        self.tokens.insert(0, token);
        self.tokens.truncate(REMEMBERED_COMMITS);
    }

    /// Whether this store is at `commit`, or has passed through it.
    pub(crate) fn includes(&self, commit: Commit) -> bool {
        let Some(age) = self.commit.checked_sub(commit.number) else {
            return false;
        };
        let token = usize::try_from(age)
            .ok()
            .and_then(|age| self.tokens.get(age));
        token.is_none_or(|token| *token == commit.token)
    }
}

/// What tells one Kubernetes cluster from another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterId {
    /// The API server's URL. From inside a pod it is the same in most clusters.
    pub(crate) server: String,
    /// A digest of the CAs that the client trusts for that server.
    pub(crate) ca: Fingerprint,
    /// The UID of the namespace `kube-system`, which not every client may read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) uid: Option<String>,
}

#[cfg(feature = "kubernetes")]
impl ClusterId {
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match (&self.uid, &other.uid) {
            (Some(uid), Some(other)) => uid == other,
            _ => (&self.server, self.ca) == (&other.server, other.ca),
        }
    }
}
