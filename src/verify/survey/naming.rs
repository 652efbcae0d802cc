//! What the names of files, folders and Secrets say about their content.

use crate::input::{Entry, Group};
use crate::x509::{Certificate, Role, Usage};

/// Words that tell a file's form, and not whose it is.
const FORMS: [&str; 8] = ["crt", "cer", "cert", "pem", "der", "key", "crl", "private"];

/// Stems that leave it to the folder or the Secret to say what the leaf is for.
const ANONYMOUS: [&str; 3] = ["", "tls", "me"];

/// Servers that share a folder or a CA with etcd and have no JSON gateway.
const NEIGHBOURS: [&str; 3] = ["apiserver", "kubelet", "manager"];

/// What a certificate, its key and its CRL have in common: `etcd1` of `etcd1-key.pem`.
pub(super) fn stem(file_name: &str) -> String {
    let name: String = file_name.to_ascii_lowercase();
    let parts = name.split(['.', '-', '_', ' ']);
    let parts: Vec<&str> = parts
        .filter(|part| !part.is_empty() && !FORMS.contains(part))
        .collect();
    parts.join("-")
}

/// The words of a name, without numbers: `peer` and `etcd` of `peer2.etcd`.
fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    let words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.filter(|word| !word.is_empty())
}

pub(super) fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name).any(|word| wanted.iter().any(|each| word.eq_ignore_ascii_case(each)))
}

/// Whether a file is meant as a list of trusted CAs, and not as a leaf's chain.
pub(super) fn is_authority(entry: &Entry) -> bool {
    let stem: String = stem(&entry.file_name);
    let last: &str = stem.rsplit('-').next().unwrap_or_default();
    if ["ca", "cacert", "cacerts", "rootca"].contains(&last) {
        return true;
    }

    // `openssl req -x509` and cert-manager's `isCA` mark a leaf as a CA. Its names give it away.
    let certificates: &[Certificate] = &entry.content.certificates;
    let is_for_hosts = |first: &Certificate| {
        let own_name: Option<&str> = first.subject().common_name();
        first
            .hosts()
            .iter()
            .any(|host| host.dns().is_none() || host.dns() != own_name)
    };
    let is_leaf: bool = (role_word(last).is_some()
        || certificates.first().is_some_and(is_for_hosts))
        && !has_word(&stem, &["ca", "root"]);
    !certificates.is_empty() && certificates.iter().all(Certificate::is_meant_as_ca) && !is_leaf
}

/// Whether its name says that it has been replaced, as `ca-old.crt` does.
pub(super) fn is_retired(entry: &Entry) -> bool {
    has_word(
        &entry.file_name,
        &["old", "bak", "orig", "prev", "previous"],
    )
}

/// Whether the stem is one that deployments give to a member's or a Secret's own pair.
pub(super) fn is_standard(stem: &str) -> bool {
    let last: &str = stem.rsplit('-').next().unwrap_or_default();
    ["tls", "me", "server", "peer"].contains(&last) || is_node_pair(stem)
}

/// A name without the numbers and single letters that tell one member from the next.
pub(super) fn pattern(name: &str) -> String {
    let kept: Vec<&str> = words(name).filter(|word| word.len() > 1).collect();
    kept.join("-")
}

/// Whether a leaf is one for the peer port, or one half of such a pair.
pub(super) fn is_for_peers(stem: &str) -> bool {
    has_word(stem, &["peer", "member"])
}

/// Whether nothing in the name of a leaf's Secret, its file or its subject ties it to etcd.
pub(super) fn is_foreign(entry: &Entry) -> bool {
    let Group::Secret { name, .. } = &*entry.group else {
        return false;
    };
    let subjects = entry
        .content
        .certificates
        .iter()
        .flat_map(|each| [each.subject(), each.issuer()]);
    let mut names = subjects
        .filter_map(|name| name.common_name())
        .chain([&**name, &entry.file_name]);
    !names.any(|name| name.to_ascii_lowercase().contains("etcd") || has_word(name, &["peer"]))
}

/// `etcd1`, the one pair that serves a node in every role.
fn is_node_pair(stem: &str) -> bool {
    let number: Option<&str> = stem.strip_prefix("etcd");
    number.is_some_and(|number| number.parse::<u16>().is_ok())
}

/// The role of a leaf: by its file's name, else by its folder's or Secret's, else by its usages.
pub(super) fn role(entry: &Entry, stem: &str) -> Role {
    let leaf: Option<&Certificate> = entry.content.certificates.first();
    let can_serve: bool = leaf.is_some_and(|leaf| {
        let has_names: bool = !leaf.dns_names().is_empty() || !leaf.ip_addresses().is_empty();
        leaf.allows(Usage::ServerAuth) && (has_names || !leaf.allows(Usage::ClientAuth))
    });
    let named: Option<Role> = if ["proxy-client", "grpc-proxy-client"].contains(&stem) {
        Some(Role::ProxyClient)
    } else if is_node_pair(stem) {
        can_serve.then_some(Role::Peer)
    } else if stem.ends_with("peer-server") || stem.ends_with("peer-client") {
        words(stem).next_back().and_then(role_word)
    } else if can_serve && is_for_peers(stem) {
        Some(Role::Peer)
    } else if can_serve && stem.ends_with("server-client") {
        // k3s names a leaf after its usages.
        Some(Role::Server)
    } else if ANONYMOUS.contains(&stem) {
        role_of_holder(&entry.group)
    } else {
        words(stem).rev().find_map(role_word)
    };
    named.unwrap_or(if can_serve {
        Role::Server
    } else {
        Role::Client
    })
}

fn role_of_holder(group: &Group) -> Option<Role> {
    match (group, &*group.path()) {
        (Group::Folder(_), [.., "clients", _]) => Some(Role::Client),
        // These are named freely, whatever their role.
        (Group::Folder(_), [.., "leaves", _]) | (_, []) => None,
        (_, [.., name]) => {
            let name: String = name.to_ascii_lowercase();
            let is_filler = |word: &&str| ["tls", "cert", "certs", "secret"].contains(word);
            words(&name)
                .rfind(|word| !is_filler(word))
                .and_then(role_word)
        }
    }
}

fn role_word(word: &str) -> Option<Role> {
    match word {
        "peer" | "peers" => Some(Role::Peer),
        "server" | "serving" => Some(Role::Server),
        "client" => Some(Role::Client),
        _ => None,
    }
}

/// Whether a server leaf is taken for etcd's own, which the JSON gateway also dials with.
pub(super) fn has_gateway(entry: &Entry) -> bool {
    let leaf: Option<&Certificate> = entry.content.certificates.first();
    let common_name: Option<&str> = leaf.and_then(|leaf| leaf.subject().common_name());
    let mut names = common_name.into_iter().chain([&*entry.file_name]);
    !names.any(|name| has_word(name, &NEIGHBOURS)) && !has_word(&entry.file_name, &["peer"])
}

/// Which of a kOps node's etcd clusters a peer leaf belongs to. The main one has no name.
pub(super) fn kops_cluster(leaf: &Certificate) -> Option<&'static str> {
    let issuer: &str = leaf.issuer().common_name().unwrap_or_default();
    let member: &str = leaf.subject().common_name().unwrap_or_default();
    let mut clusters = ["events", "leases", "cilium"].into_iter();
    match issuer.strip_prefix("etcd-peers-ca") {
        Some(suffix) => clusters.find(|cluster| suffix.strip_prefix('-') == Some(cluster)),
        None => clusters.find(|cluster| member.starts_with(&format!("etcd-{cluster}-"))),
    }
}
