//! The specs that a store has applied, so that a checkout which has missed an edit cannot undo it.
//!
//! A spec is taken apart into statements, such as `members[a].hosts[192.0.2.1]` or
//! `validity = 90d`. Each edition records the statements that it added and removed, and `pki.lock`
//! records how many editions its checkout has seen.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::printable;
use crate::x509::Fingerprint;

/// What stands between a field and its one value.
pub(crate) const EQUALS: &str = " = ";

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Editions(Vec<Edition>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Edition {
    /// Of all its statements.
    digest: Fingerprint,
    source: EditSource,
    added: Vec<String>,
    removed: Vec<String>,
}

/// What applied an edition, which decides who can be expected to have seen it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum EditSource {
    /// A run that brought its `pki.lock` up to date, or a program that has none.
    Checkout,
    /// A locked run. It applies what is in git, and no `pki.lock` learns of that.
    Job,
    /// A locked run found it in force before the store recorded editions, so no lock could show it.
    Earlier,
}

/// An edit in the store that a spec lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MissedEdit {
    Added(String),
    Removed(String),
}

impl fmt::Display for MissedEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(statement) => write!(f, "{} was added", printable(statement)),
            Self::Removed(statement) => write!(f, "{} was removed", printable(statement)),
        }
    }
}

impl Editions {
    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes `statements` the newest edition, unless they are that already.
    pub(crate) fn record(&mut self, statements: &BTreeSet<String>, source: EditSource) {
        let digest = digest_of(statements);
        if !self.is_newest(digest) {
            let (added, removed) = self.changes_to(statements);
            self.0.push(Edition {
                digest,
                source,
                added,
                removed,
            });
        }
    }

    /// The statements that a spec would add to the newest edition, and those that it would remove.
    pub(crate) fn changes_to(&self, statements: &BTreeSet<String>) -> (Vec<String>, Vec<String>) {
        let changes = self.last_changes().into_iter();
        let held = changes.filter(|(_, change)| change.is_addition);
        let held: BTreeSet<String> = held.map(|(statement, _)| statement.to_owned()).collect();
        (
            statements.difference(&held).cloned().collect(),
            held.difference(statements).cloned().collect(),
        )
    }

    /// The edits that `statements` would undo, of those that their checkout has not seen.
    ///
    /// `seen` is the number of editions that its `pki.lock` knows, or `None` if it has no such file.
    pub(crate) fn missed_by(
        &self,
        statements: &BTreeSet<String>,
        seen: Option<usize>,
    ) -> Vec<MissedEdit> {
        if self.is_newest(digest_of(statements)) {
            return Vec::new();
        }
        let shown_seen = self.editions_before(statements);
        let has_seen = |index: usize| {
            seen.is_some_and(|seen| match self.0[index].source {
                EditSource::Checkout => index < seen,
                EditSource::Job => index < seen.max(shown_seen),
                EditSource::Earlier => true,
            })
        };

        let mut missed = Vec::new();
        for (statement, change) in self.last_changes() {
            match (change.is_addition, statements.contains(statement)) {
                _ if has_seen(change.edition) => {}
                // To give a field yet another value is to go on, and not back.
                (true, false) if !statement.contains(EQUALS) => {
                    missed.push(MissedEdit::Added(statement.to_owned()));
                }
                (false, true) => missed.push(MissedEdit::Removed(statement.to_owned())),
                _ => {}
            }
        }
        missed.sort();
        // A member's own statement comes just before those of its fields, and says enough.
        missed.dedup_by(|inner, outer| match (inner, outer) {
            (MissedEdit::Added(inner), MissedEdit::Added(outer))
            | (MissedEdit::Removed(inner), MissedEdit::Removed(outer)) => {
                outer.ends_with(']') && inner.starts_with(&**outer)
            }
            _ => false,
        });
        missed
    }

    /// How many editions a spec has provably seen. If it has a statement that some edition was the
    /// first to make, it comes after all the editions before that one.
    fn editions_before(&self, statements: &BTreeSet<String>) -> usize {
        let mut known = BTreeSet::new();
        let mut count = 0;
        for (index, edition) in self.0.iter().enumerate() {
            for statement in &edition.added {
                // A field's bare name proves nothing, since another edit may give it another value.
                let is_specific = statement.ends_with(']') || statement.contains(EQUALS);
                if known.insert(statement) && is_specific && statements.contains(statement) {
                    count = index;
                }
            }
        }
        count
    }

    fn is_newest(&self, digest: Fingerprint) -> bool {
        self.0.last().is_some_and(|last| last.digest == digest)
    }

    fn last_changes(&self) -> HashMap<&str, LastChange> {
        let mut changes = HashMap::new();
        for (edition, each) in self.0.iter().enumerate() {
            for (statements, is_addition) in [(&each.added, true), (&each.removed, false)] {
                let change = LastChange {
                    edition,
                    is_addition,
                };
                changes.extend(statements.iter().map(|each| (each.as_str(), change)));
            }
        }
        changes
    }
}

#[derive(Clone, Copy)]
struct LastChange {
    edition: usize,
    is_addition: bool,
}

fn digest_of(statements: &BTreeSet<String>) -> Fingerprint {
    let lines = statements.iter().flat_map(|statement| [statement, "\0"]);
    Fingerprint::of(String::from_iter(lines).as_bytes())
}
