//! Members and uses that only the certificates show, where no setting does.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::derivation::member_name;
use crate::scan::{
    File, Group, Home, Job, Lookup, LooseLeaf, Program, Recognizer, Side, TlsUse, UsedFile,
    address_in_name, has_word, stem,
};
use crate::spec::{Fields, Member, SpecError};
use crate::value::{Host, Name, final_number};
use crate::x509::{Certificate, Role, Usage};

/// Folders that lie directly under a node's `/`.
const TOP_FOLDERS: [&str; 6] = ["etc", "var", "opt", "srv", "usr", "system"];

/// Adds a member for each folder or Secret with a serving leaf of etcd, unless `common` has members.
pub(crate) fn uses(
    loose: &Recognizer<'_>,
    lookup: &Lookup,
    common: &mut Fields,
) -> Result<Vec<TlsUse>, SpecError> {
    let mut leaves = loose.leaves_of_etcd();
    leaves.retain(|leaf| leaf.key.is_some() && !matches!(*leaf.file.group, Group::Embedded { .. }));
    let is_in_secret = |file: &File| matches!(*file.group, Group::Secret { .. });
    leaves.sort_by_key(|leaf| {
        let is_second_form = is_in_secret(leaf.file) || leaf.file.unpacked.is_some();
        (
            is_second_form,
            leaf.role != Role::Peer,
            leaf.role != Role::Server,
        )
    });
    // A leaf that is also kept as a Secret or a keystore is no further member.
    let mut first_files = HashMap::new();
    leaves.retain(|LooseLeaf { file, .. }| {
        let certificate = file
            .content
            .certificates
            .first()
            .map(Certificate::fingerprint);
        let first = *first_files.entry(certificate).or_insert(*file);
        is_in_secret(first) == is_in_secret(file)
            && first.unpacked.is_some() == file.unpacked.is_some()
    });
    let addresses: HashSet<_> = leaves
        .iter()
        .filter_map(|leaf| address_in_name(leaf.file))
        .collect();
    let has_peer_leaves = leaves.iter().any(|leaf| leaf.role == Role::Peer);
    let are_members_known = !common.members.is_empty();

    let mut uses = Vec::new();
    let mut member_of_group = HashMap::<&Group, Name>::new();
    // The members that have a leaf for a port already.
    let mut served = HashSet::<(Role, Name)>::new();
    for LooseLeaf {
        file,
        role,
        key,
        trust,
    } in leaves
    {
        let Some(leaf) = file.first_certificate() else {
            continue;
        };
        let job = match role {
            Role::Peer => Job::Serves(Side::Peer),
            Role::Server if !has_word(&file.file_name, &["admin"]) => Job::Serves(Side::Client),
            _ => Job::Client,
        };
        let trust = trust.filter(|trust| trust.signs(&file.content.certificates));
        let trust = trust.as_ref().and_then(|trust| trust.file.as_ref());
        // The file's name is needed only if the leaf has other members' addresses too.
        let is_shared = |own: &Host| {
            leaf.hosts()
                .iter()
                .any(|host| host != own && addresses.contains(host))
        };
        let address = address_in_name(file).filter(is_shared);
        let neighbour = member_of_group.get(&*file.group).cloned();
        let names = if let Job::Serves(side) = job {
            let is_free = |name: &Name| !served.contains(&(side.role(), name.clone()));
            let covered =
                || members_covered_by(leaf, address.as_ref(), common).filter(|name| is_free(name));
            let names = match neighbour {
                _ if are_members_known => covered().cloned().collect(),
                Some(name) if is_free(&name) && address.is_none() => vec![name],
                _ if (side == Side::Client || address.is_some()) && covered().next().is_some() => {
                    covered().cloned().collect()
                }
                _ => {
                    let name = add_member(common, file, leaf, address.clone())?;
                    member_of_group.entry(&file.group).or_insert(name.clone());
                    vec![name]
                }
            };
            served.extend(names.iter().map(|name| (side.role(), name.clone())));
            names.into_iter().map(Some).collect()
        } else {
            let only = (common.members.len() == 1).then(|| common.members[0].name.clone());
            vec![neighbour.or(only)]
        };
        // A pair that is named after its member, and not after a port, serves both.
        let serves_peers = job == Job::Serves(Side::Client)
            && address.is_some()
            && !has_peer_leaves
            && leaf.allows(Usage::ClientAuth);
        let jobs = [Some(job), serves_peers.then_some(Job::Serves(Side::Peer))];
        for (name, job) in names
            .iter()
            .flat_map(|name| jobs.iter().flatten().map(move |job| (name, *job)))
        {
            let used = |file: &File| used_file(file, lookup);
            let program = if job == Job::Client {
                Program::Etcdctl
            } else {
                Program::Etcd
            };
            uses.push(TlsUse {
                certificate: Some(used(file)),
                key: key.map(used),
                trust: trust.filter(|trust| trust.group == file.group).map(used),
                ..TlsUse::new(job, program, &file.name, name.as_ref().map(Name::as_str))
            });
        }
    }
    if uses.iter().all(|each| each.job == Job::Client) {
        uses.clear();
    }
    Ok(uses)
}

