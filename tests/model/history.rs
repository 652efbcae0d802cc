//! One seeded history: what operators, members and clocks do, in a random order.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex};

use etcd_pki::{
    Action, ApplyOptions, Blob, Certificate, Code, Engine, KeyAlgorithm, Keyset, MemoryStore,
    Outcome, Party, Phase, Pki, ProbeReport, ProjectError, RawFile, Refusal, Revocation, Role,
    Rotation, Spec, Store, Verifier, Version,
};
use time::macros::datetime;
use time::{Duration, OffsetDateTime};

use crate::cluster::{Cluster, KEYSETS};

const EVENTS: usize = 40;

/// The members that the spec keeps. Some clusters have a fourth.
const LISTED: usize = 3;

/// Returns the kinds of thing that happened, or the history if it did harm. With `switched_off`, a
/// step that only that guard objects to is forced.
pub(crate) fn walk(
    seed: u64,
    switched_off: Option<&'static str>,
) -> Result<BTreeSet<&'static str>, Vec<String>> {
    let mut history = History::new(seed, switched_off);
    for _ in 0..EVENTS {
        history.now += Duration::seconds(history.random.i64(2..60));
        history.next_event();
        if let Some(harm) = history
            .cluster
            .harm(history.current.pki().unwrap(), history.now)
            .or_else(|| history.lost_revocation())
        {
            history.log.push(harm);
            return Err(history.log);
        }
    }
    Ok(history.happened)
}

fn spec(members: &[&str]) -> Spec {
    let members: Vec<_> = members
        .iter()
        .map(|name| format!("{{name: {name}}}"))
        .collect();
    let members = members.join(", ");
    Spec::parse(format!(
        "{{version: 1, layout: etcd, name: m, members: [{members}], clients: [{{name: app}}]}}"
    ))
    .unwrap()
}

type Interruption = Box<dyn FnOnce() + Send>;

/// Lets a second operator's whole run come between the first one's reading and its writing.
#[derive(Default)]
struct Contested {
    inner: MemoryStore,
    interruption: Mutex<Option<Interruption>>,
}

impl Store for Contested {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        self.inner.read(name)
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        if let Some(interruption) = self.interruption.lock().unwrap().take() {
            interruption();
        }
        self.inner.write(name, bytes, expected)
    }
}

/// Each history has one habit, which makes the long way to a rare fault likely.
#[derive(Clone, Copy, PartialEq)]
enum Habit {
    None,
    SloppyProbes,
    /// Files are deployed without a restart, and steps are often taken back.
    SecondThoughts,
}

struct History {
    habit: Habit,
    random: fastrand::Rng,
    switched_off: Option<&'static str>,
    store: Arc<Contested>,
    engine: Engine,
    /// The second operator's engine.
    rival: Arc<Engine>,
    /// The outputs that get deployed.
    current: Outcome,
    cluster: Cluster,
    /// The true time.
    now: OffsetDateTime,
    /// The last probes, which an operator may use again.
    evidence: Vec<ProbeReport>,
    /// Each with the index of its keyset.
    revoked: Arc<Mutex<Vec<(usize, Certificate)>>>,
    /// The CRLs and the number of revocations when they were last compared.
    checked: (Vec<Vec<u8>>, usize),
    happened: BTreeSet<&'static str>,
    log: Vec<String>,
}

impl History {
    fn new(seed: u64, switched_off: Option<&'static str>) -> Self {
        let (mut random, now) = (
            fastrand::Rng::with_seed(seed),
            datetime!(2030-06-01 12:00 UTC),
        );
        let names = &["a", "b", "c", "d"][..LISTED + usize::from(random.u8(..6) == 0)];
        let store = Arc::new(Contested::default());
        let whole = Engine::new(&spec(names), store.clone()).unwrap();
        let first = whole.apply(&ApplyOptions::default(), now).unwrap();
        let listed = spec(&names[..LISTED]);
        let engine = Engine::new(&listed, store.clone()).unwrap();
        Self {
            habit: random
                .choice([Habit::None, Habit::SloppyProbes, Habit::SecondThoughts])
                .unwrap(),
            random,
            switched_off,
            rival: Arc::new(Engine::new(&listed, store.inner.clone()).unwrap()),
            store,
            cluster: Cluster::start(names, first.pki().unwrap()),
            current: engine.apply(&ApplyOptions::default(), now).unwrap(),
            engine,
            now,
            evidence: Vec::new(),
            revoked: Arc::default(),
            checked: Default::default(),
            happened: BTreeSet::new(),
            log: Vec::new(),
        }
    }

