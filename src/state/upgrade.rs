//! What a store of an earlier format lacks, and how it is filled in.
//!
//! Every other field that came later reads as empty.

use time::OffsetDateTime;

use super::current::State;
use super::inherited::{Inherited, Origin};
use super::ledger::Ledger;
use crate::keyset::Keyset;
use crate::x509::{Certificate, write};

impl Ledger {
    /// Adds those of `anchors` that the outputs already have. A store of format 1 has only their
    /// fingerprints.
    pub(crate) fn recover_anchors(&mut self, anchors: &[Certificate]) {
        let Some(deployed) = self.deployed.as_ref() else {
            return self.set_anchors(anchors);
        };
        if self.anchors.is_empty() {
            let is_deployed = |ca: &&Certificate| deployed.trusted.contains(&ca.fingerprint());
            self.anchors = anchors.iter().filter(is_deployed).cloned().collect();
        }
    }

    /// Format 1 has only the digest of the present CAs, which becomes the first entry of the history.
    pub(super) fn start_history(&mut self) {
        if self.history.is_empty() {
            self.history
                .extend(self.cas.map(|cas| (self.revision, cas)));
        }
    }
}

impl State {
    /// Formats 1 and 2 do not mark an imported leaf, and know only its hosts, its common name and
    /// its organizations.
    pub(crate) fn mark_imported_leaves(&mut self, now: OffsetDateTime) {
        let unmarked = self.leaves().filter(|(_, leaf)| {
            leaf.inherited.origin == Origin::Spec && !write::is_ours(leaf.certificate())
        });
        let unmarked = unmarked.map(|(id, leaf)| {
            let mut cas = self
                .keyset(&leaf.keyset)
                .into_iter()
                .flat_map(Keyset::certificates);
            let ca = cas.find(|ca| ca.fingerprint() == leaf.signer);
            let inherited = Inherited {
                hosts: leaf.inherited.hosts.clone(),
                ..Inherited::of(leaf.certificate(), ca, now)
            };
            (id.clone(), inherited)
        });
        for (id, inherited) in Vec::from_iter(unmarked) {
            if let Some(leaf) = self.leaf_mut(&id) {
                leaf.inherited = inherited;
            }
        }
    }
}
