//! What a controller does with a PKI.

use etcd_pki::{
    ApplyOptions, Code, ImportOptions, Inputs, KeyAlgorithm, Phase, PrivateKey, ProjectError,
    Refusal, Remedy, Request, Revocation, Rotation,
};
use time::Duration;

use crate::Stores;
use crate::fixture::{
    CLIENTS, NOW, PEERS, SPEC, apply, engine, engine_for, faults, files, leaf, seeing, steps, trust,
};

pub(crate) fn a_second_apply_changes_nothing(stores: Stores<'_>) {
    let store = stores();
    let first = apply(&engine(&store), NOW);
    let names: Vec<_> = first.secrets().iter().map(|secret| secret.name()).collect();
    assert_eq!(
        names,
        [
            "demo-etcd-clients-ca",
            "demo-etcd-peers-ca",
            "demo-a-server",
            "demo-a-peer",
            "demo-app-client"
        ]
    );

    let version = || {
        store
            .read("etcd-pki/state.json")
            .unwrap()
            .unwrap()
            .version()
            .clone()
    };
    let before = version();
    let second = apply(&engine(&store), NOW + Duration::DAY);
    assert_eq!(
        (steps(&second), second.plan().next(), version()),
        (vec![], &[][..], before)
    );
    assert!(files(&second) == files(&first));
}

pub(crate) fn a_leaf_is_renewed_on_its_key_when_the_plan_says(stores: Stores<'_>) {
    let engine = engine(&stores());
    let first = apply(&engine, NOW);
    let due = first.plan().next_due().unwrap();
    assert_eq!(
        (due, engine.status(NOW).unwrap().next_due()),
        (NOW + Duration::days(365) * 2 / 3, Some(due))
    );
    assert_eq!(steps(&apply(&engine, due - Duration::SECOND)), [""; 0]);

    let renewed = apply(&engine, due);
    assert_eq!(
        steps(&renewed),
        ["renew a/server", "renew a/peer", "renew clients/app"]
    );
    assert_eq!(
        leaf(&renewed, "a/peer").public_key(),
        leaf(&first, "a/peer").public_key()
    );
    assert_eq!(renewed.plan().restart(), [""; 0]);
}

pub(crate) fn a_revocation_outlasts_later_runs_and_a_rotation(stores: Stores<'_>) {
    let engine = engine(&stores());
    let leaked = leaf(&apply(&engine, NOW), "clients/app");
    let revoked = engine.revoke(&Revocation::new("app"), NOW).unwrap();
    assert_eq!(faults(&revoked, &leaked, NOW), [Code::Revoked]);
    assert_eq!(faults(&revoked, &leaf(&revoked, "clients/app"), NOW), []);

    let staged = engine.rotate(&Rotation::stage(), NOW).unwrap();
    engine
        .rotate(&seeing(Rotation::promote(), &staged, NOW), NOW)
        .unwrap();
    assert_eq!(faults(&apply(&engine, NOW), &leaked, NOW), [Code::Revoked]);
}

pub(crate) fn the_guards_refuse_and_then_pass(stores: Stores<'_>) {
    let engine = engine(&stores());
    let refused = |step| match engine.rotate(&step, NOW) {
        Err(ProjectError::Refused(Refusal::Guards { objections })) => objections
            .iter()
            .map(|each| each.code())
            .collect::<Vec<_>>(),
        other => panic!("{other:?}"),
    };
    let first = apply(&engine, NOW);
    let staged = engine.rotate(&Rotation::stage(), NOW).unwrap();
    assert_eq!(staged.plan().restart(), ["a", "clients/app"]);
    assert_eq!(
        refused(seeing(Rotation::promote(), &first, NOW)),
        ["not-loaded"; 2]
    );

    let promoted = engine
        .rotate(&seeing(Rotation::promote(), &staged, NOW), NOW)
        .unwrap();
    assert!(matches!(
        promoted.plan().next().last().unwrap().remedy.as_ref(),
        Some(Remedy::Retire { .. })
    ));
    assert_eq!(
        refused(seeing(Rotation::retire(), &staged, NOW)),
        ["old-leaf"; 2]
    );

    let retired = engine
        .rotate(&seeing(Rotation::retire(), &promoted, NOW), NOW)
        .unwrap();
    assert_eq!(
        trust(&retired, PEERS).certificates(),
        &trust(&staged, PEERS).certificates()[1..]
    );
    assert_eq!(
        engine.status(NOW).unwrap().phase(PEERS),
        Some(Phase::Steady)
    );
    assert_eq!(apply(&engine, NOW).plan().restart(), [""; 0]);
}

