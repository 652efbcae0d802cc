//! Whether a rotation step is safe, judged by what running members show.

use std::collections::{BTreeMap, HashMap, HashSet};

use time::Duration;

use super::options::Rotation;
use super::step::cas_ever_trusted;
use crate::error::{Objection, ObjectionKind, ProjectError, Remedy};
use crate::keyset::{has_twin, is_same_ca};
use crate::ops::context::Context;
use crate::ops::evidence::ProbeReport;
use crate::ops::next_step::relies_on;
use crate::ops::probe::{LoadedCa, compare_loaded};
use crate::spec::{KeysetRef, LeafRef, Port, PortKind};
use crate::state::{CaStates, State};
use crate::text::list_some;
use crate::tls::{ClusterMember, Observation, ProbeFailure};
use crate::value::{Lifetime, Party, Url, show_time};
use crate::x509::{Certificate, Fingerprint, PublicKey, TrustBundle};

/// How far the clock of the machine that probed may be ahead of ours.
const SKEW: Duration = Duration::MINUTE;

pub(super) struct Guards<'a> {
    pub(super) cx: &'a Context<'a>,
    /// As the step leaves it.
    pub(super) state: &'a State,
    pub(super) rotation: &'a Rotation,
    pub(super) needs: &'a [Need],
    pub(super) shared: &'a [String],
    pub(super) observations: &'a [&'a Observation],
}

