//! kOps: the keysets of its state store, the files that nodeup puts on a control-plane node, and
//! the leaves that etcd-manager would issue.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use crate::error::Remedy;
use crate::keyset::Request;
use crate::notice::{Advice, Notice, NoticeKind};
use crate::scan::Program;
use crate::spec::builder::{DefaultKeysets, LayoutBuilder};
use crate::spec::common::{CommonFields, Member};
use crate::spec::error::{Fault, SpecError};
use crate::spec::field::{Field, parsed};
use crate::spec::profile::{KeyFamily, KeyLimit, Profile};
use crate::spec::record::{Key, record};
use crate::spec::rules::{ChangedKeyset, Manifests, Rollout, Rules, name_in};
use crate::spec::wanted::{Content, KeysetRef, LeafRef};
use crate::spec::written::Written;
use crate::text::yaml::{self, Node};
use crate::value::{Name, Party, ValueError, choose};
use crate::x509::{Certificate, Role};

const PROFILE: Profile = Profile {
    key_limit: Some(KeyLimit {
        program: "etcd-manager",
        loads: &[KeyFamily::Rsa],
        reason: "etcd-manager loads only RSA keys; use rsa-2048, rsa-3072 or rsa-4096",
    }),
    clusters: &EtcdCluster::NAMES,
    why_no_encryption: Some(
        "kOps reads this store's keysets, and cannot decrypt them; drop `encryption`, and have the bucket encrypt them",
    ),
    neighbours: &["manager"],
    why_no_cross_signing: Some(
        "kOps keeps one certificate for each CA and issues its own leaves, so they cannot carry a cross-certificate",
    ),
    why_no_signer: Some(
        "kOps and etcd-manager issue their own leaves, so they need the CA's key in the keyset",
    ),
    ..Profile::new(
        "kops",
        "Names as in the Cluster spec's etcdMembers. Put each node's address in `hosts`.",
    )
};

/// The clouds on which a member's name does not come from the Cluster spec, as kOps and
/// etcd-manager call them.
const NAMED_AFTER_VOLUMES: [&str; 7] = [
    "hetzner",
    "scaleway",
    "digitalocean",
    "do",
    "linode",
    "metal",
    "external",
];

record! {
    #[derive(Default)]
    pub(crate) struct Settings {
        clusters: Clusters = Key::setting("clusters", "also leases, cilium"),
        api_server_nodes: bool = Key::setting("apiServerNodes", "kOps's APIServerNodes feature"),
    }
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
        client_on_nodes(
            builder,
            "srv/kubernetes/kube-apiserver",
            names,
            api_server,
            main,
        )?;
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

