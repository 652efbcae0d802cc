//! Which folders and Secrets are members, and of which cluster, where no manifest tells.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::catalog::{Case, CrlFile};
use super::check::list;
use crate::report::{Code, Finding, Report};
use crate::scan::{self, Authority, File, Group, PortSettings, Setting, closeness};
use crate::text::group_by;
use crate::value::{EtcdVersion, Host};
use crate::x509::{Certificate, Fingerprint, Role, Usage};

/// What a member shows when it is dialled, and when it dials if that is another leaf.
type Side<'a> = (&'a Case, Option<&'a Case>);

/// Whether a leaf could be what a member uses on the peer port.
pub(super) fn is_candidate(case: &Case) -> bool {
    let stem = scan::stem(&case.leaf.file_name);
    // One pair under a name such as `etcd.crt` serves its node in every role.
    let serves_all = |leaf: &Certificate| {
        case.role == Role::Server
            && leaf.allows(Usage::ClientAuth)
            && !case.leaf.has_standard_name()
            && case.gateway
    };
    let is_called_peer = scan::has_word(&stem, &["peer"]);
    let is_peers = |leaf| case.role == Role::Peer || is_called_peer || serves_all(leaf);
    !matches!(*case.leaf.group, Group::Embedded { .. })
        && case.chain().first().is_some_and(is_peers)
}

/// Sorts the holders of `candidates` into clusters.
pub(super) fn sort(candidates: &[Case], report: &mut Report) -> Vec<Cluster> {
    let holders = group_by(candidates, |case| &case.leaf.group);
    let (mut folders, mut secrets): (Vec<Side<'_>>, Vec<Side<'_>>) = (Vec::new(), Vec::new());
    let mut unclear: Vec<&str> = Vec::new();
    for cases in &holders {
        match side(cases) {
            Some(side) if matches!(*side.0.leaf.group, Group::Folder(_)) => folders.push(side),
            Some(side) => secrets.push(side),
            None => unclear.extend(cases.first().map(|case| &*case.leaf.name)),
        }
    }
    if let Some(first) = unclear.first()
        && holders.len() > 1
    {
        let message = format!(
            "several leaves could be the peer leaf beside {}, so they were not compared as members",
            list(&unclear)
        );
        let fix = "name each member's peer leaf, key and CA file alone, or give its manifest";
        report.push(Finding::warning(Code::CannotJudge, first, message, fix));
    }

    let fingerprint = |(case, _): &Side<'_>| case.chain().first().map(Certificate::fingerprint);
    let known: HashSet<Option<Fingerprint>> = folders.iter().map(fingerprint).collect();
    secrets.retain(|side| side.0.role == Role::Peer && !known.contains(&fingerprint(side)));
    let mut clusters = of_folders(&folders);
    clusters.extend(of_secrets(&secrets));
    clusters
}

/// The member's own among the candidates of one folder or Secret.
fn side<'a>(cases: &[&'a Case]) -> Option<Side<'a>> {
    let having = |role| Vec::from_iter(cases.iter().copied().filter(|case| case.role == role));
    // Where every node has every pair, `node2` uses `etcd2.pem`.
    let digits = |name: &str| -> String { name.chars().filter(char::is_ascii_digit).collect() };
    let is_own = |case: &&Case| {
        let number = digits(&case.leaf.file_name);
        let mut numbers = case.leaf.group.path().into_iter().rev().map(digits);
        !number.is_empty() && numbers.find(|digits| !digits.is_empty()) == Some(number)
    };
    let [peers, servers, clients] = [Role::Peer, Role::Server, Role::Client].map(having);
    match (&*peers, &*servers, &*clients) {
        ([peer], ..) => Some((peer, None)),
        ([], [serving], dialling) => Some((serving, dialling.first().copied())),
        (peers, ..) => Some((peers.iter().copied().find(is_own)?, None)),
    }
}

