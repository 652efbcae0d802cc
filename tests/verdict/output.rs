//! A report as text, JSON and metrics.

use etcd_pki::{Certificate, Code, Identity, PrivateKey, RawFile, Report, Role, Verifier};
use serde_json::json;

use crate::bundle::{Bundle, summary};
use crate::forge::der::common_name;
use crate::forge::*;

fn faulty() -> Report {
    let leaf = Draft::leaf().usages(&[SERVER]);
    Bundle::leaf(leaf)
        .role(Role::Server)
        .host("b.etcd.example")
        .report()
}

#[test]
fn text_is_aligned_with_errors_first() {
    let expected = "\
CERTIFICATE  ROLE    SUBJECT  EXPIRES     KEY      CA
tls.crt      server  CN=leaf  2031-06-01  tls.key  ca.crt

error host-not-covered: tls.crt
  the certificate is not valid for b.etcd.example; its nearest name is `a.etcd.example`
  fix: reissue it with b.etcd.example as a subject alternative name, or dial a name that it has

warning usage-missing: tls.crt
  the server certificate lacks clientAuth; gRPC works, but etcd's JSON gateway dials etcd \
with it and fails, as does any probe that reuses it
  fix: reissue it with serverAuth and clientAuth in its extended key usages

failed: 1 checked, 1 error, 1 warning
";
    assert_eq!(faulty().to_string(), expected);
    assert_eq!(faulty().to_string(), expected);

    let coloured = format!("{:+}", faulty());
    assert!(coloured.contains("\x1b[1;31merror host-not-covered\x1b[0m"));
    let plain = coloured
        .split('\x1b')
        .map(|part| part.split_once('m').map_or(part, |(_, text)| text));
    assert_eq!(String::from_iter(plain), expected);
}

#[test]
fn json_has_a_fixed_shape() {
    let report = Bundle::leaf(Draft::leaf().days(-9, -3)).report();
    let certificate = report.findings()[0].certificate().unwrap();
    let expected = json!({
        "version": 1,
        "ok": false,
        "findings": [{
            "severity": "error",
            "code": "expired",
            "certificate": {
                "subject": "CN=leaf",
                "issuer": "CN=ca",
                "serial": certificate.serial,
                "sha256": certificate.sha256,
                "notBefore": "2030-05-23T12:00:00Z",
                "notAfter": "2030-05-29T12:00:00Z",
            },
            "file": "tls.crt",
            "message": "the certificate expired at 2030-05-29T12:00:00Z, 3 days ago",
            "fix": "renew it; etcd reads the new file without a restart",
        }],
        "checked": [{
            "file": "tls.crt",
            "role": "peer",
            "subject": "CN=leaf",
            "key": "tls.key",
            "ca": "ca.crt",
            "expires": "2030-05-29T12:00:00Z",
        }],
        "notes": [],
        "understood": [],
        "passedOver": [],
        "matrices": [],
    });
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&report.to_json()).unwrap(),
        expected
    );
}

#[test]
fn metrics_have_each_series_once() {
    let mut report = faulty();
    report.merge(
        Bundle::leaf(Draft::leaf().days(-1, 99))
            .role(Role::Server)
            .host("c.example")
            .report(),
    );
    let metrics = report.to_prometheus();
    assert_eq!(
        Vec::from_iter(metrics.lines().filter(|line| !line.starts_with("# HELP "))),
        [
            "# TYPE etcd_pki_verify_ok gauge",
            "etcd_pki_verify_ok 0",
            "# TYPE etcd_pki_verify_findings gauge",
            r#"etcd_pki_verify_findings{severity="error"} 2"#,
            r#"etcd_pki_verify_findings{severity="warning"} 1"#,
            "# TYPE etcd_pki_verify_finding gauge",
            r#"etcd_pki_verify_finding{severity="error",code="host-not-covered",file="tls.crt"} 1"#,
            r#"etcd_pki_verify_finding{severity="warning",code="usage-missing",file="tls.crt"} 1"#,
            "# TYPE etcd_pki_verify_expiry_timestamp_seconds gauge",
            r#"etcd_pki_verify_expiry_timestamp_seconds{file="tls.crt",role="server",subject="CN=leaf"} 1915099200"#,
            "# TYPE etcd_pki_verify_lifetime_seconds gauge",
            r#"etcd_pki_verify_lifetime_seconds{file="tls.crt",role="server",subject="CN=leaf"} 8640000"#,
        ]
    );
    assert!(metrics.ends_with('\n'));
}

