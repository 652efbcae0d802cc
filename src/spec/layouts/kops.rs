//! kOps: the keysets of its state store, the files that nodeup puts on a control-plane node, and
//! the leaves that etcd-manager would issue.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ChangedKeyset, KeyLimit, Profile, Rollout, Rules};
use crate::keyset::Request;
use crate::notice::{Advice, Notice, NoticeKind};
use crate::spec::builder::{DefaultKeysets, LayoutBuilder};
use crate::spec::common::{Fields, Member};
use crate::spec::error::SpecError;
use crate::spec::wanted::{Content, KeysetRef, LeafRef, PortKind};
use crate::value::{Name, Party, one_word_of};
use crate::x509::{Certificate, KeyAlgorithm};

const PROFILE: Profile = Profile {
    key_limit: Some(KeyLimit {
        program: "etcd-manager",
        loads: KeyAlgorithm::is_rsa,
        reason: "etcd-manager loads only RSA keys; use rsa-2048, rsa-3072 or rsa-4096",
    }),
    has_several_clusters: true,
    why_no_encryption: Some(
        "kOps reads this store's keysets, and cannot decrypt them; drop `encryption`, and have the bucket encrypt them",
    ),
    neighbours: &["manager"],
    how_members_reissue: Some("update and roll the cluster"),
    why_no_cross_signing: Some(
        "kOps keeps one certificate for each CA and issues its own leaves, so they cannot carry a cross-certificate",
    ),
    why_no_signer: Some(
        "kOps and etcd-manager issue their own leaves, so they need the CA's key in the keyset",
    ),
    comments: &[
        ("clusters", "also leases, cilium"),
        ("apiServerNodes", "kOps's APIServerNodes feature"),
    ],
    ..Profile::new(
        "kops",
        "Names as in the Cluster spec's etcdMembers. Put each node's address in `hosts`.",
    )
};

/// The etcd clusters of a kOps cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Settings {
    /// The etcd clusters, which include `main`.
    #[serde(default)]
    pub clusters: Clusters,
    /// Whether it has kOps's APIServerNodes feature.
    #[serde(default)]
    pub api_server_nodes: bool,
}

impl Rules for Settings {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError> {
        let spec = builder.spec;
        self.check_clusters(builder)?;

        let main = Keysets::add(builder, EtcdCluster::Main)?;
        let api_server = builder.own_client("kube-apiserver", main.clients)?;
        let names = ["etcd-client.crt", "etcd-client.key"];
        let folder = "srv/kubernetes/kube-apiserver";
        client_on_nodes(builder, folder, names, api_server, main)?;
        for &cluster in &self.clusters.0 {
            let keysets = Keysets::add(builder, cluster)?;
            if cluster == EtcdCluster::Cilium {
                let cilium = builder.own_client("cilium", keysets.clients)?;
                let names = ["etcd-client-cilium.crt", "etcd-client-cilium.key"];
                client_on_nodes(builder, "etc/kubernetes/pki/cilium", names, cilium, keysets)?;
            }
            for member in &spec.members {
                builder.blame(member);
                self.add_member(builder, member, cluster, keysets)?;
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
                builder.files(&folder, &files)?;
            }
        }
        Ok(DefaultKeysets {
            clients: main.clients,
            peers: main.peers,
        })
    }

    fn instructions(&self, name: &Name, _: &Fields, rollout: &Rollout<'_>) -> Vec<Advice> {
        if rollout.keysets.is_empty() {
            return Vec::new();
        }
        let is_in_place = |keyset: &&ChangedKeyset| {
            keyset.location.starts_with("s3://") && keyset.location.contains("/pki/private/")
        };
        let copies = rollout
            .keysets
            .iter()
            .filter(|keyset| !is_in_place(keyset))
            .map(|ChangedKeyset { name, location, .. }| {
                Advice::new(
                    format!("copy {location} to <configBase>/pki/private/{name}/keyset.yaml"),
                    None,
                )
            });
        let commands = ["update", "rolling-update"]
            .map(|verb| Advice::run(format!("kops {verb} cluster --name {name} --yes")));
        copies.chain(commands).collect()
    }

    fn warning_about(&self, ca: &Certificate) -> Option<Notice> {
        if ca.has_kops_ca_usages() {
            return None;
        }
        let message = format!(
            "{} has usages other than keyCertSign and cRLSign, so `kops update cluster` would replace it with a self-signed certificate on the same key",
            ca.subject()
        );
        Some(Notice::new(NoticeKind::KopsWillReissue, message))
    }

    fn notices_on_applying(&self, common: &Fields) -> Vec<Notice> {
        let keysets = common
            .keysets
            .iter()
            .filter(|keyset| !keyset.also_trust.is_empty());
        let notices = keysets.map(|keyset| {
            let name = &keyset.name;
            let message = format!(
                "nodeup builds the nodes' trust files from the keyset alone, so the `alsoTrust` CAs of {name} never reach them. To have the nodes trust one, run `kops create keypair {name} --cert FILE`"
            );
            Notice::new(NoticeKind::AlsoTrustUnused, message)
        });
        notices.collect()
    }
}

impl Settings {
    /// Refuses a member's URL or name for an etcd cluster that the spec does not list.
    fn check_clusters(&self, builder: &mut LayoutBuilder<'_>) -> Result<(), SpecError> {
        let known: Vec<_> = self.clusters.0.iter().map(|c| c.name()).collect();
        for member in &builder.spec.members {
            builder.blame(member);
            let urls = [&member.client_url, &member.peer_url, &member.manager_url];
            let in_urls = urls.into_iter().flat_map(|urls| urls.clusters());
            let mut named = in_urls.chain(member.etcd_names.clusters());
            if let Some(stray) = named.find(|cluster| !known.contains(cluster)) {
                return Err(builder.unknown("entry in kops.clusters for", stray, known));
            }
        }
        Ok(())
    }

