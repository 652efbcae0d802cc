//! Lost keys, leaks, dead members and wrong clocks, one kind of fault at a time.

use etcd_pki::{
    Action, ApplyOptions, Certificate, ErrorKind, ImportOptions, Inputs, KeysetError, Phase,
    RawFile, Remedy, Revocation, Role, Rotation, Verifier,
};
use serde_json::json;
use time::Duration;

use crate::cluster::Cluster;
use crate::guards::{objections, own_ca, promoted, staged};
use crate::support::assert_error;
use crate::support::snapshot;
use crate::{NOW, SPEC, Site, notices, refusal, steps};

const APP: &str = "out/clients/app/tls.crt";
const PEERS: &str = "etcd-peers-ca";
const TWO_YEARS: Duration = Duration::days(730);

fn is_listed(site: &Site, keyset: &str, certificate: &Certificate) -> bool {
    let crl = site.bytes(format!("out/crl/{keyset}.crl"));
    let verifier = Verifier::new([certificate.clone()].into_iter().collect(), NOW)
        .crl(RawFile::new("crl", &crl));
    let report = verifier.check_chain("leaf", std::slice::from_ref(certificate), Role::Client);
    report
        .findings()
        .iter()
        .any(|finding| finding.code() == etcd_pki::Code::Revoked)
}

#[test]
fn a_member_that_the_spec_lacks_is_named_and_can_be_waived() {
    let mut cluster = staged();
    let mut evidence = cluster.evidence();
    let member = |name: &str, host: &str| json!({"name": name, "peerUrls": [format!("https://{host}:12380")]});
    // etcd's names need not be the spec's: `node-2` is known by its host.
    evidence["endpoints"][1]["members"] = json!([
        member("a", "tunnel"),
        member("node-2", "192.0.2.2"),
        member("c", "c"),
        member("d", "192.0.2.2")
    ]);
    let promote = || Rotation::promote().keyset(PEERS);
    assert_eq!(
        objections(cluster.step_on(promote(), &evidence)),
        ["member-not-in-spec d"]
    );
    assert_eq!(
        notices(
            &cluster
                .step_on(promote().skip_member("d"), &evidence)
                .unwrap()
        ),
        ["skipped-member"]
    );
}

#[test]
fn two_urls_that_lead_to_one_member_are_no_evidence() {
    let mut cluster = staged();
    let promote = || Rotation::promote().keyset(PEERS);
    let mut evidence = cluster.evidence();
    evidence["endpoints"][3]["chain"] = evidence["endpoints"][1]["chain"].clone();
    let rekey = ApplyOptions::default().renew("a/peer").rekey(true);
    cluster.site.apply_with(rekey, cluster.now).unwrap();
    assert_eq!(
        objections(cluster.step_on(promote(), &evidence)),
        ["no-evidence b"]
    );

    let mut evidence = cluster.evidence();
    for port in [0, 2] {
        evidence["endpoints"][port]["memberId"] = json!("1f");
    }
    let refused = cluster.step_on(
        Rotation::promote().confirm(etcd_pki::Party::Clients),
        &evidence,
    );
    assert_eq!(objections(refused), ["no-evidence b"]);
}

#[test]
fn members_that_share_a_leaf_are_told_apart_by_their_addresses() {
    let site = Site::applied(
        "{version: 1, layout: karmada, name: karmada, key: ed25519, members: [{name: e0, clientUrl: 'x:1'}, {name: e1, clientUrl: 'y:1'}]}",
    );
    site.project().rotate(&Rotation::stage(), NOW).unwrap();
    let secret = etcd_pki::Secret::parse(site.bytes("out/secrets/karmada-etcd-cert.yaml")).unwrap();
    let read = |key| Certificate::parse_all(secret.expose_entry(key).unwrap()).unwrap();
    let promote = |second_address: &str, party| {
        let seen = [("x:1", "192.0.2.1:1"), ("y:1", second_address)].map(|(url, address)| {
            let loaded = read("etcd-ca.crt")
                .into_iter()
                .map(|ca| ca.subject().clone());
            let seen = etcd_pki::Observation::served(
                url.parse().unwrap(),
                read("etcd-server.crt"),
                loaded,
                NOW,
            );
            let mut json = json!(seen);
            json["address"] = json!(address);
            serde_json::from_value(json).unwrap()
        });
        let evidence = etcd_pki::ProbeReport::from_observations(seen, NOW);
        let step = Rotation::promote()
            .confirm(etcd_pki::Party::Clients)
            .confirm(party)
            .evidence(evidence, "1m".parse().unwrap());
        site.project().rotate(&step, NOW)
    };
    let (clients, members) = (etcd_pki::Party::Clients, etcd_pki::Party::Members);
    assert_eq!(
        objections(promote("192.0.2.1:1", members)),
        ["no-evidence e1"]
    );
    assert_eq!(
        objections(promote("192.0.2.2:1", clients)),
        ["membership-unseen -"]
    );
    assert_eq!(notices(&promote("192.0.2.2:1", members).unwrap()), [""; 0]);
}

