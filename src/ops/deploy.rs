//! What deploying is asked to do, and whether the store is fit for it.

use super::checkout::{missed_edits, stale_spec};
use super::connections;
use super::context::Context;
use super::plan::Plan;
use super::step::Action;
use crate::error::{ProjectError, Remedy};
use crate::notice::NoticeKind;
use crate::state::{MissedEdit, State};
use crate::text::list_some;

/// What [`Project::deploy`](crate::Project::deploy) does beyond writing the Secrets that differ.
/// The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct DeployOptions {
    pub(crate) dry_run: bool,
    pub(crate) prune: bool,
    pub(crate) take_over: bool,
    pub(crate) new_cluster: bool,
    pub(crate) replace_newer: bool,
}

impl DeployOptions {
    /// Only finds the drift, and changes nothing.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }

    /// Deletes the Secrets that this store once deployed, and that the spec no longer has.
    #[must_use]
    pub fn prune(mut self, yes: bool) -> Self {
        self.prune = yes;
        self
    }

    /// Writes our entries to Secrets that another tool owns. Their other entries stay.
    #[must_use]
    pub fn take_over(mut self, yes: bool) -> Self {
        self.take_over = yes;
        self
    }

    /// Deploys to a cluster that is not yet among the store's, and adds it to them.
    #[must_use]
    pub fn new_cluster(mut self, yes: bool) -> Self {
        self.new_cluster = yes;
        self
    }

    /// Replaces Secrets that came from a commit which the store lacks, as after restoring a backup.
    /// What was revoked in between comes back.
    #[must_use]
    pub fn replace_newer(mut self, yes: bool) -> Self {
        self.replace_newer = yes;
        self
    }
}

/// Refuses a store that is behind or lacks a CA, and starts the plan. Deploying issues nothing.
pub(crate) fn begin(cx: &Context<'_>, state: &State) -> Result<Plan, ProjectError> {
    cx.check_store(state)?;
    cx.require_cas(state)?;
    connections::check_unchanged(cx, state)?;
    let mut plan = Plan::default();
    let leaves = cx.wanted.leaves.iter();
    let missing =
        leaves.filter(|leaf| !leaf.is_from_csr() && state.leaf(leaf.id.as_str()).is_none());
    let leaves: Vec<_> = missing.map(|leaf| leaf.id.clone()).collect();
    if !leaves.is_empty() {
        plan.has_failed = true;
        let text = format!(
            "not issued yet, and so not deployed: {}",
            list_some(&leaves)
        );
        plan.note(NoticeKind::NotIssued, text)
            .suggest(Remedy::Apply);
    }
    Ok(plan)
}

/// Refuses the plan of a stale spec, unless that spec differs only in what the store already holds,
/// such as a leaf's hosts, and nothing is to be deleted.
pub(crate) fn check_spec(cx: &Context<'_>, state: &State, plan: &Plan) -> Result<(), ProjectError> {
    let missed = missed_edits(cx, state);
    let shapes_secrets = |edit: &MissedEdit| {
        let (MissedEdit::Added(statement) | MissedEdit::Removed(statement)) = edit;
        let field = statement.split(['[', '.', ' ']).next();
        !matches!(
            field,
            Some("members" | "clients" | "leaves" | "encryption" | "validity" | "key")
        )
    };
    let prunes = plan
        .steps()
        .iter()
        .any(|step| step.action() == Action::Delete);
    if missed.iter().any(|edit| prunes || shapes_secrets(edit)) {
        return Err(stale_spec(&missed));
    }
    Ok(())
}
