//! What a keyset has issued, revoked and trusted. These types are part of the store's format, so a
//! new field must be optional.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::serde::rfc3339;

use super::current::State;
use crate::keyset::{Generation, Keyset, is_same_ca};
use crate::text::yaml::is_default;
use crate::value::{Host, LeafId, Name, SignerUri, whole_seconds};
use crate::x509::{Certificate, CertificateRequest, Fingerprint, PublicKey, Serial};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ledger {
    /// Raised by each rotation step and revocation, and copied to `pki.lock`.
    pub(super) revision: u64,
    /// A digest of the CAs and their states when they were last seen.
    #[serde(rename = "standing")]
    pub(super) cas: Option<Fingerprint>,
    /// That digest at each revision that changed it, to tell a store that has gone another way.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) history: BTreeMap<u64, Fingerprint>,
    /// When it last changed.
    #[serde(with = "rfc3339::option")]
    pub(super) stepped_at: Option<OffsetDateTime>,
    /// What the outputs were last made from, recorded only once they are all written.
    pub(super) deployed: Option<Deployed>,
    /// Every CA that was ever distrusted, though it may be trusted again now.
    pub(super) retired: BTreeSet<Fingerprint>,
    /// The `alsoTrust` CAs in the trust bundle.
    #[serde(default, with = "certificates", skip_serializing_if = "Vec::is_empty")]
    pub(super) anchors: Vec<Certificate>,
    /// The CAs that imported trust files had and the spec does not. They stay until they are dropped.
    #[serde(default, with = "certificates", skip_serializing_if = "Vec::is_empty")]
    pub(crate) unlisted_anchors: Vec<Certificate>,
    /// The CA keys that were seen to sign for something other than etcd, and what showed it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) shared_keys: BTreeMap<Fingerprint, String>,
    /// Whether the rotation under way was begun with new keys for the leaves.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) must_rekey: bool,
    /// Whether the CA that was requested for a cross-signed rotation has yet to be cross-signed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) must_cross_sign: bool,
    /// The number that a program gave the rotation which is under way, or zero.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rotation_begun: u64,
    /// The highest such number whose rotation is over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rotation_done: u64,
    /// Other CAs that members have trusted, and may still have in memory.
    #[serde(default, with = "certificates", skip_serializing_if = "Vec::is_empty")]
    pub(super) former_anchors: Vec<Certificate>,
    /// The CAs above those generations that are intermediates, in no order. No member trusts them.
    #[serde(default, with = "certificates", skip_serializing_if = "Vec::is_empty")]
    pub(super) issuers: Vec<Certificate>,
    /// The CA keys that are not in the store, each with its token, or `None` if a program keeps it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) external_keys: BTreeMap<Fingerprint, Option<SignerUri>>,
    /// The request for a CA's certificate that awaits its answer.
    #[serde(default, with = "request", skip_serializing_if = "Option::is_none")]
    pub(super) request: Option<CertificateRequest>,
    /// Generations as their predecessors signed them, in short rotations.
    #[serde(default, with = "certificates", skip_serializing_if = "Vec::is_empty")]
    pub(super) cross_certificates: Vec<Certificate>,
    /// The primary of a rotation run that has retired the old CA, and has yet to see every member restarted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unfinished_run: Option<Fingerprint>,
    /// The primary under which every leaf was last given a new key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rekeyed_under: Option<Fingerprint>,
    /// Each is forgotten once the [`Clock`](super::Clock) says that it has long expired.
    pub(super) issued: Vec<Issued>,
    /// Never forgotten, since `pki.lock` lists them. Only a revocation adds to it.
    pub(super) revoked: BTreeMap<Serial, Revoked>,
    pub(super) revoked_keys: BTreeSet<Fingerprint>,
    pub(super) crl: Option<StoredCrl>,
    /// How many serials this run has added to `revoked`.
    #[serde(skip)]
    pub(super) newly_revoked: u64,
}

