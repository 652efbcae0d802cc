//! The state stays the same size under daily renewals, and keeps whatever could still be valid.

use std::ops::Range;
use std::sync::Arc;

use etcd_pki::{
    Action, ApplyOptions, Engine, ErrorKind, KeyAlgorithm, MemoryStore, Plan, PrivateKey, Request,
    Revocation, Spec, Store,
};
use time::{Duration, OffsetDateTime};

use crate::{NOW, Site, listed};

/// The leaves are due after 16 hours, so each daily run renews them.
const SPEC: &str = "version: 1
layout: etcd
name: demo
validity: 1d
etcd: {peer: none}
members: [{name: a, hosts: [192.0.2.1]}]
clients: [{name: app}]
outputs:
  defaults: false
  files: [{path: a.pem, pair: a/server}, {path: app.crt, chain: app}, {path: app.key, key: app}]
";

const STATE: &str = "etcd-pki/state.json";

/// Without the tokens of the last commits, which have a limit of their own.
fn size_of(state: &[u8]) -> usize {
    let parsed: serde_json::Value = serde_json::from_slice(state).unwrap();
    let tokens = &parsed["state"]["store"]["tokens"];
    assert!(tokens.as_array().unwrap().len() <= 200);
    state.len() - tokens.to_string().len()
}

fn day(number: i64) -> OffsetDateTime {
    NOW + Duration::days(number)
}

fn apply_daily(site: &Site, days: Range<i64>, options: &ApplyOptions) {
    let project = site.project();
    for number in days {
        project.apply(options, day(number)).unwrap();
    }
}

fn count(plan: &Plan, action: Action) -> usize {
    let steps = plan.steps().iter();
    steps.filter(|step| step.action() == action).count()
}

#[test]
fn daily_renewals_stop_growing_the_store() {
    let site = Site::new(SPEC);
    let options = ApplyOptions::default().renew("app").rekey(true);
    let sizes = || {
        [
            size_of(&site.bytes(format!("store/{STATE}"))),
            site.bytes("pki.lock").len(),
        ]
    };
    apply_daily(&site, 0..35, &options);
    let [state, lock] = sizes();
    apply_daily(&site, 35..80, &options);

    // Signatures and serials vary by a few bytes. One day's records alone take about 600.
    assert!(sizes()[0] < state + 100, "{state} grew to {:?}", sizes());
    assert_eq!(sizes()[1], lock);
    let before = site.files();
    site.project()
        .apply(&ApplyOptions::default(), day(79))
        .unwrap();
    assert!(before == site.files(), "a second run wrote something");
}

#[test]
fn daily_requests_stop_growing_the_store_and_stay_revocable() {
    let spec = Spec::parse(SPEC.replace("validity: 1d", "validity: 5y")).unwrap();
    let store = Arc::new(MemoryStore::new());
    let engine = Engine::new(&spec, Arc::clone(&store)).unwrap();
    engine.apply(&ApplyOptions::default(), NOW).unwrap();
    let sign = |validity: &str, now| {
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        let request = Request::client("job").validity(validity.parse().unwrap());
        let chain = engine.sign("etcd-clients-ca", &request, key.public_key(), now);
        chain.unwrap()[0].serial().to_string()
    };
    let size_after = |days: Range<i64>| {
        days.for_each(|number| drop(sign("1d", day(number))));
        size_of(store.read(STATE).unwrap().unwrap().expose_bytes())
    };

    let lasting = sign("1y", NOW);
    let size = size_after(0..35);
    assert!(size_after(35..220) < size + 100);

    sign("1d", day(5 * 365));
    let revoked = engine.revoke(&Revocation::new(&lasting), day(220));
    assert_eq!(
        count(
            revoked.unwrap_err().outcome().unwrap().plan(),
            Action::Revoke
        ),
        1
    );
}

#[test]
fn an_old_copy_of_the_outputs_is_ours_until_its_leaves_have_long_expired() {
    let site = Site::new(SPEC);
    let options = ApplyOptions::default();
    apply_daily(&site, 0..1, &options);
    site.copy("out", "first");
    apply_daily(&site, 1..30, &options);
    site.project().apply(&options, day(5 * 365)).unwrap();
    site.project().apply(&options, day(30)).unwrap();
    site.copy("out", "recent");

    apply_daily(&site, 31..40, &options);
    site.copy("first", "out");
    let paths = ["out/a.pem", "out/app.crt"].map(|path| site.path(path));
    assert_eq!(
        listed(site.project().apply(&options, day(40)), ErrorKind::Edited),
        paths.map(|path| path.display().to_string())
    );
    site.copy("recent", "out");
    let plan = site.project().apply(&options, day(40)).unwrap();
    assert_eq!(count(&plan, Action::Write), 2);
}

#[test]
fn a_fast_clock_forgets_no_output_that_is_still_valid() {
    let site = Site::new(&SPEC.replace("validity: 1d", "validity: 30d"));
    let options = ApplyOptions::default();
    apply_daily(&site, 0..1, &options);
    site.copy("out", "first");
    apply_daily(&site, 1000..1001, &options);
    apply_daily(&site, 2000..2001, &options);

    site.copy("first", "out");
    let plan = site.project().apply(&options, day(1)).unwrap();
    assert_eq!(count(&plan, Action::Renew), 2);
}

#[test]
fn outputs_left_alone_for_months_stay_ours_even_if_replacing_them_fails() {
    let site = Site::new(SPEC);
    let options = ApplyOptions::default();
    apply_daily(&site, 0..1, &options);
    site.copy("out", "first");
    apply_daily(&site, 1..40, &options.clone().no_outputs(true));
    apply_daily(&site, 40..41, &options);

    // As if that run had stopped between the store and the outputs.
    site.copy("first", "out");
    let plan = site.project().apply(&options, day(40)).unwrap();
    assert_eq!(count(&plan, Action::Write), 2);
}
