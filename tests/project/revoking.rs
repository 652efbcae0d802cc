//! Revocation, and leaves whose keys stay with their holders.

use etcd_pki::{
    ApplyOptions, Certificate, Code, ErrorKind, KeyAlgorithm, Phase, PrivateKey, PublicKey,
    RawFile, Request, Revocation, Role, Rotation, Verifier,
};
use time::Duration;

use crate::cluster::Cluster;
use crate::support::assert_error;
use crate::support::snapshot;
use crate::{NOW, SPEC, Site, gaps, notices, refusal, steps};

const APP: &str = "out/clients/app/tls.crt";

fn is_revoked(site: &Site, certificate: &Certificate) -> bool {
    let crl = site.bytes("out/members/b/clients-ca.crl");
    assert_eq!(crl, site.bytes("out/crl/etcd-clients-ca.crl"));
    let verifier = Verifier::new(site.keyset("etcd-clients-ca").trust_bundle(), NOW)
        .crl(RawFile::new("crl", &crl));
    let report = verifier.check_chain("leaf", std::slice::from_ref(certificate), Role::Client);
    assert!(
        report
            .findings()
            .iter()
            .all(|finding| finding.code() == Code::Revoked),
        "{report}"
    );
    !report.is_ok()
}

fn new_key() -> PublicKey {
    PrivateKey::generate(KeyAlgorithm::EcdsaP256)
        .unwrap()
        .public_key()
        .clone()
}

/// Returns the client's certificates: the first, its renewal, and one on a new key.
fn with_history(site: &Site) -> [Certificate; 3] {
    let renew = || ApplyOptions::default().renew("app");
    [ApplyOptions::default(), renew(), renew().rekey(true)].map(|options| {
        site.apply_with(options, NOW).unwrap();
        site.certificate(APP)
    })
}

#[test]
fn a_leaf_is_revoked_with_all_its_certificates_and_gets_a_new_key() {
    let site = Site::new(SPEC);
    let old = with_history(&site);
    site.copy("store", "before");
    let plan = site
        .project()
        .revoke(&Revocation::new("clients/app"), NOW)
        .unwrap();
    assert_eq!(
        steps(&plan)[3..],
        [
            "issue clients/app: revocation",
            "sign-crl etcd-clients-ca: revocation"
        ]
    );
    assert_eq!(plan.restart(), [""; 0]);
    assert!(old.iter().all(|certificate| is_revoked(&site, certificate)));
    assert!(!is_revoked(&site, &site.certificate(APP)));
    assert_ne!(site.certificate(APP).public_key(), old[2].public_key());

    site.copy("before", "store");
    assert_eq!(
        gaps(site.apply()),
        ["etcd-clients-ca: the store is at revision 1 and pki.lock at 2"]
    );
    site.delete("store/etcd-pki");
    assert!(
        gaps(site.project().status(NOW))[0]
            .starts_with("etcd-clients-ca: the store has not revoked ")
    );
}

#[test]
fn a_serial_takes_its_key_with_it_and_no_other() {
    let site = Site::new(SPEC);
    let old = with_history(&site);
    let serial = old[0].serial().to_string().to_uppercase();
    site.project()
        .revoke(&Revocation::new(&serial), NOW)
        .unwrap();
    assert_eq!(
        old.each_ref()
            .map(|certificate| is_revoked(&site, certificate)),
        [true, true, false]
    );
    assert_eq!(site.certificate(APP), old[2]);
    assert_eq!(
        site.project()
            .revoke(&Revocation::new(&serial), NOW)
            .unwrap()
            .steps(),
        []
    );
}

#[test]
fn a_leaf_that_left_the_spec_can_be_revoked() {
    let site = Site::applied(SPEC);
    let gone = site.certificate(APP);
    site.edit("  - {name: app}\n", "");
    site.apply().unwrap();
    assert_eq!(
        site.project()
            .revoke(&Revocation::new("apps"), NOW)
            .unwrap_err()
            .to_string(),
        "this store has issued nothing to `apps`; the nearest leaf is `clients/app`"
    );
    site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    assert!(is_revoked(&site, &gone));
}

#[test]
fn a_serial_from_elsewhere_needs_its_keyset() {
    let site = Site::applied(SPEC);
    let stranger = site
        .keyset("etcd-clients-ca")
        .issue(&Request::client("x"), NOW)
        .unwrap();
    let serial = stranger.certificate().serial().to_string();
    assert_error(
        site.project().revoke(&Revocation::new(&serial), NOW),
        ErrorKind::Argument,
        "keyset",
    );
    site.project()
        .revoke(&Revocation::new(&serial).keyset("etcd-clients-ca"), NOW)
        .unwrap();
    assert!(is_revoked(&site, stranger.certificate()));
}

#[test]
fn one_crl_covers_all_generations_and_no_rollback_brings_a_key_back() {
    let mut cluster = Cluster::start();
    let first = cluster.site.certificate(APP);
    cluster.step(Rotation::stage()).unwrap();
    cluster.roll(0..3);
    cluster.step(Rotation::promote()).unwrap();
    let second = cluster.site.certificate(APP);
    cluster
        .site
        .project()
        .revoke(&Revocation::new("app"), cluster.now)
        .unwrap();
    cluster.step(Rotation::rollback(Phase::Staged)).unwrap();
    assert!(is_revoked(&cluster.site, &first) && is_revoked(&cluster.site, &second));
    assert_ne!(
        cluster.site.certificate(APP).public_key(),
        first.public_key()
    );
}

