//! Random edits of specs. Real handshakes judge each stage of the rollout that follows.
//!
//! What each program reads is written down here by path, so the judge knows nothing of how the
//! product finds out who holds what.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use etcd_pki::{
    ApplyOptions, Certificate, Derivation, Engine, ErrorKind, Identity, ImportOptions,
    KeyAlgorithm, Keyset, MemoryStore, Outcome, PrivateKey, ProjectError, Spec, TrustBundle,
    rustls_0_23,
};
use fastrand::Rng;
use rayon::prelude::*;
use rustls::pki_types::UnixTime;
use rustls::{ClientConnection, Connection, ServerConnection};
use serde_json::{Value, json};

use crate::installers::{self, Installation, NOW};

const EDITS: usize = 6;

/// The content of each file, and of each entry of a Secret as `name#key`.
type Files = BTreeMap<String, Vec<u8>>;

/// The certificate, key and trust file of one side of a connection.
#[derive(Clone, Debug)]
struct Side([String; 3]);

fn side(prefix: &str, names: [&str; 3]) -> Side {
    Side(names.map(|name| format!("{prefix}{name}")))
}

/// A caller, a port, and the host at which it is dialled.
type Call = (Side, Side, String);

/// Each of `clients` calls each client port, and each peer port calls each other one.
fn calls(clients: &[Side], servers: &[(Side, &str)], peers: &[(Side, &str)]) -> Vec<Call> {
    let callers = peers.iter().map(|(side, _)| (side, peers));
    let callers = callers.chain(clients.iter().map(|side| (side, servers)));
    let call = |caller: &Side, (port, host): &(Side, &str)| {
        (caller.clone(), port.clone(), host.to_string())
    };
    callers
        .flat_map(|(caller, ports)| ports.iter().map(move |port| call(caller, port)))
        .collect()
}

const HOSTS: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

#[derive(Clone)]
struct Deployment {
    spec: Value,
    store: Vec<u8>,
    files: Files,
    /// Among members `a` and `b` and the client `app`, which no edit takes out.
    calls: Vec<Call>,
}

impl Deployment {
    fn of_layout(layout: &str) -> Self {
        let mut spec = json!({
            "version": 1, "layout": layout, "name": "demo", "key": "ecdsa-p256", "clients": [{"name": "app"}],
            "members": [{"name": "a", "hosts": [HOSTS[0]]}, {"name": "b", "hosts": [HOSTS[1]]}],
        });
        let ports = |folder: &str, names: [&str; 3]| {
            let each = ["a", "b"].into_iter().zip(HOSTS).zip(["1", "2"]);
            Vec::from_iter(each.map(|((member, host), number)| {
                let paths = side(&folder.replace('*', member), names).0;
                (Side(paths.map(|path| path.replace('%', number))), host)
            }))
        };
        let plain = |folder| {
            (
                ports(folder, ["server.crt", "server.key", "clients-ca.crt"]),
                ports(folder, ["peer.crt", "peer.key", "peers-ca.crt"]),
            )
        };
        let both = |folder, server, peer| (ports(folder, server), ports(folder, peer));
        let (servers, peers) = match layout {
            "etcd" => plain("members/*/"),
            "kops" => {
                (spec["key"], spec["kops"]) = (json!("rsa-2048"), json!({"clusters": ["main"]}));
                plain("members/etcd-*/")
            }
            "karmada" => {
                spec["karmada"] = json!({"peers": true});
                both(
                    "demo-karmada-etcd-cert#etcd-",
                    ["server.crt", "server.key", "ca.crt"],
                    ["peer.crt", "peer.key", "ca.crt"],
                )
            }
            "caas" => {
                let pair = ["etcd%.pem", "etcd%-key.pem", "ca.pem"];
                both("nodes/*/etc/etcd/ssl/", pair, pair)
            }
            _ => both(
                "nodes/*/etc/kubernetes/pki/etcd/",
                ["server.crt", "server.key", "ca.crt"],
                ["peer.crt", "peer.key", "ca.crt"],
            ),
        };
        let app = side("clients/app/", ["tls.crt", "tls.key", "ca.crt"]);
        Self::start(spec, &MemoryStore::new(), calls(&[app], &servers, &peers))
    }

