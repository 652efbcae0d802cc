//! Seeded histories of a team that shares one store and deploys to a real API server.
//!
//! Beside the checkout that follows git, there are operators with stale checkouts, with old copies of
//! the store, with a spec for a second cluster, and with a kubeconfig for the wrong one. No history
//! may lose a key or a revocation, or deliver older content over newer.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{
    ApplyOptions, Certificate, DeployOptions, KubernetesClient, Plan, Project, ProjectError,
    Revocation,
};
use serde_json::Value;
use time::OffsetDateTime;
use time::macros::datetime;

use crate::support::{ApiServer, Folder, copy_tree, take_turn};

const NOW: OffsetDateTime = datetime!(2030-06-01 12:00 UTC);
const EVENTS: usize = 40;

/// By client: the serial of its certificate.
type Serials = BTreeMap<String, String>;

/// What git holds at one time.
#[derive(Clone)]
struct Revision {
    clients: BTreeSet<String>,
    lock: String,
}

struct Team<'a> {
    random: fastrand::Rng,
    api: &'a ApiServer,
    clusters: &'a [KubernetesClient; 2],
    namespace: String,
    /// Whether the operators who slip also pass each option that overrides a refusal.
    insists: bool,
    stores: Folder,
    /// Oldest first.
    git: Vec<Revision>,
    /// Each store's folder, a revision that fits it, and the serials that it has issued. The real
    /// store comes first.
    copies: Vec<(String, Revision, BTreeSet<String>)>,
    /// The public key that each client must still have.
    keys: BTreeMap<String, String>,
    revoked: BTreeSet<String>,
    deployed: Serials,
    /// Whether a copy has deployed something that the real store never issued.
    has_forked: bool,
    refusals: BTreeSet<&'static str>,
    log: Vec<String>,
}

