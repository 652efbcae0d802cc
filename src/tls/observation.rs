use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use time::OffsetDateTime;

use crate::text::printable;
use crate::value::{Url, parse_time, show_time, whole_seconds};
use crate::x509::{Certificate, DistinguishedName};

/// What a [`Probe`](super::Probe) saw at one URL.
///
/// It can be serialized where the members are reachable, and read back elsewhere as evidence.
/// The fields are `url`, `time`, and then either `failure` or `chain` (PEM), `loadedCas` (each
/// with `subject` to read and `der` in base64 to compare) and `accepted`. Others are ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    url: Url,
    time: OffsetDateTime,
    outcome: Result<Served, ProbeFailure>,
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
        }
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
}

/// Why a probe learnt nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ProbeFailure {
    /// The host name has no address.
    #[error("the name does not resolve; check it, or probe from where it does")]
    Unresolved,
    /// Nothing listens on the port.
    #[error("connection refused; check that the member runs and listens on this address")]
    Refused,
    /// The connection failed in another way, as when there is no route.
    #[error("cannot connect: {}; check the route to the member", printable(.reason))]
    #[non_exhaustive]
    Unreachable {
        /// What the operating system said.
        reason: String,
    },
    /// No answer came in time.
    #[error("timed out; a firewall may be in the way, or the member may be waiting for a quorum")]
    Timeout,
    /// The port speaks HTTP without TLS.
    #[error("the port speaks plain HTTP; etcd uses TLS only on an https:// listen URL")]
    PlainHttp,
    /// The handshake failed before the server had shown its certificate and proved its key.
    #[error("TLS failed: {}; see the member's log", printable(.reason))]
    #[non_exhaustive]
    Tls {
        /// What went wrong.
        reason: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    url: Url,
    time: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<ProbeFailure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    chain: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    loaded_cas: Option<Vec<NameRecord>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    accepted: Option<bool>,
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
            der: STANDARD.encode(name.der()),
        }
    }

    fn read(&self) -> Option<DistinguishedName> {
        DistinguishedName::from_der(&STANDARD.decode(&self.der).ok()?).ok()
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
            url: self.url.clone(),
            time: show_time(self.time),
            failure: self.failure().cloned(),
            chain: self.chain().iter().map(Certificate::to_pem).collect(),
            loaded_cas: self.loaded_cas().map(names),
            accepted: self.accepted(),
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
        Ok(Self::new(record.url, time, outcome))
    }
}
