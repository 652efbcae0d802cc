//! Changes that would cut someone off are refused, and adoption keeps what it finds.

use etcd_pki::{
    Action, ApplyOptions, Certificate, ErrorKind, KeyAlgorithm, Party, Phase, PrivateKey, Request,
    Revocation, Role, Rotation, Verifier,
};
use time::Duration;

use crate::adopting::{import, init, write_pair};
use crate::cluster::Cluster;
use crate::guards::objections;
use crate::installers::{self, Ca, NOW, Profile, Usages};
use crate::support::{Folder, assert_error};
use crate::{SPEC, Site, listed, notices, steps};

const TLS: &str = "n/opt/tls";
const OUT: &str = "out/nodes/db1/opt/tls";

/// One member with one pair for both ports. `more` adds to its settings.
fn node(ca: &Ca, profile: Profile, more: &str) -> Site {
    let site = Site(Folder::new());
    site.write(format!("{TLS}/ca.pem"), &ca.pair.certificate);
    site.write("vault/ca.key", &ca.pair.key);
    write_pair(&site, &format!("{TLS}/server"), &ca.issue(profile));
    let mut settings =
        format!("ETCD_NAME=db1\nETCD_INITIAL_CLUSTER=db1=https://192.0.2.1:2380\n{more}\n");
    for (port, urls) in [
        (2379, "LISTEN_CLIENT"),
        (2379, "ADVERTISE_CLIENT"),
        (2380, "LISTEN_PEER"),
        (2380, "INITIAL_ADVERTISE_PEER"),
    ] {
        settings += &format!("ETCD_{urls}_URLS=https://192.0.2.1:{port}\n");
    }
    for side in ["ETCD", "ETCD_PEER"] {
        for (setting, file) in [
            ("CERT", "server"),
            ("KEY", "server-key"),
            ("TRUSTED_CA", "ca"),
        ] {
            settings += &format!("{side}_{setting}_FILE=/opt/tls/{file}.pem\n");
        }
    }
    site.write("n/etc/default/etcd", settings);
    site
}

fn member() -> Profile {
    Profile::new("CN=db1", Usages::Both, "192.0.2.1")
}

fn adopt(site: &Site) -> etcd_pki::Plan {
    init(site, &["n"]);
    import(site, &["n", "vault"]).unwrap();
    site.apply_with(ApplyOptions::default(), NOW).unwrap()
}

fn certificates(site: &Site, path: &str) -> Vec<Certificate> {
    Certificate::parse_all(&site.bytes(path)).unwrap()
}

#[test]
fn an_edit_that_moves_members_to_another_ca_is_refused_unless_forced() {
    let site = Site::applied(SPEC);
    site.edit("name: demo", "name: demo\netcd: {oneCa: true}");
    let broken = listed(site.apply(), ErrorKind::BreaksConnection);
    let first =
        "clients/app to the client port of a: with the port's new leaf and the caller's old CAs, ";
    assert!(broken[0].starts_with(first), "{broken:?}");

    let plan = site
        .apply_with(ApplyOptions::default().force(true), crate::NOW)
        .unwrap();
    assert!(notices(&plan).contains(&"cuts-off"), "{plan}");
}

#[test]
fn the_safe_way_that_the_refusal_names_leads_to_one_ca() {
    let site = Site::applied(SPEC);
    site.write(
        "pki.yaml",
        format!("{SPEC}  - {{name: first, keyset: etcd-ca}}\nkeysets: [{{name: etcd-ca}}]"),
    );
    site.apply().unwrap();
    for keyset in ["etcd-ca", "etcd-clients-ca", "etcd-peers-ca"] {
        site.write(
            format!("{keyset}.crt"),
            site.keyset(keyset).trust_bundle().to_pem(),
        );
    }

    let trusting = |keyset| format!("{{name: {keyset}, alsoTrust: etcd-ca.crt}}");
    site.edit(
        "[{name: etcd-ca}]",
        &format!(
            "[{{name: etcd-ca}}, {}, {}]",
            trusting("etcd-clients-ca"),
            trusting("etcd-peers-ca")
        ),
    );
    assert_eq!(
        site.apply().unwrap().restart(),
        ["a", "b", "c", "clients/app"]
    );

    let moved = format!("{SPEC}etcd: {{oneCa: true}}\n");
    site.write("pki.yaml", &moved);
    assert_error(
        site.apply(),
        ErrorKind::BreaksConnection,
        "Keep the old CA trusted",
    );
    site.write("pki.yaml", format!("{moved}keysets: [{{name: etcd-ca, alsoTrust: [etcd-clients-ca.crt, etcd-peers-ca.crt]}}]"));
    site.apply().unwrap();
    assert_eq!(
        site.certificate("out/clients/app/tls.crt").hosts(),
        ["0.0.0.0".parse().unwrap()]
    );
    site.write("pki.yaml", &moved);
    assert_eq!(notices(&site.apply().unwrap()), ["cuts-off"]);
    assert_eq!(
        site.read("out/members/a/peers-ca.crt"),
        site.read("etcd-ca.crt")
    );
}

