//! Leaves for keys that never leave their holders.

use super::context::{Changed, Context, OutputScope};
use super::plan::Plan;
use super::reconcile::{Choices, keysets_that_peers_trust, reconcile};
use crate::error::{ErrorKind, ProjectError};
use crate::keyset::Request;
use crate::state::State;
use crate::value::LeafId;
use crate::x509::{Certificate, PublicKey};

/// Signs a certificate outside the spec, and records its serial.
pub(crate) fn sign(
    cx: &Context<'_>,
    mut state: State,
    keyset: &str,
    request: &Request,
    key: &PublicKey,
) -> Result<(Changed, Vec<Certificate>), ProjectError> {
    let keyset = cx.find_keyset(keyset)?;
    let name = &cx.wanted[keyset].name;
    check_store_and_key(cx, &state, key, None)?;
    let mut request = request.clone();
    if keysets_that_peers_trust(cx, &state).contains(&keyset) {
        request.keep_off_peer_port(|host| state.permits(name, host));
    }
    let stored = cx.stored_keyset(&state, keyset)?;
    let signed = stored.sign(&request, key, cx.now);
    let chain = signed.map_err(|cause| ProjectError::keyset(name, cause))?;
    let chain = state.sendable(name, &chain);
    let subject = chain.first().map(|leaf| leaf.subject().to_string());
    check_no_other_name(cx, &state, key, subject.as_deref())?;
    // Without this, a store that only signs requests would never forget them.
    if !state.is_clock_behind(cx.now) {
        state.advance_clock(cx.now);
    }
    if let Some(leaf) = chain.first() {
        state.ledger_mut(name).record(None, leaf);
    }
    let changed = Changed::without_outputs(cx, state, Plan::default());
    Ok((changed, chain))
}

/// Issues a leaf of the spec that has `key: csr`.
pub(crate) fn sign_leaf(
    cx: &Context<'_>,
    mut state: State,
    leaf: &str,
    key: &PublicKey,
) -> Result<Changed, ProjectError> {
    let leaf = cx.find_leaf(leaf)?;
    let wanted = &cx.wanted[leaf];
    if !wanted.is_from_csr() {
        return Err(ErrorKind::Argument.error(format_args!(
            "{} gets its key from the store; give it `key: csr` in the spec first",
            wanted.id
        )));
    }
    check_store_and_key(cx, &state, key, Some(&wanted.id))?;
    check_no_other_name(cx, &state, key, Some(&wanted.request.subject.to_string()))?;
    cx.require_cas(&state)?;

    let mut choices = Choices::default();
    let stored = state.leaf(wanted.id.as_str());
    if stored.is_none_or(|stored| stored.certificate().public_key() != key) {
        // The store does not keep a request that has to wait, so that is a failure here.
        let checked = cx
            .stored_keyset(&state, wanted.keyset)?
            .check(&wanted.request, cx.now);
        checked.map_err(|cause| {
            ProjectError::issuing(&cx.wanted[wanted.keyset].name, &wanted.id, cause)
        })?;
        choices.requests.insert(leaf, key.clone());
    }
    let mut plan = Plan::default();
    let pending = reconcile(cx, &mut state, &choices, &mut plan)?;
    let scope = OutputScope::All { overwrite: false };
    Ok(Changed::new(cx, state, plan, scope, pending))
}

/// `leaf` is the one that the key is for, if the spec has it.
fn check_store_and_key(
    cx: &Context<'_>,
    state: &State,
    key: &PublicKey,
    leaf: Option<&LeafId>,
) -> Result<(), ProjectError> {
    cx.check_store(state)?;
    if state.is_revoked(key) {
        return Err(ErrorKind::RevokedKey
            .error("the request is for a key that was revoked; make a new key and a new request"));
    }
    let holders = state
        .leaves()
        .filter(|(_, leaf)| leaf.certificate().public_key() == key);
    let holders = Vec::from_iter(holders.map(|(id, _)| id));
    let mut cas = state
        .keysets()
        .flat_map(|(_, keyset)| keyset.certificates());
    let fault = if leaf.is_some_and(|leaf| holders.contains(&leaf)) {
        return Ok(());
    } else if key.is_weak() {
        format!("is {key}, which is weak; have its holder make one of 2048 bits or more")
    } else if let Some(holder) = holders.first() {
        format!(
            "is that of {holder}; check that this is the right request, since each leaf needs a key of its own"
        )
    } else if let Some(ca) = cas.find(|ca| ca.public_key() == key) {
        format!(
            "is that of the CA {}; check that this is the right request",
            ca.subject()
        )
    } else {
        return Ok(());
    };
    Err(ErrorKind::UnfitKey.error(format_args!("the key of the request {fault}")))
}

/// Refuses a key that was signed outside the spec for someone other than `subject`.
fn check_no_other_name(
    cx: &Context<'_>,
    state: &State,
    key: &PublicKey,
    subject: Option<&str>,
) -> Result<(), ProjectError> {
    let (ledgers, key) = (state.records().ledgers.values(), key.fingerprint());
    let same_key = ledgers
        .flat_map(|ledger| ledger.still_valid(cx.now))
        .filter(|issued| issued.key == key);
    let mut others = same_key
        .filter_map(|issued| issued.subject.as_deref())
        .filter(|other| Some(*other) != subject);
    others.next().map_or(Ok(()), |other| {
        Err(ErrorKind::UnfitKey.error(format_args!("the key of the request is that of {other}; check that this is the right request, since each leaf needs a key of its own")))
    })
}
