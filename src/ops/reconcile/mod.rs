//! Brings leaves and CRLs into line with the spec and the keysets. Most operations end with it.

mod decide;

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use time::OffsetDateTime;

use super::ca_keys::{self, ExternalKeyStore};
use super::context::Context;
use super::next_step::NextStep;
use super::parents;
use super::plan::{Plan, Progress};
use super::step::{Action, Reason, Target};
use super::{Changed, OutputScope};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::{CaKey, Keyset, KeysetError, Phase};
use crate::notice::NoticeKind;
use crate::spec::{KeysetRef, SignedBy};
use crate::state::{Leaf, Material, State};
use crate::text::list_some;
use crate::value::Name;
use crate::x509::{Fingerprint, Identity, PrivateKey, write};

pub(crate) use decide::{Choices, Decisions, Issue, keysets_that_peers_trust};

/// Decides and, unless this is a preview, carries the decisions out. Returns those that are left.
pub(crate) fn reconcile(
    cx: &Context<'_>,
    state: &mut State,
    choices: &Choices,
    plan: &mut Plan,
) -> Result<Decisions, ProjectError> {
    for name in cx.wanted.keysets.iter().map(|keyset| &keyset.name) {
        if choices.drop_unlisted && state.has_ledger(name) {
            state.ledger_mut(name).unlisted_anchors.clear();
        }
    }
    cx.set_anchors(state);
    for name in cx.wanted.keysets.iter().map(|keyset| &keyset.name) {
        plan.note_unlisted_cas(name, &state.ledger(name).unlisted_anchors);
    }
    parents::record_issuers(cx, state);
    state.share_revocations();
    let decisions = decide::decide(cx, state, choices, plan)?;
    let new_cas = decisions.new_cas().to_vec();
    let pending = execute(cx, state, decisions)?;
    if !new_cas.is_empty() {
        cx.set_anchors(state);
    }
    for keyset in new_cas {
        parents::note_short_life(cx, state, keyset, plan);
    }
    Ok(pending)
}

/// Ends an operation with every output made from the leaves as they are. Only the CRLs are signed.
pub(crate) fn without_issuing(
    cx: &Context<'_>,
    mut state: State,
    mut plan: Plan,
) -> Result<Changed, ProjectError> {
    cx.set_anchors(&mut state);
    state.share_revocations();
    let mut decisions = Decisions::default();
    for keyset in cx.wanted.keyset_refs() {
        if cx.stored_keyset(&state, keyset).is_ok() {
            decisions.update_crl(cx, &state, keyset, &mut plan);
        }
    }
    let pending = execute(cx, &mut state, decisions)?;
    let scope = OutputScope::All { overwrite: false };
    Ok(Changed::new(cx, state, plan, scope, pending))
}

/// What reconciling would do, without changing the state.
pub(super) fn foresee(cx: &Context<'_>, state: &State) -> Result<Plan, ProjectError> {
    let mut plan = Plan::default();
    decide::decide(cx, state, &Choices::default(), &mut plan)?;
    Ok(plan)
}

// Which keysets get a CA, and which must wait for one.

/// Decides, and returns the keysets that can issue nothing until a request is answered.
/// `starting_over` are those that the caller wants a new CA for.
pub(crate) fn decide_cas(
    cx: &Context<'_>,
    state: &State,
    starting_over: &HashSet<KeysetRef>,
    decisions: &mut Decisions,
    plan: &mut Plan,
) -> Result<HashSet<KeysetRef>, ProjectError> {
    let mut keysets = Vec::from_iter(cx.wanted.keyset_refs());
    parents::parents_first(cx, &mut keysets);
    check_none_awaits_import(cx, state, starting_over)?;
    let (mut waiting, mut is_first_ca) = (HashSet::new(), false);
    for keyset in keysets {
        let name = &cx.wanted[keyset].name;
        let (target, has_ca) = (Target::Keyset(name.clone()), state.keyset(name).is_some());
        let reason = if starting_over.contains(&keyset) {
            Reason::Requested
        } else if has_ca {
            note_unmoved_key(cx, state, keyset, plan);
            continue;
        } else {
            Reason::Missing
        };

        match cx.wanted[keyset].signed_by {
            SignedBy::Request if has_ca => {
                let message = format!(
                    "keyset {name} has `parent: csr`, so it cannot get a new CA at once; stage one, import its certificate, and promote it by force"
                );
                let keysets = vec![name.clone()];
                return Err(ErrorKind::Issuing
                    .error(message)
                    .suggest([Remedy::Stage { keysets }]));
            }
            SignedBy::Request => {
                if !parents::awaits_new_ca(cx, state, keyset) {
                    plan.step(Action::RequestCa, target, vec![reason]);
                    decisions.request_ca(keyset);
                }
                plan.next
                    .push(NextStep::Answer(keyset).advice(cx, state, &[keyset]));
                waiting.insert(keyset);
            }
            SignedBy::Keyset(parent) if waiting.contains(&parent) => {
                waiting.insert(keyset);
            }
            ref signed_by => {
                if matches!(signed_by, SignedBy::Keyset(parent) if !decisions.new_cas.contains(parent))
                {
                    parents::issuer(cx, state, keyset)?;
                }
                parents::check_successor(cx, state, keyset)?;
                is_first_ca |= reason == Reason::Missing;
                plan.step(Action::CreateCa, target, vec![reason]);
                decisions.create_ca(keyset);
            }
        }
        if waiting.contains(&keyset) {
            let text = format!("{name} awaits a CA's certificate, and has no leaves until then");
            plan.note(NoticeKind::AwaitsCa, text);
        }
    }
    // Where leaves have been handed out, a new keyset is an addition to a cluster that we know.
    if is_first_ca && state.records().holders.list.is_empty() {
        let text = "no running cluster trusts a new CA. If yours already runs, deploy none of this. Import its files first, into an empty store";
        plan.note(NoticeKind::NewCa, text).suggest(Remedy::Import);
    }
    Ok(waiting)
}