#[test]
fn an_output_cannot_put_something_unfit_at_one_of_the_layouts_paths() {
    for (output, cause) in [
        (
            "{path: members/b/peers-ca.crt, bundle: etcd-clients-ca}",
            "the port's new CAs",
        ),
        (
            "{path: members/b/peer.key, key: a/peer}",
            "members/b/peer.key would not hold the key",
        ),
    ] {
        let site = Site::applied(SPEC);
        site.write("pki.yaml", format!("{SPEC}outputs: {{files: [{output}]}}"));
        assert_error(site.apply(), ErrorKind::BreaksConnection, cause);
    }
}

#[test]
fn a_short_rotation_is_refused_where_a_file_would_lack_the_cross_certificate() {
    let files = "[{path: <member>/peer.crt, certificate: <member>/peer}, {path: <member>/peer.key, key: <member>/peer}, {path: <member>/ca.crt, bundle: etcd-peers-ca}]";
    let site = Site::applied(&format!(
        "{SPEC}outputs: {{defaults: false, files: {files}}}"
    ));
    let stage = || {
        site.project()
            .rotate(&Rotation::stage().cross_sign(true), crate::NOW)
    };
    assert_error(
        stage(),
        ErrorKind::BreaksConnection,
        "Write `chain` in place of `certificate`",
    );
    site.edit("certificate:", "chain:");
    site.apply().unwrap();
    stage().unwrap();
}

#[test]
fn a_spec_that_was_derived_from_certificates_makes_no_ca() {
    let site = node(&Ca::new("CN=own"), member(), "");
    init(&site, &["n"]);
    let plan = site.project().plan(&ApplyOptions::default(), NOW).unwrap();
    assert_eq!(
        steps(&plan),
        ["import etcd-ca: missing", "import db1/peer: missing"]
    );
    let applied = site.project().apply(&ApplyOptions::default(), NOW);
    assert_error(
        applied,
        ErrorKind::NoCa,
        "the CA of etcd-ca has not been imported",
    );
    assert!(!site.path("out").exists());
}

#[test]
fn an_import_of_one_ports_files_makes_no_ca_for_the_other() {
    let (site, ca) = (Site::new(SPEC), Ca::new("CN=own"));
    write_pair(&site, "old/clients-ca", &ca.pair);
    write_pair(&site, "old/server", &ca.issue(member()));
    import(&site, &["old"]).unwrap();
    assert_error(
        site.project().apply(&ApplyOptions::default(), NOW),
        ErrorKind::NoCa,
        "etcd-peers-ca",
    );
}

#[test]
fn adoption_keeps_each_trusted_ca_and_a_leaf_that_lacks_only_loopback() {
    let (own, apps) = (Ca::new("CN=own"), Ca::new("CN=apps"));
    let site = node(&own, member().days(3300), "");
    site.write(
        format!("{TLS}/ca.pem"),
        own.pair.certificate.clone() + &apps.pair.certificate,
    );
    adopt(&site);
    for file in ["ca.pem", "server.pem"] {
        assert_eq!(
            certificates(&site, &format!("{OUT}/{file}")),
            certificates(&site, &format!("{TLS}/{file}"))
        );
    }
}

#[test]
fn the_first_apply_says_that_a_renewed_leaf_must_be_deployed() {
    let plan = adopt(&node(&Ca::new("CN=own"), member().days(91 + 20), ""));
    assert!(
        plan.steps()
            .iter()
            .any(|step| step.action() == Action::Renew),
        "{plan}"
    );
    assert!(plan.next()[0].text.starts_with("deploy "), "{plan}");
}

#[test]
fn a_new_key_has_the_type_of_the_old() {
    let site = node(&Ca::new("CN=own"), member().rsa(), "");
    adopt(&site);
    site.apply_with(ApplyOptions::default().renew_all(true).rekey(true), NOW)
        .unwrap();
    let [old, new] = [TLS, OUT].map(|folder| site.certificate(&format!("{folder}/server.pem")));
    assert_ne!(old.public_key(), new.public_key());
    assert_eq!(old.public_key().to_string(), new.public_key().to_string());
}