pub(crate) fn a_dry_run_stores_and_hands_out_nothing(stores: Stores<'_>) {
    let store = stores();
    let engine = engine(&store);
    let planned = engine.plan(&ApplyOptions::default(), NOW).unwrap();
    assert!(store.read("etcd-pki/state.json").unwrap().is_none());
    assert_eq!(planned.steps(), apply(&engine, NOW).plan().steps());

    let preview = engine
        .rotate(&Rotation::stage().dry_run(true), NOW)
        .unwrap();
    assert_eq!(
        steps(&preview),
        ["rotate etcd-clients-ca", "rotate etcd-peers-ca"]
    );
    assert!(preview.pki().is_none() && !preview.plan().is_applied());
    assert_eq!(
        engine.status(NOW).unwrap().phase(PEERS),
        Some(Phase::Steady)
    );
}

pub(crate) fn another_pki_is_imported_whole(stores: Stores<'_>) {
    let theirs = apply(&engine(&stores()), NOW);
    let mut inputs = Inputs::new();
    for keyset in theirs.pki().unwrap().keysets() {
        inputs
            .add_bytes(
                &format!("{}/keyset.yaml", keyset.name()),
                keyset.to_kops_yaml(),
            )
            .unwrap();
    }
    for secret in theirs.secrets() {
        inputs
            .add_bytes(&format!("{}.yaml", secret.name()), secret.to_yaml())
            .unwrap();
    }

    let ours = engine(&stores());
    let imported = ours
        .import(&inputs, &ImportOptions::default(), NOW)
        .unwrap();
    // Only the CRLs are made anew.
    let without_crls = |outcome: &etcd_pki::Outcome| {
        let entries = outcome
            .secrets()
            .iter()
            .flat_map(|secret| secret.expose_data());
        Vec::from_iter(
            entries
                .filter(|(key, _)| *key != "ca.crl")
                .map(|(key, value)| (key.to_owned(), value.to_vec())),
        )
    };
    assert!(without_crls(&imported) == without_crls(&theirs));
    assert_eq!(
        steps(&apply(&ours, NOW)),
        ["sign-crl etcd-clients-ca", "sign-crl etcd-peers-ca"]
    );
}

pub(crate) fn requests_are_signed_and_remembered(stores: Stores<'_>) {
    let engine = engine_for(
        &SPEC.replace("{name: app}", "{name: app, key: csr}"),
        &stores(),
    );
    apply(&engine, NOW);
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    assert_eq!(
        steps(&engine.sign_leaf("app", key.public_key(), NOW).unwrap()),
        ["issue clients/app"]
    );

    let sign =
        |key: &PrivateKey| engine.sign(CLIENTS, &Request::client("guest"), key.public_key(), NOW);
    assert_eq!(
        sign(&key).unwrap_err().kind(),
        etcd_pki::ErrorKind::UnfitKey
    );
    let guest = sign(&PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap()).unwrap();
    assert_eq!(
        engine.status(NOW).unwrap().signed()[0].serial,
        *guest[0].serial()
    );
    let revoked = engine
        .revoke(&Revocation::new(&guest[0].serial().to_string()), NOW)
        .unwrap();
    assert_eq!(faults(&revoked, &guest[0], NOW), [Code::Revoked]);
}

pub(crate) fn an_expired_ca_is_renewed(stores: Stores<'_>) {
    let engine = engine(&stores());
    let first = apply(&engine, NOW);
    let later = NOW + Duration::days(4000);
    let error = engine.apply(&ApplyOptions::default(), later).unwrap_err();
    let stalled = error.outcome().unwrap();
    assert!(!stalled.plan().is_ok());
    assert!(matches!(
        stalled.plan().next()[0].remedy.as_ref(),
        Some(Remedy::RenewCa { .. })
    ));

    let renewed = engine.rotate(&Rotation::renew(), later).unwrap();
    let app = leaf(&renewed, "clients/app");
    assert_eq!(faults(&renewed, &app, later), []);
    assert_eq!(app.issuer(), leaf(&first, "clients/app").issuer());
    assert_eq!(
        steps(&engine.rotate(&Rotation::renew(), later).unwrap()),
        [""; 0]
    );
}
