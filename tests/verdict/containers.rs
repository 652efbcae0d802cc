//! PKCS#7, PKCS#12 and Java keystores, with OpenSSL as the other side.

use std::error::Error;
use std::path::PathBuf;

use etcd_pki::errors::{CertificateError, ContainerError, KeyError};
use etcd_pki::{
    Certificate, Identity, KeyAlgorithm, KeyEncoding, Keyset, PrivateKey, Remedy, Request,
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::bundle::Bundle;
use crate::differential::damage;
use crate::forge::der::{int, null, oid, pem, seq, tlv};
use crate::forge::{Draft, NOW};
use crate::support::{self, BINARY, Folder, Outcome, system_program};

const EXPORT: &str = "pkcs12 -export -in chain.crt -inkey leaf.key";
const JAVA_KEYSTORE: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\0";

/// A folder with `root.crt`, `leaf.key`, and `chain.crt`, which has the leaf and an intermediate.
struct Site {
    folder: Folder,
    openssl: PathBuf,
    bundle: Bundle,
}

impl Site {
    fn new() -> Option<Self> {
        let (openssl, folder) = (system_program("openssl")?, Folder::new());
        let bundle = Bundle::through(&Draft::leaf(), &Draft::ca("middle"), &Draft::ca("root"));
        folder.write("root.crt", &bundle.ca);
        folder.write("chain.crt", &bundle.cert);
        folder.write("leaf.key", &bundle.key);
        Some(Self {
            folder,
            openssl,
            bundle,
        })
    }

    /// Runs openssl, and gives the file that it wrote.
    fn make(&self, file: &str, arguments: &str) -> Vec<u8> {
        self.folder
            .run(&self.openssl, &format!("{arguments} -out {file}"))
            .ok();
        self.folder.bytes(file)
    }

    fn pki(&self, passphrase: Option<&str>, arguments: &str) -> Outcome {
        let mut command = self.folder.command(BINARY);
        command
            .args(arguments.split(' '))
            .args(["--at", "2030-06-01"]);
        support::run(command.envs(passphrase.map(|value| ("PKI_PASSPHRASE", value))))
    }

    fn inspect(&self, passphrase: Option<&str>, file: &str) -> Value {
        self.pki(passphrase, &format!("inspect {file} --format json"))
            .json()
    }
}

fn subjects(inspection: &Value) -> Vec<&str> {
    let certificates = inspection["certificates"].as_array().unwrap().iter();
    certificates
        .map(|each| each["subject"].as_str().unwrap())
        .collect()
}

#[test]
fn every_pkcs12_that_openssl_writes_is_read() {
    let Some(site) = Site::new() else { return };
    let expected = PrivateKey::parse(&site.bundle.key).unwrap();
    for how in [
        "-noiter",
        "-legacy",
        "-legacy -descert",
        "-legacy -keypbe PBE-SHA1-2DES -certpbe PBE-SHA1-RC2-128",
        "-keypbe aes-128-cbc -certpbe des-ede3-cbc -macalg sha512",
        "-keypbe aes-192-cbc -certpbe NONE -macalg sha384",
        "-keypbe NONE -macalg sha224 -nomaciter -name label",
        "-nomac -certpbe aes-256-cbc",
    ] {
        let file = site.make("a.p12", &format!("{EXPORT} -passout pass:grün {how}"));
        let key = PrivateKey::parse_with_passphrase(&file, "grün".as_bytes());
        assert_eq!(key.unwrap().public_key(), expected.public_key(), "{how}");
        let chain = Certificate::parse_all_with_passphrase(&file, "grün".as_bytes());
        assert_eq!(chain, Certificate::parse_all(&site.bundle.cert), "{how}");
        let inspection = site.inspect(Some("grün"), "a.p12");
        assert_eq!(subjects(&inspection), ["CN=leaf", "CN=middle"], "{how}");
        assert_eq!(inspection["keys"][0]["fits"], "a.p12", "{how}");

        assert_eq!(
            PrivateKey::parse(&file).unwrap_err(),
            KeyError::Encrypted,
            "{how}"
        );
        let wrong = PrivateKey::parse_with_passphrase(&file, b"green").unwrap_err();
        assert_eq!(wrong, KeyError::WrongPassphrase, "{how}");
    }
}

#[test]
fn an_empty_passphrase_need_not_be_given() {
    let Some(site) = Site::new() else { return };
    for how in ["-passout pass:", "-passout pass: -legacy"] {
        site.make("a.p12", &format!("{EXPORT} {how}"));
        for passphrase in [None, Some("that of another file")] {
            assert_eq!(
                subjects(&site.inspect(passphrase, "a.p12")).len(),
                2,
                "{how}"
            );
        }
    }
}

#[test]
fn a_pkcs7_chain_is_read_in_any_form_and_order() {
    let Some(site) = Site::new() else { return };
    let make = "crl2pkcs7 -nocrl -certfile root.crt -certfile chain.crt";
    let der = site.make("a.p7b", &format!("{make} -outform DER"));
    let signed = "cms -sign -in root.crt -signer chain.crt -inkey leaf.key -certfile all.crt";
    let others = Certificate::parse_all(&site.bundle.cert).unwrap()[1].to_pem();
    site.folder
        .write("all.crt", [others.as_bytes(), &site.bundle.ca].concat());
    let streamed = site.make("a.p7b", &format!("{signed} -stream -outform DER"));
    assert_eq!(streamed[1], 0x80, "this one has an indefinite length");

    let windows = pem("CERTIFICATE", &der).into_bytes();
    for file in [site.make("a.p7b", make), der, streamed, windows] {
        assert_eq!(Certificate::parse_all(&file).unwrap().len(), 3);
        site.folder.write("a.p7b", file);
        let inspection = site.inspect(None, "a.p7b");
        assert_eq!(subjects(&inspection), ["CN=leaf", "CN=middle", "CN=root"]);
    }
}

#[test]
fn openssl_reads_the_pkcs12_and_pkcs8_of_every_key_type() {
    let Some(site) = Site::new() else { return };
    let ca = Keyset::generate("ca", KeyAlgorithm::EcdsaP256, NOW).unwrap();
    for (algorithm, passphrase) in [
        (KeyAlgorithm::EcdsaP256, "grün"),
        (KeyAlgorithm::Ed25519, ""),
        (KeyAlgorithm::Rsa2048, "x"),
    ] {
        let leaf = ca
            .issue(&Request::client("java").key(algorithm), NOW)
            .unwrap();
        let chain = vec![
            leaf.certificate().clone(),
            ca.trust_bundle().certificates()[0].clone(),
        ];
        let identity = Identity::new(chain, leaf.into_private_key()).unwrap();
        let (key, file) = (
            identity.private_key(),
            identity.to_pkcs12(passphrase).unwrap(),
        );
        site.folder.write("a.p12", &file);
        let text = site.make(
            "a.pem",
            &format!("pkcs12 -in a.p12 -nodes -passin pass:{passphrase}"),
        );
        assert_eq!(Certificate::parse_all(&text).unwrap(), identity.chain());
        assert_eq!(
            PrivateKey::parse(&text).unwrap().public_key(),
            key.public_key()
        );
        let ours = PrivateKey::parse_with_passphrase(&file, passphrase.as_bytes());
        assert_eq!(ours.unwrap().public_key(), key.public_key());

        site.folder
            .write("a.pk8", key.expose_der(KeyEncoding::Pkcs8));
        let text = site.make("a.pem", "pkcs8 -nocrypt -inform DER -in a.pk8");
        assert_eq!(text, key.expose_pem(KeyEncoding::Pkcs8).as_bytes());
    }
}

#[test]
fn verify_judges_what_a_container_holds() {
    let Some(site) = Site::new() else { return };
    site.make("client.p12", &format!("{EXPORT} -passout pass:right"));
    site.make("client.p7b", "crl2pkcs7 -nocrl -certfile chain.crt");
    site.folder
        .write("other.crt", Draft::ca("other").self_signed());
    for file in ["client.p12", "client.p7b"] {
        let verify = |ca| site.pki(Some("right"), &format!("verify {file} {ca}"));
        verify("root.crt").ok().says("CN=leaf");
        verify("other.crt").exits(1).says("unknown-issuer");
    }

    site.make(
        "whole.p12",
        &format!("{EXPORT} -certfile root.crt -passout pass:right"),
    );
    site.folder.write("passphrase", "right\n");
    site.pki(None, "verify whole.p12 --passphrase-file passphrase")
        .ok()
        .says("CN=leaf");
}

#[test]
fn a_container_that_stays_shut_is_an_error_only_if_it_was_named() {
    let Some(site) = Site::new() else { return };
    let whole = site.make("client.p12", &format!("{EXPORT} -passout pass:right"));
    site.folder.write("store.jks", JAVA_KEYSTORE);
    site.folder.write("short.pfx", &whole[..200]);
    for (passphrase, file, words) in [
        (None, "client.p12", "give its passphrase"),
        (Some("wrong"), "client.p12", "does not open"),
        (Some("right"), "short.pfx", "cut short"),
        (None, "store.jks", "keytool -importkeystore"),
    ] {
        site.pki(passphrase, &format!("inspect {file}"))
            .exits(1)
            .says(words);
        let named = format!("verify root.crt chain.crt {file}");
        site.pki(passphrase, &named).exits(1).says(words);
        site.pki(passphrase, "verify .").ok().says(words);
    }
}

#[test]
fn etcd_itself_cannot_read_a_container() {
    let Some(site) = Site::new() else { return };
    let pkcs12 = site.make("server.p12", &format!("{EXPORT} -passout pass:"));
    let pkcs7 = site.make("a.p7b", "crl2pkcs7 -nocrl -certfile root.crt");
    for (file, words) in [
        (&*pkcs12, "is PKCS#12"),
        (&pkcs7, "PKCS#7"),
        (JAVA_KEYSTORE, "keytool"),
    ] {
        let bundle = || site.bundle.clone();
        bundle().ca(file).gives("error not-pem ca.crt", words);
        bundle().cert(file).gives("error not-pem tls.crt", words);
        bundle().key(file).gives("error not-pem tls.key", words);
    }

    // A file with the name of a PEM file is taken to be meant for etcd.
    site.folder.write("server.crt", pkcs12);
    site.pki(None, "verify root.crt server.crt")
        .exits(1)
        .says("etcd cannot read");

    let flags = "--cert-file=/server.p12 --key-file=/server.p12 --trusted-ca-file=/a.p7b \
                 --listen-client-urls=https://127.0.0.1:2379 --client-cert-auth";
    site.folder.write(
        "etcd.service",
        format!("[Service]\nExecStart=/usr/bin/etcd {flags}\n"),
    );
    for arguments in ["etcd.service --root .", "etcd.service server.p12 a.p7b"] {
        let outcome = site.pki(None, &format!("verify {arguments}")).exits(1);
        outcome
            .says("is PKCS#12, which etcd cannot")
            .says("is a PKCS#7 chain, which etcd cannot");
    }
}

/// A PKCS#12 file with no MAC, of these bags.
fn pkcs12(bags: &[Vec<u8>]) -> Vec<u8> {
    let data = |content| seq(&[oid("1.2.840.113549.1.7.1"), tlv(0xa0, tlv(4, content))]);
    seq(&[int(3), data(seq(&[data(seq(bags))]))])
}

/// An encrypted PKCS#8 key whose content is noise.
fn sealed(function: &str, parameters: &[Vec<u8>]) -> Vec<u8> {
    let derivation = seq(&[oid(function), seq(&[tlv(4, [0; 8]), parameters.concat()])]);
    let cipher = seq(&[oid("2.16.840.1.101.3.4.1.42"), tlv(4, [0; 16])]);
    seq(&[
        seq(&[oid("1.2.840.113549.1.5.13"), seq(&[derivation, cipher])]),
        tlv(4, [0; 32]),
    ])
}

#[test]
fn work_on_a_passphrase_is_limited_for_the_whole_file() {
    let (pbkdf2, scrypt) = ("1.2.840.113549.1.5.12", "1.3.6.1.4.1.11591.4.11");
    let bag = |key| seq(&[oid("1.2.840.113549.1.12.10.1.2"), tlv(0xa0, key)]);
    let legacy = seq(&[
        oid("1.2.840.113549.1.12.1.3"),
        seq(&[tlv(4, [0]), int(u64::MAX)]),
    ]);
    let mac = seq(&[seq(&[oid("1.3.14.3.2.26"), null()]), tlv(4, [0; 20])]);
    let mac = seq(&[mac, tlv(4, [0]), int(5_000_001)]);
    let mut files = vec![
        sealed(pbkdf2, &[int(5_000_001)]),
        sealed(scrypt, &[int(1 << 20), int(8), int(1)]),
        sealed(scrypt, &[int(2), int(1), int(1 << 40)]),
        pkcs12(&[bag(seq(&[legacy, tlv(4, [0; 8])]))]),
        seq(&[pkcs12(&[])[2..].to_vec(), mac]),
    ];
    if let Some(site) = Site::new() {
        // Each of the two keys is within the limit by itself.
        let first = site.make(
            "a.pk8",
            "pkcs8 -topk8 -in leaf.key -passout pass:x -outform DER",
        );
        files.push(pkcs12(&[
            bag(first),
            bag(sealed(pbkdf2, &[int(5_000_000)])),
        ]));
    }
    for file in files {
        let error = PrivateKey::parse_with_passphrase(&file, b"x").unwrap_err();
        assert_eq!(error, KeyError::Container(ContainerError::TooMuchWork));
        assert!(error.to_string().contains("limit of 5000000"), "{error}");
    }
}

#[test]
fn a_key_under_aes_gcm_opens() {
    use aws_lc_rs::{aead, pbkdf2};
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    for (arc, algorithm) in [(6, &aead::AES_128_GCM), (46, &aead::AES_256_GCM)] {
        let mut secret = vec![0; algorithm.key_len()];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA1,
            9.try_into().unwrap(),
            b"salt",
            b"x",
            &mut secret,
        );
        let mut data = key.expose_der(KeyEncoding::Pkcs8).to_vec();
        aead::LessSafeKey::new(aead::UnboundKey::new(algorithm, &secret).unwrap())
            .seal_in_place_append_tag(aead::Nonce::from(&[7; 12]), aead::Aad::empty(), &mut data)
            .unwrap();
        let derivation = seq(&[
            oid("1.2.840.113549.1.5.12"),
            seq(&[tlv(4, b"salt"), int(9)]),
        ]);
        let cipher = seq(&[oid(&format!("2.16.840.1.101.3.4.1.{arc}")), tlv(4, [7; 12])]);
        let scheme = seq(&[oid("1.2.840.113549.1.5.13"), seq(&[derivation, cipher])]);
        let file = seq(&[scheme, tlv(4, data)]);

        let opened = PrivateKey::parse_with_passphrase(&file, b"x").unwrap();
        assert_eq!(opened.public_key(), key.public_key());
        let wrong = PrivateKey::parse_with_passphrase(&file, b"y").unwrap_err();
        assert_eq!(wrong, KeyError::WrongPassphrase);
    }
}

