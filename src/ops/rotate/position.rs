//! Where a rotation run stands. It follows from the store and from what the members show, so a run
//! that was cut short goes on from wherever it got to.

use std::collections::{HashMap, HashSet};

use super::guards::{check_skipped_names, unlisted_members};
use super::options::RotationRun;
use crate::error::ProjectError;
use crate::keyset::{Keyset, Phase};
use crate::ops::context::Context;
use crate::ops::next_step::parties_relying_on;
use crate::ops::parents;
use crate::ops::probe::compare_loaded;
use crate::spec::{KeysetRef, Port, SignedBy};
use crate::state::State;
use crate::tls::{Observation, ProbeFailure};
use crate::value::{Name, Party};
use crate::x509::{Role, TrustBundle};

#[derive(Debug, Default)]
pub(crate) struct Position {
    /// The keysets that the run is for.
    pub(crate) keysets: Vec<Name>,
    pub(crate) staged: Vec<Name>,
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
        let mut position = Self {
            unconfirmed,
            restart_brings_leaves: cx.spec.how_members_reissue().is_some(),
            obstacle: obstacle(cx, run, &keysets, sightings)?,
            ..Self::default()
        };

        for &keyset in &keysets {
            let (name, stored) = (&cx.wanted[keyset].name, cx.stored_keyset(state, keyset)?);
            let bundle = state.bundle(name).unwrap_or_default();
            let mut relying = sightings
                .iter()
                .filter(|each| cx.wanted[each.port.leaf].keyset == keyset);
            let is_ending = stored
                .ca()
                .is_ok_and(|ca| state.ledger(name).has_unfinished_run(ca))
                || relying.any(|each| each.has_retired_ca(stored, &bundle));
            position.keysets.push(name.clone());
            match stored.phase() {
                Phase::Staged => position.staged.push(name.clone()),
                Phase::Promoted => position.promoted.push(name.clone()),
                Phase::Steady if parents::awaits_new_ca(cx, state, keyset) => {
                    position.awaiting.push(name.clone())
                }
                Phase::Steady if is_ending => position.ending.push(name.clone()),
                Phase::Steady if cx.wanted[keyset].signed_by == SignedBy::Request => {
                    position.by_request.push(name.clone())
                }
                Phase::Steady => {}
            }
        }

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
            member.trouble = member.trouble.take().or_else(|| sighting.trouble());
            let keyset = cx.wanted[sighting.port.leaf].keyset;
            if keysets.contains(&keyset) {
                let (name, stored) = (&cx.wanted[keyset].name, cx.stored_keyset(state, keyset)?);
                let bundle = state.bundle(name).unwrap_or_default();
                member.stale_trust = member
                    .stale_trust
                    .take()
                    .or_else(|| sighting.stale_trust(stored, &bundle));
                let served = sighting.seen.chain().first().zip(stored.ca().ok());
                member.has_old_leaf |= stored.phase() == Phase::Promoted
                    && served.is_some_and(|(leaf, ca)| !leaf.is_signed_by(ca));
            }
        }
        Ok(position)
    }

    /// The keysets whose rotation has begun.
    pub(crate) fn under_way(&self) -> Vec<Name> {
        [
            &self.staged[..],
            &self.promoted,
            &self.ending,
            &self.awaiting,
        ]
        .concat()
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
    let unlisted = unlisted_members(cx, &Vec::from_iter(sightings.iter().map(|each| &each.seen)));
    check_skipped_names(cx, &run.skipped, &unlisted)?;

    let count = |ports: &mut dyn Iterator<Item = &Port>| {
        HashSet::<&Name>::from_iter(ports.map(|port| &port.node)).len()
    };
    let all = count(&mut ports.iter()) + unlisted.len();
    let checked = all - unlisted.len() - count(&mut ports.iter().filter(|port| run.skips(port)));
    let is_silent = |each: &&Sighting<'_>| {
        keysets.contains(&cx.wanted[each.port.leaf].keyset)
            && each.seen.failure().is_none()
            && each.seen.loaded_cas().is_none()
    };
    Ok(if ports.is_empty() {
        Some("the spec lists no member, so there is none to restart; list the members".to_owned())
    } else if let Some(member) = unlisted
        .iter()
        .find(|member| !run.skipped.iter().any(|name| name == member.name.as_str()))
    {
        Some(format!(
            "the cluster has the member {}, and the spec does not; add it to the spec, or remove it from the cluster",
            member.name.as_str()
        ))
    } else if checked < all && checked <= all / 2 + 1 {
        Some(format!(
            "with {} of {all} members skipped, restarting another would cost the cluster its quorum; bring them back or remove them, or take the steps one by one",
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
            Some(failure) => return Some(format!("{url}: {failure}")),
            None => {}
        }
        if self.port.role == Role::Peer || self.is_healthy {
            return None;
        }
        Some(format!(
            "{url} does not say at /health that it is healthy, or accepts none of the store's certificates"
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