impl Ledger {
    pub(crate) fn end_numbered_rotation(&mut self) {
        self.rotation_done = self
            .rotation_done
            .max(std::mem::take(&mut self.rotation_begun));
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn stepped_at(&self) -> Option<OffsetDateTime> {
        self.stepped_at
    }

    /// The CAs from outside the keyset that its members trust, or once did.
    pub(crate) fn anchors_ever(&self) -> impl Iterator<Item = &Certificate> {
        self.anchors.iter().chain(&self.former_anchors)
    }

    /// Every CA outside the keyset that an output has had: in a bundle, or above a leaf.
    pub(crate) fn other_cas(&self) -> impl Iterator<Item = &Certificate> {
        self.anchors_ever()
            .chain(&self.issuers)
            .chain(&self.cross_certificates)
    }

    pub(crate) fn remember_anchor(&mut self, ca: &Certificate) {
        if !self.former_anchors.contains(ca) {
            self.former_anchors.push(ca.clone());
        }
    }

    /// Sets the `alsoTrust` CAs, and remembers those that leave.
    pub(crate) fn set_anchors(&mut self, listed: &[Certificate]) {
        self.unlisted_anchors.retain(|ca| !listed.contains(ca));
        let anchors = [listed, &self.unlisted_anchors].concat();
        for old in std::mem::replace(&mut self.anchors, anchors) {
            if !self.anchors.contains(&old) {
                self.remember_anchor(&old);
            }
        }
    }

    /// Whether every leaf got a new key when `primary` began to sign.
    pub(crate) fn was_rekeyed_under(&self, primary: &Certificate) -> bool {
        self.rekeyed_under == Some(primary.fingerprint())
    }

    /// Notes that every leaf gets a new key under `primary`. Returns false if that is done already.
    pub(crate) fn start_rekeying(&mut self, primary: &Certificate) -> bool {
        self.rekeyed_under.replace(primary.fingerprint()) != Some(primary.fingerprint())
    }

    pub(crate) fn issued(&self) -> &[Issued] {
        &self.issued
    }

    /// The certificates that have neither ended nor been revoked.
    pub(crate) fn still_valid(&self, now: OffsetDateTime) -> impl Iterator<Item = &Issued> {
        let is_valid =
            move |issued: &&Issued| now <= issued.not_after && !self.has_revoked(&issued.serial);
        self.issued.iter().filter(is_valid)
    }

    /// Remembers a certificate, so that it can be revoked. `leaf` is `None` outside the spec.
    pub(crate) fn record(&mut self, leaf: Option<LeafId>, certificate: &Certificate) {
        self.issued.push(Issued {
            serial: certificate.serial().clone(),
            subject: leaf.is_none().then(|| certificate.subject().to_string()),
            leaf,
            key: certificate.public_key().fingerprint(),
            not_after: certificate.not_after(),
        });
    }

    pub(crate) fn has_revoked(&self, serial: &Serial) -> bool {
        self.revoked.contains_key(serial)
    }

    pub(crate) fn revoked_count(&self) -> usize {
        self.revoked.len()
    }

    /// Lists serials, and their keys if we know those. Returns the serials that are new to the list.
    pub(crate) fn revoke_serials<'a>(
        &mut self,
        serials: impl IntoIterator<Item = &'a Serial>,
        now: OffsetDateTime,
    ) -> Vec<Serial> {
        let serials = Vec::from_iter(serials);
        let named: HashSet<_> = serials.iter().copied().collect();
        let issued = self
            .issued
            .iter()
            .filter(|each| named.contains(&each.serial));
        self.revoked_keys.extend(issued.map(|each| each.key));

        let revoked = Revoked {
            at: whole_seconds(now),
            not_after: None,
        };
        let new = serials
            .into_iter()
            .filter(|serial| self.list(serial, revoked));
        new.cloned().collect()
    }

    /// Lists every certificate of these keys, whatever the clock says of its end. Returns the
    /// serials that are new to the list.
    pub(crate) fn revoke_keys(
        &mut self,
        keys: &HashSet<Fingerprint>,
        now: OffsetDateTime,
    ) -> Vec<Serial> {
        let of_keys = self.issued.iter().filter(|each| keys.contains(&each.key));
        let mut serials = Vec::new();
        for issued in Vec::from_iter(of_keys.cloned()) {
            self.revoked_keys.insert(issued.key);
            let revoked = Revoked {
                at: whole_seconds(now),
                not_after: Some(issued.not_after),
            };
            if self.list(&issued.serial, revoked) {
                serials.push(issued.serial);
            }
        }
        serials
    }

