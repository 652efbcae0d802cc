//! How a store stands.

mod forms;

pub(super) use forms::cell;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Not;

use serde::Serialize;
use time::OffsetDateTime;
use time::serde::rfc3339;

use super::context::Context;
use super::deploy;
use super::next_step::{self, NextStep};
use super::reconcile;
use super::step::Target;
use crate::error::{ProjectError, Remedy};
use crate::keyset::{CaState, Keyset, Phase};
use crate::notice::Advice;
use crate::spec::WantedLeaf;
use crate::state::OFF_NODES;
use crate::state::{Ledger, Stamp, State};
use crate::text::{counted, group_by, list_first};
use crate::value::{LeafId, Name};
use crate::x509::{Fingerprint, Role, Serial};

pub(crate) fn status(cx: &Context<'_>, state: &State) -> Result<Status, ProjectError> {
    cx.check_store(state)?;
    let mut keysets = BTreeMap::new();
    for (step, alike) in next_step::grouped(cx, state, cx.wanted.keyset_refs()) {
        let next = step.advice(cx, state, &alike);
        for keyset in alike {
            let name = &cx.wanted[keyset].name;
            let stored = state.keyset(name);
            let status = KeysetStatus {
                name: name.clone(),
                phase: stored.map(Keyset::phase),
                cross_signed: stored.is_some_and(Keyset::is_cross_signed),
                awaits_certificate: step == NextStep::Answer(keyset),
                next: next.clone(),
                revoked: state.ledger(name).revoked_count(),
                cas: stored
                    .map(|stored| cas(stored, state.ledger(name)))
                    .unwrap_or_default(),
            };
            keysets.insert(keyset, status);
        }
    }

    let in_spec: HashSet<&LeafId> = cx.wanted.leaves.iter().map(|leaf| &leaf.id).collect();
    let (mut signed, mut removed) = (Vec::new(), BTreeMap::new());
    for (name, _) in state.keysets() {
        for issued in state.ledger(name).still_valid(cx.now) {
            let describe = || UnmanagedLeaf {
                id: issued.leaf.clone(),
                subject: issued.subject.clone(),
                keyset: name.clone(),
                serial: issued.serial.clone(),
                not_after: issued.not_after,
            };
            match &issued.leaf {
                None => signed.push(describe()),
                Some(id) if !in_spec.contains(id) => {
                    removed.insert(id, describe());
                }
                Some(_) => {}
            }
        }
    }

    let mut leaves = Vec::from_iter(
        cx.wanted
            .leaves
            .iter()
            .map(|leaf| leaf_status(cx, state, leaf)),
    );
    let (trust, mut lacking_trust) = (deploy::trust_digests(cx, state), BTreeSet::new());
    for (leaf, place) in deploy::tracked_places(cx, state) {
        let (current, leaf) = (trust[cx.wanted[leaf].keyset.0], &mut leaves[leaf.0]);
        let delivered = state.delivered(&leaf.id, place);
        if delivered.is_some_and(|each| each.trust != Some(current)) {
            lacking_trust.insert(place);
        }
        if leaf.serial.is_some() && leaf.serial.as_ref() != delivered.map(|each| &each.serial) {
            leaf.undelivered.push(Undelivered {
                node: (place != OFF_NODES).then(|| place.to_owned()),
                serial: delivered.map(|each| each.serial.clone()),
                not_after: delivered.map(|each| each.not_after),
            });
        }
    }

    Ok(Status {
        version: 1,
        store: state.stamp(),
        cluster: Some(cx.spec.name.to_string()),
        leaf_advice: [
            leaf_advice(cx, state),
            delivery_advice(cx, state, &leaves, &lacking_trust),
        ]
        .concat(),
        has_undelivered_trust: !lacking_trust.is_empty(),
        restart: with_staged_cas(cx, state),
        now: cx.now,
        keysets: keysets.into_values().collect(),
        leaves,
        signed,
        removed: removed.into_values().collect(),
        next_due: next_step::next_due(cx, state),
    })
}

