//! What one look at a port showed.

use std::net::{IpAddr, SocketAddr};

use data_encoding::BASE64;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use time::OffsetDateTime;

use super::error::ProbeFailure;
use crate::value::{Url, parse_time, show_time, whole_seconds};
use crate::x509::{Certificate, DistinguishedName, Usage};

/// What a [`Probe`](super::Probe) saw at one URL.
///
/// It can be serialized where the members are reachable, and read back elsewhere as evidence.
/// The fields are `url`, `time`, and then either `failure` or `chain` (PEM), `loadedCas` (each
/// with `subject` to read and `der` in base64 to compare) and `accepted`. Where they are
/// known, `address`, `memberId`, `members` and `enforcesCrl` follow. Others are ignored.
///
/// ```
/// use etcd_pki::{KeyAlgorithm, Keyset, Observation, Request};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let ca = Keyset::generate("etcd-peers-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let leaf = ca.issue(&Request::peer("a").host("192.0.2.1".parse()?), now)?;
/// let (url, loaded) = ("https://192.0.2.1:2380".parse()?, leaf.certificate().issuer().clone());
/// let seen = Observation::served(url, leaf.chain().to_vec(), [loaded], now);
///
/// let elsewhere: Observation = serde_json::from_str(&serde_json::to_string(&seen)?)?;
/// assert_eq!(elsewhere, seen);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    url: Url,
    time: OffsetDateTime,
    outcome: Result<Served, ProbeFailure>,
    pub(crate) details: Details,
}

/// What a probe learns beside the handshake, where it can.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) member_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) members: Option<Vec<ClusterMember>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) enforces_crl: Option<bool>,
    /// Asked only of a client port that has a CRL to enforce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) serves_grpc: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) refusal: Option<Refused>,
}

/// Why a member refused the probe's identity, as far as the caller can tell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(crate) enum Refused {
    OutOfDate,
    NoClientUsage,
    UnloadedCa {
        issuer: String,
    },
    /// The handshake failed, though a CA with the issuer's name is loaded.
    InHandshake,
    /// The handshake passed, and the certificate is a peer's that lacks the caller's address.
    SourceAddress {
        source: IpAddr,
    },
    AfterHandshake,
}

impl Refused {
    /// Go refuses a chain with an alert. etcd checks its CRL and a peer's address later, and just hangs up.
    pub(super) fn of(
        chain: &[Certificate],
        seen: &Observation,
        had_alert: bool,
        source: Option<IpAddr>,
    ) -> Self {
        let (Some(leaf), Some(last)) = (chain.first(), chain.last()) else {
            return Self::InHandshake;
        };
        let is_loaded = |ca: &DistinguishedName| {
            chain
                .iter()
                .any(|each| each.issuer() == ca || each.subject() == ca)
        };
        let lacks = |source: &IpAddr| {
            leaf.allows(Usage::ServerAuth)
                && !leaf.hosts().is_empty()
                && !leaf.covers(&(*source).into())
        };
        if !(leaf.not_before()..=leaf.not_after()).contains(&seen.time) {
            Self::OutOfDate
        } else if !leaf.allows(Usage::ClientAuth) {
            Self::NoClientUsage
        } else if seen
            .loaded_cas()
            .is_some_and(|cas| !cas.iter().any(is_loaded))
        {
            Self::UnloadedCa {
                issuer: last.issuer().to_string(),
            }
        } else if had_alert {
            Self::InHandshake
        } else if let Some(source) = source.filter(lacks) {
            Self::SourceAddress { source }
        } else {
            Self::AfterHandshake
        }
    }

    /// The cause, to follow "refuses the certificate", and the fix.
    pub(crate) fn cause_and_fix(&self) -> (String, String) {
        let (cause, fix) = match self {
            Self::OutOfDate => ("which is out of date", "renew it"),
            Self::NoClientUsage => ("which lacks clientAuth", "reissue it with that usage"),
            Self::UnloadedCa { issuer } => {
                let fix = "reissue it from a CA that the member trusts; if this CA is the right one, put it in the member's CA file and restart the member";
                let cause = format!("since it has not loaded the CA {issuer}");
                return (cause, fix.to_owned());
            }
            Self::InHandshake => (
                "though it has loaded a CA of the issuer's name: that CA has another key or has expired, or the member allows only other names",
                "compare the member's CA file and allowed names with the certificate, and restart the member if they have changed since its start",
            ),
            Self::SourceAddress { source } => {
                let fix = format!(
                    "reissue it with the IP address {source}; if this is no peer port, look for it in the member's CRL"
                );
                let cause = format!(
                    "since the call comes from {source}, which the certificate does not name"
                );
                return (cause, fix);
            }
            Self::AfterHandshake => (
                "after the handshake, so it is revoked or the member cannot read its CRL",
                "issue a new certificate for a new key, or mend the CRL",
            ),
        };
        (cause.to_owned(), fix.to_owned())
    }
}

/// A member, as the cluster itself lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterMember {
    /// Its name or, for a member that was added and has never started, its id in hex.
    pub name: String,
    /// Where the other members dial it.
    pub peer_urls: Vec<Url>,
    /// Whether it is a learner, which does not vote.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_learner: bool,
}

