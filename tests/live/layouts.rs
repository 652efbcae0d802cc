//! Three members run on the `etcd` and `kops` layouts' files.

use etcd_pki::{Certificate, KeyAlgorithm, Keyset, PrivateKey};

use crate::fixture::{Running, accepts, assert_refuses, chain, now, post, spec};
use crate::support::{Cluster, Credentials, Etcd, Folder, eventually, system_program};

const UNKNOWN: &str = "certificate signed by unknown authority";

/// etcdctl and a Rust client each read what the other wrote, through different members.
fn assert_serves(cluster: &Cluster, who: &Credentials) {
    let (first, last) = (&cluster.members[0], cluster.members.last().unwrap());
    let call = |path, body| eventually(path, || post(&last.client_url, who, path, body));

    // In base64, `a2V5` is "key", `Y3Rs` is "ctl" and `cnVzdA==` is "rust".
    cluster.etcd.ctl_ok(&first.client_url, who, "put key ctl");
    let read = call("/v3/kv/range", r#"{"key": "a2V5"}"#);
    assert!(read.contains(r#""value":"Y3Rs""#), "{read}");
    call("/v3/kv/put", r#"{"key": "a2V5", "value": "cnVzdA=="}"#);
    assert_eq!(
        cluster.etcd.ctl_ok(&first.client_url, who, "get key"),
        "key\nrust\n"
    );

    // A faulty leaf on one member does not stop writes. Only the logs show it.
    for member in &cluster.members {
        let log = member.daemon().log();
        assert!(
            !log.contains("x509:") && !log.contains("bad certificate"),
            "{log}"
        );
    }
}

fn peer_of(project: &Folder, member: &str) -> Credentials {
    let folder = project.path("out/members").join(member);
    Credentials::new(&folder, "peers-ca.crt", "peer.crt", "peer.key")
}

on_each_etcd!(the_etcd_layout_runs_a_cluster);
fn the_etcd_layout_runs_a_cluster(etcd: &Etcd) {
    let Running {
        cluster,
        project,
        app,
    } = &Running::new(etcd, &["a", "b", "c"]);
    assert_serves(cluster, app);

    let (a, peer) = (&cluster["a"], peer_of(project, "b"));
    assert!(accepts(&a.peer_url, &peer));
    assert_refuses(a, &a.peer_url, app, UNKNOWN);
    assert_refuses(a, &a.client_url, &peer, UNKNOWN);
}

on_each_etcd!(the_kops_layout_runs_a_cluster);
fn the_kops_layout_runs_a_cluster(etcd: &Etcd) {
    let project = Folder::with_spec(
        "version: 1\nlayout: kops\nname: live.example.com\n\
         members: [{name: a}, {name: b}, {name: c}]\n",
    );
    project.pki("apply").ok();
    let api_server = Credentials::new(
        &project.path("out/nodes/a/srv/kubernetes/kube-apiserver"),
        "etcd-ca.crt",
        "etcd-client.crt",
        "etcd-client.key",
    );
    let mut cluster = Cluster::new(etcd, &["etcd-a", "etcd-b", "etcd-c"]);
    cluster.deploy(&project.path("out/members"));
    cluster.start(&api_server);
    assert_serves(&cluster, &api_server);

    let a = &cluster["etcd-a"];
    assert!(accepts(&a.peer_url, &peer_of(&project, "etcd-b")));
    assert_refuses(a, &a.peer_url, &api_server, UNKNOWN);
    assert_refuses(a, &a.peer_url, &peer_of(&project, "etcd-events-b"), UNKNOWN);
}

on_each_etcd!(every_key_type_works);
fn every_key_type_works(etcd: &Etcd) {
    // Larger RSA keys take the same path, only slower.
    for key in [
        KeyAlgorithm::EcdsaP384,
        KeyAlgorithm::Ed25519,
        KeyAlgorithm::Rsa2048,
    ] {
        let cluster = Cluster::new(etcd, &["a"]);
        let project = Folder::with_spec(&format!("{}key: {key}\n", spec(&cluster)));
        let Running {
            cluster,
            project,
            app,
        } = &Running::start(cluster, project);
        assert_eq!(chain(&app.cert)[0].public_key().algorithm(), Some(key));
        assert_serves(cluster, app);
        assert!(accepts(&cluster["a"].peer_url, &peer_of(project, "a")));
    }
}

on_each_etcd!(a_company_ca_with_repeated_name_parts_signs);
fn a_company_ca_with_repeated_name_parts_signs(etcd: &Etcd) {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let cluster = Cluster::new(etcd, &["a", "b"]);
    let project = Folder::with_spec(&spec(&cluster));
    let mut cas = Vec::new();
    for name in ["etcd-clients-ca", "etcd-peers-ca"] {
        let subject = format!("/DC=com/DC=example/OU=Platform/OU=Storage/CN={name}");
        let make = format!("req -x509 -newkey rsa:2048 -nodes -days 900 -subj {subject}");
        project
            .run(&openssl, &format!("{make} -keyout ca.key -out ca.crt"))
            .ok();
        let ca = Certificate::parse(&project.bytes("ca.crt")).unwrap();
        let key = PrivateKey::parse(&project.bytes("ca.key")).unwrap();
        let keyset = Keyset::adopt(name, ca.clone(), key, now()).unwrap();
        project.write(
            format!("store/private/{name}/keyset.yaml"),
            keyset.to_kops_yaml(),
        );
        cas.push(ca);
    }

    let Running {
        cluster,
        project,
        app,
    } = &Running::start(cluster, project);
    assert_eq!(chain(&app.ca), cas[..1]);
    assert_eq!(chain(&peer_of(project, "a").ca), cas[1..]);
    assert_serves(cluster, app);
}
