//! The rules of issuing.

use etcd_pki::{Action, ApplyOptions, Certificate, Code, KeyAlgorithm, Keyset, Phase, Rotation};
use time::Duration;

use crate::support::snapshot;
use crate::{NOW, SPEC, Site, notices, steps};

fn options() -> ApplyOptions {
    ApplyOptions::default()
}

#[test]
fn a_second_apply_changes_no_byte_and_no_time() {
    let site = Site::applied(SPEC);
    let before = site.files();
    assert_eq!(
        site.apply_with(options(), NOW + Duration::DAY)
            .unwrap()
            .steps(),
        []
    );
    assert!(site.files() == before);
}

#[test]
fn deleted_outputs_come_back_byte_for_byte() {
    let site = Site::applied(SPEC);
    let before = snapshot(site.root());
    site.delete("out");
    assert_eq!(
        steps(&site.apply_with(options(), NOW + Duration::DAY).unwrap()),
        [""; 0]
    );
    assert!(snapshot(site.root()) == before);
}

#[test]
fn a_changed_host_renews_that_member_alone_on_its_keys() {
    let site = Site::applied(SPEC);
    let before = snapshot(&site.path("out"));
    site.edit("[192.0.2.2]", "[b.example]");
    let plan = site.apply().unwrap();
    assert_eq!(
        steps(&plan),
        [
            "renew b/server: hosts changed: +b.example -192.0.2.2",
            "renew b/peer: hosts changed: +b.example -192.0.2.2"
        ]
    );
    assert_eq!(plan.restart(), [""; 0]);

    let changed = snapshot(&site.path("out"))
        .into_iter()
        .filter(|(path, bytes)| before[path] != *bytes);
    let changed: Vec<_> = changed
        .map(|(path, _)| path.display().to_string())
        .collect();
    assert_eq!(
        changed,
        [
            "members/b/peer.crt",
            "members/b/server.crt",
            "secrets/demo-b-peer.yaml",
            "secrets/demo-b-server.yaml"
        ]
    );
}

#[test]
fn a_removed_client_loses_its_outputs_and_nothing_else_does() {
    let site = Site::applied(SPEC);
    site.write("out/secrets/mine.yaml", "mine");
    site.copy("out", "old");
    site.edit("  - {name: app}\n", "");
    let plan = site.apply().unwrap();
    assert_eq!(steps(&plan), ["remove clients/app: no longer in the spec"]);
    assert_eq!(
        plan.notices()[0].to_string(),
        "the certificate of clients/app stays valid until 2031-06-01. To shut its holder out, revoke it"
    );
    assert!(
        !site.path("out/clients").exists()
            && !site.path("out/secrets/demo-app-client.yaml").exists()
    );
    assert_eq!(site.read("out/secrets/mine.yaml"), "mine");
    assert_eq!(site.apply().unwrap().steps(), []);

    site.copy("old", "out");
    assert_eq!(
        site.apply()
            .unwrap()
            .steps()
            .iter()
            .filter(|step| step.action() == Action::Delete)
            .count(),
        4
    );
}

#[test]
fn a_leaf_falls_due_with_a_third_left() {
    let site = Site::applied(&SPEC.replace("{name: app}", "{name: app, validity: 90d}"));
    let key = site.bytes("out/clients/app/tls.key");
    let edge = NOW + Duration::days(60) - Duration::SECOND;
    assert_eq!(site.apply_with(options(), edge).unwrap().steps(), []);
    let plan = site.apply_with(options(), edge + Duration::SECOND).unwrap();
    assert_eq!(
        steps(&plan),
        ["renew clients/app: due: it ends on 2030-08-30"]
    );
    assert_eq!(site.bytes("out/clients/app/tls.key"), key);
}

#[test]
fn a_leaf_that_would_outlast_its_ca_many_times_is_not_due_at_once() {
    let site = Site::applied(&format!("{SPEC}validity: 36500d\n"));
    assert_eq!(
        site.apply_with(options(), NOW + Duration::days(2400))
            .unwrap()
            .steps(),
        []
    );
    let late = site.apply_with(options(), NOW + Duration::days(2450));
    assert!(notices(&late.unwrap()).contains(&"stalled"));
}

#[test]
fn a_secret_that_lacks_only_its_crl_is_no_error() {
    let (site, path) = (Site::applied(SPEC), "out/secrets/demo-a-peer.yaml");
    let whole = String::from_utf8(site.bytes(path)).unwrap();
    for (key, is_ok) in [("ca.crl", true), ("ca.crt", false)] {
        let lines = whole.lines().filter(|line| !line.contains(key));
        site.write(path, Vec::from_iter(lines).join("\n"));
        let report = site.project().verify(NOW, None).unwrap();
        let codes = Vec::from_iter(report.findings().iter().map(|each| each.code()));
        assert_eq!((report.is_ok(), codes), (is_ok, vec![Code::FileMissing]));
    }
}

#[test]
fn each_edit_has_its_reason_and_none_touches_a_ca() {
    let site = Site::applied(SPEC);
    let cas = snapshot(&site.path("store/private"));
    site.edit("{name: app}", "{name: app, commonName: root}");
    assert_eq!(
        steps(&site.apply().unwrap()),
        ["renew clients/app: subject changed: CN=app to CN=root"]
    );
    site.edit("commonName: root", "commonName: root, key: ed25519");
    assert_eq!(
        steps(&site.apply().unwrap()),
        ["issue clients/app: the spec asks for ed25519"]
    );
    site.edit(", key: ed25519", "");
    site.edit(
        "name: demo",
        "name: demo\nvalidity: 100d\nkeysets: [{name: etcd-peers-ca, key: ed25519, validity: 9d}]",
    );
    assert_eq!(site.apply().unwrap().steps(), []);
    assert!(snapshot(&site.path("store/private")) == cas);
}

