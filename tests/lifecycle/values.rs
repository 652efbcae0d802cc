//! What a controller needs of the engine's types, whichever store it has.

use std::error::Error;
use std::time::Duration;

use etcd_pki::parts::CaState;
use etcd_pki::{
    Access, ApplyOptions, Code, Engine, ErrorKind, FolderStore, KeyAlgorithm, Keyset, KeysetError,
    LeafState, MemoryStore, Observation, Pki, ProbeFailure, ProbeReport, Rotation, Spec, Store,
    Target,
};
use serde_json::json;

use crate::fixture::{
    CLIENTS, NOW, PEERS, SPEC, Subject, apply, engine, engine_for, seeing, trust,
};
use crate::support::assert_error;

fn memory() -> Subject {
    Subject::plain(MemoryStore::new())
}

#[test]
fn waiting_for_the_lock_can_time_out() {
    let folder = tempfile::tempdir().unwrap();
    let store = Subject::plain(FolderStore::new(folder.path()));
    let engine = engine(&store).lock_timeout(Duration::from_millis(20));
    let held = store.try_lock(Access::Write).unwrap();
    assert_error(
        engine.status(NOW),
        ErrorKind::Busy,
        folder.path().to_str().unwrap(),
    );
    drop(held);
    apply(&engine, NOW);
}

#[test]
fn bytes_that_are_not_a_store_are_refused() {
    let error = |bytes: &str| {
        MemoryStore::from_bytes(bytes.as_bytes())
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        error(""),
        "the store is damaged: unexpected JSON at line 1, column 0. Nothing was changed; restore it from a backup"
    );
    assert!(error(r#"{"version":1,"blobs":{"a":"!"}}"#).contains("a is not base64"));
    assert!(error(r#"{"version":9}"#).contains("has format version 9"));
}

#[test]
fn a_status_has_its_json_as_typed_values() {
    let engine = engine(&memory());
    let plan = apply(&engine, NOW).plan().clone();
    assert_eq!(
        plan.steps()[0].acts_on(),
        &Target::Keyset(CLIENTS.parse().unwrap())
    );

    let status = engine.status(NOW).unwrap();
    let (keyset, leaf) = (&status.keysets()[0], &status.leaf_statuses()[0]);
    let ca = &keyset.cas()[0];
    assert_eq!(
        (ca.state, leaf.state()),
        (CaState::Primary, LeafState::Valid)
    );
    let time = |time: time::OffsetDateTime| {
        time.format(&time::format_description::well_known::Rfc3339)
            .unwrap()
    };
    let as_json = serde_json::to_value(&status).unwrap();
    assert_eq!(
        as_json["keysets"][0],
        json!({
            "name": keyset.name(), "phase": keyset.phase, "next": keyset.next, "revoked": keyset.revoked,
            "cas": [{
                "id": ca.id.as_str(), "state": ca.state, "subject": ca.subject(), "key": ca.key.as_str(),
                "hasPrivateKey": ca.has_private_key, "sha256": ca.sha256, "notAfter": time(ca.not_after),
            }],
        })
    );
    assert_eq!(
        as_json["leaves"][0],
        json!({
            "id": leaf.id, "role": leaf.role, "keyset": leaf.keyset, "state": leaf.state(),
            "key": leaf.key.as_deref(), "serial": leaf.serial.as_ref(), "notAfter": leaf.not_after.map(time),
            "renewAfter": leaf.renew_after.map(time),
        })
    );
}

#[test]
fn a_probe_report_keeps_its_verdict_when_it_is_read_back() {
    let down = Observation::failed(
        "https://192.0.2.1:2380".parse().unwrap(),
        ProbeFailure::Refused,
        NOW,
    );
    let report = ProbeReport::from_observations([down], NOW);
    let read =
        |json: &serde_json::Value| ProbeReport::from_json(json.to_string().as_bytes()).unwrap();
    let mut json = serde_json::to_value(&report).unwrap();
    assert_eq!(read(&json).report().findings()[0].code(), Code::Unreachable);
    assert_eq!(serde_json::to_value(read(&json)).unwrap(), json);

    // A strict probe with a warning, and then one with a finding that this release does not know.
    json["findings"][0]["severity"] = json!("warning");
    assert!(!read(&json).report().is_ok());
    json["findings"][0]["code"] = json!("from-the-future");
    assert!(!read(&json).report().is_ok());
    json["ok"] = json!(true);
    assert!(read(&json).report().is_ok());
}

#[test]
fn a_pki_from_keysets_alone_hands_out_no_crl_that_forgets() {
    let spec = Spec::parse(SPEC).unwrap();
    let codes = |pki: &Pki| {
        pki.notices()
            .iter()
            .map(|notice| notice.code())
            .collect::<Vec<_>>()
    };
    let first = Pki::issue(&spec, [], NOW).unwrap();
    assert_eq!(codes(&first), ["new-ca"]);
    let second = Pki::issue(&spec, first.keysets().map(Keyset::duplicate), NOW).unwrap();
    assert_eq!(codes(&second), ["crl-unknown"]);
    assert!(first.crl(PEERS).is_some() && second.crl(PEERS).is_none());
    assert!(
        second
            .outputs()
            .iter()
            .all(|file| !file.path().ends_with(".crl"))
    );
    assert_eq!(second.trust_bundle(PEERS), first.trust_bundle(PEERS));
}

#[test]
fn also_trust_takes_the_place_of_files() {
    let (store, spec) = (
        memory(),
        format!("{SPEC}keysets: [{{name: etcd-peers-ca, alsoTrust: [x.crt]}}]"),
    );
    let refused = engine_for(&spec, &store).apply(&ApplyOptions::default(), NOW);
    assert_error(refused, ErrorKind::Spec, "file");

    let other = Keyset::generate("other", KeyAlgorithm::EcdsaP256, NOW)
        .unwrap()
        .trust_bundle();
    let engine = engine_for(&spec, &store).also_trust(PEERS, &other).unwrap();
    assert_eq!(
        &trust(&apply(&engine, NOW), PEERS).certificates()[1..],
        other.certificates()
    );
    assert_eq!(apply(&engine, NOW).plan().restart(), [""; 0]);
}

#[test]
fn an_error_has_its_cause_as_a_source() {
    let engine: Engine = engine(&memory());
    let first = apply(&engine, NOW);
    let error = engine
        .rotate(&seeing(Rotation::promote(), &first, NOW), NOW)
        .unwrap_err();
    assert!(matches!(
        error.source().unwrap().downcast_ref(),
        Some(KeysetError::WrongPhase { .. })
    ));
}
