//! The short rotation, judged on evidence that is made up here.

use etcd_pki::{
    Action, Certificate, ErrorKind, Observation, Party, Phase, Plan, ProbeReport, ProjectError,
    Refusal, Role, Rotation, Verifier,
};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

use crate::{NOW, SPEC, Site, refusal};

fn certificates(site: &Site, path: &str) -> Vec<Certificate> {
    Certificate::parse_all(&site.bytes(path)).unwrap()
}

/// Takes a step while members serve the leaves in the folder `served`, and have loaded the CAs in `loaded`.
fn take(site: &Site, step: Rotation, served: &str, loaded: &str) -> Result<Plan, ProjectError> {
    let mut seen = Vec::new();
    for (member, address) in ["a", "b", "c"].into_iter().zip(1..) {
        for (port, leaf, cas) in [(2379, "server", "clients"), (2380, "peer", "peers")] {
            let url = format!("https://192.0.2.{address}:{port}").parse().unwrap();
            let chain = certificates(site, &format!("{served}/members/{member}/{leaf}.crt"));
            let cas = certificates(site, &format!("{loaded}/members/{member}/{cas}-ca.crt"));
            seen.push(
                Observation::served(url, chain, cas.iter().map(|ca| ca.subject().clone()), NOW)
                    .with_members(
                        ["a", "b", "c"].map(|name| etcd_pki::ClusterMember::new(name, [])),
                    ),
            );
        }
    }
    let evidence = ProbeReport::from_observations(seen, NOW);
    site.project()
        .rotate(&step.evidence(evidence, "1m".parse().unwrap()), NOW)
}

fn objections(result: Result<Plan, ProjectError>) -> Vec<&'static str> {
    let ProjectError::Refused(Refusal::Guards { objections }) = refusal(result) else {
        panic!("not the guards");
    };
    let mut codes = Vec::from_iter(objections.iter().map(|objection| objection.code()));
    codes.dedup();
    codes
}

fn is_accepted_by(site: &Site, folder: &str) -> bool {
    let trust = certificates(site, &format!("{folder}/members/b/peers-ca.crt"));
    let chain = certificates(site, "out/members/a/peer.crt");
    Verifier::new(trust.into_iter().collect(), NOW)
        .check_chain("a", &chain, Role::Peer)
        .is_ok()
}

fn cross_sign() -> Rotation {
    Rotation::stage().cross_sign(true)
}

fn finish() -> Rotation {
    Rotation::finish().confirm(Party::Clients)
}

fn site() -> Site {
    let site = Site::applied(SPEC);
    site.copy("out", "first");
    site
}

#[test]
fn the_leaves_move_at_once_and_members_restart_only_at_the_end() {
    let site = site();
    let crossed = take(&site, cross_sign().rekey(true), "first", "first").unwrap();
    assert!(crossed.restart().is_empty());
    assert_eq!(
        crossed
            .steps()
            .iter()
            .filter(|step| step.action() == Action::Issue)
            .count(),
        7
    );
    assert!(is_accepted_by(&site, "first"));
    assert!(
        take(&site, cross_sign().rekey(true), "first", "first")
            .unwrap()
            .steps()
            .is_empty()
    );
    let status = site.project().status(NOW).unwrap();
    assert!(status.keysets().iter().all(|keyset| keyset.cross_signed));
    site.pki("status --at 2030-06-02")
        .ok()
        .says("cross-signed")
        .says("rotate finish etcd-clients-ca etcd-peers-ca --confirm clients");
    site.pki("verify --strict --at 2030-06-02").ok();

    assert_eq!(
        objections(take(&site, finish(), "first", "first")),
        ["old-leaf"]
    );
    assert_eq!(
        objections(take(&site, Rotation::finish(), "out", "first")),
        ["unconfirmed"]
    );
    let finished = take(&site, finish(), "out", "first").unwrap();
    assert_eq!(finished.restart(), ["a", "b", "c", "clients/app"]);
    assert_eq!(certificates(&site, "out/members/a/peers-ca.crt").len(), 1);
    site.pki("verify --strict --at 2030-06-02").ok();
    site.pki("verify out --at 2030-06-02").ok();

    // A member may not have restarted yet, so a later leaf still carries the cross-certificate.
    site.apply_with(etcd_pki::ApplyOptions::default().renew_all(true), NOW)
        .unwrap();
    assert!(is_accepted_by(&site, "first") && is_accepted_by(&site, "out"));
}

#[test]
fn a_second_one_waits_for_the_restarts_of_the_first() {
    let site = site();
    take(&site, cross_sign(), "first", "first").unwrap();
    take(&site, finish(), "out", "first").unwrap();
    site.copy("out", "second");
    assert_eq!(
        objections(take(&site, cross_sign(), "out", "first")),
        ["not-loaded"]
    );
    take(&site, cross_sign(), "out", "second").unwrap();
    assert!(is_accepted_by(&site, "first") && is_accepted_by(&site, "second"));
}

#[test]
fn a_rollback_brings_the_old_ca_back_and_a_staged_ca_can_take_the_short_way() {
    let site = site();
    take(&site, cross_sign(), "first", "first").unwrap();
    let back = |to| Rotation::rollback(to).confirm(Party::Clients);
    take(&site, back(Phase::Staged), "out", "first").unwrap();
    assert_eq!(certificates(&site, "out/members/a/peer.crt").len(), 1);

    take(&site, cross_sign(), "out", "first").unwrap();
    assert_eq!(site.keyset("etcd-peers-ca").generations().len(), 2);
    take(&site, back(Phase::Steady), "out", "first").unwrap();
    let bundle = |folder| site.read(format!("{folder}/members/a/peers-ca.crt"));
    assert_eq!(bundle("out"), bundle("first"));
    assert!(is_accepted_by(&site, "first"));
}

#[test]
fn it_is_refused_where_it_cannot_work() {
    let reason = |site: &Site| {
        let before = site.files();
        let refused = refusal(site.project().rotate(&cross_sign(), NOW));
        assert_eq!(refused.kind(), ErrorKind::NoCrossSigning);
        assert!(before == site.files());
        refused.to_string()
    };

    let key = KeyPair::generate().unwrap();
    for (depth, files, cause) in [
        (
            BasicConstraints::Constrained(0),
            "ca.crt ca.key",
            "has pathlen:0",
        ),
        (BasicConstraints::Unconstrained, "ca.crt", "is lost"),
    ] {
        let site = Site::new(SPEC);
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(depth);
        site.write("ca.crt", params.self_signed(&key).unwrap().pem());
        site.write("ca.key", key.serialize_pem());
        site.pki(&format!("import {files} --keyset etcd-peers-ca"))
            .ok();
        site.apply().unwrap();
        assert!(reason(&site).contains(cause));
    }

    let kops =
        Site::applied("version: 1\nlayout: kops\nname: k.example.com\nmembers: [{name: a}]\n");
    assert!(reason(&kops).contains("kOps keeps one certificate for each CA"));
}