#[test]
fn the_cause_and_remedy_of_a_shut_container_are_values() {
    let Some(site) = Site::new() else { return };
    let file = site.make("a.p12", &format!("{EXPORT} -passout pass:right"));
    let error = Certificate::parse_all(&file).unwrap_err();
    assert_eq!(
        error,
        CertificateError::Container(ContainerError::Encrypted)
    );
    let cause = error.source().unwrap().downcast_ref::<ContainerError>();
    assert_eq!(cause.unwrap().remedies(), [Remedy::Passphrase]);

    let file = site.make(
        "a.p12",
        &format!("{EXPORT} -legacy -keypbe PBE-SHA1-RC4-128 -passout pass:x"),
    );
    let error = PrivateKey::parse_with_passphrase(&file, b"x").unwrap_err();
    assert_eq!(error, KeyError::UnsupportedCipher);
}

#[test]
fn inspect_gives_a_cas_constraints() {
    use crate::forge::{dns, ip};
    let Some(site) = Site::new() else { return };
    let ca = Draft::ca("ca")
        .path_length(1)
        .constraints(&[dns("example")], &[ip("10.0.0.0/8")]);
    site.folder.write("ca.crt", ca.self_signed());
    let row = &site.inspect(None, "ca.crt")["certificates"][0];
    let read = json!([
        row["pathLength"],
        row["permittedNames"],
        row["excludedNames"]
    ]);
    assert_eq!(read, json!([1, ["DNS:example"], ["IP:10.0.0.0/8"]]));
    site.pki(None, "inspect ca.crt")
        .ok()
        .says("permits DNS:example; excludes IP:10.0.0.0/8");
}

#[test]
fn damaged_containers_never_give_another_key() {
    let Some(site) = Site::new() else { return };
    let expected = PrivateKey::parse(&site.bundle.key).unwrap();
    let files = [
        site.make(
            "a.p12",
            &format!("{EXPORT} -passout pass:x -noiter -nomaciter"),
        ),
        site.make(
            "a.p12",
            &format!("{EXPORT} -passout pass:x -noiter -nomaciter -legacy"),
        ),
        site.make("a.p7b", "crl2pkcs7 -nocrl -certfile chain.crt -outform DER"),
    ];
    for seed in 0..1_500 {
        let rng = &mut Rng::with_seed(seed);
        let file = damage::der(rng, &files[seed as usize % files.len()]);
        drop(Certificate::parse_all(&file));
        if let Ok(key) = PrivateKey::parse_with_passphrase(&file, b"x") {
            assert_eq!(key.public_key(), expected.public_key(), "seed {seed}");
        }
    }
}
