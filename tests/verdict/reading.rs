//! Certificates, names and numbers as values.

use etcd_pki::errors::CertificateError;
use etcd_pki::parts::{DistinguishedName, Fingerprint};
use etcd_pki::{Certificate, Host, PublicKey, Serial};
use time::Duration;

use crate::files::{HARMFUL, HARMLESS};
use crate::forge::der::{int, name, oid, pem, seq, tlv};
use crate::forge::key::{RSA_1024, RSA_2048};
use crate::forge::*;

#[test]
fn a_certificate_gives_its_fields() {
    let names = [
        ip("::ffff:192.0.2.1"),
        dns("A.example"),
        dns("127.0.0.1"),
        dns("dot."),
        dns("*.b.example"),
    ];
    let (leaf, ca) = (
        Draft::leaf().serial(int(0x80ab)).names(&names),
        Draft::ca("ca"),
    );
    let text = leaf.by(&ca);
    let certificate = Certificate::parse(text.as_bytes()).unwrap();
    assert_eq!(certificate.to_pem(), text);
    assert_eq!(certificate.subject().der(), leaf.subject);
    assert_eq!(certificate.issuer().common_name(), Some("ca"));
    assert_eq!(certificate.serial().to_string(), "80ab");
    assert_eq!(certificate.not_before(), NOW - Duration::days(10));
    assert_eq!(certificate.not_after(), NOW + Duration::days(365));
    assert_eq!(certificate.public_key().der(), leaf.key.spki);
    assert_eq!(
        Vec::from_iter(certificate.hosts().iter().map(Host::to_string)),
        ["a.example", "*.b.example", "192.0.2.1"]
    );
    assert!(!certificate.is_ca());
    assert!(Certificate::from_der(&ca.der(&ca)).unwrap().is_ca());
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let ca = Draft::ca("ca");
    let der = ca.der(&ca);
    let text = pem("CERTIFICATE", &der);
    let savings = HARMLESS.iter().chain(HARMFUL.iter().map(|(_, save)| save));
    let trusted = pem("TRUSTED CERTIFICATE", &[der.clone(), seq(&[])].concat());
    for bytes in savings.map(|save| save(&text)).chain([
        der.clone(),
        trusted.into(),
        (ca.key.pem() + &text).into(),
    ]) {
        assert_eq!(Certificate::parse(&bytes).unwrap().der(), der);
    }
    assert_eq!(Certificate::parse_all(&der.repeat(2)).unwrap().len(), 2);
}

#[test]
fn a_damaged_file_is_never_read_in_part() {
    let text = Draft::ca("ca").self_signed();
    let read = |text: String| Certificate::parse_all(text.as_bytes()).unwrap_err();
    let line = text.lines().count() + 1;
    assert_eq!(
        read(format!("{text}{}", &text[..99])),
        CertificateError::DamagedPem { line }
    );
    assert_eq!(
        read(format!("\n{}{text}", &text[..99])),
        CertificateError::DamagedPem { line: 2 }
    );
    assert_eq!(
        read(Key::p256().pem()),
        CertificateError::NotFound {
            kind: "certificate"
        }
    );
    assert_eq!(
        read(text + &pem("CERTIFICATE", b"junk")).to_string(),
        "not a valid certificate: its outer structure is malformed; restore it from its source",
    );
}

#[test]
fn a_name_keeps_its_order_and_repeats() {
    let part = |id, tag, value: &[u8]| tlv(0x31, seq(&[oid(id), tlv(tag, value)]));
    let der = seq(&[
        part("0.9.2342.19200300.100.1.25", 0x16, b"corp"),
        part("2.5.4.10", 0x14, b"Caf\xe9, Inc"),
        part("2.5.4.10", 0x1e, b"\0b"),
        part("1.2.3", 0x02, &[1]),
        part("2.5.4.3", 0x13, b"first"),
        part("2.5.4.3", 0x0c, b"last"),
    ]);
    let read = DistinguishedName::from_der(&der).unwrap();
    assert_eq!(
        read.to_string(),
        "DC=corp,O=Café\\, Inc,O=b,1.2.3=#020101,CN=first,CN=last"
    );
    assert_eq!(read.organizations(), ["Café, Inc", "b"]);
    assert_eq!(read.common_name(), Some("last"));

    let typed = |tag| DistinguishedName::from_der(&name("2.5.4.3", tag, "a")).unwrap();
    assert_ne!(typed(0x0c), typed(0x13));
}

#[test]
fn a_public_key_is_shown_by_its_kind() {
    let keys = [
        &RSA_1024,
        &RSA_2048,
        &Key::p224(),
        &Key::ecdsa(521, true),
        &Key::ed25519(),
    ];
    let read = keys.map(|key: &Key| PublicKey::from_der(&key.spki).unwrap());
    assert_eq!(
        read.each_ref().map(|key| key.to_string()),
        [
            "rsa-1024",
            "rsa-2048",
            "ecdsa-p224",
            "ecdsa-p521",
            "ed25519"
        ]
    );
    assert_eq!(
        read.map(|key| key.algorithm().is_some()),
        [false, true, false, false, true]
    );

    let mut off_curve = Key::p256().spki;
    *off_curve.last_mut().unwrap() ^= 1;
    assert!(
        PublicKey::from_der(&off_curve)
            .unwrap_err()
            .to_string()
            .contains("point on its curve")
    );
}

#[test]
fn numbers_are_read_as_people_write_them() {
    let serial = |text: &str| text.parse::<Serial>();
    for text in ["0abc", "ABC", "0A:BC", " 0x000abc "] {
        assert_eq!(serial(text).unwrap().to_string(), "0abc");
    }
    assert!(serial("ff").unwrap() < serial("100").unwrap());
    assert!(serial("-ff").unwrap() < serial("-1").unwrap());
    for text in ["", ":", "-", "0x", "g", "é"] {
        assert!(
            serial(text)
                .unwrap_err()
                .to_string()
                .contains("write it in hex"),
            "{text}"
        );
    }

    let fingerprint: Fingerprint = ["AB"; 32].join(":").parse().unwrap();
    assert_eq!(serde_json::to_value(fingerprint).unwrap(), "ab".repeat(32));
    assert!(
        "ab".parse::<Fingerprint>()
            .unwrap_err()
            .to_string()
            .contains("64 hex digits")
    );
}
