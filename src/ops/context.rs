//! What every operation is given beside the state, and the look-ups and checks that they share.

use std::collections::BTreeSet;
use std::path::PathBuf;

use time::OffsetDateTime;

use super::error::ProjectError;
use super::refusal::Refusal;
use crate::keyset::Keyset;
use crate::layout::{KeysetRef, LeafRef, Spec, Wanted};
use crate::plan::Progress;
use crate::state::{Checkout, Pins, State};
use crate::text::{nearest, printable};
use crate::value::{LeafId, Name};

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) wanted: &'a Wanted,
    pub(crate) pins: &'a Pins,
    /// `None` for a program that passes its own spec.
    pub(crate) checkout: Option<&'a Checkout>,
    /// Whether `pki.lock` must be left as it is.
    pub(crate) is_locked: bool,
    pub(crate) overrides: Overrides,
    pub(crate) now: OffsetDateTime,
    /// Whether to decide only, and make no leaf or CRL.
    pub(crate) is_preview: bool,
    pub(crate) observer: &'a (dyn Fn(Progress) + Sync),
    pub(crate) locations: &'a dyn Locations,
}

/// What the caller has said is meant, though it looks like a slip.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    /// To follow a spec that seems stale, or that has another name than the store's.
    pub(crate) this_spec: bool,
    /// To use a store that was left behind, or a copy whose original has moved on.
    pub(crate) this_store: bool,
    /// To put an encrypted store's keys in the clear.
    pub(crate) decrypt: bool,
    /// To encrypt though no identity at hand would open the result.
    pub(crate) hand_over: bool,
}

/// Where the store keeps things, for messages.
pub(crate) trait Locations: Sync {
    fn of_store(&self) -> PathBuf;

    fn of_keyset(&self, name: &Name) -> PathBuf;
}

impl Context<'_> {
    pub(super) fn find_keyset(&self, name: &str) -> Result<KeysetRef, ProjectError> {
        find_keyset(self.wanted, name)
    }

    /// The keysets with these names, in the spec's order. No names means all of them.
    pub(super) fn find_keysets(&self, names: &[String]) -> Result<Vec<KeysetRef>, ProjectError> {
        if names.is_empty() {
            return Ok(self.wanted.keyset_refs().collect());
        }
        let found = names.iter().map(|name| self.find_keyset(name));
        Ok(Vec::from_iter(found.collect::<Result<BTreeSet<_>, _>>()?))
    }

    pub(super) fn find_leaf(&self, id: &str) -> Result<LeafRef, ProjectError> {
        self.wanted
            .find_leaf(id)
            .ok_or_else(|| ProjectError::Unknown {
                what: "leaf",
                name: id.to_owned(),
                nearest: nearest_leaf(self.wanted.leaves.iter().map(|leaf| &leaf.id), id),
            })
    }

    pub(super) fn which_keyset(&self, subject: impl ToString) -> ProjectError {
        ProjectError::WhichKeyset {
            subject: subject.to_string(),
            choices: self
                .wanted
                .keysets
                .iter()
                .map(|keyset| keyset.name.to_string())
                .collect(),
        }
    }

    pub(super) fn stored_keyset<'s>(
        &self,
        state: &'s State,
        keyset: KeysetRef,
    ) -> Result<&'s Keyset, Refusal> {
        let name = &self.wanted[keyset].name;
        state.keyset(name).ok_or_else(|| Refusal::NoCa {
            keyset: name.clone(),
        })
    }

    /// Refuses a store that lacks a CA, for an operation that makes none.
    pub(super) fn require_cas(&self, state: &State) -> Result<(), Refusal> {
        self.wanted
            .keyset_refs()
            .try_for_each(|keyset| self.stored_keyset(state, keyset).map(drop))
    }

    /// Refuses a store that is behind `pki.lock` or has lost a keyset.
    pub(super) fn check_store(&self, state: &State) -> Result<(), Refusal> {
        self.check_keysets(state, self.wanted.keyset_refs())
    }

    /// The same, for these keysets only.
    pub(super) fn check_keysets(
        &self,
        state: &State,
        keysets: impl Iterator<Item = KeysetRef>,
    ) -> Result<(), Refusal> {
        let names = keysets.map(|keyset| &self.wanted[keyset].name);
        let gaps = names.filter_map(|name| Some((name.clone(), self.gap(state, name)?)));
        self.refuse_gaps(gaps.collect())
    }

    pub(super) fn gap(&self, state: &State, keyset: &Name) -> Option<String> {
        let pin = self.pins.get(keyset);
        if state.keyset_with_or_without_ca(keyset).is_some() {
            return state.gap(keyset, pin?);
        }
        let has_existed = pin.is_some() || state.has_ledger(keyset);
        has_existed.then(|| {
            let path = self.locations.of_keyset(keyset);
            format!("{} is missing", printable(&path.to_string_lossy()))
        })
    }

    pub(super) fn refuse_gaps(&self, keysets: Vec<(Name, String)>) -> Result<(), Refusal> {
        if keysets.is_empty() {
            return Ok(());
        }
        let store = self.locations.of_store();
        Err(Refusal::StoreBehind { store, keysets })
    }

    /// Gives each stored keyset the `alsoTrust` CAs that the spec has now.
    pub(super) fn set_anchors(&self, state: &mut State) {
        for keyset in &self.wanted.keysets {
            if state.keyset(&keyset.name).is_some() {
                state.ledger_mut(&keyset.name).set_anchors(&keyset.anchors);
            }
        }
    }
}

pub(crate) fn find_keyset(wanted: &Wanted, name: &str) -> Result<KeysetRef, ProjectError> {
    wanted.find_keyset(name).ok_or_else(|| {
        let known = wanted.keysets.iter().map(|keyset| &keyset.name);
        ProjectError::unknown("keyset", name, known)
    })
}

/// A name without a slash is taken for a member's if there is one, and otherwise for a client's.
pub(super) fn nearest_leaf<'a>(
    known: impl Iterator<Item = &'a LeafId> + Clone,
    given: &str,
) -> String {
    let meant = if given.contains('/') {
        given.to_owned()
    } else {
        format!("clients/{given}")
    };
    let of_member = known
        .clone()
        .find(|id| id.parts().0 == given)
        .map(LeafId::as_str);
    of_member
        .or_else(|| nearest(&meant, known.map(LeafId::as_str)))
        .unwrap_or_default()
        .to_owned()
}
