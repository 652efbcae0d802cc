//! Where a rotation run stands. It follows from the store and from what the members show, so a run
//! that was cut short goes on from wherever it got to.

use std::collections::HashMap;

use super::guards::{check_skipped_names, memberships, unlisted_members, unseen_membership};
use super::options::RotationRun;
use crate::error::{ErrorKind, ProjectError};
use crate::keyset::{Keyset, Phase};
use crate::ops::context::Context;
use crate::ops::next_step::parties_relying_on;
use crate::ops::parents;
use crate::ops::probe::compare_loaded;
use crate::spec::{KeysetRef, Port, PortKind, SignedBy};
use crate::state::{CaStates, Stamp, State};
use crate::tls::{Observation, ProbeFailure};
use crate::value::{Name, Party};
use crate::x509::{Fingerprint, TrustBundle};

#[derive(Debug, Default)]
pub(crate) struct Position {
    /// The keysets that the run is for.
    pub(crate) keysets: Vec<Name>,
    pub(crate) staged: Vec<Name>,
    /// Those of them that this run, or the one that began the rotation, was asked to cross-sign.
    pub(crate) to_cross_sign: Vec<Name>,
    pub(crate) promoted: Vec<Name>,
    /// Those whose old CA is retired, though members may not have restarted since.
    pub(crate) ending: Vec<Name>,
    /// Those that have asked for a new CA's certificate.
    pub(crate) awaiting: Vec<Name>,
    /// Those that would ask for one, if they were staged.
    pub(crate) by_request: Vec<Name>,
    /// The parties that a step needs confirmed, and that the run does not confirm.
    pub(crate) unconfirmed: Vec<Party>,
    /// Whether members issue their own leaves, and so get new ones only by a restart.
    pub(crate) restart_brings_leaves: bool,
    /// Without those that are skipped.
    pub(crate) members: Vec<MemberView>,
    /// Why no member can be restarted safely, however long one waits.
    pub(crate) obstacle: Option<String>,
    pub(crate) stamp: Option<Stamp>,
    /// It differs after each step.
    pub(crate) token: String,
}

#[derive(Debug)]
pub(crate) struct MemberView {
    /// Its name in the spec.
    pub(crate) name: Name,
    /// Why it is not healthy.
    pub(crate) trouble: Option<String>,
    /// How the CAs that it has loaded differ from its trust bundles.
    pub(crate) stale_trust: Option<String>,
    /// Whether it serves a leaf of a CA that is to be retired.
    pub(crate) has_old_leaf: bool,
}

