//! Whatever the input, reading ends promptly and without a panic.

use etcd_pki::parts::DistinguishedName;
use etcd_pki::{Certificate, Code, PrivateKey, PublicKey, Role};
use fastrand::Rng;

use crate::bundle::Bundle;
use crate::differential::{bundle, damage};
use crate::forge::der::{int, pem};
use crate::forge::*;

/// Reads the files in every way, and checks what must hold of any outcome.
fn read(bundle: &Bundle) {
    let report = bundle.report();
    assert!(
        !report.is_ok() || report.expires().is_some(),
        "passed with no certificate"
    );
    assert!(
        !report
            .to_string()
            .contains(|c: char| c.is_control() && c != '\n')
    );
    for bytes in [&bundle.ca, &bundle.cert, &bundle.key] {
        drop((
            PrivateKey::parse(bytes),
            PublicKey::from_der(bytes),
            DistinguishedName::from_der(bytes),
        ));
        for certificate in Certificate::parse_all(bytes).unwrap_or_default() {
            assert!(
                !format!("{certificate:?} {:?}", certificate.hosts()).contains(char::is_control)
            );
            assert_eq!(
                Certificate::parse(certificate.to_pem().as_bytes()),
                Ok(certificate)
            );
        }
    }
}

#[test]
fn damaged_files_cause_no_panic() {
    for seed in 1 << 32..(1 << 32) + 300 {
        let (mut bundle, rng) = (bundle(seed), &mut Rng::with_seed(!seed));
        for _ in 0..4 {
            let file = rng
                .choice([&mut bundle.ca, &mut bundle.cert, &mut bundle.key])
                .unwrap();
            *file = match str::from_utf8(file) {
                Ok(text) => damage::pem(rng, text),
                Err(_) => damage::bytes(rng, file.clone()),
            };
            read(&bundle);
        }
    }
}

#[test]
fn damaged_der_causes_no_panic() {
    let (leaf, ca) = (
        Draft::leaf(),
        Draft::ca("ca").constraints(&[dns("example"), ip("::/0")], &[]),
    );
    let sound = [
        ca.der(&ca),
        leaf.der(&ca),
        leaf.key.private.clone(),
        ca.crl(2, &[int(1)]),
    ];
    for seed in 0..1_000 {
        let rng = &mut Rng::with_seed(seed);
        let [ca, cert, key, crl] = sound.clone().map(|der| {
            (0..rng.u8(..4)).fold(der, |der, _| match rng.u8(..4) {
                0 => damage::bytes(rng, der),
                _ => damage::der(rng, &der),
            })
        });
        let mut save = |label, der: Vec<u8>| {
            if rng.bool() {
                pem(label, &der).into()
            } else {
                der
            }
        };
        let (ca, cert, key) = (
            save("CERTIFICATE", ca),
            save("CERTIFICATE", cert),
            save("PRIVATE KEY", key),
        );
        read(&Bundle {
            ca,
            cert,
            key,
            crl: Some(crl),
            role: Role::Peer,
            host: HOST,
        });
    }
}

#[test]
fn arbitrary_bytes_are_refused() {
    let words: [&[u8]; 14] = [
        b"-----BEGIN ",
        b"-----END ",
        b"CERTIFICATE",
        b"PRIVATE KEY",
        b"-----",
        b"\n",
        b"\r",
        b"\\",
        b":",
        b"MAA=",
        b"\xff\xfe",
        b"\xef\xbb\xbf",
        b"\x30\x84",
        b"\x30\x03\x02\x01",
    ];
    for seed in 0..2_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut noise = || {
            let pieces = (0..rng.u8(..24)).map(|_| match rng.u8(..5) {
                0 => vec![rng.u8(..)],
                _ => rng.choice(words).unwrap().to_vec(),
            });
            Vec::from_iter(pieces.flatten())
        };
        let bundle = Bundle {
            ca: noise(),
            cert: noise(),
            key: noise(),
            crl: Some(noise()),
            role: Role::Peer,
            host: HOST,
        };
        read(&bundle);
        assert!(!bundle.report().is_ok());
    }
}

/// Without a cap, the paths through twelve CAs that all sign each other would outlast any test run.
#[test]
fn cas_that_sign_each_other_end_the_search() {
    let leaf = Draft::leaf();
    let ring = |count: usize| {
        let cas = Vec::from_iter((0..count).map(|n| Draft::ca(&format!("ca-{n}"))));
        let all = cas
            .iter()
            .flat_map(|ca| cas.iter().map(|issuer| ca.by(issuer)));
        Bundle::of(&leaf, &Draft::ca("root")).cert(leaf.by(&cas[0]) + &String::from_iter(all))
    };
    ring(2).gives("error unknown-issuer tls.crt", "ca.crt holds `CN=root`");
    ring(12).gives("error too-many-issuers tls.crt", "at most 100");
}

/// A scanner that went back for each marker would take hours over these.
#[test]
fn files_of_nothing_but_markers_are_read_once() {
    for marker in [
        "-----BEGIN CERTIFICATE-----\n",
        "-----BEGIN ",
        "\n-----END X-----",
        "-",
    ] {
        let report = Bundle::leaf(Draft::leaf())
            .ca(marker.repeat(50_000))
            .report();
        let codes = Vec::from_iter(report.findings().iter().map(|finding| finding.code()));
        assert!(
            matches!(codes[..], [Code::PemDamaged | Code::NotPem]),
            "{codes:?}"
        );
    }
}
