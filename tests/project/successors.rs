//! A successor is the same certificate with new dates, whichever program made the first.

use std::path::Path;

use etcd_pki::{ApplyOptions, Certificate, ErrorKind, Inputs, Rotation};
use fastrand::Rng;
use serde_json::json;
use time::{Duration, OffsetDateTime};

use crate::Site;
use crate::support::{Folder, assert_error, kubeadm_config, program, system_program};

const CLIENTS: usize = 12;
const NEW_KEY: &str = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
const AS_CA: &str = "-config /dev/null -days 3000 -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign,cRLSign";

/// Each field of what is signed, but for the serial, the signature's algorithm and the dates.
fn lasting_fields(certificate: &Certificate) -> Vec<Vec<u8>> {
    let items = |der: &[u8]| {
        yasna::parse_der(der, |all| all.collect_sequence_of(|item| item.read_der())).unwrap()
    };
    let mut fields = items(&items(certificate.der())[0]);
    let serial = usize::from(fields[0][0] == 0xa0);
    for position in [serial + 3, serial + 1, serial] {
        fields.remove(position);
    }
    fields
}

/// Imports `old/`, renews, and compares each pair of an old file and its output.
fn assert_renewed_alike(site: &Site, pairs: &[(String, String)]) {
    // The programs read the real clock.
    let now = OffsetDateTime::now_utc() + Duration::minutes(10);
    let mut inputs = Inputs::new();
    inputs.add_path(site.path("old")).unwrap();
    let imported = site
        .project()
        .import(&inputs, &Default::default(), now)
        .unwrap();
    for later in [1, 2].map(|days| now + Duration::days(days)) {
        site.apply_with(ApplyOptions::default().renew_all(true), later)
            .unwrap();
        for (path, output) in pairs {
            let (old, new) = (site.certificate(path), site.certificate(output));
            let both = format!("{imported}\n{path}\n{}{}", old.to_pem(), new.to_pem());
            assert!(
                old.serial() != new.serial() && old.not_after() < new.not_after(),
                "{both}"
            );
            assert!(lasting_fields(&old) == lasting_fields(&new), "{both}");
            let life = |leaf: &Certificate| leaf.not_after() - leaf.not_before();
            // The length is kept in whole days, without the time by which a leaf is backdated.
            assert!(
                (life(&old) - life(&new)).abs() <= Duration::hours(13),
                "{both}"
            );
        }
    }
}

/// A spec with these clients, whose leaves are `old/<name>.pem`.
fn site_with_clients() -> (Site, Vec<(String, String)>) {
    let names = (0..CLIENTS).map(|number| format!("app{number}"));
    let clients = Vec::from_iter(names.clone().map(|name| json!({"name": name})));
    let spec = json!({"version": 1, "layout": "etcd", "name": "demo", "etcd": {"oneCa": true}, "members": [{"name": "a"}], "clients": clients});
    let site = Site::new(&spec.to_string());
    std::fs::create_dir(site.path("old")).unwrap();
    let pairs = names.map(|name| {
        (
            format!("old/{name}.pem"),
            format!("out/clients/{name}/tls.crt"),
        )
    });
    (site, pairs.collect())
}

fn some<'a>(random: &mut Rng, items: &[&'a str]) -> Vec<&'a str> {
    let mut some = Vec::from_iter(items.iter().copied().filter(|_| random.bool()));
    random.shuffle(&mut some);
    some
}

