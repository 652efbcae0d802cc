//! What `pki.lock` knows of each keyset, and whether a store has kept up with it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::ca_states::CaStates;
use super::ledger::Ledger;
use crate::text::list_some;
use crate::value::Name;
use crate::x509::Serial;

/// By keyset. A caller that keeps no lock file has none.
pub(crate) type Pins = BTreeMap<Name, Pin>;

/// What a `pki.lock` says of the store as a whole. It is empty if there is no such file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checkout {
    /// The spec's name when the file was written.
    pub(crate) name: Option<Name>,
    pub(crate) store: Option<SeenStore>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct SeenStore {
    pub(crate) id: String,
    /// How many [editions](super::Editions) of the spec the store had.
    pub(crate) editions: usize,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Pin {
    pub(crate) revision: u64,
    /// How many serials are revoked.
    pub(crate) revoked: u64,
    pub(crate) cas: CaStates,
    /// Which serials are revoked. The first release wrote only their number.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) serials: BTreeSet<Serial>,
}

/// A lock file that only lacks the serials is not out of date.
impl PartialEq for Pin {
    fn eq(&self, other: &Self) -> bool {
        (self.revision, self.revoked, &self.cas) == (other.revision, other.revoked, &other.cas)
    }
}

impl Pin {
    /// What a store with these CAs and this ledger lacks, if it is behind or has gone another way.
    pub(super) fn gap(&self, held: &CaStates, ledger: &Ledger) -> Option<String> {
        // A store that we have not seen, such as a fresh copy from kOps, has no revision. One that
        // is being given the serials that it missed gains a revision for each.
        let revision = ledger.cas.map(|_| ledger.revision + ledger.newly_revoked);
        let unknown: Vec<&Serial> = self
            .serials
            .iter()
            .filter(|serial| !ledger.has_revoked(serial))
            .collect();
        let known = ledger.revoked.len() as u64;

        if let Some(lost) = self.cas.trusted().find(|ca| held.position(*ca).is_none()) {
            Some(format!("the CA with SHA-256 {lost} is not in the store"))
        } else if let Some(revision) = revision.filter(|revision| *revision < self.revision) {
            Some(format!(
                "the store is at revision {revision} and pki.lock at {}",
                self.revision
            ))
        } else if !unknown.is_empty() {
            Some(format!(
                "the store has not revoked {}, which pki.lock lists (revoke those serials in this keyset)",
                list_some(&unknown)
            ))
        } else if known < self.revoked {
            Some(format!(
                "the store knows {known} of {} revoked serials (import a deployed CRL too; if the rest have expired, lower `revoked` in pki.lock)",
                self.revoked
            ))
        } else if self.took_another_step(ledger) {
            Some(format!(
                "at revision {} the store had other CAs in use than pki.lock has, so two copies of it were rotated apart",
                self.revision
            ))
        } else if ledger.cas.is_some() && ledger.revision > self.revision {
            None
        } else {
            let setback = held.setback_from(&self.cas)?;
            Some(format!(
                "{setback} (if you went back with kOps on purpose, delete this keyset from pki.lock)"
            ))
        }
    }

    fn took_another_step(&self, ledger: &Ledger) -> bool {
        let cas_then = if ledger.revision <= self.revision {
            ledger.cas
        } else {
            ledger
                .history
                .range(..=self.revision)
                .next_back()
                .map(|(_, cas)| *cas)
        };
        cas_then.is_some_and(|cas| cas != self.cas.digest())
    }
}
