//! A spec from kOps's Cluster specs, task lists and etcd-manager pods.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

use super::derivation::{Manifests, name_in, two_clusters};
use super::layouts::Derive;
use crate::error::Remedy;
use crate::notice::{Notice, NoticeKind};
use crate::scan::{Invocation, Program};
use crate::spec::layouts::kops::{self, Clusters, EtcdCluster};
use crate::spec::{Fields, PortKind, SpecError};
use crate::text::yaml::{self, Node};
use crate::value::Name;
use crate::x509::Certificate;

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

impl Derive for kops::Settings {
    fn notices_on_deriving(
        &self,
        _: &Name,
        common: &Fields,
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

    fn plain_ports(&self, manifests: &Manifests<'_>) -> Vec<(Option<&'static str>, PortKind)> {
        let mut plain = Vec::new();
        for (_, manager) in manifests.runs(Program::EtcdManager) {
            for (flag, kind) in [
                ("client-urls", PortKind::Client),
                ("peer-urls", PortKind::Peer),
            ] {
                if manager
                    .get(flag)
                    .is_some_and(|urls| !urls.contains("https://"))
                {
                    plain.extend(cluster_of(manager).map(|cluster| (Some(cluster.name()), kind)));
                }
            }
        }
        plain
    }

    fn derive_from_own_files(
        &mut self,
        manifests: &Manifests<'_>,
    ) -> Result<Option<(Name, Fields)>, SpecError> {
        let found = Description::read(manifests)?;
        let mut names = found.names.iter();
        let name = match (names.next(), names.next()) {
            (None, _) => return Ok(None),
            (Some(name), None) => name.clone(),
            (Some(a), Some(b)) => {
                return Err(two_clusters(a, b));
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

fn cluster_of(manager: &Invocation) -> Option<EtcdCluster> {
    let mut clusters = EtcdCluster::VARIANTS.iter().copied();
    clusters.find(|cluster| manager.get("cluster-name") == Some(&cluster.prefix()))
}

/// Adds the members of `main` whose leaves etcd-manager has left on a node, with their addresses.
fn add_members_of_certificates(common: &mut Fields, manifests: &Manifests<'_>) {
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
        let mut others = EtcdCluster::VARIANTS.iter().copied().skip(1);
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
                    .map_err(|error| SpecError::within(file, error))?;
            }
        }

        for (workload, manager) in manifests.runs(Program::EtcdManager) {
            let suffix = manager.get("dns-suffix").unwrap_or_default();
            if let Some(name) = suffix.trim_start_matches('.').strip_prefix("internal.") {
                found.names.insert(name_in(&workload.file, name)?);
            }
            if let Some(cluster) = cluster_of(manager) {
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
            .insert(root.require("metadata")?.require("name")?.read()?);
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
                members.push((group, member.require("name")?.read()?));
            }
            self.clusters
                .insert(cluster.require("name")?.read()?, members);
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
    fn members(&self) -> Result<Fields, SpecError> {
        let mut common = Fields::default();
        let main = &self.clusters[&EtcdCluster::Main];
        for (cluster, members) in self.clusters.iter().filter(|(_, m)| !m.is_empty()) {
            for (group, name) in main {
                let in_same_group = members.iter().find(|(other, _)| other == group);
                let own_name = match in_same_group {
                    Some((_, own_name)) if members.len() == main.len() => own_name,
                    _ => {
                        return Err(SpecError::new(format!(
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

    fn check_member_count(&self, given: usize) -> Result<(), SpecError> {
        let message = match self.member_count {
            _ if given == 0 => "a kOps task list does not name the members, and a guess can be wrong; add the Cluster spec (`kops get cluster -o yaml`), or name each of its etcdMembers".to_owned(),
            Some(expected) if expected != given => format!("the task list has memberCount {expected}, but the members named come to {given}; name each member once"),
            _ => return Ok(()),
        };
        Err(SpecError::new(message).suggest(Remedy::NameMembers))
    }
}
