//! What a step needs of those who rely on one keyset.
//!
//! Two things can cut a member off: a CA that begins to sign before everyone has loaded it, and a
//! CA that stops being trusted while someone still serves its leaf. A need follows from what a
//! step does, whatever its name, so a rollback meets the same guards.

use super::guards::no_evidence;
use crate::error::{Objection, ObjectionKind, Remedy};
use crate::layout::{KeysetRef, Port};
use crate::ops::context::Context;
use crate::ops::probe::{LoadedCa, compare_loaded};
use crate::state::{CaStates, State};
use crate::tls::{Observation, ProbeFailure};
use crate::x509::{Certificate, TrustBundle};

pub(super) struct Need {
    pub(super) keyset: KeysetRef,
    pub(super) primary: Certificate,
    /// Whether the primary only now begins to sign.
    pub(super) has_new_primary: bool,
    /// How often a member must list the primary's subject. It is twice for a CA that was signed
    /// again, and zero if the step does not depend on it.
    pub(super) copies_to_load: usize,
    /// What is still trusted, if that is less than before.
    pub(super) remaining: Option<TrustBundle>,
    /// Whether the parties that no probe can see, such as clients, must be confirmed.
    pub(super) concerns_parties: bool,
}

impl Need {
    /// `state` is as the step leaves it.
    pub(super) fn of(
        cx: &Context<'_>,
        state: &State,
        keyset: KeysetRef,
        before: &CaStates,
    ) -> Option<Self> {
        let name = &cx.wanted[keyset].name;
        let stored = state.keyset(name)?;
        let (primary, after) = (stored.ca().ok()?, CaStates::of(stored));
        let has_new_primary = after.primary() != before.primary();
        let trusts_less = before.trusted().any(|ca| !after.trusts(ca));

        let earlier_copies = stored
            .certificates()
            .take_while(|ca| *ca != primary)
            .filter(|ca| {
                before.trusts(ca.fingerprint())
                    && ca.subject() == primary.subject()
                    && ca.public_key() == primary.public_key()
            });
        let earlier_copies: Vec<_> = earlier_copies.collect();
        // Once the earlier certificate has left the bundle, no probe could tell the two apart.
        let drops_a_copy = earlier_copies
            .iter()
            .any(|ca| !after.trusts(ca.fingerprint()));

        (has_new_primary || trusts_less).then(|| Self {
            keyset,
            primary: primary.clone(),
            has_new_primary,
            concerns_parties: true,
            copies_to_load: if has_new_primary || drops_a_copy {
                earlier_copies.len() + 1
            } else {
                0
            },
            remaining: if trusts_less {
                state.bundle(name)
            } else {
                None
            },
        })
    }

    /// Cross-signing needs only that members trust `old`, the CA that cross-signs. That is in doubt
    /// only if `old` itself came by cross-signing, and a member has not restarted since. Leaves carry
    /// the earlier cross-certificate too, for the clients that have not.
    pub(super) fn of_cross_signer(keyset: KeysetRef, old: Certificate) -> Self {
        Self {
            keyset,
            primary: old,
            has_new_primary: false,
            copies_to_load: 1,
            remaining: None,
            concerns_parties: false,
        }
    }

    /// Why what was seen at one port does not meet this need.
    pub(super) fn fault(&self, port: &Port, seen: &Observation) -> Option<Objection> {
        match seen.failure() {
            // The spec says that this port has no TLS, and the member agrees.
            Some(ProbeFailure::PlainHttp) if !seen.url().is_tls() => None,
            Some(failure) => {
                let members = vec![port.member.clone()];
                Some(no_evidence(failure).suggest(Remedy::SkipMembers { members }))
            }
            None => self
                .not_loaded(seen)
                .or_else(|| self.old_leaf(seen.chain())),
        }
    }

    fn not_loaded(&self, seen: &Observation) -> Option<Objection> {
        if self.copies_to_load == 0 {
            return None;
        }
        if seen.loaded_cas().is_none() {
            return Some(no_evidence(
                "it asks for no client certificate, so it does not say which CAs it has loaded",
            ));
        }
        let needed = std::iter::repeat_n(&self.primary, self.copies_to_load);
        let missing = compare_loaded(seen, needed)
            .into_iter()
            .find(LoadedCa::is_missing)?;
        Some(
            ObjectionKind::NotLoaded
                .because(format!("{missing}; deploy the trust bundle and restart it")),
        )
    }

    pub(super) fn old_leaf(&self, chain: &[Certificate]) -> Option<Objection> {
        let remaining = self.remaining.as_ref()?.certificates();
        let links = chain
            .windows(2)
            .take_while(|pair| pair[0].is_signed_by(&pair[1]))
            .count();
        let mut path = chain.iter().take(links + 1);
        if path.any(|link| remaining.iter().any(|ca| link.is_signed_by(ca))) {
            return None;
        }
        let problem = format!(
            "serves a leaf of {}, which would not be trusted; deploy its current leaf",
            chain.first()?.issuer()
        );
        Some(ObjectionKind::OldLeaf.because(problem))
    }
}
