//! Whether a spec is the store's own and up to date, and recording it once it is applied.
//!
//! A stale spec may still do what is harmless, such as to renew a leaf that is due. It is refused
//! only when following it would change something.

use std::collections::BTreeSet;
use std::path::Component;

use super::context::{Changed, Context, OutputScope};
use super::step::{Action, Reason, Step};
use crate::error::{ErrorKind, ProjectError, Remedy, lines, shown};
use crate::notice::NoticeKind;
use crate::spec::StoreAddress;
use crate::state::{EQUALS, EditSource, Lineage, MissedEdit, SeenStore, State};
use crate::text::yaml::{Entry, Node};
use crate::text::{list_some, printable};
use crate::value::Name;
use crate::x509::{Fingerprint, random_id};

/// Refuses a store that has been left behind, or that belongs to another spec.
pub(crate) fn check_owner(cx: &Context<'_>, state: &State) -> Result<(), ProjectError> {
    if let Some(copy) = &state.records().moved_to
        && !cx.overrides.this_store
    {
        let message = format!(
            "{} was copied to {}, which is now in use; make that the `store` in the spec",
            shown(&cx.locations.of_store()),
            printable(copy)
        );
        return Err(ErrorKind::StoreMoved
            .error(message)
            .suggest([Remedy::UseThisStore]));
    }
    match other_name(cx, state) {
        Some(owner) if !is_renamed(cx, state) => Err(foreign(cx, owner)),
        _ => Ok(()),
    }
}

/// The edits in the store that this checkout has not seen, and that its spec would undo.
pub(crate) fn missed_edits(cx: &Context<'_>, state: &State) -> Vec<MissedEdit> {
    missed_by(cx, state, &statements(cx))
}

/// Refuses a change that follows from a stale spec. Otherwise it records the spec in the store.
pub(crate) fn record_spec(
    cx: &Context<'_>,
    changed: &mut Changed,
    changes_recipients: bool,
) -> Result<(), ProjectError> {
    let statements = statements(cx);
    let is_routine = !changes_recipients
        && changed.trust_changes.is_empty()
        && changed.plan.steps().iter().all(is_routine);
    if let Some(owner) = other_name(cx, &changed.state)
        && !is_routine
    {
        return Err(foreign(cx, owner));
    }
    let missed = missed_by(cx, &changed.state, &statements);
    let is_applied = changes_recipients || matches!(changed.scope, OutputScope::All { .. });
    let sets_validity = |edit: &MissedEdit| {
        let (MissedEdit::Added(statement) | MissedEdit::Removed(statement)) = edit;
        statement.contains("validity")
    };
    let renews = || {
        changed
            .plan
            .steps()
            .iter()
            .any(|step| step.action() == Action::Renew)
    };
    if !missed.is_empty() && (!is_routine || (renews() && missed.iter().any(sets_validity))) {
        return Err(stale_spec(&missed));
    }

    let has_leaves = changed.state.leaves().next().is_some();
    let lineage = lineage_mut(cx, &mut changed.state)?;
    if is_applied && missed.is_empty() {
        if lineage.name != cx.spec.name {
            let text = format!(
                "`{}` is renamed, and keeps its CAs and keys. If this is to be a second cluster, deploy none of this, and start from a copy of the spec alone",
                lineage.name
            );
            changed.plan.note(NoticeKind::Renamed, text);
        }
        lineage.rename(&cx.spec.name);
    }
    let id = lineage.id.clone();
    let records = changed.state.records_mut();
    records.moved_to = None;
    if !missed.is_empty() {
        let text = format!(
            "the spec is out of date, though this run undoes nothing: {}. Bring pki.yaml and pki.lock up to date",
            list_some(&missed)
        );
        changed.plan.note(NoticeKind::StaleSpec, text);
        return Ok(());
    }
    let source = match cx.is_locked {
        true if records.editions.is_empty() && has_leaves && is_routine => EditSource::Earlier,
        true => EditSource::Job,
        false => EditSource::Checkout,
    };
    if is_applied {
        records.editions.record(&statements, source);
    }
    let editions = records.editions.count();
    changed.seen = Some(SeenStore { id, editions });
    Ok(())
}

/// The store's lineage. A store that has none gets its id here.
pub(crate) fn lineage_mut<'s>(
    cx: &Context<'_>,
    state: &'s mut State,
) -> Result<&'s mut Lineage, ProjectError> {
    let id = random_id().map_err(|error| ProjectError::write(&cx.locations.of_store(), error))?;
    let new = || Lineage::new(format!("{id:032x}"), cx.spec.name.clone());
    Ok(state.records_mut().lineage.get_or_insert_with(new))
}

/// The name of the store's spec, if that is not this spec's and nobody has said to go on even so.
fn other_name<'a>(cx: &Context<'a>, state: &'a State) -> Option<&'a Name> {
    let name = match state.lineage() {
        Some(lineage) => &lineage.name,
        None if state.keysets().next().is_some() => cx.checkout?.name.as_ref()?,
        None => return None,
    };
    (*name != cx.spec.name && !cx.overrides.this_spec).then_some(name)
}