#[test]
fn of_openssls_leaves() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    let (site, pairs) = site_with_clients();
    site.run(
        &openssl,
        &format!(
            "req -x509 {NEW_KEY} {AS_CA} -subj /CN=etcd-ca -keyout old/ca-key.pem -out old/ca.pem"
        ),
    )
    .ok();
    let random = &mut Rng::with_seed(1);
    for number in 0..CLIENTS {
        let name = format!("/CN=app{number}");
        let parts = [
            "/C=NL",
            "/L=Delft",
            "/O=One",
            "/O=Two",
            "/OU=Zürich",
            "/emailAddress=a@example.org",
            "/DC=example+UID=7",
            "/serialNumber=42",
        ];
        let mut subject = some(random, &parts);
        subject.insert(random.usize(..=subject.len()), &name);

        let names = [
            "DNS:App.example",
            "IP:192.0.2.7",
            "IP:2001:db8::7",
            "URI:spiffe://example.org/app",
            "email:a@example.org",
            "RID:1.2.3.4",
            "otherName:1.3.6.1.4.1.311.20.2.3;UTF8:app",
        ];
        let names = some(random, &names).join(",");
        let names = format!(
            "subjectAltName={}{names}",
            ["", "critical,"][random.usize(..2)]
        );
        let usages = format!(
            "extendedKeyUsage={}",
            [
                vec!["clientAuth"],
                some(random, &["serverAuth", "codeSigning", "1.2.3.4.5"])
            ]
            .concat()
            .join(",")
        );
        let others = [
            "keyUsage=critical,digitalSignature,nonRepudiation",
            "basicConstraints=CA:FALSE",
            "certificatePolicies=1.2.3.4",
            "crlDistributionPoints=URI:http://crl.example/ca.crl",
            "authorityInfoAccess=OCSP;URI:http://ocsp.example",
            "authorityKeyIdentifier=keyid,issuer:always",
            "nsComment=kept",
            "1.2.3.9=DER:0500",
        ];
        let mut extensions = some(random, &[&others[..], &[&usages]].concat());
        extensions.extend(names.contains(':').then_some(&*names));
        site.write("extensions", extensions.join("\n"));

        let key = [NEW_KEY, "-nodes -newkey rsa:2048", "-nodes -newkey ed25519"][random.usize(..3)];
        site.run(&openssl, &format!("req -new -config /dev/null -utf8 {key} -subj {} -keyout old/app{number}-key.pem -out request", subject.concat())).ok();
        // Without a file of extensions, OpenSSL before 3.2 writes version 1.
        let file = if number == 0 {
            ""
        } else {
            "-extfile extensions"
        };
        let days = random.u32(40..2000);
        site.run(&openssl, &format!("x509 -req -in request -CA old/ca.pem -CAkey old/ca-key.pem -set_serial {} -days {days} {file} -out old/app{number}.pem", number + 1)).ok();
    }
    assert_renewed_alike(&site, &pairs);
}

#[test]
fn of_cfssls_leaves() {
    let Some(cfssl) = program("cfssl") else {
        return;
    };
    let (site, pairs) = site_with_clients();
    let make = |stem: &str, arguments: &str, request: serde_json::Value| {
        site.write("request.json", request.to_string());
        let made = site
            .run(&cfssl, &format!("gencert {arguments} request.json"))
            .ok()
            .json();
        for (file, field) in [("", "cert"), ("-key", "key")] {
            site.write(
                format!("old/{stem}{file}.pem"),
                made[field].as_str().unwrap(),
            );
        }
    };
    make("ca", "-initca", json!({"CN": "etcd-ca"}));
    let random = &mut Rng::with_seed(2);
    for number in 0..CLIENTS {
        let usages = [
            vec!["signing", "client auth"],
            some(
                random,
                &["key encipherment", "server auth", "email protection"],
            ),
        ]
        .concat();
        let mut profile =
            json!({"usages": usages, "expiry": format!("{}h", random.u32(1000..30000))});
        if random.bool() {
            (profile["crl_url"], profile["ocsp_url"]) =
                (json!("http://crl.example"), json!("http://ocsp.example"));
        }
        site.write(
            "config.json",
            json!({"signing": {"default": profile}}).to_string(),
        );
        let names = serde_json::Map::from_iter(
            some(random, &["C", "ST", "L", "O", "OU"])
                .into_iter()
                .map(|part| (part.to_owned(), json!("NL"))),
        );
        let hosts = some(
            random,
            &[
                "app.example",
                "192.0.2.7",
                "a@example.org",
                "spiffe://example.org/app",
            ],
        );
        let key = [
            json!({"algo": "rsa", "size": 2048}),
            json!({"algo": "ecdsa", "size": 384}),
        ];
        let request = json!({"CN": format!("app{number}"), "names": [names], "hosts": hosts, "key": key[random.usize(..2)]});
        make(
            &format!("app{number}"),
            "-ca old/ca.pem -ca-key old/ca-key.pem -config config.json",
            request,
        );
    }
    assert_renewed_alike(&site, &pairs);
}

