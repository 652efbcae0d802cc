//! Which certificate stands for which leaf of the spec.
//!
//! The names inside a certificate say whose it is, and the name of its file says what it is for.
//! A certificate may serve one member in several roles, but its key never goes to two members.

use std::collections::{BTreeMap, HashMap};

use super::finds::{Find, Finds, stem};
use crate::input::Entry;
use crate::spec::wanted::{Content, LeafRef, Shape, Wanted, WantedLeaf};
use crate::x509::Fingerprint;

/// How well a certificate fits a leaf. Earlier fields weigh more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// Its file has the name that the layout gives this leaf.
    file_name: bool,
    common_name: bool,
    /// Its path names the member or client.
    owner_in_path: bool,
    /// How many of the leaf's hosts it covers, loopback aside.
    hosts: usize,
    /// How many folders it shares with the member's server or peer certificate.
    nearness: usize,
    /// Its file's name says that it has this purpose.
    purpose: bool,
}

/// A leaf of the spec, and the certificate that stands for it.
#[derive(Clone, Copy)]
pub(super) struct Match<'a> {
    pub(super) leaf: LeafRef,
    pub(super) find: &'a Find<'a>,
    /// Whether it is another member's, and covers this one too. Then only its names carry over.
    pub(super) is_borrowed: bool,
}

pub(super) fn assign<'a>(wanted: &Wanted, finds: &'a Finds<'a>) -> Vec<Match<'a>> {
    let mut matcher = Matcher {
        file_names: file_names(wanted),
        homes: HashMap::new(),
    };
    let mut owners: HashMap<Fingerprint, &str> = HashMap::new();
    let mut assigned: BTreeMap<LeafRef, Match<'a>> = BTreeMap::new();
    // A member's client certificates name no member, so they go by where its others were found.
    for dialled in [true, false] {
        let mut fits: Vec<(Fit, LeafRef, &Find<'_>, &Entry)> = Vec::new();
        for leaf in wanted
            .leaf_refs()
            .filter(|&leaf| wanted[leaf].request.role.rules().is_dialled() == dialled)
        {
            for find in finds.all().iter().filter(|find| !find.is_ca()) {
                let places = find.entries.iter().filter_map(|entry| {
                    Some((matcher.fit(leaf, &wanted[leaf], find, entry)?, *entry))
                });
                fits.extend(
                    places
                        .max_by_key(|(fit, _)| *fit)
                        .map(|(fit, entry)| (fit, leaf, find, entry)),
                );
            }
        }
        fits.sort_by_key(|(fit, _, find, _)| {
            std::cmp::Reverse((*fit, find.certificate.not_after()))
        });

        for (fit, leaf, find, entry) in fits {
            let owner = owner(&wanted[leaf]);
            // Whoever a certificate fits best owns it, even if they have a better one.
            let is_borrowed = *owners
                .entry(find.certificate.fingerprint())
                .or_insert(owner)
                != owner;
            let own_hosts = wanted[leaf]
                .request
                .hosts
                .iter()
                .filter(|host| !host.is_loopback());
            let is_open = match assigned.get(&leaf) {
                _ if is_borrowed && fit.hosts < own_hosts.count().max(1) => false,
                Some(earlier) => earlier.is_borrowed && !is_borrowed,
                None => true,
            };
            if is_open {
                assigned.insert(
                    leaf,
                    Match {
                        leaf,
                        find,
                        is_borrowed,
                    },
                );
            }
            if is_open && !is_borrowed {
                matcher
                    .homes
                    .entry(owner)
                    .or_insert_with(|| entry.group.path());
            }
        }
    }
    assigned.into_values().collect()
}

struct Matcher<'a> {
    file_names: HashMap<LeafRef, Vec<&'a str>>,
    /// Where each owner's first certificate was found.
    homes: HashMap<&'a str, Vec<&'a str>>,
}

impl Matcher<'_> {
    fn fit(
        &self,
        leaf: LeafRef,
        wanted: &WantedLeaf,
        find: &Find<'_>,
        entry: &Entry,
    ) -> Option<Fit> {
        let (request, certificate) = (&wanted.request, find.certificate);
        let rules = request.role.rules();
        if !rules
            .required
            .iter()
            .all(|usage| certificate.allows(*usage))
        {
            return None;
        }

        let path = entry.group.path();
        // `tls.crt` and etcd-manager's `me.crt` leave it to their Secret or folder to say what they are.
        let label = match stem(entry) {
            "tls" | "me" | "cert" => path.last().copied().unwrap_or_default(),
            stem => stem,
        };
        let label = label.to_ascii_lowercase();
        let says = |word: &str| {
            label
                .split(['-', '_', '.'])
                .any(|part| part.trim_end_matches('s') == word)
        };
        let (owner, purpose) = (owner(wanted), wanted.id.parts().1);
        let file_name = self
            .file_names
            .get(&leaf)
            .is_some_and(|names| names.contains(&&*entry.file_name));
        let own_word = match request.role {
            crate::x509::Role::Peer => "peer",
            _ if rules.is_dialled() => "server",
            _ => "client",
        };
        let says_other = !says(own_word) && ["peer", "server", "client"].into_iter().any(says);
        let is_side_job = ["proxy", "manager"]
            .into_iter()
            .any(|job| purpose.starts_with(job) != says(job) && (says(job) || job == "proxy"));
        if !file_name && (says_other || is_side_job || (find.is_kubernetes() && !says("etcd"))) {
            return None;
        }

        let home = self.homes.get(owner);
        let fit = Fit {
            file_name,
            common_name: certificate.subject().common_name()
                == request.subject.common_name.as_deref(),
            owner_in_path: path.contains(&owner)
                || format!("-{label}-").contains(&format!("-{}-", owner.to_ascii_lowercase())),
            hosts: request
                .hosts
                .iter()
                .filter(|host| !host.is_loopback() && certificate.covers(host))
                .count(),
            nearness: home.map_or(0, |home| {
                home.iter().zip(&path).take_while(|(a, b)| a == b).count()
            }),
            purpose: says(own_word),
        };
        let is_members = wanted.id.parts().0 == owner;
        let is_meant = match rules.is_dialled() {
            true => fit.common_name || fit.owner_in_path || fit.hosts > 0,
            false if is_members => {
                (fit.file_name || fit.common_name) && (home.is_some() || fit.owner_in_path)
            }
            false => fit.file_name || fit.common_name || fit.owner_in_path,
        };
        is_meant.then_some(fit)
    }
}

/// The member, or for a leaf that belongs to none, its own name.
fn owner(leaf: &WantedLeaf) -> &str {
    match leaf.id.parts() {
        ("clients" | "leaves", name) => name,
        (member, _) => member,
    }
}

/// The names, other than `tls.crt`, under which the layout writes each leaf.
fn file_names(wanted: &Wanted) -> HashMap<LeafRef, Vec<&str>> {
    let mut names: HashMap<LeafRef, Vec<&str>> = HashMap::new();
    for output in &wanted.outputs {
        let entries = match &output.shape {
            Shape::File(content) => {
                vec![(output.path.rsplit('/').next().unwrap_or_default(), *content)]
            }
            Shape::Secret { entries, .. } | Shape::Patch { entries, .. } => entries.clone(),
        };
        for (name, content) in entries {
            if let (Content::Chain(leaf), false) = (content, name == "tls.crt") {
                names.entry(leaf).or_default().push(name);
            }
        }
    }
    names
}
