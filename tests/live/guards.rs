//! The guards, the probe and single turns of a rotation, on clusters that are out of the ordinary.

use etcd_pki::{NextAction, Probe, Project, RotationRun, RunStep, WaitsFor};

use crate::fixture::{Running, accepts, chain, keep_client, now, post, spec, with_etcd};
use crate::kubeadm::{self, NODE, Node};
use crate::support::{Cluster, Etcd, Folder, copy_tree, free_port};

/// Stops a run where it would restart a member.
const COMMANDS: &str =
    "--confirm clients --wait 5s --deploy true --restart 'touch restarted; false'";

on_each_etcd!(where_one_ca_signs_for_both_ports_a_client_cannot_pose_as_a_peer);
fn where_one_ca_signs_for_both_ports_a_client_cannot_pose_as_a_peer(etcd: &Etcd) {
    let cluster = Cluster::new(etcd, &["a"]);
    let project = Folder::with_spec(&(spec(&cluster) + "etcd: {oneCa: true}"));
    let live = Running::start(cluster, project);
    let member = &live.cluster["a"];
    live.assert_writes(&live.app);

    // etcd ends the connection after the handshake, once it has compared the names with the address.
    post(&member.peer_url, &live.app, "/members", "").unwrap_err();
    member.daemon().logs("valid for 0.0.0.0, not 127.0.0.1");
}

#[test]
fn a_learner_does_not_count_towards_the_quorum() {
    with_etcd("3.5", |etcd| {
        let mut cluster = Cluster::new(etcd, &["a", "b", "c", "d", "learner"]);
        let project = Folder::with_spec(&spec(&cluster));
        let mut learner = cluster.members.pop().unwrap();
        let mut live = Running::start(cluster, project);
        let add = format!(
            "member add learner --learner --peer-urls {}",
            learner.peer_url
        );
        etcd.ctl_ok(&live.cluster["a"].client_url, &live.app, &add);
        learner
            .flags
            .push("--initial-cluster-state=existing".to_owned());
        live.cluster.members.push(learner);
        live.deploy("learner");
        live.cluster.launch("learner");
        live.cluster["learner"].daemon().logs("ready to serve");

        let run = live
            .project
            .pki(&format!("rotate run --skip-member d {COMMANDS}"));
        run.exits(1).says("with 1 of 4 voting members skipped");
        assert!(!live.project.path("restarted").exists());
    });
}

#[test]
fn health_and_the_crl_are_judged_where_grpc_is_served() {
    with_etcd("3.5", |etcd| {
        let mut cluster = Cluster::new(etcd, &["a"]);
        let http = format!("https://127.0.0.1:{}", free_port());
        cluster["a"].flags = vec![
            format!("--listen-client-http-urls={http}"),
            "--client-crl-file=clients-ca.crl".to_owned(),
        ];
        let project = Folder::with_spec(&(spec(&cluster) + "  - name: leaked\n"));
        let live = Running::start(cluster, project);
        let (project, grpc) = (&live.project, &live.cluster["a"].client_url);
        let leaked = keep_client(project, "leaked", "leaked");
        project.pki("revoke leaked").ok();
        live.deploy("a");
        assert!(!accepts(&http, &leaked));
        let gets_in = etcd
            .ctl(grpc, &leaked, "put key value --command-timeout=5s")
            .succeeded();

        let says_unenforced = project
            .pki("probe")
            .ok()
            .text()
            .contains("crl-not-enforced");
        assert_eq!(says_unenforced, gets_in);
        project
            .pki(&format!("rotate run {COMMANDS}"))
            .exits(2)
            .says("stopped at `restart a`");

        // The HTTP port does enforce it, which says nothing of the port on which keys are written.
        project.write("pki.yaml", project.read("pki.yaml").replace(grpc, &http));
        project.pki("probe --strict").exits(1).says("cannot-judge");
    });
}

#[test]
fn a_resumed_run_does_not_drop_the_request_for_new_keys() {
    with_etcd("3.5", |etcd| {
        let mut live = Running::new(etcd, &["a"]);
        live.project.pki("rotate stage").ok();
        live.deploy("a");
        live.restart("a");
        live.project.pki("rotate promote --confirm clients").ok();
        live.project
            .pki(&format!("rotate run --rekey {COMMANDS}"))
            .exits(1)
            .says("was begun without new keys");
    });
}