    fn pki(&self) -> &Pki {
        self.current.pki().unwrap()
    }

    fn one_in(&mut self, times: u8) -> bool {
        self.random.u8(..times) == 0
    }

    fn next_event(&mut self) {
        let member = self.random.usize(..self.cluster.members.len());
        let (pki, random) = (self.current.pki().unwrap(), &mut self.random);
        let (node, client) = (&mut self.cluster.members[member], &mut self.cluster.client);
        match random.u8(..40) {
            0..3 => {
                node.deploy(pki, || random.bool());
                self.log.push(format!("deploy some files to {}", node.name));
            }
            3..5 if !node.is_waived => {
                node.restart();
                self.log.push(format!("restart {}", node.name));
            }
            3..6 => {
                node.is_down = true;
                self.log.push(format!("{} dies", node.name));
            }
            6..10 if self.habit == Habit::SecondThoughts => {
                client.roll(pki);
                for node in &mut self.cluster.members {
                    node.deploy(pki, || true);
                }
                self.log.push("deploy to all".to_owned());
            }
            6..18 => {
                // Now and then one is forgotten.
                let (forgotten, revives) = (random.usize(..12), random.bool());
                if forgotten != 4 {
                    client.roll(pki);
                }
                for (place, node) in self.cluster.members.iter_mut().enumerate() {
                    if place != forgotten && (revives || !node.is_down) {
                        node.roll(pki);
                    }
                }
                self.log
                    .push(format!("roll all but {forgotten}, the dead too: {revives}"));
            }
            18 => {
                let options = ApplyOptions::default().renew_all(true).rekey(random.bool());
                self.operate("apply", |engine, now| engine.apply(&options, now));
            }
            19..21 => self.revoke(),
            21 if random.u8(..3) == 0 => self.stage_a_twin(),
            _ => self.rotate(),
        }
    }

    /// Runs one operation, now and then under a wrong clock or against a second operator.
    fn operate(
        &mut self,
        name: &'static str,
        operation: impl FnOnce(&Engine, OffsetDateTime) -> Result<Outcome, ProjectError>,
    ) -> bool {
        let error = match self.random.u8(..12) {
            // A CA that is made under a wrong clock cannot be promoted, so it would only end the history.
            _ if matches!(name, "stage" | "cross-sign" | "renew") => Duration::ZERO,
            0 if matches!(name, "apply" | "revoke") => Duration::days(800),
            1 => -Duration::days(1),
            2 => Duration::minutes(10),
            _ => Duration::ZERO,
        };
        if self.one_in(6) {
            *self.store.interruption.lock().unwrap() = Some(self.rival_run());
        }
        let was_armed = self.store.interruption.lock().unwrap().is_some();
        let result = operation(&self.engine, self.now + error);
        let has_raced = self.store.interruption.lock().unwrap().take().is_none() && was_armed;

        let said = result
            .as_ref()
            .map(|outcome| outcome.plan().steps().len())
            .map_err(ToString::to_string);
        self.log.push(format!(
            "{name}, clock {error}, raced: {has_raced}: {said:?}"
        ));
        self.happened.extend(has_raced.then_some("race"));
        self.happened
            .extend((!error.is_zero() && result.is_ok()).then_some("wrong clock"));
        let succeeded = match result {
            Ok(outcome) => {
                let mut actions = outcome.plan().steps().iter().map(|step| step.action());
                let has_acted = actions.any(|action| {
                    matches!(action, Action::Rotate | Action::RenewCa | Action::Revoke)
                });
                self.happened.extend(has_acted.then_some(name));
                self.current = outcome;
                true
            }
            Err(ProjectError::Refused(_)) => false,
            Err(error) => panic!("{error} after {:#?}", self.log),
        };
        // Nobody deploys what was made under a wrong clock: the next run must heal it.
        if has_raced || !error.is_zero() {
            self.current = self
                .engine
                .apply(&ApplyOptions::default(), self.now)
                .unwrap();
        }
        succeeded
    }

