//! Public charts that run etcd on cert-manager, each as it is and with three mistakes.

use etcd_pki::Code;

use crate::fixture::{assert_says, survey_bytes};

const KCP: &str = include_str!("charts/kcp.yaml");
const KUBERNETES: &str = include_str!("charts/kubernetes-in-kubernetes.yaml");
const KAMAJI: &str = include_str!("charts/kamaji-etcd.yaml");

#[track_caller]
fn assert_passes(chart: &str) {
    let report = survey_bytes(&[("chart.yaml", chart)]);
    assert!(report.is_ok(), "{report}");
    assert_says(
        &report,
        "server-tls is judged as it will be written for the Certificate server",
    );
}

/// Asserts that the edit brings an error with this code, whose fix has these words.
#[track_caller]
fn assert_fails(chart: &str, (from, to): (&str, &str), code: Code, fix: &str) {
    assert_eq!(chart.matches(from).count(), 1, "{from:?} must occur once");
    let report = survey_bytes(&[("chart.yaml", &chart.replace(from, to))]);
    assert_says(&report, &format!("error {code}: "));
    let mut findings = report.findings().iter();
    assert!(
        findings.any(|each| each.code() == code && each.fix().contains(fix)),
        "expected {fix:?}:\n{report}"
    );
}

#[test]
fn kcp_passes_and_each_mistake_points_at_its_field() {
    assert_passes(KCP);
    assert_fails(
        KCP,
        ("dnsNames: [kv, ", "dnsNames: ["),
        Code::HostNotCovered,
        "add kv to spec.dnsNames of the Certificate server (",
    );
    assert_fails(
        KCP,
        ("[server auth, client auth], dur", "[server auth], dur"),
        Code::UsageMissing,
        "spec.usages of the Certificate peer (",
    );
    assert_fails(
        KCP,
        ("issuerRef: {name: peers}", "issuerRef: {name: clients}"),
        Code::UnknownIssuer,
        "spec.issuerRef of the Certificate peer (",
    );
}

#[test]
fn kubernetes_in_kubernetes_passes_and_each_mistake_points_at_its_field() {
    assert_passes(KUBERNETES);
    assert_fails(
        KUBERNETES,
        ("dnsNames: ['*.kv', ", "dnsNames: ["),
        Code::HostNotCovered,
        "to spec.dnsNames of the Certificate peer (",
    );
    assert_fails(
        KUBERNETES,
        ("usages: [client auth, ", "usages: [server auth, "),
        Code::UsageMissing,
        "spec.usages of the Certificate client (",
    );
    assert_fails(
        KUBERNETES,
        (
            "server, issuerRef: {kind: Issuer, name: ca}",
            "server, issuerRef: {kind: Issuer, name: bootstrap}",
        ),
        Code::UnknownIssuer,
        "spec.issuerRef of the Certificate server (",
    );
}

#[test]
fn kamaji_etcd_passes_and_each_mistake_points_at_its_field() {
    assert_passes(KAMAJI);
    assert_fails(
        KAMAJI,
        ("[kv-0.kv.example.svc.cluster.local, ", "["),
        Code::HostNotCovered,
        "add kv-0.kv.example.svc.cluster.local to spec.dnsNames of the Certificate server (",
    );
    assert_fails(
        KAMAJI,
        ("168h, usages: [server auth, ", "168h, usages: ["),
        Code::UsageMissing,
        "spec.usages of the Certificate peer (",
    );
    assert_fails(
        KAMAJI,
        (
            "kind: Issuer, name: ca}, usages: [client auth",
            "kind: ClusterIssuer, name: bootstrap}, usages: [client auth",
        ),
        Code::UnknownIssuer,
        "spec.issuerRef of the Certificate client (",
    );
}
