//! Whether the members that were seen are the cluster's members: all of them, and each once.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::guards::no_evidence;
use crate::error::{Objection, ProjectError};
use crate::layout::{LeafRef, Port};
use crate::ops::context::Context;
use crate::state::State;
use crate::tls::{ClusterMember, Observation};
use crate::value::Url;
use crate::x509::{Certificate, Fingerprint, PublicKey};

/// One way to tell that a port of the spec belongs to a member that the cluster lists.
type Match<'a> = &'a dyn Fn(&Port, &ClusterMember) -> bool;

/// The members that the cluster lists and the spec lacks.
pub(crate) fn unlisted_members<'a>(
    cx: &Context<'_>,
    observations: &[&'a Observation],
) -> Vec<&'a ClusterMember> {
    let mut unlisted = BTreeMap::new();
    let mut lists: Vec<_> = observations
        .iter()
        .filter_map(|seen| seen.members())
        .collect();
    lists.dedup();
    for members in lists {
        let lacking = not_in_spec(cx, observations, members);
        unlisted.extend(lacking.into_iter().map(|member| (member.name(), member)));
    }
    unlisted.into_values().collect()
}

/// The spec need not use etcd's names, and its URLs may be tunnels. So the surest ways to match are
/// tried first, and each of the spec's members can stand for only one of the cluster's.
fn not_in_spec<'a>(
    cx: &Context<'_>,
    observations: &[&Observation],
    members: &'a [ClusterMember],
) -> Vec<&'a ClusterMember> {
    let has_url = |port: &Port, member: &ClusterMember| member.peer_urls().contains(&port.url);
    let has_name = |port: &Port, member: &ClusterMember| port.member == member.name();
    let has_host = |port: &Port, member: &ClusterMember| {
        let served = observations
            .iter()
            .filter(|seen| *seen.url() == port.url)
            .filter_map(|seen| seen.chain().first());
        member.peer_urls().iter().map(Url::host).any(|host| {
            cx.wanted[port.leaf].request.hosts.contains(host)
                || served.clone().any(|leaf| leaf.covers(host))
        })
    };
    let ways: [Match<'_>; 3] = [&has_url, &has_name, &has_host];

    let mut unmatched: Vec<_> = members.iter().collect();
    let mut taken = HashSet::new();
    for matches in ways {
        unmatched.retain(|member| {
            let mut ports = cx.wanted.ports.iter();
            !ports.any(|port| matches(port, member) && taken.insert(&port.member))
        });
    }
    unmatched
}

/// Refuses to skip a member that neither the spec nor the cluster has. A mistyped name would
/// otherwise skip nobody, and say that it had.
pub(super) fn check_skipped_names(
    cx: &Context<'_>,
    skipped: &[String],
    unlisted: &[&ClusterMember],
) -> Result<(), ProjectError> {
    let in_spec = cx.wanted.ports.iter().flat_map(Port::member_names);
    let known = Vec::from_iter(in_spec.chain(unlisted.iter().map(|member| member.name())));
    match skipped.iter().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(ProjectError::unknown("member", name, known)),
        None => Ok(()),
    }
}

/// Catches a URL, such as a tunnel's, that leads to a member other than its own.
#[derive(Default)]
pub(super) struct MixUps<'a> {
    /// Every key that a port's leaf has had, since a member may not have its latest one yet.
    keys_of_leaves: HashSet<(LeafRef, Fingerprint)>,
    keys_of_members: HashSet<(&'a str, Fingerprint)>,
    first_holders: HashMap<Fingerprint, &'a str>,
    /// What was seen at the ports that have been [noted](Self::note) so far.
    earlier: Vec<(&'a Port, &'a Observation)>,
    earlier_by_sign: HashMap<MemberSign<'a>, Vec<usize>>,
}

/// Two observations can be of one member only if they have one of these in common.
#[derive(PartialEq, Eq, Hash)]
enum MemberSign<'a> {
    MemberId(&'a str),
    Key(&'a PublicKey),
}

impl<'a> MixUps<'a> {
    pub(super) fn new(cx: &Context<'a>, state: &State) -> Self {
        let mut issued_keys = HashMap::<_, Vec<_>>::new();
        for name in cx.wanted.keysets.iter().map(|keyset| &keyset.name) {
            for issued in state.ledger(name).issued() {
                let keys = issued_keys.entry((name, issued.leaf.as_ref()));
                keys.or_default().push(issued.key);
            }
        }

        let mut this = Self::default();
        for port in &cx.wanted.ports {
            let leaf = &cx.wanted[port.leaf];
            let keys = issued_keys.get(&(&cx.wanted[leaf.keyset].name, Some(&leaf.id)));
            for &key in keys.into_iter().flatten() {
                this.keys_of_leaves.insert((port.leaf, key));
                this.keys_of_members.insert((&port.member, key));
                this.first_holders.entry(key).or_insert(&port.member);
            }
        }
        this
    }

    /// Whether `port` serves another member's key, or cannot be told from a port that was noted
    /// before it.
    pub(super) fn fault(&self, port: &Port, seen: &'a Observation) -> Option<Objection> {
        if let Some(key) = served_key(seen).map(PublicKey::fingerprint)
            && !self.keys_of_members.contains(&(port.member.as_str(), key))
            && let Some(&holder) = self.first_holders.get(&key)
        {
            return Some(no_evidence(format!(
                "it serves the leaf of {holder}; check its URL, or deploy its own files"
            )));
        }
        let is_same_member = |&place: &usize| {
            let (other, theirs) = self.earlier[place];
            other.member != port.member && self.may_be_one_member([port, other], [seen, theirs])
        };
        let alike = signs(seen).filter_map(|each| self.earlier_by_sign.get(&each));
        let first = alike.flatten().copied().filter(is_same_member).min()?;
        Some(no_evidence(format!(
            "it cannot be told from {}, so both URLs may lead to one member; check them",
            self.earlier[first].0.member
        )))
    }

    pub(super) fn note(&mut self, port: &'a Port, seen: &'a Observation) {
        for each in signs(seen) {
            let places = self.earlier_by_sign.entry(each).or_default();
            places.push(self.earlier.len());
        }
        self.earlier.push((port, seen));
    }

    /// Whether what was seen at two members' ports may be one running etcd.
    fn may_be_one_member(&self, ports: [&Port; 2], [a, b]: [&Observation; 2]) -> bool {
        if let (Some(a), Some(b)) = (a.member_id(), b.member_id()) {
            return a == b;
        }
        let Some(key) = served_key(a).filter(|key| served_key(b) == Some(key)) else {
            return false;
        };

        // Some deployments give all members one leaf. Then only the address can tell them apart.
        let was_given_key = |port: &Port| {
            self.keys_of_leaves
                .contains(&(port.leaf, key.fingerprint()))
        };
        let is_shared = ports[0].leaf == ports[1].leaf || ports.into_iter().all(was_given_key);
        !is_shared || (a.address().is_some() && a.address() == b.address())
    }
}

fn signs(seen: &Observation) -> impl Iterator<Item = MemberSign<'_>> {
    let id = seen.member_id().map(MemberSign::MemberId);
    id.into_iter().chain(served_key(seen).map(MemberSign::Key))
}

fn served_key(seen: &Observation) -> Option<&PublicKey> {
    seen.chain().first().map(Certificate::public_key)
}