impl Team<'_> {
    fn checkout(&self, revision: &Revision, store: usize, name: &str) -> Folder {
        let clients = Vec::from_iter(
            revision
                .clients
                .iter()
                .map(|name| format!("{{name: {name}}}")),
        );
        let folder = Folder::with_spec(&format!(
            "{{version: 1, layout: etcd, name: {name}, namespace: {}, store: '{}', members: [{{name: {name}}}], clients: [{}]}}",
            self.namespace,
            self.stores.path(&self.copies[store].0).display(),
            clients.join(", ")
        ));
        if !revision.lock.is_empty() {
            folder.write("pki.lock", &revision.lock);
        }
        folder
    }

    fn head(&self) -> Revision {
        self.git.last().unwrap().clone()
    }

    /// Runs a command that may be refused, and says whether it went through.
    fn run(
        &mut self,
        what: &str,
        checkout: &Folder,
        command: impl Fn(&Project) -> Result<Plan, ProjectError>,
    ) -> bool {
        let result = command(&Project::open(checkout.path("pki.yaml")).unwrap());
        self.log.push(format!(
            "{what}: {:?}",
            result
                .as_ref()
                .map(|plan| plan.steps().len())
                .map_err(ToString::to_string)
        ));
        match result {
            Ok(_) => true,
            Err(refusal @ ProjectError::Refused(_)) => {
                self.refusals.insert(refusal.kind().into());
                false
            }
            Err(error) => panic!("{error} after {:#?}", self.log),
        }
    }

    fn apply(&mut self, what: &str, checkout: &Folder, options: ApplyOptions) -> bool {
        self.run(what, checkout, |project| {
            project.apply(&options.clone().no_outputs(true), NOW)
        })
    }

    fn push(&mut self, clients: BTreeSet<String>, checkout: &Folder) {
        self.keys.retain(|client, _| clients.contains(client));
        let lock = checkout.read("pki.lock");
        self.git.push(Revision { clients, lock });
    }

    fn next_event(&mut self) -> Result<(), String> {
        let (mut head, new_client) = (self.head(), format!("c{}", self.log.len()));
        let mut stale = self.random.choice(&self.git).unwrap().clone();
        let client = self.random.choice(&head.clients).unwrap().clone();
        let (is_job, insists) = (self.random.bool(), self.insists);
        let (plain, prune) = (
            ApplyOptions::default(),
            DeployOptions::default().prune(true),
        );
        let careless = plain.clone().locked(is_job).use_this_spec(insists);
        let mut is_allowed = true;
        match self.random.u8(..12) {
            0..3 => {
                // To take back a job's latest edit, the lock must show that it has seen it.
                let removes = self.random.bool();
                let latest = head
                    .clients
                    .iter()
                    .max_by_key(|name| name[1..].parse::<usize>().ok());
                if !is_job || (removes && latest == Some(&client)) {
                    let checkout = self.checkout(&head, 0, "prod");
                    is_allowed = self.apply("pull and apply", &checkout, plain.clone());
                    head.lock = checkout.read("pki.lock");
                }
                if removes {
                    head.clients.remove(&client);
                }
                head.clients.insert(new_client);
                let checkout = self.checkout(&head, 0, "prod");
                is_allowed &= self.apply("edit", &checkout, plain.locked(is_job));
                self.push(head.clients, &checkout);
            }
            3 => {
                let checkout = self.checkout(&head, 0, "prod");
                self.revoked
                    .insert(self.leaves(0)[&client].serial().to_string());
                self.keys.remove(&client);
                is_allowed = self.run("revoke", &checkout, |project| {
                    project.revoke(&Revocation::new(&client), NOW)
                });
                // Not every lock file gets committed.
                if self.random.bool() {
                    self.push(head.clients, &checkout);
                }
            }
            4 | 5 => {
                let is_cleaning_up = std::mem::take(&mut self.has_forked);
                is_allowed = self.deploy(
                    &head,
                    0,
                    0,
                    &prune.replace_newer(is_cleaning_up),
                    is_cleaning_up,
                )?;
            }
            6 => {
                let checkout = self.checkout(&stale, 0, "prod");
                self.apply("stale renewal", &checkout, careless.renew_all(true));
                self.check_store()?;
                self.deploy(&stale, 0, 0, &prune, false)?;
            }
            7 => {
                stale.clients.insert(new_client.clone());
                let checkout = self.checkout(&stale, 0, "prod");
                if self.apply("stale edit", &checkout, plain.use_this_spec(insists)) {
                    head.clients.insert(new_client);
                    self.push(head.clients, &checkout);
                }
            }
            8 => {
                let name = format!("copy{}", self.copies.len());
                copy_tree(&self.stores.path("store"), &self.stores.path(&name));
                self.copies.push((name, head, self.copies[0].2.clone()));
            }
            9 if self.copies.len() > 1 => {
                let copy = self.random.usize(1..self.copies.len());
                let revision = self.copies[copy].1.clone();
                let checkout = self.checkout(&revision, copy, "prod");
                for _ in 0..self.random.u8(..8) {
                    self.apply(
                        "renew on a copy",
                        &checkout,
                        careless.clone().renew_all(true),
                    );
                }
                let options = DeployOptions::default().replace_newer(insists);
                self.has_forked |= self.deploy(&revision, copy, 0, &options, false)?;
            }
            9 | 10 => {
                if is_job {
                    stale.lock.clear();
                }
                let checkout = self.checkout(&stale, 0, "staging");
                if self.apply("second cluster", &checkout, plain.use_this_spec(insists)) {
                    return Err("the second cluster got the first one's CAs".to_owned());
                }
            }
            _ => {
                if self.deploy(&head, 0, 1, &prune.new_cluster(insists), false)? {
                    return Err("the keys went to another cluster".to_owned());
                }
            }
        }
        if !is_allowed {
            return Err("ordinary work was refused".to_owned());
        }
        self.check_store()
    }

    fn state(&self, store: usize) -> Value {
        let state = self
            .stores
            .read(format!("{}/etcd-pki/state.json", self.copies[store].0));
        serde_json::from_str::<Value>(&state).unwrap()["state"].take()
    }

    fn leaves(&self, store: usize) -> BTreeMap<String, Certificate> {
        let state = self.state(store);
        let leaves = state["leaves"].as_object().unwrap().iter();
        let clients = leaves.filter_map(|(id, leaf)| {
            Some((
                id.strip_prefix("clients/")?.to_owned(),
                certificate(&leaf["chain"][0]),
            ))
        });
        clients.collect()
    }

    fn check_store(&mut self) -> Result<(), String> {
        let leaves = self.leaves(0);
        if !leaves.keys().eq(&self.head().clients) {
            return Err(format!("the store has {:?}", leaves.keys()));
        }
        for (client, leaf) in leaves {
            self.copies[0].2.insert(leaf.serial().to_string());
            let key = leaf.public_key().fingerprint().to_string();
            if *self.keys.entry(client.clone()).or_insert(key.clone()) != key {
                return Err(format!("{client} has lost its key"));
            }
        }
        let state = self.state(0);
        let mut revoked = self.revoked.iter();
        match revoked
            .find(|serial| state["keysets"]["etcd-clients-ca"]["revoked"][serial].is_null())
        {
            Some(serial) => Err(format!("{serial} is no longer revoked")),
            None => Ok(()),
        }
    }

    /// A store may replace only a certificate that it knows, and delete only what git no longer has.
    fn deploy(
        &mut self,
        revision: &Revision,
        store: usize,
        cluster: usize,
        options: &DeployOptions,
        may_replace: bool,
    ) -> Result<bool, String> {
        let (checkout, client) = (
            self.checkout(revision, store, "prod"),
            &self.clusters[cluster],
        );
        let what = format!("deploy store {store} to cluster {cluster}");
        if !self.run(&what, &checkout, |project| {
            project.deploy(client, options, NOW)
        }) {
            return Ok(false);
        }
        let issued = self
            .leaves(store)
            .into_values()
            .map(|leaf| leaf.serial().to_string());
        self.copies[store].2.extend(issued);

        let listed = self
            .api
            .quietly(&format!("get secrets -o json -n {}", self.namespace))
            .json();
        let secrets = listed["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|secret| {
                let client = secret["metadata"]["name"]
                    .as_str()?
                    .strip_prefix("prod-")?
                    .strip_suffix("-client")?;
                Some((
                    client.to_owned(),
                    certificate(&secret["data"]["tls.crt"]).serial().to_string(),
                ))
            });
        let before = std::mem::replace(&mut self.deployed, secrets.collect());
        for (client, old) in before {
            match self.deployed.get(&client) {
                None if self.head().clients.contains(&client) => {
                    return Err(format!("the Secret of {client} is gone"));
                }
                Some(new)
                    if *new != old && !self.copies[store].2.contains(&old) && !may_replace =>
                {
                    return Err(format!("the Secret of {client} went back"));
                }
                _ => {}
            }
        }
        Ok(true)
    }
}