impl Guards<'_> {
    pub(super) fn objections(&self) -> Vec<Objection> {
        let mut objections =
            Vec::from_iter(self.needs.iter().flat_map(|need| self.about_keyset(need)));
        let ports = self.ports();
        if !ports.is_empty() {
            if let Some((report, max_age)) = &self.rotation.extent.evidence {
                let fault = self.out_of_date(report, *max_age);
                objections.extend(fault.map(|fault| fault.about("the evidence")));
            }
            objections.extend(self.about_ports(&ports));
            objections.extend(self.members_not_in_spec());
            if objections.is_empty() && !self.rotation.confirmed.contains(&Party::Members) {
                let ports = ports.iter().map(|(port, _)| *port);
                objections.extend(unseen_membership(self.cx, ports, self.observations));
            }
            if objections.is_empty() && self.rotation.extent.evidence.is_some() {
                objections.extend(self.outdated_by_a_deployment(&ports));
            }
        }
        for party in Party::ALL {
            if !self.rotation.confirmed.contains(party) {
                objections.extend(self.unconfirmed(*party));
            }
        }
        objections
    }

    /// The ports that the step depends on and that are not waived, each with what it must show.
    pub(super) fn ports(&self) -> Vec<(&Port, &Need)> {
        let ports = self.cx.wanted.trusting_ports().into_iter();
        let ports = ports.filter(|(port, _)| !self.rotation.skips(port));
        let need_of = |keyset| self.needs.iter().find(|need| need.keyset == keyset);
        ports
            .filter_map(|(port, keyset)| Some((port, need_of(keyset)?)))
            .collect()
    }

    /// etcd-manager's port is often closed to all but its peers. Where it is, someone must vouch for it.
    fn is_unseen_manager(&self, port: &Port) -> bool {
        let mut observations = self.observations.iter();
        port.kind == PortKind::Manager
            && !observations.any(|seen| *seen.url() == port.url && seen.failure().is_none())
    }

    fn about_keyset(&self, need: &Need) -> Vec<Objection> {
        let name = &self.cx.wanted[need.keyset].name;
        let subject = need.primary.subject();
        let mut faults = Vec::new();
        if need.has_new_primary && self.state.was_retired(name, &need.primary) {
            faults.push(ObjectionKind::Retired.because(format!("once distrusted {subject}, so a member may hold it in memory yet lose it at its next restart; it signs again only by force")));
        } else if need.has_new_primary
            && has_twin(cas_ever_trusted(self.state, name), &need.primary)
        {
            faults.push(ObjectionKind::Twin.because(format!("has trusted two CAs named {subject} with different keys, and no probe can tell which is loaded; rotate to a CA with its own subject")));
        }
        if self.cx.wanted.ports.is_empty() {
            faults.push(
                ObjectionKind::NoEvidence.because("has no member to probe; list them in the spec"),
            );
        }
        faults.into_iter().map(|fault| fault.about(name)).collect()
    }

    fn out_of_date(&self, report: &ProbeReport, max_age: Lifetime) -> Option<Objection> {
        let time = report.time();
        let stale = |why: String| {
            let problem = format!("dates from {}, {why}; probe again", show_time(time));
            ObjectionKind::EvidenceStale
                .because(problem)
                .suggest(Remedy::GatherEvidence)
        };
        for need in self.needs {
            let keyset = &self.cx.wanted[need.keyset].name;
            let ledger = self.state.ledger(keyset);
            // The revision settles it even if the last step was taken under a wrong clock.
            let is_current = report.revision(keyset.as_str()) == Some(ledger.revision());
            if !is_current && ledger.stepped_at() > Some(time) {
                return Some(stale(format!("before the last step of {keyset}")));
            }
        }
        let is_fresh = (-SKEW..=max_age.duration()).contains(&(self.cx.now - time));
        (!is_fresh).then(|| stale(format!("which is not within the last {max_age}")))
    }

    /// Saved evidence may show that no member serves the store's current leaves, yet they may have
    /// been deployed since. So it is not enough for distrusting the CA that signed them.
    fn outdated_by_a_deployment(&self, ports: &[(&Port, &Need)]) -> Option<Objection> {
        ports.iter().find_map(|(port, need)| {
            let wanted = self.cx.wanted;
            let leaf = self.state.leaf(wanted[port.leaf].id.as_str())?;
            need.old_leaf(leaf.chain()).filter(|_| need.keyset == wanted[port.leaf].keyset)?;
            let problem = format!(
                "cannot show that the newest leaves of {} have not been deployed since; roll back to staged first, and deploy that",
                wanted[need.keyset].name
            );
            Some(ObjectionKind::EvidenceStale.because(problem).about("the evidence"))
        })
    }

    /// Of two URLs that lead to one member, the later one is blamed.
    fn about_ports(&self, ports: &[(&Port, &Need)]) -> Vec<Objection> {
        let mut ports_at = HashMap::<_, usize>::new();
        for port in &self.cx.wanted.ports {
            *ports_at.entry(&port.url).or_default() += 1;
        }
        let mut seen_at = HashMap::<_, Vec<_>>::new();
        for &seen in self.observations {
            seen_at.entry(seen.url()).or_default().push(seen);
        }

        let (mut mix_ups, mut objections) = (MixUps::new(self.cx, self.state), Vec::new());
        for &(port, need) in ports {
            if self.is_unseen_manager(port) {
                continue;
            }
            let observations = seen_at.get(&port.url).map_or(&[][..], Vec::as_slice);
            let fault = if ports_at[&port.url] > 1 {
                Some(no_evidence(
                    "another port has the same URL; set `clientUrl` and `peerUrl` in the spec",
                ))
            } else if observations.is_empty() {
                let objection = ObjectionKind::EvidenceIncomplete
                    .because("is not in the evidence; probe with this spec");
                Some(objection.suggest(Remedy::GatherEvidence))
            } else {
                let mut all = observations.iter();
                all.find_map(|seen| {
                    need.fault(self.cx, port, seen)
                        .or_else(|| mix_ups.fault(port, seen))
                })
            };
            objections.extend(fault.map(|mut fault| {
                fault.member = Some(port.member.clone());
                fault.about(port)
            }));
            for seen in observations {
                mix_ups.note(port, seen);
            }
        }
        objections.dedup();
        objections
    }

    fn members_not_in_spec(&self) -> impl Iterator<Item = Objection> {
        let unlisted = unlisted_members(self.cx, self.observations).into_iter();
        let unlisted = unlisted.filter(|member| !self.rotation.skips_member(&member.name));
        unlisted.map(|member| {
            let problem = "is a member of the cluster that the spec lacks, so it was not checked; add it to the spec";
            let mut objection = ObjectionKind::MemberNotInSpec.because(problem);
            objection.member = Some(member.name.clone());
            objection.about(format!("{} ({})", member.name, list_some(&member.peer_urls)))
        })
    }

    fn unconfirmed(&self, party: Party) -> Option<Objection> {
        let wanted = self.cx.wanted;
        let confirm = Remedy::Confirm {
            parties: vec![party],
        };
        if party == Party::SharedCa {
            let problem = "and whatever else reads the files that the outputs replace would be cut off. Once etcd and its clients have files of their own, confirm that";
            let objection = ObjectionKind::Unconfirmed.because(problem);
            let place = format!("{},", self.shared.first()?);
            return Some(objection.about(place).suggest(confirm));
        }
        let is_unseen = |(port, _): &(&Port, _)| self.is_unseen_manager(port);
        if party == Party::EtcdManager && !self.ports().iter().any(is_unseen) {
            return None;
        }
        let needs = self.needs.iter().filter(|need| {
            need.concerns_parties && relies_on(self.cx, self.state, party, need.keyset)
        });
        let needs: Vec<&Need> = needs.collect();
        let must_load = needs.iter().any(|need| need.copies_to_load > 0);
        let must_move = needs.iter().any(|need| need.remaining.is_some());
        let need = match (must_load, must_move) {
            (false, false) => return None,
            (true, false) => "has been restarted with the current trust bundle",
            (false, true) => "uses a leaf of the CA that stays",
            (true, true) => "trusts the CA that stays and uses a leaf of it",
        };

        let unserved = wanted.unserved_leaves();
        let in_spec =
            unserved.filter(|&leaf| needs.iter().any(|need| need.keyset == wanted[leaf].keyset));
        let mut listed: Vec<&str> = in_spec.map(|leaf| wanted[leaf].id.as_str()).collect();
        if party == Party::Clients {
            let valid = needs.iter().flat_map(|need| {
                self.state
                    .ledger(&wanted[need.keyset].name)
                    .still_valid(self.cx.now)
            });
            listed.extend(valid.filter_map(|issued| issued.subject.as_deref()));
        }
        let listed = if listed.is_empty() {
            "none".to_owned()
        } else {
            list_some(&listed)
        };
        let problem =
            format!("cannot be probed. Once each {need}, confirm that. Known here: {listed}");
        let objection = ObjectionKind::Unconfirmed.because(problem).about(party);
        Some(objection.suggest(confirm))
    }
}

