//! `examples/controller` on a real API server. The test is the kubelet of three real members.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use etcd_pki::Secret;
use serde_json::{Value, json};

use crate::fixture::{assert_refuses, with_etcd};
use crate::support::{
    ApiServer, Cluster, Credentials, Daemon, Folder, copy_tree, eventually, example,
};
use crate::traffic::Traffic;

const MEMBERS: [&str; 3] = ["a", "b", "c"];

struct Kubelet {
    api: ApiServer,
    cluster: Cluster,
    /// Where the Secrets are mounted.
    volumes: Folder,
    controller: PathBuf,
}

impl Kubelet {
    fn apply(&self, object: &Value) -> crate::support::Outcome {
        self.api.folder.write("object.json", object.to_string());
        self.api.kubectl("apply --server-side -f object.json")
    }

    fn start_controller(&self) -> Daemon {
        let mut command = self.volumes.command(&self.controller);
        Daemon::start(
            command.env("KUBECONFIG", self.api.kubeconfig()),
            self.volumes.path("controller.log"),
        )
    }

    fn get(&self, what: &str) -> Value {
        self.api.kubectl(&format!("get {what} -o json")).ok().json()
    }

    /// The reason of the condition, once it is about the resource as it is now.
    fn reason(resource: &Value) -> Option<&str> {
        let condition = &resource["status"]["conditions"][0];
        condition["reason"]
            .as_str()
            .filter(|_| condition["observedGeneration"] == resource["metadata"]["generation"])
    }

    fn await_reason(&self, reason: &str) -> Value {
        eventually(reason, || {
            let resource = self.get("etcdpki demo");
            if Self::reason(&resource) == Some(reason) {
                Ok(resource)
            } else {
                Err(resource)
            }
        })
    }

    /// The version of each Secret that the resource owns.
    fn versions(&self) -> BTreeMap<String, Value> {
        let secrets = self.get("secrets")["items"].as_array().unwrap().clone();
        let metadata = secrets.iter().map(|secret| &secret["metadata"]);
        let owned = metadata.filter(|each| each["ownerReferences"][0]["kind"] == "EtcdPki");
        owned
            .map(|each| (each["name"].to_string(), each["resourceVersion"].clone()))
            .collect()
    }

    /// Returns whether the client's CAs have changed.
    fn mount_secrets(&self) -> bool {
        let secrets = Secret::parse_all(self.get("secrets").to_string()).unwrap();
        let before = std::fs::read(self.volumes.path("app/ca.crt")).ok();
        let mount = |secret: &str, folder: &str, files: [&str; 3]| {
            let secret = secrets.iter().find(|each| each.name() == secret).unwrap();
            for (key, file) in ["tls.crt", "tls.key", "ca.crt"].into_iter().zip(files) {
                self.volumes.write(
                    format!("new/{folder}/{file}"),
                    secret.expose_entry(key).unwrap(),
                );
            }
        };
        for member in MEMBERS {
            mount(
                &format!("demo-{member}-server"),
                member,
                ["server.crt", "server.key", "clients-ca.crt"],
            );
            mount(
                &format!("demo-{member}-peer"),
                member,
                ["peer.crt", "peer.key", "peers-ca.crt"],
            );
        }
        mount("demo-app-client", "app", ["tls.crt", "tls.key", "ca.crt"]);
        self.cluster.deploy(&self.volumes.path("new"));
        copy_tree(&self.volumes.path("new/app"), &self.volumes.path("app"));
        before != Some(self.volumes.bytes("app/ca.crt"))
    }
}

fn stateful_set(name: &str) -> Value {
    let pod = json!({"metadata": {"labels": {"member": name}}, "spec": {"containers": [{"name": "etcd", "image": "etcd"}]}});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"member": name}}, "template": pod}})
}