    /// Adds the leaves and ports that a member has in one etcd cluster.
    fn add_member<'a>(
        &self,
        builder: &mut LayoutBuilder<'a>,
        member: &'a Member,
        cluster: EtcdCluster,
        keysets: Keysets,
    ) -> Result<(), SpecError> {
        let short = member
            .etcd_names
            .get(Some(cluster.name()))
            .unwrap_or(&member.name);
        let name = format!("{}-{short}", cluster.prefix());
        let internal = |label: &str| builder.host(&format!("{label}.internal.{}", builder.name));
        let own_host = internal(&name)?;
        let shared = match cluster {
            _ if self.api_server_nodes => Some(internal(&format!("{cluster}.etcd"))?),
            EtcdCluster::Cilium => Some(internal("api")?),
            _ => None,
        };
        let mut hosts = vec![builder.host(&name)?, own_host.clone()];
        hosts.extend(member.hosts.iter().cloned());
        hosts.extend(builder.loopback().filter(|host| host.ip().is_some()));

        let request = Request::server(&name).hosts(hosts.clone()).hosts(shared);
        let server = builder.member_leaf(member, (&name, "server"), keysets.clients, request)?;
        let request = Request::peer(&name).hosts(hosts);
        let peer = builder.member_leaf(member, (&name, "peer"), keysets.peers, request)?;
        builder.member_folder(&name, Some(server), Some(peer))?;

        // Other etcd-managers dial this one by its common name.
        let listener = format!("etcd-manager-server-{name}");
        let request = Request::server(&listener)
            .host(builder.host(&listener)?)
            .required_usages_only();
        let manager =
            builder.member_leaf(member, (&name, "manager-server"), keysets.manager, request)?;
        let request = Request::client(&format!("etcd-manager-client-{name}"));
        let client =
            builder.member_leaf(member, (&name, "manager-client"), keysets.manager, request)?;
        let files = [
            ("manager-server.crt", Content::Chain(manager)),
            ("manager-server.key", Content::Key(manager)),
            ("manager-client.crt", Content::Chain(client)),
            ("manager-client.key", Content::Key(client)),
            ("manager-ca.crt", Content::Bundle(keysets.manager)),
        ];
        builder.files(&format!("members/{name}"), &files)?;

        let [client_port, peer_port, manager_port] = cluster.ports();
        let ports = [
            (PortKind::Client, server, client_port),
            (PortKind::Peer, peer, peer_port),
            (PortKind::Manager, manager, manager_port),
        ];
        // etcd-manager's name for the member resolves only inside its pod.
        let address = builder.listed_own_host(member).unwrap_or(own_host);
        builder.ports_in_cluster(member, Some(cluster.name()), &name, &address, &ports)
    }
}

fn client_on_nodes(
    builder: &mut LayoutBuilder<'_>,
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
    let mut members = builder.spec.members.iter();
    members.try_for_each(|member| builder.files(&format!("nodes/{}/{folder}", member.name), &files))
}

#[derive(Clone, Copy)]
struct Keysets {
    clients: KeysetRef,
    peers: KeysetRef,
    manager: KeysetRef,
}

impl Keysets {
    fn add(builder: &mut LayoutBuilder<'_>, cluster: EtcdCluster) -> Result<Self, SpecError> {
        let clients = match cluster {
            EtcdCluster::Cilium => "etcd-clients-ca-cilium",
            _ => "etcd-clients-ca",
        };
        let manager = format!("etcd-manager-ca-{cluster}");
        Ok(Self {
            clients: builder.keyset(clients, Some(Party::Clients))?,
            peers: builder.keyset(&format!("etcd-peers-ca-{cluster}"), None)?,
            manager: builder.keyset(&manager, Some(Party::EtcdManager))?,
        })
    }
}

/// The etcd clusters that the spec lists, which always include `main`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeSet<EtcdCluster>")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Clusters(pub(crate) BTreeSet<EtcdCluster>);

impl TryFrom<BTreeSet<EtcdCluster>> for Clusters {
    type Error = &'static str;

    fn try_from(clusters: BTreeSet<EtcdCluster>) -> Result<Self, Self::Error> {
        if !clusters.contains(&EtcdCluster::Main) {
            return Err("expected a list of etcd clusters that includes main");
        }
        Ok(Self(clusters))
    }
}

impl Default for Clusters {
    fn default() -> Self {
        Self([EtcdCluster::Main, EtcdCluster::Events].into())
    }
}

/// One of the etcd clusters that kOps runs side by side.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::IntoStaticStr,
    strum::Display,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum EtcdCluster {
    /// Kubernetes' state.
    Main,
    /// Its events.
    Events,
    /// Its leases.
    Leases,
    /// Cilium's state.
    Cilium,
}

impl EtcdCluster {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }

    /// etcd-manager's `--cluster-name`, with which its members' names start.
    pub(crate) fn prefix(self) -> String {
        match self {
            Self::Main => "etcd".to_owned(),
            _ => format!("etcd-{self}"),
        }
    }

    /// The client port, the peer port and etcd-manager's own.
    fn ports(self) -> [u16; 3] {
        match self {
            Self::Main => [4001, 2380, 3996],
            Self::Events => [4002, 2381, 3997],
            Self::Leases => [4004, 2383, 4006],
            Self::Cilium => [4003, 2382, 3991],
        }
    }
}

one_word_of!(EtcdCluster, "etcd cluster");