#[test]
fn a_leaf_from_a_request_is_renewed_without_its_key() {
    let site = Site::new(&SPEC.replace("{name: app}", "{name: app, key: csr}"));
    assert_eq!(notices(&site.apply().unwrap()), ["new-ca", "awaits-csr"]);
    let key = new_key();
    assert_eq!(
        steps(&site.project().sign_leaf("app", &key, NOW).unwrap()),
        ["issue clients/app: missing"]
    );
    assert_eq!(
        site.project().sign_leaf("app", &key, NOW).unwrap().steps(),
        []
    );

    let later = NOW + Duration::days(300);
    site.apply_with(ApplyOptions::default().renew_all(true).rekey(true), later)
        .unwrap();
    let renewed = site.certificate(APP);
    assert_eq!(
        (renewed.public_key(), renewed.not_after()),
        (&key, later + Duration::days(365))
    );
    assert_eq!(snapshot(&site.path("out/clients/app")).len(), 2);
    assert!(
        site.read("out/secrets/demo-app-client.yaml")
            .contains("type: Opaque")
    );

    assert_eq!(
        notices(
            &site
                .project()
                .revoke(&Revocation::new("app"), later)
                .unwrap()
        ),
        ["awaits-csr", "revocation-limits"]
    );
    assert!(!site.path(APP).exists());
    assert_eq!(
        refusal(site.project().sign_leaf("app", &key, later)).kind(),
        ErrorKind::RevokedKey
    );
    site.project().sign_leaf("app", &new_key(), later).unwrap();
    assert_error(
        site.project().sign_leaf("a/peer", &key, later),
        ErrorKind::Argument,
        "a/peer",
    );
}

#[test]
fn a_key_can_be_handed_to_its_holder_and_taken_back() {
    let site = Site::applied(SPEC);
    let before = site.certificate(APP);
    site.edit("{name: app}", "{name: app, key: csr}");
    assert_eq!(
        steps(&site.apply().unwrap()),
        ["drop-key clients/app: who holds its key changed"]
    );
    assert!(site.certificate(APP) == before && !site.path("out/clients/app/tls.key").exists());
    site.edit(", key: csr", "");
    assert_eq!(
        steps(&site.apply().unwrap()),
        ["issue clients/app: who holds its key changed"]
    );
}

#[test]
fn a_certificate_outside_the_spec_is_remembered() {
    let site = Site::applied(SPEC);
    let key = new_key();
    let sign = || {
        site.project()
            .sign("etcd-clients-ca", &Request::client("ops"), &key, NOW)
    };
    let (first, second) = (sign().unwrap(), sign().unwrap());
    assert_eq!(site.apply().unwrap().steps(), []);
    site.project()
        .revoke(&Revocation::new(&first[0].serial().to_string()), NOW)
        .unwrap();
    assert!(is_revoked(&site, &second[0]));
    assert_eq!(refusal(sign()).kind(), ErrorKind::RevokedKey);
}

#[test]
fn a_mistyped_name_is_no_serial_and_a_dry_run_revokes_nothing() {
    let site = Site::applied(SPEC);
    let before = site.files();
    let revoke = |target| {
        site.project().revoke(
            &Revocation::new(target)
                .keyset("etcd-clients-ca")
                .dry_run(true),
            NOW,
        )
    };
    assert_error(revoke("db1"), ErrorKind::Argument, "`db1`");
    assert_error(revoke("a"), ErrorKind::Argument, "`a/server`");
    assert_eq!(steps(&revoke("0xdb").unwrap())[0], "revoke db: asked for");
    assert!(site.files() == before);
}

#[test]
fn starting_over_on_an_old_store_brings_no_revoked_key_back() {
    let site = Site::applied(SPEC);
    let revoked = site.certificate(APP);
    site.copy("store", "old");
    site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    site.copy("old", "store");
    site.delete("out");
    site.apply_with(ApplyOptions::default().new_ca("etcd-clients-ca"), NOW)
        .unwrap();
    assert_ne!(site.certificate(APP).public_key(), revoked.public_key());
}

#[test]
fn one_ca_in_two_keysets_shuts_a_key_out_of_both_ports() {
    let site = Site::new(SPEC);
    let shared = etcd_pki::Keyset::generate("ca", KeyAlgorithm::EcdsaP256, NOW)
        .unwrap()
        .to_kops_yaml();
    site.write("store/private/etcd-clients-ca/keyset.yaml", &shared);
    site.write("store/private/etcd-peers-ca/keyset.yaml", &shared);
    site.apply().unwrap();
    let peer = site.certificate("out/members/a/peer.crt");
    site.project()
        .revoke(&Revocation::new("a/peer"), NOW)
        .unwrap();
    assert!(is_revoked(&site, &peer));
    assert_eq!(site.apply().unwrap().steps(), []);
}

#[test]
fn the_patch_for_karmada_carries_a_revocation_while_a_request_is_awaited() {
    let site = Site::applied(
        "version: 1\nlayout: karmada\nname: karmada\nkey: ed25519\nclients: [{name: karmada-etcd-client, key: csr}]",
    );
    site.project()
        .sign_leaf("karmada-etcd-client", &new_key(), NOW)
        .unwrap();
    site.project()
        .revoke(&Revocation::new("karmada-etcd-client"), NOW)
        .unwrap();
    let patch = site.read("out/patches/karmada-cert.json");
    assert!(patch.contains("etcd-ca.crl") && !patch.contains("etcd-client.crt"));
}
