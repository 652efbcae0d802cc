//! What a program that links the library gets by default.

use etcd_pki::{
    Action, ApplyOptions, Checkpoint, Engine, ErrorKind, FolderStore, KeyAlgorithm, Keyset,
    MemoryStore, NextAction, NoticeKind, Pki, ProjectError, Revocation, Rotation, RotationRun,
    Spec,
};
use time::Duration;

use crate::fixture::{NOW, SPEC};
use crate::support::{Folder, assert_error};

fn spec() -> Spec {
    Spec::parse(SPEC).unwrap()
}

fn on(store: &MemoryStore) -> Engine {
    Engine::new(&spec(), store.clone()).unwrap()
}

fn applied() -> (MemoryStore, Engine) {
    let store = MemoryStore::new();
    let engine = on(&store);
    engine.apply(&ApplyOptions::default(), NOW).unwrap();
    (store, engine)
}

#[test]
fn a_checkpoint_refuses_a_copy_from_before_a_revocation_or_a_step() {
    for (revokes, gap) in [
        (true, "at revision 1 and the checkpoint at 2"),
        (false, "is not in the store"),
    ] {
        let (store, engine) = applied();
        let copy = MemoryStore::from_bytes(&store.to_bytes()).unwrap();
        match revokes {
            true => engine.revoke(&Revocation::new("app"), NOW).unwrap(),
            false => engine.rotate(&Rotation::stage(), NOW).unwrap(),
        };
        let kept = serde_json::to_value(engine.checkpoint()).unwrap();
        assert!(kept.as_str().unwrap().len() < 600, "{kept}");
        let later =
            |store| on(store).with_checkpoint(serde_json::from_value(kept.clone()).unwrap());

        let refused = later(&copy).apply(&ApplyOptions::default(), NOW);
        assert_error(refused, ErrorKind::StoreBehind, gap);
        later(&store).apply(&ApplyOptions::default(), NOW).unwrap();
    }
    assert!("2:{}".parse::<Checkpoint>().is_err());
}

#[test]
fn an_engine_remembers_what_it_has_only_read() {
    let folder = Folder::new();
    let engine = || Engine::new(&spec(), FolderStore::new(folder.path("store"))).unwrap();
    engine().apply(&ApplyOptions::default(), NOW).unwrap();
    let reader = engine();
    reader.status(NOW).unwrap();
    std::fs::remove_dir_all(folder.path("store")).unwrap();
    assert_error(
        reader.apply(&ApplyOptions::default(), NOW),
        ErrorKind::StoreBehind,
        "is missing",
    );

    let start_over = ApplyOptions::default()
        .new_ca("etcd-clients-ca")
        .new_ca("etcd-peers-ca");
    reader.apply(&start_over, NOW).unwrap();
    reader.apply(&ApplyOptions::default(), NOW).unwrap();
}

#[test]
fn an_apply_that_falls_short_is_an_error_that_holds_its_work() {
    let spec = Spec::parse(format!(
        "{SPEC}keysets: [{{name: etcd-peers-ca, validity: 300d}}]"
    ))
    .unwrap();
    let engine = Engine::new(&spec, MemoryStore::new()).unwrap();
    engine.apply(&ApplyOptions::default(), NOW).unwrap();
    let error = engine
        .apply(&ApplyOptions::default(), NOW + Duration::days(290))
        .unwrap_err();
    assert!(matches!(error, ProjectError::Unfinished(_)) && !error.kind().is_passing());
    assert!(error.to_string().contains("a/peer"), "{error}");

    let done = error.outcome().unwrap();
    let renewed = done
        .plan()
        .steps()
        .iter()
        .filter(|step| step.action() == Action::Renew);
    assert_eq!(
        Vec::from_iter(renewed.map(|step| step.target())),
        ["a/server", "clients/app"]
    );
    assert!(!done.secrets().is_empty());
}

