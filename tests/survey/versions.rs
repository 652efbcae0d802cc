//! Whose verdict it is.

use etcd_pki::Severity::{Error, Warning};
use etcd_pki::{Code, EtcdVersion, Survey};

use crate::fixture::*;
use crate::node::*;

/// A node whose etcd has this image, and a CRL in PEM.
fn with_image(image: &str, flags: &str) -> Node {
    let node = Node::new();
    let crl = base64(node.ca.crl(None));
    node.write(
        "pki/crl",
        format!("-----BEGIN X509 CRL-----\n{crl}\n-----END X509 CRL-----\n"),
    );
    node.write(
        "run.sh",
        format!("docker run -v /pki:/pki {image} etcd {TLS_FLAGS} {flags}"),
    );
    node
}

#[test]
fn the_release_is_the_callers_choice_else_the_images_tag_else_the_newest() {
    let cases = [
        ("etcd:v3.5.16", None, Warning),
        ("registry.k8s.io:443/etcd:3.6.5-0", None, Error),
        ("etcd:latest", None, Error),
        ("etcd:v3.5.16", Some("3.6"), Error),
        ("etcd", Some("v3.4.23"), Warning),
    ];
    for (image, chosen, severity) in cases {
        let node = with_image(image, "--client-crl-file=/pki/crl");
        let chosen = chosen.map(|version| version.parse().unwrap());
        let survey = chosen
            .into_iter()
            .fold(Survey::new(NOW), Survey::etcd_version);
        let report = survey.check(&read(&node.folder, &[""]));
        assert_findings(&report, &[(severity, Code::CrlFormat, "pki/crl")]);
    }
}

#[test]
fn each_release_has_its_own_flags() {
    let cases = [
        ("--tls-min-version=TLS1.2", "3.4.24", "3.4.25"),
        ("--tls-min-version=TLS1.2", "3.5.7", "3.5.8"),
        (
            "--client-cert-file=/pki/client.crt --client-key-file=/pki/client.key",
            "3.4",
            "3.5.0",
        ),
        ("--ca-file=/pki/ca.crt", "3.4.0", "3.3.27"),
    ];
    for (flags, without, with) in cases {
        let judge = |version| with_image(&format!("etcd:{version}"), flags).survey_of("run.sh");
        assert!(judge(with).is_ok(), "{}", judge(with));
        assert_says(&judge(without), "etcd exits, since it has no flag");
    }
}

#[test]
fn a_version_is_a_release_of_etcd_3() {
    assert_eq!(
        " v3.5.16-0".parse::<EtcdVersion>().unwrap().to_string(),
        "3.5.16"
    );
    for text in ["", "3", "2.3", "3.x", "3.5.1.2", "latest"] {
        let error = text.parse::<EtcdVersion>().unwrap_err().to_string();
        assert!(error.contains("such as 3.5 or 3.5.16"), "{error}");
    }
}

#[test]
fn the_command_takes_the_release_for_paths_and_for_one_identity() {
    let node = with_image("etcd", "--client-crl-file=/pki/crl");
    for what in [
        ".",
        "--role client --ca pki/ca.crt --cert pki/client.crt --crl pki/crl",
    ] {
        let verify = |flag| {
            node.folder
                .pki(&format!("verify --at 2027-02-01 {what} {flag}"))
        };
        verify("").exits(1).says("crl-format");
        verify("--etcd-version 3.5")
            .ok()
            .says("etcd 3.5 accepts this");
    }
}