    /// Keeps a key from being certified again.
    pub(crate) fn ban_key(&mut self, key: Fingerprint) {
        self.revoked_keys.insert(key);
    }

    pub(super) fn list(&mut self, serial: &Serial, revoked: Revoked) -> bool {
        let is_new = !self.has_revoked(serial);
        if is_new {
            self.revoked.insert(serial.clone(), revoked);
            self.newly_revoked += 1;
        }
        is_new
    }

    pub(crate) fn crl(&self) -> Option<&StoredCrl> {
        self.crl.as_ref()
    }

    pub(crate) fn discard_crl(&mut self) {
        self.crl = None;
    }

    pub(crate) fn next_crl_number(&self) -> u64 {
        self.crl.as_ref().map_or(1, |crl| crl.number + 1)
    }

    /// Keeps a CRL that lists everything revoked so far.
    pub(crate) fn set_crl(&mut self, der: Vec<u8>, signer: &Certificate, now: OffsetDateTime) {
        self.crl = Some(StoredCrl {
            number: self.next_crl_number(),
            signer: signer.fingerprint(),
            revoked: self.revoked.len(),
            signed_at: Some(whole_seconds(now)),
            der,
        });
    }
}

/// The CAs behind a keyset's outputs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Deployed {
    pub(super) primary: Option<Fingerprint>,
    pub(super) trusted: BTreeSet<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Issued {
    pub(crate) serial: Serial,
    /// None for a request that was signed outside the spec.
    pub(crate) leaf: Option<LeafId>,
    /// Only where there is no leaf id to know it by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) subject: Option<String>,
    pub(crate) key: Fingerprint,
    #[serde(with = "rfc3339")]
    pub(crate) not_after: OffsetDateTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Revoked {
    #[serde(with = "rfc3339")]
    pub(super) at: OffsetDateTime,
    /// Unknown for a serial that this store did not issue.
    #[serde(with = "rfc3339::option")]
    pub(super) not_after: Option<OffsetDateTime>,
}

/// The CRL is kept, since signing it anew would change every member's files on every run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredCrl {
    number: u64,
    pub(crate) signer: Fingerprint,
    /// How many serials the ledger had revoked when this was signed.
    pub(crate) revoked: usize,
    #[serde(
        default,
        with = "rfc3339::option",
        skip_serializing_if = "Option::is_none"
    )]
    signed_at: Option<OffsetDateTime>,
    #[serde(with = "bytes")]
    pub(crate) der: Vec<u8>,
}

impl StoredCrl {
    /// Whether it starts after `now`. It was backdated by an hour, as leaves are.
    pub(crate) fn is_from_after(&self, now: OffsetDateTime) -> bool {
        self.signed_at
            .is_some_and(|at| at - now > time::Duration::HOUR)
    }
}

// What a ledger knows of a keyset's CAs that kOps's format has no place for: keys that are kept
// elsewhere, a request that awaits its answer, and cross-certificates.

impl Ledger {
    /// Notes that a CA's key is on `token` or, with `None`, with a program's own provider.
    pub(crate) fn add_external_key(&mut self, key: &PublicKey, token: Option<SignerUri>) {
        self.external_keys.insert(key.fingerprint(), token);
    }

    /// What was noted for this key, if it is kept elsewhere.
    pub(crate) fn external_key(&self, key: &PublicKey) -> Option<&Option<SignerUri>> {
        self.external_keys.get(&key.fingerprint())
    }

    pub(crate) fn has_key_at(&self, token: &Option<SignerUri>) -> bool {
        self.external_keys.values().any(|other| other == token)
    }

    pub(crate) fn request(&self) -> Option<&CertificateRequest> {
        self.request.as_ref()
    }

    pub(crate) fn set_request(&mut self, request: Option<CertificateRequest>) {
        self.request = request;
    }

    pub(crate) fn has_unfinished_run(&self, primary: &Certificate) -> bool {
        self.unfinished_run == Some(primary.fingerprint())
    }

    pub(crate) fn set_unfinished_run(&mut self, primary: Option<&Certificate>) {
        self.unfinished_run = primary.map(Certificate::fingerprint);
    }
}

impl State {
    /// Has the leaves of the CA that `cross` is for carry it.
    pub(crate) fn add_cross_certificate(&mut self, keyset: &Name, cross: Certificate) {
        self.ledger_mut(keyset).cross_certificates.push(cross);
        self.attach_cross_certificates(keyset);
    }

