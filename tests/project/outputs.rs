//! The files and Secrets that a spec states under `outputs`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use etcd_pki::{
    ApplyOptions, Certificate, InstallOptions, KeyAlgorithm, KeyEncoding, Keyset, Nodes,
    PrivateKey, Request, Revocation, Rotation, Secret, Spec,
};
use time::Duration;

use crate::support::{BINARY, run, snapshot, system_program};
use crate::{NOW, SPEC, Site};

fn spec(outputs: &str) -> String {
    format!("{SPEC}outputs:\n  defaults: false\n{outputs}")
}

fn files(lines: &[&str]) -> String {
    let lines = lines.iter().map(|line| format!("    - {{{line}}}\n"));
    spec(&format!("  files:\n{}", lines.collect::<String>()))
}

fn paths(site: &Site) -> Vec<String> {
    let paths = snapshot(&site.path("out")).into_keys();
    let paths = paths.map(|path| path.display().to_string());
    paths.filter(|path| path != ".gitignore").collect()
}

#[track_caller]
fn assert_settled(site: &Site) {
    let before = site.files();
    assert_eq!(site.apply().unwrap().steps(), []);
    assert!(before == site.files());
    let outputs = snapshot(&site.path("out"));
    site.delete("out");
    site.apply().unwrap();
    assert!(outputs == snapshot(&site.path("out")));
}

#[test]
fn each_kind_of_content_is_written_where_the_spec_says() {
    let site = Site::applied(&files(&[
        "path: n/<member>/tls.pem, chain: <member>/server",
        "path: n/<member>/k8.pem, key: <member>/server, format: pkcs8, members: [b]",
        "path: ./app.der, certificate: app, format: der",
        "path: app.pem, pair: clients/app",
        "path: both.pem, bundle: [etcd-peers-ca, etcd-clients-ca]",
        "path: ca.key, caKey: etcd-peers-ca",
        "path: crl.pem, crl: etcd-clients-ca, format: pem",
    ]));
    assert_eq!(
        paths(&site).join(" "),
        "app.der app.pem both.pem ca.key crl.pem n/a/tls.pem n/b/k8.pem n/b/tls.pem n/c/tls.pem"
    );

    let key = |path| PrivateKey::parse(&site.bytes(path)).unwrap();
    assert!(
        site.read("out/n/b/k8.pem")
            .starts_with("-----BEGIN PRIVATE KEY-----")
    );
    assert_eq!(
        key("out/n/b/k8.pem").public_key(),
        site.certificate("out/n/b/tls.pem").public_key()
    );
    let app = Certificate::from_der(&site.bytes("out/app.der")).unwrap();
    assert_eq!(app, site.certificate("out/app.pem"));
    assert_eq!(key("out/app.pem").public_key(), app.public_key());
    let cas = Certificate::parse_all(&site.bytes("out/both.pem")).unwrap();
    let names: Vec<_> = cas.iter().map(|ca| ca.subject().to_string()).collect();
    assert_eq!(names, ["CN=etcd-peers-ca", "CN=etcd-clients-ca"]);
    assert_eq!(key("out/ca.key").public_key(), cas[0].public_key());
    assert!(
        site.read("out/crl.pem")
            .starts_with("-----BEGIN X509 CRL-----")
    );
    assert_settled(&site);

    site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    assert_ne!(key("out/app.pem").public_key(), app.public_key());
    assert_settled(&site);
}

