//! What deploying is asked to do, and whether the store is fit to deliver from.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::checkout::{missed_edits, stale_spec};
use super::connections;
use super::context::Context;
use super::next_step;
use super::plan::Plan;
use super::step::Action;
use crate::error::{ProjectError, Remedy};
use crate::notice::NoticeKind;
use crate::spec::{Content, KeysetRef, LeafRef, WantedLeaf};
use crate::state::{Delivered, Deliveries, MissedEdit, OFF_NODES, State};
use crate::text::list_some;
use crate::x509::Fingerprint;

/// What [`Project::deploy`](crate::Project::deploy) does beyond writing the Secrets that differ.
/// The default is nothing.
#[cfg(feature = "kubernetes")]
#[derive(Clone, Debug, Default)]
pub struct DeployOptions {
    pub(crate) dry_run: bool,
    pub(crate) prune: bool,
    pub(crate) take_over: bool,
    pub(crate) new_cluster: bool,
    pub(crate) replace_newer: bool,
}

#[cfg(feature = "kubernetes")]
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
    plan.first_due = next_step::next_due(cx, state);
    let leaves = cx.wanted.leaves.iter();
    let missing =
        leaves.filter(|leaf| !leaf.is_from_csr() && state.leaf(leaf.id.as_str()).is_none());
    let leaves: Vec<_> = missing.map(|leaf| leaf.id.clone()).collect();
    if !leaves.is_empty() {
        plan.has_failed = true;
        let text = format!(
            "not issued yet, and so not delivered: {}",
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

/// The record of each of `leaves` in its place, as the store has it now.
pub(crate) fn delivered<'a>(
    cx: &Context<'_>,
    state: &State,
    leaves: impl IntoIterator<Item = (LeafRef, &'a str)>,
) -> Deliveries {
    let (mut deliveries, trust) = (Deliveries::new(), trust_digests(cx, state));
    for (leaf, place) in leaves {
        let WantedLeaf { id, keyset, .. } = &cx.wanted[leaf];
        if let Some(stored) = state.leaf(id.as_str()) {
            deliveries.entry(id.clone()).or_default().insert(
                place.to_owned(),
                Delivered::new(stored.certificate(), Some(trust[keyset.0])),
            );
        }
    }
    deliveries
}

/// For each keyset of the spec, a digest of what its trust files and its CRL say.
pub(crate) fn trust_digests(cx: &Context<'_>, state: &State) -> Vec<Fingerprint> {
    let digest = |keyset: KeysetRef| {
        let name = &cx.wanted[keyset].name;
        let mut text = state
            .keyset(name)
            .map(|stored| stored.trust_bundle().to_pem())
            .unwrap_or_default();
        let revoked = state.ledger(name).revoked_count();
        let mut outputs = cx.wanted.outputs.iter();
        if revoked > 0
            && outputs.any(|output| {
                output
                    .shape
                    .contents()
                    .iter()
                    .any(|each| matches!(each, Content::Crl(_)))
            })
        {
            text += &revoked.to_string();
        }
        Fingerprint::of(text.as_bytes())
    };
    cx.wanted.keyset_refs().map(digest).collect()
}

/// The nodes that hold each leaf.
pub(crate) fn nodes_of_leaves<'a>(cx: &Context<'a>) -> HashMap<LeafRef, BTreeSet<&'a str>> {
    let mut nodes = HashMap::<_, BTreeSet<_>>::new();
    for node in cx.spec.nodes(cx.wanted) {
        for leaf in node.leaves() {
            nodes.entry(leaf).or_default().insert(node.name);
        }
    }
    nodes
}

/// The places that should have each leaf, as far as deliveries are recorded. Once any node has a
/// record, a leaf that is new is waiting too.
pub(crate) fn tracked_places<'a>(cx: &Context<'a>, state: &State) -> Vec<(LeafRef, &'a str)> {
    let deliveries = &state.records().deliveries;
    if deliveries.is_empty() {
        return Vec::new();
    }
    let mut recorded = deliveries.values().flat_map(BTreeMap::keys);
    let mut nodes = HashMap::new();
    if recorded.any(|place| place != OFF_NODES) {
        nodes = nodes_of_leaves(cx);
    }
    let places = cx.wanted.leaf_refs().flat_map(|leaf| {
        let is_off_nodes = deliveries
            .get(&cx.wanted[leaf].id)
            .is_some_and(|places| places.contains_key(OFF_NODES));
        let places = nodes
            .remove(&leaf)
            .into_iter()
            .flatten()
            .chain(is_off_nodes.then_some(OFF_NODES));
        places.map(move |place| (leaf, place))
    });
    places.collect()
}

/// The record of a deployment of the Secrets. The layout's own Secrets copy the leaves that members
/// have as files, and nothing shows that those copies are in use.
#[cfg(feature = "kubernetes")]
pub(crate) fn in_secrets(cx: &Context<'_>, state: &State) -> Deliveries {
    use crate::spec::Shape;

    let on_nodes = nodes_of_leaves(cx);
    let secrets = cx
        .wanted
        .outputs
        .iter()
        .filter(|output| matches!(output.shape, Shape::Secret { .. }));
    let leaves = secrets.flat_map(|output| {
        let is_stated = output.stated.is_some();
        let on_nodes = &on_nodes;
        output
            .shape
            .contents()
            .into_iter()
            .filter_map(move |content| match content {
                Content::Chain(leaf) if is_stated || !on_nodes.contains_key(&leaf) => {
                    Some((leaf, OFF_NODES))
                }
                _ => None,
            })
    });
    delivered(cx, state, leaves)
}
