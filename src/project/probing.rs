//! Dials the members, for a probe and for the guards.

use time::OffsetDateTime;

use crate::layout::Port;
use crate::ops::{self, Context, ProbeReport, Sighting};
use crate::state::State;
use crate::tls::{Observation, Probe, side_by_side};
use crate::value::Url;
use crate::verify::Verifier;
use crate::x509::{Identity, Role, TrustBundle};

impl ProbeReport {
    /// Probes `urls` at once, and judges each chain as a server's. Without `trust`, who signed it
    /// is not judged.
    pub fn of_urls(
        urls: &[Url],
        probe: &Probe,
        trust: Option<TrustBundle>,
        now: OffsetDateTime,
    ) -> Self {
        let verifier = trust.map_or_else(
            || Verifier::without_trust(now),
            |trust| Verifier::new(trust, now),
        );
        Self::judged(
            side_by_side(urls, |url| probe.run(url, now)),
            &verifier,
            now,
        )
    }
}

/// Probes both ports of every member, and compares what they show with the state.
pub(super) fn report(cx: &Context<'_>, state: State, probe: &Probe) -> ProbeReport {
    let observations = side_by_side(&cx.wanted.ports, |port| {
        let mut seen = observe(cx, &state, port, probe);
        if seen.loaded_cas().is_some() {
            seen.details.enforces_crl = enforces_crl(cx, &state, port, probe);
        }
        seen
    });
    ops::probe::judge(cx, state, observations)
}

pub(super) fn for_guards(
    cx: &Context<'_>,
    state: &State,
    ports: &[&Port],
    probe: &Probe,
) -> Vec<Observation> {
    side_by_side(ports, |port| observe(cx, state, port, probe))
}

/// The same, with the health of each member.
pub(super) fn for_run<'a>(
    cx: &Context<'_>,
    state: &State,
    ports: &[&'a Port],
    probe: &Probe,
) -> Vec<Sighting<'a>> {
    side_by_side(ports, |&port| {
        let seen = observe(cx, state, port, probe);
        let is_healthy = port.role != Role::Peer
            && seen.address().is_some()
            && with_each_identity(cx, state, port, probe).any(|probe| probe.is_healthy(&port.url));
        Sighting {
            port,
            seen,
            is_healthy,
        }
    })
}

/// `probe` with each identity that the port may accept, and last as it is.
fn with_each_identity(
    cx: &Context<'_>,
    state: &State,
    port: &Port,
    probe: &Probe,
) -> impl Iterator<Item = Probe> {
    let identities = ops::probe::identities(cx, state, port).into_iter();
    let ours = identities.flat_map(|identity| probe.clone().identity(&identity));
    ours.chain([probe.clone()])
}

fn observe(cx: &Context<'_>, state: &State, port: &Port, probe: &Probe) -> Observation {
    // The caller's identity is a client's, which a peer port would refuse.
    let mut seen = match port.role {
        Role::Peer => probe.without_identity().run(&port.url, cx.now),
        _ => probe.run(&port.url, cx.now),
    };
    if seen.failure().is_some() && (port.url.is_tls() || seen.address().is_none()) {
        return seen;
    }

    let mut probes = with_each_identity(cx, state, port, probe);
    if let Some(membership) = probes.find_map(|probe| probe.membership(&port.url, port.role)) {
        seen.details.member_id = membership.own_id;
        seen.details.members = Some(membership.members);
    }
    seen
}

fn enforces_crl(cx: &Context<'_>, state: &State, port: &Port, probe: &Probe) -> Option<bool> {
    let accepts = |identity: &Identity| {
        probe
            .clone()
            .identity(identity)
            .ok()?
            .run(&port.url, cx.now)
            .accepted()
    };
    let pairs = ops::probe::crl_test_pairs(cx, state, port);
    let (_, revoked) = pairs
        .iter()
        .find(|(valid, _)| accepts(valid) == Some(true))?;
    accepts(revoked).map(|is_accepted| !is_accepted)
}
