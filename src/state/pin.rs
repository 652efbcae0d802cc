//! How a keyset's CAs stand against `pki.lock` or a checkpoint, and against those that were last handed out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::current::State;
use super::ledger::{Deployed, Ledger};
use crate::keyset::{CaState, Keyset};
use crate::text::list_some;
use crate::value::{Name, ValueError, serde_as_text};
use crate::x509::{Certificate, Fingerprint, Serial};

/// By keyset.
pub(crate) type Pins = BTreeMap<Name, Pin>;

/// The newest state of a store that an [`Engine`](crate::Engine) has seen. It holds no secret.
///
/// It does for an engine what `pki.lock` does for the command. An engine that has one refuses a
/// store that is empty or older, and so makes no new CA for a running cluster, and hands out no
/// revoked key again. Keep it apart from the store, as in a resource's status, and save it before
/// you deliver anything.
///
/// Its text and its serde form are one string, of some 170 bytes for each keyset, and a little more
/// for each further CA and each revoked serial.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, ErrorKind, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// engine.apply(&ApplyOptions::default(), now)?;
/// let kept = engine.checkpoint().to_string();
///
/// // After a restart, the store turns out to be gone.
/// let engine = Engine::new(&spec, MemoryStore::new())?.with_checkpoint(kept.parse()?);
/// let refusal = engine.apply(&ApplyOptions::default(), now).unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::StoreBehind);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint(pub(crate) Pins);

impl Checkpoint {
    /// Takes each pin unless it has a later one.
    pub(crate) fn advance(&mut self, pins: Pins) {
        for (keyset, pin) in pins {
            if self
                .0
                .get(&keyset)
                .is_none_or(|known| known.revision <= pin.revision)
            {
                self.0.insert(keyset, pin);
            }
        }
    }
}

/// The number is the version of the format.
const CHECKPOINT_START: &str = "1:";

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{CHECKPOINT_START}{}", serde_json::json!(self.0))
    }
}

impl FromStr for Checkpoint {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let json = text.trim().strip_prefix(CHECKPOINT_START);
        let pins = json.and_then(|json| serde_json::from_str(json).ok());
        let reason = "it is damaged, or was written by a later release";
        pins.map(Self)
            .ok_or_else(|| ValueError::new("checkpoint", text, reason))
    }
}

serde_as_text!(Checkpoint);

/// What a `pki.lock` says of the store as a whole. It is empty if there is no such file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checkout {
    /// The spec's name when the file was written.
    pub(crate) name: Option<Name>,
    pub(crate) store: Option<SeenStore>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SeenStore {
    pub(crate) id: String,
    /// How many [editions](super::Editions) of the spec the store had.
    pub(crate) editions: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub(crate) revision: u64,
    /// How many serials are revoked.
    pub(crate) revoked: u64,
    pub(crate) cas: CaStates,
    /// Which serials are revoked. An older file has only their number.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) serials: BTreeSet<Serial>,
}

impl Pin {
    pub(super) fn of(cas: CaStates, ledger: &Ledger) -> Self {
        Self {
            revision: ledger.revision,
            revoked: ledger.revoked.len() as u64,
            cas,
            serials: ledger.revoked.keys().cloned().collect(),
        }
    }

    /// Why a keyset with these CAs and this ledger does not match the pin, if it does not. `lock` is
    /// what holds the pin.
    pub(super) fn lock_mismatch(
        &self,
        held: &CaStates,
        ledger: &Ledger,
        lock: &str,
    ) -> Option<String> {
        // A store that we have not seen, such as a fresh copy from kOps, has no revision. One that
        // is being given the serials that it missed gains a revision for each.
        let revision = ledger.cas.map(|_| ledger.revision + ledger.newly_revoked);
        let unknown: Vec<&Serial> = self
            .serials
            .iter()
            .filter(|serial| !ledger.has_revoked(serial))
            .collect();
        let known = ledger.revoked.len() as u64;

        if let Some(lost) = self.cas.trusted().find(|ca| held.position(*ca).is_none()) {
            Some(format!("the CA with SHA-256 {lost} is not in the store"))
        } else if let Some(revision) = revision.filter(|revision| *revision < self.revision) {
            Some(format!(
                "the store is at revision {revision} and {lock} at {}",
                self.revision
            ))
        } else if !unknown.is_empty() {
            Some(format!(
                "the store has not revoked {}, which {lock} lists (revoke those serials in this keyset)",
                list_some(&unknown)
            ))
        } else if known < self.revoked {
            Some(format!(
                "the store knows {known} of {} revoked serials (import a deployed CRL too; if the rest have expired, lower `revoked` in {lock})",
                self.revoked
            ))
        } else if self.took_another_step(ledger) {
            Some(format!(
                "at revision {} the store had other CAs in use than {lock} has, so two copies of it were rotated apart",
                self.revision
            ))
        } else if ledger.cas.is_some() && ledger.revision > self.revision {
            None
        } else {
            let setback = held.setback_from(&self.cas)?;
            Some(format!(
                "{setback} (if you went back with kOps on purpose, delete this keyset from {lock})"
            ))
        }
    }

