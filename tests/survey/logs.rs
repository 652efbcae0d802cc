//! Logs as evidence: a line alone, and lines beside the files that they are about.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::{Code, Inputs, Survey};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

use crate::fixture::*;
use crate::node::*;

const START: &str = r#"{"level":"info","msg":"starting an etcd server","etcd-version":"3.5.16","initial-cluster":"a=https://192.0.2.1:2380"}"#;

fn rejected(time: &str, port: &str, caller: &str, error: &str) -> String {
    format!(
        r#"{{"level":"warn","ts":"{time}","msg":"rejected connection on {port} endpoint","remote-addr":"{caller}:40000","server-name":"","error":"{error}"}}"#
    ) + "\n"
}

#[test]
fn a_line_alone_gets_its_meaning_and_the_side_at_fault_behind_any_prefix() {
    let json = rejected(
        "2027-01-31T11:00:00Z",
        "client",
        "192.0.2.9",
        "tls: failed to verify certificate: x509: certificate specifies an incompatible key usage",
    );
    let of_docker = serde_json::json!({"log": json, "stream": "stderr"}).to_string();
    let caller = "refused the certificate of the caller 192.0.2.9";
    let lines = [
        (json.clone(), Code::UsageMissing, caller),
        (of_docker, Code::UsageMissing, caller),
        (format!("2027-01-31T11:00:00.5+01:00 stderr F {json}"), Code::UsageMissing, caller),
        (format!("Jan 31 11:00:00 node etcd[71]: {json}"), Code::UsageMissing, caller),
        (r#"2019-03-02 10:00:00.1 I | embed: rejected connection from "[2001:db8::1]:5" (error "remote error: tls: bad certificate", ServerName "")"#.to_owned(), Code::ClientRejected, "the caller 2001:db8::1 refused this server"),
        (r#"W0131 11:00:00.1 1 logging.go:59] [core] grpc: addrConn.createTransport failed to connect to {Addr: "192.0.2.1:2379", ServerName: "x"}. Err: connection error: desc = "transport: authentication handshake failed: x509: certificate is valid for 127.0.0.1, not 192.0.2.1""#.to_owned(), Code::HostNotCovered, "refused the certificate of the server 192.0.2.1"),
        ("etcdmain: open /pki/peer.key: permission denied".to_owned(), Code::PermissionDenied, "/pki/peer.key"),
        ("Error: context deadline exceeded".to_owned(), Code::Unreachable, "etcd's log"),
    ];
    for (line, code, words) in lines {
        let utf16 = Vec::from_iter(
            format!("\u{feff}{line}\r\n")
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        );
        for bytes in [line.into_bytes(), utf16] {
            let mut inputs = Inputs::new();
            inputs.add_reader("stdin", &bytes[..]).unwrap();
            let report = Survey::new(NOW).check(&inputs);
            assert_findings(&report, &[(Error, code, "stdin")]);
            assert_says(&report, words);
        }
    }
}

#[test]
fn each_pattern_in_the_manual_leads_to_its_own_row() {
    let (_, table) = include_str!("../../docs/findings.md")
        .split_once("## Log lines")
        .unwrap();
    let rows = Vec::from_iter(table.lines().filter(|line| line.starts_with("| `")));
    assert!(rows.len() > 40);
    for row in rows {
        let cells = Vec::from_iter(row.split(" | "));
        for pattern in cells[0].split('`').skip(1).step_by(2) {
            let report = survey_bytes(&[("etcd.log", pattern)]);
            assert_eq!(
                report.findings()[0].code().to_string(),
                cells[1].split('`').nth(1).unwrap(),
                "{pattern}"
            );
            assert_says(&report, cells[3]);
        }
    }
}

#[test]
fn history_strangers_and_probes_fail_no_healthy_member() {
    let node = Node::running();
    let judge = |lines: &[&str]| node.write("var/log/etcd.log", lines.join("\n")).survey();
    let fatal = r#"{"level":"fatal","msg":"discovery failed","error":"tls: private key does not match public key"}"#;
    assert_findings(
        &judge(&[START, fatal]),
        &[(Error, Code::KeyMismatch, "etcd.log")],
    );
    assert_findings(&judge(&[START, fatal, START]), &[]);

    let line = |time, error| rejected(time, "client", "203.0.113.9", error);
    let scan = line(
        "2099-01-01T00:00:00Z",
        "tls: client didn't provide a certificate",
    );
    assert_findings(
        &judge(&[START, &scan]),
        &[(Warning, Code::ClientRejected, "etcd.log")],
    );
    assert_findings(
        &judge(&[
            START,
            &scan.replace(r#"name":"""#, r#"name":"probe.etcd-pki.invalid""#),
        ]),
        &[],
    );
    assert_findings(
        &judge(&[
            START,
            &line(
                "2001-01-01T00:00:00Z",
                "x509: certificate has expired or is not yet valid",
            ),
        ]),
        &[],
    );

    // A line that someone pastes is about a client of theirs.
    let pasted = line(
        "2099-01-01T00:00:00Z",
        "x509: certificate signed by unknown authority",
    );
    assert_findings(
        &judge(&[&pasted]),
        &[(Error, Code::UnknownIssuer, "etcd.log")],
    );
}

#[test]
fn a_line_settles_the_address_that_a_peer_calls_from_until_it_is_in_the_certificate() {
    let node = Node::new();
    node.write_unit(
        "ExecStart=/bin/etcd --name=a --listen-peer-urls=https://192.0.2.1:2380 --initial-advertise-peer-urls=https://192.0.2.1:2380 \
         --peer-cert-file=/pki/peer.crt --peer-key-file=/pki/peer.key --peer-trusted-ca-file=/pki/ca.crt",
    );
    node.write(
        "var/log/etcd.log",
        rejected(
            "2099-01-01T00:00:00Z",
            "peer",
            "192.0.2.50",
            "x509: certificate is valid for 192.0.2.1, not 192.0.2.50",
        ),
    );
    node.write_pair("pki/peer", &node.ca, &[COVERED], &[ServerAuth, ClientAuth]);
    let report = node.survey();
    assert_findings(&report, &[(Error, Code::PeerRejected, "pki/peer.crt")]);
    assert_says(&report, "reissue it with the IP address 192.0.2.50");

    node.write_pair(
        "pki/peer",
        &node.ca,
        &[COVERED, "192.0.2.50"],
        &[ServerAuth, ClientAuth],
    );
    assert_findings(&node.survey(), &[]);
}

#[test]
fn a_log_past_the_limit_for_files_is_streamed() {
    use std::io::{Read, repeat};
    let line = rejected(
        "2027-01-31T11:00:00Z",
        "peer",
        "192.0.2.9",
        "x509: certificate has expired",
    );
    let long = START
        .as_bytes()
        .chain(&b"\n"[..])
        .chain(repeat(b'x').take(300 << 20))
        .chain(&b"\n"[..]);
    let mut inputs = Inputs::new();
    inputs
        .add_reader("stdin", long.chain(line.as_bytes()))
        .unwrap();
    assert_says(
        &Survey::new(NOW).check(&inputs),
        "line 3: this server refused",
    );
}