#[test]
fn an_option_that_would_have_no_effect_is_an_error() {
    let ((store, engine), options) = (applied(), ApplyOptions::default);
    let before = store.to_bytes();
    for (options, words) in [
        (options().rekey(true), "name those, or renew all"),
        (options().overwrite(true), "writes no outputs"),
        (options().hand_over(true), "list the recipients"),
    ] {
        assert_error(engine.apply(&options, NOW), ErrorKind::Argument, words);
    }
    for (step, words) in [
        (Rotation::renew().rekey(true), "only a stage or a promotion"),
        (Rotation::promote().cross_sign(true), "only a stage"),
    ] {
        assert_error(engine.rotate(&step, NOW), ErrorKind::Argument, words);
    }
    let dry_run = RotationRun::new().dry_run(true);
    assert_error(
        engine.advance_rotation(&dry_run, 1, None, NOW),
        ErrorKind::Argument,
        "dry run",
    );
    assert_error(
        engine.advance_rotation(&RotationRun::new().wait(Default::default()), 1, None, NOW),
        ErrorKind::Argument,
        "never waits",
    );
    assert!(matches!(
        engine.advance_rotation(&RotationRun::new(), 0, None, NOW),
        Ok(NextAction::Done)
    ));
    assert!(store.to_bytes() == before);

    let misspelt = Keyset::generate("etcd-peer-ca", KeyAlgorithm::EcdsaP256, NOW).unwrap();
    assert_error(
        Pki::issue(&spec(), [misspelt], NOW),
        ErrorKind::Argument,
        "the nearest is `etcd-peers-ca`",
    );
}

#[test]
fn the_time_that_is_next_due_lies_ahead_and_is_the_first_with_work() {
    let spec = Spec::parse(format!("{SPEC}validity: 100d\noverrides: {{clients/app: {{validity: 70d}}}}\nkeysets: [{{name: etcd-peers-ca, validity: 600d}}]")).unwrap();
    let engine = Engine::new(&spec, MemoryStore::new()).unwrap();
    let (mut now, mut was_told_of_ca) = (NOW + Duration::milliseconds(1), false);
    while let Ok(outcome) = engine.apply(&ApplyOptions::default(), now) {
        let plan = outcome.plan();
        let tells_of_ca = plan
            .notices()
            .iter()
            .any(|notice| notice.kind == NoticeKind::CaDue);
        assert!(
            !plan.steps().is_empty() || (tells_of_ca && !was_told_of_ca),
            "nothing at {now}"
        );
        let due = plan.next_due().unwrap();
        assert!(due > now);
        if let Ok(earlier) = engine.plan(&ApplyOptions::default(), due - Duration::SECOND) {
            assert_eq!(earlier.steps(), []);
        }
        (now, was_told_of_ca) = (due, tells_of_ca);
    }
    assert!(was_told_of_ca && now > NOW + Duration::days(500), "{now}");
}

#[test]
fn a_folder_is_written_once_and_leads_to_each_programs_files() {
    let spec = Spec::parse("{version: 1, layout: kubeadm, name: demo, key: ecdsa-p256, members: [{name: a}, {name: b, hosts: [192.0.2.2]}]}").unwrap();
    let (folder, pki) = (Folder::new(), Pki::issue(&spec, [], NOW).unwrap());
    pki.write_to(folder.root()).unwrap();
    let files = pki.write_to(folder.root()).unwrap();
    let etcd = folder.path("nodes/a/etc/kubernetes/pki/etcd");
    assert_eq!(
        files.client("a/healthcheck-client").unwrap().ca,
        etcd.join("ca.crt")
    );
    let flags = files.etcd_flags("a").unwrap();
    for flag in [
        "--listen-client-urls=https://0.0.0.0:2379".to_owned(),
        "--initial-cluster=a=https://a:2380,b=https://192.0.2.2:2380".to_owned(),
        format!("--peer-crl-file={}/ca.crl", etcd.display()),
    ] {
        assert!(flags.contains(&flag.into()), "{flags:?}");
    }
    assert_error(files.etcd_flags("c"), ErrorKind::Argument, "no member `c`");

    let key = std::fs::read(etcd.join("peer.key")).unwrap();
    assert_error(
        Pki::issue(&spec, [], NOW).unwrap().write_to(folder.root()),
        ErrorKind::Edited,
        "nothing was written",
    );
    assert_eq!(std::fs::read(etcd.join("peer.key")).unwrap(), key);
}

#[cfg(feature = "kubernetes")]
#[test]
fn a_secret_converts_to_that_of_k8s_openapi_and_back() {
    for ours in Pki::issue(&spec(), [], NOW).unwrap().secrets() {
        let theirs = k8s_openapi::api::core::v1::Secret::from(ours);
        assert!(serde_json::json!(theirs) == serde_json::json!(ours));
        assert_eq!(etcd_pki::Secret::try_from(&theirs).unwrap(), *ours);
    }
    assert!(etcd_pki::Secret::try_from(&k8s_openapi::api::core::v1::Secret::default()).is_err());
}