#[test]
fn secrets_have_their_own_names_types_and_keys() {
    let site = Site::applied(&spec(
        "  secrets:
    - name: tls-<member>
      namespace: data
      type: Opaque
      labels: {app: kv}
      annotations: {example.com/note: 'two: words'}
      data: {tls.crt: {chain: <member>/peer}, tls.key: {key: <member>/peer}}
    - name: all
      data: {<member>.crt: {chain: <member>/server}, ca: {bundle: etcd-clients-ca}}
",
    ));
    assert_eq!(
        paths(&site).join(" "),
        "secrets/all.yaml secrets/tls-a.data.yaml secrets/tls-b.data.yaml secrets/tls-c.data.yaml"
    );
    let own = Secret::parse(site.bytes("out/secrets/tls-b.data.yaml")).unwrap();
    assert_eq!(
        (own.name(), own.namespace(), own.secret_type()),
        ("tls-b", Some("data"), "Opaque")
    );
    assert_eq!(own.labels()["app"], "kv");
    assert_eq!(own.annotations()["example.com/note"], "two: words");
    let all = Secret::parse(site.bytes("out/secrets/all.yaml")).unwrap();
    let keys: Vec<_> = all.expose_data().map(|(key, _)| key).collect();
    assert_eq!(keys, ["a.crt", "b.crt", "c.crt", "ca"]);
    assert_settled(&site);

    let parsed = Spec::parse(site.read("pki.yaml")).unwrap();
    assert_eq!(Spec::parse(parsed.to_yaml()).unwrap(), parsed);
    let json = serde_json::to_value(&parsed).unwrap();
    assert_eq!(serde_json::from_value::<Spec>(json).unwrap(), parsed);
}

#[test]
fn a_pkcs12_file_opens_in_openssl_and_a_rerun_keeps_it() {
    let site = Site::new(&files(&[
        "path: app.p12, pkcs12: app",
        "path: app.crt, chain: app",
    ]));
    site.pki("apply")
        .exits(2)
        .says("needs a passphrase")
        .says("PKI_PASSPHRASE=");
    assert!(!site.path("out").exists());
    let apply = || {
        run(site
            .command(BINARY)
            .arg("apply")
            .env("PKI_PASSPHRASE", "sesame"))
        .ok()
    };
    apply().never_says("sesame");
    let first = site.bytes("out/app.p12");
    site.delete("out");
    apply();
    assert!(site.bytes("out/app.p12") == first);

    if let Some(openssl) = system_program("openssl") {
        site.run(openssl, "pkcs12 -in out/app.p12 -passin pass:sesame -nodes")
            .ok()
            .says(&site.read("out/app.crt"))
            .says("BEGIN PRIVATE KEY");
    }
    let stated = Spec::parse(files(&["path: a.p12, pkcs12: app, passphrase: sesame"])).unwrap();
    assert!(!format!("{stated:?}").contains("sesame"));
}

#[test]
fn a_truststore_has_every_trusted_ca_and_a_rerun_keeps_it() {
    let site = Site::applied(&files(&[
        "path: trust.p12, truststore: [etcd-clients-ca, etcd-peers-ca], passphrase: changeit",
        "path: x/ca.crt, bundle: [etcd-clients-ca, etcd-peers-ca]",
        "path: app.crt, chain: app",
    ]));
    site.project().rotate(&Rotation::stage(), NOW).unwrap();
    assert_settled(&site);

    let sorted = |mut cas: Vec<Certificate>| {
        cas.sort_by_key(Certificate::fingerprint);
        cas
    };
    let cas = sorted(Certificate::parse_all(&site.bytes("out/x/ca.crt")).unwrap());
    assert_eq!(cas.len(), 4);
    let file = site.bytes("out/trust.p12");
    assert_eq!(sorted(Certificate::parse_all(&file).unwrap()), cas);
    let with = |passphrase: &[u8]| Certificate::parse_all_with_passphrase(&file, passphrase);
    assert_eq!(sorted(with(b"changeit").unwrap()), cas);
    assert_eq!(
        with(b"other").unwrap_err().to_string(),
        "the passphrase does not open the PKCS#12 file; check it"
    );

    let report = site.project().verify(NOW, Duration::DAY).unwrap();
    assert_eq!(report.findings(), []);
    let app = report
        .checked()
        .find(|each| each.subject == "CN=app")
        .unwrap();
    assert!(app.ca.as_ref().unwrap().ends_with("x/ca.crt"));
    site.pki("inspect out/trust.p12")
        .ok()
        .says("CN=etcd-peers-ca");

    let parsed = Spec::parse(site.read("pki.yaml")).unwrap();
    assert_eq!(Spec::parse(parsed.to_yaml()).unwrap(), parsed);
}

