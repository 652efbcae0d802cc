use std::fmt;
use std::ops::Not;

use serde::{Serialize, Serializer};
use time::OffsetDateTime;
use time::serde::rfc3339;

use crate::keyset::{CaState, Phase};
use crate::notice::Advice;
use crate::value::{LeafId, Name};
use crate::x509::{Fingerprint, Role, Serial};

/// One keyset in a [`Status`](crate::Status).
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeysetStatus {
    pub(crate) name: Name,
    pub(crate) phase: Option<Phase>,
    #[serde(skip_serializing_if = "Not::not")]
    pub(crate) cross_signed: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub(crate) awaits_certificate: bool,
    pub(crate) next: Advice,
    pub(crate) revoked: usize,
    pub(crate) cas: Vec<CaStatus>,
}

impl KeysetStatus {
    /// Its name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Where it stands in a rotation, or `None` until it has a CA.
    pub fn phase(&self) -> Option<Phase> {
        self.phase
    }

    /// Whether it is in a short rotation. Its phase is then [`Phase::Promoted`].
    pub fn is_cross_signed(&self) -> bool {
        self.cross_signed
    }

    /// Whether it has a request for a CA's certificate out.
    pub fn awaits_certificate(&self) -> bool {
        self.awaits_certificate
    }

    /// What to do next. Keysets that need the same step share one piece of advice.
    pub fn next(&self) -> &Advice {
        &self.next
    }

    /// How many serials it has revoked.
    pub fn revoked(&self) -> usize {
        self.revoked
    }

    /// Its CAs, oldest first.
    pub fn cas(&self) -> &[CaStatus] {
        &self.cas
    }
}

/// One CA of a [`KeysetStatus`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CaStatus {
    pub(crate) id: String,
    pub(crate) state: CaState,
    pub(crate) subject: String,
    pub(crate) key: String,
    pub(crate) has_private_key: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) signer: Option<String>,
    pub(crate) sha256: Fingerprint,
    #[serde(with = "rfc3339")]
    pub(crate) not_after: OffsetDateTime,
}

impl CaStatus {
    /// Its generation's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether it signs and is trusted.
    pub fn state(&self) -> CaState {
        self.state
    }

    /// Its subject.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// The type of its key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Where that key is, if not in the store: a token's URI, or `provider` for a program's own.
    pub fn signer(&self) -> Option<&str> {
        self.signer.as_deref()
    }

    /// Whether the store has that key, or knows its [`signer`](Self::signer).
    pub fn has_private_key(&self) -> bool {
        self.has_private_key
    }

    /// The fingerprint of its certificate.
    pub fn sha256(&self) -> Fingerprint {
        self.sha256
    }

    /// When it ends.
    pub fn not_after(&self) -> OffsetDateTime {
        self.not_after
    }
}

/// One leaf of the spec in a [`Status`](crate::Status). What is optional is `None` until it is issued.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeafStatus {
    pub(crate) id: LeafId,
    pub(crate) role: Role,
    pub(crate) keyset: Name,
    pub(crate) state: LeafState,
    pub(crate) key: Option<String>,
    pub(crate) serial: Option<Serial>,
    #[serde(with = "rfc3339::option")]
    pub(crate) not_after: Option<OffsetDateTime>,
    #[serde(with = "rfc3339::option")]
    pub(crate) renew_after: Option<OffsetDateTime>,
}

impl LeafStatus {
    /// Its id.
    pub fn id(&self) -> &LeafId {
        &self.id
    }

    /// What it is for.
    pub fn role(&self) -> Role {
        self.role
    }

    /// The keyset that signs it.
    pub fn keyset(&self) -> &Name {
        &self.keyset
    }

    /// Whether it needs issuing.
    pub fn state(&self) -> LeafState {
        self.state
    }

    /// The type of its key.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The serial of its certificate.
    pub fn serial(&self) -> Option<&Serial> {
        self.serial.as_ref()
    }

    /// When it ends.
    pub fn not_after(&self) -> Option<OffsetDateTime> {
        self.not_after
    }

    /// When it falls due.
    pub fn renew_after(&self) -> Option<OffsetDateTime> {
        self.renew_after
    }
}

/// A certificate that still works and that nothing will renew.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnmanagedLeaf {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<LeafId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) subject: Option<String>,
    pub(crate) keyset: Name,
    pub(crate) serial: Serial,
    #[serde(with = "rfc3339")]
    pub(crate) not_after: OffsetDateTime,
}

impl UnmanagedLeaf {
    /// The id that it had, if it was once in the spec.
    pub fn id(&self) -> Option<&LeafId> {
        self.id.as_ref()
    }

    /// Its subject, if it was signed outside the spec.
    pub fn subject(&self) -> Option<&str> {
        self.subject.as_deref()
    }

    /// The keyset that signed it.
    pub fn keyset(&self) -> &Name {
        &self.keyset
    }

    /// Its serial.
    pub fn serial(&self) -> &Serial {
        &self.serial
    }

    /// When it ends.
    pub fn not_after(&self) -> OffsetDateTime {
        self.not_after
    }

    /// The id or the subject, whichever it has.
    pub(crate) fn holder(&self) -> &str {
        self.id()
            .map(LeafId::as_str)
            .or(self.subject())
            .unwrap_or_default()
    }
}

/// Whether a leaf needs issuing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LeafState {
    /// It needs nothing yet.
    Valid,
    /// Less than a third of its validity is left.
    Due,
    /// It has ended.
    Expired,
    /// It starts in the future, because the clock was ahead when it was made.
    NotYetValid,
    /// It has not been issued.
    Missing,
}

impl fmt::Display for LeafState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Valid => "valid",
            Self::Due => "due",
            Self::Expired => "expired",
            Self::NotYetValid => "not-yet-valid",
            Self::Missing => "missing",
        })
    }
}

impl Serialize for LeafState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
