//! What to do after a change: the next step for each keyset, and what to deploy and restart.

use std::collections::HashSet;
use std::path::Path;

use time::{Duration, OffsetDateTime};

use super::context::{Changed, Context};
use super::plan::Plan;
use super::reconcile::Decisions;
use super::step::{Action, Target};
use crate::error::Remedy;
use crate::keyset::{Keyset, Phase};
use crate::notice::{Advice, NoticeKind};
use crate::scan::is_kubernetes;
use crate::spec::layouts::{ChangedKeyset, Rollout};
use crate::spec::{KeysetRef, LeafRef, SignedBy};
use crate::state::{OFF_NODES, State};
use crate::text::{group_by, list_some};
use crate::value::{Party, show_date, whole_seconds};
use crate::x509::{Certificate, write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum NextStep {
    Nothing,
    Create,
    /// The CA has expired, or was made under a clock that was ahead.
    Renew,
    /// The same, for a CA that only its issuer can sign again.
    RenewFromIssuer(KeysetRef),
    ReplaceLostKey,
    ReplaceBeforeEnd,
    Promote,
    Retire,
    /// The same, in a short rotation.
    Finish,
    /// The keyset has a request for a CA's certificate out.
    Answer(KeysetRef),
}

impl NextStep {
    pub(crate) fn of(cx: &Context<'_>, state: &State, keyset: KeysetRef) -> Self {
        let wanted = &cx.wanted[keyset];
        if state.ledger(&wanted.name).request().is_some() && wanted.signed_by == SignedBy::Request {
            return Self::Answer(keyset);
        }
        let Some(stored) = state.keyset(&wanted.name) else {
            return Self::Create;
        };
        let has_key = stored.primary().has_private_key();
        match stored.ca() {
            Ok(ca) if has_key && !(ca.not_before()..=ca.not_after()).contains(&cx.now) => {
                return if ca.is_self_issued() || wanted.signed_by != SignedBy::Itself {
                    Self::Renew
                } else {
                    Self::RenewFromIssuer(keyset)
                };
            }
            _ => {}
        }
        match stored.phase() {
            Phase::Staged => Self::Promote,
            Phase::Promoted if stored.is_cross_signed() => Self::Finish,
            Phase::Promoted => Self::Retire,
            Phase::Steady if !has_key => Self::ReplaceLostKey,
            Phase::Steady if is_ca_due(cx, keyset, stored) => Self::ReplaceBeforeEnd,
            Phase::Steady => Self::Nothing,
        }
    }

    /// The advice for `keysets`, which all need this step.
    pub(super) fn advice(self, cx: &Context<'_>, state: &State, keysets: &[KeysetRef]) -> Advice {
        let confirm = parties_relying_on(cx, state, keysets);
        let keysets = Vec::from_iter(keysets.iter().map(|&each| cx.wanted[each].name.clone()));
        let (text, remedy) = match self {
            Self::Nothing => return Advice::new("nothing to do", None),
            Self::Answer(keyset) => {
                let name = &cx.wanted[keyset].name;
                let text = format!(
                    "have the output requests/{name}.csr signed as a CA, and import the certificate with its chain"
                );
                return Advice::new(text, Some(Remedy::AnswerRequest));
            }
            Self::Finish => (
                "finish the rotation once every member and client has its new leaf",
                Remedy::Finish { keysets, confirm },
            ),
            Self::Create => (
                "if the cluster already runs, import its CAs. Otherwise apply the spec",
                Remedy::Apply,
            ),
            Self::Renew => (
                "the CA is not valid at this time. If the clock is right, renew the CA, which needs no running member",
                Remedy::RenewCa { keysets },
            ),
            Self::RenewFromIssuer(keyset) => (
                "the CA is not valid at this time. Have its issuer sign it again on the same key, and renew it with that certificate",
                Remedy::RenewCaWith {
                    keyset: cx.wanted[keyset].name.clone(),
                },
            ),
            Self::ReplaceLostKey => (
                "the key of the CA is lost, so start a rotation before a leaf runs out",
                Remedy::Stage { keysets },
            ),
            Self::ReplaceBeforeEnd => (
                "the CA ends soon, so start a rotation",
                Remedy::Stage { keysets },
            ),
            Self::Promote => (
                Phase::Staged.next_step(),
                Remedy::Promote { keysets, confirm },
            ),
            Self::Retire => (
                Phase::Promoted.next_step(),
                Remedy::Retire { keysets, confirm },
            ),
        };
        Advice::new(text, Some(remedy))
    }
}

/// Each distinct next step among `keysets`, with the keysets that need it.
pub(super) fn grouped(
    cx: &Context<'_>,
    state: &State,
    keysets: impl Iterator<Item = KeysetRef>,
) -> Vec<(NextStep, Vec<KeysetRef>)> {
    let step = |keyset: &KeysetRef| NextStep::of(cx, state, *keyset);
    let groups = group_by(keysets, step).into_iter();
    groups.map(|alike| (step(&alike[0]), alike)).collect()
}

/// The advice for those of `keysets` that exist and need something.
pub(super) fn advise(
    cx: &Context<'_>,
    state: &State,
    keysets: impl Iterator<Item = KeysetRef>,
) -> Vec<Advice> {
    let groups = grouped(cx, state, keysets).into_iter();
    groups
        .filter(|(step, _)| !matches!(step, NextStep::Nothing | NextStep::Create))
        .map(|(step, keysets)| step.advice(cx, state, &keysets))
        .collect()
}

/// The parties that must be confirmed before these keysets take a step.
pub(super) fn parties_relying_on(
    cx: &Context<'_>,
    state: &State,
    keysets: &[KeysetRef],
) -> Vec<Party> {
    let relies = |&party: &Party| {
        keysets
            .iter()
            .any(|&keyset| relies_on(cx, state, party, keyset))
    };
    Party::ALL.iter().copied().filter(relies).collect()
}

/// Whether `party`, which no probe can see, relies on the keyset. Whoever holds a certificate that
/// was signed outside the spec counts as a client, whichever keyset signed it.
pub(super) fn relies_on(cx: &Context<'_>, state: &State, party: Party, keyset: KeysetRef) -> bool {
    let mut valid = state.ledger(&cx.wanted[keyset].name).still_valid(cx.now);
    cx.wanted[keyset].unseen == Some(party)
        || (party == Party::SharedCa && why_ca_is_shared(cx, state, keyset).is_some())
        || (party == Party::Clients && valid.any(|issued| issued.leaf.is_none()))
}

/// What shows that a CA which a rotation would replace also signs for something other than etcd.
pub(super) fn why_ca_is_shared(
    cx: &Context<'_>,
    state: &State,
    keyset: KeysetRef,
) -> Option<String> {
    let name = &cx.wanted[keyset].name;
    let stored = state.keyset(name).filter(|stored| !stored.is_renewing())?;
    let bundle = stored.trust_bundle();
    bundle.certificates().iter().find_map(|ca| {
        let shared = &state.ledger(name).shared_keys;
        let seen = shared.get(&ca.public_key().fingerprint());
        // A store of format 1 or 2 has no record of what its import saw.
        let by_names = || {
            let leaves = state.leaves().map(|(_, leaf)| leaf.certificate());
            let mut all = [ca]
                .into_iter()
                .chain(leaves.filter(|leaf| leaf.issuer() == ca.subject()));
            let named = all.find(|each| is_kubernetes(each));
            let named = named.map(|each| format!("{} is Kubernetes' own", each.subject()));
            named.or(cx.spec.profile().why_ca_is_shared.map(str::to_owned))
        };
        let evidence = match seen {
            Some(seen) => seen.clone(),
            None if write::is_ours(ca) => return None,
            None => by_names()?,
        };
        Some(format!("{} is not etcd's alone ({evidence})", ca.subject()))
    })
}

/// When the first leaf or CA falls due, or fell due.
pub(super) fn next_due(cx: &Context<'_>, state: &State) -> Option<OffsetDateTime> {
    let cas = cx
        .wanted
        .keyset_refs()
        .filter_map(|keyset| ca_due(cx, keyset, state.keyset(&cx.wanted[keyset].name)?));
    leaves_due(cx, state).chain(cas).min()
}

/// The first time after now at which an apply has something to do or to say. If one has just
/// renewed what it could, a leaf that is still overdue will not be helped by another.
pub(super) fn next_work(
    cx: &Context<'_>,
    state: &State,
    has_renewed: bool,
) -> Option<OffsetDateTime> {
    let soon = whole_seconds(cx.now).saturating_add(Duration::SECOND);
    let leaves = leaves_due(cx, state).map(|due| if has_renewed { due } else { due.max(soon) });
    let cas = steady_cas(cx, state)
        .flat_map(|(keyset, stored, ca)| [ca_due(cx, keyset, stored), Some(ca.not_after())]);
    leaves
        .chain(cas.flatten())
        .filter(|due| *due > cx.now)
        .min()
}

fn leaves_due(cx: &Context<'_>, state: &State) -> impl Iterator<Item = OffsetDateTime> {
    cx.wanted
        .leaves
        .iter()
        .filter_map(|leaf| Some(state.leaf(leaf.id.as_str())?.renew_after(leaf, state)))
}

/// The keysets that are in no rotation, each with its CA.
fn steady_cas<'s>(
    cx: &Context<'_>,
    state: &'s State,
) -> impl Iterator<Item = (KeysetRef, &'s Keyset, &'s Certificate)> {
    cx.wanted.keyset_refs().filter_map(|keyset| {
        let stored = state
            .keyset(&cx.wanted[keyset].name)
            .filter(|stored| stored.phase() == Phase::Steady)?;
        Some((keyset, stored, stored.ca().ok()?))
    })
}

