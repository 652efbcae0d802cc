use etcd_pki::{Certificate, Pki, Spec};
use serde_json::Value;

use crate::{NOW, hosts};

fn issue(layout: &str, rest: &str) -> Pki {
    let spec = Spec::parse(format!("version: 1\nlayout: {layout}\n{rest}")).unwrap();
    Pki::issue(&spec, [], NOW).unwrap()
}

fn below(pki: &Pki, folder: &str) -> String {
    let mut names: Vec<_> = pki
        .outputs()
        .iter()
        .filter_map(|o| o.path().strip_prefix(folder))
        .collect();
    names.sort();
    names.join(" ")
}

fn bytes<'a>(pki: &'a Pki, path: &str) -> &'a [u8] {
    pki.outputs()
        .iter()
        .find(|output| output.path() == path)
        .unwrap()
        .expose_contents()
}

/// `subject < issuer: hosts`
fn leaf(pki: &Pki, id: &str) -> String {
    let certificate = pki.identity(id).unwrap().certificate();
    format!(
        "{} < {}: {}",
        certificate.subject(),
        certificate.issuer(),
        hosts(certificate)
    )
}

#[test]
fn etcd() {
    let long = format!("{}.{}.example", "a".repeat(60), "b".repeat(60));
    let pki = issue(
        "etcd",
        &format!("name: demo\nmembers: [{{name: A, hosts: [{long}]}}]\nclients: [{{name: c}}]"),
    );
    assert_eq!(
        leaf(&pki, "A/server"),
        format!("CN=A < CN=etcd-clients-ca: {long} localhost 127.0.0.1 ::1")
    );
    assert_eq!(
        leaf(&pki, "A/peer"),
        format!("CN=A < CN=etcd-peers-ca: {long} localhost 127.0.0.1 ::1")
    );
    assert_eq!(leaf(&pki, "clients/c"), "CN=c < CN=etcd-clients-ca: ");
    assert_eq!(
        below(&pki, "members/A/"),
        "clients-ca.crl clients-ca.crt peer.crt peer.key peers-ca.crl peers-ca.crt server.crt server.key"
    );
    assert_eq!(below(&pki, "clients/c/"), "ca.crt tls.crt tls.key");
    assert_eq!(below(&pki, "crl/"), "etcd-clients-ca.crl etcd-peers-ca.crl");
    assert_eq!(
        below(&pki, "secrets/demo-"),
        "a-peer.yaml a-server.yaml c-client.yaml etcd-clients-ca.yaml etcd-peers-ca.yaml"
    );
}

