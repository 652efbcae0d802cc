//! The keysets and leaves that exist.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;
use time::{Duration, OffsetDateTime};

use super::Deliveries;
use super::editions::Editions;
use super::holders::Holders;
use super::inherited::Inherited;
use super::ledger::Ledger;
use super::lineage::{Lineage, Stamp};
use super::pin::{CaStates, Pin, Pins};
use super::written::WrittenOutputs;
use crate::keyset::{CaState, Keyset};
use crate::spec::{Content, Form, Payload, Wanted};
use crate::value::{LeafId, Name, whole_seconds};
use crate::x509::{
    Certificate, Fingerprint, Identity, PrivateKey, PublicKey, Role, Serial, TrustBundle,
};

/// Everything that exists, wherever it is kept.
#[derive(Debug, Default)]
pub(crate) struct State {
    /// Only those that the spec names, since no other may be touched.
    keysets: BTreeMap<Name, Keyset>,
    leaves: BTreeMap<LeafId, Leaf>,
    /// Shared with `stored_records` until either changes.
    records: Arc<Records>,
    /// The records as they are in the store, for as long as no leaf has changed.
    stored_records: Option<Arc<Records>>,
    /// The CAs of each keyset before this run changed any.
    pub(super) as_loaded: BTreeMap<Name, CaStates>,
    stepped_elsewhere: HashSet<Name>,
    /// The keyset and the chain of each leaf that this run has taken out.
    replaced: HashMap<LeafId, (Name, Vec<Certificate>)>,
}

/// The part of the state that holds no key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Records {
    /// By keyset. A ledger outlives its keyset's place in the spec.
    pub(crate) ledgers: BTreeMap<Name, Ledger>,
    pub(crate) outputs: WrittenOutputs,
    pub(crate) holders: Holders,
    pub(crate) deliveries: Deliveries,
    pub(crate) clock: Option<Clock>,
    /// `None` until the first write, and in a store of format 1 or 2.
    pub(crate) lineage: Option<Lineage>,
    pub(crate) editions: Editions,
    /// Where the copy is that has taken this store's place.
    pub(crate) moved_to: Option<String>,
}

impl State {
    /// The certificate of a keyset's primary.
    pub(crate) fn signing_ca(&self, keyset: &Name) -> Option<&Certificate> {
        self.keyset(keyset)?.ca().ok()
    }

    /// The state as it is in a store.
    pub(crate) fn new(leaves: BTreeMap<LeafId, Leaf>, records: Records) -> Self {
        let records = Arc::new(records);
        Self {
            leaves,
            stored_records: Some(records.clone()),
            records,
            ..Self::default()
        }
    }

    /// Whether the leaves and records are still those that were read from the store.
    pub(crate) fn is_as_stored(&self) -> bool {
        self.stored_records.as_ref() == Some(&self.records)
    }

    pub(crate) fn records(&self) -> &Records {
        &self.records
    }

    pub(crate) fn lineage(&self) -> Option<&Lineage> {
        self.records.lineage.as_ref()
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        self.lineage().map(Lineage::stamp)
    }

    pub(crate) fn records_mut(&mut self) -> &mut Records {
        Arc::make_mut(&mut self.records)
    }

    pub(crate) fn outputs(&self) -> &WrittenOutputs {
        &self.records.outputs
    }

    pub(crate) fn outputs_mut(&mut self) -> &mut WrittenOutputs {
        &mut self.records_mut().outputs
    }
}

// Keysets and their ledgers.
impl State {
    /// Adds a keyset as it is in the store.
    pub(crate) fn load_keyset(&mut self, name: Name, keyset: Keyset) {
        self.as_loaded.insert(name.clone(), CaStates::of(&keyset));
        if self.has_unrecorded_step(&name) {
            self.stepped_elsewhere.insert(name.clone());
        }
        self.keysets.insert(name, keyset);
    }

    /// Adds a keyset that is new or has changed.
    pub(crate) fn put_keyset(&mut self, name: Name, keyset: Keyset) {
        self.keysets.insert(name, keyset);
    }

