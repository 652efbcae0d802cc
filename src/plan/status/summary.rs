use serde::Serialize;
use time::OffsetDateTime;
use time::serde::rfc3339;

use super::parts::{KeysetStatus, LeafState, LeafStatus, UnmanagedLeaf};
use crate::error::Remedy;
use crate::keyset::Phase;
use crate::notice::Advice;
use crate::state::Stamp;

/// The store's keysets and leaves: where each rotation stands, and when each certificate ends.
///
/// It shows itself as [text](crate#text) through `Display` and as JSON through `Serialize`.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, LeafState, MemoryStore, Phase, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// engine.apply(&ApplyOptions::default(), now)?;
///
/// let status = engine.status(now)?;
/// assert_eq!(status.phase("etcd-peers-ca"), Some(Phase::Steady));
/// assert_eq!(status.leaf_statuses()[0].state(), LeafState::Valid);
/// assert!(status.next_due() > Some(now));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub(crate) version: u8,
    pub(crate) store: Option<Stamp>,
    pub(crate) keysets: Vec<KeysetStatus>,
    pub(crate) leaves: Vec<LeafStatus>,
    pub(crate) signed: Vec<UnmanagedLeaf>,
    pub(crate) removed: Vec<UnmanagedLeaf>,
    #[serde(with = "rfc3339::option")]
    pub(crate) next_due: Option<OffsetDateTime>,
    /// What the leaves need, beyond what their keysets do.
    #[serde(skip)]
    pub(crate) leaf_advice: Vec<Advice>,
    /// The time that it describes.
    #[serde(skip)]
    pub(crate) now: OffsetDateTime,
    /// The `cluster` label of its metrics.
    #[serde(skip)]
    pub(crate) cluster: Option<String>,
}

impl Status {
    /// The store's id and its last commit. `None` until it is first written.
    pub fn stamp(&self) -> Option<&Stamp> {
        self.store.as_ref()
    }

    /// The spec's keysets.
    pub fn keysets(&self) -> &[KeysetStatus] {
        &self.keysets
    }

    /// The phase of a keyset of the spec, unless it has no CA yet.
    pub fn phase(&self, keyset: &str) -> Option<Phase> {
        self.keysets
            .iter()
            .find(|each| each.name.as_str() == keyset)?
            .phase
    }

    /// The spec's leaves.
    pub fn leaf_statuses(&self) -> &[LeafStatus] {
        &self.leaves
    }

    /// The id of each leaf of the spec, and when it ends if it has been issued.
    pub fn leaves(&self) -> impl Iterator<Item = (&str, Option<OffsetDateTime>)> {
        self.leaves
            .iter()
            .map(|leaf| (leaf.id.as_str(), leaf.not_after))
    }

    /// The certificates signed outside the spec that still work.
    pub fn signed(&self) -> &[UnmanagedLeaf] {
        &self.signed
    }

    /// The leaves that have left the spec and still work, each with its last certificate.
    pub fn removed(&self) -> &[UnmanagedLeaf] {
        &self.removed
    }

    /// When the first leaf or CA falls due, which may be in the past. `None` in an empty store.
    pub fn next_due(&self) -> Option<OffsetDateTime> {
        self.next_due
    }

    /// Whether any leaf or CA is missing, or is due at `now`.
    pub fn is_anything_due(&self, now: OffsetDateTime) -> bool {
        self.next_due.is_some_and(|due| now > due)
            || self.keysets.iter().any(|keyset| keyset.phase.is_none())
            || self
                .leaves
                .iter()
                .any(|leaf| leaf.state != LeafState::Valid)
    }

    /// Adds your own words for the [`Remedy`] of each next step, such as a command to paste.
    #[must_use]
    pub fn with_commands(mut self, word: impl Fn(&Remedy) -> String) -> Self {
        for keyset in &mut self.keysets {
            keyset.next.add_command(&word);
        }
        for advice in &mut self.leaf_advice {
            advice.add_command(&word);
        }
        self
    }
}