#[test]
fn during_a_short_rotation_kubeadm_renews_from_the_ca_that_members_have_loaded() {
    let Some(node) = Node::find() else { return };
    let project = kubeadm::project("key: ecdsa-p256\nkubeadm: {caKeyOnNodes: true}");
    project.pki("apply").ok();
    let loaded = chain(&project.path(NODE).join("etcd/ca.crt")).remove(0);
    let renewed_by = |step: &str| {
        project.pki(step).ok();
        copy_tree(&project.path(NODE), &node.pki());
        node.kubeadm("certs renew etcd-peer --kubeconfig none").ok();
        chain(&node.pki().join("etcd/peer.crt"))[0].issuer().clone()
    };
    assert_eq!(renewed_by("rotate stage --cross-sign"), *loaded.subject());
    assert_ne!(renewed_by("rotate finish --force"), *loaded.subject());
}

#[test]
fn a_turn_says_what_to_do_and_a_probe_says_who_must_restart() {
    with_etcd("3.5", |etcd| {
        let mut live = Running::new(etcd, &["a"]);
        // A rotation that was begun by hand does not count as the one that is asked for.
        live.project.pki("rotate stage --cross-sign").ok();
        let project = Project::open(live.project.path("pki.yaml")).unwrap();
        let (mut run, mut delivered, mut said) =
            (RotationRun::new().cross_sign(true), None, Vec::new());
        let must_restart = || {
            project
                .probe(&Probe::new(), now())
                .unwrap()
                .restart()
                .to_vec()
        };
        while said.last() != Some(&"done") {
            said.push(match project.advance_rotation(&run, 7, delivered.as_ref(), now()).unwrap() {
                NextAction::Deliver(outcome) => {
                    live.deploy("a");
                    live.deploy_app();
                    delivered = outcome.stamp();
                    "deliver"
                }
                NextAction::Restart { member, .. } => {
                    assert_eq!(must_restart(), ["a"]);
                    live.cluster["a"].stop();
                    let next = project.advance_rotation(&run, 7, delivered.as_ref(), now()).unwrap();
                    assert!(matches!(next, NextAction::Wait(wait) if wait.cause == WaitsFor::Health && wait.members == [member]));
                    live.restart("a");
                    "restart"
                }
                NextAction::Confirm { parties, .. } => {
                    run = parties.into_iter().fold(run, RotationRun::confirm);
                    "confirm"
                }
                NextAction::Wait(wait) => panic!("{wait:?}"),
                NextAction::Done => "done",
            });
        }
        assert_eq!(
            said.join(" "),
            "deliver confirm deliver restart deliver deliver restart done"
        );
        assert_eq!(must_restart(), [""; 0]);
        for number in [7, 6] {
            assert!(matches!(
                project.advance_rotation(&run, number, None, now()),
                Ok(NextAction::Done)
            ));
        }
        assert_eq!(project.status(now()).unwrap().keysets()[0].cas().len(), 3);

        // One that has begun is finished, though the number is lowered or the steps are taken by hand.
        let advance = |number| project.advance_rotation(&run, number, None, now()).unwrap();
        assert!(matches!(advance(8), NextAction::Deliver(_)));
        assert!(matches!(advance(7), NextAction::Deliver(_)));
        live.deploy("a");
        live.deploy_app();
        live.restart("a");
        live.project.pki("rotate retire --confirm clients").ok();
        live.deploy("a");
        live.restart("a");
        let NextAction::Deliver(outcome) = advance(8) else {
            panic!("nothing to deliver")
        };
        let next = project.advance_rotation(&run, 8, outcome.stamp().as_ref(), now());
        assert!(matches!(next, Ok(NextAction::Done)), "{next:?}");
        assert_eq!(project.status(now()).unwrap().keysets()[0].cas().len(), 4);
    });
}

#[test]
fn a_run_after_a_retire_by_hand_only_finishes_that_rotation() {
    with_etcd("3.5", |etcd| {
        let mut live = Running::new(etcd, &["a"]);
        live.project.pki("rotate stage --cross-sign").ok();
        live.deploy("a");
        live.deploy_app();
        live.restart("a");
        live.project.pki("rotate retire --confirm clients").ok();
        live.deploy("a");
        let project = Project::open(live.project.path("pki.yaml")).unwrap();
        let restart = |member: &str| {
            live.restart(member);
            Ok(())
        };
        let steps = project
            .run_rotation(&RotationRun::new(), |_| Ok(()), restart, now())
            .unwrap();
        assert!(
            matches!(
                steps[..],
                [RunStep::Resume(_), RunStep::Deploy, RunStep::Restart(_)]
            ),
            "{steps:?}"
        );
    });
}
