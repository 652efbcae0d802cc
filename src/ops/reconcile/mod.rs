//! Brings leaves and CRLs into line with the spec and the keysets. Most operations end with it.

mod cas;
mod decide;
mod decisions;
mod execute;
mod reasons;

use super::context::Context;
use super::parents;
use crate::error::ProjectError;
use crate::plan::Plan;
use crate::state::State;

pub(crate) use decide::Choices;
pub(crate) use decisions::{Decisions, Issue};
pub(crate) use execute::execute;

/// Decides and, unless this is a preview, carries the decisions out. Returns those that are left.
pub(crate) fn reconcile(
    cx: &Context<'_>,
    state: &mut State,
    choices: &Choices,
    plan: &mut Plan,
) -> Result<Decisions, ProjectError> {
    cx.set_anchors(state);
    parents::record_issuers(cx, state);
    state.share_revocations();
    let decisions = decide::decide(cx, state, choices, plan)?;
    let has_new_cas = !decisions.new_cas().is_empty();
    let pending = execute(cx, state, decisions)?;
    if has_new_cas {
        cx.set_anchors(state);
    }
    Ok(pending)
}

/// What reconciling would do, without changing the state.
pub(super) fn foresee(cx: &Context<'_>, state: &State) -> Result<Plan, ProjectError> {
    let mut plan = Plan::default();
    decide::decide(cx, state, &Choices::default(), &mut plan)?;
    Ok(plan)
}
