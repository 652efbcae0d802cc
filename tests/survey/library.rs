//! What a program that links the library needs of surveys and reports.

use std::error::Error as _;

use etcd_pki::Severity::Error;
use etcd_pki::errors::ManifestError;
use etcd_pki::parts::PeerVerdict;
use etcd_pki::{Code, Inputs, Remedy, Request, Role, Survey, Verifier};
use time::Duration;

use crate::fixture::*;
use crate::node::*;

#[test]
fn bytes_open_local_files_only_under_a_root() {
    let node = Node::new();
    let local = node.folder.path("pki/ca.crt");
    let mut inputs = Inputs::new();
    let config = format!("ETCDCTL_CACERT={}", local.display());
    inputs.add_bytes("client.env", config).unwrap();
    let rooted = Survey::new(NOW).root("/");
    assert_findings(&rooted.check(&inputs), &[]);
    let report = rooted.without_local_files().check(&inputs);
    assert_findings(&report, &[(Error, Code::FileMissing, "pki/ca.crt")]);

    let report = Survey::new(NOW).check(&inputs);
    assert_findings(&report, &[(Error, Code::FileMissing, "pki/ca.crt")]);
    assert_eq!(report.findings()[0].remedy(), Some(&Remedy::NameRoot));

    inputs.add_path(&local).unwrap();
    assert_findings(&Survey::new(NOW).check(&inputs), &[]);
}

#[test]
fn a_whole_node_can_be_given_as_bytes() {
    let node = Node::new();
    node.write_unit("ExecStart=/bin/etcd $MORE")
        .write(
            "etc/systemd/system/etcd.service.d/a.conf",
            "[Service]\nEnvironmentFile=/opt/more",
        )
        .write(
            "opt/more",
            format!("MORE={TLS_FLAGS} {}", url_flags(UNCOVERED)),
        );
    let mut inputs = Inputs::new();
    for (path, bytes) in crate::support::snapshot(node.folder.root()) {
        inputs
            .add_bytes(&format!("nowhere/{}", path.display()), bytes)
            .unwrap();
    }
    let report = Survey::new(NOW).without_local_files().check(&inputs);
    assert_findings(
        &report,
        &[(Error, Code::HostNotCovered, "nowhere/pki/server.crt")],
    );
}

#[test]
fn all_that_the_json_holds_is_a_typed_value() {
    let folder = outputs(&format!("layout: etcd\nname: demo\n{THREE_MEMBERS}"));
    folder.write(
        "out/members/c/peers-ca.crt",
        ca("other").trust_bundle().to_pem(),
    );
    folder.write("out/members/notes", "");
    let report = survey(&folder, &["out/members"]);
    let json = json(&report);

    let peer = report
        .checked()
        .find(|each| each.role == Some(Role::Peer))
        .unwrap();
    assert!(
        peer.file.as_str().ends_with("a/peer.crt") && peer.subject() == "CN=a",
        "{peer:?}"
    );
    assert!(
        peer.key.as_deref().unwrap().ends_with("a/peer.key")
            && peer.ca.as_deref().unwrap().ends_with("a/peers-ca.crt")
    );
    assert_eq!(Some(peer.expires), report.expires());
    assert_eq!(
        report.checked().count(),
        json["checked"].as_array().unwrap().len()
    );

    let [matrix] = report.matrices() else {
        panic!("{report}")
    };
    assert_eq!(matrix.members.as_slice(), ["a", "b", "c"]);
    let cell = &matrix.cells[1];
    assert_eq!(
        (cell.from.as_str(), cell.to.as_str(), cell.verdict),
        ("a", "c", PeerVerdict::Rejected)
    );
    assert_eq!(
        cell.reason.as_deref(),
        json["matrices"][0]["cells"][1]["reason"].as_str()
    );
    assert_eq!(
        report.passed_over()[0].file.as_str(),
        json["passedOver"][0]["file"]
    );
}

#[test]
fn a_verifier_serves_again_at_another_time() {
    let ca = ca("etcd-ca");
    let client = issue(&ca, Request::client("a"), &[]);
    let verifier = Verifier::new(ca.trust_bundle(), NOW);
    assert_findings(&verifier.check(&client, Role::Client), &[]);
    let later = verifier.at(NOW + Duration::days(400));
    assert_findings(
        &later.check(&client, Role::Client),
        &[(Error, Code::Expired, "tls.crt")],
    );
}

#[test]
fn an_error_gives_its_cause() {
    let absent = Inputs::new()
        .add_path(Folder::new().path("absent"))
        .unwrap_err();
    assert!(absent.source().unwrap().is::<std::io::Error>());
    let broken = Inputs::new().add_bytes("a.yaml", "a: [").unwrap_err();
    let cause = broken.source().unwrap();
    assert!(cause.is::<ManifestError>() && cause.source().is_some());
}

#[test]
fn a_finding_gives_its_member_host_and_certificate_as_values() {
    let node = crate::installers::kubeadm();
    let profile = crate::installers::Profile::new(
        "CN=cp-1",
        crate::installers::Usages::Both,
        "localhost 127.0.0.1",
    )
    .days(100);
    let leaf = &node.leaves[0];
    let pem = node.authorities[0]
        .ca
        .certify(&profile, &node.read(&leaf.key));
    node.replace(&leaf.certificate, &pem);
    let certificate = etcd_pki::Certificate::parse(pem.as_bytes()).unwrap();

    let report = node.verify();
    let of_code = |code| {
        report
            .findings()
            .iter()
            .find(|finding| finding.code() == code)
            .unwrap()
    };
    let (uncovered, ending) = (of_code(Code::HostNotCovered), of_code(Code::ExpiresSoon));
    assert_eq!(
        Vec::from_iter(uncovered.hosts()),
        [&"192.0.2.10".parse().unwrap()]
    );
    assert_eq!(
        ending.certificate().unwrap().not_after,
        certificate.not_after()
    );

    let json = serde_json::json!(uncovered);
    assert_eq!(
        (&json["member"], &json["host"]),
        (&"cp-1".into(), &"192.0.2.10".into())
    );
    assert_eq!(
        json["certificate"]["serial"],
        certificate.serial().to_string()
    );
    assert_eq!(
        serde_json::from_value::<etcd_pki::Finding>(json).unwrap(),
        *uncovered
    );
}