#[test]
fn a_subject_that_a_former_anchor_had_is_no_evidence() {
    let site = Site::new(&format!(
        "{SPEC}keysets: [{{name: {PEERS}, alsoTrust: corp.crt}}]"
    ));
    site.write("corp.crt", own_ca().0.to_pem());
    site.apply().unwrap();
    site.write("pki.yaml", SPEC);
    site.apply().unwrap();
    let (twin, key) = own_ca();
    let refused = refusal(
        site.project()
            .rotate(&Rotation::stage_existing(twin, key).keyset(PEERS), NOW),
    );
    assert_eq!(refused.kind(), ErrorKind::Rotation);
    assert!(matches!(
        std::error::Error::source(&refused).unwrap().downcast_ref(),
        Some(KeysetError::Twin { .. })
    ));
}

#[test]
fn skipping_a_member_waives_that_member_alone() {
    let mut cluster = Cluster::start();
    cluster.step(Rotation::stage()).unwrap();
    cluster.roll(0..1);
    let promote = |name| Rotation::promote().keyset(PEERS).skip_member(name);
    assert_eq!(objections(cluster.step(promote("c"))), ["not-loaded b"]);
    assert_eq!(
        cluster.step(promote("cc")).unwrap_err().to_string(),
        "the spec has no member `cc`; the status lists the names"
    );

    cluster.roll(1..2);
    let plan = cluster.step(promote("c")).unwrap();
    assert!(
        plan.notices()[0]
            .to_string()
            .starts_with("c was not checked. Before it starts again it needs")
    );
}

#[test]
fn a_promotion_can_give_new_keys_then_or_afterwards_and_only_once() {
    let mut cluster = promoted();
    let key = |cluster: &Cluster| cluster.site.bytes("out/members/a/peer.key");
    let old = key(&cluster);
    let rekey = || Rotation::promote().keyset(PEERS).rekey(true);
    assert_eq!(steps(&cluster.step(rekey()).unwrap()).len(), 3);
    assert_ne!(key(&cluster), old);
    assert_eq!(cluster.step(rekey()).unwrap().steps(), []);
}

#[test]
fn a_renewed_ca_keeps_its_leaves_valid_and_a_staged_one_staged() {
    let mut cluster = staged();
    let old = cluster.site.certificate("out/members/a/peer.crt");
    cluster.now += Duration::days(100);
    let plan = cluster
        .site
        .project()
        .rotate(&Rotation::renew().keyset(PEERS), cluster.now)
        .unwrap();
    assert_eq!(plan.steps()[0].action(), Action::RenewCa);

    let keyset = cluster.site.keyset(PEERS);
    let renewed = keyset.primary().certificate().unwrap();
    assert_eq!(
        (keyset.phase(), renewed.not_after()),
        (Phase::Staged, cluster.now + Duration::days(3650))
    );
    let verifier = Verifier::new([renewed.clone()].into_iter().collect(), cluster.now);
    assert!(verifier.check_chain("old", &[old], Role::Peer).is_ok());
    cluster.step(Rotation::promote()).unwrap();
    assert!(cluster.is_whole());
}

#[test]
fn the_guards_point_to_a_renewal_where_an_expired_ca_keeps_members_down() {
    let mut cluster = Cluster::start();
    cluster.now += Duration::days(3651);
    cluster.step(Rotation::stage()).unwrap();
    let mut evidence = cluster.evidence();
    for endpoint in evidence["endpoints"].as_array_mut().unwrap() {
        endpoint["failure"] = json!({"kind": "refused"});
    }
    let refused = refusal(cluster.step_on(Rotation::promote(), &evidence));
    assert!(
        matches!(&refused.remedies()[..], [Remedy::RenewCa { keysets, .. }] if keysets.len() == 2)
    );
}