    /// Takes a keyset out of this run. Unless it is put back, the store keeps it as it is.
    pub(crate) fn take_keyset(&mut self, name: &Name) -> Option<Keyset> {
        self.keysets.remove(name)
    }

    /// The keyset, once it has a CA.
    pub(crate) fn keyset(&self, name: impl AsRef<str>) -> Option<&Keyset> {
        self.keyset_with_or_without_ca(name)
            .filter(|keyset| keyset.has_ca())
    }

    /// The keyset, even while it awaits its first certificate.
    pub(crate) fn keyset_with_or_without_ca(&self, name: impl AsRef<str>) -> Option<&Keyset> {
        self.keysets.get(name.as_ref())
    }

    pub(crate) fn keyset_mut(&mut self, name: &Name) -> Option<&mut Keyset> {
        self.keysets.get_mut(name)
    }

    pub(crate) fn keysets(&self) -> impl Iterator<Item = (&Name, &Keyset)> {
        self.keysets.iter()
    }

    /// Whether any run has left a record of this keyset.
    pub(crate) fn has_ledger(&self, keyset: &Name) -> bool {
        self.records.ledgers.contains_key(keyset)
    }

    pub(crate) fn ledger(&self, keyset: &Name) -> &Ledger {
        static EMPTY: LazyLock<Ledger> = LazyLock::new(Ledger::default);
        self.records.ledgers.get(keyset).unwrap_or(&EMPTY)
    }

    pub(crate) fn ledger_mut(&mut self, keyset: &Name) -> &mut Ledger {
        self.records_mut()
            .ledgers
            .entry(keyset.clone())
            .or_default()
    }

    /// The keyset's trusted CAs, then its `alsoTrust` anchors.
    pub(crate) fn bundle(&self, keyset: &Name) -> Option<TrustBundle> {
        let own = self.keyset(keyset)?.trust_bundle();
        let all = own
            .certificates()
            .iter()
            .chain(&self.ledger(keyset).anchors);
        Some(all.cloned().collect())
    }

    /// The CAs in an output that holds bundles, each once. `None` while a keyset has no CA.
    pub(crate) fn cas_in(&self, wanted: &Wanted, payload: &Payload) -> Option<TrustBundle> {
        let mut cas = Vec::new();
        for &part in &payload.parts {
            let name = &wanted[part.bundle_of()?].name;
            if let Content::SignerFirst(_) = part {
                cas.extend(
                    self.keyset(name)?
                        .signer_for_installers()
                        .certificate()
                        .cloned(),
                );
            }
            let bundle = self.bundle(name)?;
            cas.extend_from_slice(bundle.certificates());
            if payload.form == Form::WithRoots {
                let own = bundle.certificates().iter();
                cas.extend(own.flat_map(|ca| self.ledger(name).chain_above(ca)));
            }
        }
        Some(
            cas.into_iter()
                .chain(payload.also_trust.iter().cloned())
                .collect(),
        )
    }

    /// The primary that the outputs were last made from.
    pub(crate) fn deployed_primary(&self, keyset: &Name) -> Option<Fingerprint> {
        self.ledger(keyset).deployed.as_ref()?.primary
    }

    /// Whether the keyset's CAs are not the ones that its ledger last saw.
    pub(crate) fn has_unrecorded_step(&self, keyset: &Name) -> bool {
        self.ledger(keyset).cas != self.as_loaded.get(keyset).map(CaStates::digest)
    }

    /// Whether another program had taken a step in the keyset when it was loaded.
    pub(crate) fn has_foreign_step(&self, keyset: &Name) -> bool {
        self.stepped_elsewhere.contains(keyset)
    }

    /// Whether `ca` was distrusted at some time before this run.
    pub(crate) fn was_retired(&self, keyset: &Name, ca: &Certificate) -> bool {
        let loaded = self.as_loaded.get(keyset).into_iter();
        let mut distrusted = loaded.flat_map(|cas| cas.in_state(CaState::Distrusted));
        self.ledger(keyset).retired.contains(&ca.fingerprint())
            || distrusted.any(|old| old == ca.fingerprint())
    }
}

