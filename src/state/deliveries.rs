//! Which certificate of each leaf was last seen in use, or put there.
//!
//! A leaf has no record until it is imported, installed or deployed. Whoever hands the outputs out
//! in another way is therefore never told that a leaf is waiting.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::serde::rfc3339;

use super::State;
use crate::value::LeafId;
use crate::x509::{Certificate, Fingerprint, Serial};

/// By leaf, and then by the name of the node or [`OFF_NODES`].
pub(crate) type Deliveries = BTreeMap<LeafId, BTreeMap<String, Delivered>>;

/// Stands for a Secret, or for any other place that is no node.
pub(crate) const OFF_NODES: &str = "";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Delivered {
    pub(crate) serial: Serial,
    pub(crate) key: Fingerprint,
    #[serde(with = "rfc3339")]
    pub(crate) not_after: OffsetDateTime,
    /// Stands for the CAs and revocations of its keyset that the place has. `None` for earlier ones.
    pub(crate) trust: Option<Fingerprint>,
}

impl Delivered {
    pub(crate) fn new(certificate: &Certificate, trust: Option<Fingerprint>) -> Self {
        Self {
            serial: certificate.serial().clone(),
            key: certificate.public_key().fingerprint(),
            not_after: certificate.not_after(),
            trust,
        }
    }
}

impl State {
    pub(crate) fn delivered(&self, leaf: &LeafId, place: &str) -> Option<&Delivered> {
        self.records().deliveries.get(leaf)?.get(place)
    }

    /// Whether the store has these records already.
    pub(crate) fn knows_of(&self, deliveries: &Deliveries) -> bool {
        deliveries.iter().all(|(leaf, places)| {
            places
                .iter()
                .all(|(place, delivered)| self.delivered(leaf, place) == Some(delivered))
        })
    }

    pub(crate) fn record_deliveries(&mut self, deliveries: Deliveries) {
        for (leaf, places) in deliveries {
            self.records_mut()
                .deliveries
                .entry(leaf)
                .or_default()
                .extend(places);
        }
    }
}
