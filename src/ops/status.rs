//! Describes the state.

use std::collections::{BTreeMap, HashSet};

use super::context::Context;
use super::next_step::{self, NextStep};
use super::reconcile;
use crate::error::{ProjectError, Remedy};
use crate::keyset::Keyset;
use crate::layout::WantedLeaf;
use crate::notice::Advice;
use crate::plan::{CaStatus, KeysetStatus, LeafState, LeafStatus, Status, Target, UnmanagedLeaf};
use crate::state::{Ledger, State};
use crate::text::{counted, group_by, list_first};
use crate::value::{LeafId, whole_seconds};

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

    Ok(Status {
        version: 1,
        store: state.stamp(),
        cluster: Some(cx.spec.name.to_string()),
        leaf_advice: leaf_advice(cx, state),
        now: cx.now,
        keysets: keysets.into_values().collect(),
        leaves: cx
            .wanted
            .leaves
            .iter()
            .map(|leaf| leaf_status(cx, state, leaf))
            .collect(),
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

fn leaf_status(cx: &Context<'_>, state: &State, leaf: &WantedLeaf) -> LeafStatus {
    let certificate = state
        .leaf(leaf.id.as_str())
        .map(|stored| stored.certificate());
    let not_after = certificate.map(|certificate| certificate.not_after());
    let renew_after = not_after.map(|end| whole_seconds(leaf.request.renew_after(end)));
    LeafStatus {
        id: leaf.id.clone(),
        role: leaf.request.role,
        keyset: cx.wanted[leaf.keyset].name.clone(),
        state: match certificate {
            None => LeafState::Missing,
            Some(certificate) if cx.now > certificate.not_after() => LeafState::Expired,
            Some(certificate) if cx.now < certificate.not_before() => LeafState::NotYetValid,
            Some(_) if Some(cx.now) > renew_after => LeafState::Due,
            Some(_) => LeafState::Valid,
        },
        key: certificate.map(|certificate| certificate.public_key().to_string()),
        serial: certificate.map(|certificate| certificate.serial().clone()),
        not_after,
        renew_after,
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
