//! CAs that another CA signs: a keyset of the spec, or someone who is sent a request.

use super::ca_keys;
use super::context::Context;
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::{
    CaKey, Generation, Issuer, Keyset, KeysetError, NewCa, check_parent, check_path_length,
};
use crate::spec::{KeysetRef, SignedBy};
use crate::state::{State, chain_above};
use crate::x509::{Certificate, CertificateRequest};

/// Sorts `keysets` so that a parent comes before its children.
pub(super) fn parents_first(cx: &Context<'_>, keysets: &mut [KeysetRef]) {
    keysets.sort_by_key(|&keyset| (cx.wanted.lineage(keyset).count(), keyset));
}

/// The CA that signs the keyset's next, if its parent is a keyset. That is the parent's newest, so
/// that a rotation of both leaves no CA under the old parent.
pub(super) fn issuer(
    cx: &Context<'_>,
    state: &State,
    keyset: KeysetRef,
) -> Result<Option<Issuer>, ProjectError> {
    let SignedBy::Keyset(parent) = cx.wanted[keyset].signed_by else {
        return Ok(None);
    };
    let name = &cx.wanted[parent].name;
    let find = || {
        let stored = state.keyset(name).ok_or(KeysetError::NoPrimary)?;
        let is_ca = |generation: &&Generation| {
            generation.is_trusted() && generation.certificate().is_some()
        };
        let newest = stored
            .generations()
            .iter()
            .rfind(is_ca)
            .ok_or(KeysetError::NoPrimary)?;
        let ca = newest.certificate().ok_or(KeysetError::NoPrimary)?;
        check_parent(ca, newest.key(), cx.now)?;
        for (above, below) in state.ledger(name).chain_above(ca).iter().zip(2..) {
            check_path_length(above, below)?;
        }
        Ok(Issuer {
            certificate: ca.clone(),
            key: ca_keys::signing_copy(cx, newest.key().ok_or(KeysetError::NoKey)?)?,
        })
    };
    let issuer = find().map_err(|cause| ProjectError::keyset(name, cause))?;
    check_leaves_under(cx, keyset, &issuer.certificate)?;
    Ok(Some(issuer))
}

/// The keyset's next CA on `key`, as the spec describes it.
pub(super) fn new_ca<'a>(
    cx: &Context<'a>,
    state: &mut State,
    keyset: KeysetRef,
    key: CaKey,
) -> Result<NewCa<'a>, ProjectError> {
    let parent = issuer(cx, state, keyset)?;
    ca_keys::record(cx, state, keyset, &key);
    let profile = &cx.wanted[keyset].profile;
    Ok(NewCa {
        profile,
        key,
        parent,
    })
}

/// Checks that the usages and name constraints of `ca` allow each leaf of the keyset, and of the
/// keysets below it.
pub(crate) fn check_leaves_under(
    cx: &Context<'_>,
    keyset: KeysetRef,
    ca: &Certificate,
) -> Result<(), ProjectError> {
    for leaf in &cx.wanted.leaves {
        if cx.wanted.lineage(leaf.keyset).any(|above| above == keyset) {
            let checked = leaf.request.check_under(ca);
            checked.map_err(|cause| {
                ProjectError::issuing(&cx.wanted[leaf.keyset].name, &leaf.id, cause)
            })?;
        }
    }
    Ok(())
}

/// Has each keyset's ledger keep the CAs above it that its parents hold.
pub(super) fn record_issuers(cx: &Context<'_>, state: &mut State) {
    for keyset in cx.wanted.keyset_refs() {
        let name = &cx.wanted[keyset].name;
        let mut candidates = Vec::new();
        for parent in cx.wanted.lineage(keyset).skip(1) {
            let name = &cx.wanted[parent].name;
            for ca in state
                .keyset(name)
                .into_iter()
                .flat_map(Keyset::certificates)
            {
                candidates.push(ca.clone());
                candidates.extend(state.ledger(name).chain_above(ca));
            }
        }
        let candidates = Vec::from_iter(&candidates);
        let cas = state
            .keyset(name)
            .into_iter()
            .flat_map(Keyset::certificates);
        let issuers = Vec::from_iter(cas.flat_map(|ca| chain_above(ca, &candidates)));
        if !issuers.is_empty() {
            state.ledger_mut(name).add_issuers(&issuers);
        }
    }
}