    fn instructions(&self, name: &Name, _: &CommonFields, rollout: &Rollout<'_>) -> Vec<Advice> {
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

    fn notices_on_applying(&self, common: &CommonFields) -> Vec<Notice> {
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

    fn notices_on_deriving(
        &self,
        _: &Name,
        common: &CommonFields,
        manifests: &Manifests<'_>,
    ) -> Vec<Notice> {
        let mut notices = vec![Notice::new(
            NoticeKind::InstallerReissues,
            "etcd-manager reissues its members' leaves at each start, and nodeup the API server's. What kOps takes from here is the keysets",
        )];
        let cloud = Description::read(manifests)
            .ok()
            .and_then(|found| found.cloud);
        if let Some(cloud) = cloud.filter(|cloud| NAMED_AFTER_VOLUMES.contains(&&**cloud)) {
            let message = format!(
                "on {cloud}, etcd-manager names members after their volumes, and those names cannot be derived from these files. Add the names that `etcdctl member list` shows to each member's `hosts`, after its address"
            );
            notices.push(Notice::new(NoticeKind::MemberNamesUnknown, message));
        }
        if common.members.iter().any(|member| member.hosts.is_empty()) {
            let message = "etcd-manager's names for the members resolve only inside its pod. Before you probe or rotate, add each node's address to its member's `hosts`";
            notices.push(Notice::new(NoticeKind::NoAddress, message));
        }
        notices
    }

    fn how_members_reissue(&self) -> Option<&'static str> {
        Some("update and roll the cluster")
    }

    fn derive_from_own_files(
        &mut self,
        manifests: &Manifests<'_>,
    ) -> Result<Option<(Name, CommonFields)>, SpecError> {
        let found = Description::read(manifests)?;
        let mut names = found.names.iter();
        let name = match (names.next(), names.next()) {
            (None, _) => return Ok(None),
            (Some(name), None) => name.clone(),
            (Some(a), Some(b)) => {
                return Err(Fault::TwoClusters(a.to_string(), b.to_string()).into());
            }
        };
        self.clusters = Clusters(found.clusters.keys().copied().collect());
        self.api_server_nodes = found.api_server_nodes;

        let mut common = found.members()?;
        if common.members.is_empty() && manifests.members.is_empty() {
            add_members_of_certificates(&mut common, manifests);
        }
        manifests.add_named_members(&mut common);
        found.check_member_count(common.members.len())?;
        Ok(Some((name, common)))
    }
}

impl Settings {
    /// Refuses a member's URL or name for an etcd cluster that the spec does not list.
    fn check_clusters(&self, builder: &mut LayoutBuilder<'_>) -> Result<(), SpecError> {
        let known: Vec<_> = self.clusters.0.iter().map(|c| c.name()).collect();
        for member in &builder.spec.members {
            builder.blame(member);
            let in_urls = member
                .client_url
                .clusters()
                .chain(member.peer_url.clusters());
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
        let (client_port, peer_port) = cluster.ports();
        let ports = [
            (Role::Server, server, client_port),
            (Role::Peer, peer, peer_port),
        ];
        // etcd-manager's name for the member resolves only inside its pod.
        let address = builder.listed_own_host(member).unwrap_or(own_host);
        builder.ports_in_cluster(member, Some(cluster.name()), &name, &address, &ports)?;

        // Other etcd-managers dial this one by its common name.
        let listener = format!("etcd-manager-server-{name}");
        let request = Request::server(&listener)
            .host(builder.host(&listener)?)
            .required_usages_only();
        let server =
            builder.member_leaf(member, (&name, "manager-server"), keysets.manager, request)?;
        let request = Request::client(&format!("etcd-manager-client-{name}"));
        let client =
            builder.member_leaf(member, (&name, "manager-client"), keysets.manager, request)?;
        let files = [
            ("manager-server.crt", Content::Chain(server)),
            ("manager-server.key", Content::Key(server)),
            ("manager-client.crt", Content::Chain(client)),
            ("manager-client.key", Content::Key(client)),
            ("manager-ca.crt", Content::Bundle(keysets.manager)),
        ];
        builder.files(&format!("members/{name}"), &files)
    }
}

/// Adds the members of `main` whose leaves etcd-manager has left on a node, with their addresses.
fn add_members_of_certificates(common: &mut CommonFields, manifests: &Manifests<'_>) {
    let certificates = || {
        manifests
            .index
            .certificates()
            .iter()
            .map(|found| found.certificate)
    };
    for certificate in certificates() {
        let common_name = certificate.subject().common_name().unwrap_or_default();
        let Some(in_etcd) = common_name.strip_prefix("etcd-manager-server-") else {
            continue;
        };
        let in_cluster =
            |cluster: EtcdCluster| in_etcd.strip_prefix(&format!("{}-", cluster.prefix()));
        let mut others = EtcdCluster::ALL.into_iter().skip(1);
        if let Some(Ok(name)) = in_cluster(EtcdCluster::Main).map(str::parse)
            && others.all(|cluster| in_cluster(cluster).is_none())
        {
            let own = certificates().filter(|leaf| leaf.subject().common_name() == Some(in_etcd));
            let hosts = own.flat_map(Certificate::hosts);
            let addresses = hosts.filter(|host| host.ip().is_some() && !host.is_loopback());
            common.member_mut(name).add_hosts(addresses);
        }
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Clusters(BTreeSet<EtcdCluster>);

impl Default for Clusters {
    fn default() -> Self {
        Self([EtcdCluster::Main, EtcdCluster::Events].into())
    }
}

impl Field for Clusters {
    fn read(node: &Node, profile: &Profile) -> Result<Self, SpecError> {
        let clusters = BTreeSet::from_iter(Vec::read(node, profile)?);
        if !clusters.contains(&EtcdCluster::Main) {
            let expected = "a list of etcd clusters that includes main";
            return Err(node.expected(expected).into());
        }
        Ok(Self(clusters))
    }

    fn write(&self) -> Written {
        Written::List(self.0.iter().map(Field::write).collect())
    }
}

/// One of the etcd clusters that kOps runs side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum EtcdCluster {
    Main,
    Events,
    Leases,
    Cilium,
}

impl EtcdCluster {
    const ALL: [Self; 4] = [Self::Main, Self::Events, Self::Leases, Self::Cilium];

    /// In the order of the variants.
    const NAMES: [&str; 4] = ["main", "events", "leases", "cilium"];

    fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// etcd-manager's `--cluster-name`, with which its members' names start.
    fn prefix(self) -> String {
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
        f.pad(self.name())
    }
}

impl FromStr for EtcdCluster {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        choose("etcd cluster", text, &Self::ALL)
    }
}

impl Field for EtcdCluster {
    fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
        parsed(node)
    }