#[test]
fn kops() {
    let pki = issue(
        "kops",
        "name: k.example\nmembers: [{name: a, hosts: [192.0.2.1], etcdNames: {cilium: z}}]\nkops: {clusters: [main, events, cilium]}",
    );
    let names: Vec<_> = pki.keysets().map(|keyset| keyset.name().as_str()).collect();
    assert_eq!(
        names.join(" "),
        "etcd-clients-ca etcd-clients-ca-cilium etcd-manager-ca-cilium etcd-manager-ca-events etcd-manager-ca-main etcd-peers-ca-cilium etcd-peers-ca-events etcd-peers-ca-main"
    );
    for (id, expected) in [
        (
            "etcd-a/peer",
            "CN=etcd-a < CN=etcd-peers-ca-main: etcd-a etcd-a.internal.k.example 192.0.2.1 127.0.0.1 ::1",
        ),
        (
            "etcd-events-a/server",
            "CN=etcd-events-a < CN=etcd-clients-ca: etcd-events-a etcd-events-a.internal.k.example 192.0.2.1 127.0.0.1 ::1",
        ),
        (
            "etcd-cilium-z/server",
            "CN=etcd-cilium-z < CN=etcd-clients-ca-cilium: etcd-cilium-z etcd-cilium-z.internal.k.example api.internal.k.example 192.0.2.1 127.0.0.1 ::1",
        ),
        (
            "etcd-a/manager-server",
            "CN=etcd-manager-server-etcd-a < CN=etcd-manager-ca-main: etcd-manager-server-etcd-a",
        ),
        (
            "etcd-a/manager-client",
            "CN=etcd-manager-client-etcd-a < CN=etcd-manager-ca-main: ",
        ),
        (
            "clients/kube-apiserver",
            "CN=kube-apiserver < CN=etcd-clients-ca: ",
        ),
        ("clients/cilium", "CN=cilium < CN=etcd-clients-ca-cilium: "),
    ] {
        assert_eq!(leaf(&pki, id), expected);
    }

    let events = "nodes/a/etc/kubernetes/pki/etcd-manager-events/";
    assert_eq!(
        below(&pki, events),
        "etcd-clients-ca.crt etcd-clients-ca.key etcd-manager-ca.crt etcd-manager-ca.key etcd-peers-ca.crt etcd-peers-ca.key"
    );
    let peers = pki
        .keyset("etcd-peers-ca-events")
        .unwrap()
        .trust_bundle()
        .to_pem();
    assert_eq!(
        bytes(&pki, &format!("{events}etcd-peers-ca.crt")),
        peers.as_bytes()
    );
    assert!(bytes(&pki, &format!("{events}etcd-peers-ca.key")).starts_with(b"-----BEGIN RSA "));
    assert_eq!(
        below(&pki, "nodes/a/srv/kubernetes/kube-apiserver/"),
        "etcd-ca.crt etcd-client.crt etcd-client.key"
    );
    assert_eq!(
        below(&pki, "members/etcd-a/manager-"),
        "ca.crt client.crt client.key server.crt server.key"
    );
}

#[test]
fn karmada() {
    let pki = issue(
        "karmada",
        "name: demo\nnamespace: ns\nkey: ecdsa-p256\nmembers: [{name: demo-karmada-etcd-0}]\nkarmada: {clusterDomain: corp, peers: true}",
    );
    assert_eq!(
        leaf(&pki, "etcd/server"),
        "CN=karmada-etcd-server < CN=etcd-ca: demo-karmada-etcd-client.ns.svc.corp *.demo-karmada-etcd.ns.svc.corp localhost 127.0.0.1"
    );
    assert!(
        leaf(&pki, "etcd/peer").contains(" demo-karmada-etcd-0.demo-karmada-etcd.ns.svc.corp ")
    );

    let keys = |name: &str| {
        let secret = pki
            .secrets()
            .iter()
            .find(|secret| secret.name() == name)
            .unwrap();
        secret
            .expose_data()
            .map(|(key, _)| key)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        keys("demo-karmada-etcd-cert"),
        "etcd-ca.crl etcd-ca.crt etcd-client.crt etcd-client.key etcd-peer.crt etcd-peer.key etcd-server.crt etcd-server.key"
    );
    assert_eq!(
        keys("demo-karmada-external-etcd-cert"),
        "ca.crt tls.crt tls.key"
    );

    let mounted: Value =
        serde_saphyr::from_slice(bytes(&pki, "secrets/demo-karmada-etcd-cert.yaml")).unwrap();
    let mut data = mounted["data"].clone();
    // The operator would turn a CRL in its own Secret into two empty entries.
    for removed in ["key", "crl", "crl.crt", "crl.key"] {
        data[format!("etcd-ca.{removed}")] = Value::Null;
    }
    let patch: Value =
        serde_json::from_slice(bytes(&pki, "patches/demo-karmada-cert.json")).unwrap();
    assert_eq!(patch, serde_json::json!({ "data": data }));
}