/// What applying the spec would do to the leaves, and what it could not. The keysets' own next
/// steps already cover a CA that is missing or cannot sign.
fn leaf_advice(cx: &Context<'_>, state: &State) -> Vec<Advice> {
    let steps = Vec::from_iter(
        cx.wanted
            .keyset_refs()
            .map(|keyset| NextStep::of(cx, state, keyset)),
    );
    let renews_ca =
        |step: &NextStep| matches!(step, NextStep::Renew | NextStep::RenewFromIssuer(_));
    let plan = match reconcile::foresee(cx, state) {
        _ if steps.contains(&NextStep::Create) => return Vec::new(),
        Ok(plan) => plan,
        Err(_) if steps.iter().any(renews_ca) => return Vec::new(),
        Err(error) => {
            let text = format!("the spec cannot be applied: {error}");
            return vec![Advice::new(text, None)];
        }
    };

    let changes = plan.steps().iter();
    let changes = changes.filter(|step| matches!(step.acts_on(), Target::Leaf(_)));
    let changes = group_by(changes, |step| step.action()).into_iter();
    let changes = Vec::from_iter(changes.filter_map(|steps| {
        Some(format!(
            "{} {} ({})",
            steps.first()?.action(),
            counted(steps.len(), "leaf", "leaves"),
            list_first(3, steps.iter().map(|step| step.target()))
        ))
    }));
    let mut advice = Vec::new();
    if !changes.is_empty() {
        let text = format!("apply the spec, to {}", changes.join(" and "));
        advice.push(Advice::new(text, Some(Remedy::Apply)));
    }
    let is_explained = steps.iter().any(|step| *step != NextStep::Nothing);
    let waiting = plan.notices().iter().filter(|notice| {
        (notice.leaves_work_undone && !is_explained)
            || matches!(notice.advice.remedy, Some(Remedy::Sign { .. }))
    });
    advice.extend(waiting.map(|notice| notice.advice.clone()));
    advice
}

/// How what was issued gets to where it is used. `lacking_trust` are the places with earlier CAs or CRLs.
fn delivery_advice(
    cx: &Context<'_>,
    state: &State,
    leaves: &[LeafStatus],
    lacking_trust: &BTreeSet<&str>,
) -> Vec<Advice> {
    let waiting = |is_for_node: bool| {
        let waiting = leaves.iter().filter(|leaf| {
            leaf.undelivered
                .iter()
                .any(|each| each.node.is_some() == is_for_node)
        });
        let ids = Vec::from_iter(waiting.map(|leaf| &leaf.id));
        let mut parts = Vec::new();
        if !ids.is_empty() {
            parts.push(format!(
                "{} ({})",
                counted(ids.len(), "leaf", "leaves"),
                list_first(3, ids)
            ));
        }
        if lacking_trust
            .iter()
            .any(|place| (*place != OFF_NODES) == is_for_node)
        {
            parts.push("the current trust files and CRLs".to_owned());
        }
        (!parts.is_empty()).then(|| parts.join(" and "))
    };
    let deploys = !cx.spec.common.outputs.secrets.is_empty()
        || state
            .lineage()
            .is_some_and(|lineage| !lineage.clusters.is_empty());
    let mut advice = Vec::new();
    if let Some(leaves) = waiting(true) {
        advice.push(Advice::new(
            format!("install {leaves}, which the nodes do not have yet"),
            Some(Remedy::Install),
        ));
    }
    if let Some(leaves) = waiting(false) {
        advice.push(Advice::new(
            format!("deploy {leaves}, which the holders do not have yet"),
            deploys.then_some(Remedy::Deploy),
        ));
    }
    if !advice.is_empty() {
        advice.push(Advice::new(
            "if you hand the outputs out in another way, record it once that is done",
            Some(Remedy::MarkDelivered),
        ));
    }
    advice
}

/// The members, and then the other leaves, whose keysets have a staged CA.
fn with_staged_cas(cx: &Context<'_>, state: &State) -> Vec<String> {
    let (members, others) = next_step::holders_of(cx, |leaf| {
        let keyset = state.keyset(&cx.wanted[cx.wanted[leaf].keyset].name);
        keyset.is_some_and(|keyset| keyset.phase() == Phase::Staged)
    });
    [members, others].concat()
}

fn leaf_status(cx: &Context<'_>, state: &State, leaf: &WantedLeaf) -> LeafStatus {
    let stored = state.leaf(leaf.id.as_str());
    let certificate = stored.map(|stored| stored.certificate());
    let not_after = certificate.map(|certificate| certificate.not_after());
    let renew_after = stored.map(|stored| stored.renew_after(leaf, state));
    LeafStatus {
        id: leaf.id.clone(),
        role: leaf.request.role,
        keyset: cx.wanted[leaf.keyset].name.clone(),
        state: match certificate {
            None => LeafState::Missing,
            Some(certificate) if cx.now > certificate.not_after() => LeafState::Expired,
            Some(certificate) if cx.now < certificate.not_before() => LeafState::NotYetValid,
            Some(_) if Some(cx.now) >= renew_after => LeafState::Due,
            Some(_) => LeafState::Valid,
        },
        key: certificate.map(|certificate| certificate.public_key().to_string()),
        serial: certificate.map(|certificate| certificate.serial().clone()),
        not_after,
        renew_after,
        undelivered: Vec::new(),
    }
}

