//! What a run has changed, and a layout's advice on getting that to the cluster.

use crate::value::Name;

/// What a run has changed, for a layout to say how that reaches the cluster.
pub(crate) struct Rollout<'a> {
    /// The keysets whose CAs differ from those that were last handed out.
    pub(crate) keysets: &'a [ChangedKeyset],
    /// Where the output with this path was written, if it was written in this run.
    pub(crate) written: &'a dyn Fn(&str) -> Option<String>,
}

pub(crate) struct ChangedKeyset {
    pub(crate) name: Name,
    /// Where the store keeps its `keyset.yaml`.
    pub(crate) location: String,
    pub(crate) has_new_primary: bool,
}
