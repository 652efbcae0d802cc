//! Rotating the CAs of a live cluster, and the guards that rest on what its members show.

use crate::fixture::{Running, assert_refuses, chain, keep_client, look, shell_blocks};
use crate::support::{Credentials, Etcd, Folder, Outcome, copy_tree, snapshot};
use crate::traffic::Traffic;

const MEMBERS: [&str; 3] = ["alpha", "bravo", "charlie"];
const PROMOTE: &str = "rotate promote --confirm clients";
const RETIRE: &str = "rotate retire --confirm clients";

/// The arguments of each command in the runbook.
fn runbook() -> Vec<String> {
    let mut blocks = shell_blocks("rotation.md");
    blocks.retain(|block| !block.contains("rotate run") && !block.contains("--cross-sign"));
    let script = blocks.concat();
    let arguments = |line: &str| line.strip_prefix("etcd-pki ").expect(line).to_owned();
    script.lines().map(arguments).collect()
}

on_each_etcd!(the_runbook_replaces_both_cas_under_traffic);
fn the_runbook_replaces_both_cas_under_traffic(etcd: &Etcd) {
    let mut live = Running::new(etcd, &MEMBERS);
    let old_client = keep_client(&live.project, "app", "old");
    let old_files = live.project.path("kept/alpha");
    copy_tree(&live.project.path("out/members/alpha"), &old_files);
    let old_peer = Credentials::new(&old_files, "peers-ca.crt", "peer.crt", "peer.key");
    let mut traffic = Traffic::start(&live.cluster, &live.app);
    traffic.assert_flowing();

    let mut steps = Vec::new();
    for command in runbook() {
        live.project.pki(&command).ok();
        let step = match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["rotate", step, ..] if !command.contains("--dry-run") => step.to_owned(),
            _ => continue,
        };

        live.deploy_app();
        // etcd takes new leaves as they come, and new CAs only at a restart.
        let restarts = step != "promote";
        for member in MEMBERS {
            live.deploy(member);
            if restarts {
                live.restart(member);
            }
            traffic.assert_flowing();
        }
        if restarts {
            traffic.restart_watch();
        }
        steps.push(step);
    }
    assert_eq!(steps, ["stage", "promote", "retire"]);
    traffic.assert_nothing_lost();

    for member in &live.cluster.members {
        for (url, old) in [
            (&member.client_url, &old_client),
            (&member.peer_url, &old_peer),
        ] {
            assert_refuses(member, url, old, "certificate signed by unknown authority");
            let seen = look(url, None);
            let issuer = seen.chain()[0].issuer();
            assert_eq!(seen.loaded_cas().unwrap(), std::slice::from_ref(issuer));
            assert_ne!(issuer, chain(&old.ca)[0].subject());
        }
    }
}

/// Asserts that `command` exits 1, names `culprit` and no other member, and changes nothing.
#[track_caller]
fn assert_blames(project: &Folder, command: &str, culprit: &str) -> Outcome {
    let before = snapshot(project.root());
    let refusal = project.pki(command).exits(1).says(culprit);
    assert!(
        snapshot(project.root()) == before,
        "{command} changed files"
    );
    let others = MEMBERS.into_iter().filter(|member| *member != culprit);
    others.fold(refusal, Outcome::never_says)
}

on_each_etcd!(the_guards_name_the_member_that_is_behind);
fn the_guards_name_the_member_that_is_behind(etcd: &Etcd) {
    let mut live = Running::new(etcd, &MEMBERS);
    live.project.pki("rotate stage").ok();
    live.deploy_app();
    MEMBERS.iter().for_each(|member| live.deploy(member));
    live.restart("alpha");
    live.restart("charlie");
    assert_blames(&live.project, PROMOTE, "bravo");

    live.cluster["bravo"].stop();
    assert_blames(&live.project, PROMOTE, "bravo").says("refused");
    live.restart("bravo");
    live.project
        .pki("rotate promote")
        .exits(1)
        .says("--confirm clients");
    live.project.pki(PROMOTE).ok();

    live.deploy_app();
    live.deploy("alpha");
    live.deploy("bravo");
    assert_blames(&live.project, RETIRE, "charlie");
    // The peer port counts as much as the client port.
    for file in ["server.crt", "server.key"] {
        let renewed = live.project.bytes(format!("out/members/charlie/{file}"));
        live.cluster["charlie"].folder.write(file, renewed);
    }
    assert_blames(&live.project, RETIRE, "charlie");
    live.deploy("charlie");
    live.project.pki(RETIRE).ok();
}

on_each_etcd!(a_probe_run_elsewhere_is_evidence);
fn a_probe_run_elsewhere_is_evidence(etcd: &Etcd) {
    let mut live = Running::new(etcd, &["alpha"]);
    let member = &live.cluster["alpha"];
    let urls = [member.client_url.clone(), member.peer_url.clone()];
    let elsewhere = Folder::new();
    let gather = |file: &str, urls: &[String]| {
        let seen = elsewhere.pki(&format!("probe --format json {}", urls.join(" ")));
        let path = elsewhere.write(file, seen.ok().stdout);
        format!("{PROMOTE} --evidence {}", path.display())
    };

    live.project.pki("rotate stage").ok();
    live.deploy("alpha");
    let too_early = gather("early.json", &urls);
    live.restart("alpha");
    let partial = gather("partial.json", &urls[..1]);
    let complete = gather("complete.json", &urls);
    live.cluster["alpha"].stop();

    assert_blames(&live.project, &too_early, "alpha");
    assert_blames(&live.project, &partial, "alpha");
    // A probe without the store cannot ask who the members are.
    live.project
        .pki(&complete)
        .exits(1)
        .says("--confirm members");
    live.project
        .pki(&format!("{complete} --confirm members"))
        .ok();
}

on_each_etcd!(probe_flags_a_member_that_serves_what_the_store_has_replaced);
fn probe_flags_a_member_that_serves_what_the_store_has_replaced(etcd: &Etcd) {
    let live = Running::new(etcd, &["alpha"]);
    live.project.pki("probe --strict").ok();
    live.project.pki("apply --renew alpha/peer").ok();
    live.project.pki("probe --strict").exits(1).says("alpha");
    live.deploy("alpha");
    live.project.pki("probe --strict").ok();
}
