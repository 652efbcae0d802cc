//! What we issue passes with nothing said about it, whole or in part.

use etcd_pki::Code;
use etcd_pki::Severity::{Error, Warning};

use crate::fixture::*;

const EXTRAS: &str = "clients: [{name: kube-proxy}, {name: peer}, {name: ca}]
leaves:
  - {name: server, role: client}
  - {name: client, role: server, hosts: [192.0.2.9]}
  - {name: learner, role: peer, hosts: [192.0.2.8]}
  - {name: front, role: proxy-client}
";

#[test]
fn the_etcd_layout_passes_in_every_key_type() {
    for key in ["ecdsa-p256", "ecdsa-p384", "ed25519", "rsa-2048"] {
        let folder = outputs(&format!(
            "layout: etcd\nname: demo\nkey: {key}\n{THREE_MEMBERS}"
        ));
        let report = survey(&folder, &["out"]);
        assert_findings(&report, &[]);
        assert_eq!(roles(&report).len(), 12);
    }
}

#[test]
fn every_part_that_holds_a_leaf_passes_alone() {
    let folder = outputs(&format!(
        "layout: etcd\nname: demo\n{THREE_MEMBERS}{EXTRAS}"
    ));
    for entry in walkdir::WalkDir::new(folder.path("out")) {
        let path = entry.unwrap().into_path();
        let is_secret = path
            .extension()
            .is_some_and(|extension| extension == "yaml");
        if is_secret || (path.is_dir() && !path.ends_with("crl")) {
            assert_findings(&survey(&folder, &[path.to_str().unwrap()]), &[]);
        }
    }
}

#[test]
fn the_other_layouts_pass() {
    let layouts = [
        "layout: kubeadm\nkubeadm: {caKeyOnNodes: true}",
        "layout: kubeadm",
        "layout: caas\ncaas: {proxy: true}",
        "layout: karmada\nkarmada: {peers: true}",
    ];
    for layout in layouts {
        let folder = outputs(&format!(
            "{layout}\nname: demo\nkey: ecdsa-p256\n{THREE_MEMBERS}"
        ));
        for part in ["out", "out/secrets", "out/nodes", "out/nodes/a"] {
            if folder.path(part).exists() {
                assert_findings(&survey(&folder, &[part]), &[]);
            }
        }
    }
}

#[test]
fn the_clusters_of_kops_are_compared_each_by_itself() {
    let folder = outputs("layout: kops\nname: k.example\nmembers: [{name: a}, {name: b}]");
    let report = survey(&folder, &["out"]);
    assert_findings(
        &report,
        &[
            (Warning, Code::CannotJudge, "etcd-a/peer.crt"),
            (Warning, Code::CannotJudge, "etcd-events-a/peer.crt"),
        ],
    );
    let matrices = &json(&report)["matrices"];
    assert_eq!(
        matrices[0]["members"],
        serde_json::json!(["etcd-a", "etcd-b"])
    );
    assert_eq!(
        matrices[1]["members"],
        serde_json::json!(["etcd-events-a", "etcd-events-b"])
    );
    assert!(survey(&folder, &["out/secrets"]).is_ok());
    for part in ["out/nodes/a", "out/members/etcd-a"] {
        assert_findings(&survey(&folder, &[part]), &[]);
    }
}

#[test]
fn one_swapped_key_is_named_once() {
    let folder = outputs(&format!("layout: etcd\nname: demo\n{THREE_MEMBERS}"));
    write_private(
        &folder,
        "out/members/b/peer.key",
        folder.read("out/members/b/server.key"),
    );
    let report = survey(&folder, &["out"]);
    assert_findings(&report, &[(Error, Code::KeyMismatch, "b/peer.key")]);
}

#[test]
fn one_remade_ca_is_named_once() {
    let folder = outputs(&format!("layout: etcd\nname: demo\n{THREE_MEMBERS}"));
    folder.write(
        "out/members/b/clients-ca.crt",
        ca("etcd-clients-ca").trust_bundle().to_pem(),
    );
    let report = survey(&folder, &["out"]);
    assert_findings(
        &report,
        &[(Error, Code::IssuerKeyDiffers, "b/clients-ca.crt")],
    );
    assert_says(&report, "members/a/clients-ca.crt)");
}

#[test]
fn the_outputs_of_two_specs_are_not_one_cluster() {
    let spec = format!("layout: etcd\nname: demo\n{THREE_MEMBERS}");
    let (one, other) = (outputs(&spec), outputs(&spec));
    let report = survey(&one, &["out", other.path("out").to_str().unwrap()]);
    assert_findings(&report, &[]);
    assert_eq!(json(&report)["matrices"].as_array().unwrap().len(), 2);
}
