//! `verify` says which members would reject each other, and real etcd agrees.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::fixture::spec;
use crate::support::{Cluster, Etcd, Folder, copy_tree, eventually};

const MEMBERS: [&str; 3] = ["alpha", "bravo", "charlie"];

type Pairs = BTreeSet<(String, String)>;

fn predicted(project: &Folder) -> Pairs {
    let report = project.pki("verify deployed --format json").exits(1).json();
    let findings = report["findings"].as_array().unwrap().iter();
    let rejections: Vec<_> = findings.filter(|f| f["code"] == "peer-rejected").collect();
    let text = |value: &Value| value.as_str().unwrap().to_owned();

    let mut pairs = Pairs::new();
    for cell in report["matrices"][0]["cells"].as_array().unwrap() {
        let (from, to) = (text(&cell["from"]), text(&cell["to"]));
        if cell["verdict"] == "rejected" {
            let names = |f: &&Value| {
                [&from, &to]
                    .iter()
                    .all(|name| text(&f["message"]).contains(*name))
            };
            assert!(rejections.iter().any(names), "{from} and {to}: {report:#}");
            pairs.insert((from, to));
        }
    }
    pairs
}

/// Waits until each member has logged, for each other one, a stream that it opened or a TLS fault.
fn observed(cluster: &Cluster) -> Pairs {
    let log = |name: &str| -> Vec<Value> {
        let log = cluster[name].daemon().log();
        log.lines().flat_map(serde_json::from_str).collect()
    };
    let id = |name| {
        let own = |line: &Value| Some(line["local-member-id"].as_str()?.to_owned());
        eventually(name, || log(name).iter().find_map(own).ok_or("no id"))
    };
    let ids: BTreeMap<_, _> = MEMBERS.into_iter().map(|name| (name, id(name))).collect();

    let fails = |from: &str, to: &str| {
        let about = log(from)
            .into_iter()
            .filter(|line| line["remote-peer-id"] == ids[to]);
        let mut verdicts = about.filter_map(|line| {
            let error = line["error"].as_str().unwrap_or_default();
            let is_open = line["msg"] == "established TCP streaming connection with remote peer"
                && line["stream-reader-type"].is_string();
            let is_fault = error.contains("x509:") || error.contains("remote error: tls:");
            (is_open || is_fault).then_some(is_fault)
        });
        verdicts.next_back().ok_or("nothing yet")
    };
    let pairs = MEMBERS
        .into_iter()
        .flat_map(|from| MEMBERS.map(|to| (from, to)));
    pairs
        .filter(|(from, to)| from != to && eventually(from, || fails(from, to)))
        .map(|(from, to)| (from.to_owned(), to.to_owned()))
        .collect()
}

on_each_etcd!(a_member_that_trusts_only_a_new_ca_is_cut_off_as_predicted);
fn a_member_that_trusts_only_a_new_ca_is_cut_off_as_predicted(etcd: &Etcd) {
    let mut cluster = Cluster::new(etcd, &MEMBERS);
    let [project, remade] = [(); 2].map(|()| Folder::with_spec(&spec(&cluster)));
    project.pki("apply").ok();
    remade.pki("apply").ok();
    copy_tree(&project.path("out/members"), &project.path("deployed"));
    project.pki("verify deployed").ok();
    project.write(
        "deployed/charlie/peers-ca.crt",
        remade.bytes("out/members/charlie/peers-ca.crt"),
    );

    let expected = [
        ("alpha", "charlie"),
        ("bravo", "charlie"),
        ("charlie", "alpha"),
        ("charlie", "bravo"),
    ];
    let expected = Pairs::from(expected.map(|(from, to)| (from.to_owned(), to.to_owned())));
    assert_eq!(predicted(&project), expected);

    cluster.deploy(&project.path("deployed"));
    MEMBERS.iter().for_each(|name| cluster.launch(name));
    assert_eq!(observed(&cluster), expected);
}
