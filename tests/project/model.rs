//! Random histories of a cluster: none without force may leave one member rejecting another.

use std::collections::BTreeSet;

use etcd_pki::{Action, ApplyOptions, Phase, ProjectError, Rotation};

use crate::cluster::Cluster;

const MOVES: usize = 90;

/// Returns the rotation steps that were taken, or the history if it broke the cluster.
fn walk(seed: u64, force: bool) -> Result<BTreeSet<String>, Vec<String>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cluster = Cluster::start();
    let (mut history, mut taken) = (Vec::new(), BTreeSet::new());
    for _ in 0..MOVES {
        let member = random.usize(..3);
        let event = match random.u8(..20) {
            0..4 => {
                cluster.deploy(member);
                format!("deploy {member}")
            }
            4..6 => {
                cluster.restart(member);
                format!("restart {member}")
            }
            6..10 => {
                cluster.roll(0..3);
                "roll".to_owned()
            }
            10 => {
                let options = ApplyOptions::default()
                    .renew_all(random.bool())
                    .rekey(random.bool());
                cluster.site.project().apply(&options, cluster.now).unwrap();
                format!("{options:?}")
            }
            _ => {
                let (name, mut rotation) = match random.u8(..9) {
                    0..2 => ("stage", Rotation::stage()),
                    2..4 => ("promote", Rotation::promote()),
                    4..6 => ("retire", Rotation::retire()),
                    6 => ("back to steady", Rotation::rollback(Phase::Steady)),
                    7 => ("back to staged", Rotation::rollback(Phase::Staged)),
                    _ => ("back to promoted", Rotation::rollback(Phase::Promoted)),
                };
                let keyset = random
                    .choice([
                        None,
                        None,
                        None,
                        None,
                        Some("etcd-peers-ca"),
                        Some("etcd-clients-ca"),
                    ])
                    .unwrap();
                rotation = keyset.into_iter().fold(rotation, Rotation::keyset);
                match cluster.step(rotation.force(force)) {
                    Ok(plan)
                        if plan
                            .steps()
                            .iter()
                            .any(|step| step.action() == Action::Rotate) =>
                    {
                        taken.insert(name.to_owned());
                    }
                    Ok(_) | Err(ProjectError::Refused(_)) => continue,
                    Err(error) => panic!("{error} after {history:#?}"),
                }
                format!("{name} {keyset:?}")
            }
        };
        history.push(event);
        if !cluster.is_safe() {
            return Err(history);
        }
    }
    Ok(taken)
}

#[test]
fn no_history_without_force_cuts_a_member_off() {
    let seeds = std::env::var("PKI_TEST_HISTORIES").map_or(24, |count| count.parse().unwrap());
    let mut taken = BTreeSet::new();
    for seed in 0..seeds {
        taken.extend(
            walk(seed, false).unwrap_or_else(|history| panic!("seed {seed}: {history:#?}")),
        );
    }
    assert_eq!(
        Vec::from_iter(taken),
        [
            "back to promoted",
            "back to staged",
            "back to steady",
            "promote",
            "retire",
            "stage"
        ]
    );
}

#[test]
fn with_force_the_same_histories_do() {
    assert!((0..24).any(|seed| walk(seed, true).is_err()));
}