pub(super) fn note_due_cas(cx: &Context<'_>, state: &State, pending: &Decisions, plan: &mut Plan) {
    for (keyset, stored, ca) in steady_cas(cx, state) {
        if is_ca_due(cx, keyset, stored) && !pending.new_cas().contains(&keyset) {
            let text = format!(
                "the CA of {} is valid until {}",
                stored.name(),
                show_date(ca.not_after())
            );
            plan.note(NoticeKind::CaDue, text);
        }
    }
}

pub(super) fn is_ca_due(cx: &Context<'_>, keyset: KeysetRef, stored: &Keyset) -> bool {
    ca_due(cx, keyset, stored).is_some_and(|due| cx.now >= due)
}

/// A CA falls due once it ends before a new leaf would, but only in the last third of its life.
fn ca_due(cx: &Context<'_>, keyset: KeysetRef, stored: &Keyset) -> Option<OffsetDateTime> {
    let ca = stored.ca().ok()?;
    let leaves = cx.wanted.leaves.iter().filter(|leaf| leaf.keyset == keyset);
    let longest = leaves.map(|leaf| leaf.request.validity.duration()).max();
    let last_third = (ca.not_after() - ca.not_before()) / 3;
    let margin = longest.unwrap_or(last_third).min(last_third);
    Some(whole_seconds(ca.not_after().saturating_sub(margin)))
}

