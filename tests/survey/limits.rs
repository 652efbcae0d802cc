//! Inputs that are very large, or past a limit.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::{Code, Inputs, Report, Request, Survey};

use crate::fixture::*;
use crate::node::*;

fn survey_owned(files: Vec<(String, Vec<u8>)>) -> Report {
    let mut inputs = Inputs::new();
    for (name, bytes) in files {
        inputs.add_bytes(&name, bytes).unwrap();
    }
    Survey::new(NOW).check(&inputs)
}

#[test]
fn a_file_with_too_many_certificates_is_not_ok() {
    let pem = ca("peers").trust_bundle().to_pem().repeat(20_001);
    let report = survey_bytes(&[("many.pem", &pem)]);
    assert_findings(&report, &[(Error, Code::CannotJudge, "many.pem")]);
    assert_eq!(
        report.findings()[0].message(),
        "it holds more than the limit of 20000 certificates, and the rest were not judged"
    );
}

#[test]
fn one_member_past_the_limit_is_not_ok() {
    let ca = ca("peers");
    let members = |count: usize| {
        let files = (1..=count).flat_map(|n| {
            let leaf = issue(&ca, Request::peer("a"), &[&format!("192.0.2.{n}")]);
            [
                (format!("node{n:02}/ca.crt"), ca.trust_bundle().to_pem()),
                (format!("node{n:02}/peer.crt"), leaf.chain_pem()),
            ]
        });
        survey_owned(files.map(|(name, pem)| (name, pem.into())).collect())
    };
    assert_findings(&members(32), &[]);

    let report = members(33);
    assert_findings(&report, &[(Error, Code::CannotJudge, "node33/peer.crt")]);
    assert!(report.findings()[0].message().starts_with(
        "these 33 members were not compared with each other, since the limit for one cluster is 32"
    ));
}

#[test]
fn a_crl_past_the_limit_is_not_passed_over_in_silence() {
    let ca = LaxCa::new("clients", 1000);
    let (leaf, _) = ca.sign("app", &[], &[rcgen::ExtendedKeyUsagePurpose::ClientAuth]);
    let with_crls = |count: usize| {
        // Each has another signature, and only the last lists the leaf.
        let crl = |n| ca.crl((n == count).then_some(&*leaf));
        let mut files: Vec<_> = (1..=count).map(|n| (format!("{n}.crl"), crl(n))).collect();
        files.push(("ca.crt".into(), ca.pem.clone().into()));
        files.push(("app.crt".into(), leaf.clone().into()));
        survey_owned(files)
    };
    assert_findings(&with_crls(32), &[(Error, Code::Revoked, "app.crt")]);
    assert_findings(&with_crls(33), &[(Error, Code::CannotJudge, "33.crl")]);
}

#[test]
fn each_leaf_finds_its_own_among_many_cas_of_one_name() {
    let cas: Vec<_> = (0..150).map(|_| ca("namesake")).collect();
    let trusted = cas[1..].iter().map(|ca| ca.trust_bundle().to_pem());
    let mut files = vec![("ca.crt".to_owned(), String::from_iter(trusted).into())];
    for (n, ca) in cas.iter().enumerate() {
        let leaf = issue(ca, Request::client("app"), &[]);
        files.push((format!("app{n}.crt"), leaf.chain_pem().into()));
    }
    let report = survey_owned(files);
    assert_findings(&report, &[(Error, Code::TooManyIssuers, "app0.crt")]);
    assert_eq!(roles(&report).len(), 150);
}

/// A list as kubectl prints it, with enough in its annotations to be read piece by piece.
fn dump(secrets: &[String]) -> String {
    let filler = "é".repeat(600_000 / secrets.len());
    let item = |secret: &String| {
        let annotations = format!("metadata:\n  annotations:\n    filler: {filler}\n");
        let lines = secret.replace("metadata:\n", &annotations);
        format!("- {}\n", lines.trim_end().replace('\n', "\n  "))
    };
    let items: String = secrets.iter().map(item).collect();
    format!("apiVersion: v1\nitems:\n{items}kind: List\n")
}

#[test]
fn a_large_dump_is_judged_as_its_secrets_are() {
    let (ours, other) = (ca("etcd-ca"), ca("etcd-other"));
    let secrets = [("good", &ours), ("bad", &other), ("fine", &ours)].map(|(name, issuer)| {
        let leaf = issue(issuer, Request::client(name), &[]);
        let (trust, chain) = (ours.trust_bundle().to_pem(), leaf.chain_pem());
        let key = key_pem(&leaf);
        let values = [("ca.crt", &*trust), ("tls.crt", &chain), ("tls.key", &key)];
        secret(name, &values)
    });
    let small = survey_bytes(&[("all.yaml", &secrets.join("---\n"))]);
    assert_findings(&small, &[(Error, Code::UnknownIssuer, "bad/tls.crt")]);

    let large = dump(&secrets);
    for text in [format!("\u{feff}{large}"), large.clone()] {
        assert_eq!(json(&survey_bytes(&[("all.yaml", &text)])), json(&small));
    }

    let damaged = large.replacen("tls.key: ", "tls.key: !x %", 1);
    let error = Inputs::new().add_bytes("all.yaml", damaged).unwrap_err();
    assert!(error.to_string().contains("line 12: "), "{error}");
}