#[test]
fn an_import_takes_the_leaf_that_the_installer_has_issued_since() {
    let ca = Ca::new("CN=own");
    let site = node(&ca, member(), "");
    adopt(&site);
    let keyset = site.keyset("etcd-ca");
    let later = NOW + Duration::days(10);
    let newer = keyset
        .issue(
            &Request::peer("db1").host("192.0.2.1".parse().unwrap()),
            later,
        )
        .unwrap();
    site.write(format!("{TLS}/server.pem"), newer.chain_pem());
    site.write(
        format!("{TLS}/server-key.pem"),
        newer.private_key().expose_pem(etcd_pki::KeyEncoding::Pkcs8),
    );

    let inputs = crate::adopting::inputs(&site, &["n"]);
    site.project()
        .import(&inputs, &Default::default(), later)
        .unwrap();
    site.apply_with(ApplyOptions::default(), later).unwrap();
    assert_eq!(
        site.certificate(&format!("{OUT}/server.pem")),
        *newer.certificate()
    );
}

#[test]
fn a_revocation_fails_if_no_output_brings_a_member_the_crl() {
    for (setting, is_delivered) in [
        ("", false),
        (
            "ETCD_CLIENT_CRL_FILE=/opt/tls/ca.crl\nETCD_PEER_CRL_FILE=/opt/tls/ca.crl",
            true,
        ),
    ] {
        let site = node(&Ca::new("CN=own"), member().days(36500), setting);
        adopt(&site);
        let revoked = site.pki("revoke 0badc0de --keyset etcd-ca --format json");
        let said = revoked.exits(i32::from(!is_delivered)).stdout;
        assert_eq!(said.contains("crl-undelivered"), !is_delivered, "{said}");
    }
}

#[test]
fn a_revocation_changes_the_members_secrets() {
    let site = Site::applied(SPEC);
    let before = site.read("out/secrets/demo-a-server.yaml");
    site.project()
        .revoke(&Revocation::new("app"), crate::NOW)
        .unwrap();
    assert_ne!(site.read("out/secrets/demo-a-server.yaml"), before);
}

#[test]
fn a_ca_that_kubernetes_also_uses_is_rotated_only_once_that_is_confirmed() {
    let (installation, site) = (installers::hard_way(), Site(Folder::new()));
    crate::support::copy_tree(&installation.folder.path("node"), &site.path("n"));
    init(&site, &["n"]);
    import(&site, &["n"]).unwrap();
    site.apply_with(ApplyOptions::default().renew_all(true), NOW)
        .unwrap();

    // The API server also serves with the certificate that it shows to etcd.
    let path = "out/nodes/controller-0/var/lib/kubernetes/kubernetes.pem";
    let verifier = Verifier::new(site.keyset("etcd-ca").trust_bundle(), NOW)
        .hosts(["kubernetes".parse().unwrap()]);
    assert!(
        verifier
            .check_chain(path, &certificates(&site, path), Role::Server)
            .is_ok()
    );

    assert_eq!(
        objections(site.project().rotate(&Rotation::stage(), NOW)),
        ["unconfirmed -"]
    );
    site.project()
        .rotate(&Rotation::stage().confirm(Party::SharedCa), NOW)
        .unwrap();
}

#[test]
fn no_namespace_is_guessed_and_a_port_without_tls_is_recorded() {
    let workload = installers::bitnami().folder.read("db/workload.yaml");
    let lines = workload
        .lines()
        .filter(|line| !line.contains("namespace: db") && !line.contains("\"namespace\": \"db\""));
    let folder = Folder::new();
    folder.write("workload.yaml", Vec::from_iter(lines).join("\n"));
    folder.pki("init --from workload.yaml").ok();
    folder.pki("apply").ok();
    assert!(
        !folder
            .read("out/secrets/etcd-peer-certs.yaml")
            .contains("namespace")
    );

    let site = Site(Folder::new());
    let command = "[/etcd-manager, --cluster-name=etcd-events, --dns-suffix=.internal.k.example, '--client-urls=http://__name__:4002', '--peer-urls=http://__name__:2381', --etcd-insecure=true]";
    site.write("events.yaml", format!("{{apiVersion: v1, kind: Pod, metadata: {{name: m}}, spec: {{containers: [{{name: m, command: {command}}}]}}}}"));
    site.pki("init --from events.yaml --member a=192.0.2.1")
        .ok();
    assert!(site.read("pki.yaml").contains("http://192.0.2.1:4002"));
}