#[test]
fn a_truststore_needs_a_passphrase_before_anything_is_made() {
    let site = Site::new(&files(&["path: trust.p12, truststore: etcd-clients-ca"]));
    assert_eq!(
        site.apply().unwrap_err().to_string(),
        "the PKCS#12 file of etcd-clients-ca needs a passphrase; give one to this run, or write `passphrase` beside it in the spec"
    );
}

#[test]
fn installing_a_changed_truststore_calls_for_a_restart() {
    let site = Site::applied(&files(&[
        "path: nodes/a/opt/key.p12, pkcs12: app, passphrase: changeit",
        "path: nodes/a/opt/trust.p12, truststore: etcd-clients-ca, passphrase: changeit",
    ]));
    fs::create_dir(site.path("nodes")).unwrap();
    let install = || {
        let (nodes, options) = (Nodes::under(site.path("nodes")), InstallOptions::default());
        site.project().install(&nodes, &options, NOW).unwrap()
    };
    assert_eq!(install().restart(), [""; 0]);
    assert_eq!(install().steps(), []);

    site.project().rotate(&Rotation::stage(), NOW).unwrap();
    assert_eq!(install().restart(), ["a"]);
    assert!(site.bytes("nodes/a/opt/trust.p12") == site.bytes("out/nodes/a/opt/trust.p12"));
}

#[test]
fn a_client_can_have_no_common_name() {
    let site = Site::applied(SPEC);
    let subject = || {
        site.certificate("out/clients/app/tls.crt")
            .subject()
            .to_string()
    };
    site.edit("{name: app}", "{name: app, commonName: ''}");
    site.apply().unwrap();
    assert_eq!(subject(), "O=app");
    assert_settled(&site);
    site.apply_with(ApplyOptions::default().renew("app").rekey(true), NOW)
        .unwrap();
    assert_eq!(subject(), "O=app");

    site.edit("''}", "'', organizations: [web]}");
    site.apply().unwrap();
    assert_eq!(subject(), "O=web");
    assert_eq!(
        Spec::parse(site.read("pki.yaml").replace("[web]", "[]"))
            .unwrap_err()
            .to_string(),
        "line 9: clients/app would have no name at all; give it `organizations`, or drop that field"
    );
}

#[test]
fn the_successor_of_an_imported_client_can_have_no_common_name() {
    let site = Site::new(SPEC);
    let ca = Keyset::generate("etcd-clients-ca", KeyAlgorithm::EcdsaP256, NOW).unwrap();
    site.write("old/keyset.yaml", ca.to_kops_yaml());
    let leaf = ca
        .issue(&Request::client("app").organization("web"), NOW)
        .unwrap();
    site.write("old/app.crt", leaf.chain_pem());
    site.write(
        "old/app.key",
        leaf.private_key().expose_pem(KeyEncoding::Pkcs8).as_bytes(),
    );
    let mut inputs = etcd_pki::Inputs::new();
    inputs.add_path(site.path("old")).unwrap();
    site.project()
        .import(&inputs, &Default::default(), NOW)
        .unwrap();

    site.edit("{name: app}", "{name: app, commonName: ''}");
    for now in [NOW, NOW + Duration::days(300)] {
        site.apply_with(ApplyOptions::default(), now).unwrap();
        let renewed = site.certificate("out/clients/app/tls.crt");
        assert_eq!(renewed.subject().to_string(), "O=web");
        assert!(renewed.not_after() > now + Duration::days(360));
    }
}