// Leaves.
impl State {
    pub(crate) fn leaf(&self, id: &str) -> Option<&Leaf> {
        self.leaves.get(id)
    }

    pub(crate) fn leaf_mut(&mut self, id: &LeafId) -> Option<&mut Leaf> {
        self.leaves_mut().get_mut(id)
    }

    pub(crate) fn leaves(&self) -> impl Iterator<Item = (&LeafId, &Leaf)> {
        self.leaves.iter()
    }

    /// Makes `leaf` the current one of its id, and remembers it for a later revocation.
    pub(crate) fn put_leaf(&mut self, id: LeafId, leaf: Leaf) {
        self.ledger_mut(&leaf.keyset)
            .record(Some(id.clone()), leaf.certificate());
        self.leaves_mut().insert(id, leaf);
    }

    pub(crate) fn remove_leaf(&mut self, id: &LeafId) -> Option<Leaf> {
        let leaf = self.leaves_mut().remove(id)?;
        let before = (leaf.keyset.clone(), leaf.chain().to_vec());
        self.replaced.entry(id.clone()).or_insert(before);
        Some(leaf)
    }

    pub(crate) fn has_replaced_leaves(&self) -> bool {
        !self.replaced.is_empty()
    }

    /// A leaf's keyset and chain before this run reissued or removed it.
    pub(crate) fn leaf_before(&self, id: &LeafId) -> Option<(&Name, &[Certificate])> {
        match self.replaced.get(id) {
            Some((keyset, chain)) => Some((keyset, chain)),
            None => self.leaves.get(id).map(|leaf| (&leaf.keyset, leaf.chain())),
        }
    }

    fn leaves_mut(&mut self) -> &mut BTreeMap<LeafId, Leaf> {
        self.stored_records = None;
        &mut self.leaves
    }

    /// `chain` without the intermediates that the keyset's CRL would have etcd refuse. etcd looks
    /// every certificate that is sent up by serial alone, and some tools number a CA and its first
    /// leaf alike. Our bundles trust the signer itself, so the leaf verifies without them.
    pub(crate) fn sendable(&self, keyset: &Name, chain: &[Certificate]) -> Vec<Certificate> {
        let ledger = self.ledger(keyset);
        let intermediates = chain
            .iter()
            .skip(1)
            .filter(|ca| !ledger.has_revoked(ca.serial()));
        chain.iter().take(1).chain(intermediates).cloned().collect()
    }
}

// Revocations, and forgetting what has long expired.
impl State {
    /// Whether any keyset has revoked this key.
    pub(crate) fn is_revoked(&self, key: &PublicKey) -> bool {
        let mut ledgers = self
            .records
            .ledgers
            .values()
            .filter(|ledger| !ledger.revoked_keys.is_empty());
        ledgers.any(|ledger| ledger.revoked_keys.contains(&key.fingerprint()))
    }

    /// Gives each keyset the revocations of every other whose CA it trusts. A cluster that was
    /// adopted with one CA for both ports would otherwise shut a key out of only one.
    pub(crate) fn share_revocations(&mut self) {
        for reader in self.keysets.keys() {
            let bundle = self.bundle(reader).unwrap_or_default();
            let is_trusted = |ca: &Certificate| {
                bundle
                    .certificates()
                    .iter()
                    .any(|own| own.public_key() == ca.public_key())
            };
            let sources = self
                .keysets
                .iter()
                .filter(|(name, keyset)| *name != reader && keyset.certificates().any(is_trusted));
            let shared: Vec<_> = sources
                .flat_map(|(name, _)| self.ledger(name).revoked.clone())
                .collect();
            for (serial, revoked) in shared {
                Arc::make_mut(&mut self.records)
                    .ledgers
                    .entry(reader.clone())
                    .or_default()
                    .list(&serial, revoked);
            }
        }
    }

