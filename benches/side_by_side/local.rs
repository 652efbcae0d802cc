//! The rows that need no server.

use std::hint::black_box;
use std::path::Path;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair};
use etcd_pki::{
    ApplyOptions, Engine, Inputs, KeyAlgorithm, KeyEncoding, Keyset, MemoryStore, Pki, Request,
    Revocation, Rotation, Secret, Spec, Survey,
};
use rayon::prelude::*;
use time::OffsetDateTime;

use crate::support::{AgeKey, kubeadm_config, run_with_input};
use crate::{
    baseline, folder, installed, medians, needed, project, row, seconds, shown, spec, with_memory,
};

pub(crate) fn apply() {
    let Some(baseline) = baseline() else { return };
    // Deleting files slows the file system down for a while, so that waits until the end.
    let mut kept = Vec::new();
    let times = medians(15, || {
        let (ours, theirs) = (project(1000), folder());
        let times = [
            seconds(|| ours.pki("apply").ok()),
            seconds(|| theirs.run(&baseline, "issue 1000 out").ok()),
        ];
        kept.extend([ours, theirs]);
        times
    });
    row("`apply`, 1,000 leaves", "`baseline issue`", times);
}

pub(crate) fn issue() {
    let Some(baseline) = baseline() else { return };
    let spec = Spec::parse(spec(10_000, KeyAlgorithm::EcdsaP256)).unwrap();
    let [command, library, theirs] = medians(7, || {
        let (project, mut pki) = (project(10_000), None);
        [
            seconds(|| project.pki("apply --no-outputs").ok()),
            seconds(|| pki = Some(Pki::issue(&spec, [], OffsetDateTime::now_utc()).unwrap())),
            seconds(|| project.run(&baseline, "memory 10000").ok()),
        ]
    });
    row(
        "`apply --no-outputs`, 10,000 leaves",
        "`baseline memory`",
        [command, theirs],
    );
    row(
        "`Pki::issue`, 10,000 leaves",
        "`baseline memory`",
        [library, theirs],
    );
}

pub(crate) fn encrypted() {
    let (key, plain, encrypted) = (AgeKey::generate().unwrap(), project(1000), project(1000));
    encrypted.write("pki.yaml", encrypted.read("pki.yaml") + &key.spec_line());
    let identity = format!("--identity {}", key.file().display());
    plain.pki("apply").ok();
    encrypted.pki(&format!("apply {identity}")).ok();
    for command in ["apply", "status"] {
        let times = medians(15, || {
            [
                seconds(|| encrypted.pki(&format!("{command} {identity}")).ok()),
                seconds(|| plain.pki(command).ok()),
            ]
        });
        row(
            &format!("`{command}` with nothing to do, 1,000 encrypted leaves"),
            "a plain store",
            times,
        );
    }
}

/// A copy of a node: etcd's files among the first 43,000 small files of this machine's `/usr`.
pub(crate) fn tree() {
    let (node, source) = (folder(), project(1));
    let files = walkdir::WalkDir::new("/usr")
        .sort_by_file_name()
        .into_iter()
        .flatten();
    let files = files.filter(|file| {
        file.file_type().is_file() && file.metadata().is_ok_and(|each| each.len() < 1 << 16)
    });
    let mut count = 0;
    for file in files.take(43_000) {
        count += std::fs::read(file.path())
            .map(|bytes| node.write(file.path().strip_prefix("/").unwrap(), bytes))
            .iter()
            .count();
    }
    source.pki("apply").ok();
    crate::support::copy_tree(&source.path("out/members/a"), &node.path("etc/etcd/pki"));
    let grep = installed("grep");
    let times = medians(7, || {
        [
            seconds(|| node.pki("verify .").says("peer.crt")),
            seconds(|| node.run(&grep, "-rl 'BEGIN CERTIFICATE' .").ok()),
        ]
    });
    row(
        &format!("`verify`, a tree of {count} files"),
        "`grep -rl`",
        times,
    );
}

