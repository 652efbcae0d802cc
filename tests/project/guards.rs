//! Rotation and its guards, as stories.

use etcd_pki::{
    ApplyOptions, ErrorKind, KeyAlgorithm, KeyEncoding, Keyset, KeysetError, Party, Phase, Plan,
    PrivateKey, ProbeReport, ProjectError, Refusal, Rotation,
};
use serde_json::json;
use time::Duration;

use crate::cluster::Cluster;
use crate::support::assert_error;
use crate::{NOW, Site, gaps, notices, refusal, steps};

const PEERS: &str = "etcd-peers-ca";

/// Each objection's code and member.
#[track_caller]
pub(crate) fn objections(result: Result<Plan, ProjectError>) -> Vec<String> {
    let ProjectError::Refused(Refusal::Guards { objections }) = refusal(result) else {
        panic!("not the guards")
    };
    objections
        .iter()
        .map(|o| format!("{} {}", o.code(), o.member.as_deref().unwrap_or("-")))
        .collect()
}

pub(crate) fn staged() -> Cluster {
    let mut cluster = Cluster::start();
    cluster.step(Rotation::stage()).unwrap();
    cluster.roll(0..3);
    cluster
}

pub(crate) fn promoted() -> Cluster {
    let mut cluster = staged();
    cluster.step(Rotation::promote()).unwrap();
    cluster
}

fn phase(cluster: &Cluster) -> Phase {
    cluster
        .site
        .project()
        .status(cluster.now)
        .unwrap()
        .phase(PEERS)
        .unwrap()
}

#[test]
fn each_step_can_be_previewed_and_repeated_and_apply_keeps_its_phase() {
    let mut cluster = Cluster::start();
    let everyone = vec!["a", "b", "c", "clients/app"];
    for (step, expected, restart) in [
        (
            Rotation::stage as fn() -> Rotation,
            Phase::Staged,
            everyone.clone(),
        ),
        (Rotation::promote, Phase::Promoted, vec![]),
        (Rotation::retire, Phase::Steady, everyone),
    ] {
        let before = cluster.site.files();
        let preview = cluster.step(step().dry_run(true)).unwrap();
        assert!(cluster.site.files() == before);
        let plan = cluster.step(step()).unwrap();
        assert_eq!((plan.steps(), phase(&cluster)), (preview.steps(), expected));
        assert_eq!(plan.restart(), restart);

        let after = cluster.site.files();
        assert_eq!(cluster.step(step()).unwrap().steps(), []);
        assert_eq!(
            cluster
                .site
                .apply_with(ApplyOptions::default(), cluster.now)
                .unwrap()
                .steps(),
            []
        );
        assert!(cluster.site.files() == after);
        cluster.roll(0..3);
    }
    assert!(cluster.is_whole());
}

#[test]
fn promote_names_the_member_that_has_not_restarted() {
    let mut cluster = Cluster::start();
    cluster.step(Rotation::stage()).unwrap();
    cluster.roll(0..2);
    cluster.deploy(2);
    let before = cluster.site.files();
    assert_eq!(
        objections(cluster.step(Rotation::promote())),
        ["not-loaded c"; 2]
    );
    assert!(cluster.site.files() == before);

    let plan = cluster
        .step(Rotation::promote().keyset(PEERS).force(true))
        .unwrap();
    assert!(plan.notices()[0].to_string().starts_with(
        "a guard was overridden: c (peer port, https://192.0.2.3:2380) has not loaded "
    ));
}

#[test]
fn retire_names_the_member_with_an_old_leaf() {
    let mut cluster = promoted();
    cluster.deploy(0);
    cluster.deploy(2);
    assert_eq!(
        objections(cluster.step(Rotation::retire())),
        ["old-leaf b"; 2]
    );
}

#[test]
fn clients_must_be_vouched_for_where_a_keyset_has_them() {
    let mut cluster = staged();
    let evidence = cluster.evidence();
    let refused =
        refusal(cluster.step_on(Rotation::promote().confirm(Party::EtcdManager), &evidence));
    assert_eq!(
        refused.to_string(),
        "this step could cut a member or client off:\n  clients cannot be probed. Once each has been restarted with the current trust bundle, confirm that. Known here: clients/app"
    );
    cluster
        .step_on(Rotation::promote().keyset(PEERS), &evidence)
        .unwrap();
}

