//! What to deploy and restart after a change.

use std::collections::HashSet;
use std::path::Path;

use super::changed::Changed;
use super::context::Context;
use crate::layout::{ChangedKeyset, LeafRef, Rollout};
use crate::notice::Advice;
use crate::plan::{Action, Plan, Target};
use crate::text::list_some;

/// Where a run put its outputs.
pub(crate) struct DeliveredOutputs<'a> {
    /// The folder that they were written to, unless they were handed back as values.
    pub(crate) folder: Option<&'a Path>,
    /// Where the output with this path was put, if it was in this run.
    pub(crate) written: &'a dyn Fn(&str) -> Option<String>,
    /// Whether any took the place of one that may be deployed.
    pub(crate) replaces_any: bool,
}

/// Puts the steps of deploying before the plan's other advice, and fills in who must restart.
pub(crate) fn advise(cx: &Context<'_>, changed: &mut Changed, delivery: &DeliveredOutputs<'_>) {
    let keysets = changed.trust_changes.iter().map(|change| ChangedKeyset {
        name: change.keyset.clone(),
        location: cx.locations.of_keyset(&change.keyset).display().to_string(),
        has_new_primary: change.has_new_primary,
    });
    let keysets: Vec<_> = keysets.collect();
    let mut next = cx.spec.instructions(&Rollout {
        keysets: &keysets,
        written: delivery.written,
    });
    let mut say = |text: String| next.push(Advice::new(text, None));

    let (members, others) = who_restarts(cx, changed);
    let outputs = delivery.folder.map_or("the outputs".to_owned(), |folder| {
        folder.display().to_string()
    });
    if !members.is_empty() || !others.is_empty() {
        say(format!("deploy {outputs}; CAs load only at a start"));
    } else if delivery.replaces_any {
        say(format!(
            "deploy {outputs}; etcd rereads leaves and CRLs at each handshake, so they need no restart"
        ));
    }
    if reissues_revoked_member(cx, &changed.plan) {
        say(
            "give the member its new leaf before the others get the CRL, or they will refuse it"
                .to_owned(),
        );
    }
    if !members.is_empty() {
        say(format!(
            "restart one at a time, waiting for each to be healthy: {}",
            list_some(&members)
        ));
    }
    if !others.is_empty() {
        say(format!("restart whatever uses: {}", list_some(&others)));
    }
    changed.plan.restart = [members, others].concat();
    changed.plan.next.splice(..0, next);
}

/// The same for a run that writes no folder. It cannot compare files, so any step may have changed
/// an output that is deployed.
pub(crate) fn advise_without_folder(cx: &Context<'_>, changed: &mut Changed) {
    let mut actions = changed.plan.steps().iter().map(|step| step.action());
    let is_first = actions
        .clone()
        .any(|action| matches!(action, Action::CreateCa | Action::Import));
    let has_changes = actions.any(|action| action != Action::Import);
    let delivery = DeliveredOutputs {
        folder: None,
        written: &|path| has_changes.then(|| path.to_owned()),
        replaces_any: has_changes && !is_first,
    };
    advise(cx, changed, &delivery);
}

/// The members whose trust bundle has changed, and then the ids of the other such leaves.
fn who_restarts(cx: &Context<'_>, changed: &Changed) -> (Vec<String>, Vec<String>) {
    let wanted = cx.wanted;
    let has_new_bundle = |leaf: LeafRef| {
        let keyset = &wanted[wanted[leaf].keyset].name;
        changed
            .trust_changes
            .iter()
            .any(|change| change.has_new_bundle && change.keyset == *keyset)
    };

    let mut named = HashSet::new();
    let ports = wanted
        .ports
        .iter()
        .filter(|port| has_new_bundle(port.leaf) && named.insert(&port.member));
    let members = ports.map(|port| port.member.clone()).collect();

    let others = wanted
        .unserved_leaves()
        .filter(|leaf| has_new_bundle(*leaf));
    (
        members,
        others.map(|leaf| wanted[leaf].id.to_string()).collect(),
    )
}

fn reissues_revoked_member(cx: &Context<'_>, plan: &Plan) -> bool {
    let with_action = |action: Action| {
        plan.steps()
            .iter()
            .filter(move |step| step.action() == action)
    };
    let ports = cx.wanted.ports.iter();
    let served: HashSet<_> = ports.map(|port| &cx.wanted[port.leaf].id).collect();
    let is_served = |target: &Target| matches!(target, Target::Leaf(id) if served.contains(id));
    with_action(Action::Revoke).next().is_some()
        && with_action(Action::Issue).any(|step| is_served(step.acts_on()))
}