pub(super) fn no_evidence(why: impl std::fmt::Display) -> Objection {
    ObjectionKind::NoEvidence.because(format!("is no evidence: {why}"))
}

// What a step needs of those who rely on one keyset.
//
// Two things can cut a member off: a CA that begins to sign before everyone has loaded it, and a
// CA that stops being trusted while someone still serves its leaf. A need follows from what a
// step does, whatever its name, so a rollback meets the same guards.

pub(super) struct Need {
    pub(super) keyset: KeysetRef,
    pub(super) primary: Certificate,
    /// Whether the primary only now begins to sign.
    pub(super) has_new_primary: bool,
    /// How often a member must list the primary's subject. It is twice for a CA that was signed
    /// again, and zero if the step does not depend on it.
    pub(super) copies_to_load: usize,
    /// What is still trusted, if that is less than before.
    pub(super) remaining: Option<TrustBundle>,
    /// Whether the parties that no probe can see, such as clients, must be confirmed.
    pub(super) concerns_parties: bool,
}

impl Need {
    /// `state` is as the step leaves it.
    pub(crate) fn of(
        cx: &Context<'_>,
        state: &State,
        keyset: KeysetRef,
        before: &CaStates,
    ) -> Option<Self> {
        let name = &cx.wanted[keyset].name;
        let stored = state.keyset(name)?;
        let (primary, after) = (stored.ca().ok()?, CaStates::of(stored));
        let has_new_primary = after.primary() != before.primary();
        let trusts_less = before.trusted().any(|ca| !after.trusts(ca));

        let earlier_copies = stored
            .certificates()
            .take_while(|ca| *ca != primary)
            .filter(|ca| before.trusts(ca.fingerprint()) && is_same_ca(ca, primary));
        let earlier_copies: Vec<_> = earlier_copies.collect();
        // Once the earlier certificate has left the bundle, no probe could tell the two apart.
        let drops_a_copy = earlier_copies
            .iter()
            .any(|ca| !after.trusts(ca.fingerprint()));

        (has_new_primary || trusts_less).then(|| Self {
            keyset,
            primary: primary.clone(),
            has_new_primary,
            concerns_parties: true,
            copies_to_load: if has_new_primary || drops_a_copy {
                earlier_copies.len() + 1
            } else {
                0
            },
            remaining: if trusts_less {
                state.bundle(name)
            } else {
                None
            },
        })
    }