/// Whether an up-to-date checkout has changed the spec's name and nothing else. With a store outside
/// the spec's folder, that could as well be the first edit of a copy for a second cluster.
fn is_renamed(cx: &Context<'_>, state: &State) -> bool {
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    let has_own_store = matches!(&cx.spec.common.store, StoreAddress::Folder(path) if path.components().all(is_inside));
    let (editions, statements) = (&state.records().editions, statements(cx));
    let (added, removed) = editions.changes_to(&statements);
    let is_name = |statement: &String| statement.split(EQUALS).next() == Some("name");
    has_own_store
        && cx.checkout.is_some_and(|checkout| checkout.name.is_some())
        && (editions.is_empty() || added.iter().chain(&removed).all(is_name))
        && missed_by(cx, state, &statements).is_empty()
}

fn foreign(cx: &Context<'_>, owner: &Name) -> ProjectError {
    let message = format!(
        "{} belongs to the spec `{owner}`; give each cluster a store of its own, unless this one was renamed",
        shown(&cx.locations.of_store())
    );
    ErrorKind::ForeignSpec
        .error(message)
        .suggest([Remedy::UseThisSpec])
}

pub(super) fn stale_spec(missed: &[MissedEdit]) -> ProjectError {
    let message = format!(
        "the spec is out of date, and following it would undo these edits:{}\n\
         Bring pki.yaml and pki.lock up to date. If they are, then a locked run applied those edits, and you must say that you mean to undo them",
        lines(missed)
    );
    ErrorKind::StaleSpec
        .error(message)
        .suggest([Remedy::UseThisSpec])
}

fn missed_by(cx: &Context<'_>, state: &State, statements: &BTreeSet<String>) -> Vec<MissedEdit> {
    // A program that passes its own spec is the authority on it.
    let Some(checkout) = cx.checkout.filter(|_| !cx.overrides.this_spec) else {
        return Vec::new();
    };
    let seen = match (&checkout.store, state.lineage()) {
        (Some(seen), Some(lineage)) if seen.id == lineage.id => Some(seen.editions),
        _ => (!cx.pins.is_empty()).then_some(0),
    };
    let editions = &state.records().editions;
    if editions.is_empty() && seen.is_none() {
        // All that such a store knows of its spec is which leaves it has issued and not revoked.
        let ledgers = state.records().ledgers.values();
        let ids = ledgers.flat_map(|ledger| ledger.still_valid(cx.now).flat_map(|each| &each.leaf));
        let unknown =
            BTreeSet::from_iter(ids.filter(|id| cx.wanted.find_leaf(id.as_str()).is_none()));
        return Vec::from_iter(unknown.iter().map(|id| MissedEdit::Added(id.to_string())));
    }
    editions.missed_by(statements, seen)
}

/// Whether a step would be taken under any edition of the spec.
fn is_routine(step: &Step) -> bool {
    let is_upkeep = |reason: &Reason| {
        matches!(
            reason,
            Reason::Due { .. } | Reason::NotYetValid | Reason::Requested | Reason::Revoked
        )
    };
    match step.action() {
        Action::Revoke | Action::SignCrl => true,
        Action::Issue | Action::Renew | Action::Remove => step.reasons().iter().all(is_upkeep),
        _ => false,
    }
}

/// All that the spec says, except where this checkout keeps the store and the outputs.
fn statements(cx: &Context<'_>) -> BTreeSet<String> {
    let mut statements = BTreeSet::new();
    for Entry { key, value, .. } in cx.spec.to_node().entries() {
        if !matches!(&**key, "version" | "store" | "out") {
            add_statements(key.clone(), value, &mut statements);
        }
    }
    for keyset in &cx.wanted.keysets {
        let trusts = |ca| format!("keysets[{}].alsoTrust[{ca:.16}]", keyset.name);
        statements.extend(keyset.anchors.iter().map(|ca| trusts(ca.fingerprint())));
    }
    statements
}

fn add_statements(path: String, node: &Node, statements: &mut BTreeSet<String>) {
    let fields = node.entries().iter();
    for Entry { key, value, .. } in fields.filter(|entry| entry.key != "passphrase") {
        // An item of a list already has this field's value in its path.
        if value
            .text()
            .is_none_or(|text| !path.ends_with(&format!("[{text}]")))
        {
            add_statements(format!("{path}.{key}"), value, statements);
        }
    }
    for item in node.items() {
        let name = item.get("name").or(item.get("path")).unwrap_or(item);
        let path = match name.text().unwrap_or_default() {
            pem if pem.contains('\n') => format!("{path}[{:.16}]", Fingerprint::of(pem.as_bytes())),
            name => format!("{path}[{name}]"),
        };
        if item.text().is_none() {
            add_statements(path.clone(), item, statements);
        }
        statements.insert(path);
    }
    if let Some(text) = node.text() {
        statements.insert(format!("{path}{EQUALS}{text}"));
        statements.insert(path);
    }
}
