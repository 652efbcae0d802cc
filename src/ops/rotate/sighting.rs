//! What one look at a port shows of its member, during a rotation run.

use crate::keyset::{Keyset, Phase};
use crate::layout::Port;
use crate::ops::probe::compare_loaded;
use crate::tls::{Observation, ProbeFailure};
use crate::x509::{Role, TrustBundle};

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
