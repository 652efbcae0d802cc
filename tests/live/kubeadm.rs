//! Real kubeadm takes our files, and we take over its.

use std::fs;
use std::path::PathBuf;

use crate::fixture::{assert_refuses, chain, look};
use crate::support::{
    Cluster, Credentials, Etcd, Folder, Outcome, copy_tree, free_port, kubeadm_config, program,
    snapshot,
};

pub(crate) const NODE: &str = "out/nodes/cp-1/etc/kubernetes/pki";
/// kubeadm's name for each of etcd's leaves, its files, and our id.
pub(crate) const LEAVES: [(&str, &str, &str); 4] = [
    ("etcd-server", "etcd/server", "cp-1/server"),
    ("etcd-peer", "etcd/peer", "cp-1/peer"),
    (
        "etcd-healthcheck-client",
        "etcd/healthcheck-client",
        "cp-1/healthcheck-client",
    ),
    (
        "apiserver-etcd-client",
        "apiserver-etcd-client",
        "cp-1/apiserver-etcd-client",
    ),
];

/// A control-plane node, with its certificates in `pki/`.
pub(crate) struct Node {
    kubeadm: PathBuf,
    pub(crate) folder: Folder,
}

impl Node {
    pub(crate) fn find() -> Option<Self> {
        let node = Self {
            kubeadm: program("kubeadm")?,
            folder: Folder::new(),
        };
        let config = kubeadm_config(node.folder.root());
        node.folder.write("kubeadm.yaml", config);
        Some(node)
    }

    pub(crate) fn kubeadm(&self, arguments: &str) -> Outcome {
        let arguments = format!("{arguments} --config kubeadm.yaml");
        self.folder.run(&self.kubeadm, &arguments)
    }

    pub(crate) fn pki(&self) -> PathBuf {
        self.folder.path("pki")
    }

    pub(crate) fn api_server(&self) -> Credentials {
        let name = "apiserver-etcd-client";
        Credentials::new(
            &self.pki(),
            "etcd/ca.crt",
            &format!("{name}.crt"),
            &format!("{name}.key"),
        )
    }

    /// Runs `cluster`'s one member on this node's files, in place.
    pub(crate) fn start(&self, cluster: &mut Cluster) {
        let flags = [
            ("cert-file", "server.crt"),
            ("key-file", "server.key"),
            ("trusted-ca-file", "ca.crt"),
            ("peer-cert-file", "peer.crt"),
            ("peer-key-file", "peer.key"),
            ("peer-trusted-ca-file", "ca.crt"),
        ];
        let flags =
            flags.map(|(flag, file)| format!("--{flag}={}/etcd/{file}", self.pki().display()));
        cluster["cp-1"].flags.extend(flags);
        cluster.start(&self.api_server());
    }
}

/// The member's URLs are ports of ours, so that no guard dials its address.
pub(crate) fn project(more: &str) -> Folder {
    let [client, peer] = [free_port(), free_port()];
    Folder::with_spec(&format!(
        "version: 1\nlayout: kubeadm\nname: live\n{more}\nmembers:\n\
         - {{name: cp-1, hosts: [192.0.2.10], clientUrl: '127.0.0.1:{client}', peerUrl: '127.0.0.1:{peer}'}}\n"
    ))
}

/// Asserts that kubeadm uses the files as they are, and lists each with its date.
pub(crate) fn assert_accepted(node: &Node, is_external: bool) {
    let before = snapshot(&node.pki());
    node.kubeadm("init phase certs etcd-ca")
        .ok()
        .says("Using existing etcd/ca");
    for (name, file, _) in LEAVES {
        let phase = node.kubeadm(&format!("init phase certs {name}"));
        phase
            .ok()
            .says(&format!("Using existing {file} certificate and key"));
    }
    assert!(snapshot(&node.pki()) == before);

    let listed = node
        .kubeadm("certs check-expiration --kubeconfig none -o json")
        .ok()
        .json();
    let rows = listed["certificates"].as_array().unwrap();
    for (name, file, _) in LEAVES {
        let row = rows.iter().find(|row| row["name"] == name).unwrap();
        let date = etcd_pki::parse_time(row["expirationDate"].as_str().unwrap()).unwrap();
        assert_eq!(
            date,
            chain(&node.pki().join(format!("{file}.crt")))[0].not_after()
        );
        assert_eq!(row["caName"], "etcd-ca");
        assert_eq!(row["missing"], false);
        assert_eq!(row["externallyManaged"], is_external);
    }
}