#[test]
fn a_ca_without_its_key_is_imported_and_can_get_it_later() {
    let theirs = Site::applied(SPEC);
    let site = Site::new(SPEC);
    let import = |folders: &[&str]| {
        let mut inputs = Inputs::new();
        for folder in folders {
            inputs.add_path(theirs.path(folder)).unwrap();
        }
        site.project()
            .import(&inputs, &ImportOptions::default(), NOW)
            .unwrap()
    };
    assert_eq!(
        notices(&import(&["out/members", "out/clients"])),
        ["no-ca-key"; 2]
    );
    assert_eq!(steps(&site.apply().unwrap()), [""; 0]);
    assert!(snapshot(&site.path("out/members")) == snapshot(&theirs.path("out/members")));

    let due = site
        .apply_with(ApplyOptions::default(), NOW + Duration::days(300))
        .unwrap();
    assert_eq!((due.is_ok(), notices(&due)), (false, vec!["postponed"; 2]));
    assert!(matches!(due.next()[0].remedy, Some(Remedy::Stage { .. })));

    // The revocation is kept, and a staged CA can sign the list.
    let leaked = site.certificate(APP);
    assert_error(
        site.project().revoke(&Revocation::new("app"), NOW),
        ErrorKind::Unfinished,
        "Its revocations are recorded",
    );
    let staged = site.project().rotate(&Rotation::stage(), NOW).unwrap();
    assert!(
        staged.is_ok() && !staged.is_complete() && is_listed(&site, "etcd-clients-ca", &leaked)
    );

    import(&["store/private"]);
    assert_eq!(
        steps(&site.apply().unwrap()),
        [
            "issue clients/app: revocation",
            "sign-crl etcd-clients-ca: there is a new primary CA"
        ]
    );
}

#[test]
fn several_leaves_and_members_are_revoked_in_one_crl() {
    let site = Site::applied(SPEC);
    let read = |file: &str| site.certificate(&format!("out/{file}.crt"));
    let old = [
        "clients/app/tls",
        "members/a/server",
        "members/b/server",
        "members/c/server",
    ]
    .map(read);
    let revocation = Revocation::new("app").also("a/server").also_member("b");
    let plan = site.project().revoke(&revocation, NOW).unwrap();
    assert_eq!(
        old.map(|leaf| is_listed(&site, "etcd-clients-ca", &leaf)),
        [true, true, true, false]
    );
    assert_eq!(
        steps(&plan)
            .iter()
            .filter(|step| step.starts_with("sign-crl"))
            .count(),
        2
    );

    let before = site.files();
    let mistyped = site
        .project()
        .revoke(&Revocation::new("c/peer").also("ap"), NOW);
    assert_error(mistyped, ErrorKind::Argument, "`ap`");
    assert!(site.files() == before);
}

#[test]
fn a_revocation_waits_for_nothing_and_does_nothing_else() {
    let site = Site::applied(SPEC);
    let old = site.certificate(APP);
    site.write("corp.crt", own_ca().0.to_pem());
    site.edit("{name: app}", "{name: app, commonName: root}\n  - {name: new}\nkeysets: [{name: etcd-clients-ca, alsoTrust: corp.crt}]");
    site.edit("  - {name: c, hosts: [192.0.2.3]}\n", "");
    site.write("out/secrets/demo-a-peer.yaml", "mine");
    site.write("out/secrets/demo-app-client.yaml", "mine too");
    site.write("store/private/etcd-peers-ca/keyset.yaml", "damaged");
    let before = snapshot(&site.path("out"));

    // The CA has expired, too, for the first of the two.
    let plan = site
        .project()
        .revoke(
            &Revocation::new("app").dry_run(true),
            NOW + Duration::days(4000),
        )
        .unwrap();
    assert!(plan.is_ok() && !plan.is_complete());
    let plan = site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    assert_eq!(
        (plan.is_ok(), notices(&plan)),
        (true, vec!["revocation-limits", "left-edited"])
    );
    assert!(is_listed(&site, "etcd-clients-ca", &old));
    assert_eq!(site.certificate(APP).subject(), old.subject());

    let after = snapshot(&site.path("out"));
    let changed = after
        .iter()
        .filter(|(path, bytes)| before.get(*path) != Some(bytes));
    assert_eq!(
        changed
            .map(|(path, _)| path.to_str().unwrap())
            .collect::<Vec<_>>(),
        [
            "clients/app/tls.crt",
            "clients/app/tls.key",
            "crl/etcd-clients-ca.crl",
            "members/a/clients-ca.crl",
            "members/b/clients-ca.crl",
            "secrets/demo-a-server.yaml",
            "secrets/demo-b-server.yaml"
        ]
    );
    assert_eq!(after.len(), before.len());
}