#[test]
fn control_characters_are_never_printed_raw() {
    let nasty = "a\x1b[2J\n\r\0\x07\x7f\u{9b}\u{202e}\"\\z";
    let leaf = Draft::leaf()
        .subject(common_name(nasty))
        .names(&[dns("a\x1b[2J\n.example")]);
    let (cert, ca) = (
        leaf.by(&Draft::ca(nasty)),
        Draft::ca(&nasty[1..]).self_signed(),
    );
    let verifier =
        Verifier::from_file(RawFile::new(nasty, ca.as_bytes()), NOW).hosts([HOST.parse().unwrap()]);
    let check = |role| verifier.check_files(RawFile::new(nasty, cert.as_bytes()), None, role);
    let mut report = check(Role::Peer);
    report.merge(check(Role::ProxyClient));
    let codes = Vec::from_iter(report.findings().iter().map(|finding| finding.code()));
    assert_eq!(
        codes,
        [
            Code::HostNotCovered,
            Code::UnknownIssuer,
            Code::ProxyCommonName
        ]
    );

    let lines = String::from_iter(
        report
            .findings()
            .iter()
            .map(|finding| format!("{finding}\n")),
    );
    for (text, count) in [
        (format!("{report:#}"), 17),
        (report.to_string(), 16),
        (report.to_prometheus(), 20),
        (lines, 3),
    ] {
        assert!(
            !text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
            "{text:?}"
        );
        assert_eq!(text.lines().count(), count, "{text}");
    }
    assert!(
        report
            .to_prometheus()
            .contains(r#"file="a\\u{1b}[2J\\n\\r\\u{0}\\u{7}\\u{7f}\\u{9b}\\u{202e}\"\\z""#)
    );
}

#[test]
fn a_cause_that_leaves_share_is_reported_once() {
    let ca = Draft::ca("ca").days(-99, -1);
    let mut report = Report::default();
    (0..3).for_each(|_| report.merge(Bundle::root(ca.clone()).report()));
    assert_eq!(summary(&report), ["error expired ca.crt"]);
}

#[test]
fn a_strict_report_fails_on_a_warning() {
    let report = Bundle::leaf(Draft::leaf().days(-9, 1)).finds(&["warning expires-soon tls.crt"]);
    assert!(!report.strict().is_ok());
    assert!(Bundle::leaf(Draft::leaf()).report().strict().is_ok());
}

#[test]
fn values_in_memory_are_judged_like_files() {
    let bundle = Bundle::leaf(Draft::leaf().usages(&[CLIENT]));
    let chain = Certificate::parse_all(&bundle.cert).unwrap();
    let identity = Identity::new(chain, PrivateKey::parse(&bundle.key).unwrap()).unwrap();
    let verifier = Verifier::new(
        Certificate::parse_all(&bundle.ca)
            .unwrap()
            .into_iter()
            .collect(),
        NOW,
    );
    assert_eq!(verifier.check(&identity, Role::Client).findings(), []);
    assert_eq!(
        verifier.check(&identity, Role::Peer).findings(),
        bundle.report().findings()
    );
    assert_eq!(
        summary(&verifier.check_chain("url", &[], Role::Peer)),
        ["error nothing-to-check url"]
    );
}

#[test]
fn the_manual_has_a_row_for_every_code_and_no_other() {
    let manual = include_str!("../../docs/findings.md");
    let (manual, _) = manual.split_once("## Log lines").unwrap();
    let rows = manual
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    let mut listed = Vec::from_iter(rows.map(|(code, _)| code.parse::<Code>().unwrap()));
    listed.sort();
    assert_eq!(listed, Code::ALL);
}
