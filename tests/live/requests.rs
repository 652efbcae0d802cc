//! Requests from kubeadm and OpenSSL are signed, so that keys never leave their node.

use std::fs;

use etcd_pki::{Certificate, Host};

use crate::fixture::{Running, chain};
use crate::kubeadm::{self, LEAVES, NODE, Node};
use crate::support::{Cluster, Credentials, Etcd, Folder, copy_tree, snapshot, system_program};

on_each_etcd!(a_node_runs_on_kubeadms_requests_and_renews_without_new_ones);
fn a_node_runs_on_kubeadms_requests_and_renews_without_new_ones(etcd: &Etcd) {
    let Some(node) = Node::find() else { return };
    node.kubeadm("certs generate-csr --kubeconfig-dir conf")
        .ok();
    let overrides = LEAVES.map(|(_, _, id)| format!("{id}: {{key: csr}}"));
    let project = kubeadm::project(&format!("overrides: {{{}}}", overrides.join(", ")));
    project.pki("apply").ok();
    for (_, file, id) in LEAVES {
        let request = node.pki().join(format!("{file}.csr"));
        project
            .pki(&format!("sign {} --leaf {id}", request.display()))
            .ok();
    }
    for (file, bytes) in snapshot(&project.path("out")) {
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            !text.contains("PRIVATE KEY") && !text.contains("tls.key"),
            "{}",
            file.display()
        );
    }

    copy_tree(&project.path(NODE), &node.pki());
    kubeadm::assert_accepted(&node, true);
    let mut cluster = Cluster::new(etcd, &["cp-1"]);
    node.start(&mut cluster);

    let first = chain(&node.api_server().cert);
    project.pki("apply --renew").ok();
    copy_tree(&project.path(NODE), &node.pki());
    assert_ne!(chain(&node.api_server().cert), first);
    etcd.assert_writes(&cluster.endpoints(), &node.api_server());
}

on_each_etcd!(openssls_requests_give_clients_that_etcd_accepts);
fn openssls_requests_give_clients_that_etcd_accepts(etcd: &Etcd) {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let live = Running::new(etcd, &["a"]);
    let project = &live.project;
    let who = Credentials::new(project.root(), "kept/app/ca.crt", "own.crt", "own.key");
    for key in [
        "rsa:2048",
        "rsa:2048 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest",
        "ec -pkeyopt ec_paramgen_curve:P-256 -sha384",
        // OpenSSL signs this one with SHA-256, from which the curve cannot be guessed.
        "ec -pkeyopt ec_paramgen_curve:P-384",
        "ec -pkeyopt ec_paramgen_curve:P-521 -outform DER",
        "ed25519 -addext subjectKeyIdentifier=hash",
    ] {
        let request =
            format!("req -new -nodes -subj /CN=own -keyout own.key -out own.csr -newkey {key}");
        project.run(&openssl, &request).ok();
        let signed = project.pki("sign own.csr --role client --keyset etcd-clients-ca --name own");
        fs::write(&who.cert, signed.ok().stdout).unwrap();
        live.assert_writes(&who);
    }
}

#[test]
fn a_request_for_a_ca_or_a_foreign_name_gets_neither() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let project = Folder::with_spec("version: 1\nlayout: etcd\nname: live\nmembers: [{name: a}]\n");
    project.pki("apply").ok();
    let greedy = "req -new -nodes -newkey ed25519 -keyout own.key -out own.csr \
                  -subj /CN=root/O=system:masters -addext basicConstraints=critical,CA:TRUE \
                  -addext keyUsage=keyCertSign -addext subjectAltName=DNS:foreign.example";
    project.run(&openssl, greedy).ok();

    let sign = "sign own.csr --role peer --keyset etcd-peers-ca --name b --host b.example";
    let pem = project.pki(sign).ok().stdout;
    let leaf = Certificate::parse(pem.as_bytes()).unwrap();
    assert_eq!(leaf.subject().to_string(), "CN=b");
    assert_eq!(leaf.hosts(), ["b.example".parse::<Host>().unwrap()]);
    project.write("own.crt", pem);
    let text = project.run(&openssl, "x509 -in own.crt -noout -text").ok();
    text.says("CA:FALSE")
        .never_says("Certificate Sign")
        .never_says("foreign");
}
