//! Certificates that cert-manager has yet to issue.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::{Code, Report, Severity};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

use crate::fixture::*;

const ISSUERS: &str = "\
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: bootstrap}, spec: {selfSigned: {}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: root}, spec: {isCA: true, commonName: root, secretName: root, duration: 87600h, issuerRef: {name: bootstrap}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: ca}, spec: {ca: {secretName: root}}}
";

const WORKLOADS: &str = "\
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: etcd}, spec: {secretName: etcd-tls, issuerRef: {name: ca},
  usages: [server auth, client auth],
  dnsNames: [kv], privateKey: {algorithm: ECDSA}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: app}, spec: {secretName: app-tls, commonName: app, issuerRef: {kind: Issuer, name: ca}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: kv}, spec: {volumes: [{name: tls, secret: {secretName: etcd-tls}}, {name: trust, secret: {secretName: app-tls}}], containers: [
  {name: etcd, image: etcd, volumeMounts: [{name: tls, mountPath: /tls}, {name: trust, mountPath: /trust}], args: [--cert-file=/tls/tls.crt, --key-file=/tls/tls.key,
    --trusted-ca-file=/tls/ca.crt, '--listen-client-urls=https://0.0.0.0:2379', '--advertise-client-urls=https://kv:2379']}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: app}, spec: {volumes: [{name: tls, secret: {secretName: app-tls}}], containers: [
  {name: app, volumeMounts: [{name: tls, mountPath: /tls}], command: [etcdctl, '--endpoints=https://kv:2379', --cert=/tls/tls.crt, --key=/tls/tls.key, --cacert=/tls/ca.crt, get, a]}]}}
";

const RENEWED: (Severity, Code, &str) = (Warning, Code::CaNotReloaded, "issuers.yaml");

fn judge(edits: &[(&str, &str)], more: &str) -> Report {
    let edited = [ISSUERS, WORKLOADS].map(|text| {
        edits
            .iter()
            .fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
    });
    assert!(edits.is_empty() || edited != [ISSUERS, WORKLOADS]);
    let files = [
        ("issuers.yaml", &*edited[0]),
        ("all.yaml", &edited[1]),
        ("more.yaml", more),
    ];
    survey_bytes(&files[..if more.is_empty() { 2 } else { 3 }])
}

#[test]
fn right_certificates_pass_with_a_warning_about_the_cas_renewal() {
    let report = judge(&[], "");
    assert_findings(&report, &[RENEWED]);
    assert_says(&report, "the Certificate root is renewed around 2033-09-29");
    assert_says(
        &report,
        "etcd-tls is judged as it will be written for the Certificate etcd",
    );
}

#[test]
fn a_finding_points_at_the_field_to_change() {
    for (edit, code, fix) in [
        (
            ("dnsNames: [kv]", "dnsNames: [other]"),
            Code::HostNotCovered,
            "add kv to spec.dnsNames of the Certificate etcd (all.yaml, line 3)",
        ),
        (
            ("[server auth, client auth]", "[client auth]"),
            Code::UsageMissing,
            "spec.usages of the Certificate etcd (all.yaml, line 2)",
        ),
    ] {
        let report = judge(&[edit], "");
        assert_says(&report, &format!("error {code}: all.yaml#etcd-tls/tls.crt"));
        assert_says(&report, fix);
    }
    let report = judge(&[("{kind: Issuer, name: ca}", "{name: bootstrap}")], "");
    assert_says(&report, "error unknown-issuer");
    assert_says(
        &report,
        "spec.issuerRef of the Certificate app (all.yaml, line 5)",
    );
}

#[test]
fn what_cert_manager_refuses_is_an_error() {
    for (edit, words) in [
        (("server auth,", "serverAuth,"), "`serverAuth` is no usage"),
        (
            ("dnsNames: [kv]", "dnsNames: [kv], duration: 90d"),
            "write it as 2160h",
        ),
        (
            ("dnsNames: [kv]", "ipAddresses: [kv]"),
            "`kv` is no IP address",
        ),
        (("dnsNames: [kv],", ""), "no name of any kind"),
        (
            ("algorithm: ECDSA", "algorithm: ECDSA, size: 2048"),
            "no key of that algorithm and size",
        ),
        (
            (
                "secretName: app-tls, commonName",
                "secretName: etcd-tls, commonName",
            ),
            "another Certificate writes the Secret",
        ),
        (
            ("dnsNames: [kv]", "dnsNames: kv"),
            "its dnsNames is no list",
        ),
        (
            ("dnsNames: [kv]", "dnsNames: [kv], renewBefore: 2160h"),
            "its renewBefore is not",
        ),
        (
            ("kind: Issuer, name: ca", "kind: issuer, name: ca"),
            "`issuer` is no kind of issuer",
        ),
        (
            (", issuerRef: {kind: Issuer, name: ca}", ""),
            "it names no issuer",
        ),
        (("isCA: true, ", ""), "the Secret root holds no CA"),
        (
            ("issuerRef: {name: bootstrap}", "issuerRef: {name: ca}"),
            "its issuers lead back to it",
        ),
    ] {
        let report = judge(&[edit], "");
        assert!(!report.is_ok());
        assert_says(&report, words);
    }
}