pub(crate) fn verify() {
    let (folder, now) = (folder(), OffsetDateTime::now_utc());
    let ca = Keyset::generate("ca", KeyAlgorithm::EcdsaP256, now).unwrap();
    folder.write("ca.crt", ca.trust_bundle().to_pem());
    let issue = |n| {
        let leaf = ca.issue(&Request::client(&format!("c{n}")), now).unwrap();
        folder.write(format!("c{n}.crt"), leaf.chain_pem());
        format!(" c{n}.crt")
    };
    let files: String = (0..1000).map(issue).collect();
    let beside = |title: &str, other: &Path, arguments: &str| {
        let times = medians(15, || {
            [
                seconds(|| folder.pki("verify .").ok()),
                seconds(|| folder.run(other, arguments).ok()),
            ]
        });
        row("`verify`, 1,000 certificates", title, times);
    };
    if let Some(baseline) = baseline() {
        beside("`baseline verify`", &baseline, "verify .");
    }
    beside(
        "`openssl verify`",
        &installed("openssl"),
        &format!("verify -no-CApath -no-CAstore -CAfile ca.crt{files}"),
    );
}

pub(crate) fn leaf() {
    let now = OffsetDateTime::now_utc();
    let ca = Keyset::generate("ca", KeyAlgorithm::EcdsaP256, now).unwrap();
    let request = Request::client("app");
    let (signer, random) = (EcdsaKeyPair::generate(&P256).unwrap(), SystemRandom::new());
    let each = |work: &dyn Fn()| seconds(|| (0..5000).for_each(|_| work())) / 5000.0;
    let issue = || drop(black_box(ca.issue(&request, now).unwrap()));
    let primitives = || {
        black_box(EcdsaKeyPair::generate(&P256).unwrap());
        black_box(signer.sign(&random, &[0; 350]).unwrap());
    };
    row(
        "`Keyset::issue`, one leaf",
        "its key and signature alone",
        medians(5, || [each(&issue), each(&primitives)]),
    );
}

pub(crate) fn many() {
    let tenants = folder();
    for n in 0..200 {
        let members = "members: [{name: a}, {name: b}, {name: c}]\nclients: [{name: app}]";
        tenants.write(
            format!("t{n}/pki.yaml"),
            format!("version: 1\nlayout: etcd\nname: t{n}\n{members}\n"),
        );
    }
    tenants.pki("apply --all .").ok();
    let one_by_one =
        || (0..200).for_each(|n| drop(tenants.pki(&format!("status --spec t{n}/pki.yaml")).ok()));
    let times = medians(5, || {
        [
            seconds(|| tenants.pki("status --all .").ok()),
            seconds(one_by_one),
        ]
    });
    row("`status --all`, 200 clusters", "`status` on each", times);
}

pub(crate) fn dump() {
    let (folder, now) = (folder(), OffsetDateTime::now_utc());
    let ca = Keyset::generate("etcd-ca", KeyAlgorithm::Rsa2048, now).unwrap();
    let trust = ca.trust_bundle();
    // Finding 10,000 RSA keys would take minutes. Each certificate and key file still differs.
    let keys: Vec<_> = (0..20)
        .into_par_iter()
        .map(|_| ca.issue(&Request::client("app"), now).unwrap())
        .collect();
    let item = |n: usize| {
        let (name, key) = (format!("c{n}"), keys[n % keys.len()].private_key());
        let chain = ca.sign(&Request::client(&name), key.public_key(), now);
        let key = key.expose_pem(KeyEncoding::Traditional) + &format!("# {n}\n");
        let secret = Secret::trust(&name, &trust)
            .and_then(|secret| secret.with_entry("tls.crt", chain.unwrap()[0].to_pem()))
            .and_then(|secret| secret.with_entry("tls.key", key))
            .unwrap();
        let applied = serde_json::json!(secret).to_string();
        let secret =
            secret.with_annotation("kubectl.kubernetes.io/last-applied-configuration", &applied);
        format!(
            "- {}\n",
            secret.unwrap().to_yaml().trim_end().replace('\n', "\n  ")
        )
    };
    let items: String = (0..10_000).into_par_iter().map(item).collect();
    folder.write(
        "dump.yaml",
        format!("apiVersion: v1\nitems:\n{items}kind: List\n"),
    );
    let [time, peak] = medians(3, || with_memory(&folder, &[], "verify dump.yaml").into());
    let size = items.len() / 1_000_000;
    println!(
        "| `verify`, a dump of 10,000 RSA Secrets ({size} MB) | {}, {peak:.0} MB | | | |",
        shown(time)
    );
}