    /// Cross-signing needs only that members trust `old`, the CA that cross-signs. That is in doubt
    /// only if `old` itself came by cross-signing, and a member has not restarted since. Leaves carry
    /// the earlier cross-certificate too, for the clients that have not.
    pub(super) fn of_cross_signer(keyset: KeysetRef, old: Certificate) -> Self {
        Self {
            keyset,
            primary: old,
            has_new_primary: false,
            copies_to_load: 1,
            remaining: None,
            concerns_parties: false,
        }
    }

    /// Why what was seen at one port does not meet this need.
    pub(super) fn fault(
        &self,
        cx: &Context<'_>,
        port: &Port,
        seen: &Observation,
    ) -> Option<Objection> {
        match seen.failure() {
            // The spec says that this port has no TLS, and the member agrees.
            Some(ProbeFailure::PlainHttp) if !seen.url().is_tls() => None,
            Some(failure) => {
                let members = vec![port.member.clone()];
                Some(no_evidence(failure).suggest(Remedy::SkipMembers { members }))
            }
            None if cx.wanted[port.leaf].keyset != self.keyset => self.not_loaded(seen),
            None => self
                .not_loaded(seen)
                .or_else(|| self.old_leaf(seen.chain())),
        }
    }

    fn not_loaded(&self, seen: &Observation) -> Option<Objection> {
        if self.copies_to_load == 0 {
            return None;
        }
        if seen.loaded_cas().is_none() {
            return Some(no_evidence(
                "it asks for no client certificate, so it does not say which CAs it has loaded",
            ));
        }
        let needed = std::iter::repeat_n(&self.primary, self.copies_to_load);
        let missing = compare_loaded(seen, needed)
            .into_iter()
            .find(LoadedCa::is_missing)?;
        Some(
            ObjectionKind::NotLoaded
                .because(format!("{missing}; deploy the trust bundle and restart it")),
        )
    }

    pub(super) fn old_leaf(&self, chain: &[Certificate]) -> Option<Objection> {
        let remaining = self.remaining.as_ref()?.certificates();
        let links = chain
            .windows(2)
            .take_while(|pair| pair[0].is_signed_by(&pair[1]))
            .count();
        let mut path = chain.iter().take(links + 1);
        if path.any(|link| remaining.iter().any(|ca| link.is_signed_by(ca))) {
            return None;
        }
        let problem = format!(
            "serves a leaf of {}, which would not be trusted; deploy its current leaf",
            chain.first()?.issuer()
        );
        Some(ObjectionKind::OldLeaf.because(problem))
    }
}

// Whether the members that were seen are the cluster's members: all of them, and each once.

/// One way to tell that a port of the spec belongs to a member that the cluster lists.
type Match<'a> = &'a dyn Fn(&Port, &ClusterMember) -> bool;