#[test]
fn a_stated_owner_and_mode_are_set_and_restored() {
    let site = Site::new(SPEC);
    let own = site.path("pki.yaml").metadata().unwrap();
    // Only root can give a file away.
    let (user, group) = if own.uid() == 0 {
        (1234, 4321)
    } else {
        (own.uid(), own.gid())
    };
    let line = format!("path: k, key: app, mode: '0640', owner: '{user}:{group}'");
    site.write("pki.yaml", files(&[&line]));
    let access = || {
        site.apply().unwrap();
        let found = site.path("out/k").metadata().unwrap();
        (found.uid(), found.gid(), found.mode() & 0o777)
    };
    assert_eq!(access(), (user, group, 0o640));
    assert_settled(&site);
    fs::set_permissions(site.path("out/k"), fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(access(), (user, group, 0o640));

    site.write(
        "pki.yaml",
        files(&["path: k, key: app, owner: no-such-user"]),
    );
    let error = site.apply().unwrap_err().to_string();
    assert!(
        error.contains("this machine has no user `no-such-user`"),
        "{error}"
    );
}

#[test]
fn a_link_cannot_lead_an_output_elsewhere() {
    let site = Site::new(&files(&["path: n/k, key: app"]));
    fs::create_dir_all(site.path("out")).unwrap();
    fs::create_dir_all(site.path("elsewhere")).unwrap();
    symlink(site.path("elsewhere"), site.path("out/n")).unwrap();
    let error = site
        .project()
        .apply(&ApplyOptions::default(), NOW)
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("is a link that leads out of `out`"),
        "{error}"
    );
    assert!(snapshot(&site.path("elsewhere")).is_empty());
}

#[test]
fn turning_the_defaults_off_deletes_them_and_what_is_left_is_verified() {
    let site = Site::applied(SPEC);
    let lines = [
        "path: a/x.crt, chain: a/peer",
        "path: b/ca.crt, bundle: etcd-peers-ca",
    ];
    site.write("pki.yaml", files(&lines));
    site.apply().unwrap();
    assert_eq!(paths(&site), ["a/x.crt", "b/ca.crt"]);
    let is_sound = || {
        site.project()
            .verify(NOW, Duration::DAY)
            .unwrap()
            .findings()
            .is_empty()
    };
    assert!(is_sound());
    let other = Site::applied(SPEC);
    site.write("out/a/x.crt", other.bytes("out/members/a/peer.crt"));
    assert!(!is_sound());
}

#[test]
fn an_output_that_cannot_be_made_is_refused_with_its_line() {
    for (line, expected) in [
        ("path: ../k, key: app", "`..` could lead out of `out`"),
        ("path: a/../../k, key: app", "`..` could lead out of `out`"),
        ("path: /etc/k, key: app", "it must be relative to `out`"),
        ("path: 'C:/k', key: app", "it must be relative to `out`"),
        ("path: '..\\k', key: app", "no backslash"),
        ("path: a/, key: app", "it must end with a file's name"),
        (
            "path: .gitignore, key: app",
            "keeps `out` from being committed",
        ),
        (
            "path: '{member}/k', key: app",
            "the only placeholder is <member>",
        ),
        ("path: k", "exactly one of `certificate`"),
        (
            "path: k, key: app, chain: app",
            "exactly one of `certificate`",
        ),
        ("path: k, key: <member>/peer", "needs <member> in the path"),
        ("path: k, key: a/pear", "the nearest is `a/peer`"),
        (
            "path: k, crl: root",
            "the spec has etcd-clients-ca, etcd-peers-ca",
        ),
        (
            "path: <member>, key: app, members: [d]",
            "there is no member `d`",
        ),
        (
            "path: k, chain: app, format: pkcs8",
            "`format: pkcs8` is for `key`",
        ),
        (
            "path: k, key: app, roots: true",
            "`roots` is only for `bundle`",
        ),
        (
            "path: k, truststore: etcd-peers-ca, format: pem",
            "`truststore` take no format",
        ),
        ("path: k, truststore: []", "expected at least one keyset"),
        ("path: k, key: app, mode: 416", "`416` is not a valid mode"),
        ("path: k, key: app, owner: 'a b'", "is not a valid owner"),
    ] {
        let error = Spec::parse(files(&[line])).unwrap_err();
        assert!(error.to_string().contains(expected), "{line}: {error}");
        assert_eq!(error.line(), Some(13), "{line}");
    }

    let error = |spec: String| Spec::parse(spec).unwrap_err().to_string();
    assert!(error(files(&["path: k, key: app", "path: K, key: app"])).contains("a second `K`"));
    assert!(error(files(&["path: k, key: app", "path: k/k, key: app"])).contains("as a folder"));
    let typed = "  secrets: [{name: s, type: kubernetes.io/tls, data: {k: {key: app}}}]";
    assert!(error(spec(typed)).contains("needs the entry `tls.crt`"));
}
