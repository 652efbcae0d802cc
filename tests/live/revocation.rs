//! Real etcd enforces our CRLs.

use std::fs;

use crate::fixture::{Running, accepts, assert_refuses, chain, keep_client, spec, with_etcd};
use crate::support::{Cluster, Etcd, Folder, copy_tree, snapshot};

fn start(etcd: &Etcd) -> Running {
    let mut cluster = Cluster::new(etcd, &["a"]);
    cluster["a"].flags = vec![
        "--client-crl-file=clients-ca.crl".to_owned(),
        "--peer-crl-file=peers-ca.crl".to_owned(),
    ];
    let project = Folder::with_spec(&format!("{}  - name: leaked\n", spec(&cluster)));
    Running::start(cluster, project)
}

on_each_etcd!(a_revoked_client_is_refused_with_no_restart);
fn a_revoked_client_is_refused_with_no_restart(etcd: &Etcd) {
    let live = start(etcd);
    let (project, member) = (&live.project, &live.cluster["a"]);
    let first = keep_client(project, "leaked", "first");
    project.pki("apply --renew clients/leaked").ok();
    let renewed = keep_client(project, "leaked", "renewed");
    assert_ne!(chain(&first.cert), chain(&renewed.cert));
    live.assert_writes(&first);
    live.assert_writes(&renewed);

    project.pki("revoke clients/leaked").ok();
    live.deploy("a");
    for old in [&first, &renewed] {
        assert_refuses(member, &member.client_url, old, " revoked");
    }
    let put = "put key value --dial-timeout=1s --command-timeout=1s";
    assert!(!etcd.ctl(&member.client_url, &first, put).succeeded());
    live.assert_writes(&keep_client(project, "leaked", "replacement"));
    live.assert_writes(&live.app);
}

on_each_etcd!(a_revocation_outlasts_a_promotion);
fn a_revocation_outlasts_a_promotion(etcd: &Etcd) {
    let mut live = start(etcd);
    let leaked = keep_client(&live.project, "leaked", "leaked");
    live.project.pki("revoke clients/leaked").ok();
    let replacement = keep_client(&live.project, "leaked", "replacement");
    live.project.pki("rotate stage").ok();
    live.deploy("a");
    live.deploy_app();
    live.restart("a");
    live.project.pki("rotate promote --confirm clients").ok();
    live.deploy("a");

    let member = &live.cluster["a"];
    assert_refuses(member, &member.client_url, &leaked, " revoked");
    assert!(accepts(&member.client_url, &replacement));
    live.assert_writes(&keep_client(&live.project, "leaked", "newest"));
}

#[test]
fn a_store_from_before_a_promotion_or_a_revocation_is_refused() {
    with_etcd("3.5", |etcd| {
        let mut live = start(etcd);
        live.project.pki("rotate stage").ok();
        live.deploy("a");
        live.restart("a");

        let project = &live.project;
        let (store, backup) = (project.path("store"), project.path("backup"));
        for step in ["rotate promote --confirm clients", "revoke clients/leaked"] {
            copy_tree(&store, &backup);
            project.pki(step).ok();
            let outputs = snapshot(&project.path("out"));

            fs::rename(&store, project.path("current")).unwrap();
            fs::rename(&backup, &store).unwrap();
            project.pki("apply").exits(1).says("pki.lock");
            assert!(snapshot(&project.path("out")) == outputs, "{step}");

            fs::remove_dir_all(&store).unwrap();
            fs::rename(project.path("current"), &store).unwrap();
            project.pki("plan --check").ok();
        }
    });
}
