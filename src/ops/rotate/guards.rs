//! Whether a rotation step is safe, judged by what running members show.

use std::collections::HashMap;

use time::Duration;

use super::members::{MixUps, unlisted_members};
use super::need::Need;
use super::options::Rotation;
use super::step::cas_ever_trusted;
use crate::error::{Objection, ObjectionKind, Remedy};
use crate::keyset::has_twin;
use crate::layout::Port;
use crate::ops::context::Context;
use crate::ops::evidence::ProbeReport;
use crate::ops::next_step::relies_on;
use crate::state::State;
use crate::text::list_some;
use crate::tls::Observation;
use crate::value::{Lifetime, Party, show_time};

/// How far the clock of the machine that probed may be ahead of ours.
const SKEW: Duration = Duration::MINUTE;

pub(super) struct Guards<'a> {
    pub(super) cx: &'a Context<'a>,
    /// As the step leaves it.
    pub(super) state: &'a State,
    pub(super) rotation: &'a Rotation,
    pub(super) needs: &'a [Need],
    pub(super) observations: &'a [&'a Observation],
}

impl Guards<'_> {
    pub(super) fn objections(&self) -> Vec<Objection> {
        let mut objections: Vec<Objection> = self
            .needs
            .iter()
            .flat_map(|need| self.about_keyset(need))
            .collect();
        let ports = self.ports();
        if !ports.is_empty() {
            if let Some((report, max_age)) = &self.rotation.extent.evidence {
                let fault = self.out_of_date(report, *max_age);
                objections.extend(fault.map(|fault| fault.about("the evidence")));
            }
            objections.extend(self.about_ports(&ports));
            objections.extend(self.members_not_in_spec());
            if objections.is_empty() && self.rotation.extent.evidence.is_some() {
                objections.extend(self.outdated_by_a_deployment(&ports));
            }
        }
        let unconfirmed = Party::ALL
            .into_iter()
            .filter(|party| !self.rotation.confirmed.contains(party));
        objections.extend(unconfirmed.filter_map(|party| self.unconfirmed(party)));
        objections
    }

    /// The ports that the step depends on and that are not waived, each with what it must show.
    pub(super) fn ports(&self) -> Vec<(&Port, &Need)> {
        let wanted = self.cx.wanted;
        let ports = wanted
            .ports
            .iter()
            .filter(|port| !self.rotation.skips(port));
        let need_of = |port: &Port| {
            self.needs
                .iter()
                .find(|need| need.keyset == wanted[port.leaf].keyset)
        };
        ports
            .filter_map(|port| Some((port, need_of(port)?)))
            .collect()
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
        for keyset in self
            .needs
            .iter()
            .map(|need| &self.cx.wanted[need.keyset].name)
        {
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
            need.old_leaf(leaf.chain())?;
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
                all.find_map(|seen| need.fault(port, seen).or_else(|| mix_ups.fault(port, seen)))
            };
            objections.extend(fault.map(|mut fault| {
                fault.member = Some(port.member.clone());
                fault.about(port)
            }));
            for seen in observations {
                mix_ups.note(port, seen);
            }
        }
        objections
    }

    fn members_not_in_spec(&self) -> impl Iterator<Item = Objection> {
        let unlisted = unlisted_members(self.cx, self.observations).into_iter();
        let unlisted = unlisted.filter(|member| {
            !self
                .rotation
                .skipped
                .iter()
                .any(|name| name == member.name())
        });
        unlisted.map(|member| {
            let problem = "is a member of the cluster that the spec lacks, so it was not checked; add it to the spec";
            let mut objection = ObjectionKind::MemberNotInSpec.because(problem);
            objection.member = Some(member.name().to_owned());
            objection.about(format!("{} ({})", member.name(), list_some(member.peer_urls())))
        })
    }

    fn unconfirmed(&self, party: Party) -> Option<Objection> {
        let wanted = self.cx.wanted;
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
        Some(objection.suggest(Remedy::Confirm {
            parties: vec![party],
        }))
    }
}

pub(super) fn no_evidence(why: impl std::fmt::Display) -> Objection {
    ObjectionKind::NoEvidence.because(format!("is no evidence: {why}"))
}