    fn write(&self) -> Written {
        Written::text(self)
    }
}

/// What kOps's Cluster specs, task lists and etcd-manager pods say of a cluster.
#[derive(Default)]
struct Description {
    /// More than one means that the files are of different clusters.
    names: BTreeSet<Name>,
    /// Each etcd cluster's instance groups and member names. A task list gives none.
    clusters: BTreeMap<EtcdCluster, Vec<(String, Name)>>,
    member_count: Option<usize>,
    cloud: Option<String>,
    api_server_nodes: bool,
}

impl Description {
    fn read(manifests: &Manifests<'_>) -> Result<Self, SpecError> {
        let mut found = Self::default();
        found.clusters.insert(EtcdCluster::Main, Vec::new());
        for (file, documents) in &manifests.files {
            for node in documents
                .iter()
                .chain(documents.iter().flat_map(Node::items))
            {
                found
                    .read_object(node)
                    .map_err(|error| SpecError::in_file(file, error))?;
            }
        }

        for (workload, manager) in manifests.runs(Program::EtcdManager) {
            let suffix = manager.get("dns-suffix").unwrap_or_default();
            if let Some(name) = suffix.trim_start_matches('.').strip_prefix("internal.") {
                found.names.insert(name_in(&workload.file, name)?);
            }
            let is_named =
                |cluster: &EtcdCluster| manager.get("cluster-name") == Some(&cluster.prefix());
            if let Some(cluster) = EtcdCluster::ALL.into_iter().find(is_named) {
                found.clusters.entry(cluster).or_default();
            }
            found.cloud = found
                .cloud
                .or(manager.get("volume-provider").map(str::to_owned));
            let mut urls = manager.list("client-urls");
            found.api_server_nodes |= urls.any(|url| url.contains(".etcd.internal."));
        }
        Ok(found)
    }

    fn read_object(&mut self, node: &Node) -> Result<(), SpecError> {
        let word = |field| Some(node.text_at(&[field])?.trim().to_ascii_lowercase());
        let is_kops = word("apiVersion").is_some_and(|version| version.starts_with("kops"));
        match word("kind").as_deref() {
            Some("cluster") if is_kops => self.read_cluster(node)?,
            Some(_) => {}
            None => self.read_task(node),
        }
        Ok(())
    }

    fn read_cluster(&mut self, root: &Node) -> Result<(), SpecError> {
        self.names
            .insert(parsed(root.require("metadata")?.require("name")?)?);
        // A word in v1alpha2, and a mapping with one key in v1alpha3.
        if let Some(provider) = root.at(&["spec", "cloudProvider"]) {
            let key = provider.entries().first().map(|entry| &*entry.key);
            self.cloud = provider
                .text()
                .or(key)
                .map(|cloud| cloud.trim().to_ascii_lowercase());
        }
        for cluster in root.require("spec")?.require("etcdClusters")?.list()? {
            let mut members = Vec::new();
            for member in cluster.require("etcdMembers")?.list()? {
                let group = member.require("instanceGroup")?.word()?.to_owned();
                members.push((group, parsed(member.require("name")?)?));
            }
            self.clusters
                .insert(parsed(cluster.require("name")?)?, members);
        }
        Ok(())
    }

    fn read_task(&mut self, task: &Node) {
        let name = task.text_at(&["Name"]).unwrap_or_default().trim();
        if let Some(Ok(cluster)) = name.strip_prefix("etcd-peers-ca-").map(str::parse) {
            self.clusters.entry(cluster).or_default();
        } else if name == "etcd-cluster-spec-main" {
            let contents = task.text_at(&["Contents"]).or(task.text_at(&["contents"]));
            let contents = yaml::documents(contents.unwrap_or_default());
            self.member_count = contents
                .ok()
                .and_then(|contents| contents.first()?.text_at(&["memberCount"])?.parse().ok());
        }
    }

    /// The members of `main`, each with its name in the other etcd clusters where that differs.
    fn members(&self) -> Result<CommonFields, Fault> {
        let mut common = CommonFields::default();
        let main = &self.clusters[&EtcdCluster::Main];
        for (cluster, members) in self.clusters.iter().filter(|(_, m)| !m.is_empty()) {
            for (group, name) in main {
                let in_same_group = members.iter().find(|(other, _)| other == group);
                let own_name = match in_same_group {
                    Some((_, own_name)) if members.len() == main.len() => own_name,
                    _ => {
                        return Err(Fault::of_layout(format!(
                            "etcd cluster {cluster} does not run on the same instance groups as main, which the kops layout needs"
                        )));
                    }
                };
                let member = common.member_mut(name.clone());
                if own_name != name {
                    member
                        .etcd_names
                        .set(Some(cluster.name()), own_name.clone());
                }
            }
        }
        Ok(common)
    }

    fn check_member_count(&self, given: usize) -> Result<(), Fault> {
        let message = match self.member_count {
            _ if given == 0 => "a kOps task list does not name the members, and a guess can be wrong; add the Cluster spec (`kops get cluster -o yaml`), or name each of its etcdMembers".to_owned(),
            Some(expected) if expected != given => format!("the task list has memberCount {expected}, but the members named come to {given}; name each member once"),
            _ => return Ok(()),
        };
        let remedy = Some(Remedy::NameMembers);
        Err(Fault::Layout { message, remedy })
    }
}