/// The keysets that have no CA here, though a running cluster is known to have one.
pub(super) fn awaiting_import(
    cx: &Context<'_>,
    state: &State,
    starting_over: &HashSet<KeysetRef>,
) -> Vec<KeysetRef> {
    let awaits = |keyset: &KeysetRef| {
        let wanted = &cx.wanted[*keyset];
        !starting_over.contains(keyset)
            && state.keyset_with_or_without_ca(&wanted.name).is_none()
            && (wanted.is_adopted || state.records().holders.unfound.contains(&wanted.name))
    };
    cx.wanted.keyset_refs().filter(awaits).collect()
}

fn check_none_awaits_import(
    cx: &Context<'_>,
    state: &State,
    starting_over: &HashSet<KeysetRef>,
) -> Result<(), ProjectError> {
    let awaited = awaiting_import(cx, state, starting_over).into_iter();
    let keysets = Vec::from_iter(awaited.map(|keyset| cx.wanted[keyset].name.clone()));
    if keysets.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the cluster already runs, and the CA of {} has not been imported. No member or client would trust a new one; import the files of its nodes",
        list_some(&keysets)
    );
    Err(ErrorKind::NoCa
        .error(message)
        .suggest([Remedy::Import, Remedy::NewCa { keysets }]))
}

/// No edit of the spec changes a CA that exists, and whoever adds a signer may expect it to.
fn note_unmoved_key(cx: &Context<'_>, state: &State, keyset: KeysetRef, plan: &mut Plan) {
    let name = &cx.wanted[keyset].name;
    let is_in_store = state.keyset(name).is_some_and(|stored| {
        stored.phase() == Phase::Steady
            && matches!(stored.key(), Ok(CaKey::InMemory(_) | CaKey::Encrypted))
    });
    if is_in_store
        && ExternalKeyStore::of(cx.wanted, keyset).is_some()
        && !parents::awaits_new_ca(cx, state, keyset)
    {
        let text = format!(
            "the key of {name}'s CA is still in the store. A rotation makes the next one with its signer"
        );
        plan.note(NoticeKind::KeyStillInStore, text)
            .suggest(Remedy::Stage {
                keysets: vec![name.clone()],
            });
    }
}

// Carries decisions out in memory. Keys are made on all cores.

/// Returns the decisions that are left: all of them in a preview, and otherwise none.
pub(crate) fn execute(
    cx: &Context<'_>,
    state: &mut State,
    decisions: Decisions,
) -> Result<Decisions, ProjectError> {
    if cx.is_preview {
        return Ok(decisions);
    }

    let new_keys = decisions.issues.iter().filter(|issue| issue.key.is_none());
    let total = decisions.new_cas.len() + new_keys.count() + decisions.issues.len();
    let done = AtomicUsize::new(0);
    let tick = || {
        let done = done.fetch_add(1, Ordering::Relaxed) + 1;
        (cx.observer)(Progress::Issuing { done, total });
    };
    if !decisions.issues.is_empty() {
        state.advance_clock(cx.now);
    }

    // A leaf's key does not wait for its CA, which would leave all cores but one idle.
    let (created, keys) = rayon::join(
        || create_cas(cx, state, &decisions.new_cas, &tick),
        || make_keys(cx, &decisions.issues, &tick),
    );
    created?;
    for &keyset in &decisions.requests {
        let requested = parents::request_new(cx, state, keyset);
        requested.map_err(|cause| ProjectError::keyset(&cx.wanted[keyset].name, cause))?;
    }
    for id in &decisions.removals {
        state.remove_leaf(id);
    }
    for leaf in decisions.drop_keys {
        if let Some(stored) = state.leaf_mut(&cx.wanted[leaf].id) {
            stored.material = Material::WithoutKey(stored.chain().to_vec());
        }
    }
    for (leaf, inherited) in decisions.imported_names_to_update {
        if let Some(stored) = state.leaf_mut(&cx.wanted[leaf].id) {
            stored.inherited = inherited;
        }
    }
    issue(cx, state, decisions.issues.into_iter().zip(keys?), &tick)?;
    for keyset in decisions.crls {
        let name = &cx.wanted[keyset].name;
        sign_crl(state, name, cx.now).map_err(|cause| ProjectError::keyset(name, cause))?;
    }
    Ok(Decisions::default())
}

