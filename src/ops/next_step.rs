//! What each keyset needs next, and when. Plans and the status both take it from here.

use time::OffsetDateTime;

use super::context::Context;
use crate::error::Remedy;
use crate::keyset::{Keyset, Phase};
use crate::layout::{KeysetRef, SignedBy};
use crate::notice::Advice;
use crate::state::State;
use crate::value::{Name, Party, whole_seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub(super) fn of(cx: &Context<'_>, state: &State, keyset: KeysetRef) -> Self {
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
        let confirm = || parties_relying_on(cx, state, keysets);
        let keysets: Vec<Name> = keysets
            .iter()
            .map(|&keyset| cx.wanted[keyset].name.clone())
            .collect();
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
                Remedy::Finish {
                    keysets,
                    confirm: confirm(),
                },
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
                Remedy::Promote {
                    keysets,
                    confirm: confirm(),
                },
            ),
            Self::Retire => (
                Phase::Promoted.next_step(),
                Remedy::Retire {
                    keysets,
                    confirm: confirm(),
                },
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
    let mut groups: Vec<(NextStep, Vec<KeysetRef>)> = Vec::new();
    for keyset in keysets {
        let step = NextStep::of(cx, state, keyset);
        match groups.iter_mut().find(|(other, _)| *other == step) {
            Some((_, alike)) => alike.push(keyset),
            None => groups.push((step, vec![keyset])),
        }
    }
    groups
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
    Party::ALL.into_iter().filter(relies).collect()
}

/// Whether `party`, which no probe can see, relies on the keyset. Whoever holds a certificate that
/// was signed outside the spec counts as a client, whichever keyset signed it.
pub(super) fn relies_on(cx: &Context<'_>, state: &State, party: Party, keyset: KeysetRef) -> bool {
    let mut valid = state.ledger(&cx.wanted[keyset].name).still_valid(cx.now);
    cx.wanted[keyset].unseen == Some(party)
        || (party == Party::Clients && valid.any(|issued| issued.leaf.is_none()))
}

/// When the first leaf or CA falls due.
pub(super) fn next_due(cx: &Context<'_>, state: &State) -> Option<OffsetDateTime> {
    let leaves = cx.wanted.leaves.iter().filter_map(|leaf| {
        let not_after = state.leaf(leaf.id.as_str())?.certificate().not_after();
        Some(leaf.request.renew_after(not_after))
    });
    let cas = cx
        .wanted
        .keyset_refs()
        .filter_map(|keyset| ca_due(cx, keyset, state.keyset(&cx.wanted[keyset].name)?));
    leaves.chain(cas).min().map(whole_seconds)
}

pub(super) fn is_ca_due(cx: &Context<'_>, keyset: KeysetRef, stored: &Keyset) -> bool {
    ca_due(cx, keyset, stored).is_some_and(|due| cx.now > due)
}

/// A CA falls due once it ends before a new leaf would, but only in the last third of its life.
fn ca_due(cx: &Context<'_>, keyset: KeysetRef, stored: &Keyset) -> Option<OffsetDateTime> {
    let ca = stored.ca().ok()?;
    let leaves = cx.wanted.leaves.iter().filter(|leaf| leaf.keyset == keyset);
    let longest = leaves.map(|leaf| leaf.request.validity.duration()).max();
    let last_third = (ca.not_after() - ca.not_before()) / 3;
    Some(
        ca.not_after()
            .saturating_sub(longest.unwrap_or(last_third).min(last_third)),
    )
}
