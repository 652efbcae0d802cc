//! Plain etcd. By default two CAs keep clients off the peer port, and each member has two leaves.

use std::collections::HashMap;

use crate::keyset::Request;
use crate::scan::{Kind, Program, Side, TlsUse, Workload};
use crate::spec::builder::{DefaultKeysets, LayoutBuilder};
use crate::spec::common::{CommonFields, Member};
use crate::spec::error::{Fault, SpecError};
use crate::spec::field::words;
use crate::spec::profile::Profile;
use crate::spec::record::{Key, record};
use crate::spec::rules::{Manifests, Rules, name_in};
use crate::spec::wanted::{KeysetRef, LeafRef};
use crate::value::{Host, Name, Party};
use crate::x509::{KeyAlgorithm, Role};

const PROFILE: Profile = Profile {
    key: KeyAlgorithm::EcdsaP256,
    ..Profile::new(
        "etcd",
        "`hosts` are the names and addresses that clients and peers dial.",
    )
};

const CLIENTS_CA: &str = "etcd-clients-ca";
const PEERS_CA: &str = "etcd-peers-ca";
const ONE_CA: &str = "etcd-ca";

record! {
    #[derive(Default)]
    pub(crate) struct Settings {
        server: LeafChoice = Key::optional("server").commented("own, shared, peer or none"),
        peer: LeafChoice = Key::optional("peer").commented("own, shared or none"),
        one_ca: bool = Key::optional("oneCa").commented("etcd-ca signs for both ports"),
    }
}

words! {
    /// Whose leaf a member serves on one of its ports.
    #[derive(Default)]
    pub(crate) enum LeafChoice as "choice of leaf" {
        #[default]
        Own = "own",
        /// All members have the same one.
        Shared = "shared",
        /// The client port serves the peer port's leaf.
        Peer = "peer",
        /// The port has no TLS, or etcd makes its own certificate.
        None = "none",
    }
}

impl Rules for Settings {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError> {
        self.check()?;
        let keysets = self.add_keysets(builder)?;
        let mut client_port = PortLeaves::new(self.server, Role::Server, keysets.clients);
        let mut peer_port = PortLeaves::new(self.peer, Role::Peer, keysets.peers);
        for member in &builder.spec.members {
            builder.blame(member);
            let own_server = client_port.leaf_of(builder, member)?;
            let peer = peer_port.leaf_of(builder, member)?;
            let server = if self.server == LeafChoice::Peer {
                peer
            } else {
                own_server
            };
            builder.member_folder(member.name.as_str(), server, peer)?;
            let ports = [
                server.map(|leaf| (Role::Server, leaf, 2379)),
                peer.map(|leaf| (Role::Peer, leaf, 2380)),
            ];
            let ports: Vec<_> = ports.into_iter().flatten().collect();
            builder.ports(member, &builder.own_host(member)?, &ports)?;
        }
        Ok(keysets)
    }

    /// The names of the Services in front of the workload.
    fn derive_hosts(&self, workload: &Workload) -> Vec<Host> {
        if workload.kind == Kind::Compose {
            let names = workload.services.iter().map(|name| name.parse());
            return names.flatten().collect();
        }
        let namespace = workload.namespace.as_deref().unwrap_or("default");
        let names = workload.services.iter().flat_map(|name| {
            [
                name.clone(),
                format!("{name}.{namespace}"),
                format!("{name}.{namespace}.svc"),
            ]
        });
        names.filter_map(|name| name.parse().ok()).collect()
    }

    fn finish_deriving(
        &mut self,
        _: &Name,
        common: &mut CommonFields,
        manifests: &Manifests<'_>,
    ) -> Result<(), SpecError> {
        self.derive_topology(manifests);
        // One whose certificate has a place is added with the other clients.
        let has_place =
            |each: &TlsUse| each.program == Program::KubeApiserver && each.home().is_some();
        if let Some((workload, _)) = manifests.runs(Program::KubeApiserver).next()
            && !manifests.uses.iter().any(has_place)
        {
            common.add_client(name_in(&workload.file, "kube-apiserver")?);
        }
        Ok(())
    }
}

impl Settings {
    fn check(&self) -> Result<(), Fault> {
        let message = match (self.server, self.peer) {
            (_, LeafChoice::Peer) => "`etcd.peer` must be own, shared or none",
            (LeafChoice::None | LeafChoice::Peer, LeafChoice::None) => {
                "with `peer: none`, `etcd.server` must be own or shared"
            }
            _ => return Ok(()),
        };
        Err(Fault::of_layout(message))
    }

