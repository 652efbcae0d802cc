//! Certificate requests: made, described, and refused for their true cause.

use etcd_pki::errors::CsrError;
use etcd_pki::{CertificateRequest, Host, KeyAlgorithm, PrivateKey, PublicKey};
use serde_json::json;

use crate::forge::der::{common_name, int, oid, seq, tlv};
use crate::forge::{Draft, Scheme};
use crate::support::{Folder, system_program};

#[test]
fn a_request_made_from_a_key_is_read_by_openssl_and_described() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let folder = Folder::new();
    let hosts: [Host; 2] = ["a.example", "192.0.2.1"].map(|host| host.parse().unwrap());
    for algorithm in [
        KeyAlgorithm::EcdsaP384,
        KeyAlgorithm::Ed25519,
        KeyAlgorithm::Rsa2048,
    ] {
        let key = PrivateKey::generate(algorithm).unwrap();
        let request = CertificateRequest::new(&key, Some("a"), &["x", "y"], &hosts).unwrap();
        folder.write("a.csr", request.to_pem());
        let outcome = folder
            .run(&openssl, "req -in a.csr -verify -noout -text")
            .ok();
        outcome
            .says("verify OK")
            .says("DNS:a.example, IP Address:192.0.2.1");

        folder
            .run(&openssl, "req -in a.csr -outform DER -out a.der")
            .ok();
        for file in ["a.csr", "a.der"] {
            let read = CertificateRequest::parse(&folder.bytes(file)).unwrap();
            assert_eq!(
                (read.public_key(), read.hosts()),
                (key.public_key(), &hosts[..])
            );
            let expected = json!([{
                "file": file,
                "subject": "O=x,O=y,CN=a",
                "hosts": ["a.example", "192.0.2.1"],
                "key": algorithm,
                "keySha256": key.public_key().fingerprint(),
                "fault": null,
            }]);
            let inspection = folder
                .pki(&format!("inspect {file} --format json"))
                .ok()
                .json();
            assert_eq!(inspection["requests"], expected);
            assert_eq!(inspection["unreadable"], json!([]));
        }
    }
}

#[test]
fn a_request_is_refused_for_its_true_cause() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let folder = Folder::new();
    let curve = "ec -pkeyopt ec_paramgen_curve";
    for (how, words) in [
        (format!("{curve}:P-256 -sha1"), "signed with SHA-1"),
        ("rsa:1024 -md5".into(), "signed with MD5"),
        (
            "rsa:1024 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:8".into(),
            "RSA-PSS",
        ),
        ("rsa:512".into(), "key (rsa-512)"),
        (format!("{curve}:P-224"), "key (ecdsa-p224)"),
        (format!("{curve}:secp256k1"), "as its curve"),
        (
            format!("{curve}:P-256 -pkeyopt ec_param_enc:explicit"),
            "as its curve",
        ),
        ("ed448".into(), "key (ed448)"),
    ] {
        let make = format!("req -new -nodes -subj /CN=a -keyout a.key -out a.csr -newkey {how}");
        folder.run(&openssl, &make).ok();
        let error = PublicKey::from_csr(&folder.bytes("a.csr")).unwrap_err();
        assert!(error.to_string().contains(words), "{how}: {error}");
        folder.pki("inspect a.csr").ok().says("request").says(words);
    }

    let cut_short = &folder.bytes("a.csr")[..99];
    assert_eq!(PublicKey::from_csr(cut_short), Err(CsrError::Malformed));
}

#[test]
fn unusual_attributes_do_not_spoil_a_request() {
    let holder = Draft::leaf();
    let password = seq(&[oid("1.2.840.113549.1.9.7"), tlv(0x31, tlv(0x16, "ia5"))]);
    for attributes in [Vec::new(), tlv(0xa0, password)] {
        let body = seq(&[
            int(0),
            common_name("a"),
            holder.key.spki.clone(),
            attributes,
        ]);
        let key = PublicKey::from_csr(&holder.seal(Scheme::Plain(256), body));
        assert_eq!(key.unwrap().der(), holder.key.spki);
    }
}