fn create_cas(
    cx: &Context<'_>,
    state: &mut State,
    keysets: &[KeysetRef],
    tick: &(dyn Fn() + Sync),
) -> Result<(), ProjectError> {
    let keys = keysets.par_iter().with_max_len(1).map(|&keyset| {
        let key = ca_keys::new_key(cx, state, keyset);
        tick();
        key.map_err(|cause| ProjectError::keyset(&cx.wanted[keyset].name, cause))
    });
    let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
    for (&keyset, key) in keysets.iter().zip(keys) {
        let name = &cx.wanted[keyset].name;
        // A CA that takes the place of lost ones needs a subject that none of them had.
        let had_cas = state.ledger(name).revision() > 0 || cx.pins.contains_key(name);
        let new = parents::new_ca(cx, state, keyset, key)?;
        let made = Keyset::start_over(name.clone(), state.take_keyset(name), new, had_cas, cx.now);
        state.put_keyset(
            name.clone(),
            made.map_err(|cause| ProjectError::keyset(name, cause))?,
        );
        state.ledger_mut(name).set_request(None);
        parents::record_issuers(cx, state);
    }
    Ok(())
}

/// A key for each issue that has none.
fn make_keys(
    cx: &Context<'_>,
    issues: &[Issue],
    tick: &(dyn Fn() + Sync),
) -> Result<Vec<Option<PrivateKey>>, ProjectError> {
    // One RSA key can take ten times as long as the next, so none waits behind another.
    let keys = issues.par_iter().with_max_len(1).map(|issue| {
        if issue.key.is_some() {
            return Ok(None);
        }
        let key = PrivateKey::generate(issue.request.algorithm.unwrap_or_default());
        tick();
        key.map(Some).map_err(|cause| {
            ProjectError::issuing(&issue.keyset, &cx.wanted[issue.leaf].id, cause.into())
        })
    });
    keys.collect()
}

fn issue(
    cx: &Context<'_>,
    state: &mut State,
    issues: impl Iterator<Item = (Issue, Option<PrivateKey>)>,
    tick: &(dyn Fn() + Sync),
) -> Result<(), ProjectError> {
    let work = issues.map(|(issue, new_key)| {
        let old = state.remove_leaf(&cx.wanted[issue.leaf].id);
        (issue, new_key.or_else(|| old?.material.into_key()))
    });
    let work: Vec<_> = work.collect();
    let pool = ca_keys::signing_pool(state, work.iter().map(|(issue, _)| &issue.keyset));
    let made = work.into_par_iter().with_max_len(1).map(|(issue, key)| {
        let id = &cx.wanted[issue.leaf].id;
        let made = certify(state, &issue, key, cx.now);
        let (signer, material) =
            made.map_err(|cause| ProjectError::issuing(&issue.keyset, id, cause))?;
        tick();
        let leaf = Leaf {
            keyset: issue.keyset,
            signer,
            role: issue.request.role,
            material,
            inherited: issue.inherited.passed_on(),
        };
        Ok((id.clone(), leaf))
    });
    let collect = || made.collect::<Result<Vec<_>, ProjectError>>();
    let made = match pool {
        Some(pool) => pool.install(collect),
        None => collect(),
    };
    for (id, leaf) in made? {
        state.put_leaf(id, leaf);
    }
    Ok(())
}

/// Returns the signer's fingerprint, and the new chain with its key.
fn certify(
    state: &State,
    issue: &Issue,
    key: Option<PrivateKey>,
    now: OffsetDateTime,
) -> Result<(Fingerprint, Material), KeysetError> {
    let keyset = state.keyset(&issue.keyset).ok_or(KeysetError::NoPrimary)?;
    let public = issue
        .key
        .as_ref()
        .or(key.as_ref().map(PrivateKey::public_key));
    let mut chain = keyset.sign(&issue.request, public.ok_or(KeysetError::NoKey)?, now)?;
    chain.extend(state.intermediates_above(&issue.keyset, keyset.ca()?));
    let material = match key {
        Some(key) => Material::WithKey(Identity::new(chain, key)?),
        None => Material::WithoutKey(chain),
    };
    Ok((keyset.ca()?.fingerprint(), material))
}

fn sign_crl(state: &mut State, name: &Name, now: OffsetDateTime) -> Result<(), KeysetError> {
    let keyset = state.keyset(name).ok_or(KeysetError::NoPrimary)?;
    let (ca, key) = keyset.signers().next().ok_or(KeysetError::NoKey)?;
    let entries = state
        .crl_entries(name)
        .map(|(serial, at)| (serial, at.min(now)));
    let number = state.ledger(name).next_crl_number();
    let der = write::crl(ca, key.signing_key()?, number, entries, now)?;
    let ca = ca.clone();
    state.ledger_mut(name).set_crl(der, &ca, now);
    Ok(())
}