pub(crate) fn cfssl() {
    let (cfssl, cfssljson) = (needed("cfssl"), needed("cfssljson"));
    for (count, algorithm, key) in [
        (
            100,
            KeyAlgorithm::EcdsaP256,
            r#"{"algo": "ecdsa", "size": 256}"#,
        ),
        (
            20,
            KeyAlgorithm::Rsa2048,
            r#"{"algo": "rsa", "size": 2048}"#,
        ),
    ] {
        let times = medians(3, || {
            let (ours, theirs) = (folder(), folder());
            let make = |name: &str, arguments: &str| {
                let mut gencert = theirs.command(&cfssl);
                gencert.arg("gencert").args(arguments.split(' ')).arg("-");
                let made =
                    run_with_input(&mut gencert, format!(r#"{{"CN": "{name}", "key": {key}}}"#));
                run_with_input(
                    theirs.command(&cfssljson).args(["-bare", name]),
                    made.ok().stdout,
                )
                .ok();
            };
            // Both sides have their CA before the clock starts.
            make("ca", "-initca");
            ours.write("pki.yaml", spec(0, algorithm));
            ours.pki("apply").ok();
            ours.write("pki.yaml", spec(count, algorithm));
            [
                seconds(|| ours.pki("apply").ok()),
                seconds(|| {
                    (0..count).for_each(|n| make(&format!("c{n}"), "-ca ca.pem -ca-key ca-key.pem"))
                }),
            ]
        });
        row(
            &format!("`apply`, {count} {algorithm} leaves"),
            "cfssl",
            times,
        );
    }
}

pub(crate) fn kubeadm() {
    let kubeadm = needed("kubeadm");
    // The time to find five RSA keys varies widely.
    let times = medians(15, || {
        let (project, node) = (folder(), folder());
        project.write(
            "pki.yaml",
            "{version: 1, layout: kubeadm, name: b, members: [{name: cp-1, hosts: [192.0.2.10]}]}",
        );
        node.write("kubeadm.yaml", kubeadm_config(node.root()));
        let phases = "etcd-ca etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client"
            .split(' ');
        let phase = |phase| {
            drop(
                node.run(
                    &kubeadm,
                    &format!("init phase certs {phase} --config kubeadm.yaml"),
                )
                .ok(),
            )
        };
        [
            seconds(|| project.pki("apply").ok()),
            seconds(|| phases.for_each(phase)),
        ]
    });
    row(
        "`apply`, one kubeadm node",
        "kubeadm's five etcd phases",
        times,
    );
}

/// The main calls, on a store in memory.
pub(crate) fn library() {
    let now = OffsetDateTime::now_utc();
    let columns = [10, 1000, 10_000].map(|count| {
        let text = spec(count, KeyAlgorithm::EcdsaP256);
        medians(3, || {
            let engine = Engine::new(&Spec::parse(&text).unwrap(), MemoryStore::new()).unwrap();
            let (options, mut outcome) = (ApplyOptions::default(), None);
            let first = seconds(|| outcome = Some(engine.apply(&options, now).unwrap()));
            let survey = || {
                let mut inputs = Inputs::new();
                for output in outcome.iter().flat_map(|outcome| outcome.outputs()) {
                    inputs
                        .add_bytes(output.path(), output.expose_contents())
                        .unwrap();
                }
                assert!(Survey::new(now).check(&inputs).is_ok());
            };
            [
                seconds(|| Spec::parse(&text).unwrap()),
                first,
                seconds(|| engine.apply(&options, now).unwrap()),
                seconds(|| engine.status(now).unwrap()),
                seconds(|| engine.revoke(&Revocation::new("clients/c0"), now).unwrap()),
                seconds(|| engine.rotate(&Rotation::stage(), now).unwrap()),
                seconds(survey),
            ]
        })
    });
    println!("\n| Call | 10 leaves | 1,000 | 10,000 |\n|---|---|---|---|");
    let calls = [
        "`Spec::parse`",
        "`Engine::apply`",
        "The same, with nothing to do",
        "`status`",
        "`revoke`",
        "`rotate`, a stage",
        "`Survey::check` of the outputs",
    ];
    for (at, call) in calls.iter().enumerate() {
        println!(
            "| {call} | {} |",
            columns.map(|times| shown(times[at])).join(" | ")
        );
    }
}
