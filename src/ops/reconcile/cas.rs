//! Which keysets get a CA, and which must wait for one.

use std::collections::HashSet;

use super::decisions::Decisions;
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::{CaKey, Phase};
use crate::layout::{KeysetRef, SignedBy};
use crate::notice::NoticeKind;
use crate::ops::ca_keys::Keeper;
use crate::ops::context::Context;
use crate::ops::next_step::NextStep;
use crate::ops::parents;
use crate::plan::{Action, Plan, Reason, Target};
use crate::state::State;

/// Decides, and returns the keysets that can issue nothing until a request is answered.
/// `starting_over` are those that the caller wants a new CA for.
pub(super) fn decide_cas(
    cx: &Context<'_>,
    state: &State,
    starting_over: &HashSet<KeysetRef>,
    decisions: &mut Decisions,
    plan: &mut Plan,
) -> Result<HashSet<KeysetRef>, ProjectError> {
    let mut keysets = Vec::from_iter(cx.wanted.keyset_refs());
    parents::parents_first(cx, &mut keysets);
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
            signed_by => {
                if matches!(signed_by, SignedBy::Keyset(parent) if !decisions.new_cas.contains(&parent))
                {
                    parents::issuer(cx, state, keyset)?;
                }
                parents::warn_of_successor(cx, state, keyset, plan);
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
    if is_first_ca {
        let text = "no running cluster trusts a new CA. If yours already runs, deploy none of this. Import its files first, into an empty store";
        plan.note(NoticeKind::NewCa, text).suggest(Remedy::Import);
    }
    Ok(waiting)
}

/// No edit of the spec changes a CA that exists, and whoever adds a signer may expect it to.
fn note_unmoved_key(cx: &Context<'_>, state: &State, keyset: KeysetRef, plan: &mut Plan) {
    let name = &cx.wanted[keyset].name;
    let is_in_store = state.keyset(name).is_some_and(|stored| {
        stored.phase() == Phase::Steady
            && matches!(stored.key(), Ok(CaKey::InMemory(_) | CaKey::Encrypted))
    });
    if is_in_store
        && Keeper::of(cx.wanted, keyset).is_some()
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