fn cas(keyset: &Keyset, ledger: &Ledger) -> Vec<CaStatus> {
    let cas = keyset.generations().iter().filter_map(|generation| {
        let certificate = generation.certificate()?;
        Some(CaStatus {
            id: generation.id().to_owned(),
            state: keyset.state_of(generation),
            subject: certificate.subject().to_string(),
            key: certificate.public_key().to_string(),
            has_private_key: generation.has_private_key(),
            signer: ledger.external_key(certificate.public_key()).map(|token| {
                token
                    .as_ref()
                    .map_or("provider".to_owned(), ToString::to_string)
            }),
            sha256: certificate.fingerprint(),
            not_after: certificate.not_after(),
        })
    });
    cas.collect()
}

/// The store's keysets and leaves: where each rotation stands, and when each certificate ends.
///
/// It shows itself as [text](crate#text) through `Display` and as JSON through `Serialize`.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, LeafState, MemoryStore, Phase, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// engine.apply(&ApplyOptions::default(), now)?;
///
/// let status = engine.status(now)?;
/// assert_eq!(status.phase("etcd-peers-ca"), Some(Phase::Steady));
/// assert_eq!(status.leaf_statuses()[0].state(), LeafState::Valid);
/// assert!(status.next_due() > Some(now));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub(crate) version: u8,
    pub(crate) store: Option<Stamp>,
    pub(crate) keysets: Vec<KeysetStatus>,
    pub(crate) leaves: Vec<LeafStatus>,
    pub(crate) signed: Vec<UnmanagedLeaf>,
    pub(crate) removed: Vec<UnmanagedLeaf>,
    #[serde(with = "rfc3339::option")]
    pub(crate) next_due: Option<OffsetDateTime>,
    /// What the leaves need, beyond what their keysets do.
    #[serde(skip)]
    pub(crate) leaf_advice: Vec<Advice>,
    /// Whether a node or Secret has other CAs or an earlier CRL than the store.
    #[serde(rename = "undeliveredTrust", skip_serializing_if = "Not::not")]
    pub(crate) has_undelivered_trust: bool,
    /// Those who must have restarted before the staged CAs are promoted.
    #[serde(skip)]
    pub(crate) restart: Vec<String>,
    /// The time that it describes.
    #[serde(skip)]
    pub(crate) now: OffsetDateTime,
    /// The `cluster` label of its metrics.
    #[serde(skip)]
    pub(crate) cluster: Option<String>,
}

impl Status {
    /// The store's id and its last commit. `None` until it is first written.
    pub fn stamp(&self) -> Option<&Stamp> {
        self.store.as_ref()
    }

    /// The spec's keysets.
    pub fn keysets(&self) -> &[KeysetStatus] {
        &self.keysets
    }

    /// The phase of a keyset of the spec, unless it has no CA yet.
    pub fn phase(&self, keyset: &str) -> Option<Phase> {
        self.keysets
            .iter()
            .find(|each| each.name.as_str() == keyset)?
            .phase
    }

    /// The spec's leaves.
    pub fn leaf_statuses(&self) -> &[LeafStatus] {
        &self.leaves
    }

    /// The certificates signed outside the spec that still work.
    pub fn signed(&self) -> &[UnmanagedLeaf] {
        &self.signed
    }

    /// The leaves that have left the spec and still work, each with its last certificate.
    pub fn removed(&self) -> &[UnmanagedLeaf] {
        &self.removed
    }

    /// When the first leaf or CA falls due, which may be in the past. `None` in an empty store.
    pub fn next_due(&self) -> Option<OffsetDateTime> {
        self.next_due
    }

    /// Whether any leaf or CA is missing, is due at `now`, or has yet to be delivered.
    pub fn is_anything_due(&self, now: OffsetDateTime) -> bool {
        self.next_due.is_some_and(|due| now >= due)
            || self.has_undelivered_trust
            || self.keysets.iter().any(|keyset| keyset.phase.is_none())
            || self
                .leaves
                .iter()
                .any(|leaf| leaf.state != LeafState::Valid || !leaf.undelivered.is_empty())
    }

    /// Adds your own words for the [`Remedy`] of each next step, such as a command to paste.
    #[must_use]
    pub fn with_commands(mut self, word: impl Fn(&Remedy) -> String) -> Self {
        for keyset in &mut self.keysets {
            keyset.next.add_command(&word);
        }
        for advice in &mut self.leaf_advice {
            advice.add_command(&word);
        }
        self
    }
}

