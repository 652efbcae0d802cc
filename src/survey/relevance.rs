//! Tells etcd's files from stale copies and from other programs' files, so that a healthy
//! installation has no error whatever else lies in its folders.

use std::collections::{HashMap, HashSet};

use super::catalog::Catalog;
use super::verdicts::Verdicts;
use crate::report::{Code, Finding, Severity};
use crate::scan::{self, Entry, File, Group, has_backup_mark, mentions_etcd};
use crate::x509::{Certificate, DistinguishedName};

/// The leaves that have been replaced, each with the leaf that takes its place.
///
/// A leaf is stale if it is named as a copy and an ordinary leaf has its subject, if it lies
/// beside a leaf of its subject and role that a setting names, or if a later revision of its folder
/// has its namesake. One that the user named never is.
pub(super) fn stale_leaves<'a>(
    catalog: &Catalog<'a>,
    verdicts: &Verdicts,
) -> Vec<(&'a File, &'a File)> {
    let subject = |leaf: &'a File| Some(leaf.content.certificates.first()?.subject());
    let (used, unused): (Vec<&File>, Vec<&File>) = catalog
        .leaves
        .iter()
        .partition(|leaf| verdicts.is_used(leaf));
    let (mut ordinary, mut in_use) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for &leaf in catalog.leaves.iter().filter(|leaf| !is_marked(leaf)) {
        ordinary.entry(subject(leaf)).or_insert(leaf);
    }
    for leaf in used {
        in_use.entry(subject(leaf)).or_default().push(leaf);
    }

    let mut newest = HashMap::new();
    for &leaf in &catalog.leaves {
        if let Some((place, number)) = revision(leaf) {
            let known = newest.entry(place).or_insert((number, leaf));
            if number > known.0 {
                *known = (number, leaf);
            }
        }
    }

    let successor = |leaf: &'a File| {
        if let Some((place, number)) = revision(leaf)
            && let Some(&(latest, namesake)) = newest.get(&place)
            && latest > number
        {
            return Some(namesake);
        }
        let subject = Some(subject(leaf)?);
        let mut used = in_use.get(&subject).into_iter().flatten().copied();
        let original = || {
            ordinary
                .get(&subject)
                .copied()
                .filter(|other| is_copy(leaf, other))
        };
        used.find(|other| is_earlier_version(leaf, other))
            .or_else(original)
    };
    let unnamed = unused.into_iter().filter(|leaf| !leaf.is_named);
    unnamed
        .filter_map(|leaf| Some((leaf, successor(leaf)?)))
        .collect()
}

/// Whether its name or its folder's has a word such as `old`. Our own clients are named freely.
fn is_marked(leaf: &Entry) -> bool {
    let path = leaf.group.path();
    let is_client = path.contains(&"clients") || path.contains(&"leaves");
    let mut names = path.iter().rev().take(2).copied().chain([&*leaf.file_name]);
    !is_client && names.any(has_backup_mark)
}

/// A client that takes backups is marked too, and may have the server's subject. It has no hosts.
fn is_copy(leaf: &Entry, original: &Entry) -> bool {
    let has_hosts = |leaf: &Entry| {
        leaf.content
            .certificates
            .first()
            .is_some_and(|first| !first.hosts().is_empty())
    };
    is_marked(leaf) && has_hosts(leaf) == has_hosts(original)
}

fn is_earlier_version(leaf: &Entry, used: &Entry) -> bool {
    leaf.group == used.group
        && leaf.likely_role() == used.likely_role()
        && scan::pattern(&scan::stem(&leaf.file_name))
            .contains(&scan::pattern(&scan::stem(&used.file_name)))
}

/// A file's path with its revision left out, and the number of that revision.
///
/// OpenShift keeps each revision of a static pod's files in `<name>-pod-<number>`, and the
/// certificates in use in `<name>-certs`.
fn revision(leaf: &Entry) -> Option<(Vec<&str>, u32)> {
    let mut path = leaf.group.path();
    let at = path
        .iter()
        .position(|name| *name == "static-pod-resources")?
        + 1;
    let folder = *path.get(at)?;
    let (name, number) = match folder.rsplit_once("-pod-") {
        Some((name, number)) => (name, number.parse().ok()?),
        None => (folder.strip_suffix("-certs")?, u32::MAX),
    };
    path[at] = name;
    path.push(&leaf.file_name);
    Some((path, number))
}

