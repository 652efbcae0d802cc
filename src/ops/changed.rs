//! What an operation returns.

use std::collections::HashSet;

use super::context::Context;
use super::next_step;
use super::reconcile::Decisions;
use crate::layout::Content;
use crate::plan::Plan;
use crate::state::{Pins, SeenStore, State, TrustChange};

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
    pub(super) fn without_outputs(cx: &Context<'_>, state: State, plan: Plan) -> Self {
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
        plan.next_due = next_step::next_due(cx, &state);
        plan.is_applied = !cx.is_preview;
        Self {
            state,
            plan,
            pins,
            seen: None,
            scope,
            pending,
            trust_changes,
        }
    }
}
