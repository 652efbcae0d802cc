//! A spec, and short ways to ask things of an outcome.

use std::ops::Deref;
use std::sync::Arc;

use etcd_pki::{
    ApplyOptions, Certificate, Code, Engine, Lifetime, Observation, Outcome, Party, ProbeReport,
    RawFile, Role, Rotation, Spec, Store, TrustBundle, Verifier,
};
use time::OffsetDateTime;
use time::macros::datetime;

use crate::support::AgeKey;

pub(crate) const NOW: OffsetDateTime = datetime!(2030-06-01 12:00 UTC);
pub(crate) const CLIENTS: &str = "etcd-clients-ca";
pub(crate) const PEERS: &str = "etcd-peers-ca";

pub(crate) const SPEC: &str = "version: 1
layout: etcd
name: demo
members: [{name: a, hosts: [192.0.2.1]}]
clients: [{name: app}]
";

/// A store under test, and the key that the stories encrypt it to, if they do.
#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) key: Option<Arc<AgeKey>>,
}

impl Subject {
    pub(crate) fn plain(store: impl Store + 'static) -> Self {
        let store = Arc::new(store);
        Self { store, key: None }
    }

    /// The same, reached through `wrapper`.
    pub(crate) fn behind(&self, wrapper: &Arc<impl Store + 'static>) -> Self {
        Self {
            store: wrapper.clone(),
            key: self.key.clone(),
        }
    }
}

impl Deref for Subject {
    type Target = Arc<dyn Store>;

    fn deref(&self) -> &Self::Target {
        &self.store
    }
}

pub(crate) fn engine_for(spec: &str, subject: &Subject) -> Engine {
    let new = |spec: &str| Engine::new(&Spec::parse(spec).unwrap(), subject.store.clone()).unwrap();
    match &subject.key {
        Some(key) => new(&format!("{spec}{}", key.spec_line())).age_identity(key.identity()),
        None => new(spec),
    }
}

pub(crate) fn engine(subject: &Subject) -> Engine {
    engine_for(SPEC, subject)
}

#[track_caller]
pub(crate) fn apply(engine: &Engine, now: OffsetDateTime) -> Outcome {
    engine.apply(&ApplyOptions::default(), now).unwrap()
}

pub(crate) fn steps(outcome: &Outcome) -> Vec<String> {
    let steps = outcome.plan().steps().iter();
    steps
        .map(|step| format!("{} {}", step.action(), step.target()))
        .collect()
}

#[track_caller]
pub(crate) fn leaf(outcome: &Outcome, id: &str) -> Certificate {
    outcome
        .pki()
        .unwrap()
        .identity(id)
        .unwrap()
        .certificate()
        .clone()
}

#[track_caller]
pub(crate) fn trust(outcome: &Outcome, keyset: &str) -> TrustBundle {
    outcome.pki().unwrap().trust_bundle(keyset).unwrap()
}

pub(crate) fn files(outcome: &Outcome) -> Vec<(&str, &[u8])> {
    outcome
        .outputs()
        .iter()
        .map(|output| (output.path(), output.expose_contents()))
        .collect()
}

/// What etcd would hold against a client's certificate, on the outputs of `outcome`.
pub(crate) fn faults(outcome: &Outcome, client: &Certificate, now: OffsetDateTime) -> Vec<Code> {
    let crl = RawFile::new("crl", outcome.pki().unwrap().crl(CLIENTS).unwrap());
    let verifier = Verifier::new(trust(outcome, CLIENTS), now).crl(crl);
    let report = verifier.check_chain("client", std::slice::from_ref(client), Role::Client);
    report
        .findings()
        .iter()
        .map(|finding| finding.code())
        .collect()
}

/// `step`, with the evidence of a member that has started on the outputs of `running`.
pub(crate) fn seeing(step: Rotation, running: &Outcome, now: OffsetDateTime) -> Rotation {
    let ports = [("a/server", CLIENTS, 2379), ("a/peer", PEERS, 2380)].map(|(id, keyset, port)| {
        let trust = trust(running, keyset);
        let loaded = trust.certificates().iter().map(|ca| ca.subject().clone());
        let url = format!("https://192.0.2.1:{port}").parse().unwrap();
        Observation::served(url, vec![leaf(running, id)], loaded, now)
            .with_members([etcd_pki::ClusterMember::new("a", [])])
    });
    step.confirm(Party::Clients).evidence(
        ProbeReport::from_observations(ports, now),
        Lifetime::days(1),
    )
}
