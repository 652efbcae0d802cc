//! Each installer's cluster is adopted with its CAs and keys, and runs on the renewed outputs.

use std::fs;

use etcd_pki::{
    Action, ApplyOptions, Certificate, Derivation, Engine, ImportOptions, KeyAlgorithm,
    KeyEncoding, Keyset, MemoryStore, Plan, PrivateKey, Project, Reason, Request, Secret, Severity,
    Spec,
};

use crate::installers::{self, Installation, NOW, Place};
use crate::support::{Folder, snapshot};

macro_rules! installers {
    ($($name:ident: $layout:literal,)*) => {$(
        #[test]
        fn $name() {
            adopt(&installers::$name(), $layout);
        }
    )*};
}

installers! {
    kubeadm: "kubeadm",
    kops: "kops",
    k3s: "etcd",
    rke2: "etcd",
    rke: "etcd",
    kubespray: "etcd",
    talos: "etcd",
    openshift: "etcd",
    cluster_api: "kubeadm",
    bitnami: "etcd",
    debian: "etcd",
    hard_way: "etcd",
    karmada_operator: "karmada",
    karmadactl: "etcd",
    karmada_helm: "etcd",
}

fn adopt(installation: &Installation, layout: &str) {
    let roots = || {
        installation
            .roots
            .iter()
            .map(|root| installation.folder.path(root))
    };
    let mut inputs = installation.inputs();
    let (spec, notices) = roots()
        .fold(Derivation::default(), Derivation::root)
        .spec_for(&inputs)
        .unwrap();
    // Shown if the test fails.
    println!("{}", spec.to_yaml());
    notices.iter().for_each(|notice| println!("{notice}"));
    assert_eq!(spec.layout().to_string(), layout);
    let is_warned = notices
        .iter()
        .any(|notice| notice.code() == "installer-reissues");
    assert!(is_warned || !installation.reissues_leaves, "{notices:?}");

    // Where the installer keeps no CA key, its user brings it.
    for authority in installation
        .authorities
        .iter()
        .filter(|each| each.key.is_none())
    {
        inputs
            .add_bytes("vault/ca.key", authority.ca.pair.key.clone())
            .unwrap();
    }
    let folder = Folder::new();
    Project::init(folder.path("pki.yaml"), &spec).unwrap();
    let project = Project::open(folder.path("pki.yaml")).unwrap();
    inputs.follow_settings(roots()).unwrap();
    println!(
        "{}",
        project
            .import(&inputs, &ImportOptions::default(), NOW)
            .unwrap()
    );
    let plan = project
        .apply(&ApplyOptions::default().renew_all(true), NOW)
        .unwrap();
    assert_keeps_cas_and_keys(&plan);
    assert_eq!(
        project.plan(&ApplyOptions::default(), NOW).unwrap().steps(),
        []
    );

    let cas = || {
        Vec::from_iter(
            installation
                .authorities
                .iter()
                .map(|each| certificates(installation, &each.certificate)),
        )
    };
    let pairs = || {
        let leaves = installation.leaves.iter();
        // etcd-manager writes these itself, below a folder whose name it makes up.
        let leaves = leaves.filter(
            |leaf| !matches!(&leaf.certificate, Place::File(path) if path.starts_with("node/mnt")),
        );
        Vec::from_iter(leaves.map(|leaf| (leaf.certificate.clone(), leaf.key.clone())))
    };
    let read = |(certificate, key): &(Place, Place)| {
        let key = PrivateKey::parse(installation.read(key).as_bytes()).unwrap();
        (
            certificates(installation, certificate).remove(0),
            key.public_key().clone(),
        )
    };
    let (old_cas, old_pairs) = (cas(), Vec::from_iter(pairs().iter().map(read)));
    let member = spec.members().next().unwrap().0;
    deploy(installation, &folder, member.as_str(), &pairs());

    assert_eq!(cas(), old_cas);
    for ((old, old_key), (new, new_key)) in old_pairs.iter().zip(pairs().iter().map(read)) {
        assert_ne!(new, *old);
        assert_eq!(
            (&new_key, new.public_key(), new.issuer()),
            (old_key, old_key, old.issuer())
        );
        assert_eq!(new.subject().common_name(), old.subject().common_name());
        assert_eq!(new.subject().organizations(), old.subject().organizations());
        assert!(
            old.hosts().iter().all(|host| new.hosts().contains(host)),
            "{}",
            new.subject()
        );
    }
    let report = installation.verify();
    assert!(
        report
            .findings()
            .iter()
            .all(|each| each.severity() != Severity::Error),
        "{report}"
    );
}