fn certificate(base64: &Value) -> Certificate {
    Certificate::parse(&STANDARD.decode(base64.as_str().unwrap()).unwrap()).unwrap()
}

/// Returns the refusals that were met, or the history and the harm that it did.
fn walk(
    seed: u64,
    insists: bool,
    apis: &[ApiServer; 2],
    clusters: &[KubernetesClient; 2],
) -> Result<BTreeSet<&'static str>, Vec<String>> {
    let namespace = format!("team-{seed}-{insists}");
    for api in apis {
        api.quietly(&format!("create namespace {namespace}"));
    }
    let first = Revision {
        clients: ["app".to_owned()].into(),
        lock: String::new(),
    };
    let mut team = Team {
        random: fastrand::Rng::with_seed(seed),
        api: &apis[0],
        clusters,
        namespace,
        insists,
        stores: Folder::new(),
        git: Vec::new(),
        copies: vec![("store".to_owned(), first.clone(), BTreeSet::new())],
        keys: BTreeMap::new(),
        revoked: BTreeSet::new(),
        deployed: Serials::new(),
        has_forked: false,
        refusals: BTreeSet::new(),
        log: Vec::new(),
    };
    let checkout = team.checkout(&first, 0, "prod");
    assert!(team.apply("first", &checkout, ApplyOptions::default()));
    team.push(first.clients, &checkout);
    assert_eq!(
        team.deploy(&team.head(), 0, 0, &DeployOptions::default(), false),
        Ok(true)
    );
    for _ in 0..EVENTS {
        if let Err(harm) = team.next_event() {
            team.log.push(harm);
            return Err(team.log);
        }
    }
    Ok(team.refusals)
}

#[test]
fn no_slip_loses_a_key_or_delivers_older_content() {
    let _turn = take_turn();
    let (Some(first), Some(second)) = (ApiServer::start(), ApiServer::start()) else {
        return;
    };
    let apis = [first, second];
    let clusters =
        [0, 1].map(|each| KubernetesClient::from_kubeconfig(apis[each].kubeconfig()).unwrap());
    let histories = std::env::var("PKI_TEST_TEAMS").map_or(8, |count| count.parse().unwrap());
    let refusals = (0..histories).flat_map(|seed| {
        walk(seed, false, &apis, &clusters)
            .unwrap_or_else(|history| panic!("seed {seed}: {history:#?}"))
    });
    assert_eq!(
        BTreeSet::from_iter(refusals),
        [
            "foreign-spec",
            "newer-secrets",
            "other-cluster",
            "stale-spec"
        ]
        .into()
    );

    // Each kind of harm is seen when the refusals are overridden.
    let mut unseen = vec![
        "the store has",
        "went back",
        "the first one's CAs",
        "to another cluster",
    ];
    for seed in 0..200 {
        if let Err(history) = walk(seed, true, &apis, &clusters) {
            unseen.retain(|harm| !history.last().unwrap().contains(harm));
        }
        if unseen.is_empty() {
            return;
        }
    }
    panic!("no history showed {unseen:?}");
}
