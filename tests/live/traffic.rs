//! A write loop and an open watch, to show that a cluster stays in service.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::support::{Cluster, Credentials, Daemon, Etcd, Folder, eventually};

#[derive(Clone)]
struct Client {
    etcd: Etcd,
    endpoints: String,
    who: Credentials,
}

pub(crate) struct Traffic {
    client: Client,
    acknowledged: Arc<Mutex<Vec<String>>>,
    stop: Arc<AtomicBool>,
    writer: Option<JoinHandle<()>>,
    watch: Daemon,
    watched: BTreeSet<String>,
    /// The last revision that the watch delivered.
    revision: u64,
    folder: Folder,
}

impl Traffic {
    pub(crate) fn start(cluster: &Cluster, who: &Credentials) -> Self {
        let client = Client {
            etcd: cluster.etcd.clone(),
            endpoints: cluster.endpoints(),
            who: who.clone(),
        };
        let acknowledged = Arc::new(Mutex::new(Vec::new()));
        let stop = Arc::new(AtomicBool::new(false));
        let writer = {
            let (client, acknowledged, stop) = (client.clone(), acknowledged.clone(), stop.clone());
            std::thread::spawn(move || {
                for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
                    let key = format!("traffic/{number}");
                    let put = format!("put {key} x --command-timeout=2s");
                    if client
                        .etcd
                        .ctl(&client.endpoints, &client.who, &put)
                        .succeeded()
                    {
                        acknowledged.lock().unwrap().push(key);
                    }
                }
            })
        };
        let folder = Folder::new();
        Self {
            watch: watch(&client, &folder, 0),
            client,
            acknowledged,
            stop,
            writer: Some(writer),
            watched: BTreeSet::new(),
            revision: 0,
            folder,
        }
    }

    /// Restarts the watching client, which reads its CAs only at its start, from where it was.
    pub(crate) fn restart_watch(&mut self) {
        self.read_watch();
        self.watch = watch(&self.client, &self.folder, self.revision);
    }

    /// Waits for three more acknowledged writes, and for the watch to deliver every one so far.
    pub(crate) fn assert_flowing(&mut self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let enough = count() + 3;
        eventually("writes", || {
            (count() >= enough).then_some(()).ok_or("none pass")
        });
        self.await_watch();
    }

    /// Stops writing, and checks that every member has every acknowledged write.
    pub(crate) fn assert_nothing_lost(mut self) {
        self.stop_writing();
        self.await_watch();
        let Client {
            etcd,
            endpoints,
            who,
        } = &self.client;
        for url in endpoints.split(',') {
            let keys = etcd.ctl_ok(url, who, "get --prefix --keys-only traffic/");
            let held: BTreeSet<_> = keys.lines().collect();
            let mut lost = self.acknowledged.lock().unwrap().clone();
            lost.retain(|key| !held.contains(key.as_str()));
            assert_eq!(lost, [""; 0], "{url}");
        }
    }

    fn await_watch(&mut self) {
        let wanted = self.acknowledged.lock().unwrap().clone();
        eventually("the watch", || {
            // etcd cancels watches when an election is slow, as it can be on a busy machine.
            match self.watch.log().contains("etcdserver: no leader") {
                true => self.restart_watch(),
                false => self.read_watch(),
            }
            let unseen = wanted.iter().find(|key| !self.watched.contains(*key));
            unseen.cloned().map_or(Ok(()), Err)
        });
    }

    fn read_watch(&mut self) {
        let log = self.watch.log();
        for response in log.lines().flat_map(serde_json::from_str::<Value>) {
            for event in response["Events"].as_array().into_iter().flatten() {
                let key = STANDARD.decode(event["kv"]["key"].as_str().unwrap());
                self.watched
                    .insert(String::from_utf8(key.unwrap()).unwrap());
                self.revision = event["kv"]["mod_revision"].as_u64().unwrap();
            }
        }
    }

    fn stop_writing(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(writer) = self.writer.take() {
            writer.join().unwrap();
        }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop_writing();
    }
}

fn watch(client: &Client, folder: &Folder, after: u64) -> Daemon {
    let mut command = client.etcd.ctl_command(&client.endpoints, &client.who);
    command.args(["watch", "--prefix", "traffic/", "--write-out=json"]);
    command.arg(format!("--rev={}", after + 1));
    let log = folder.path(format!("watch-{}.log", fastrand::u64(..)));
    Daemon::start(&mut command, log)
}
