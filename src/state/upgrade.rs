//! What a store of an earlier format lacks, and how it is filled in.
//!
//! Every other field that came later reads as empty.

use super::ledger::Ledger;
use crate::x509::Certificate;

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