    /// It takes the paths on the node of three pairs without their `suffixes`, and of the CA. Peers
    /// dial the node at its address and by its `name`.
    fn adopted(
        installation: &Installation,
        [client, server, peer, ca]: [&str; 4],
        suffixes: [&str; 2],
        name: &str,
    ) -> Self {
        let (mut inputs, root) = (installation.inputs(), installation.folder.path("node"));
        let (spec, _) = Derivation::default().root(&root).spec_for(&inputs).unwrap();
        inputs.follow_settings([root]).unwrap();
        inputs
            .add_bytes("ca.key", installation.authorities[0].ca.pair.key.clone())
            .unwrap();
        let store = MemoryStore::new();
        let engine = Engine::new(&spec, store.clone()).unwrap();
        engine
            .import(&inputs, &ImportOptions::default(), NOW)
            .unwrap();

        let node = format!("nodes/{}/", spec.members().next().unwrap().0);
        let files = |stem: &str| {
            side(
                &node,
                [
                    &format!("{stem}{}", suffixes[0]),
                    &format!("{stem}{}", suffixes[1]),
                    ca,
                ],
            )
        };
        let server = [(files(server), "192.0.2.10")];
        let peer = ["192.0.2.10", name].map(|host| (files(peer), host));
        let (mut spec, app) = (
            serde_json::to_value(&spec).unwrap(),
            side("app/", ["tls.crt", "tls.key", "ca.crt"]),
        );
        entry(&mut spec["clients"], "name", "app");
        for (path, (field, value)) in
            app.0
                .iter()
                .zip([("chain", "app"), ("key", "app"), ("bundle", "etcd-ca")])
        {
            list(&mut spec["outputs"]["files"]).push(json!({"path": path, field: value}));
        }
        // The client also gets the layout's own files, which anyone may be using.
        let own = side("clients/app/", ["tls.crt", "tls.key", "ca.crt"]);
        Self::start(
            spec,
            &store,
            calls(&[files(client), app, own], &server, &peer),
        )
    }

    fn start(spec: Value, store: &MemoryStore, calls: Vec<Call>) -> Self {
        let (store, files) = (store.to_bytes().to_vec(), Files::new());
        let this = Self {
            spec: spec.clone(),
            store,
            files,
            calls,
        };
        let this = this.applied(spec, false).unwrap();
        for call in &this.calls {
            assert_eq!(
                handshake(call, &this.files, &this.files),
                Ok(()),
                "{call:?}"
            );
        }
        this
    }

    /// A file that is no longer among the outputs stays where it was deployed.
    fn applied(&self, spec: Value, force: bool) -> Result<Self, ProjectError> {
        let store = MemoryStore::from_bytes(&self.store).unwrap();
        let engine = Engine::new(&Spec::parse(spec.to_string())?, store.clone())?;
        let options = ApplyOptions::default().force(force);
        let planned = engine
            .plan(&options, NOW)
            .map(drop)
            .map_err(|error| error.kind());
        let outcome = engine.apply(&options, NOW);
        assert_eq!(
            planned,
            outcome.as_ref().map(drop).map_err(ProjectError::kind),
            "{spec}"
        );

        let mut files = self.files.clone();
        files.extend(files_of(&outcome?));
        Ok(Self {
            spec,
            store: store.to_bytes().to_vec(),
            files,
            calls: self.calls.clone(),
        })
    }

    /// The first connection that works, and fails at some stage on the way to `next`.
    fn harm(&self, next: &Self) -> Option<String> {
        let (old, new) = (&self.files, &next.files);
        let mut working = self
            .calls
            .iter()
            .filter(|call| handshake(call, old, old).is_ok());
        working.find_map(|call| {
            let mut stages = [(old, new), (new, old), (new, new)].into_iter();
            let fault = stages.find_map(|(caller, port)| handshake(call, caller, port).err())?;
            Some(format!("{call:?}: {fault}"))
        })
    }

    /// The CAs of each keyset in PEM, by name.
    fn keysets(&self) -> Vec<(String, String)> {
        let store = MemoryStore::from_bytes(&self.store).unwrap();
        let engine = Engine::new(&Spec::parse(self.spec.to_string()).unwrap(), store).unwrap();
        let outcome = engine.apply(&ApplyOptions::default(), NOW).unwrap();
        let keysets = outcome.pki().unwrap().keysets();
        keysets
            .map(|each| (each.name().to_string(), each.trust_bundle().to_pem()))
            .collect()
    }
}

fn files_of(outcome: &Outcome) -> Files {
    let files = outcome
        .outputs()
        .iter()
        .map(|file| (file.path().to_owned(), file.expose_contents().to_vec()));
    let entries = outcome.secrets().iter().flat_map(|secret| {
        secret
            .expose_data()
            .map(|(key, bytes)| (format!("{}#{key}", secret.name()), bytes.to_vec()))
    });
    files.chain(entries).collect()
}

#[derive(Debug)]
struct FixedTime;

impl rustls::time_provider::TimeProvider for FixedTime {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(
            (NOW - time::OffsetDateTime::UNIX_EPOCH).unsigned_abs(),
        ))
    }
}