#[test]
fn a_revoked_leaf_keeps_its_uris_and_subject_parts_until_the_next_apply() {
    let names = "app, uris: [spiffe://demo/app], organizationalUnits: [web]";
    let site = Site::applied(&SPEC.replace("app", names));
    let old = site.certificate(APP);
    site.edit(names, "app, uris: [spiffe://demo/root], countries: [DE]");

    site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    let new = site.certificate(APP);
    assert_ne!(new.public_key(), old.public_key());
    assert_eq!(new.subject(), old.subject());
    assert_eq!(Vec::from_iter(new.uris()), ["spiffe://demo/app"]);

    site.apply().unwrap();
    let new = site.certificate(APP);
    assert_eq!(Vec::from_iter(new.uris()), ["spiffe://demo/root"]);
}

#[test]
fn a_revocation_that_cannot_reach_an_edited_crl_is_not_ok() {
    let site = Site::applied(SPEC);
    site.write("out/members/a/clients-ca.crl", "mine");
    let revoked = site.project().revoke(&Revocation::new("app"), NOW);
    assert_error(
        revoked,
        ErrorKind::Unfinished,
        "out/members/a/clients-ca.crl",
    );
    assert_eq!(site.read("out/members/a/clients-ca.crl"), "mine");
}

#[test]
fn the_run_after_a_fast_clock_heals_its_leaves() {
    let site = Site::applied(SPEC);
    site.apply_with(ApplyOptions::default(), NOW + TWO_YEARS)
        .unwrap();
    let plan = site.apply().unwrap();
    assert_eq!(
        steps(&plan)[0],
        "renew a/server: it was made under a clock that was ahead"
    );
    assert_eq!(
        site.project()
            .verify(NOW, Duration::DAY)
            .unwrap()
            .findings(),
        []
    );
}

#[test]
fn a_clock_that_is_far_behind_reissues_nothing() {
    let site = Site::applied(SPEC);
    let plan = site
        .apply_with(ApplyOptions::default(), NOW - TWO_YEARS)
        .unwrap();
    assert_eq!(
        (steps(&plan), notices(&plan)),
        (vec![], vec!["clock-behind"])
    );
}

#[test]
fn a_fast_clock_forgets_no_serial() {
    let site = Site::applied(SPEC);
    let (app, server) = (
        site.certificate(APP),
        site.certificate("out/members/a/server.crt"),
    );
    site.project()
        .revoke(&Revocation::new("a/server"), NOW)
        .unwrap();
    for day in 0..3 {
        let renew = ApplyOptions::default().renew_all(true);
        site.apply_with(renew, NOW + TWO_YEARS + Duration::days(day))
            .unwrap();
    }
    site.project()
        .revoke(&Revocation::new("app"), NOW + TWO_YEARS)
        .unwrap();
    assert!(
        is_listed(&site, "etcd-clients-ca", &app) && is_listed(&site, "etcd-clients-ca", &server)
    );
}

#[test]
fn a_keyset_that_lost_its_end_or_its_primary_is_no_promotion() {
    let cluster = staged();
    let path = "store/private/etcd-peers-ca/keyset.yaml";
    let whole = cluster.site.read(path);
    let (entries, end) = whole.split_once("  primaryId").unwrap();
    for (damaged, why) in [
        (entries.to_owned(), "seems to be cut short"),
        (
            format!("{entries}{}", end.split_once('\n').unwrap().1),
            "names no primary",
        ),
    ] {
        cluster.site.write(path, damaged);
        assert_error(cluster.site.apply(), ErrorKind::Damaged, why);
    }
}

#[test]
fn a_staged_key_that_does_not_fit_shows_at_once() {
    let cluster = staged();
    let path = "store/private/etcd-peers-ca/keyset.yaml";
    let whole = cluster.site.read(path);
    let keys: Vec<_> = whole
        .lines()
        .filter(|line| line.contains("privateMaterial"))
        .collect();
    cluster.site.write(path, whole.replace(keys[1], keys[0]));
    let status = cluster.site.project().status(NOW);
    assert_error(status, ErrorKind::Damaged, "does not fit its certificate");
}

#[test]
fn a_leaf_that_left_the_spec_stays_in_the_status_until_it_is_revoked() {
    let site = Site::applied(SPEC);
    site.edit("  - {name: app}\n", "");
    site.apply().unwrap();
    let status = site.project().status(NOW).unwrap();
    assert_eq!(
        status.removed()[0].id.as_ref().unwrap().as_str(),
        "clients/app"
    );
    assert!(status.to_string().contains("\nclients/app "));
    site.project().revoke(&Revocation::new("app"), NOW).unwrap();
    assert!(site.project().status(NOW).unwrap().removed().is_empty());
}