    /// A cluster with no TLS at all keeps the defaults.
    fn derive_topology(&mut self, manifests: &Manifests<'_>) {
        let [servers, peers] =
            [Side::Client, Side::Peer].map(|side| Vec::from_iter(manifests.serving(side)));
        let peer_of: HashMap<_, _> = peers
            .iter()
            .rev()
            .map(|&peer| (&peer.member, peer))
            .collect();
        let on_members = servers
            .iter()
            .filter_map(|&server| Some((server, *peer_of.get(&server.member)?)));
        let on_members: Vec<_> = on_members.collect();
        let is_one_pair = !on_members.is_empty()
            && on_members
                .iter()
                .all(|(server, peer)| server.has_leaf_of(peer));
        let is_one_ca = !on_members.is_empty()
            && on_members
                .iter()
                .all(|(server, peer)| have_one_ca(server, peer));
        let peers_use_tls = manifests.servers.iter().any(|server| {
            let port = server.run.port(Side::Peer);
            let lists = [
                port.listen,
                port.advertise,
                server.run.setting("initial-cluster"),
            ];
            let has_https = lists
                .iter()
                .flatten()
                .any(|list| list.text().contains("https://"));
            has_https && (port.serving.certificate.is_some() || !port.has_auto_tls)
        });
        let has_plain_peers = !peers_use_tls && !manifests.servers.is_empty();

        if servers.is_empty() && peers.is_empty() {
            return;
        }
        (self.server, self.peer) =
            match (choice_in(&servers, manifests), choice_in(&peers, manifests)) {
                (server, LeafChoice::None) if peers_use_tls => (server, LeafChoice::Own),
                (server, _) if is_one_pair && has_plain_peers => (server, LeafChoice::None),
                (_, peer) if is_one_pair => (LeafChoice::Peer, peer),
                choices => choices,
            };
        self.one_ca = is_one_ca && !is_one_pair;
    }

    fn add_keysets(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError> {
        let mut clients = |name| builder.keyset(name, Some(Party::Clients));
        let only = match (self.server, self.peer) {
            (server, _) if self.one_ca || server == LeafChoice::Peer => clients(ONE_CA)?,
            (_, LeafChoice::None) => clients(CLIENTS_CA)?,
            (LeafChoice::None, _) => builder.keyset(PEERS_CA, None)?,
            _ => {
                return Ok(DefaultKeysets {
                    clients: clients(CLIENTS_CA)?,
                    peers: builder.keyset(PEERS_CA, None)?,
                });
            }
        };
        Ok(DefaultKeysets::single(only))
    }
}

/// Whose leaf the members serve in `uses`, which are all of one port.
fn choice_in(uses: &[&TlsUse], manifests: &Manifests<'_>) -> LeafChoice {
    let Some(first) = uses.first() else {
        return LeafChoice::None;
    };
    let is_of_set = manifests
        .servers
        .iter()
        .any(|server| server.workload.kind == Kind::StatefulSet);
    let is_shared = if uses.iter().any(|other| other.member != first.member) {
        uses.iter().all(|other| other.has_leaf_of(first))
    } else {
        is_of_set
    };
    if is_shared {
        LeafChoice::Shared
    } else {
        LeafChoice::Own
    }
}

/// Goes by the certificates, or else by the files that the two ports trust.
fn have_one_ca(server: &TlsUse, peer: &TlsUse) -> bool {
    if let (Some(a), Some(b)) = (server.leaf(), peer.leaf()) {
        let key_ids = a.authority_key_id().zip(b.authority_key_id());
        return a.issuer() == b.issuer() && key_ids.is_none_or(|(a, b)| a == b);
    }
    let trust_files = server.trust.as_ref().zip(peer.trust.as_ref());
    trust_files.is_some_and(|(a, b)| a.home.is_some() && a.home == b.home)
}

/// Makes the leaves that the members serve on one port.
struct PortLeaves {
    choice: LeafChoice,
    role: Role,
    keyset: KeysetRef,
    shared: Option<LeafRef>,
}

impl PortLeaves {
    fn new(choice: LeafChoice, role: Role, keyset: KeysetRef) -> Self {
        Self {
            choice,
            role,
            keyset,
            shared: None,
        }
    }

    fn leaf_of(
        &mut self,
        builder: &mut LayoutBuilder<'_>,
        member: &Member,
    ) -> Result<Option<LeafRef>, SpecError> {
        let (name, purpose) = (member.name.as_str(), self.role.to_string());
        match self.choice {
            LeafChoice::None | LeafChoice::Peer => Ok(None),
            LeafChoice::Own => {
                let hosts = hosts_of(builder, std::slice::from_ref(member))?;
                let request = Request::new(self.role, name).hosts(hosts);
                let id = (name, &*purpose);
                builder.member_leaf(member, id, self.keyset, request).map(Some)
            }
            LeafChoice::Shared if member.key.is_some() || member.validity.is_some() => {
                Err(builder.error(Fault::of_layout(format!(
                    "the members share etcd/{purpose}; set `key` and `validity` at the top, or under `overrides`"
                ))))
            }
            LeafChoice::Shared => {
                if self.shared.is_none() {
                    let hosts = hosts_of(builder, &builder.spec.members)?;
                    let request = Request::new(self.role, "etcd").hosts(hosts);
                    self.shared = Some(builder.shared_leaf(&purpose, self.keyset, request)?);
                }
                Ok(self.shared)
            }
        }
    }
}

/// The hosts of a leaf that these members serve.
fn hosts_of(builder: &LayoutBuilder<'_>, members: &[Member]) -> Result<Vec<Host>, SpecError> {
    let mut hosts = Vec::new();
    for member in members {
        if member.hosts.is_empty() {
            hosts.push(builder.own_host(member)?);
        }
        hosts.extend(member.hosts.iter().cloned());
    }
    hosts.extend(builder.loopback());
    Ok(hosts)
}