#[test]
fn it_rotates_in_six_restarts_though_killed_and_stops_when_its_store_is_gone() {
    with_etcd("3.5", |etcd| {
        let controller = example("controller");
        let Some(api) = ApiServer::start() else {
            return;
        };
        let mut kubelet = Kubelet {
            api,
            cluster: Cluster::new(etcd, &MEMBERS),
            volumes: Folder::new(),
            controller,
        };
        kubelet
            .apply(&kubelet.volumes.run(&kubelet.controller, "crd").ok().json())
            .ok();
        MEMBERS
            .iter()
            .for_each(|name| drop(kubelet.apply(&stateful_set(name)).ok()));

        let members = kubelet.cluster.members.iter().map(|member| {
            json!({"name": member.name, "hosts": ["127.0.0.1"], "clientUrl": member.client_url, "peerUrl": member.peer_url})
        });
        let pki = json!({"version": 1, "layout": "etcd", "name": "demo", "members": Vec::from_iter(members), "clients": [{"name": "app"}]});
        let mut resource = json!({"apiVersion": "etcd-pki.example/v1", "kind": "EtcdPki", "metadata": {"name": "demo"}, "spec": {"pki": pki}});
        eventually("the definition", || kubelet.apply(&resource).result());
        let mut misspelt = resource.clone();
        misspelt["spec"]["pki"]["key"] = json!("rsa");
        kubelet.apply(&misspelt).exits(1).says("ecdsa-p256");

        let mut running = kubelet.start_controller();
        kubelet.await_reason("Ready");
        kubelet.mount_secrets();
        let app = Credentials::client(&kubelet.volumes.path("app"));
        copy_tree(&kubelet.volumes.path("app"), &kubelet.volumes.path("old"));
        kubelet.cluster.start(&app);
        let mut traffic = Traffic::start(&kubelet.cluster, &app);

        (resource["spec"]["rotation"], resource["spec"]["confirm"]) =
            (json!(1), json!(["clients"]));
        kubelet.apply(&resource).ok();
        let seed = std::env::var("PKI_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let (mut random, start) = (fastrand::Rng::with_seed(seed), Instant::now());
        let (mut tokens, mut restarts, mut kills) = ([const { Value::Null }; 3], Vec::new(), 0);
        while Kubelet::reason(&kubelet.get("etcdpki demo")) != Some("Ready") {
            assert!(
                start.elapsed() < Duration::from_secs(600),
                "{}",
                kubelet.get("etcdpki demo")
            );
            let sets = kubelet.get("statefulsets");
            if kubelet.mount_secrets() {
                traffic.restart_watch();
            }
            for (position, member) in MEMBERS.into_iter().enumerate() {
                let token = &sets["items"][position]["spec"]["template"]["metadata"]["annotations"];
                if std::mem::replace(&mut tokens[position], token.clone()) != *token {
                    kubelet.cluster.launch(member);
                    restarts.push(member);
                }
            }
            std::thread::sleep(Duration::from_millis(random.u64(..400)));
            // It is killed at least once for each restart, and then by the seed.
            if kills <= restarts.len() || random.u8(..4) == 0 {
                drop(running);
                (running, kills) = (kubelet.start_controller(), kills + 1);
            }
        }
        assert_eq!(restarts, MEMBERS.repeat(2), "after {kills} kills");
        traffic.assert_flowing();
        traffic.assert_nothing_lost();
        let old = Credentials::client(&kubelet.volumes.path("old"));
        for member in &kubelet.cluster.members {
            assert_refuses(
                member,
                &member.client_url,
                &old,
                "certificate signed by unknown authority",
            );
        }

        // A new controller starts no second rotation.
        let versions = kubelet.versions();
        drop(running);
        resource["spec"]["confirm"] = json!([]);
        kubelet.apply(&resource).ok();
        let running = kubelet.start_controller();
        kubelet.await_reason("Ready");

        drop(running);
        kubelet
            .api
            .kubectl("delete secrets -l etcd-pki/store=demo")
            .ok();
        let _running = kubelet.start_controller();
        assert_eq!(
            kubelet.await_reason("StoreBehind")["status"]["conditions"][0]["status"],
            "False"
        );
        assert_eq!((versions.len(), &versions), (9, &kubelet.versions()));
        assert_eq!(
            kubelet.get("secrets -l etcd-pki/store=demo")["items"],
            json!([])
        );
    });
}