    fn rival_run(&mut self) -> Interruption {
        let (rival, revoked, now) = (self.rival.clone(), self.revoked.clone(), self.now);
        let app = self
            .pki()
            .identity("clients/app")
            .unwrap()
            .certificate()
            .clone();
        let (choice, evidence) = (self.random.u8(..4), self.probe());
        let guarded = move |step: Rotation| {
            step.keyset(KEYSETS[1])
                .evidence(evidence, "15m".parse().unwrap())
        };
        self.now += Duration::SECOND;
        Box::new(move || {
            let now = now + Duration::SECOND;
            // A refusal is as good as any other outcome here.
            let _ = match choice {
                0 => rival.rotate(&Rotation::stage(), now),
                1 => rival.rotate(&guarded(Rotation::promote()), now),
                2 => rival.rotate(&guarded(Rotation::rollback(Phase::Steady)), now),
                _ => rival
                    .revoke(&Revocation::new("app"), now)
                    .inspect(|_| revoked.lock().unwrap().push((0, app))),
            };
        })
    }

    fn revoke(&mut self) {
        let (keyset, id) = self
            .random
            .choice([(0, "clients/app"), (0, "a/server"), (1, "b/peer")])
            .unwrap();
        let certificate = self.pki().identity(id).unwrap().certificate().clone();
        assert!(self.operate("revoke", |engine, now| {
            engine.revoke(&Revocation::new(id), now)
        }));
        self.revoked.lock().unwrap().push((keyset, certificate));
    }

    /// Another tool stages a CA with the subject of the keyset's first.
    fn stage_a_twin(&mut self) {
        if self.pki().keyset(KEYSETS[1]).unwrap().phase() != Phase::Steady {
            return;
        }
        let name = format!("private/{}/keyset.yaml", KEYSETS[1]);
        let blob = self.store.read(&name).unwrap().unwrap();
        let twin = Keyset::generate(KEYSETS[1], KeyAlgorithm::EcdsaP256, self.now)
            .unwrap()
            .to_kops_yaml();
        let entry = &twin[twin.find("  - id").unwrap()..twin.find("  primaryId").unwrap()];
        let yaml = str::from_utf8(blob.expose_bytes())
            .unwrap()
            .replace("  primaryId", &format!("{entry}  primaryId"));
        self.store
            .write(&name, yaml.as_bytes(), Some(blob.version()))
            .unwrap()
            .unwrap();
        self.operate("stage", |engine, now| {
            engine.apply(&ApplyOptions::default(), now)
        });
        self.log.push("that staged a twin".to_owned());
    }

    /// Probes the listed members. Now and then one is left out, or its URLs lead to another.
    fn probe(&mut self) -> ProbeReport {
        let odds = LISTED
            * if self.habit == Habit::SloppyProbes {
                3
            } else {
                20
            };
        let (left_out, misrouted) = (self.random.usize(..odds), self.random.usize(..odds));
        let members = (0..LISTED).filter(|member| *member != left_out);
        let observations = members.flat_map(|member| {
            let answering = if member == misrouted {
                (member + 1) % LISTED
            } else {
                member
            };
            self.cluster.observe(member, answering, self.now)
        });
        ProbeReport::from_observations(observations, self.now)
    }