/// One keyset in a [`Status`](crate::Status).
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KeysetStatus {
    /// Its name.
    pub name: Name,
    /// Where it stands in a rotation, or `None` until it has a CA.
    pub phase: Option<Phase>,
    /// Whether it is in a short rotation. Its phase is then [`Phase::Promoted`].
    #[serde(skip_serializing_if = "Not::not")]
    pub cross_signed: bool,
    /// Whether it has a request for a CA's certificate out.
    #[serde(skip_serializing_if = "Not::not")]
    pub awaits_certificate: bool,
    /// What to do next. Keysets that need the same step share one piece of advice.
    pub next: Advice,
    /// How many serials it has revoked.
    pub revoked: usize,
    /// Its CAs, oldest first.
    pub cas: Vec<CaStatus>,
}

impl KeysetStatus {
    /// The field `name`.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The field `revoked`.
    pub fn revoked(&self) -> usize {
        self.revoked
    }

    /// The field `cas`.
    pub fn cas(&self) -> &[CaStatus] {
        &self.cas
    }
}

/// One CA of a [`KeysetStatus`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CaStatus {
    /// Its generation's id.
    pub id: String,
    /// Whether it signs and is trusted.
    pub state: CaState,
    /// Its subject.
    pub subject: String,
    /// The type of its key.
    pub key: String,
    /// Whether the store has that key, or knows its [`signer`](#structfield.signer).
    pub has_private_key: bool,
    /// Where that key is, if not in the store: a token's URI, or `provider` for a program's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
    /// The fingerprint of its certificate.
    pub sha256: Fingerprint,
    /// When it ends.
    #[serde(with = "rfc3339")]
    pub not_after: OffsetDateTime,
}

impl CaStatus {
    /// The field `subject`.
    pub fn subject(&self) -> &str {
        &self.subject
    }
}

/// One leaf of the spec in a [`Status`](crate::Status). What is optional is `None` until it is issued.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LeafStatus {
    /// Its id.
    pub id: LeafId,
    /// What it is for.
    pub role: Role,
    /// The keyset that signs it.
    pub keyset: Name,
    /// Whether it needs issuing.
    pub state: LeafState,
    /// The type of its key.
    pub key: Option<String>,
    /// The serial of its certificate.
    pub serial: Option<Serial>,
    /// When it ends.
    #[serde(with = "rfc3339::option")]
    pub not_after: Option<OffsetDateTime>,
    /// When it falls due.
    #[serde(with = "rfc3339::option")]
    pub renew_after: Option<OffsetDateTime>,
    /// The places that do not have this certificate yet. They are known once the leaf has been
    /// imported, installed or deployed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undelivered: Vec<Undelivered>,
}

/// A place that lacks a leaf's newest certificate.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Undelivered {
    /// The node, or `None` for a Secret or any other place.
    pub node: Option<String>,
    /// The serial of the certificate that it has instead, if it has one.
    pub serial: Option<Serial>,
    /// When that one ends.
    #[serde(with = "rfc3339::option")]
    pub not_after: Option<OffsetDateTime>,
}

impl LeafStatus {
    /// When the first of its certificates that are in use ends.
    fn end_in_use(&self) -> Option<OffsetDateTime> {
        self.undelivered
            .iter()
            .filter_map(|each| each.not_after)
            .chain(self.not_after)
            .min()
    }

    /// The field `state`.
    pub fn state(&self) -> LeafState {
        self.state
    }
}

/// A certificate that still works and that nothing will renew.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UnmanagedLeaf {
    /// The id that it had, if it was once in the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<LeafId>,
    /// Its subject, if it was signed outside the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The keyset that signed it.
    pub keyset: Name,
    /// Its serial.
    pub serial: Serial,
    /// When it ends.
    #[serde(with = "rfc3339")]
    pub not_after: OffsetDateTime,
}

impl UnmanagedLeaf {
    /// The id or the subject, whichever it has.
    pub(crate) fn holder(&self) -> &str {
        self.id
            .as_ref()
            .map(LeafId::as_str)
            .or(self.subject.as_deref())
            .unwrap_or_default()
    }
}

/// Whether a leaf needs issuing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LeafState {
    /// It needs nothing yet.
    Valid,
    /// Less than a third of its validity is left.
    Due,
    /// It has ended.
    Expired,
    /// It starts in the future, because the clock was ahead when it was made.
    NotYetValid,
    /// It has not been issued.
    Missing,
}