fn handshake(
    (caller, port, host): &Call,
    of_caller: &Files,
    of_port: &Files,
) -> Result<(), String> {
    let load = |Side([certificate, key, trust]): &Side,
                files: &Files|
     -> Result<_, Box<dyn std::error::Error>> {
        let identity = Identity::new(
            Certificate::parse_all(&files[certificate])?,
            PrivateKey::parse(&files[key])?,
        )?;
        Ok((
            identity,
            TrustBundle::from_iter(Certificate::parse_all(&files[trust])?),
        ))
    };
    let shake = || -> Result<(), Box<dyn std::error::Error>> {
        let (caller, port) = (load(caller, of_caller)?, load(port, of_port)?);
        let mut client = rustls_0_23::client_config(&caller.0, &caller.1)?;
        let mut server = rustls_0_23::server_config(&port.0, &port.1)?;
        (client.time_provider, server.time_provider) = (Arc::new(FixedTime), Arc::new(FixedTime));
        let mut from = Connection::from(ClientConnection::new(
            client.into(),
            host.clone().try_into()?,
        )?);
        let mut to = Connection::from(ServerConnection::new(server.into())?);
        while from.is_handshaking() || to.is_handshaking() {
            let mut wire = Vec::new();
            while from.wants_write() {
                from.write_tls(&mut wire)?;
            }
            let mut unread = &wire[..];
            while !unread.is_empty() {
                to.read_tls(&mut unread)?;
                to.process_new_packets()?;
            }
            std::mem::swap(&mut from, &mut to);
        }
        Ok(())
    };
    shake().map_err(|error| error.to_string())
}

fn pick<'a, T>(random: &mut Rng, items: &'a [T]) -> &'a T {
    &items[random.usize(..items.len())]
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    if value.is_null() {
        *value = json!([]);
    }
    value.as_array_mut().unwrap()
}

/// Adds `item` to the list, or takes it out if it is there.
fn toggle(value: &mut Value, item: Value) {
    match list(value).iter().position(|each| *each == item) {
        Some(position) => drop(list(value).remove(position)),
        None => list(value).push(item),
    }
}

/// The entry that has this value in `field`. It is added if there is none.
fn entry<'a>(value: &'a mut Value, field: &str, name: &str) -> &'a mut Value {
    if !list(value).iter().any(|each| each[field] == name) {
        list(value).push(json!({field: name}));
    }
    list(value)
        .iter_mut()
        .find(|each| each[field] == name)
        .unwrap()
}

/// The spec after one edit, and the kind of that edit.
fn edit(random: &mut Rng, deployment: &Deployment) -> (Value, &'static str) {
    let mut spec = deployment.spec.clone();
    let keysets = deployment.keysets();
    let (keyset, other) = (&pick(random, &keysets).0, pick(random, &keysets));
    let (caller, port, _) = pick(random, &deployment.calls);
    let Side([certificate, key, trust]) = *pick(random, &[caller, port]);
    let member = spec["members"][0]["name"].as_str().unwrap().to_owned();
    let leaf = *pick(random, &["server", "peer"]);
    let leaf = format!("{member}/{leaf}");
    let mut put = |path: &str, mut contents: Value| {
        contents["path"] = json!(path);
        let files = list(&mut spec["outputs"]["files"]);
        // An entry for all members would collide with one for a single member.
        let is_same =
            |file: &Value| file["path"].as_str().unwrap().replace("<member>", &member) == path;
        match files.iter_mut().find(|file| is_same(file)) {
            Some(file) => *file = contents,
            None => files.push(contents),
        }
    };

    let kind = random.usize(..17);
    let is_file = !certificate.contains('#');
    match kind {
        0 if is_file => put(trust, json!({"bundle": keyset})),
        1 if is_file => put(trust, json!({"bundle": [keyset, other.0]})),
        2 if is_file => put(key, json!({"key": leaf})),
        3 if is_file => {
            put(certificate, json!({"certificate": leaf}));
            put(key, json!({"key": leaf}));
        }
        0..=4 => toggle(&mut spec["members"][0]["hosts"], json!("more.example")),
        5 => toggle(
            &mut spec["members"],
            json!({"name": "z", "hosts": ["192.0.2.26"]}),
        ),
        6 => toggle(&mut spec["clients"], json!({"name": "backup"})),
        7 => {
            entry(&mut spec["keysets"], "name", "extra");
            entry(&mut spec["clients"], "name", "visitor")["keyset"] = json!("extra");
        }
        8 => entry(&mut spec["clients"], "name", "app")["keyset"] = json!(keyset),
        9 => spec["validity"] = json!(format!("{}d", random.u32(30..900))),
        10 => spec["key"] = json!(pick(random, &["ecdsa-p256", "ecdsa-p384"])),
        11 => {
            entry(&mut spec["clients"], "name", "app")["commonName"] =
                json!(format!("user{}", random.u8(..)))
        }
        12 => toggle(
            &mut entry(&mut spec["keysets"], "name", keyset)["alsoTrust"],
            json!(other.1),
        ),
        13 => {
            let foreign = Keyset::generate("foreign", KeyAlgorithm::EcdsaP256, NOW).unwrap();
            entry(&mut spec["keysets"], "name", keyset)["alsoTrust"] =
                json!([foreign.trust_bundle().to_pem()]);
        }
        14 => spec["etcd"]["oneCa"] = json!(spec["etcd"]["oneCa"] != true),
        15 => spec["etcd"]["server"] = json!(pick(random, &["own", "shared", "peer"])),
        _ => spec["etcd"]["peer"] = json!(pick(random, &["own", "shared"])),
    }
    let kind = match kind {
        0..=3 if is_file => "an output",
        0..=6 => "who is listed",
        7 | 8 => "a client's keyset",
        9..=11 => "a leaf's options",
        12 | 13 => "what else is trusted",
        _ => "what members share",
    };
    (spec, kind)
}