fn of_folders(sides: &[Side<'_>]) -> Vec<Cluster> {
    let paths = Vec::from_iter(sides.iter().map(|(case, _)| case.leaf.group.path()));
    let places = places(&paths);
    let names: HashSet<&String> = places.iter().map(|(_, name)| name).collect();
    // The same name twice means that the outputs of several specs lie side by side.
    let has_twins = names.len() < places.len();

    let mut clusters: BTreeMap<(&str, String), Cluster> = BTreeMap::new();
    for ((case, dialling), (scope, name)) in sides.iter().zip(&places) {
        let kind = match case.role {
            Role::Peer => {
                let cluster = case.chain().first().and_then(kops_cluster);
                cluster.unwrap_or_default().to_owned()
            }
            // A leaf that is not called a peer's is compared only with its namesakes.
            _ => scan::pattern(&case.leaf.file_name),
        };
        let scope = if has_twins { scope } else { "" };
        let cluster = clusters.entry((scope, kind)).or_default();
        cluster.push(Member::of_files(name, case, *dialling));
    }
    clusters.into_values().collect()
}

/// Secrets of one namespace whose names differ only by a number or a letter are one cluster's.
fn of_secrets(sides: &[Side<'_>]) -> Vec<Cluster> {
    let mut clusters: BTreeMap<(&Option<String>, String), Cluster> = BTreeMap::new();
    let mut seen: HashSet<(&Option<String>, &String)> = HashSet::new();
    for (case, dialling) in sides {
        if let Group::Secret {
            namespace, name, ..
        } = &*case.leaf.group
        {
            let key = (namespace, scan::pattern(name));
            let cluster = clusters.entry(key).or_default();
            if seen.insert((namespace, name)) {
                cluster.push(Member::of_files(name, case, *dialling));
            }
        }
    }
    clusters.into_values().collect()
}

/// For each member's folder, the output folder that it is in, if any, and the member's name.
fn places(paths: &[Vec<&str>]) -> Vec<(String, String)> {
    let first = paths.first().map(Vec::as_slice).unwrap_or_default();
    let shared_end = |path: &Vec<&str>| -> usize {
        let pairs = path.iter().rev().zip(first.iter().rev());
        pairs.take_while(|(a, b)| a == b).count()
    };
    let start = paths.iter().map(|p| closeness(p, first)).min().unwrap_or(0);
    let end = paths.iter().map(shared_end).min().unwrap_or(0);
    let place = |path: &Vec<&str>| -> (String, String) {
        let own = path.get(start..path.len() - end).unwrap_or_default();
        let parent = own
            .iter()
            .rposition(|part| ["members", "nodes"].contains(part));
        match parent.and_then(|parent| own.split_at_checked(parent + 1)) {
            Some((scope, name)) if !name.is_empty() => (scope.join("/"), name.join("/")),
            _ if own.is_empty() => (String::new(), ".".to_owned()),
            _ => (String::new(), own.join("/")),
        }
    };
    paths.iter().map(place).collect()
}

/// Which of a kOps node's etcd clusters a peer leaf belongs to. The main one has no name.
fn kops_cluster(leaf: &Certificate) -> Option<&'static str> {
    let issuer = leaf.issuer().common_name().unwrap_or_default();
    let member = leaf.subject().common_name().unwrap_or_default();
    let mut clusters = ["events", "leases", "cilium"].into_iter();
    match issuer.strip_prefix("etcd-peers-ca") {
        Some(suffix) => clusters.find(|cluster| suffix.strip_prefix('-') == Some(cluster)),
        None => clusters.find(|cluster| member.starts_with(&format!("etcd-{cluster}-"))),
    }
}

pub(super) type Cluster = Vec<Member>;

/// One member's side of the peer port.
pub(super) struct Member {
    pub(super) name: String,
    /// What it shows to those that dial it.
    pub(super) serving: File,
    /// What it shows when it dials, if that is another certificate.
    pub(super) dialling: Option<File>,
    pub(super) trust: Option<Arc<Authority>>,
    pub(super) crl: Option<CrlFile>,
    /// What the others dial it by. Empty if no manifest tells.
    pub(super) hosts: Vec<Host>,
    pub(super) allowed: Allowed,
    /// `None` if no manifest tells.
    pub(super) version: Option<EtcdVersion>,
    /// Whether it compares a caller's address with the caller's certificate.
    pub(super) checks_source: bool,
    /// Whether a file that it needs is missing, which has been reported.
    pub(super) lacks_file: bool,
}

impl Member {
    pub(super) fn of_files(name: &str, case: &Case, dialling: Option<&Case>) -> Self {
        Self {
            name: name.to_owned(),
            serving: case.leaf.clone(),
            dialling: dialling.map(|case| case.leaf.clone()),
            trust: case.trust.clone(),
            crl: case.crl.clone(),
            hosts: Vec::new(),
            allowed: Allowed::default(),
            version: None,
            checks_source: true,
            lacks_file: case.trust.is_none(),
        }
    }

    pub(super) fn caller(&self) -> &File {
        self.dialling.as_ref().unwrap_or(&self.serving)
    }

    pub(super) fn leaf(&self) -> Option<&Certificate> {
        self.serving.first_certificate()
    }
}

/// The names that a port is limited to.
#[derive(Default)]
pub(super) struct Allowed {
    /// The name of the setting that lists them.
    setting: String,
    common_names: Vec<String>,
    hosts: Vec<String>,
}

impl Allowed {
    /// Empty if both lists are given, which is a fault of its own.
    pub(super) fn of_port(port: &PortSettings<'_>, release: EtcdVersion) -> Self {
        let names = |setting: Option<&Setting>| match setting {
            // Earlier releases take the whole list for one name.
            Some(setting) if release.is_before(5, 15) => vec![setting.exact().to_owned()],
            _ => setting.map(Setting::names).unwrap_or_default(),
        };
        let Some(setting) = port.allowed_common_names.xor(port.allowed_hosts) else {
            return Self::default();
        };
        Self {
            setting: setting.name.clone(),
            common_names: names(port.allowed_common_names),
            hosts: names(port.allowed_hosts),
        }
    }

    /// Why a certificate is not let in, if it is not.
    pub(super) fn refusal(&self, file: &File) -> Option<Finding> {
        let leaf = file.first_certificate()?;
        let common_name = leaf.subject().common_name().unwrap_or_default();
        let covers = |host: &String| {
            host.trim() == host && host.parse().is_ok_and(|host: Host| leaf.covers(&host))
        };
        let names: Vec<_> = self.common_names.iter().chain(&self.hosts).collect();
        if names.is_empty()
            || names.iter().any(|name| name.contains('$'))
            || self.common_names.iter().any(|name| name == common_name)
            || self.hosts.iter().any(covers)
        {
            return None;
        }

        // etcd keeps spaces, so a name that has one is shown in quotes.
        let quoted = |name: &&String| {
            if name.is_empty() || name.contains(' ') {
                format!("`{name}`")
            } else {
                (*name).clone()
            }
        };
        let setting = &self.setting;
        let names = list(&Vec::from_iter(names.iter().map(quoted)));
        let message = if self.hosts.is_empty() {
            format!("its common name is `{common_name}`, and {setting} allows only {names}")
        } else {
            format!("its alternative names include none that {setting} allows: {names}")
        };
        let fix = format!(
            "reissue it with an allowed name, or add its name to {setting}, which takes a list from etcd 3.5.15 on"
        );
        let finding = Finding::error(Code::NameNotAllowed, &file.name, message, fix);
        Some(finding)
    }
}
