//! What `import` and `sign` make of containers, damaged keys and weak keys.

use etcd_pki::{Certificate, PrivateKey};

use crate::forge::der::{bits, int, oid, pem, seq, tlv};
use crate::support::{Folder, system_program};

const SPEC: &str = "version: 1\nlayout: etcd\nname: demo\nmembers: [{name: a, hosts: [a.example]}]\n\
                    clients: [{name: backup}]\n";
const IMPORT: &str = "import --keyset etcd-clients-ca";
const MAKE_CA: &str = "req -x509 -nodes -subj /CN=old -days 999 -keyout ca.key -out ca.crt -newkey";

/// A project, after these openssl commands have run in its folder.
fn project(spec: &str, commands: &[&str]) -> Option<Folder> {
    let (openssl, folder) = (system_program("openssl")?, Folder::with_spec(spec));
    for command in commands {
        folder.run(&openssl, command).ok();
    }
    Some(folder)
}

#[test]
fn a_ca_is_imported_from_pkcs12_or_with_a_pkcs7_chain() {
    for inputs in ["ca.p12", "ca.p7b ca.key"] {
        let commands = [
            &*format!("{MAKE_CA} ed25519"),
            "pkcs12 -export -legacy -in ca.crt -inkey ca.key -passout pass:right -out ca.p12",
            "crl2pkcs7 -nocrl -certfile ca.crt -outform DER -out ca.p7b",
        ];
        let Some(folder) = project(SPEC, &commands) else {
            return;
        };
        let locked = folder.pki(&format!("{IMPORT} ca.crt ca.p12")).exits(2);
        locked
            .says("ca.p12")
            .says("is encrypted")
            .says("--passphrase-file FILE");

        folder.write("passphrase", "right\n");
        folder
            .pki(&format!("{IMPORT} {inputs} --passphrase-file passphrase"))
            .ok();
        folder.pki("apply").ok();
        let verify = "verify --role client --ca ca.crt --cert out/clients/backup/tls.crt";
        folder.pki(verify).ok();
    }
}

#[test]
fn a_java_keystore_is_named_with_the_command_that_converts_it() {
    let folder = Folder::with_spec(SPEC);
    folder.write("old/ca.jks", b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\0");
    for input in ["old/ca.jks", "old"] {
        let outcome = folder.pki(&format!("{IMPORT} {input}")).exits(2);
        outcome
            .says("a Java keystore")
            .says("keytool -importkeystore");
    }
}

#[test]
fn an_rsa_key_whose_numbers_do_not_fit_is_not_imported() {
    let commands = [
        &*format!("{MAKE_CA} rsa:2048"),
        "req -x509 -nodes -subj /CN=backup -CA ca.crt -CAkey ca.key -newkey rsa:2048 \
         -addext basicConstraints=CA:FALSE -keyout backup.key -out backup.crt",
        "rsa -in ca.key -traditional -outform DER -out ca.der",
        "rsa -in backup.key -traditional -outform DER -out backup.der",
    ];
    let Some(folder) = project(SPEC, &commands) else {
        return;
    };
    for name in ["ca", "backup"] {
        let (file, sound) = (format!("{name}.key"), folder.bytes(format!("{name}.der")));
        // In the modulus, and in the private exponent.
        for offset in [100, 400] {
            let mut damaged = sound.clone();
            damaged[offset] ^= 1;
            folder.write(&file, pem("RSA PRIVATE KEY", &damaged));
            let outcome = folder
                .pki("import ca.crt ca.key backup.crt backup.key")
                .exits(2);
            outcome.says(&file).says("numbers do not fit together");
            assert!(!folder.path("pki.lock").exists());
        }
        folder.write(&file, pem("RSA PRIVATE KEY", &sound));
    }
    folder
        .pki("import ca.crt ca.key backup.crt backup.key")
        .ok();
}

#[test]
fn an_ecdsa_key_whose_scalar_is_damaged_is_not_imported() {
    let make = format!("{MAKE_CA} ec -pkeyopt ec_paramgen_curve:P-256");
    let Some(folder) = project(SPEC, &[&make]) else {
        return;
    };
    let ca = Certificate::parse(&folder.bytes("ca.crt")).unwrap();
    let (curve, point) = (
        oid("1.2.840.10045.3.1.7"),
        bits(&ca.public_key().der()[26..]),
    );
    let key = seq(&[int(1), tlv(4, [7; 32]), tlv(0xa0, curve), tlv(0xa1, point)]);
    assert_ne!(
        PrivateKey::parse(&key).unwrap().public_key(),
        ca.public_key()
    );

    folder.write("ca.key", pem("EC PRIVATE KEY", &key));
    let outcome = folder.pki(&format!("{IMPORT} ca.crt ca.key")).exits(2);
    outcome.says("ca.key").says("numbers do not fit together");
}

#[test]
fn sign_refuses_a_weak_key_and_names_what_it_cannot_use() {
    let request = "req -new -nodes -subj /CN=a -keyout a.key -newkey";
    let commands = [
        &*format!("{request} rsa:1024 -out weak.csr"),
        &*format!("{request} rsa:2048 -out sound.csr"),
        &*format!("{request} rsa:512 -out tiny.csr"),
    ];
    let spec = format!("{SPEC}overrides: {{a/peer: {{key: csr}}}}\n");
    let Some(folder) = project(&spec, &commands) else {
        return;
    };
    folder.pki("apply").ok();
    for how in [
        "--role client --keyset etcd-clients-ca --name a",
        "--leaf a/peer",
    ] {
        let sign = |arguments| folder.pki(&format!("sign {arguments} {how}"));
        sign("weak.csr")
            .exits(1)
            .says("rsa-1024, which is weak")
            .never_says("BEGIN");
        assert_eq!(
            sign("weak.csr --format json").exits(1).json()["error"]["code"],
            "unfit-key"
        );
        sign("sound.csr").ok().never_says("weak");
        sign("tiny.csr")
            .exits(2)
            .says("cannot use the request's key (rsa-512)");
    }
}