/// What happened to each edit. With `force` the check is off.
fn walk(
    start: &Deployment,
    seed: u64,
    force: bool,
) -> Result<Vec<(&'static str, &'static str)>, String> {
    let (mut random, mut deployment, mut happened) =
        (Rng::with_seed(seed), start.clone(), Vec::new());
    for _ in 0..EDITS {
        let (spec, kind) = edit(&mut random, &deployment);
        let story =
            |what: String| format!("seed {seed}: {what}\nfrom {}\nto   {spec}", deployment.spec);
        match deployment.applied(spec.clone(), force) {
            Err(error) if error.kind() == ErrorKind::Spec => {}
            Err(error) => {
                let forced = deployment.applied(spec.clone(), true);
                let is_harmless = forced.is_ok_and(|forced| deployment.harm(&forced).is_none());
                if is_harmless
                    || ![ErrorKind::BreaksConnection, ErrorKind::NoCa].contains(&error.kind())
                {
                    return Err(story(format!("a harmless edit was refused: {error}")));
                }
                happened.push((kind, "refused"));
            }
            Ok(next) => {
                if let Some(harm) = deployment.harm(&next) {
                    return Err(story(format!("an edit did harm: {harm}")));
                }
                happened.push((kind, "applied"));
                deployment = next;
            }
        }
    }
    Ok(happened)
}

fn deployments() -> Vec<Deployment> {
    let mut all =
        Vec::from(["etcd", "kops", "karmada", "caas", "kubeadm"].map(Deployment::of_layout));
    let pki = |name| format!("etc/kubernetes/pki/{name}");
    let paths = [
        "apiserver-etcd-client",
        "etcd/server",
        "etcd/peer",
        "etcd/ca.crt",
    ]
    .map(pki);
    all.push(Deployment::adopted(
        &installers::kubeadm(),
        paths.each_ref().map(String::as_str),
        [".crt", ".key"],
        "cp-1",
    ));
    let ssl = |name| format!("etc/ssl/etcd/ssl/{name}");
    let paths = ["node-node1", "member-node1", "member-node1", "ca.pem"].map(ssl);
    all.push(Deployment::adopted(
        &installers::kubespray(),
        paths.each_ref().map(String::as_str),
        [".pem", "-key.pem"],
        "node1",
    ));
    all
}

#[test]
fn an_edit_is_refused_exactly_if_it_would_break_a_connection() {
    let deployments = deployments();
    let walks = (0..crate::histories() / 3 + 50)
        .into_par_iter()
        .map(|seed| {
            // kOps's keys are slow to make, and only the `etcd` layout has settings to change.
            let start = [0, 2, 3, 0, 4, 5, 6]
                .get(seed as usize % 8)
                .unwrap_or(if seed % 32 == 7 { &1 } else { &0 });
            walk(&deployments[*start], seed, false)
        });
    let (walks, faults): (Vec<_>, Vec<_>) = walks.partition(Result::is_ok);
    let faults = Vec::from_iter(faults.into_iter().filter_map(Result::err));
    assert!(
        faults.is_empty(),
        "{} faults:\n{}",
        faults.len(),
        faults.join("\n\n")
    );

    let happened = Vec::from_iter(walks.into_iter().flatten().flatten());
    let refused = happened.iter().filter(|(_, verdict)| *verdict == "refused");
    println!(
        "{} edits, {} of them refused",
        happened.len(),
        refused.clone().count()
    );
    let refused: BTreeSet<_> = refused.map(|(kind, _)| *kind).collect();
    for kind in ["an output", "a client's keyset", "what members share"] {
        assert!(
            refused.contains(kind) && happened.contains(&(kind, "applied")),
            "{kind}"
        );
    }
}

#[test]
fn without_the_check_edits_do_harm() {
    let start = Deployment::of_layout("etcd");
    let harm = (0..50)
        .find_map(|seed| walk(&start, seed, true).err())
        .unwrap();
    assert!(harm.contains("an edit did harm"), "{harm}");
}
