//! Lists the serials, and replaces the leaves whose keys are revoked.

use std::collections::HashSet;

use super::options::Revocation;
use super::targets::Targets;
use crate::error::ProjectError;
use crate::keyset::Request;
use crate::layout::{Content, KeysetRef, LeafRef, WantedLeaf};
use crate::notice::NoticeKind;
use crate::ops::changed::{Changed, OutputScope};
use crate::ops::context::Context;
use crate::ops::next_step;
use crate::ops::reconcile::{Decisions, Issue, execute};
use crate::plan::{Action, Plan, Reason, Target};
use crate::state::{Leaf, State};
use crate::x509::write::{self, Subject, SubjectParts};

pub(crate) fn revoke(
    cx: &Context<'_>,
    mut state: State,
    revocation: &Revocation,
) -> Result<Changed, ProjectError> {
    let mut plan = Plan::default();
    let Targets {
        keys,
        unknown_serials,
    } = Targets::find(cx, &state, revocation)?;
    let is_named = |keyset: &KeysetRef| {
        let mut issued = state.ledger(&cx.wanted[*keyset].name).issued().iter();
        issued.any(|issued| keys.contains(&issued.key))
            || unknown_serials.iter().any(|(named, _)| named == keyset)
    };
    let (named, others): (Vec<_>, Vec<_>) = cx.wanted.keyset_refs().partition(is_named);

    for &keyset in &named {
        let ledger = state.ledger_mut(&cx.wanted[keyset].name);
        let mut serials = ledger.revoke_keys(&keys, cx.now);
        let unknown = unknown_serials.iter().filter(|(named, _)| *named == keyset);
        serials.extend(ledger.revoke_serials(unknown.map(|(_, serial)| serial), cx.now));
        for serial in serials {
            plan.step(
                Action::Revoke,
                Target::Serial(serial),
                vec![Reason::Requested],
            );
        }
    }
    // Checked only now, since revoking the serials that a store has missed is how it catches up.
    cx.check_keysets(&state, named.iter().copied())?;
    for name in others.iter().map(|&keyset| &cx.wanted[keyset].name) {
        if cx.gap(&state, name).is_some() {
            state.take_keyset(name);
        }
    }

    let is_stored = |keyset: &KeysetRef| state.keyset(&cx.wanted[*keyset].name).is_some();
    let keysets: Vec<KeysetRef> = cx.wanted.keyset_refs().filter(is_stored).collect();
    for keyset in keysets.iter().map(|&keyset| &cx.wanted[keyset]) {
        state
            .ledger_mut(&keyset.name)
            .recover_anchors(&keyset.anchors);
    }
    state.share_revocations();

    let mut decisions = Decisions::default();
    let mut contents = contents_of_affected_leaves(cx, &state);
    let mut waiting = HashSet::new();
    for leaf in cx.wanted.leaf_refs() {
        if let Some(stored) = state.leaf(cx.wanted[leaf].id.as_str())
            && state.is_revoked(stored.certificate().public_key())
            && !replace(cx, &state, (leaf, stored), &mut decisions, &mut plan)
        {
            waiting.insert(cx.wanted[leaf].keyset);
        }
    }
    for keyset in keysets {
        if state.ledger(&cx.wanted[keyset].name).revoked_count() == 0 {
            continue;
        }
        contents.insert(Content::Crl(keyset));
        if !decisions.update_crl(cx, &state, keyset, &mut plan) {
            plan.has_failed = true;
            waiting.insert(keyset);
        }
    }

    let text = "a revocation does nothing unless etcd runs with --client-crl-file and --peer-crl-file. It ends no connection that is already open; restarting the members does";
    plan.note(NoticeKind::RevocationLimits, text);
    plan.next = next_step::advise(
        cx,
        &state,
        cx.wanted
            .keyset_refs()
            .filter(|keyset| waiting.contains(keyset)),
    );
    let pending = execute(cx, &mut state, decisions)?;
    Ok(Changed::new(
        cx,
        state,
        plan,
        OutputScope::Holding(contents),
        pending,
    ))
}

/// The chain and key of each leaf that a revocation affects. Earlier revocations count too, so that
/// a run which was cut short gets finished. So does a leaf whose intermediate's serial is on the CRL.
fn contents_of_affected_leaves(cx: &Context<'_>, state: &State) -> HashSet<Content> {
    let ledgers = cx
        .wanted
        .keysets
        .iter()
        .map(|keyset| state.ledger(&keyset.name));
    let revoked = ledgers.flat_map(|ledger| {
        ledger
            .issued()
            .iter()
            .filter(|each| ledger.has_revoked(&each.serial))
    });
    let revoked: HashSet<_> = revoked.filter_map(|each| each.leaf.as_ref()).collect();
    let is_affected = |leaf: &LeafRef| {
        let id = &cx.wanted[*leaf].id;
        revoked.contains(id)
            || state.leaf(id.as_str()).is_some_and(|stored| {
                state.is_revoked(stored.certificate().public_key())
                    || state.sendable(&stored.keyset, stored.chain()) != stored.chain()
            })
    };
    let leaves = cx.wanted.leaf_refs().filter(is_affected);
    leaves
        .flat_map(|leaf| [Content::Chain(leaf), Content::Key(leaf)])
        .collect()
}

/// Decides to give a revoked leaf a new key. Returns false if its CA cannot do that.
fn replace(
    cx: &Context<'_>,
    state: &State,
    (leaf, stored): (LeafRef, &Leaf),
    decisions: &mut Decisions,
    plan: &mut Plan,
) -> bool {
    let wanted = &cx.wanted[leaf];
    if wanted.is_from_csr() {
        decisions.remove(&wanted.id, vec![Reason::Revoked], plan);
        plan.note_awaits_csr(&wanted.id);
        return true;
    }
    let Some(keyset) = state.keyset(&stored.keyset) else {
        return false;
    };

    let request = request_like(stored, wanted);
    if let Err(cause) = keyset.check(&request, cx.now) {
        plan.note_postponed(std::slice::from_ref(&wanted.id), &cause);
        return false;
    }
    plan.step(
        Action::Issue,
        Target::Leaf(wanted.id.clone()),
        vec![Reason::Revoked],
    );
    decisions.issue(Issue {
        leaf,
        keyset: stored.keyset.clone(),
        request,
        key: None,
        inherited: stored.inherited.clone(),
    });
    true
}

/// A request for the names that `stored` has now, so that no edit of the spec takes effect with it.
fn request_like(stored: &Leaf, wanted: &WantedLeaf) -> Request {
    let certificate = stored.certificate();
    let mut request = if stored.role == wanted.request.role {
        wanted.request.clone()
    } else {
        Request::new(stored.role, "")
    };
    request.subject = Subject::of(certificate.subject());
    request.hosts = certificate.hosts();
    let algorithm = certificate.public_key().algorithm();
    request.algorithm = algorithm.or(wanted.request.algorithm);

    // As in a renewal, what another tool filled in is dropped if the spec says nothing about it.
    let is_ours = write::is_ours(certificate);
    if is_ours || !request.parts.is_empty() {
        request.parts = SubjectParts::of(certificate.subject());
    }
    if is_ours || !request.uris.is_empty() {
        request.uris = certificate.uris().flat_map(str::parse).collect();
    }
    request
}