impl Position {
    pub(crate) fn of(
        cx: &Context<'_>,
        state: &State,
        run: &RotationRun,
        sightings: &[Sighting<'_>],
    ) -> Result<Self, ProjectError> {
        cx.check_store(state)?;
        cx.require_cas(state)?;
        let keysets = cx.find_keysets(&run.keysets)?;
        let mut unconfirmed = parties_relying_on(cx, state, &keysets);
        unconfirmed.retain(|party| !run.confirmed.contains(party));
        // Members that restart for another keyset of the run also load etcd-manager's CA anew.
        let phase = |keyset: KeysetRef| state.keyset(&cx.wanted[keyset].name).map(Keyset::phase);
        let may_stay_unseen = |port: &Port| {
            let own = cx.wanted[port.leaf].keyset;
            let ports = cx.wanted.ports.iter();
            let mut others = ports.filter(|other| other.member == port.member);
            !keysets.contains(&own)
                || (run.confirmed.contains(&Party::EtcdManager)
                    && others.any(|other| {
                        let keyset = cx.wanted[other.leaf].keyset;
                        keyset != own && keysets.contains(&keyset) && phase(keyset) == phase(own)
                    }))
        };
        unconfirmed.retain(|party| *party != Party::EtcdManager);
        let mut trusted = HashMap::<_, Vec<_>>::new();
        for (port, keyset) in cx.wanted.trusting_ports() {
            trusted.entry(port.id()).or_default().push(keyset);
        }
        let mut position = Self {
            unconfirmed,
            restart_brings_leaves: cx.spec.how_members_reissue().is_some(),
            obstacle: obstacle(cx, run, &keysets, sightings)?,
            stamp: state.stamp(),
            ..Self::default()
        };

        for &keyset in &keysets {
            let (name, stored) = (&cx.wanted[keyset].name, cx.stored_keyset(state, keyset)?);
            let bundle = state.bundle(name).unwrap_or_default();
            let mut relying = sightings
                .iter()
                .filter(|each| cx.wanted[each.port.leaf].keyset == keyset);
            let awaits_ca = parents::awaits_new_ca(cx, state, keyset);
            let ledger = state.ledger(name);
            let is_ending = (ledger.rotation_begun != 0 && !awaits_ca)
                || stored.ca().is_ok_and(|ca| ledger.has_unfinished_run(ca))
                || relying.any(|each| each.has_retired_ca(stored, &bundle));
            position.keysets.push(name.clone());

            let is_signing =
                stored.phase() == Phase::Promoted || (stored.phase() == Phase::Steady && is_ending);
            if run.rekey && is_signing && !stored.ca().is_ok_and(|ca| ledger.was_rekeyed_under(ca))
            {
                return Err(ErrorKind::Rotation.error(format_args!(
                    "the rotation of {name} was begun without new keys, and its new CA has already certified the old ones. Finish it without asking for new keys, and then run another that does"
                )));
            }
            match stored.phase() {
                Phase::Staged => {
                    position.staged.push(name.clone());
                    if run.cross_sign || ledger.must_cross_sign {
                        position.to_cross_sign.push(name.clone());
                    }
                }
                Phase::Promoted => position.promoted.push(name.clone()),
                Phase::Steady if awaits_ca => position.awaiting.push(name.clone()),
                Phase::Steady if is_ending => position.ending.push(name.clone()),
                Phase::Steady if cx.wanted[keyset].signed_by == SignedBy::Request => {
                    position.by_request.push(name.clone())
                }
                Phase::Steady => {}
            }
        }

        position.token = position.token_of(state);

        let mut places = HashMap::new();
        for sighting in sightings {
            let name = &sighting.port.node;
            let index = *places.entry(name).or_insert_with(|| {
                position.members.push(MemberView {
                    name: name.clone(),
                    trouble: None,
                    stale_trust: None,
                    has_old_leaf: false,
                });
                position.members.len() - 1
            });
            let member = &mut position.members[index];
            let port = sighting.port;
            if port.kind != PortKind::Manager || !may_stay_unseen(port) {
                member.trouble = member.trouble.take().or_else(|| sighting.trouble());
            }
            for &keyset in trusted[&port.id()]
                .iter()
                .filter(|each| keysets.contains(each))
            {
                let (name, stored) = (&cx.wanted[keyset].name, cx.stored_keyset(state, keyset)?);
                let bundle = state.bundle(name).unwrap_or_default();
                if member.stale_trust.is_none() {
                    member.stale_trust = sighting.stale_trust(stored, &bundle);
                }
                let served = sighting.seen.chain().first().zip(stored.ca().ok());
                member.has_old_leaf |= stored.phase() == Phase::Promoted
                    && keyset == cx.wanted[port.leaf].keyset
                    && served.is_some_and(|(leaf, ca)| !leaf.is_signed_by(ca));
            }
        }
        Ok(position)
    }

    /// The token that the run's keysets have in `state`.
    pub(crate) fn token_of(&self, state: &State) -> String {
        let keysets = self.keysets.iter().filter_map(|name| state.keyset(name));
        let digests =
            String::from_iter(keysets.map(|keyset| CaStates::of(keyset).digest().to_string()));
        format!("{:.16}", Fingerprint::of(digests.as_bytes()))
    }

    /// The keysets whose rotation has begun.
    pub(crate) fn under_way(&self) -> Vec<Name> {
        let lists = [&self.staged, &self.promoted, &self.ending, &self.awaiting];
        lists.into_iter().flatten().cloned().collect()
    }

    pub(crate) fn needs_restart(&self, member: &MemberView) -> bool {
        member.stale_trust.is_some() || (member.has_old_leaf && self.restart_brings_leaves)
    }

    /// Whether this point of a rotation is one at which members restart.
    pub(crate) fn is_restarting(&self) -> bool {
        !self.staged.is_empty() || !self.ending.is_empty() || self.restart_brings_leaves
    }

    /// Each member that is not healthy, and why.
    pub(crate) fn troubles(&self) -> impl Iterator<Item = (&Name, &str)> {
        self.members
            .iter()
            .filter_map(|member| Some((&member.name, member.trouble.as_deref()?)))
    }
}

fn obstacle(
    cx: &Context<'_>,
    run: &RotationRun,
    keysets: &[KeysetRef],
    sightings: &[Sighting<'_>],
) -> Result<Option<String>, ProjectError> {
    let ports = &cx.wanted.ports;
    let observations = Vec::from_iter(sightings.iter().map(|each| &each.seen));
    let unlisted = unlisted_members(cx, &observations);
    check_skipped_names(cx, &run.skipped, &unlisted)?;

    // How many members vote, and how many of those the run looks after. A learner does not vote.
    let mut votes = Vec::from_iter(memberships(cx, &observations).into_iter().map(|members| {
        let voters = members.iter().filter(|(member, _)| !member.is_learner);
        let checked = voters
            .clone()
            .filter(|(_, port)| port.is_some_and(|port| !run.skips(port)));
        (voters.count(), checked.count())
    }));
    if votes.is_empty() {
        let nodes = ports.iter().map(|port| (&port.node, run.skips(port)));
        let nodes: HashMap<_, _> = nodes.collect();
        let checked = nodes.values().filter(|is_skipped| !**is_skipped);
        votes.push((nodes.len(), checked.count()));
    }
    let at_risk = votes
        .into_iter()
        .find(|&(all, checked)| checked < all && checked <= all / 2 + 1);
    let is_all_up = sightings
        .iter()
        .all(|each| each.port.kind == PortKind::Manager || each.trouble().is_none());
    let unseen = unseen_membership(cx, sightings.iter().map(|each| each.port), &observations);
    let is_silent = |each: &&Sighting<'_>| {
        keysets.contains(&cx.wanted[each.port.leaf].keyset)
            && each.seen.failure().is_none()
            && each.seen.loaded_cas().is_none()
    };
    Ok(if ports.is_empty() {
        Some("the spec lists no member, so there is none to restart; list the members".to_owned())
    } else if let Some(member) = unlisted.iter().find(|each| !run.skips_member(&each.name)) {
        Some(format!(
            "the cluster has the member {}, and the spec does not; add it to the spec, or remove it from the cluster",
            member.name
        ))
    } else if let Some(unseen) =
        unseen.filter(|_| is_all_up && !run.confirmed.contains(&Party::Members))
    {
        Some(unseen.to_string())
    } else if let Some((all, checked)) = at_risk {
        Some(format!(
            "with {} of {all} voting members skipped, restarting another would cost the cluster its quorum; bring them back or remove them, or take the steps one by one",
            all - checked
        ))
    } else {
        sightings.iter().find(is_silent).map(|each| {
            format!("{} asks for no client certificate, so nobody can see which CAs it has loaded; start it with a trusted CA file, or take the steps one by one", each.port)
        })
    })
}

// What one look at a port shows of its member, during a rotation run.

/// What was seen at one port.
pub(crate) struct Sighting<'a> {
    pub(crate) port: &'a Port,
    pub(crate) seen: Observation,
    /// Whether a client port said that its member is healthy.
    pub(crate) is_healthy: bool,
}

