//! Carries decisions out in memory. Keys are made on all cores.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use time::OffsetDateTime;

use super::decisions::{Decisions, Issue};
use crate::error::ProjectError;
use crate::keyset::{Keyset, KeysetError};
use crate::layout::KeysetRef;
use crate::ops::context::Context;
use crate::ops::{ca_keys, parents};
use crate::plan::Progress;
use crate::state::{Leaf, Material, State};
use crate::value::Name;
use crate::x509::{Fingerprint, Identity, PrivateKey, write};

/// Returns the decisions that are left: all of them in a preview, and otherwise none.
pub(crate) fn execute(
    cx: &Context<'_>,
    state: &mut State,
    decisions: Decisions,
) -> Result<Decisions, ProjectError> {
    if cx.is_preview {
        return Ok(decisions);
    }

    let new_keys = decisions
        .issues
        .iter()
        .filter(|issue| issue.key.is_none())
        .count();
    let total = decisions.new_cas.len() + new_keys + decisions.issues.len();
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
    let made = work.into_par_iter().map(|(issue, key)| {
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
            inherited: issue.inherited,
        };
        Ok((id.clone(), leaf))
    });
    for (id, leaf) in made.collect::<Result<Vec<_>, ProjectError>>()? {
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
    // Whoever trusts only the root needs every intermediate below it.
    let above = state.ledger(&issue.keyset).chain_above(keyset.ca()?);
    chain.extend(above.into_iter().filter(|ca| !ca.is_self_issued()));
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
    let der = write::crl(
        ca,
        key.signing_key()?,
        state.ledger(name).next_crl_number(),
        entries,
        now,
    )?;
    let ca = ca.clone();
    state.ledger_mut(name).set_crl(der, &ca, now);
    Ok(())
}
