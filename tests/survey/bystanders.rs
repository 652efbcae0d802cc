//! No false alarm from what else lies in the folders, and no silent pass.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::parts::FileNote;
use etcd_pki::{Code, Report};
use rcgen::ExtendedKeyUsagePurpose::ClientAuth;

use crate::fixture::*;
use crate::node::*;

#[track_caller]
fn assert_passed_over(report: &Report, file: &str, reason: &str) {
    let is_it =
        |each: &FileNote| each.file.as_str().contains(file) && each.note.as_str().contains(reason);
    assert!(report.passed_over().iter().any(is_it), "{report}");
    assert_says(report, reason);
}

#[test]
fn stale_certificates_are_passed_over_and_named() {
    let earlier = LaxCa::new("etcd-ca", -1);
    let cases = [
        ("pki.bak/server", "kept aside"),
        ("pki-old/server", "kept aside"),
        ("pki-1800000000/server", "kept aside"),
        ("tmp/backup-2027-01-30/server", "kept aside"),
        ("pki/old/server", "takes its place"),
        ("backup/server", "takes its place"),
        ("pki/server-expired", "takes its place"),
        ("pki/server-2026", "takes its place"),
    ];
    for (stem, reason) in cases {
        let node = Node::running();
        let (certificate, key) = earlier.sign("server", &[COVERED], &[]);
        node.write(&format!("{stem}.crt"), certificate);
        write_private(&node.folder, &format!("{stem}.key"), key);
        let report = node.survey();
        assert_findings(&report, &[]);
        assert_passed_over(&report, stem.trim_end_matches("/server"), reason);
        // What the user names is judged.
        assert!(!survey(&node.folder, &["pki/ca.crt", &format!("{stem}.crt")]).is_ok());
    }
}

#[test]
fn a_client_that_takes_backups_is_no_backup() {
    for stem in [
        "backup/tls",
        "pki/backup",
        "pki-backup/tls",
        "clients/old/tls",
    ] {
        let node = Node::running();
        node.write_pair(stem, &LaxCa::new("etcd-ca", 500), &[], &[ClientAuth]);
        let file = format!("{stem}.crt");
        assert_findings(&node.survey(), &[(Error, Code::IssuerKeyDiffers, &file)]);
    }
}

#[test]
fn stale_settings_are_passed_over_and_named() {
    let stale = url_variables(UNCOVERED) + TLS_VARIABLES;
    let cases = [
        ("etc/etcd/etcd.conf", &*stale, "starts etcd without it"),
        ("etc/etcd/etcd.conf.rpmsave", &stale, "kept aside"),
        ("etc/etcd/etcd.conf.j2", "ETCD_NAME={{ name }}", "template"),
        (
            "etc/systemd/system/etcd-old.service",
            "[Service]\nExecStart=etcd --cert-file=/gone",
            "takes its place",
        ),
        (
            "root/snapshot.sh",
            "etcdctl --cert=/gone --key=/gone snapshot save a",
            "no settings",
        ),
        ("README.md", "etcd --cert-file=/example", "no settings"),
    ];
    for (path, text, reason) in cases {
        let report = Node::running().write(path, text).survey();
        assert_findings(&report, &[]);
        assert_passed_over(&report, path, reason);
    }
}

#[test]
fn another_programs_files_give_no_error() {
    let (node, public) = (Node::running(), LaxCa::new("public", -1));
    let (certificate, key) = public.sign("www", &["www.example"], &[]);
    let data = serde_json::json!({"tls.crt": base64(&certificate), "tls.key": base64(&key)});
    node.write("etc/nginx/ssl/ca.crt", &public.pem)
        .write("etc/nginx/ssl/server.crt", &certificate)
        .write(
            "tls/dynamic-cert.json",
            serde_json::json!({"type": "kubernetes.io/tls", "data": data}).to_string(),
        )
        .write(
            "demo-sa.yaml",
            secret("demo-sa", &[("tls.crt", "not a certificate")]),
        )
        .write(
            "chart/secret.yaml",
            "kind: Secret\ndata: {{ .Values.data }}\n  a: b",
        );
    let report = node.survey();
    let expected = [
        (Warning, Code::Expired, "nginx/ssl/ca.crt"),
        (Warning, Code::NotPem, "demo-sa.yaml#tls.crt"),
    ];
    assert_findings(&report, &expected);
    assert_says(&report, "nothing ties this file to etcd");
    assert!(!survey(&node.folder, &["etc/nginx"]).is_ok());
}

#[test]
fn a_leaf_may_end_a_moment_after_its_ca() {
    let judge = |ca_days| {
        let ca = LaxCa::new("ca", ca_days);
        survey_bytes(&[
            ("ca.crt", &ca.pem),
            ("a.crt", &ca.sign("a", &[], &[ClientAuth]).0),
        ])
    };
    assert_findings(&judge(99), &[]);
    assert_findings(&judge(98), &[(Warning, Code::OutlivesIssuer, "a.crt")]);
}

#[test]
fn settings_in_an_unknown_form_never_pass_in_silence() {
    let node = Node::new();
    node.write("store.toml", "[etcd]\ncert_file = \"/pki/server.crt\"\n");
    let report = node.survey();
    assert_findings(&report, &[(Warning, Code::CannotJudge, "store.toml")]);
    assert_passed_over(&report, "store.toml", "in a form that is not known");
    assert_findings(
        &survey(&node.folder, &["store.toml", "pki"]),
        &[(Error, Code::CannotJudge, "store.toml")],
    );
}

#[test]
fn a_certificate_and_its_key_in_each_others_place_are_an_error() {
    let ca = LaxCa::new("ca", 500);
    let (certificate, key) = ca.sign("calico", &[], &[ClientAuth]);
    for [for_certificate, for_key] in [["etcd-cert", "etcd-key"], ["client.pem", "client-key.pem"]]
    {
        let values = [
            ("etcd-ca", &*ca.pem),
            (for_certificate, &key),
            (for_key, &certificate),
        ];
        for report in [
            survey_bytes(&values),
            survey_bytes(&[("s.yaml", &secret("s", &values))]),
        ] {
            assert_findings(&report, &[(Error, Code::ForeignBlock, for_certificate)]);
        }
    }
}

#[test]
fn the_systems_own_cas_are_passed_over() {
    let node = Node::running();
    let report = node
        .write("etc/ssl/certs/Public.pem", LaxCa::new("public", -1).pem)
        .survey();
    assert_findings(&report, &[]);
    assert_passed_over(&report, "Public.pem", "the system's own");
    assert!(report.expires() > Some(NOW));
}

#[test]
fn source_code_that_quotes_the_first_line_of_a_block_is_passed_over() {
    let node = Node::new();
    node.write(
        "opt/tool.py",
        "START = '''\n-----BEGIN CERTIFICATE-----\n...\n'''\n",
    );
    let report = node.survey();
    assert_findings(&report, &[]);
    assert_says(&report, "tool.py");
}
