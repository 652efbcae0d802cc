//! CAs that another CA signs: a keyset of the spec, Vault's PKI engine, or someone who is sent a request.

use time::Duration;

use super::context::Context;
use super::plan::Plan;
use super::{ca_keys, cas_ever_trusted};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::{
    CaKey, Issuer, Keyset, KeysetError, NewCa, Signing, check_parent, check_path_length,
    check_signer, check_valid_ca, has_twin,
};
use crate::notice::NoticeKind;
use crate::spec::{KeysetRef, SignedBy};
use crate::state::{State, chain_above};
use crate::value::{Name, VaultMount, show_date};
use crate::x509::write::Constraints;
use crate::x509::{Certificate, CertificateRequest, KeyAlgorithm, KeyError};

impl State {
    /// The certificate of every generation that a keyset has, trusted or not.
    pub(crate) fn held_cas(&self, keyset: &Name) -> impl Iterator<Item = &Certificate> + use<'_> {
        self.keyset(keyset)
            .into_iter()
            .flat_map(Keyset::certificates)
    }
}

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
    let parent = match cx.wanted[keyset].signed_by {
        SignedBy::Keyset(parent) => parent,
        // A preview must not ask Vault, so a throwaway CA stands in for it.
        SignedBy::Vault(_) if cx.is_preview => {
            let fault = |cause| ProjectError::keyset(&cx.wanted[keyset].name, cause);
            let stand_in =
                Keyset::generate("vault", KeyAlgorithm::EcdsaP256, cx.now).map_err(fault)?;
            return Ok(Some(Issuer {
                certificate: stand_in.ca().map_err(fault)?.clone(),
                key: stand_in.key().map_err(fault)?.duplicate(),
            }));
        }
        _ => return Ok(None),
    };
    let name = &cx.wanted[parent].name;
    let find = || {
        let stored = state.keyset(name).ok_or(KeysetError::NoPrimary)?;
        let trusted = stored.generations().iter().filter(|each| each.is_trusted());
        let mut cas = trusted.filter_map(|each| Some((each, each.certificate()?)));
        let (newest, ca) = cas.next_back().ok_or(KeysetError::NoPrimary)?;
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
    let signing = match (issuer(cx, state, keyset)?, &cx.wanted[keyset].signed_by) {
        (Some(issuer), _) => Signing::By(issuer),
        (None, SignedBy::Vault(mount)) => {
            let subject = successor_subject(cx, state, keyset);
            Signing::Done(sign_in_vault(cx, state, keyset, mount, &key, &subject)?)
        }
        (None, _) => Signing::Itself,
    };
    ca_keys::record(cx, state, keyset, &key);
    let profile = &cx.wanted[keyset].profile;
    Ok(NewCa {
        profile,
        key,
        signing,
    })
}

/// Has Vault certify `key` as the keyset's CA, and checks the answer as an import would. `subject`
/// is in DER.
pub(super) fn sign_in_vault(
    cx: &Context<'_>,
    state: &mut State,
    keyset: KeysetRef,
    mount: &VaultMount,
    key: &CaKey,
    subject: &[u8],
) -> Result<Certificate, ProjectError> {
    let (name, profile) = (&cx.wanted[keyset].name, &cx.wanted[keyset].profile);
    let constraints = profile.constraints_after(state.signing_ca(name));
    let ask = || -> Result<_, KeysetError> {
        let request = CertificateRequest::for_ca(key.signing_key()?, subject, &constraints)?;
        let life = profile.validity.duration();
        let answer =
            cx.wanted
                .vault
                .sign_intermediate(mount, &request, life, constraints.path_length);
        let (ca, others) = answer.map_err(KeyError::signer)?;
        check_signer(&ca, Some(key), cx.now)?;
        if has_twin(cas_ever_trusted(state, name), &ca) {
            return Err(KeysetError::Twin {
                subject: ca.subject().clone(),
            });
        }
        let chain = chain_above(&ca, &Vec::from_iter(&others));
        for (issuer, below) in chain.iter().zip(1..) {
            check_valid_ca(issuer, cx.now)?;
            check_path_length(issuer, below)?;
        }
        Ok((ca, chain))
    };
    let (ca, chain) = ask().map_err(|cause| ProjectError::keyset(name, cause))?;

    let refuse = |fault: &str| {
        Err(ErrorKind::Issuing.error(format_args!(
            "keyset {name}: the CA that {mount} signed {fault}"
        )))
    };
    let Some(issuer) = chain.first() else {
        return refuse(
            "does not verify under the issuer that came with it; check that issuer's chain and signature algorithm",
        );
    };
    let asked = constraints.to_der();
    if asked.is_some() && Constraints::of(&ca).to_der() != asked {
        return refuse(
            "lacks the name constraints that were asked for; have it signed with `parent: csr`",
        );
    }
    let mut listed = cx.spec.common.keysets.iter();
    let is_validity_stated = listed.any(|each| each.name == *name && each.validity.is_some());
    // A CA that ends with its issuer is as long as it can be, as under a keyset.
    if is_validity_stated && is_cut_short(cx, keyset, &ca) && ca.not_after() < issuer.not_after() {
        let end = show_date(ca.not_after());
        return refuse(&format!(
            "ends on {end}, sooner than `validity` says; shorten that, or raise the engine's max_lease_ttl"
        ));
    }
    for each in chain.iter().chain([&ca]) {
        check_leaves_under(cx, keyset, each)?;
    }
    state.ledger_mut(name).add_issuers(&chain);
    Ok(ca)
}

/// Says so if Vault has just given the keyset's newest CA a shorter life than was asked for.
pub(super) fn note_short_life(cx: &Context<'_>, state: &State, keyset: KeysetRef, plan: &mut Plan) {
    let wanted = &cx.wanted[keyset];
    if let SignedBy::Vault(mount) = &wanted.signed_by
        && !cx.is_preview
        && let Some(ca) = state
            .keyset(&wanted.name)
            .and_then(|stored| stored.newer().next().or(stored.ca().ok()))
        && is_cut_short(cx, keyset, ca)
    {
        let text = format!(
            "the CA of {} ends on {}, which is sooner than was asked for. {mount} signs only up to its own CA's end, and for at most its max_lease_ttl",
            wanted.name,
            show_date(ca.not_after())
        );
        plan.note(NoticeKind::Shortened, text);
    }
}

/// Vault counts from its own clock, so a tenth of the life, or a day, is allowed for.
fn is_cut_short(cx: &Context<'_>, keyset: KeysetRef, ca: &Certificate) -> bool {
    let validity = cx.wanted[keyset].profile.validity.duration();
    ca.not_after() - cx.now < validity - Duration::DAY.min(validity / 10)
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
            for ca in state.held_cas(name) {
                candidates.push(ca.clone());
                candidates.extend(state.ledger(name).chain_above(ca));
            }
        }
        let candidates = Vec::from_iter(&candidates);
        let cas = state.held_cas(name);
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
    let constraints = profile.constraints_after(state.signing_ca(name));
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
    let held = Vec::from_iter(state.held_cas(&wanted.name));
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
    if let (Ok(ca), SignedBy::Itself) = (stored.ca(), &wanted.signed_by) {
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