impl Sighting<'_> {
    /// Why the member is not healthy.
    pub(super) fn trouble(&self) -> Option<String> {
        let url = &self.port.url;
        match self.seen.failure() {
            Some(ProbeFailure::PlainHttp) if !url.is_tls() => {}
            Some(failure) if self.port.kind == PortKind::Manager => {
                return Some(format!(
                    "{url}: {failure}; only that port shows that etcd-manager has restarted, so set `managerUrl`"
                ));
            }
            Some(failure) => return Some(format!("{url}: {failure}")),
            None => {}
        }
        if self.port.kind != PortKind::Client || self.is_healthy {
            return None;
        }
        Some(format!(
            "{url} says neither at /health nor over gRPC that it is healthy, or accepts none of the store's certificates. If etcd has --listen-client-http-urls and authentication, make that URL the `clientUrl`"
        ))
    }

    /// How the CAs that the member has loaded differ from the keyset's trust bundle. CAs that were
    /// never the keyset's do not count.
    pub(super) fn stale_trust(&self, stored: &Keyset, bundle: &TrustBundle) -> Option<String> {
        let mut cas = compare_loaded(&self.seen, bundle.certificates()).into_iter();
        let stale = cas.find(|ca| {
            // Until the old CA is retired, one more CA in memory is no reason to restart.
            let matters = if ca.is_missing() {
                !ca.is_cross_signed_in(stored)
            } else {
                stored.phase() == Phase::Steady
            };
            matters && stored.certificates().any(|own| own.subject() == ca.subject)
        });
        stale.map(|ca| ca.to_string())
    }

    /// Whether the member still has a CA loaded that came before the primary and has left the bundle.
    pub(super) fn has_retired_ca(&self, stored: &Keyset, bundle: &TrustBundle) -> bool {
        let older = || stored.certificates().take_while(|ca| stored.ca() != Ok(ca));
        let mut cas = compare_loaded(&self.seen, bundle.certificates()).into_iter();
        cas.any(|ca| !ca.is_missing() && older().any(|old| old.subject() == ca.subject))
    }
}