#[test]
fn what_is_not_seen_is_no_evidence() {
    let mut cluster = staged();
    let mut evidence = cluster.evidence();
    let endpoints = evidence["endpoints"].as_array_mut().unwrap();
    endpoints[1] = json!({"url": endpoints[1]["url"], "time": endpoints[1]["time"], "failure": {"kind": "timeout"}});
    endpoints[3].as_object_mut().unwrap().remove("loadedCas");
    endpoints.pop();
    assert_eq!(
        objections(cluster.step_on(Rotation::promote().keyset(PEERS), &evidence)),
        ["no-evidence a", "no-evidence b", "evidence-incomplete c"]
    );
    assert_error(
        ProbeReport::from_json(b"{}"),
        ErrorKind::Argument,
        "not the JSON of a probe",
    );
}

#[test]
fn evidence_must_be_fresh_and_follow_the_last_step() {
    let mut cluster = staged();
    let promote = || Rotation::promote().keyset(PEERS);
    let evidence = cluster.evidence();
    cluster.now += Duration::minutes(15);
    assert_eq!(
        objections(cluster.step_on(promote(), &evidence)),
        ["evidence-stale -"]
    );
    cluster.now -= Duration::minutes(20);
    assert_eq!(
        objections(cluster.step_on(promote(), &evidence)),
        ["evidence-stale -"]
    );
    cluster.now += Duration::minutes(6);
    cluster.step_on(promote(), &evidence).unwrap();

    let refused =
        refusal(cluster.step_on(Rotation::rollback(Phase::Staged).keyset(PEERS), &evidence));
    assert!(
        refused
            .to_string()
            .ends_with("before the last step of etcd-peers-ca; probe again"),
        "{refused}"
    );
}

#[test]
fn saved_evidence_cannot_show_that_new_leaves_are_still_undeployed() {
    let refused = promoted().step(Rotation::rollback(Phase::Steady));
    assert_eq!(objections(refused), ["evidence-stale -"]);
}

#[test]
fn a_rollback_goes_by_way_of_staged_once_a_new_leaf_is_served() {
    let mut cluster = promoted();
    cluster.deploy(0);
    assert_eq!(
        objections(cluster.step(Rotation::rollback(Phase::Steady))),
        ["old-leaf a"; 2]
    );
    cluster.step(Rotation::rollback(Phase::Staged)).unwrap();
    assert_eq!(
        objections(cluster.step(Rotation::rollback(Phase::Steady))),
        ["old-leaf a"; 2]
    );
    cluster.deploy(0);
    cluster.step(Rotation::rollback(Phase::Steady)).unwrap();
    cluster.roll(0..3);
    assert!(cluster.is_whole());
    assert_eq!(
        cluster
            .site
            .certificate("out/members/a/peer.crt")
            .issuer()
            .to_string(),
        "CN=etcd-peers-ca"
    );
}

/// Every probe says that the old CA is loaded, yet `a` would lose it at its next restart.
#[test]
fn a_retired_ca_is_trusted_again_but_signs_only_by_force() {
    let mut cluster = promoted();
    cluster.roll(0..3);
    cluster.step(Rotation::retire()).unwrap();
    cluster.deploy(0);
    cluster.step(Rotation::rollback(Phase::Promoted)).unwrap();
    assert_eq!(
        objections(cluster.step(Rotation::rollback(Phase::Staged))),
        ["retired -"; 2]
    );

    assert_eq!(
        notices(
            &cluster
                .step(Rotation::rollback(Phase::Staged).force(true))
                .unwrap()
        ),
        ["forced", "forced"]
    );
    cluster.deploy(1);
    cluster.restart(0);
    assert!(!cluster.is_whole());
}