#[test]
fn of_kubeadms_leaves() {
    let Some(kubeadm) = program("kubeadm") else {
        return;
    };
    for settings in [
        "",
        "encryptionAlgorithm: ECDSA-P256\ncertificateValidityPeriod: 2000h\netcd: {local: {serverCertSANs: [db.example, '2001:db8::7'], peerCertSANs: ['*.db.example']}}",
    ] {
        let site = Site::new(
            "{version: 1, layout: kubeadm, name: demo, members: [{name: cp-1, hosts: [192.0.2.10]}]}",
        );
        site.write("kubeadm.yaml", kubeadm_config(&site.path("old")) + settings);
        site.run(&kubeadm, "init phase certs all --config kubeadm.yaml")
            .ok();
        let pairs = [
            "etcd/server",
            "etcd/peer",
            "etcd/healthcheck-client",
            "apiserver-etcd-client",
        ]
        .map(|name| {
            (
                format!("old/pki/{name}.crt"),
                format!("out/nodes/cp-1/etc/kubernetes/pki/{name}.crt"),
            )
        });
        assert_renewed_alike(&site, &pairs);
    }
}

/// A project on an imported CA that may sign only for some names.
fn constrained(openssl: &Path, signer: &str) -> Site {
    let site = Site(Folder::with_spec(
        "version: 1\nlayout: etcd\nname: demo\netcd: {oneCa: true}\nmembers: [{name: a, hosts: [a.etcd.example]}]\n",
    ));
    let names =
        "-addext 'nameConstraints=critical,permitted;DNS:etcd.example,permitted;DNS:localhost'";
    site.run(
        openssl,
        &format!("req -x509 {NEW_KEY} {AS_CA} -subj /CN=root -keyout root.key -out root.crt"),
    )
    .ok();
    site.run(openssl, &format!("req -x509 {NEW_KEY} {AS_CA} {names} {signer} -subj /CN=etcd-ca -keyout ca.key -out ca.crt")).ok();
    site.pki("import ca.crt ca.key --keyset etcd-ca").ok();
    site.pki("apply").ok();
    site
}

#[test]
fn a_next_ca_keeps_its_name_constraints_and_its_place_under_a_root() {
    let Some(openssl) = system_program("openssl") else {
        return;
    };
    for (signer, is_intermediate) in [("", false), ("-CA root.crt -CAkey root.key", true)] {
        let site = constrained(&openssl, signer);
        let stage = || {
            site.project()
                .rotate(&Rotation::stage(), OffsetDateTime::now_utc())
        };
        if is_intermediate {
            assert_error(stage(), ErrorKind::Rotation, "parent: self");
            site.edit(
                "members:",
                "keysets: [{name: etcd-ca, parent: self}]\nmembers:",
            );
        }
        stage().unwrap();
        let cas = Certificate::parse_all(&site.bytes("out/members/a/peers-ca.crt")).unwrap();
        assert_eq!(cas.len(), 2);
        for ca in cas {
            site.write("one.crt", ca.to_pem());
            site.run(&openssl, "x509 -in one.crt -noout -ext nameConstraints")
                .ok()
                .says("DNS:etcd.example");
        }
    }
}