/// The members with a host of their own that `leaf` is valid for, or with the address in its file's name.
fn members_covered_by<'a>(
    leaf: &'a Certificate,
    address: Option<&'a Host>,
    common: &'a Fields,
) -> impl Iterator<Item = &'a Name> {
    let is_covered = move |host: &Host| match address {
        Some(address) => host == address,
        None => !host.is_loopback() && leaf.covers(host),
    };
    let members = common.members.iter();
    members
        .filter(move |member| member.hosts.iter().any(is_covered))
        .map(|member| &member.name)
}

/// The clients whose pairs lie beside a member's own, under its CA, and that no setting names.
///
/// k3s, for one, runs its API server with flags that are in no file.
pub(crate) fn clients_beside(loose: &Recognizer<'_>, uses: &[TlsUse]) -> Vec<TlsUse> {
    let mut named: HashSet<_> = uses
        .iter()
        .filter_map(|each| Some(each.leaf()?.fingerprint()))
        .collect();
    let mut candidates = HashMap::<_, Vec<_>>::new();
    for &file in loose.leaves.iter().filter(|file| !file.is_retired()) {
        candidates.entry(&file.group).or_default().push(file);
    }

    let mut clients = Vec::new();
    for server in uses
        .iter()
        .filter(|each| each.job == Job::Serves(Side::Client))
    {
        let served = server
            .certificate
            .as_ref()
            .and_then(|used| used.file.as_ref());
        let (Some(served), Some(home), Some(own)) = (served, server.home(), server.leaf()) else {
            continue;
        };
        for &file in candidates.get(&served.group).into_iter().flatten() {
            let (Some(leaf), Some(key)) =
                (file.first_certificate(), loose.index.key_file_for(file))
            else {
                continue;
            };
            let names = [
                &*file.file_name,
                leaf.subject().common_name().unwrap_or_default(),
            ];
            let is_client = leaf.hosts().is_empty()
                && names
                    .iter()
                    .any(|name| has_word(name, &["etcd", "etcdctl"]) || stem(name) == "client");
            if is_client
                && leaf.issuer() == own.issuer()
                && key.group == file.group
                && named.insert(leaf.fingerprint())
            {
                let used =
                    |file: &File| UsedFile::found(file, home.with_file_name(&file.file_name));
                clients.push(TlsUse {
                    certificate: Some(used(file)),
                    key: Some(used(key)),
                    ..TlsUse::new(
                        Job::Client,
                        Program::Etcdctl,
                        &server.manifest,
                        server.member.as_deref(),
                    )
                });
            }
        }
    }
    clients
}

/// Names the member after the address in its file's name, else after the certificate, or after its
/// first host if that name is taken.
fn add_member(
    common: &mut Fields,
    file: &File,
    leaf: &Certificate,
    address: Option<Host>,
) -> Result<Name, SpecError> {
    let common_name = leaf.subject().common_name().filter(|_| address.is_none());
    let mut hosts = address.map_or_else(|| leaf.hosts(), |address| vec![address]);
    hosts.retain(|host| !host.is_loopback());
    let names = common_name
        .map(str::to_owned)
        .into_iter()
        .chain(hosts.iter().map(Host::to_string));
    let mut names = names.filter_map(|name| name.parse::<Name>().ok());
    let name = match names.find(|name| common.members.iter().all(|member| member.name != *name)) {
        Some(name) => name,
        None => member_name(
            &file.name,
            &format!("{}-{}", stem(&file.file_name), common.members.len() + 1),
        )?,
    };
    common.member_mut(name.clone()).add_hosts(hosts);
    Ok(name)
}

