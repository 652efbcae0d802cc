//! Members and a client that behave as etcd does: leaves are read at once, and CAs only at a start.

use std::cell::RefCell;
use std::collections::HashMap;

use etcd_pki::parts::Fingerprint;
use etcd_pki::{Certificate, ClusterMember, Observation, Pki, ProbeFailure, Role, Url, Verifier};
use time::OffsetDateTime;

/// The keysets of the client port and the peer port.
pub(crate) const KEYSETS: [&str; 2] = ["etcd-clients-ca", "etcd-peers-ca"];

/// The files of one port, and the CAs in memory.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Port {
    chain: Vec<Certificate>,
    on_disk: Vec<Certificate>,
    loaded: Vec<Certificate>,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) name: &'static str,
    /// A member has both ports, and the client only the first.
    ports: Vec<Port>,
    pub(crate) is_down: bool,
    /// A step was taken without it, and it has not been given its current files since.
    pub(crate) is_waived: bool,
}

impl Node {
    /// Just started on `pki`, or `None` if the spec no longer has it.
    pub(crate) fn new(name: &'static str, pki: &Pki) -> Option<Self> {
        let ids = match name {
            "app" => vec!["clients/app".to_owned()],
            _ => vec![format!("{name}/server"), format!("{name}/peer")],
        };
        let ports = ids.iter().zip(KEYSETS).map(|(id, keyset)| {
            let trust = pki.trust_bundle(keyset)?.certificates().to_vec();
            Some(Port {
                chain: pki.identity(id)?.chain().to_vec(),
                on_disk: trust.clone(),
                loaded: trust,
            })
        });
        Some(Self {
            name,
            ports: ports.collect::<Option<_>>()?,
            is_down: false,
            is_waived: false,
        })
    }

    /// Copies those files that `picks` says yes to.
    pub(crate) fn deploy(&mut self, pki: &Pki, mut picks: impl FnMut() -> bool) {
        let Some(current) = Self::new(self.name, pki) else {
            return;
        };
        for (port, new) in self.ports.iter_mut().zip(current.ports) {
            if picks() {
                port.chain = new.chain;
            }
            if picks() {
                port.on_disk = new.on_disk;
            }
        }
    }

    pub(crate) fn restart(&mut self) {
        self.is_down = false;
        for port in &mut self.ports {
            port.loaded = port.on_disk.clone();
        }
    }

    /// Deploys everything and restarts.
    pub(crate) fn roll(&mut self, pki: &Pki) {
        match Self::new(self.name, pki) {
            Some(current) => *self = current,
            None => self.restart(),
        }
    }

    pub(crate) fn is_current(&self, pki: &Pki) -> bool {
        Self::new(self.name, pki).is_some_and(|current| current.ports == self.ports)
    }

    fn url(&self, port: usize) -> Url {
        format!("https://{}:{}", self.name, 2379 + port)
            .parse()
            .unwrap()
    }
}

pub(crate) struct Cluster {
    pub(crate) members: Vec<Node>,
    pub(crate) client: Node,
    /// Whether a CA vouches for a leaf. No history lasts long enough for that to change.
    verdicts: RefCell<HashMap<(Fingerprint, Fingerprint), bool>>,
}

impl Cluster {
    pub(crate) fn start(names: &[&'static str], pki: &Pki) -> Self {
        Self {
            members: names
                .iter()
                .map(|name| Node::new(name, pki).unwrap())
                .collect(),
            client: Node::new("app", pki).unwrap(),
            verdicts: RefCell::default(),
        }
    }

    /// What a probe of `member`'s URLs sees if they lead to `answering`.
    pub(crate) fn observe(
        &self,
        member: usize,
        answering: usize,
        now: OffsetDateTime,
    ) -> [Observation; 2] {
        let membership = self
            .members
            .iter()
            .map(|each| ClusterMember::new(each.name, [each.url(1)]));
        [0, 1].map(|port| {
            let (url, answering) = (self.members[member].url(port), &self.members[answering]);
            if answering.is_down {
                return Observation::failed(url, ProbeFailure::Refused, now);
            }
            let Port { chain, loaded, .. } = &answering.ports[port];
            let subjects = loaded.iter().map(|ca| ca.subject().clone());
            Observation::served(url, chain.clone(), subjects, now).with_members(membership.clone())
        })
    }

    /// Who would refuse whom, in some order of deploying `pki` and restarting.
    pub(crate) fn harm(&self, pki: &Pki, now: OffsetDateTime) -> Option<String> {
        let nodes = self.members.iter().chain([&self.client]);
        let waiting: Vec<Node> = nodes
            .clone()
            .filter_map(|node| Node::new(node.name, pki))
            .collect();
        let nodes: Vec<&Node> = nodes
            .filter(|node| !node.is_waived)
            .chain(&waiting)
            .collect();
        for (judge, other) in nodes
            .iter()
            .flat_map(|judge| nodes.iter().map(move |other| (judge, other)))
        {
            for (trusting, shown) in judge.ports.iter().zip(&other.ports) {
                let accepts =
                    |cas: &[Certificate]| cas.iter().any(|ca| self.vouches(ca, &shown.chain, now));
                if !accepts(&trusting.loaded) || !accepts(&trusting.on_disk) {
                    return Some(format!("{} can be refused by {}", other.name, judge.name));
                }
            }
        }
        None
    }

    fn vouches(&self, ca: &Certificate, chain: &[Certificate], now: OffsetDateTime) -> bool {
        let mut verdicts = self.verdicts.borrow_mut();
        *verdicts
            .entry((ca.fingerprint(), chain[0].fingerprint()))
            .or_insert_with(|| {
                let verifier = Verifier::new([ca.clone()].into_iter().collect(), now);
                verifier.check_chain("leaf", chain, Role::Client).is_ok()
            })
    }
}