#[test]
fn both_cas_of_a_rotation_are_imported_from_a_kops_node() {
    let spec = "{version: 1, layout: kops, name: k.example, kops: {clusters: [main]}, members: [{name: a, hosts: [192.0.2.1]}]}";
    let (source, keyset) = (Site::applied(spec), "etcd-clients-ca");
    let no_evidence = || etcd_pki::ProbeReport::from_observations([], crate::NOW);
    for step in [Rotation::stage(), Rotation::promote()] {
        let step = step
            .keyset(keyset)
            .evidence(no_evidence(), "1m".parse().unwrap());
        source
            .project()
            .rotate(&step.force(true), crate::NOW)
            .unwrap();
    }
    let site = Site::new(spec);
    let inputs = crate::adopting::inputs(&source, &["out/nodes/a"]);
    site.project()
        .import(&inputs, &Default::default(), crate::NOW)
        .unwrap();
    assert_eq!(site.keyset(keyset).phase(), Phase::Promoted);
    assert_eq!(
        site.keyset(keyset).primary().certificate(),
        source.keyset(keyset).primary().certificate()
    );
}

#[test]
fn a_second_renewal_cannot_pass_for_the_first() {
    let mut cluster = Cluster::start();
    cluster.step(Rotation::renew()).unwrap();
    cluster.roll(0..3);
    cluster.step(Rotation::retire()).unwrap();

    cluster.now += Duration::days(1);
    cluster.step(Rotation::renew()).unwrap();
    (0..3).for_each(|member| cluster.deploy(member));
    assert_eq!(
        objections(cluster.step(Rotation::retire()))[0],
        "not-loaded a"
    );
    cluster.roll(0..3);
    cluster.step(Rotation::retire()).unwrap();
}

#[test]
fn new_keys_that_were_asked_for_at_the_stage_come_with_the_promotion() {
    let mut cluster = Cluster::start();
    let key = |cluster: &Cluster| cluster.site.read("out/members/a/peer.key");
    let leaked = key(&cluster);
    cluster.step(Rotation::stage().rekey(true)).unwrap();
    cluster.roll(0..3);
    cluster.step(Rotation::promote()).unwrap();
    assert_ne!(key(&cluster), leaked);
}

#[test]
fn a_request_is_refused_for_a_key_that_another_leaf_has() {
    let site = Site::applied(&format!(
        "{SPEC}overrides: {{a/peer: {{key: csr}}, b/peer: {{key: csr}}}}"
    ));
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    let sign = |leaf| site.project().sign_leaf(leaf, key.public_key(), crate::NOW);
    sign("a/peer").unwrap();
    assert_error(sign("b/peer"), ErrorKind::UnfitKey, "a/peer");

    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    let sign = |name| {
        site.project().sign(
            "etcd-clients-ca",
            &Request::client(name),
            key.public_key(),
            crate::NOW,
        )
    };
    sign("one").unwrap();
    sign("one").unwrap();
    assert_error(sign("two"), ErrorKind::UnfitKey, "is that of CN=one");
}

#[test]
fn a_request_is_refused_for_a_weak_key_and_its_files_name_is_no_user() {
    let Some(openssl) = crate::support::system_program("openssl") else {
        return;
    };
    let site = Site::new(SPEC);
    site.pki("apply").ok();
    site.run(
        &openssl,
        "req -new -nodes -newkey rsa:1024 -subj /CN=intern -keyout own.key -out root.csr",
    )
    .ok();
    let sign = "sign root.csr --role client --keyset etcd-clients-ca";
    site.pki(sign).exits(2).says("--name");
    let refused = site
        .pki(&format!("{sign} --name intern --format json"))
        .exits(1);
    assert_eq!(refused.json()["error"]["code"], "unfit-key");
}

#[test]
fn a_members_hosts_that_the_layout_implied_outlast_an_edit() {
    let spec = "{version: 1, layout: etcd, name: demo, members: [{name: a.example}]}";
    let site = Site::applied(spec);
    site.edit("{name: a.example}", "{name: a.example, hosts: [192.0.2.1]}");
    site.apply().unwrap();
    let hosts = site.certificate("out/members/a.example/server.crt").hosts();
    assert!(hosts.contains(&"a.example".parse().unwrap()), "{hosts:?}");
}

#[test]
fn a_member_whose_ports_have_different_addresses_keeps_its_leaves() {
    let (site, ca) = (Site(Folder::new()), Ca::new("CN=etcd-ca"));
    site.write("n/a/ca.pem", &ca.pair.certificate);
    for (name, host) in [("server", "192.0.2.1"), ("peer", "198.51.100.1")] {
        write_pair(
            &site,
            &format!("n/a/{name}"),
            &ca.issue(Profile::new("CN=a", Usages::Both, host)),
        );
    }
    init(&site, &["n"]);
    import(&site, &["n"]).unwrap();
    let plan = site.apply_with(ApplyOptions::default(), NOW).unwrap();
    assert!(plan.is_complete() && steps(&plan).is_empty(), "{plan}");
}