#[test]
fn an_issuer_that_cannot_be_seen_into_leaves_only_the_chain_unjudged() {
    let unseen = (
        "{kind: Issuer, name: ca}",
        "{kind: ClusterIssuer, name: company}",
    );
    assert_findings(
        &judge(&[unseen], ""),
        &[RENEWED, (Warning, Code::CannotJudge, "all.yaml")],
    );

    let vault = ("{ca: {secretName: root}}", "{vault: {path: pki/sign/etcd}}");
    let report = judge(&[vault, ("dnsNames: [kv]", "dnsNames: [other]")], "");
    assert_findings(
        &report,
        &[
            (Warning, Code::CannotJudge, "all.yaml"),
            (Error, Code::HostNotCovered, "etcd-tls/tls.crt"),
        ],
    );
    assert_says(
        &judge(&[(vault.0, "{acme: {}}")], ""),
        "error file-missing: all.yaml#etcd-tls/ca.crt",
    );
}

#[test]
fn a_bundle_is_put_together_from_its_sources() {
    let mounted = (
        "{name: trust, secret: {secretName: app-tls}}",
        "{name: trust, configMap: {name: cas}}",
    );
    let edits = [
        mounted,
        (
            "--trusted-ca-file=/tls/ca.crt",
            "--trusted-ca-file=/trust/cas.pem",
        ),
    ];
    let bundle = |source: &str| {
        format!(
            "{{apiVersion: trust.cert-manager.io/v1alpha1, kind: Bundle, metadata: {{name: cas}}, spec: {{sources: [{source}], target: {{configMap: {{key: cas.pem}}}}}}}}"
        )
    };
    assert_findings(
        &judge(&edits, &bundle("{secret: {name: root, key: ca.crt}}")),
        &[RENEWED],
    );
    let report = judge(
        &edits,
        &bundle(&format!("{{inLine: {:?}}}", LaxCa::new("other", 500).pem)),
    );
    assert!(!report.is_ok());
    assert_says(&report, "spec.sources of the Bundle cas");
    assert_findings(
        &judge(&edits, &bundle("{secret: {name: absent, key: ca.crt}}")),
        &[(Warning, Code::CannotJudge, "more.yaml")],
    );
}

#[test]
fn a_real_secret_is_compared_with_its_certificate() {
    let ca = LaxCa::new("root", 5000);
    let (certificate, key) = ca.sign("kv", &["kv"], &[ServerAuth, ClientAuth]);
    let root = secret("root", &[("tls.crt", &ca.pem), ("tls.key", &ca.key)]);
    let real = format!(
        "{root}---\n{}",
        secret(
            "etcd-tls",
            &[
                ("tls.crt", &certificate),
                ("tls.key", &key),
                ("ca.crt", &ca.pem)
            ]
        )
    );
    let named = (
        "secretName: etcd-tls, issuerRef",
        "secretName: etcd-tls, commonName: kv, issuerRef",
    );
    let typed = ("isCA: true,", "isCA: true, privateKey: {algorithm: ECDSA},");
    assert_findings(&judge(&[named, typed], &real), &[RENEWED]);

    let moved = (
        "commonName: kv, issuerRef: {name: ca}",
        "commonName: kv, issuerRef: {name: bootstrap}",
    );
    assert_says(
        &judge(&[named, typed, moved], &real),
        "was signed by another CA",
    );
    // Without the CA's own Secret, its key is not known.
    let leaf_alone = real.split_once("---\n").unwrap().1;
    assert_findings(
        &judge(&[named, typed], leaf_alone),
        &[(Warning, Code::CannotJudge, "issuers.yaml")],
    );

    // The Secret works, and the one that replaces it will not.
    let report = judge(
        &[named, typed, ("dnsNames: [kv]", "dnsNames: [other]")],
        &real,
    );
    assert_findings(
        &report,
        &[
            RENEWED,
            (Warning, Code::NotCurrent, "all.yaml"),
            (Error, Code::HostNotCovered, "all.yaml#etcd-tls/tls.crt"),
        ],
    );
    assert_says(&report, "which has kv for dnsNames, and not other");
}

#[test]
fn what_else_a_chart_holds_changes_nothing() {
    for more in [
        "{apiVersion: v1, kind: Secret, metadata: {name: etcd-tls}, data: {}}",
        WORKLOADS.split("---").next().unwrap(),
        "{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: bgp}, spec: {secretName: bgp-peer, dnsNames: [bgp], usages: [server auth], issuerRef: {name: ca}}}",
    ] {
        assert_findings(&judge(&[], more), &[RENEWED]);
    }
    let formats = (
        "commonName: app,",
        "commonName: app, additionalOutputFormats: [{type: CombinedPEM}], keystores: {pkcs12: {create: true}},",
    );
    let combined = ("--cert=/tls/tls.crt", "--cert=/tls/tls-combined.pem");
    assert_findings(&judge(&[formats, combined], ""), &[RENEWED]);
}