/// Turns errors in files that nothing ties to etcd into warnings, and drops their warnings.
///
/// A file is tied to etcd by a setting, by `etcd` or `peer` in its name or its certificates', by
/// its issuer or by the files beside it. If none at all is, they are all taken to be etcd's.
pub(super) fn soften_foreign(catalog: &Catalog<'_>, verdicts: &mut Verdicts) {
    let entries = catalog.inputs.entries();
    if verdicts.report.findings().is_empty()
        && !entries.iter().any(|entry| is_system_file(&entry.name))
    {
        return;
    }
    let mut ties = Ties::default();
    for entry in entries
        .iter()
        .filter(|entry| verdicts.is_configured(entry) || is_named_for_etcd(entry))
    {
        ties.add(entry);
    }
    if ties.groups.is_empty() {
        return;
    }

    let foreign = entries
        .iter()
        .filter(|entry| !entry.is_named && !ties.has(entry));
    let mut foreign: HashSet<&str> = foreign.map(|entry| &*entry.name).collect();
    let unread = catalog
        .inputs
        .unreadable()
        .iter()
        .map(|error| error.parts().0);
    foreign.extend(unread.filter(|file| is_system_file(file)));

    let is_foreign = |finding: &Finding| {
        finding.code() != Code::PeerRejected && foreign.contains(finding.file())
    };
    let report = &mut verdicts.report;
    let mut of_system: Vec<_> = foreign
        .iter()
        .copied()
        .filter(|file| is_system_file(file))
        .collect();
    of_system.sort_unstable();
    report.pass_over_checked(&of_system, "part of the system's own certificates");
    report.retain(|finding| {
        !is_foreign(finding)
            || (finding.severity() == Severity::Error && !is_system_file(finding.file()))
    });
    report.amend(|finding| {
        if !is_foreign(&finding) {
            return finding;
        }
        let code = match finding.code() {
            Code::UnknownIssuer => Code::CannotJudge,
            code => code,
        };
        let message = format!("{}; nothing ties this file to etcd", finding.message());
        let fix = format!("if it is etcd's, {}", finding.fix());
        Finding::warning(code, finding.file(), message, fix)
    });
}

/// What the files that are known to be etcd's have.
#[derive(Default)]
struct Ties<'a> {
    groups: HashSet<&'a Group>,
    names: HashSet<&'a DistinguishedName>,
    /// Another member's files have the same names.
    file_names: HashSet<&'a str>,
}

impl<'a> Ties<'a> {
    fn add(&mut self, entry: &'a Entry) {
        self.groups.insert(&entry.group);
        self.names
            .extend(entry.content.certificates.iter().map(Certificate::issuer));
        if entry.has_standard_name() && !entry.file_name.starts_with("tls.") {
            self.file_names.insert(&entry.file_name);
        }
    }

    fn has(&self, entry: &Entry) -> bool {
        let mut certificates = entry.content.certificates.iter();
        self.groups.contains(&*entry.group)
            || certificates.any(|each| self.names.contains(each.issuer()))
            || (self.file_names.contains(&*entry.file_name) && is_in_member_folder(entry))
    }
}

/// Other programs have a `server.crt` too, in a folder that is named after them.
fn is_in_member_folder(entry: &Entry) -> bool {
    let path = entry.group.path();
    let mut names = path.iter().rev().take(2);
    matches!(*entry.group, Group::Folder(_))
        && names.any(|name| name.len() == 1 || name.ends_with(|c: char| c.is_ascii_digit()))
}

fn is_named_for_etcd(entry: &Entry) -> bool {
    let own = match &*entry.group {
        Group::Secret { name, .. } => vec![&**name],
        group => group.path().into_iter().rev().take(2).collect(),
    };
    let says_etcd = |name: &str| mentions_etcd(name) || scan::has_word(name, &["peer", "peers"]);
    let mut certificates = entry.content.certificates.iter();
    own.into_iter().chain([&*entry.file_name]).any(says_etcd)
        || certificates.any(|each| {
            [each.subject(), each.issuer()]
                .iter()
                .any(|name| mentions_etcd(&name.to_string()))
        })
}

/// The system's CAs are links that lead nowhere in a copy of a node, and its keys are root's.
fn is_system_file(file: &str) -> bool {
    let folders = [
        "ssl/certs",
        "ssl/private",
        "pki/tls/certs",
        "pki/tls",
        "ca-certificates/mozilla",
        "ca-trust/extracted/pem",
    ];
    let (folder, name) = file.rsplit_once('/').unwrap_or_default();
    !mentions_etcd(name) && folders.iter().any(|each| folder.ends_with(each))
}
