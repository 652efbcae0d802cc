//! kOps: the keysets of its state store, the files that nodeup puts on a control-plane node, and
//! the leaves that etcd-manager would issue.

use std::fmt;
use std::str::FromStr;

use super::draft::{Defaults, Draft};
use crate::keyset::Request;
use crate::spec::wanted::{Content, KeysetRef, LeafRef, Party};
use crate::spec::{Member, SpecError};
use crate::value::{Host, ValueError, choose};
use crate::x509::Role;

/// One of the etcd clusters that kOps runs side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EtcdCluster {
    Main,
    Events,
    Leases,
    Cilium,
}

impl EtcdCluster {
    pub(crate) const ALL: [Self; 4] = [Self::Main, Self::Events, Self::Leases, Self::Cilium];

    /// etcd-manager's `--cluster-name`, with which its members' names start.
    pub(crate) fn prefix(self) -> String {
        match self {
            Self::Main => "etcd".to_owned(),
            _ => format!("etcd-{self}"),
        }
    }

    /// The client port and the peer port.
    fn ports(self) -> (u16, u16) {
        match self {
            Self::Main => (4001, 2380),
            Self::Events => (4002, 2381),
            Self::Leases => (4004, 2383),
            Self::Cilium => (4003, 2382),
        }
    }
}

impl fmt::Display for EtcdCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Main => "main",
            Self::Events => "events",
            Self::Leases => "leases",
            Self::Cilium => "cilium",
        })
    }
}

impl FromStr for EtcdCluster {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        choose("etcd cluster", text, &Self::ALL)
    }
}

#[derive(Clone, Copy)]
struct Keysets {
    clients: KeysetRef,
    peers: KeysetRef,
    manager: KeysetRef,
}

impl Keysets {
    fn add(draft: &mut Draft<'_>, cluster: EtcdCluster) -> Result<Self, SpecError> {
        let clients = match cluster {
            EtcdCluster::Cilium => "etcd-clients-ca-cilium",
            _ => "etcd-clients-ca",
        };
        let manager = format!("etcd-manager-ca-{cluster}");
        Ok(Self {
            clients: draft.keyset(clients, Some(Party::Clients))?,
            peers: draft.keyset(&format!("etcd-peers-ca-{cluster}"), None)?,
            manager: draft.keyset(&manager, Some(Party::EtcdManager))?,
        })
    }
}

pub(super) fn lay_out(draft: &mut Draft<'_>) -> Result<Defaults, SpecError> {
    let spec = draft.spec;
    let clusters = &spec.settings.kops_clusters;
    for member in &spec.members {
        draft.enter(member);
        let urls = member.client_url.keys().chain(member.peer_url.keys());
        if let Some(stray) = urls
            .chain(member.etcd_names.keys())
            .find(|c| !clusters.contains(c))
        {
            let known = clusters.iter().map(EtcdCluster::to_string);
            return Err(draft.unknown("entry in kops.clusters for", &stray.to_string(), known));
        }
    }

    let main = Keysets::add(draft, EtcdCluster::Main)?;
    let api_server = draft.own_client("kube-apiserver", main.clients)?;
    let names = ["etcd-client.crt", "etcd-client.key"];
    client_on_nodes(
        draft,
        "srv/kubernetes/kube-apiserver",
        names,
        api_server,
        main,
    )?;
    for &cluster in clusters {
        let keysets = Keysets::add(draft, cluster)?;
        if cluster == EtcdCluster::Cilium {
            let cilium = draft.own_client("cilium", keysets.clients)?;
            let names = ["etcd-client-cilium.crt", "etcd-client-cilium.key"];
            client_on_nodes(draft, "etc/kubernetes/pki/cilium", names, cilium, keysets)?;
        }
        for member in &spec.members {
            draft.enter(member);
            leaves(draft, member, cluster, keysets)?;
            // etcd-manager signs its own leaves, so it cannot work without the CAs' keys.
            let files = [
                ("etcd-clients-ca.crt", Content::Bundle(keysets.clients)),
                ("etcd-clients-ca.key", Content::CaKey(keysets.clients)),
                ("etcd-manager-ca.crt", Content::Bundle(keysets.manager)),
                ("etcd-manager-ca.key", Content::CaKey(keysets.manager)),
                ("etcd-peers-ca.crt", Content::Bundle(keysets.peers)),
                ("etcd-peers-ca.key", Content::CaKey(keysets.peers)),
            ];
            let folder = format!(
                "nodes/{}/etc/kubernetes/pki/etcd-manager-{cluster}",
                member.name
            );
            draft.files(&folder, &files)?;
        }
    }
    Ok(Defaults {
        clients: main.clients,
        peers: main.peers,
    })
}

fn client_on_nodes(
    draft: &mut Draft<'_>,
    folder: &str,
    [certificate, key]: [&str; 2],
    leaf: LeafRef,
    keysets: Keysets,
) -> Result<(), SpecError> {
    let files = [
        ("etcd-ca.crt", Content::Bundle(keysets.clients)),
        (certificate, Content::Chain(leaf)),
        (key, Content::Key(leaf)),
    ];
    let mut members = draft.spec.members.iter();
    members.try_for_each(|member| draft.files(&format!("nodes/{}/{folder}", member.name), &files))
}

fn leaves(
    draft: &mut Draft<'_>,
    member: &Member,
    cluster: EtcdCluster,
    keysets: Keysets,
) -> Result<(), SpecError> {
    let short = member.etcd_names.get(&cluster).unwrap_or(&member.name);
    let name = format!("{}-{short}", cluster.prefix());
    let internal = |label: &str| draft.host(&format!("{label}.internal.{}", draft.spec.name));
    let own = internal(&name)?;
    let shared = match cluster {
        _ if draft.spec.settings.kops_api_server_nodes => {
            Some(internal(&format!("{cluster}.etcd"))?)
        }
        EtcdCluster::Cilium => Some(internal("api")?),
        _ => None,
    };
    let mut hosts: Vec<Host> = vec![draft.host(&name)?, own.clone()];
    hosts.extend(member.options.hosts.iter().cloned());
    hosts.extend(draft.loopback().filter(|host| host.ip().is_some()));

    let request = Request::server(&name).hosts(hosts.clone()).hosts(shared);
    let server = draft.member_leaf(member, (&name, "server"), keysets.clients, request)?;
    let request = Request::peer(&name).hosts(hosts);
    let peer = draft.member_leaf(member, (&name, "peer"), keysets.peers, request)?;
    draft.member_folder(&name, server, peer)?;
    let (client_port, peer_port) = cluster.ports();
    let ports = [
        (Role::Server, server, client_port),
        (Role::Peer, peer, peer_port),
    ];
    draft.ports(member, (&name, cluster), &own, &ports)?;

    // Other etcd-managers dial this one by its common name.
    let listener = format!("etcd-manager-server-{name}");
    let request = Request::server(&listener)
        .host(draft.host(&listener)?)
        .required_usages_only();
    let server = draft.member_leaf(member, (&name, "manager-server"), keysets.manager, request)?;
    let request = Request::client(&format!("etcd-manager-client-{name}"));
    let client = draft.member_leaf(member, (&name, "manager-client"), keysets.manager, request)?;
    let files = [
        ("manager-server.crt", Content::Chain(server)),
        ("manager-server.key", Content::Key(server)),
        ("manager-client.crt", Content::Chain(client)),
        ("manager-client.key", Content::Key(client)),
        ("manager-ca.crt", Content::Bundle(keysets.manager)),
    ];
    draft.files(&format!("members/{name}"), &files)
}
