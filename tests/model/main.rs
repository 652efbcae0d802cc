//! Random histories of a cluster, on an engine with no disk and no socket.
//!
//! Without force, none may cut off a member that was not waived, or lose a revocation. With any one
//! guard switched off, some history must.

#[cfg(feature = "cli")]
#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "cli")]
#[path = "../installers/mod.rs"]
mod installers;

mod cluster;
#[cfg(feature = "cli")]
mod edits;
mod history;
#[cfg(all(feature = "cli", feature = "kubernetes"))]
mod team;

use std::collections::BTreeSet;

use rayon::prelude::*;

use crate::history::walk;

/// Every objection's code, and where to start looking for a history that does harm without it.
/// After a change to the histories, copy the seeds that `each_guard_is_needed` prints.
const GUARDS: [(&str, u64); 9] = [
    ("not-loaded", 0),
    ("old-leaf", 8),
    ("no-evidence", 26),
    ("evidence-incomplete", 373),
    ("evidence-stale", 96),
    ("twin", 84),
    ("retired", 303),
    ("unconfirmed", 22),
    ("member-not-in-spec", 140),
];

fn histories() -> u64 {
    std::env::var("PKI_TEST_HISTORIES").map_or(60, |count| count.parse().unwrap())
}

#[test]
fn no_history_without_force_does_harm() {
    let walked = (0..histories()).into_par_iter().flat_map_iter(|seed| {
        walk(seed, None).unwrap_or_else(|history| panic!("seed {seed}: {history:#?}"))
    });
    let happened: BTreeSet<&str> = walked.collect();
    let steps = [
        "stage",
        "cross-sign",
        "promote",
        "retire",
        "renew",
        "back to steady",
        "back to staged",
        "back to promoted",
    ];
    let others = ["revoke", "waive", "race", "wrong clock"];
    let missed: Vec<_> = steps
        .iter()
        .chain(&others)
        .chain(GUARDS.iter().map(|(code, _)| code))
        .filter(|event| !happened.contains(*event))
        .collect();
    assert!(missed.is_empty(), "no history had {missed:?}");
}

#[test]
fn each_guard_is_needed() {
    for (guard, first) in GUARDS {
        let harmful = (first..3000).find(|&seed| walk(seed, Some(guard)).is_err());
        println!("without {guard}: seed {harmful:?}");
        assert!(harmful.is_some(), "no history does harm without {guard}");
    }
}