    /// Forgets the cross-certificate of a CA that a rollback has stopped from signing.
    pub(crate) fn remove_cross_certificate(&mut self, keyset: &Name, ca: &Certificate) {
        let all = &mut self.ledger_mut(keyset).cross_certificates;
        all.retain(|cross| !is_same_ca(cross, ca));
        self.attach_cross_certificates(keyset);
    }

    /// Whether the name constraints of the keyset's trusted CAs, and of those above, allow `host`.
    pub(crate) fn permits(&self, keyset: &Name, host: &Host) -> bool {
        let generations = self
            .keyset(keyset)
            .into_iter()
            .flat_map(Keyset::generations);
        let trusted = generations
            .filter(|each| each.is_trusted())
            .filter_map(Generation::certificate);
        trusted
            .chain(&self.ledger(keyset).issuers)
            .all(|ca| ca.permits(host))
    }

    /// What a leaf of `ca` sends after it, for whoever trusts only the root.
    pub(crate) fn intermediates_above(&self, keyset: &Name, ca: &Certificate) -> Vec<Certificate> {
        let mut above = self.ledger(keyset).chain_above(ca);
        above.retain(|ca| !ca.is_self_issued());
        above
    }

    pub(crate) fn attach_cross_certificates(&mut self, name: &Name) {
        let all = self.ledger(name).cross_certificates.clone();
        if let Some(keyset) = self.keyset_mut(name) {
            keyset.attach_cross_certificates(&all);
        }
    }
}

// The CAs above a keyset's intermediates.

impl Ledger {
    /// Keeps the CAs above one of the keyset's generations. Returns whether any is new.
    pub(crate) fn add_issuers<'a>(
        &mut self,
        cas: impl IntoIterator<Item = &'a Certificate>,
    ) -> bool {
        let before = self.issuers.len();
        for ca in cas {
            if !self.issuers.contains(ca) {
                self.issuers.push(ca.clone());
            }
        }
        self.issuers.len() > before
    }

    /// The issuer of `ca`, then that one's, and so on up to the root, as far as they are known.
    pub(crate) fn chain_above(&self, ca: &Certificate) -> Vec<Certificate> {
        chain_above(ca, &self.issuers.iter().collect::<Vec<_>>())
    }
}

/// The same, taken from `candidates`. Of two certificates for one CA, the longer lasting is taken.
pub(crate) fn chain_above(ca: &Certificate, candidates: &[&Certificate]) -> Vec<Certificate> {
    let mut chain: Vec<Certificate> = Vec::new();
    let mut below = ca;
    while !below.is_self_issued() {
        let issuers = candidates.iter().filter(|issuer| {
            below.is_signed_by(issuer) && **issuer != ca && !chain.contains(issuer)
        });
        let Some(issuer) = issuers.max_by_key(|issuer| issuer.not_after()) else {
            break;
        };
        chain.push((*issuer).clone());
        below = issuer;
    }
    chain
}

// How bytes and certificates are written in the store's JSON: as DER in base64. A request
// is in PEM.

pub(super) mod bytes {
    use data_encoding::BASE64;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(bytes))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64.decode(text.as_bytes()).map_err(de::Error::custom)
    }
}

pub(super) mod certificates {
    use data_encoding::BASE64;
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::x509::Certificate;

    pub(crate) fn serialize<S: Serializer>(
        certificates: &[Certificate],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(certificates.iter().map(|each| BASE64.encode(each.der())))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Certificate>, D::Error> {
        let read = |text: &String| {
            let der = BASE64.decode(text.as_bytes()).map_err(de::Error::custom)?;
            Certificate::from_der(&der).map_err(de::Error::custom)
        };
        Vec::deserialize(deserializer)?.iter().map(read).collect()
    }
}

pub(super) mod request {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use crate::x509::CertificateRequest;

    pub(crate) fn serialize<S: Serializer>(
        request: &Option<CertificateRequest>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        request
            .as_ref()
            .map(CertificateRequest::to_pem)
            .serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<CertificateRequest>, D::Error> {
        let read =
            |pem: String| CertificateRequest::parse(pem.as_bytes()).map_err(de::Error::custom);
        Option::deserialize(deserializer)?.map(read).transpose()
    }
}
