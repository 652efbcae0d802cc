//! Failures and races.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use etcd_pki::{
    Access, ApplyOptions, Blob, Code, Engine, ErrorKind, Keyset, Outcome, Phase, ProjectError,
    Revocation, Rotation, Store, Version,
};

use crate::Stores;
use crate::fixture::{
    CLIENTS, NOW, PEERS, SPEC, apply, engine, engine_for, faults, files, leaf, seeing, steps, trust,
};
use crate::support::assert_error;

#[derive(Clone, Copy, Debug)]
enum Fault {
    WriteIsLost,
    AnswerIsLost,
    /// The write lands, and the store says that it lost a race.
    AnswerIsWrong,
    ReadFails,
}

/// Spoils one write, or every read.
struct Faulty {
    inner: Arc<dyn Store>,
    fault: Fault,
    at: usize,
    writes: AtomicUsize,
}

impl Faulty {
    fn new(inner: &Arc<dyn Store>, fault: Fault, at: usize) -> Arc<Self> {
        Arc::new(Self {
            inner: inner.clone(),
            fault,
            at,
            writes: AtomicUsize::new(0),
        })
    }
}

impl Store for Faulty {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        match self.fault {
            Fault::ReadFails => Err(io::Error::other("outage")),
            _ => self.inner.read(name),
        }
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        let write = || self.inner.write(name, bytes, expected);
        if self.writes.fetch_add(1, Ordering::Relaxed) != self.at {
            return write();
        }
        match self.fault {
            Fault::AnswerIsLost => write().and(Err(io::Error::other("outage"))),
            Fault::AnswerIsWrong => write().map(|_| None),
            _ => Err(io::Error::other("outage")),
        }
    }

    fn try_lock(&self, access: Access) -> io::Result<Box<dyn Send>> {
        self.inner.try_lock(access)
    }
}

type Job = fn(&Engine, &Outcome) -> Result<Outcome, ProjectError>;

/// Runs `job` on a staged PKI with each fault at each of its writes. `check` gets the PKI before
/// the job, and as a plain apply finds it afterwards. It says whether the job is done.
fn spoil_each_write(stores: Stores<'_>, job: Job, check: fn(&Engine, &Outcome, &Outcome) -> bool) {
    for fault in [
        Fault::WriteIsLost,
        Fault::AnswerIsLost,
        Fault::AnswerIsWrong,
    ] {
        for at in 0.. {
            let store = stores();
            let sound = engine(&store);
            apply(&sound, NOW);
            let before = sound.rotate(&Rotation::stage(), NOW).unwrap();

            let faulty = Faulty::new(&store, fault, at);
            let result = job(&engine(&store.behind(&faulty)), &before);
            if faulty.writes.load(Ordering::Relaxed) <= at {
                assert!(at > 0);
                break;
            }
            match (fault, result) {
                (Fault::AnswerIsWrong, result) => drop(result.unwrap()),
                (_, result) => assert_error(result, ErrorKind::Write, "cannot write"),
            }

            let after = apply(&sound, NOW);
            assert_eq!(
                steps(&after),
                [""; 0],
                "{fault:?} at {at} left a job half done"
            );
            assert_eq!(trust(&after, PEERS), trust(&before, PEERS));
            if !check(&sound, &before, &after) {
                assert!(
                    matches!((fault, at), (Fault::WriteIsLost, 0)),
                    "{fault:?} at {at}"
                );
                assert!(check(&sound, &before, &job(&sound, &before).unwrap()));
            }
        }
    }
}

pub(crate) fn a_run_that_fails_at_any_write_loses_nothing(stores: Stores<'_>) {
    spoil_each_write(
        stores,
        |engine, staged| engine.rotate(&seeing(Rotation::promote().rekey(true), staged, NOW), NOW),
        |engine, before, after| {
            let status = engine.status(NOW).unwrap();
            let is_promoted = status.phase(PEERS) == Some(Phase::Promoted);
            let has_new_key =
                leaf(after, "a/peer").public_key() != leaf(before, "a/peer").public_key();
            assert_eq!(
                (status.phase(CLIENTS), has_new_key),
                (status.phase(PEERS), is_promoted)
            );
            is_promoted
        },
    );
    spoil_each_write(
        stores,
        |engine, _| engine.revoke(&Revocation::new("app"), NOW),
        |_, before, after| faults(after, &leaf(before, "clients/app"), NOW) == [Code::Revoked],
    );

    for at in 0..3 {
        let store = stores();
        engine(&store.behind(&Faulty::new(&store, Fault::AnswerIsLost, at)))
            .apply(&ApplyOptions::default(), NOW)
            .unwrap_err();
        let first_ca = store
            .read("private/etcd-clients-ca/keyset.yaml")
            .unwrap()
            .unwrap();
        let after = apply(&engine(&store), NOW);
        let first_ca = Keyset::from_kops_yaml(first_ca.expose_bytes()).unwrap();
        assert_eq!(trust(&after, CLIENTS), first_ca.trust_bundle());
    }
}

pub(crate) fn a_store_that_cannot_be_read_is_not_empty(stores: Stores<'_>) {
    let store = stores();
    let faulty = Faulty::new(&store, Fault::ReadFails, usize::MAX);
    let error = engine(&store.behind(&faulty))
        .apply(&ApplyOptions::default(), NOW)
        .unwrap_err();
    assert_eq!(error.to_string(), "cannot read etcd-pki/state.json: outage");
    assert_eq!(faulty.writes.load(Ordering::Relaxed), 0);
}

fn eight_at_once(job: impl Fn(usize) -> Outcome + Sync) -> Vec<Outcome> {
    let (job, start) = (&job, &std::sync::Barrier::new(8));
    thread::scope(|scope| {
        let run = |n| {
            scope.spawn(move || {
                start.wait();
                job(n)
            })
        };
        let running: Vec<_> = (0..8).map(run).collect();
        running.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

pub(crate) fn racing_first_applies_make_one_set_of_cas(stores: Stores<'_>) {
    let store = stores();
    let outcomes = eight_at_once(|_| apply(&engine(&store), NOW));
    let last = apply(&engine(&store), NOW);
    assert!(
        outcomes
            .iter()
            .all(|outcome| files(outcome) == files(&last))
    );
}

pub(crate) fn racing_revocations_all_reach_the_crl(stores: Stores<'_>) {
    let clients: Vec<_> = (0..8).map(|n| format!("{{name: c{n}}}")).collect();
    let (store, spec) = (stores(), SPEC.replace("{name: app}", &clients.join(", ")));
    let first = apply(&engine_for(&spec, &store), NOW);
    eight_at_once(|n| {
        engine_for(&spec, &store)
            .revoke(&Revocation::new(&format!("c{n}")), NOW)
            .unwrap()
    });

    let last = apply(&engine_for(&spec, &store), NOW);
    assert_eq!(steps(&last), [""; 0]);
    for id in (0..8).map(|n| format!("clients/c{n}")) {
        assert_eq!(faults(&last, &leaf(&first, &id), NOW), [Code::Revoked]);
        assert_eq!(faults(&last, &leaf(&last, &id), NOW), []);
    }
}