/// Objects unless each etcd cluster that one of `ports` belongs to has told who its members are.
pub(super) fn unseen_membership<'p>(
    cx: &Context<'_>,
    mut ports: impl Iterator<Item = &'p Port>,
    observations: &[&Observation],
) -> Option<Objection> {
    let telling = observations.iter().filter(|seen| seen.members().is_some());
    let telling: HashSet<_> = telling.map(|seen| seen.url()).collect();
    let has_told = |port: &&Port| telling.contains(&port.url);
    let told = cx.wanted.ports.iter().filter(has_told);
    let told: HashSet<_> = told.map(|port| port.cluster).collect();
    let untold = ports.find(|port| !told.contains(&port.cluster))?;
    let place = untold.cluster.map_or("the cluster".to_owned(), |name| {
        format!("the cluster {name}")
    });
    let problem = "did not tell who its members are, so one that the spec lacks could be cut off. Probe with the store at hand, or compare the spec with `etcdctl member list` and confirm that";
    let parties = vec![Party::Members];
    let objection = ObjectionKind::MembershipUnseen.because(problem);
    Some(objection.about(place).suggest(Remedy::Confirm { parties }))
}

/// Each distinct list of members that was seen. Each member has a port that the spec has for it, if any.
pub(super) fn memberships<'a, 'p>(
    cx: &Context<'p>,
    observations: &[&'a Observation],
) -> Vec<Vec<(&'a ClusterMember, Option<&'p Port>)>> {
    let mut lists = Vec::from_iter(observations.iter().filter_map(|seen| seen.members()));
    lists.dedup();
    lists
        .into_iter()
        .map(|members| with_ports(cx, observations, members))
        .collect()
}

/// The members that the cluster lists and the spec lacks.
pub(crate) fn unlisted_members<'a>(
    cx: &Context<'_>,
    observations: &[&'a Observation],
) -> Vec<&'a ClusterMember> {
    let members = memberships(cx, observations).into_iter().flatten();
    let unlisted = members.filter(|(_, port)| port.is_none());
    let by_name: BTreeMap<_, _> = unlisted.map(|(member, _)| (&member.name, member)).collect();
    by_name.into_values().collect()
}

/// The spec need not use etcd's names, and its URLs may be tunnels. So the surest ways to match are
/// tried first, and each of the spec's members can stand for only one of the cluster's.
fn with_ports<'a, 'p>(
    cx: &Context<'p>,
    observations: &[&Observation],
    members: &'a [ClusterMember],
) -> Vec<(&'a ClusterMember, Option<&'p Port>)> {
    let has_url = |port: &Port, member: &ClusterMember| member.peer_urls.contains(&port.url);
    let has_name = |port: &Port, member: &ClusterMember| port.member == member.name;
    let has_host = |port: &Port, member: &ClusterMember| {
        let served = observations
            .iter()
            .filter(|seen| *seen.url() == port.url)
            .filter_map(|seen| seen.chain().first());
        member.peer_urls.iter().map(Url::host).any(|host| {
            cx.wanted[port.leaf].request.hosts.contains(host)
                || served.clone().any(|leaf| leaf.covers(host))
        })
    };
    let ways: [Match<'_>; 3] = [&has_url, &has_name, &has_host];

    let mut pairs = Vec::from_iter(members.iter().map(|member| (member, None)));
    let mut taken = HashSet::new();
    for matches in ways {
        for (member, found) in pairs.iter_mut().filter(|(_, found)| found.is_none()) {
            let mut ports = cx.wanted.ports.iter();
            *found = ports.find(|port| matches(port, member) && taken.insert(&port.member));
        }
    }
    pairs
}

/// Refuses to skip a member that neither the spec nor the cluster has. A mistyped name would
/// otherwise skip nobody, and say that it had.
pub(super) fn check_skipped_names(
    cx: &Context<'_>,
    skipped: &[String],
    unlisted: &[&ClusterMember],
) -> Result<(), ProjectError> {
    let in_spec = cx.wanted.ports.iter().flat_map(Port::member_names);
    let known = Vec::from_iter(in_spec.chain(unlisted.iter().map(|member| member.name.as_str())));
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