#[test]
fn steps_out_of_order_are_refused() {
    let wrong = |phase| format!("{PEERS}: {}", KeysetError::WrongPhase { phase });
    let mut cluster = Cluster::start();
    assert_eq!(
        refusal(cluster.step(Rotation::promote().keyset(PEERS))).to_string(),
        wrong(Phase::Steady)
    );
    assert_eq!(
        refusal(cluster.step(Rotation::promote())).kind(),
        ErrorKind::Rotation
    );
    assert_eq!(
        refusal(cluster.step(Rotation::rollback(Phase::Promoted))).kind(),
        ErrorKind::NoWayBack
    );
    cluster.step(Rotation::stage().keyset(PEERS)).unwrap();
    assert_eq!(
        refusal(cluster.step(Rotation::retire())).to_string(),
        wrong(Phase::Staged)
    );

    cluster.roll(0..3);
    assert_eq!(
        steps(&cluster.step(Rotation::promote()).unwrap())[0],
        "rotate etcd-peers-ca: to promoted"
    );
    assert_eq!(
        refusal(cluster.step(Rotation::stage())).to_string(),
        wrong(Phase::Promoted)
    );
}

#[test]
fn a_store_from_before_a_step_is_refused_whichever_way_the_step_went() {
    let mut cluster = staged();
    cluster.site.copy("store", "staged");
    cluster.step(Rotation::promote().keyset(PEERS)).unwrap();
    cluster.site.copy("store", "promoted");
    cluster.site.copy("staged", "store");
    assert_eq!(
        gaps(cluster.site.apply()),
        ["etcd-peers-ca: the store is at revision 2 and pki.lock at 3"]
    );

    cluster.site.copy("promoted", "store");
    cluster
        .step(Rotation::rollback(Phase::Staged).keyset(PEERS))
        .unwrap();
    cluster.site.copy("promoted", "store");
    assert_eq!(
        gaps(cluster.site.apply()),
        ["etcd-peers-ca: the store is at revision 3 and pki.lock at 4"]
    );
}

#[test]
fn a_ca_of_ones_own_can_be_staged_for_one_keyset() {
    let mut cluster = Cluster::start();
    let (ca, key) = own_ca();
    let key = key.expose_pem(KeyEncoding::Pkcs8);
    let stage = || Rotation::stage_existing(ca.clone(), PrivateKey::parse(key.as_bytes()).unwrap());

    assert_error(cluster.step(stage()), ErrorKind::Argument, "keyset");
    cluster.step(stage().keyset(PEERS)).unwrap();
    assert_eq!(cluster.step(stage().keyset(PEERS)).unwrap().steps(), []);
    cluster.step(Rotation::rollback(Phase::Steady)).unwrap();
    cluster.step(stage().keyset(PEERS)).unwrap();
    cluster.roll(0..3);
    assert_eq!(objections(cluster.step(Rotation::promote())), ["retired -"]);
    cluster.step(Rotation::promote().force(true)).unwrap();
    assert_eq!(
        cluster.site.certificate("out/members/a/peer.crt").issuer(),
        ca.subject()
    );
}

#[test]
fn a_twin_staged_by_other_means_is_no_evidence() {
    let mut cluster = Cluster::start();
    let path = "store/private/etcd-peers-ca/keyset.yaml";
    let twin = Keyset::generate(PEERS, KeyAlgorithm::EcdsaP256, NOW + Duration::SECOND)
        .unwrap()
        .to_kops_yaml();
    let entry = &twin[twin.find("  - id").unwrap()..twin.find("  primaryId").unwrap()];
    cluster.site.write(
        path,
        cluster
            .site
            .read(path)
            .replace("  primaryId", &format!("{entry}  primaryId")),
    );
    assert_eq!(objections(cluster.step(Rotation::promote())), ["twin -"]);
}

