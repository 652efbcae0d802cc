//! What each port and client was last given, or was found with in an import. The next change is
//! judged against it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::ledger::certificates;
use crate::spec::{Holder, Place, Port, PortKind};
use crate::text::yaml::is_default;
use crate::value::{Host, LeafId, Name, Url};
use crate::x509::Certificate;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holders {
    /// Each distinct content of a trust file.
    trust: Vec<Cas>,
    pub(crate) list: Vec<HolderRecord>,
    /// The keysets for which an import of running members' leaves found no CA.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unfound: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Cas(#[serde(with = "certificates")] Vec<Certificate>);

impl Holders {
    /// The number by which a record names a trust file with these CAs.
    pub(crate) fn add_trust(&mut self, cas: &[Certificate]) -> usize {
        let known = self.trust.iter().position(|known| known.0 == cas);
        known.unwrap_or_else(|| {
            self.trust.push(Cas(cas.to_vec()));
            self.trust.len() - 1
        })
    }

    pub(crate) fn trust(&self, number: usize) -> &[Certificate] {
        self.trust.get(number).map_or(&[], |cas| &cas.0)
    }

    pub(crate) fn cas(&self) -> impl Iterator<Item = &Certificate> {
        self.trust.iter().flat_map(|cas| &cas.0)
    }

    /// The records of members' ports.
    pub(crate) fn ports(&self) -> impl Iterator<Item = (&PortRecord, &HolderRecord)> {
        self.list
            .iter()
            .filter_map(|holder| Some((holder.port.as_ref()?, holder)))
    }
}

/// Its chain is not here, since the store has that under the leaf's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HolderRecord {
    pub(crate) leaf: LeafId,
    pub(crate) trust: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) port: Option<PortRecord>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) files: Files,
    /// Whether its file has the leaf without the rest of the chain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) leaf_alone: bool,
    /// Whether this is what an import saw, and no output has taken its place yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) imported: bool,
}

/// The outputs that a holder reads, where the spec states them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Files {
    pub(crate) certificate: Option<String>,
    pub(crate) key: Option<String>,
    pub(crate) trust: Option<String>,
}

impl Files {
    pub(crate) fn of(holder: &Holder<'_>) -> Self {
        let path = |place: Option<Place<'_>>| place.map(|place| place.to_string());
        Self {
            certificate: path(holder.certificate),
            key: path(holder.key),
            trust: path(holder.trust),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PortRecord {
    pub(crate) member: String,
    pub(crate) kind: PortKind,
    pub(crate) url: Url,
    /// The hosts that the layout gave it, and that nobody has had a chance to take out of the spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) implied: Vec<Host>,
}

impl PortRecord {
    pub(crate) fn of(port: &Port) -> Self {
        Self {
            member: port.member.clone(),
            kind: port.kind,
            url: port.url.clone(),
            implied: port.implied_hosts.clone(),
        }
    }

    pub(crate) fn id(&self) -> (&str, PortKind) {
        (&self.member, self.kind)
    }
}