/// Only a leaf of which the installation has no copy, such as another node's, may get a new key.
fn assert_keeps_cas_and_keys(plan: &Plan) {
    let steps = || plan.steps().iter();
    assert!(
        steps().all(|step| step.action() != Action::CreateCa),
        "{plan}"
    );
    let mut issued = steps().filter(|step| step.action() == Action::Issue);
    assert!(
        issued.all(|step| step.reasons() == [Reason::Missing]),
        "{plan}"
    );
}

/// Empties each pair's files, so that only the outputs can fill them, and puts the outputs in place.
fn deploy(installation: &Installation, project: &Folder, member: &str, pairs: &[(Place, Place)]) {
    for (certificate, key) in pairs {
        for place in [certificate, key] {
            installation.replace(place, "");
        }
    }
    let of_node = project.path("out/nodes").join(member);
    // A rename keeps the owner and the mode.
    for path in snapshot(&of_node).into_keys() {
        let target = installation.folder.path("node").join(&path);
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::rename(of_node.join(&path), target).unwrap();
    }

    // As `kubectl apply` does, a Secret keeps the keys that the output lacks.
    for (file, bytes) in snapshot(&project.path("out/secrets")) {
        let secret = Secret::parse(bytes).unwrap();
        let file = format!("{}/{}", secret.namespace().unwrap(), file.display());
        let Ok(present) = fs::read(installation.folder.path(&file)) else {
            continue;
        };
        let present = Secret::parse(present).unwrap();
        assert_eq!(secret.secret_type(), present.secret_type());
        for (key, value) in secret
            .expose_data()
            .filter(|(key, _)| present.expose_entry(key).is_some())
        {
            let place = Place::Entry {
                file: file.clone(),
                key: key.to_owned(),
            };
            installation.replace(&place, str::from_utf8(value).unwrap());
        }
    }
}

fn certificates(installation: &Installation, place: &Place) -> Vec<Certificate> {
    let text = installation.read(place);
    Certificate::parse_all(text.as_bytes()).unwrap_or_else(|error| panic!("{place:?}: {error}"))
}

#[test]
fn a_leaf_named_after_an_address_is_that_members() {
    let installation = installers::rke();
    let mut inputs = etcd_pki::Inputs::new();
    inputs
        .add_path(installation.folder.path("node/etc/kubernetes/ssl"))
        .unwrap();
    let (derived, _) = Derivation::default().spec_for(&inputs).unwrap();
    let written = Spec::parse(
        "{version: 1, layout: etcd, name: rke, etcd: {server: peer}, members: [
          {name: c, hosts: 192.0.2.12}, {name: a, hosts: 192.0.2.10}, {name: b, hosts: 192.0.2.11}]}",
    );
    for (spec, members) in [
        (derived, ["192.0.2.10", "192.0.2.11", "192.0.2.12"]),
        (written.unwrap(), ["a", "b", "c"]),
    ] {
        let engine = Engine::new(&spec, MemoryStore::new()).unwrap();
        let outcome = engine
            .import(&inputs, &ImportOptions::default(), NOW)
            .unwrap();
        let mut taken = crate::steps(outcome.plan()).split_off(1);
        taken.sort();
        assert_eq!(taken.len(), 3);
        for ((step, member), number) in taken.iter().zip(members).zip(10..) {
            assert!(
                step.starts_with(&format!("import {member}/peer: ")),
                "{step}"
            );
            assert!(
                step.ends_with(&format!("/kube-etcd-192-0-2-{number}.pem")),
                "{step}"
            );
        }
    }
}

#[test]
fn loose_files_give_each_member_once_and_no_other_program() {
    let [own, web] = ["etcd-ca", "web-ca"]
        .map(|name| Keyset::generate(name, KeyAlgorithm::EcdsaP256, NOW).unwrap());
    let mut inputs = etcd_pki::Inputs::new();
    for (path, ca, name, hosts) in [
        ("etcd/m1.example-peer", &own, "m1", "m1.example 192.0.2.1"),
        ("etcd/m2.example-peer", &own, "m2", "m2.example 192.0.2.2"),
        ("etcd/nginx/server", &web, "www", "www.example"),
        ("grafana/grafana", &own, "grafana", "grafana.example"),
        ("bgp/peer-router", &web, "router", "192.0.2.9"),
    ] {
        let hosts = hosts.split(' ').map(|host| host.parse().unwrap());
        let leaf = ca.issue(&Request::peer(name).hosts(hosts), NOW).unwrap();
        let key = leaf.private_key().expose_pem(KeyEncoding::Traditional);
        inputs
            .add_bytes(&format!("{path}.crt"), leaf.chain_pem())
            .unwrap();
        inputs.add_bytes(&format!("{path}.key"), key).unwrap();
    }
    let (spec, _) = Derivation::default().spec_for(&inputs).unwrap();
    let members = spec
        .members()
        .map(|(name, hosts)| (name.as_str(), hosts.len()));
    assert_eq!(Vec::from_iter(members), [("m1", 2), ("m2", 2)]);
}
