//! What every operation is given beside the state, and the look-ups and checks that they share.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use time::OffsetDateTime;

use super::connections::{Asked, Effects};
use super::next_step;
use super::plan::{Plan, Progress};
use super::reconcile::Decisions;
use crate::error::{ErrorKind, ProjectError, Remedy, lines, shown};
use crate::keyset::{Keyset, KeysetError};
use crate::spec::{Content, KeysetRef, LeafRef, Spec, Wanted};
use crate::state::{Checkout, Pins, SeenStore, State, TrustChange};
use crate::text::{nearest, printable};
use crate::value::{LeafId, Name};
use crate::x509::{Certificate, KeyError};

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
    /// To go on though connections that work would fail.
    pub(crate) force: bool,
}

/// Where the store keeps things, for messages.
pub(crate) trait Locations: Sync {
    fn of_store(&self) -> PathBuf;

    fn of_keyset(&self, name: &Name) -> PathBuf;
}

impl Context<'_> {
    pub(crate) fn find_keyset(&self, name: &str) -> Result<KeysetRef, ProjectError> {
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
        self.wanted.find_leaf(id).ok_or_else(|| {
            let nearest = nearest_leaf(self.wanted.leaves.iter().map(|leaf| &leaf.id), id);
            ProjectError::unknown("leaf", id, [nearest])
        })
    }

    pub(crate) fn which_keyset(&self, subject: impl ToString) -> ProjectError {
        let choices = Vec::from_iter(
            self.wanted
                .keysets
                .iter()
                .map(|keyset| keyset.name.as_str()),
        );
        let message = format!(
            "it is not clear which keyset {} is for; name one of {}",
            printable(&subject.to_string()),
            choices.join(", ")
        );
        ErrorKind::Argument
            .error(message)
            .suggest([Remedy::NameKeyset])
    }

    pub(crate) fn stored_keyset<'s>(
        &self,
        state: &'s State,
        keyset: KeysetRef,
    ) -> Result<&'s Keyset, ProjectError> {
        let name = &self.wanted[keyset].name;
        state.keyset(name).ok_or_else(|| no_ca(name))
    }

    /// Refuses a store that lacks a CA, for an operation that makes none.
    pub(super) fn require_cas(&self, state: &State) -> Result<(), ProjectError> {
        self.wanted
            .keyset_refs()
            .try_for_each(|keyset| self.stored_keyset(state, keyset).map(drop))
    }

    /// Refuses a store that is behind `pki.lock` or has lost a keyset.
    pub(crate) fn check_store(&self, state: &State) -> Result<(), ProjectError> {
        self.check_keysets(state, self.wanted.keyset_refs())
    }

    /// The same, for these keysets only.
    pub(crate) fn check_keysets(
        &self,
        state: &State,
        keysets: impl Iterator<Item = KeysetRef>,
    ) -> Result<(), ProjectError> {
        let names = keysets.map(|keyset| &self.wanted[keyset].name);
        let gaps = names.filter_map(|name| Some((name.clone(), self.lock_mismatch(state, name)?)));
        self.refuse_gaps(gaps.collect())
    }

    pub(super) fn lock_mismatch(&self, state: &State, keyset: &Name) -> Option<String> {
        let pin = self.pins.get(keyset);
        if state.keyset_with_or_without_ca(keyset).is_some() {
            return state.lock_mismatch(keyset, pin?, self.lock_name());
        }
        let has_existed = pin.is_some() || state.has_ledger(keyset);
        has_existed.then(|| {
            let path = self.locations.of_keyset(keyset);
            format!("{} is missing", printable(&path.to_string_lossy()))
        })
    }

    /// What holds the pins.
    pub(crate) fn lock_name(&self) -> &'static str {
        self.checkout.map_or("the checkpoint", |_| "pki.lock")
    }

    pub(super) fn refuse_gaps(&self, keysets: Vec<(Name, String)>) -> Result<(), ProjectError> {
        if keysets.is_empty() {
            return Ok(());
        }
        let message = format!(
            "{} is behind {}, and deploying from it could take the cluster down:{}\n\
             Restore the current store, or check {}. If it is gone for good, import the CAs from a node. \
             Starting a keyset over with a new CA is the last resort, since that replaces every certificate",
            shown(&self.locations.of_store()),
            self.lock_name(),
            lines(
                keysets
                    .iter()
                    .map(|(keyset, gap)| format!("{keyset}: {gap}"))
            ),
            self.checkout
                .map_or("that this is the right one", |_| "`store:` in the spec")
        );
        Err(ErrorKind::StoreBehind
            .error(message)
            .suggest([Remedy::Import]))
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

pub(super) fn no_ca(keyset: &Name) -> ProjectError {
    let message = format!(
        "the store has no CA for {keyset}, and this command makes none; restore the store, or first import the CA or apply the spec"
    );
    ErrorKind::NoCa
        .error(message)
        .suggest([Remedy::Import, Remedy::Apply])
}

// The errors of one keyset, with its name and with remedies.
impl ProjectError {
    /// The keyset cannot be made, or cannot sign its CRL.
    pub(crate) fn keyset(keyset: &Name, cause: KeysetError) -> Self {
        Self::of_keyset(
            ErrorKind::Issuing,
            format!("keyset {keyset}"),
            keyset,
            cause,
        )
    }

    pub(crate) fn issuing(keyset: &Name, leaf: &LeafId, cause: KeysetError) -> Self {
        let place = format!("keyset {keyset} cannot issue {leaf}");
        Self::of_keyset(ErrorKind::Issuing, place, keyset, cause)
    }

    pub(super) fn rotating(keyset: &Name, cause: KeysetError) -> Self {
        Self::of_keyset(ErrorKind::Rotation, keyset.to_string(), keyset, cause)
    }

    fn of_keyset(kind: ErrorKind, place: String, keyset: &Name, cause: KeysetError) -> Self {
        let keyset = keyset.clone();
        let remedy = match cause {
            KeysetError::Expired { .. } | KeysetError::NotYetValid { .. } => {
                Some(Remedy::RenewCa {
                    keysets: vec![keyset],
                })
            }
            KeysetError::NotSelfSigned { .. } => Some(Remedy::RenewCaWith { keyset }),
            KeysetError::NotARenewal { .. } => Some(Remedy::StageExisting { keyset }),
            KeysetError::RequestPending => Some(Remedy::AnswerRequest),
            KeysetError::NoKey | KeysetError::WrongPhase { .. } => Some(Remedy::Status),
            _ => None,
        };
        let kind = match cause {
            KeysetError::Key(KeyError::SignerUnavailable(_)) => ErrorKind::Unavailable,
            _ => kind,
        };
        kind.error(format_args!("{place}: {cause}"))
            .suggest(remedy)
            .caused_by(cause)
    }
}

// What an operation returns.

/// A new state that is yet to be stored, and what follows from it.
pub(crate) struct Changed {
    pub(crate) state: State,
    pub(crate) plan: Plan,
    /// `pki.lock`'s keysets, as they should now be.
    pub(crate) pins: Pins,
    /// What `pki.lock` should say of the store, unless the spec is stale.
    pub(crate) seen: Option<SeenStore>,
    pub(crate) scope: OutputScope,
    /// What a preview has decided and not made.
    pub(crate) pending: Decisions,
    pub(crate) trust_changes: Vec<TrustChange>,
    /// The breaks that the caller has plainly asked for.
    pub(crate) asked: Asked,
    /// What the holders of leaves must do, beyond what `trust_changes` shows.
    pub(crate) effects: Effects,
}

/// Which outputs the operation brings up to date.
#[derive(Debug)]
pub(crate) enum OutputScope {
    None,
    /// `overwrite` allows replacing someone else's work, once that is saved.
    All {
        overwrite: bool,
    },
    /// Those that hold one of these. Someone else's work is left alone, and stops nothing.
    Holding(HashSet<Content>),
}

impl Changed {
    /// Ends an operation that has nothing left to make, and leaves the outputs alone.
    pub(crate) fn without_outputs(cx: &Context<'_>, state: State, plan: Plan) -> Self {
        Self::new(cx, state, plan, OutputScope::None, Decisions::default())
    }

    /// Ends an operation.
    pub(super) fn new(
        cx: &Context<'_>,
        mut state: State,
        mut plan: Plan,
        scope: OutputScope,
        pending: Decisions,
    ) -> Self {
        let mut trust_changes = Vec::new();
        if let OutputScope::All { .. } = scope {
            for keyset in cx.wanted.keyset_refs() {
                let is_replaced = pending.new_cas().contains(&keyset);
                trust_changes.extend(state.trust_change(
                    &cx.wanted[keyset].name,
                    is_replaced,
                    cx.pins,
                ));
            }
        }
        let pins = state.settle(cx.pins, cx.now);
        let has_renewed = matches!(scope, OutputScope::All { .. }) && !cx.is_preview;
        plan.next_due = next_step::next_work(cx, &state, has_renewed);
        plan.first_due = next_step::next_due(cx, &state);
        plan.is_applied = !cx.is_preview;
        Self {
            state,
            plan,
            pins,
            seen: None,
            scope,
            pending,
            trust_changes,
            asked: Asked::default(),
            effects: Effects::default(),
        }
    }
}

// The CAs that a keyset trusts beside its own, from `alsoTrust`.

/// Refuses a spec whose `alsoTrust` files nobody has read.
pub(crate) fn require_anchors(wanted: &Wanted) -> Result<(), ProjectError> {
    let mut keysets = wanted.keysets.iter();
    match keysets.find(|keyset| !keyset.also_trust.is_empty()) {
        Some(keyset) => Err(ErrorKind::Spec.error(format_args!("keyset {} has `alsoTrust` files, which only a Project reads; open the spec as one, or give their CAs to Engine::also_trust", keyset.name))),
        None => Ok(()),
    }
}

/// Checks that CAs from `source` can go into a trust bundle.
pub(crate) fn check_anchors(source: &Path, cas: &[Certificate]) -> Result<(), ProjectError> {
    match cas.iter().find_map(Certificate::defect) {
        Some(defect) => Err(ErrorKind::Spec.error(format_args!(
            "{} (alsoTrust): etcd would not start with it: {defect}; leave it out",
            shown(source)
        ))),
        None => Ok(()),
    }
}

/// Refuses a store that is empty, has lost a keyset, or is behind `pki.lock`.
pub(crate) fn check_fit_to_copy(cx: &Context<'_>, state: &State) -> Result<(), ProjectError> {
    cx.check_store(state)?;
    if state.keysets().next().is_none() {
        cx.require_cas(state)?;
    }
    Ok(())
}