    /// The serials that the keyset's CRL must list, each with the time of its revocation.
    pub(crate) fn crl_entries(
        &self,
        keyset: &Name,
    ) -> impl Iterator<Item = (&Serial, OffsetDateTime)> {
        let is_over = |end: OffsetDateTime| {
            self.records
                .clock
                .is_some_and(|clock| clock.is_long_past(end))
        };
        let revoked = self.ledger(keyset).revoked.iter();
        let listed = revoked.filter(move |(_, revoked)| !revoked.not_after.is_some_and(is_over));
        listed.map(|(serial, revoked)| (serial, revoked.at))
    }

    /// Moves the store's own idea of the time on, and forgets what has long expired by that.
    /// A run calls it before it issues any leaf.
    pub(crate) fn advance_clock(&mut self, now: OffsetDateTime) {
        let clock = self.records.clock.unwrap_or_else(|| {
            let starts = self
                .leaves
                .values()
                .map(|leaf| leaf.certificate().not_before());
            Clock::starting_at(starts.max().unwrap_or(now))
        });
        let clock = *self.records_mut().clock.insert(clock.advanced_to(now));
        for ledger in self.records_mut().ledgers.values_mut() {
            ledger
                .issued
                .retain(|issued| !clock.is_long_past(issued.not_after));
        }
    }

    /// Forgets the outputs whose leaves have long expired, except the contents in `keep`.
    pub(crate) fn forget_expired_outputs(&mut self, keep: &HashSet<Fingerprint>) {
        if let Some(clock) = self.records.clock {
            self.records_mut().outputs.forget_expired(clock, keep);
        }
    }

    /// Whether earlier runs have surely seen a much later time than `now`.
    pub(crate) fn is_clock_behind(&self, now: OffsetDateTime) -> bool {
        self.records
            .clock
            .is_some_and(|clock| clock.is_well_ahead_of(now))
    }
}

// Revisions.
impl State {
    /// Why the keyset does not match `pin`, if it does not. `lock` is what holds the pin.
    pub(crate) fn lock_mismatch(&self, keyset: &Name, pin: &Pin, lock: &str) -> Option<String> {
        pin.lock_mismatch(
            &CaStates::of(self.keysets.get(keyset)?),
            self.ledger(keyset),
            lock,
        )
    }

    /// The pins of the keysets that are as this store last committed them, and not behind `known`.
    pub(crate) fn pins_as_stored(&self, known: &Pins) -> Pins {
        let pins = self.keysets.iter().filter_map(|(name, keyset)| {
            let (cas, ledger) = (CaStates::of(keyset), self.ledger(name));
            let is_behind = |pin: &Pin| pin.lock_mismatch(&cas, ledger, "").is_some();
            (keyset.has_ca()
                && ledger.cas == Some(cas.digest())
                && !known.get(name).is_some_and(is_behind))
            .then(|| (name.clone(), Pin::of(cas, ledger)))
        });
        pins.collect()
    }

    /// Ends a run: raises the revision of each keyset that has taken a step or revoked something.
    /// Returns `pins` as they should then be.
    pub(crate) fn settle(&mut self, pins: &Pins, now: OffsetDateTime) -> Pins {
        let mut settled = pins.clone();
        let ledgers = self.records.ledgers.values();
        let rotations = ledgers
            .map(|ledger| ledger.rotation_done.max(ledger.rotation_begun))
            .max();
        for (name, keyset) in &self.keysets {
            let (cas, pin) = (CaStates::of(keyset), pins.get(name));
            let ledger = Arc::make_mut(&mut self.records)
                .ledgers
                .entry(name.clone())
                .or_default();
            let known = pin
                .map(|pin| &pin.cas)
                .into_iter()
                .chain(self.as_loaded.get(name))
                .chain([&cas]);
            ledger
                .retired
                .extend(known.flat_map(|cas| cas.in_state(CaState::Distrusted)));

            if ledger.cas.is_none() {
                // A keyset that joins the store is not behind the others.
                ledger.rotation_done = rotations.unwrap_or_default();
            }

            // A step taken by kOps is counted here too.
            let last_seen = ledger.cas.or(pin.map(|pin| pin.cas.digest()));
            let has_stepped = last_seen != Some(cas.digest());
            let has_revoked = std::mem::take(&mut ledger.newly_revoked) > 0;
            if has_stepped {
                ledger.start_history();
            }
            ledger.revision = ledger.revision.max(pin.map_or(0, |pin| pin.revision));
            ledger.revision += u64::from(has_stepped || has_revoked);
            if has_stepped {
                ledger.history.insert(ledger.revision, cas.digest());
                ledger.stepped_at = ledger.stepped_at.max(Some(now));
            }
            ledger.cas = Some(cas.digest());

            let pin = Pin::of(cas, ledger);
            // A keyset that awaits its first certificate has nothing that a member could trust.
            if keyset.has_ca() {
                settled.insert(name.clone(), pin);
            } else {
                settled.remove(name);
            }
        }
        settled
    }
}