/// Asserts that the report's only error says that something lay past a limit in `file`.
#[track_caller]
fn assert_past_limit(report: &Report, file: &str, text: &str) {
    let findings = report.findings().iter();
    let errors: Vec<_> = findings.filter(|each| each.severity() == Error).collect();
    let [error] = errors[..] else {
        panic!("expected one error:\n{report}");
    };
    assert_eq!(error.code(), Code::CannotJudge, "{report}");
    assert!(
        error.file().ends_with(file) && error.message().contains(text),
        "{report}"
    );
}

/// `V0=x`, and then variables that each double the last, up to `V{count}`.
fn doubling(count: usize) -> String {
    let lines = (0..count).map(|n| format!("V{}=$V{n}$V{n}\n", n + 1));
    format!("V0=x\n{}", String::from_iter(lines))
}

#[test]
fn a_command_past_a_limit_is_not_ok() {
    let start = format!("etcd {TLS_FLAGS} {}", url_flags(UNCOVERED));
    let scripts = [
        (
            // Each line is a shell and its script.
            "sh -c true\n".repeat(128),
            "line 129: the commands go on past the limit of 256",
        ),
        (
            format!("sudo {}", "1 ".repeat(128)),
            "line 2: a wrapper's arguments go on past the limit of 128",
        ),
    ];
    for (before, text) in scripts {
        let node = Node::new();
        node.write_unit("ExecStart=/bin/start")
            .write("bin/start", format!("#!/bin/sh\n{before}{start}"));
        assert_past_limit(&node.survey(), "bin/start", text);
    }

    // Assignments do not count.
    let assignments = String::from_iter((0..200).map(|n| format!("V{n}=1 ")));
    assert_read(&[(
        UNIT,
        &format!("[Service]\nExecStart=env {assignments} etcd TLS_FLAGS URL_FLAGS"),
    )]);
}

#[test]
fn a_script_past_the_limit_of_depth_is_not_ok() {
    let through = |count: usize| {
        let node = Node::new();
        node.write_unit("ExecStart=/bin/1");
        for n in 1..count {
            node.write(&format!("bin/{n}"), format!("#!/bin/sh\n/bin/{}", n + 1));
        }
        let start = format!("#!/bin/sh\netcd {TLS_FLAGS} {}", url_flags(COVERED));
        node.write(&format!("bin/{count}"), start).survey_of(UNIT)
    };
    assert_findings(&through(4), &[]);
    assert_past_limit(&through(5), "bin/5", "past the limit of 4 levels");
}

#[test]
fn a_long_script_that_nothing_runs_is_only_passed_over() {
    let node = Node::running();
    node.write("root/repair.sh", "etcdctl endpoint health\n".repeat(300));
    let report = node.survey();
    assert_findings(&report, &[]);
    let passed_over = &report.passed_over()[0];
    assert!(
        passed_over.note.as_str().starts_with("too long"),
        "{report}"
    );
}

#[test]
fn variables_that_expand_past_the_limit_are_not_ok() {
    let large = "x".repeat(600_000);
    let cases = [
        vec![
            (
                "bin/start",
                format!("#!/bin/sh\n{}etcd --name=$V21 {TLS_FLAGS}", doubling(21)),
            ),
            (UNIT, "[Service]\nExecStart=/bin/start".to_owned()),
        ],
        vec![(
            UNIT,
            format!(
                "[Service]\nEnvironment=V={large}\nExecStart=etcd --name={} {TLS_FLAGS}",
                "${V}".repeat(99)
            ),
        )],
        vec![
            ("compose.yml", "services: {a: {image: etcd}}".to_owned()),
            (".env", doubling(21)),
        ],
    ];
    for files in cases {
        let node = Node::new();
        for (path, text) in &files {
            node.write(path, text);
        }
        assert_past_limit(&node.survey(), files[0].0, "expand past the limit of 8 MiB");
    }
}