#[test]
fn kubeadm_accepts_and_lists_our_files() {
    let Some(node) = Node::find() else { return };
    let project = project("");
    project.pki("apply").ok();
    copy_tree(&project.path(NODE), &node.pki());
    assert_accepted(&node, true);
}

#[test]
fn kubeadm_renews_with_our_ca_key_in_each_phase_of_a_rotation() {
    let Some(node) = Node::find() else { return };
    let project = project("key: ecdsa-p256\nkubeadm: {caKeyOnNodes: true}");
    for step in ["apply", "rotate stage", "rotate promote --force"] {
        project.pki(step).ok();
        copy_tree(&project.path(NODE), &node.pki());
        assert_accepted(&node, false);

        node.kubeadm("certs renew etcd-peer --kubeconfig none").ok();
        let [ours, theirs] =
            [project.path(NODE), node.pki()].map(|pki| chain(&pki.join("etcd/peer.crt")));
        assert_ne!(ours, theirs);
        assert_eq!(ours[0].issuer(), theirs[0].issuer());
    }
}

on_each_etcd!(kubeadms_pki_is_imported_and_renewed_with_no_restart);
fn kubeadms_pki_is_imported_and_renewed_with_no_restart(etcd: &Etcd) {
    let Some(node) = Node::find() else { return };
    node.kubeadm("init phase certs all").ok();
    let mut cluster = Cluster::new(etcd, &["cp-1"]);
    node.start(&mut cluster);
    let member = &cluster["cp-1"];
    let old = Node::find().unwrap();
    copy_tree(&node.pki(), &old.pki());

    let project = project("");
    project
        .pki(&format!("import {}", node.pki().display()))
        .ok();
    project.pki("apply").ok();
    let ours = |file: &str| chain(&project.path(NODE).join(format!("{file}.crt")));
    let theirs = |file: &str| chain(&old.pki().join(format!("{file}.crt")));
    assert_eq!(ours("etcd/ca"), theirs("etcd/ca"));
    for (_, file, _) in LEAVES {
        assert_eq!(ours(file), theirs(file), "a sound leaf is kept");
    }
    let keysets = fs::read_dir(project.path("store/private")).unwrap();
    let keysets: Vec<_> = keysets.map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(keysets, ["etcd-ca"]);

    project.pki("apply --renew").ok();
    copy_tree(&project.path(NODE), &node.pki());
    for (url, file) in [
        (&member.client_url, "etcd/server"),
        (&member.peer_url, "etcd/peer"),
    ] {
        assert_ne!(ours(file), theirs(file));
        assert_eq!(look(url, None).chain(), ours(file));
    }
    etcd.assert_writes(&member.client_url, &old.api_server());
    etcd.assert_writes(&member.client_url, &node.api_server());

    // kubeadm's CA lacks cRLSign, and etcd takes its CRL all the same.
    let crl = node.pki().join("etcd/ca.crl");
    cluster["cp-1"]
        .flags
        .push(format!("--client-crl-file={}", crl.display()));
    cluster.restart("cp-1", &old.api_server());
    project.pki("revoke cp-1/apiserver-etcd-client").ok();
    copy_tree(&project.path(NODE), &node.pki());
    let member = &cluster["cp-1"];
    assert_refuses(member, &member.client_url, &old.api_server(), " revoked");
    etcd.assert_writes(&member.client_url, &node.api_server());
}
