use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::keyset::Keyset;
use crate::spec::wanted::LeafId;
use crate::value::{Host, Name};
use crate::x509::write::Subject;
use crate::x509::{Certificate, Fingerprint, Identity, PrivateKey, PublicKey, Role};

/// Everything that exists, wherever it is kept.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) keysets: BTreeMap<Name, Keyset>,
    pub(crate) leaves: BTreeMap<LeafId, Leaf>,
    /// By keyset. A ledger outlives its keyset's place in the spec.
    pub(crate) ledgers: BTreeMap<Name, Ledger>,
}

impl State {
    pub(crate) fn ledger_mut(&mut self, keyset: &Name) -> &mut Ledger {
        self.ledgers.entry(keyset.clone()).or_default()
    }

    /// Whether any keyset has revoked this key.
    pub(crate) fn is_revoked(&self, key: &PublicKey) -> bool {
        let mut ledgers = self.ledgers.values().filter(|l| !l.revoked_keys.is_empty());
        ledgers.any(|ledger| ledger.revoked_keys.contains(&key.fingerprint()))
    }

    /// Makes `leaf` the current one of its id, and remembers it for a later revocation.
    pub(crate) fn insert(&mut self, id: LeafId, leaf: Leaf) {
        self.ledger_mut(&leaf.keyset)
            .record(Some(id.clone()), leaf.certificate());
        self.leaves.insert(id, leaf);
    }
}

#[derive(Debug)]
pub(crate) struct Leaf {
    pub(crate) keyset: Name,
    /// The CA that signed it.
    pub(crate) signer: Fingerprint,
    pub(crate) role: Role,
    pub(crate) material: Material,
    pub(crate) inherited: Inherited,
}

impl Leaf {
    pub(crate) fn certificate(&self) -> &Certificate {
        &self.chain()[0]
    }

    pub(crate) fn chain(&self) -> &[Certificate] {
        match &self.material {
            Material::Held(identity) => identity.chain(),
            Material::Requested(chain) => chain,
        }
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        match &self.material {
            Material::Held(identity) => Some(identity),
            Material::Requested(_) => None,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Material {
    Held(Identity),
    /// A chain, never empty, whose key is with its holder.
    Requested(Vec<Certificate>),
}

impl Material {
    pub(super) fn into_key(self) -> Option<PrivateKey> {
        match self {
            Self::Held(identity) => Some(identity.into_private_key()),
            Self::Requested(_) => None,
        }
    }
}

/// What an imported leaf says and the spec does not.
///
/// Someone may dial those hosts, and the common name may be an etcd user. So renewals carry them
/// on until the user drops them, and no unattended run takes them away.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Inherited {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) subject: Option<Subject>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) hosts: Vec<Host>,
}

impl Inherited {
    pub(crate) fn is_empty(&self) -> bool {
        self.subject.is_none() && self.hosts.is_empty()
    }

    /// What is left once the spec has had its say.
    pub(crate) fn beyond(&self, wanted: &crate::spec::wanted::WantedLeaf) -> Self {
        let is_news =
            |subject: &Subject| !wanted.subject_is_stated && *subject != wanted.request.subject;
        let unlisted = self
            .hosts
            .iter()
            .filter(|host| !wanted.request.hosts.contains(host));
        Self {
            subject: self.subject.clone().filter(is_news),
            hosts: unlisted.cloned().collect(),
        }
    }
}