#[test]
fn a_compose_file_past_the_limit_of_depth_is_not_ok() {
    let node = Node::new();
    let extending = |count: usize| {
        let services = (0..count).map(|n| format!("  s{n}: {{extends: s{}}}\n", n + 1));
        let services = String::from_iter(services);
        node.write(
            "compose.yml",
            format!("services:\n{services}  s{count}: {{image: etcd}}"),
        )
        .survey()
    };
    assert_findings(&extending(8), &[]);
    assert_past_limit(
        &extending(9),
        "compose.yml",
        "lead to each other past the limit of 8",
    );

    let nesting = |count: usize| {
        let name = format!("{}a{}", "${A:-".repeat(count), "}".repeat(count));
        node.write(
            "compose.yml",
            format!("services: {{a: {{image: etcd, command: 'etcd --name={name}'}}}}"),
        )
        .survey()
    };
    assert_findings(&nesting(8), &[]);
    assert_past_limit(&nesting(9), "compose.yml", "nest past the limit of 8");
}

#[test]
fn long_lists_of_urls_hide_no_fault() {
    let node = Node::new();
    let urls = |before: &str, hosts: std::ops::Range<u8>| {
        Vec::from_iter(hosts.map(|n| format!("{before}http://127.0.0.{n}:2380"))).join(",")
    };
    let judge = |flags: String| {
        node.write_unit(&format!("ExecStart=etcd --name=a {flags}"))
            .survey()
    };

    let listening = |count: u8| judge(format!("--listen-peer-urls={}", urls("", 1..count + 1)));
    assert_findings(&listening(64), &[]);
    assert_past_limit(
        &listening(65),
        UNIT,
        "past the limit of 64 addresses on port 2380",
    );

    let advertising = |hosts| {
        let (own, listed) = (urls("", hosts), urls("a=", 1..100));
        judge(format!(
            "--initial-advertise-peer-urls={own} --initial-cluster={listed}"
        ))
    };
    assert_findings(&advertising(1..100), &[]);
    assert_findings(&advertising(2..101), &[(Error, Code::BadSetting, UNIT)]);
}

#[test]
fn a_large_script_or_configuration_file_is_read() {
    let padding = "# padding\n".repeat(110_000);
    assert_read(&[
        (UNIT, "[Service]\nExecStart=/bin/start"),
        (
            "bin/start",
            &format!("#!/bin/sh\n{padding}etcd TLS_FLAGS URL_FLAGS"),
        ),
    ]);
    let settings = "advertise-client-urls: https://HOST:2379
client-transport-security: {cert-file: /pki/server.crt, key-file: /pki/server.key}";
    assert_read(&[
        (
            UNIT,
            "[Service]\nExecStart=etcd --config-file=/etc/etcd.yml",
        ),
        ("etc/etcd.yml", &(padding + settings)),
    ]);
}

#[cfg(unix)]
#[test]
fn a_path_through_more_links_than_linux_follows_is_not_ok() {
    let node = Node::new();
    for n in 1..=41 {
        let target = if n == 1 {
            "ca.crt".to_owned()
        } else {
            format!("link{}", n - 1)
        };
        std::os::unix::fs::symlink(target, node.folder.path(format!("pki/link{n}"))).unwrap();
    }
    let trusting = |file: &str| {
        let flags = TLS_FLAGS.replace("ca.crt", file);
        node.write_unit(&format!("ExecStart=etcd {flags}"))
            .survey_of(UNIT)
    };
    assert_findings(&trusting("link40"), &[]);
    let report = trusting("link41");
    assert_findings(&report, &[(Error, Code::Unreadable, "link41")]);
    assert_says(&report, "more than 40 links");
}

#[test]
fn a_leaf_among_more_ca_files_than_are_tried_is_not_passed_in_silence() {
    let (ours, stranger) = (ca("etcd-ca"), ca("stranger").trust_bundle().to_pem());
    let leaf = issue(&ours, Request::peer("a"), &[COVERED]).chain_pem();
    let trust = ours.trust_bundle().to_pem();
    let names: Vec<_> = (0..33).map(|n| format!("{n}-ca.crt")).collect();
    let mut files: Vec<_> = names.iter().map(|name| (&**name, &*stranger)).collect();
    files.extend([("peer.crt", &*leaf)]);

    let in_secret = secret("etcd", &files);
    let report = survey_bytes(&[("a.yaml", &in_secret), ("other/ca.crt", &trust)]);
    assert_past_limit(
        &report,
        "peer.crt",
        "33 CA files lie beside it and the limit is 32",
    );

    files.push(("other/ca.crt", &trust));
    assert_findings(
        &survey_bytes(&files),
        &[(Warning, Code::CannotJudge, "peer.crt")],
    );

    // The file that is named for the peer port counts, wherever it comes among them.
    files.push(("peer-ca.crt", &stranger));
    assert_findings(
        &survey_bytes(&files),
        &[(Error, Code::UnknownIssuer, "peer-ca.crt")],
    );
}