#[test]
fn renewal_on_request_keeps_the_key_unless_told() {
    let site = Site::applied(SPEC);
    let key = || {
        site.certificate("out/clients/app/tls.crt")
            .public_key()
            .clone()
    };
    let first = key();
    assert_eq!(
        steps(&site.apply_with(options().renew("app"), NOW).unwrap()),
        ["renew clients/app: asked for"]
    );
    assert_eq!(key(), first);
    assert_eq!(
        steps(
            &site
                .apply_with(options().renew("app").rekey(true), NOW)
                .unwrap()
        ),
        ["issue clients/app: asked for"]
    );
    assert_ne!(key(), first);
    assert_eq!(
        steps(&site.apply_with(options().renew_all(true), NOW).unwrap()).len(),
        7
    );
    assert_eq!(
        site.apply_with(options().renew("a/pear"), NOW)
            .unwrap_err()
            .to_string(),
        "the spec has no leaf `a/pear`; the nearest is `a/peer`"
    );
}

#[test]
fn an_ending_ca_shortens_leaves_then_stalls_them_while_the_rest_is_done() {
    let site = Site::new(&format!(
        "{SPEC}keysets: [{{name: etcd-peers-ca, validity: 300d}}]"
    ));
    assert_eq!(notices(&site.apply().unwrap()), ["new-ca", "shortened"]);
    assert_eq!(
        site.certificate("out/members/a/peer.crt").not_after(),
        NOW + Duration::days(300)
    );

    let plan = site
        .apply_with(options(), NOW + Duration::days(250))
        .unwrap();
    assert_eq!(
        (plan.is_complete(), notices(&plan)),
        (false, vec!["stalled", "ca-due"])
    );
    assert_eq!(steps(&plan).len(), 4);
}

#[test]
fn an_expired_ca_issues_nothing_but_can_be_rotated_out() {
    let site = Site::new(SPEC);
    let old = Keyset::generate(
        "etcd-peers-ca",
        KeyAlgorithm::EcdsaP256,
        NOW - Duration::days(3651),
    )
    .unwrap();
    site.write(
        "store/private/etcd-peers-ca/keyset.yaml",
        old.to_kops_yaml(),
    );
    let current = Keyset::generate("etcd-clients-ca", KeyAlgorithm::EcdsaP256, NOW).unwrap();
    site.write(
        "store/private/etcd-clients-ca/keyset.yaml",
        current.to_kops_yaml(),
    );
    assert_eq!(
        site.project()
            .apply(&options(), NOW)
            .unwrap_err()
            .to_string(),
        "keyset etcd-peers-ca cannot issue a/peer: CN=etcd-peers-ca expired at 2030-05-31T12:00:00Z; renew the CA"
    );

    let plan = site
        .project()
        .rotate(&Rotation::stage().keyset("etcd-peers-ca"), NOW)
        .unwrap();
    assert_eq!(notices(&plan), ["postponed"]);
    assert_eq!(site.keyset("etcd-peers-ca").phase(), Phase::Staged);
}

#[test]
fn also_trust_adds_anchors_and_asks_for_a_restart() {
    let site = Site::applied(SPEC);
    let other = Keyset::generate("other", KeyAlgorithm::EcdsaP256, NOW)
        .unwrap()
        .trust_bundle();
    site.write("other.crt", format!("\u{feff}{}", other.to_pem()));
    site.edit(
        "name: demo",
        "name: demo\nkeysets: [{name: etcd-clients-ca, alsoTrust: [other.crt]}]",
    );
    assert_eq!(
        site.apply().unwrap().restart(),
        ["a", "b", "c", "clients/app"]
    );
    let trusted = Certificate::parse_all(&site.bytes("out/members/a/clients-ca.crt")).unwrap();
    assert_eq!(trusted[1..], *other.certificates());
    assert_eq!(site.apply().unwrap().restart(), [""; 0]);
}

#[test]
fn verify_judges_the_outputs_against_the_spec() {
    let site = Site::applied(SPEC);
    let findings = |now| {
        let report = site.project().verify(now, Duration::days(30)).unwrap();
        let out = format!("{}/", site.path("out").display());
        let mut found: Vec<_> = report
            .findings()
            .iter()
            .map(|f| (f.code(), f.file().replace(&out, "")))
            .collect();
        found.sort();
        found
    };
    assert_eq!(findings(NOW), []);
    assert!(
        findings(NOW + Duration::days(340))
            .iter()
            .all(|(code, _)| *code == Code::ExpiresSoon)
    );
    assert_eq!(findings(NOW + Duration::days(340)).len(), 14);

    site.write(
        "out/members/a/peer.key",
        site.bytes("out/members/b/peer.key"),
    );
    std::fs::remove_file(site.path("out/members/c/peers-ca.crt")).unwrap();
    site.edit(
        "{name: app}",
        "{name: app}\noverrides: {b/server: {hosts: [new.example]}}",
    );
    assert_eq!(
        findings(NOW),
        [
            (Code::HostNotCovered, "members/b/server.crt".into()),
            (
                Code::HostNotCovered,
                "secrets/demo-b-server.yaml#tls.crt".into()
            ),
            (Code::KeyMismatch, "members/a/peer.key".into()),
            (Code::FileMissing, "members/c/peers-ca.crt".to_owned()),
        ]
    );
}
