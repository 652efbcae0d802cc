//! Three members that behave as etcd does: leaves are read at once, and CAs only at a start.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{
    Certificate, Lifetime, Party, Plan, ProbeReport, ProjectError, Role, Rotation, Verifier,
};
use serde_json::{Value, json};
use time::format_description::well_known::Rfc3339;
use time::{Duration, OffsetDateTime};

use crate::{NOW, SPEC, Site};

pub(crate) struct Cluster {
    pub(crate) site: Site,
    pub(crate) now: OffsetDateTime,
    /// Each member's client port and peer port.
    members: [[Port; 2]; 3],
}

#[derive(Clone, Default)]
struct Port {
    leaf: Vec<Certificate>,
    on_disk: Vec<Certificate>,
    loaded: Vec<Certificate>,
}

impl Cluster {
    pub(crate) fn start() -> Self {
        let mut cluster = Self {
            site: Site::applied(SPEC),
            now: NOW,
            members: Default::default(),
        };
        cluster.roll(0..3);
        cluster
    }

    /// A member that has just started on its current outputs.
    fn outputs(&self, member: usize) -> [Port; 2] {
        let folder = format!("out/members/{}", ["a", "b", "c"][member]);
        let read = |file| {
            Certificate::parse_all(&self.site.bytes(format!("{folder}/{file}.crt"))).unwrap()
        };
        [("server", "clients-ca"), ("peer", "peers-ca")].map(|(leaf, trust)| Port {
            leaf: read(leaf),
            on_disk: read(trust),
            loaded: read(trust),
        })
    }

    pub(crate) fn deploy(&mut self, member: usize) {
        for (new, port) in self
            .outputs(member)
            .into_iter()
            .zip(&mut self.members[member])
        {
            (port.leaf, port.on_disk) = (new.leaf, new.on_disk);
        }
    }

    pub(crate) fn restart(&mut self, member: usize) {
        for port in &mut self.members[member] {
            port.loaded = port.on_disk.clone();
        }
    }

    pub(crate) fn roll(&mut self, members: std::ops::Range<usize>) {
        for member in members {
            self.deploy(member);
            self.restart(member);
        }
    }

    /// Whether every member accepts every member, itself included, on both ports.
    pub(crate) fn is_whole(&self) -> bool {
        (0..2).all(|port| {
            self.members.iter().all(|judge| {
                let verifier =
                    Verifier::new(judge[port].loaded.iter().cloned().collect(), self.now);
                self.members.iter().all(|other| {
                    verifier
                        .check_chain("leaf", &other[port].leaf, Role::Peer)
                        .is_ok()
                })
            })
        })
    }

    /// What `probe --format json` would print.
    pub(crate) fn evidence(&mut self) -> Value {
        self.now += Duration::SECOND;
        let time = self.now.format(&Rfc3339).unwrap();
        let mut endpoints = Vec::new();
        for (member, ports) in self.members.iter().enumerate() {
            for (port, number) in ports.iter().zip([2379, 2380]) {
                let loaded = port
                    .loaded
                    .iter()
                    .map(|ca| json!({"subject": "", "der": STANDARD.encode(ca.subject().der())}));
                endpoints.push(json!({
                    "url": format!("https://192.0.2.{}:{number}", member + 1),
                    "time": time,
                    "chain": [port.leaf[0].to_pem()],
                    "loadedCas": loaded.collect::<Vec<_>>(),
                    "members": (["a", "b", "c"].map(|name| json!({"name": name, "peerUrls": []}))),
                }));
            }
        }
        json!({"version": 1, "time": time, "endpoints": endpoints})
    }

    /// Takes a step on fresh evidence, with the clients vouched for.
    pub(crate) fn step(&mut self, rotation: Rotation) -> Result<Plan, ProjectError> {
        let evidence = self.evidence();
        self.step_on(rotation.confirm(Party::Clients), &evidence)
    }

    /// The guards get evidence, so they dial nothing.
    pub(crate) fn step_on(
        &mut self,
        rotation: Rotation,
        evidence: &Value,
    ) -> Result<Plan, ProjectError> {
        let report = ProbeReport::from_json(evidence.to_string().as_bytes()).unwrap();
        self.now += Duration::SECOND;
        let max_age: Lifetime = "15m".parse().unwrap();
        self.site
            .project()
            .rotate(&rotation.evidence(report, max_age), self.now)
    }
}
