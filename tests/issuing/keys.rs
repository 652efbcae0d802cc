use etcd_pki::errors::{CsrError, KeyError};
use etcd_pki::{KeyAlgorithm, KeyEncoding, PrivateKey, PublicKey};

use crate::support::{Folder, system_program};

#[test]
fn every_key_type_goes_out_and_in_in_every_encoding_and_openssl_agrees() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let folder = Folder::new();
    for &algorithm in KeyAlgorithm::ALL {
        let key = PrivateKey::generate(algorithm).unwrap();
        assert_eq!(key.public_key().algorithm(), Some(algorithm));
        let traditional = match &algorithm.to_string()[..3] {
            "rsa" => "RSA PRIVATE KEY",
            "ecd" => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        for (encoding, label) in [
            (KeyEncoding::Traditional, traditional),
            (KeyEncoding::Pkcs8, "PRIVATE KEY"),
        ] {
            let pem = key.expose_pem(encoding);
            assert_eq!(
                pem.lines().next().unwrap(),
                format!("-----BEGIN {label}-----")
            );
            assert_eq!(
                PrivateKey::parse(pem.as_bytes())
                    .unwrap()
                    .expose_pem(encoding),
                pem
            );

            folder.write("key.pem", &pem);
            folder
                .run(
                    &openssl,
                    "pkey -in key.pem -pubout -outform DER -out public.der",
                )
                .ok();
            assert_eq!(
                folder.bytes("public.der"),
                key.public_key().der(),
                "{algorithm} {label}"
            );
            folder
                .run(&openssl, "pkey -in key.pem -outform DER -out key.der")
                .ok();
            assert_eq!(
                PrivateKey::parse(&folder.bytes("key.der"))
                    .unwrap()
                    .public_key(),
                key.public_key()
            );
        }
    }
}

#[test]
fn encrypted_keys_open_with_their_passphrase_only() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let folder = Folder::new();
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    folder.write("key.pem", key.expose_pem(KeyEncoding::Pkcs8));
    for how in [
        "pkcs8 -topk8",
        "pkcs8 -topk8 -scrypt",
        "pkcs8 -topk8 -v2 des3",
        "pkcs8 -topk8 -outform DER",
        "ec -aes128",
        "ec -aes192",
        "ec -aes256",
        "ec -des3",
    ] {
        folder
            .run(
                &openssl,
                &format!("{how} -in key.pem -passout pass:right -out sealed"),
            )
            .ok();
        let sealed = folder.bytes("sealed");
        assert_eq!(
            PrivateKey::parse(&sealed).unwrap_err(),
            KeyError::Encrypted,
            "{how}"
        );
        assert_eq!(
            PrivateKey::parse_with_passphrase(&sealed, b"wrong").unwrap_err(),
            KeyError::WrongPassphrase,
            "{how}"
        );
        assert_eq!(
            PrivateKey::parse_with_passphrase(&sealed, b"right")
                .unwrap()
                .public_key(),
            key.public_key(),
            "{how}"
        );
    }
}

#[test]
fn odd_keys_are_held_or_named() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let read = |how| PrivateKey::parse(Folder::new().run(&openssl, how).ok().stdout.as_bytes());
    assert_eq!(
        read("ecparam -name prime256v1 -genkey")
            .unwrap()
            .public_key()
            .to_string(),
        "ecdsa-p256"
    );
    assert_eq!(
        read("ecparam -name secp521r1 -genkey")
            .unwrap()
            .public_key()
            .to_string(),
        "ecdsa-p521"
    );
    assert_eq!(
        read("genrsa 1024").unwrap().public_key().to_string(),
        "rsa-1024"
    );
    assert_eq!(
        read("ecparam -name secp256k1 -genkey").unwrap_err(),
        KeyError::UnsupportedAlgorithm
    );
    assert_eq!(
        read("ecparam -name prime256v1 -genkey -param_enc explicit").unwrap_err(),
        KeyError::ExplicitCurve
    );
    assert_eq!(
        read("ecparam -name prime256v1").unwrap_err(),
        KeyError::NotFound
    );
}

#[test]
fn a_key_in_a_foreign_format_is_named() {
    for (kind, expected) in [
        ("OPENSSH", KeyError::OpenSsh),
        ("DSA", KeyError::UnsupportedAlgorithm),
    ] {
        let label = format!("{kind} PRIVATE KEY-----");
        let text = format!("-----BEGIN {label}\nAAAA\n-----END {label}\n");
        assert_eq!(PrivateKey::parse(text.as_bytes()).unwrap_err(), expected);
    }
}

#[test]
fn a_duplicate_outlives_its_original() {
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    let (copy, pem) = (key.duplicate(), key.expose_pem(KeyEncoding::Pkcs8));
    drop(key);
    assert_eq!(copy.expose_pem(KeyEncoding::Pkcs8), pem);
}

#[test]
fn debug_shows_no_key() {
    let key = PrivateKey::generate(KeyAlgorithm::Ed25519).unwrap();
    assert_eq!(
        format!("{key:?}"),
        format!("PrivateKey(ed25519, {})", key.public_key().fingerprint())
    );
}

#[test]
fn a_request_must_be_signed_by_its_own_key() {
    let key = rcgen::KeyPair::generate().unwrap();
    let request = rcgen::CertificateParams::default()
        .serialize_request(&key)
        .unwrap();
    let expected = PrivateKey::parse(&key.serialize_der()).unwrap();
    assert_eq!(
        &PublicKey::from_csr(request.pem().unwrap().as_bytes()).unwrap(),
        expected.public_key()
    );

    let mut der = request.der().to_vec();
    *der.last_mut().unwrap() ^= 1;
    assert_eq!(
        PublicKey::from_csr(&der).unwrap_err(),
        CsrError::BadSignature
    );
    assert_eq!(
        PublicKey::from_csr(key.serialize_pem().as_bytes()).unwrap_err(),
        CsrError::NotFound
    );
}