#[derive(Debug)]
pub(crate) struct Leaf {
    pub(crate) keyset: Name,
    /// The CA that signed it.
    pub(crate) signer: Fingerprint,
    pub(crate) role: Role,
    pub(crate) material: Material,
    pub(crate) inherited: Inherited,
}

impl Leaf {
    pub(crate) fn certificate(&self) -> &Certificate {
        &self.chain()[0]
    }

    pub(crate) fn chain(&self) -> &[Certificate] {
        match &self.material {
            Material::WithKey(identity) => identity.chain(),
            Material::WithoutKey(chain) | Material::Encrypted(chain) => chain,
        }
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        match &self.material {
            Material::WithKey(identity) => Some(identity),
            Material::WithoutKey(_) | Material::Encrypted(_) => None,
        }
    }

    /// Whether the store has its key, be it encrypted.
    pub(crate) fn has_key(&self) -> bool {
        !matches!(self.material, Material::WithoutKey(_))
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        matches!(self.material, Material::Encrypted(_))
    }
}

#[derive(Debug)]
pub(crate) enum Material {
    WithKey(Identity),
    /// A chain, never empty, whose key is with its holder or was not found.
    WithoutKey(Vec<Certificate>),
    /// A chain whose key is in the store, encrypted. Only a run that writes nothing sees this.
    Encrypted(Vec<Certificate>),
}

impl Material {
    pub(crate) fn into_key(self) -> Option<PrivateKey> {
        match self {
            Self::WithKey(identity) => Some(identity.into_private_key()),
            Self::WithoutKey(_) | Self::Encrypted(_) => None,
        }
    }
}

// A time that has surely been reached, whatever the machine's clock says.

/// The most that one run may move the time on. A clock that jumps ahead by years counts for this.
const LONGEST_STEP: Duration = Duration::days(7);

/// How long past its end a certificate is still tracked. It allows for members whose clocks lag,
/// and for four jumps of our own clock with no run under a right one between them.
const GRACE: Duration = Duration::days(30);

/// Decides when an expired certificate may be forgotten.
///
/// Going by `now` alone, one run under a fast clock would forget certificates that are still in
/// use, and nobody could revoke them afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Clock {
    #[serde(with = "rfc3339")]
    reached: OffsetDateTime,
    /// What the clock said when a leaf was last issued or a request signed.
    #[serde(with = "rfc3339")]
    last_read: OffsetDateTime,
}

impl Clock {
    pub(super) fn starting_at(time: OffsetDateTime) -> Self {
        let time = whole_seconds(time);
        Self {
            reached: time,
            last_read: time,
        }
    }

    pub(super) fn advanced_to(self, now: OffsetDateTime) -> Self {
        let now = whole_seconds(now);
        let step = (now - self.last_read).clamp(Duration::ZERO, LONGEST_STEP);
        Self {
            reached: self.reached.saturating_add(step).min(now),
            last_read: now,
        }
    }

    /// Whether no member could still accept a certificate that ends at `not_after`.
    pub(super) fn is_long_past(self, not_after: OffsetDateTime) -> bool {
        self.reached - not_after > GRACE
    }

    /// Whether `now` is so far before the time reached that it must be wrong.
    pub(super) fn is_well_ahead_of(self, now: OffsetDateTime) -> bool {
        self.reached - now > GRACE
    }
}