#[test]
fn caas() {
    let pki = issue(
        "caas",
        "name: c\nkey: ecdsa-p256\nmembers: [{name: etcd3, hosts: [192.0.2.3]}, {name: other, hosts: [192.0.2.2]}]\ncaas: {proxy: true}",
    );
    assert_eq!(
        leaf(&pki, "etcd3/server"),
        "CN=etcd < CN=etcd-ca: 192.0.2.3 192.0.2.2"
    );
    assert_eq!(
        leaf(&pki, "etcd3/proxy-client"),
        "O=etcd-grpc-proxy < CN=etcd-ca: 0.0.0.0"
    );
    let proxy = "proxy-client-key.pem proxy-client.pem proxy-server-key.pem proxy-server.pem";
    assert_eq!(
        below(&pki, "nodes/etcd3/etc/etcd/ssl/"),
        format!("ca.crl ca.pem etcd3-key.pem etcd3.pem {proxy}")
    );
    assert_eq!(
        below(&pki, "nodes/other/etc/etcd/ssl/etcd"),
        "2-key.pem 2.pem"
    );
}

#[test]
fn kubeadm_has_the_signer_first_and_its_key_on_request() {
    let spec = "name: k\nkey: ecdsa-p256\nmembers: [{name: cp, hosts: [192.0.2.1]}]\n";
    let pki = issue("kubeadm", spec);
    assert_eq!(
        leaf(&pki, "cp/peer"),
        "CN=cp < CN=etcd-ca: cp localhost 192.0.2.1 127.0.0.1 ::1"
    );
    assert_eq!(
        leaf(&pki, "cp/apiserver-etcd-client"),
        "CN=kube-apiserver-etcd-client < CN=etcd-ca: 0.0.0.0"
    );
    assert_eq!(
        below(&pki, "nodes/cp/etc/kubernetes/pki/etcd/ca."),
        "crl crt"
    );

    let mut keysets = kept_keysets(&pki);
    keysets[0].stage(Default::default(), NOW).unwrap();
    keysets[0].promote(NOW).unwrap();
    let mut expected = keysets[0].trust_bundle().certificates().to_vec();
    expected.reverse();
    let spec = Spec::parse(format!(
        "version: 1\nlayout: kubeadm\n{spec}kubeadm: {{caKeyOnNodes: true}}"
    ))
    .unwrap();
    let pki = Pki::issue(&spec, keysets, NOW).unwrap();
    assert_eq!(
        Certificate::parse_all(bytes(&pki, "nodes/cp/etc/kubernetes/pki/etcd/ca.crt")).unwrap(),
        expected
    );
    assert_eq!(
        below(&pki, "nodes/cp/etc/kubernetes/pki/etcd/ca."),
        "crt key"
    );
}

#[test]
fn given_keysets_are_reused_and_missing_ones_made() {
    let spec = Spec::parse("version: 1\nlayout: etcd\nname: d\nmembers: [{name: a}]").unwrap();
    let mut keysets = kept_keysets(&Pki::issue(&spec, [], NOW).unwrap());
    let before: Vec<_> = keysets.iter().map(|keyset| keyset.trust_bundle()).collect();
    keysets.pop();
    let again = Pki::issue(&spec, keysets, NOW).unwrap();
    assert_eq!(
        again.keyset("etcd-clients-ca").unwrap().trust_bundle(),
        before[0]
    );
    assert_eq!(again.created(), ["etcd-peers-ca".parse().unwrap()]);
    assert_ne!(
        again.keyset("etcd-peers-ca").unwrap().trust_bundle(),
        before[1]
    );
}

#[test]
fn exactly_the_outputs_with_a_key_are_private() {
    let pki = issue(
        "etcd",
        "name: d\nmembers: [{name: a}]\nclients: [{name: c, key: csr}]",
    );
    let private: Vec<_> = pki
        .outputs()
        .iter()
        .filter(|o| o.is_private())
        .map(|o| o.path())
        .collect();
    assert_eq!(
        private,
        [
            "secrets/d-a-server.yaml",
            "secrets/d-a-peer.yaml",
            "members/a/server.key",
            "members/a/peer.key"
        ]
    );
}

/// The keysets as a program would have them after it has stored them.
fn kept_keysets(pki: &Pki) -> Vec<etcd_pki::Keyset> {
    let stored = pki.keysets().map(|keyset| keyset.to_kops_yaml());
    stored
        .map(|yaml| etcd_pki::Keyset::from_kops_yaml(yaml.as_bytes()).unwrap())
        .collect()
}