// What to deploy and restart after a change.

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
pub(crate) fn advise_rollout(
    cx: &Context<'_>,
    changed: &mut Changed,
    delivery: &DeliveredOutputs<'_>,
) {
    let keysets = changed.trust_changes.iter().map(|change| ChangedKeyset {
        name: change.keyset.clone(),
        location: cx.locations.of_keyset(&change.keyset).display().to_string(),
        has_new_signer: change.has_new_signer,
        is_cross_signed: change.is_cross_signed,
    });
    let keysets: Vec<_> = keysets.collect();
    let rollout = Rollout {
        keysets: &keysets,
        written: delivery.written,
    };
    let rules = cx.spec.section.rules();
    let mut next = rules.instructions(&cx.spec.name, &cx.spec.common, &rollout);

    let (members, others) = who_restarts(cx, changed);
    let outputs = delivery.folder.map_or("the outputs".to_owned(), |folder| {
        folder.display().to_string()
    });
    let mut places = changed
        .state
        .records()
        .deliveries
        .values()
        .flat_map(|places| places.keys());
    let install = places
        .any(|place| place != OFF_NODES)
        .then_some(Remedy::Install);
    if !members.is_empty() || !others.is_empty() {
        next.push(Advice::new(
            format!("deploy {outputs}; CAs load only at a start"),
            install,
        ));
    } else if delivery.replaces_any || changed.effects.replaces_imported {
        let text = format!(
            "deploy {outputs}; etcd rereads leaves and CRLs at each handshake, so they need no restart"
        );
        next.push(Advice::new(text, install));
    }
    let mut say = |text: String| next.push(Advice::new(text, None));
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
    advise_rollout(cx, changed, &delivery);
}

/// The members whose trust bundle has changed, and then the ids of the other such leaves.
fn who_restarts(cx: &Context<'_>, changed: &Changed) -> (Vec<String>, Vec<String>) {
    let wanted = cx.wanted;
    let has_new_bundle = |leaf: LeafRef| {
        let keyset = &wanted[wanted[leaf].keyset].name;
        let mut changes = changed.trust_changes.iter();
        match changes.find(|change| change.keyset == *keyset) {
            Some(change) if change.has_new_bundle || change.is_cross_signed => {
                change.has_new_bundle
            }
            _ => changed.effects.with_new_trust.contains(&leaf),
        }
    };
    holders_of(cx, has_new_bundle)
}

/// The members that serve the chosen leaves, and then the ids of those that no member serves.
pub(super) fn holders_of(
    cx: &Context<'_>,
    is_chosen: impl Fn(LeafRef) -> bool,
) -> (Vec<String>, Vec<String>) {
    let wanted = cx.wanted;
    let mut named = HashSet::new();
    let ports = wanted
        .ports
        .iter()
        .filter(|port| is_chosen(port.leaf) && named.insert(&port.member));
    let members = ports.map(|port| port.member.clone()).collect();

    let others = wanted.unserved_leaves().filter(|leaf| is_chosen(*leaf));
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