fn used_file(file: &File, lookup: &Lookup) -> UsedFile {
    let home = match &*file.group {
        Group::Secret {
            namespace, name, ..
        } => Home::Secret {
            namespace: namespace.clone(),
            name: name.clone(),
            key: file.file_name.clone(),
        },
        _ => Home::on_node(&path_on_node(Path::new(&file.name), lookup)),
    };
    UsedFile::found(file, home)
}

/// What follows a root, or else the path from its last folder such as `etc` on, or else its name.
pub(super) fn path_on_node(path: &Path, lookup: &Lookup) -> String {
    let in_root = lookup
        .roots
        .iter()
        .find_map(|root| path.strip_prefix(root).ok());
    let parts: Vec<_> = in_root
        .unwrap_or(path)
        .iter()
        .filter_map(|part| part.to_str())
        .collect();
    let start = match parts.iter().rposition(|part| TOP_FOLDERS.contains(part)) {
        _ if in_root.is_some() => 0,
        Some(top) => top,
        None => parts.len().saturating_sub(1),
    };
    parts[start..].join("/")
}

// From one member's file names to another's.

/// Where `other` is likely to keep the file that `model` keeps at `home`.
///
/// `None` if the name has a number that seems to be the node's, and we cannot tell the other's.
pub(crate) fn home_for(home: &Home, model: &Member, other: &Member) -> Option<Home> {
    Some(match home {
        Home::Node(path) => {
            let (folder, name) = path.split_at(path.len() - home.file_name().len());
            let mut folder = folder.to_owned();
            // A member may have the name of a folder that every node has, such as `etcd`.
            for (ours, theirs) in marks(model, other) {
                if ours.contains(|c: char| c.is_ascii_digit()) {
                    folder = replace_word(&folder, &ours, &theirs);
                }
            }
            Home::Node(folder + &renamed(name, model, other)?)
        }
        Home::Secret {
            namespace,
            name,
            key,
        } => Home::Secret {
            namespace: namespace.clone(),
            name: renamed(name, model, other)?,
            key: renamed(key, model, other)?,
        },
    })
}

fn renamed(name: &str, model: &Member, other: &Member) -> Option<String> {
    let mut replaced = marks(model, other).map(|(ours, theirs)| replace_word(name, &ours, &theirs));
    if let Some(replaced) = replaced.find(|replaced| replaced != name) {
        return Some(replaced);
    }

    // kubespray's member `etcd2` has `member-node2.pem`.
    let Some(number) = name.split(SEPARATORS).find_map(final_number) else {
        return Some(name.to_owned());
    };
    let theirs = final_number(other.name.as_str())?;
    (final_number(model.name.as_str()) == Some(number)).then(|| name.replacen(number, theirs, 1))
}

const SEPARATORS: [char; 4] = ['-', '_', '.', '/'];

/// The words that may tell a member's files from another's, each with the other's counterpart.
fn marks(model: &Member, other: &Member) -> impl Iterator<Item = (String, String)> {
    let names = (model.name.to_string(), other.name.to_string());
    let without_prefix = |name: &str| name.trim_start_matches("etcd-").to_owned();
    let short_names = (without_prefix(&names.0), without_prefix(&names.1));
    let hosts = model
        .hosts
        .iter()
        .zip(&other.hosts)
        .flat_map(|(ours, theirs)| {
            let is_name = ours.dns().is_some();
            let (ours, theirs) = (ours.to_string(), theirs.to_string());
            let dashed = |host: &str| host.replace(['.', ':'], "-");
            let label = |host: &str| host.split('.').next().unwrap_or(host).to_owned();
            let labels = is_name.then(|| (label(&ours), label(&theirs)));
            let dashed = (dashed(&ours), dashed(&theirs));
            [(ours, theirs), dashed].into_iter().chain(labels)
        });
    std::iter::once(names).chain(hosts).chain([short_names])
}

/// Replaces `word` wherever it stands between separators.
pub(crate) fn replace_word(text: &str, word: &str, with: &str) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        let starts_word = start == 0 || text[..start].ends_with(SEPARATORS);
        if starts_word && (end == text.len() || text[end..].starts_with(SEPARATORS)) {
            result.extend([&text[done..start], with]);
            done = end;
        }
    }
    result + &text[done..]
}