    fn rotate(&mut self) {
        let phases = KEYSETS.map(|keyset| self.pki().keyset(keyset).unwrap().phase());
        let phase = phases[self.random.usize(..2)];
        let keysets = self.pki().keysets();
        let has_retired = keysets
            .flat_map(Keyset::generations)
            .any(|generation| generation.distrusted_at().is_some());
        let goes_back = self.one_in(if self.habit == Habit::SecondThoughts && has_retired {
            2
        } else {
            4
        });
        let (name, step): (&str, fn() -> Rotation) = match (goes_back, phase, self.random.u8(..6)) {
            (false, Phase::Steady, 0) => ("renew", Rotation::renew),
            (false, Phase::Steady, 1..3) | (false, Phase::Staged, 0) => {
                ("cross-sign", || Rotation::stage().cross_sign(true))
            }
            (false, Phase::Steady, _) => ("stage", Rotation::stage),
            (false, Phase::Staged, _) => ("promote", Rotation::promote),
            (false, ..) => ("retire", Rotation::retire),
            (true, Phase::Steady, 0..2) => {
                ("back to promoted", || Rotation::rollback(Phase::Promoted))
            }
            (true, Phase::Staged, _) | (true, Phase::Promoted, 0) => {
                ("back to steady", || Rotation::rollback(Phase::Steady))
            }
            (true, ..) => ("back to staged", || Rotation::rollback(Phase::Staged)),
        };
        let keyset = self
            .random
            .choice([None, None, None, Some(KEYSETS[0]), Some(KEYSETS[1])])
            .unwrap();

        if self.evidence.is_empty() || !self.one_in(5) {
            let report = self.probe();
            self.evidence.push(report);
        }
        let age = if self.one_in(5) {
            self.random.usize(..self.evidence.len().min(4))
        } else {
            0
        };
        let evidence = self.evidence[self.evidence.len() - 1 - age].clone();
        self.now += Duration::SECOND;

        // The operator vouches for the client only where that is true. After two steps back at once,
        // its current files would not do.
        let goes_two_back = matches!(
            (name, phases[0]),
            ("back to steady", Phase::Promoted) | ("back to staged", Phase::Steady)
        );
        let confirms = self.cluster.client.is_current(self.pki()) && !goes_two_back;
        let waives = self.random.bool();
        let absent = self
            .cluster
            .members
            .iter()
            .enumerate()
            .filter(|(place, node)| node.is_down || *place >= LISTED);
        let waived: Vec<&str> = absent
            .map(|(_, node)| node.name)
            .take(if waives { 2 } else { 0 })
            .collect();
        let rekey = self.one_in(4) && ["stage", "cross-sign", "promote"].contains(&name);
        self.log.push(format!(
            "{keyset:?}, evidence of {}, confirms: {confirms}, waives {waived:?}",
            evidence.time()
        ));

        let build = || {
            let mut rotation = step()
                .rekey(rekey)
                .evidence(evidence.clone(), "15m".parse().unwrap());
            rotation = keyset.into_iter().fold(rotation, Rotation::keyset);
            rotation = waived
                .iter()
                .fold(rotation, |rotation, name| rotation.skip_member(name));
            if confirms {
                rotation.confirm(Party::Clients)
            } else {
                rotation
            }
        };
        let (switched_off, mut objected) = (self.switched_off, Vec::new());
        let taken = self.operate(name, |engine, now| match engine.rotate(&build(), now) {
            Err(ProjectError::Refused(Refusal::Guards { objections })) => {
                objected.extend(objections.iter().map(|objection| objection.code()));
                if objected.iter().all(|code| Some(*code) == switched_off) {
                    return engine.rotate(&build().force(true), now);
                }
                Err(Refusal::Guards { objections }.into())
            }
            // Evidence in which no member answered does not show the unlisted one.
            Err(error) if error.to_string().starts_with("the spec has no member") => {
                Err(Refusal::Guards {
                    objections: Vec::new(),
                }
                .into())
            }
            result => result,
        });
        self.happened.extend(objected);
        for node in self
            .cluster
            .members
            .iter_mut()
            .filter(|node| taken && waived.contains(&node.name))
        {
            node.is_waived = true;
            self.happened.insert("waive");
        }
    }

    fn lost_revocation(&mut self) -> Option<String> {
        let revoked = self.revoked.lock().unwrap();
        let pki = self.current.pki().unwrap();
        let crls = KEYSETS
            .map(|keyset| pki.crl(keyset).unwrap().to_vec())
            .to_vec();
        if (&crls, revoked.len()) == (&self.checked.0, self.checked.1) {
            return None;
        }
        let lost = revoked.iter().find(|(keyset, leaf)| {
            let verifier = Verifier::new(pki.trust_bundle(KEYSETS[*keyset]).unwrap(), self.now);
            let report = verifier
                .crl(RawFile::new("crl", &crls[*keyset]))
                .check_chain("leaf", std::slice::from_ref(leaf), Role::Client);
            report
                .findings()
                .iter()
                .all(|finding| finding.code() != Code::Revoked)
        });
        self.checked = (crls, revoked.len());
        lost.map(|(_, leaf)| format!("{} is not on the CRL", leaf.serial()))
    }
}