/// Makes the key of the keyset's next CA, and a request for its certificate.
pub(super) fn request_new(
    cx: &Context<'_>,
    state: &mut State,
    keyset: KeysetRef,
) -> Result<(), KeysetError> {
    let wanted = &cx.wanted[keyset];
    let (name, profile) = (&wanted.name, &wanted.profile);
    let subject = successor_subject(cx, state, keyset);
    let key = ca_keys::new_key(cx, state, keyset)?;
    let constraints = profile.constraints_after(state.keyset(name).and_then(|each| each.ca().ok()));
    let request = CertificateRequest::for_ca(key.signing_key()?, &subject, &constraints)?;
    ca_keys::record(cx, state, keyset, &key);
    let stored = Keyset::with_requested(name.clone(), state.take_keyset(name), key, cx.now)?;
    state.put_keyset(name.clone(), stored);
    state.ledger_mut(name).set_request(Some(request));
    Ok(())
}

/// Later generations are `G2`, `G3` and so on. The mark is in the common name because a company's
/// CA often drops the other parts of a request's subject.
fn successor_subject(cx: &Context<'_>, state: &State, keyset: KeysetRef) -> Vec<u8> {
    let wanted = &cx.wanted[keyset];
    let mut subject = wanted.profile.subject_for(&wanted.name);
    let held = Vec::from_iter(
        state
            .keyset(&wanted.name)
            .into_iter()
            .flat_map(Keyset::certificates),
    );
    let lost = cx.pins.get(&wanted.name).map_or(0, |pin| pin.cas.count());
    let first = held.len().max(lost) + 1;
    if first > 1 {
        let base = subject.common_name.take().unwrap_or_default();
        let is_free = |name: &String| {
            held.iter()
                .all(|ca| ca.subject().common_name() != Some(name))
        };
        subject.common_name = (first..)
            .map(|number| format!("{base} G{number}"))
            .find(is_free);
    }
    subject.to_der(None)
}

/// Makes a request for the primary to be signed again.
pub(super) fn request_renewal(
    cx: &Context<'_>,
    state: &mut State,
    keyset: KeysetRef,
) -> Result<(), KeysetError> {
    let wanted = &cx.wanted[keyset];
    let stored = state.keyset(&wanted.name).ok_or(KeysetError::NoPrimary)?;
    let key = ca_keys::signing_copy(cx, stored.key()?)?;
    let request = CertificateRequest::for_ca(
        key.signing_key()?,
        stored.ca()?.subject().der(),
        &wanted.profile.constraints_after(stored.ca().ok()),
    )?;
    state.ledger_mut(&wanted.name).set_request(Some(request));
    Ok(())
}

/// Whether the keyset has asked for a CA on a new key.
pub(crate) fn awaits_new_ca(cx: &Context<'_>, state: &State, keyset: KeysetRef) -> bool {
    let name = &cx.wanted[keyset].name;
    let stored = state.keyset_with_or_without_ca(name);
    state.ledger(name).request().is_some()
        && stored.is_some_and(|stored| stored.requested().is_some())
}

/// Refuses a next CA that would lose what the present one has: its issuer, or a key that is kept
/// outside the store.
pub(super) fn check_successor(
    cx: &Context<'_>,
    state: &State,
    keyset: KeysetRef,
) -> Result<(), ProjectError> {
    let wanted = &cx.wanted[keyset];
    let Some(stored) = state.keyset(&wanted.name) else {
        return Ok(());
    };
    if let (Ok(ca), SignedBy::Itself) = (stored.ca(), wanted.signed_by) {
        let checked = wanted.profile.check_may_sign_itself_after(ca);
        checked.map_err(|cause| ProjectError::rotating(&wanted.name, cause))?;
    }
    if matches!(stored.key(), Ok(CaKey::External(_)))
        && ca_keys::ExternalKeyStore::of(cx.wanted, keyset).is_none()
        && !cx.overrides.force
    {
        let message = format!(
            "the key of {}'s CA is kept outside the store, and its successor's would be inside; give the keyset a `signer`",
            wanted.name
        );
        return Err(ErrorKind::Rotation.error(message).suggest([Remedy::Force]));
    }
    Ok(())
}
