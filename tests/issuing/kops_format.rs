use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{KeyEncoding, Keyset, KeysetError, Phase};

use crate::foreign_ca;

/// An entry whose PEM we would not write ourselves: PKCS#8, and CRLF.
fn entry(id: &str, distrusted: bool) -> String {
    let (certificate, key) = foreign_ca(|_| {});
    let lead = if distrusted {
        "  - distrustTimestamp: \"2026-01-02T03:04:05Z\"\n   "
    } else {
        "  -"
    };
    format!(
        "{lead} id: \"{id}\"\n    privateMaterial: {}\n    publicMaterial: {}\n",
        STANDARD.encode(key.expose_pem(KeyEncoding::Pkcs8)),
        STANDARD.encode(certificate.to_pem().replace('\n', "\r\n")),
    )
}

fn file(entries: &[String], primary: &str) -> String {
    let head = "apiVersion: kops.k8s.io/v1alpha2\nkind: Keyset\nmetadata:\n  name: etcd-peers-ca-main\nspec:\n  keys:\n";
    format!(
        "{head}{}  primaryId: \"{primary}\"\n  type: Keypair\n",
        entries.concat()
    )
}

fn read(text: &str) -> Result<Keyset, KeysetError> {
    Keyset::from_kops_yaml(text.as_bytes())
}

const BIG: &str = "237054359138908419352140518924933177492";

#[test]
fn a_keyset_is_written_back_byte_for_byte() {
    let certificate_only = entry("0", false)
        .lines()
        .filter(|l| !l.contains("private"))
        .map(|l| format!("{l}\n"))
        .collect();
    let text = file(
        &[
            certificate_only,
            entry("9", true),
            entry("10", false),
            entry(BIG, false),
        ],
        "10",
    );
    let keyset = read(&text).unwrap();
    assert_eq!(keyset.to_kops_yaml(), text);
    assert_eq!(
        (keyset.primary().id(), keyset.phase()),
        ("10", Phase::Staged)
    );
    assert_eq!(keyset.trust_bundle().certificates().len(), 3);
}

#[test]
fn the_primary_is_chosen_as_kops_chooses_it() {
    let entries = [
        entry("100", true),
        entry("word", false),
        entry("10", false),
        entry("9", false),
    ];
    for (named, expected) in [
        ("9", "9"),
        ("100", "10"),
        ("word", "10"),
        ("7", "10"),
        ("", "10"),
    ] {
        assert_eq!(
            read(&file(&entries, named)).unwrap().primary().id(),
            expected,
            "{named}"
        );
    }
    let keyset = read(&file(&entries, "9")).unwrap();
    assert_eq!(
        keyset
            .generations()
            .iter()
            .map(|g| g.id())
            .collect::<Vec<_>>(),
        ["word", "9", "10", "100"]
    );
    assert_eq!(
        read(&file(&entries[..2], "100")).unwrap_err(),
        KeysetError::NoPrimary
    );
}

#[test]
fn other_spellings_read_the_same() {
    let clean = file(
        &[entry("9", true), entry("10", false), entry(BIG, false)],
        "10",
    );
    let utf16 = [0xff, 0xfe]
        .into_iter()
        .chain(clean.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [
        clean.replace('"', "").into_bytes(),
        format!("\u{feff}{}", clean.replace('\n', " \r\n")).into_bytes(),
        clean
            .replace("metadata:\n", "metadata:\n  creationTimestamp: null\n")
            .into_bytes(),
        clean
            .replace("v1alpha2", "v1alpha3")
            .replace("primaryId", "primaryID")
            .into_bytes(),
        clean.replace("03:04:05Z", "04:04:05+01:00").into_bytes(),
        utf16.collect(),
    ] {
        assert_eq!(
            Keyset::from_kops_yaml(&bytes).unwrap().to_kops_yaml(),
            clean
        );
    }
}

#[test]
fn what_would_change_the_signer_is_never_passed_over() {
    let clean = file(&[entry("9", true), entry("10", false)], "10");
    for (from, to, expected) in [
        (
            "primaryId",
            "primaryID",
            "line 14: unknown field `primaryID`; the nearest valid one is `primaryId`",
        ),
        (
            "distrustTimestamp",
            "distrusted",
            "line 7: unknown field `distrusted`; the nearest valid one is `distrustTimestamp`",
        ),
        (
            "2026-01-02T03:04:05Z",
            "02/01/2026",
            "line 7: expected a time such as 2027-01-31T12:00:00Z",
        ),
        (
            "\"9\"",
            "\"10\"",
            "line 11: expected an id that no other entry has",
        ),
        (
            "privateMaterial: ",
            "privateMaterial: =",
            "line 9: expected PEM in base64",
        ),
    ] {
        assert_eq!(
            read(&clean.replace(from, to)).unwrap_err().to_string(),
            expected
        );
    }
}