#[test]
fn kops_is_told_what_to_copy_and_roll_and_must_vouch_for_etcd_manager() {
    let site = Site::applied(
        "version: 1\nlayout: kops\nname: k.example\nmembers: [{name: a}]\nkops: {clusters: [main]}",
    );
    let manager = "etcd-manager-ca-main";
    let text = site
        .project()
        .rotate(&Rotation::stage().keyset(manager), NOW)
        .unwrap()
        .to_string();
    for line in [
        "keyset.yaml to <configBase>/pki/private/etcd-manager-ca-main/keyset.yaml\n",
        "next: kops update cluster --name k.example --yes\nnext: kops rolling-update cluster --name k.example --yes\n",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let ports = |loaded: &[etcd_pki::Certificate]| {
        let url = "https://etcd-a.internal.k.example:3996".parse().unwrap();
        let chain = vec![site.certificate("out/members/etcd-a/manager-server.crt")];
        vec![etcd_pki::Observation::served(
            url,
            chain,
            loaded.iter().map(|ca| ca.subject().clone()),
            NOW,
        )]
    };
    let promote = |party, seen: Vec<_>| {
        let evidence = ProbeReport::from_observations(seen, NOW);
        let step = Rotation::promote()
            .keyset(manager)
            .confirm(party)
            .confirm(Party::Members);
        site.project().rotate(
            &step.evidence(evidence, "1m".parse().unwrap()).dry_run(true),
            NOW,
        )
    };
    // Where its port is not seen, someone must vouch. Where it is, what it shows counts.
    assert_eq!(
        objections(promote(Party::Clients, vec![])),
        ["unconfirmed -"]
    );
    promote(Party::EtcdManager, vec![]).unwrap();
    let cas =
        etcd_pki::Certificate::parse_all(&site.bytes("out/members/etcd-a/manager-ca.crt")).unwrap();
    assert_eq!(
        objections(promote(Party::EtcdManager, ports(&cas[..1]))),
        ["not-loaded etcd-a"]
    );
    promote(Party::Clients, ports(&cas)).unwrap();
}

#[test]
fn a_url_that_leads_to_another_member_is_no_evidence() {
    let mut cluster = staged();
    let mut evidence = cluster.evidence();
    evidence["endpoints"][3]["chain"] = evidence["endpoints"][1]["chain"].clone();
    assert_eq!(
        objections(cluster.step_on(Rotation::promote().keyset(PEERS), &evidence)),
        ["no-evidence b"]
    );
}

#[test]
fn a_certificate_from_sign_must_be_vouched_for() {
    let mut cluster = staged();
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    let request = etcd_pki::Request::peer("learner").host("192.0.2.9".parse().unwrap());
    cluster
        .site
        .project()
        .sign(PEERS, &request, key.public_key(), cluster.now)
        .unwrap();
    assert!(
        cluster
            .site
            .project()
            .status(cluster.now)
            .unwrap()
            .to_string()
            .contains("\nCN=learner ")
    );
    let evidence = cluster.evidence();
    assert!(
        refusal(cluster.step_on(Rotation::promote().keyset(PEERS), &evidence))
            .to_string()
            .ends_with("Known here: CN=learner")
    );
}

#[test]
fn a_bare_rollback_leaves_earlier_rotations_alone() {
    let mut cluster = promoted();
    cluster.roll(0..3);
    cluster.step(Rotation::retire()).unwrap();
    for step in [Rotation::stage(), Rotation::promote(), Rotation::retire()] {
        cluster.roll(0..3);
        cluster.step(step.keyset(PEERS)).unwrap();
    }
    let plan = cluster.step(Rotation::rollback(Phase::Promoted)).unwrap();
    assert_eq!(steps(&plan), ["rotate etcd-peers-ca: to promoted"]);
}

#[test]
fn a_twin_of_an_anchor_cannot_be_staged() {
    let mut cluster = Cluster::start();
    cluster.site.write("corp.crt", own_ca().0.to_pem());
    cluster.site.edit(
        "name: demo",
        "name: demo\nkeysets: [{name: etcd-peers-ca, alsoTrust: corp.crt}]",
    );
    let (twin, key) = own_ca();
    let refused = refusal(cluster.step(Rotation::stage_existing(twin, key).keyset(PEERS)));
    assert_eq!(refused.kind(), ErrorKind::Rotation);
    assert!(matches!(
        std::error::Error::source(&refused).unwrap().downcast_ref(),
        Some(KeysetError::Twin { .. })
    ));
}

pub(crate) fn own_ca() -> (etcd_pki::Certificate, PrivateKey) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let ca = etcd_pki::Certificate::from_der(params.self_signed(&key).unwrap().der()).unwrap();
    (ca, PrivateKey::parse(&key.serialize_der()).unwrap())
}