    fn took_another_step(&self, ledger: &Ledger) -> bool {
        let cas_then = if ledger.revision <= self.revision {
            ledger.cas
        } else {
            ledger
                .history
                .range(..=self.revision)
                .next_back()
                .map(|(_, cas)| *cas)
        };
        cas_then.is_some_and(|cas| cas != self.cas.digest())
    }
}

// Which CAs a keyset has, and which of them sign and are trusted.

/// A keyset's CAs, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CaStates(Vec<Ca>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ca {
    pub(crate) sha256: Fingerprint,
    pub(crate) state: CaState,
}

impl CaStates {
    pub(crate) fn of(keyset: &Keyset) -> Self {
        let cas = keyset.generations().iter().filter_map(|generation| {
            Some(Ca {
                sha256: generation.certificate()?.fingerprint(),
                state: keyset.state_of(generation),
            })
        });
        cas.collect()
    }

    pub(crate) fn digest(&self) -> Fingerprint {
        let lines = self
            .0
            .iter()
            .map(|ca| format!("{} {}\n", ca.sha256, ca.state));
        Fingerprint::of(lines.collect::<String>().as_bytes())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn primary(&self) -> Option<Fingerprint> {
        self.in_state(CaState::Primary).next()
    }

    pub(super) fn in_state(&self, state: CaState) -> impl Iterator<Item = Fingerprint> {
        self.0
            .iter()
            .filter(move |ca| ca.state == state)
            .map(|ca| ca.sha256)
    }

    /// The primary and the other trusted CAs, oldest first.
    pub(crate) fn trusted(&self) -> impl Iterator<Item = Fingerprint> {
        let trusted = self.0.iter().filter(|ca| ca.state != CaState::Distrusted);
        trusted.map(|ca| ca.sha256)
    }

    pub(crate) fn trusts(&self, ca: Fingerprint) -> bool {
        self.trusted().any(|trusted| trusted == ca)
    }

    pub(super) fn position(&self, ca: Fingerprint) -> Option<usize> {
        self.0.iter().position(|held| held.sha256 == ca)
    }

    /// How this falls short of `earlier`, if no forward step of a rotation leads from there to here.
    pub(super) fn setback_from(&self, earlier: &Self) -> Option<&'static str> {
        let place = |cas: &Self| self.position(cas.primary()?);
        let mut distrusted = earlier.in_state(CaState::Distrusted);
        if place(self) < place(earlier) {
            Some("an older CA is primary")
        } else if distrusted.any(|ca| self.trusts(ca) && !earlier.trusts(ca)) {
            Some("a CA that was distrusted is trusted")
        } else {
            None
        }
    }
}

impl FromIterator<Ca> for CaStates {
    fn from_iter<I: IntoIterator<Item = Ca>>(cas: I) -> Self {
        Self(cas.into_iter().collect())
    }
}

// How the CAs differ from those that were last handed out, which decides who must restart.

/// How a keyset has changed since its outputs were last made.
#[derive(Debug)]
pub(crate) struct TrustChange {
    pub(crate) keyset: Name,
    /// Its trust bundle differs from one that may be deployed, in a way that calls for a restart.
    pub(crate) has_new_bundle: bool,
    /// An installer on the nodes must sign with another CA than before.
    pub(crate) has_new_signer: bool,
    pub(crate) is_cross_signed: bool,
    after: Deployed,
}

impl State {
    /// `is_replaced` says that the keyset is about to get a new CA, which a preview has not made.
    pub(crate) fn trust_change(
        &mut self,
        name: &Name,
        is_replaced: bool,
        pins: &Pins,
    ) -> Option<TrustChange> {
        let anchors = &self.ledger(name).anchors;
        let deployed = |cas: &CaStates| Deployed {
            primary: cas.primary(),
            trusted: cas
                .trusted()
                .chain(anchors.iter().map(Certificate::fingerprint))
                .collect(),
        };
        let after = match self.keyset(name) {
            Some(keyset) if !is_replaced => deployed(&CaStates::of(keyset)),
            _ => deployed(&CaStates::default()),
        };
        let earlier = self
            .as_loaded
            .get(name)
            .or(pins.get(name).map(|pin| &pin.cas));
        let earlier = earlier.map_or_else(|| after.clone(), deployed);

        // A CA that is cross-signed need not be loaded, and nobody has a keyset's first CA to replace.
        let is_cross_signed = self.keyset(name).is_some_and(Keyset::is_cross_signed);
        let came_by_cross_signing = self
            .keyset(name)
            .is_some_and(Keyset::has_cross_signed_primary);
        let before = self.ledger_mut(name).deployed.get_or_insert(earlier);
        let mut changed = before.trusted.symmetric_difference(&after.trusted);
        let has_new_bundle = before.primary.is_some()
            && changed.any(|ca| !is_cross_signed || Some(*ca) != after.primary);
        (*before != after).then(|| TrustChange {
            keyset: name.clone(),
            has_new_bundle,
            has_new_signer: !is_cross_signed
                && (before.primary != after.primary
                    || (came_by_cross_signing && !before.trusted.is_subset(&after.trusted))),
            is_cross_signed,
            after,
        })
    }

    /// Records that the outputs with these changes were handed out.
    pub(crate) fn mark_deployed(&mut self, changes: Vec<TrustChange>) {
        for change in changes {
            self.ledger_mut(&change.keyset).deployed = Some(change.after);
        }
    }
}