impl ClusterMember {
    /// A member with the name and the peer URLs that `etcdctl member list` shows.
    pub fn new(name: &str, peer_urls: impl IntoIterator<Item = Url>) -> Self {
        Self {
            name: name.to_owned(),
            peer_urls: peer_urls.into_iter().collect(),
            is_learner: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Served {
    pub(super) chain: Vec<Certificate>,
    pub(super) loaded_cas: Option<Vec<DistinguishedName>>,
    pub(super) accepted: Option<bool>,
}

impl Observation {
    pub(super) fn new(
        url: Url,
        time: OffsetDateTime,
        outcome: Result<Served, ProbeFailure>,
    ) -> Self {
        Self {
            url,
            time: whole_seconds(time),
            outcome,
            details: Details::default(),
        }
    }

    /// An observation that you made without a [`Probe`](super::Probe): the chain that a port
    /// serves, leaf first, and the subjects of the CAs that it names when it asks for a
    /// certificate.
    ///
    /// An empty chain makes it a failure.
    pub fn served(
        url: Url,
        chain: Vec<Certificate>,
        loaded_cas: impl IntoIterator<Item = DistinguishedName>,
        time: OffsetDateTime,
    ) -> Self {
        if chain.is_empty() {
            let reason = "the server sent no certificate".to_owned();
            return Self::failed(url, ProbeFailure::Tls { reason }, time);
        }
        let served = Served {
            chain,
            loaded_cas: Some(loaded_cas.into_iter().collect()),
            accepted: None,
        };
        Self::new(url, time, Ok(served))
    }

    /// A port that you tried without a [`Probe`](super::Probe), and could not reach.
    pub fn failed(url: Url, failure: ProbeFailure, time: OffsetDateTime) -> Self {
        Self::new(url, time, Err(failure))
    }

    /// Adds the cluster's membership, as this member lists it.
    #[must_use]
    pub fn with_members(mut self, members: impl IntoIterator<Item = ClusterMember>) -> Self {
        self.details.members = Some(members.into_iter().collect());
        self
    }

    /// What was dialled.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// When, to the second.
    pub fn time(&self) -> OffsetDateTime {
        self.time
    }

    /// Why nothing was learnt, if so.
    pub fn failure(&self) -> Option<&ProbeFailure> {
        self.outcome.as_ref().err()
    }

    /// The certificates served, leaf first. Empty after a [`failure`](Self::failure), and only then.
    pub fn chain(&self) -> &[Certificate] {
        self.outcome.as_ref().map_or(&[], |served| &served.chain)
    }

    /// The subjects of the CAs that the member has in memory for this port.
    ///
    /// `None` after a failure, or if the member asks for no certificate.
    pub fn loaded_cas(&self) -> Option<&[DistinguishedName]> {
        self.outcome.as_ref().ok()?.loaded_cas.as_deref()
    }

    /// Whether the member answered a request made with the probe's identity.
    ///
    /// `None` after a failure, or if the probe had no identity.
    pub fn accepted(&self) -> Option<bool> {
        self.outcome.as_ref().ok()?.accepted
    }

    /// The address that the URL led to.
    pub fn address(&self) -> Option<SocketAddr> {
        self.details.address
    }

    /// The id, in hex, of the member that answered. Only a client port tells it.
    pub fn member_id(&self) -> Option<&str> {
        self.details.member_id.as_deref()
    }

    /// The cluster's membership. etcd tells it only to a caller with a certificate, so it takes
    /// [`Engine::probe`](crate::Engine::probe), which has the store's keys.
    pub fn members(&self) -> Option<&[ClusterMember]> {
        self.details.members.as_deref()
    }

    /// Whether the member refuses the serial that the store revoked last. That also takes
    /// [`Engine::probe`](crate::Engine::probe), and a keyset that has revoked something.
    pub fn enforces_crl(&self) -> Option<bool> {
        self.details.enforces_crl
    }
}

// The serde form of an observation.

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    url: Url,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<ProbeFailure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    chain: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    loaded_cas: Option<Vec<NameRecord>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    accepted: Option<bool>,
    #[serde(flatten)]
    details: Details,
}

#[derive(Serialize, Deserialize)]
struct NameRecord {
    #[serde(default)]
    subject: String,
    der: String,
}

impl NameRecord {
    fn new(name: &DistinguishedName) -> Self {
        Self {
            subject: name.to_string(),
            der: BASE64.encode(name.der()),
        }
    }

    fn read(&self) -> Option<DistinguishedName> {
        DistinguishedName::from_der(&BASE64.decode(self.der.as_bytes()).ok()?).ok()
    }
}

impl Record {
    fn served(&self) -> Result<Served, &'static str> {
        let chain = self.chain.iter();
        let chain = chain.map(|pem| Certificate::parse(pem.as_bytes()).ok());
        let names = |names: &Vec<NameRecord>| {
            let read: Option<Vec<_>> = names.iter().map(NameRecord::read).collect();
            read.ok_or("`loadedCas` holds a damaged name")
        };
        match chain.collect::<Option<Vec<Certificate>>>() {
            None => Err("`chain` holds a damaged certificate"),
            Some(chain) if chain.is_empty() => Err("it has neither `chain` nor `failure`"),
            Some(chain) => Ok(Served {
                chain,
                loaded_cas: self.loaded_cas.as_ref().map(names).transpose()?,
                accepted: self.accepted,
            }),
        }
    }
}

impl Serialize for Observation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names = |names: &[DistinguishedName]| names.iter().map(NameRecord::new).collect();
        let record = Record {
            url: self.url().clone(),
            time: show_time(self.time()),
            failure: self.failure().cloned(),
            chain: self.chain().iter().map(Certificate::to_pem).collect(),
            loaded_cas: self.loaded_cas().map(names),
            accepted: self.accepted(),
            details: self.details.clone(),
        };
        record.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Observation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut record = Record::deserialize(deserializer)?;
        let time = parse_time(&record.time).map_err(D::Error::custom)?;
        let outcome = match record.failure.take() {
            Some(failure) => Err(failure),
            None => Ok(record.served().map_err(|fault| {
                D::Error::custom(format!("the observation of {}: {fault}", record.url))
            })?),
        };
        let mut observation = Self::new(record.url, time, outcome);
        observation.details = record.details;
        Ok(observation)
    }
}
