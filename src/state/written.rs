//! What the store remembers of the files in `out`, so that it can tell them from someone's work.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};
use time::OffsetDateTime;

use super::current::Clock;
use crate::x509::Fingerprint;

/// It is recorded before the files are written.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub(crate) struct WrittenOutputs {
    /// The paths that are, or are about to be, ours.
    current: BTreeSet<String>,
    /// Paths that once were. A file of ours there is deleted, and anyone else's is left alone.
    former: BTreeSet<String>,
    /// The digest of each content that was written, so that an old copy of `out` is known as ours.
    digests: BTreeMap<Fingerprint, End>,
}

/// The Unix time at which the last leaf in a content ends. `None` keeps the digest for ever.
type End = Option<i64>;

impl WrittenOutputs {
    pub(crate) fn is_current(&self, path: &str) -> bool {
        self.current.contains(path)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    /// Every path that is or was ours.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.current.union(&self.former).map(String::as_str)
    }

    pub(crate) fn has_written(&self, digest: Fingerprint) -> bool {
        self.digests.contains_key(&digest)
    }

    /// Makes every path a former one, until it is [added](Self::add) again.
    pub(crate) fn start_over(&mut self) {
        self.former.append(&mut self.current);
    }

    /// `digest` is `None` in a preview. `end` is that of the last leaf in the content, if it has one.
    pub(crate) fn add(
        &mut self,
        path: &str,
        digest: Option<Fingerprint>,
        end: Option<OffsetDateTime>,
    ) {
        self.current
            .insert(self.former.take(path).unwrap_or_else(|| path.to_owned()));
        if let Some(digest) = digest {
            // A key's file stays the same through renewals, and so lasts as long as its newest leaf.
            let end = end.map(OffsetDateTime::unix_timestamp);
            let known = self.digests.entry(digest).or_insert(end);
            *known = known.zip(end).map(|(known, end)| known.max(end));
        }
    }

    /// Forgets the contents whose leaves have long expired, except those in `keep`.
    pub(super) fn forget_expired(&mut self, clock: Clock, keep: &HashSet<Fingerprint>) {
        let is_long_past =
            |end| OffsetDateTime::from_unix_timestamp(end).is_ok_and(|end| clock.is_long_past(end));
        self.digests
            .retain(|digest, end| !end.is_some_and(is_long_past) || keep.contains(digest));
    }
}

/// The form in `state.json`. The ends are a list of their own, in the order of the digests. A digest
/// with no end is kept for ever.
#[derive(Deserialize)]
struct Stored {
    current: BTreeSet<String>,
    former: BTreeSet<String>,
    digests: Vec<Fingerprint>,
    #[serde(default)]
    ends: Vec<End>,
}

impl From<Stored> for WrittenOutputs {
    fn from(stored: Stored) -> Self {
        let ends = stored.ends.into_iter().chain(std::iter::repeat(None));
        Self {
            current: stored.current,
            former: stored.former,
            digests: stored.digests.into_iter().zip(ends).collect(),
        }
    }
}

impl Serialize for WrittenOutputs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("WrittenOutputs", 4)?;
        fields.serialize_field("current", &self.current)?;
        fields.serialize_field("former", &self.former)?;
        fields.serialize_field("digests", &Vec::from_iter(self.digests.keys()))?;
        if self.digests.values().any(Option::is_some) {
            fields.serialize_field("ends", &Vec::from_iter(self.digests.values()))?;
        }
        fields.end()
    }
}
