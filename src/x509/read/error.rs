use crate::text::limits;

/// A certificate, or a name, public key or CRL, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    /// The input holds nothing of the kind wanted.
    #[error("no {kind} found; expected PEM or DER")]
    NotFound {
        /// What was wanted, such as `certificate`.
        kind: &'static str,
    },

    /// A PEM block is cut short or is not base64.
    #[error("the PEM block on line {line} is cut short or damaged; restore it from its source")]
    DamagedPem {
        /// Where the block begins.
        line: usize,
    },

    /// The DER is not what it should be.
    #[error("not a valid {kind}: {reason}; restore it from its source")]
    Malformed {
        /// What was being read, such as `certificate`.
        kind: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// One file holds more certificates than the limit.
    #[error(
        "over the limit of {} certificates in one file; split it",
        limits::CERTIFICATES
    )]
    TooMany,
}

/// Why Go would refuse to parse something. Reads as a clause about "it".
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub(crate) enum Defect {
    #[error("its {0} is malformed")]
    Field(&'static str),
    #[error("its {0} extension is malformed")]
    Extension(&'static str),
    #[error("its {0} extension is marked critical")]
    Critical(&'static str),
    #[error("it has the extension {0} twice")]
    RepeatedExtension(String),
    #[error("its serial number is negative, which Go refuses since 1.23")]
    NegativeSerial,
    #[error("other data follows it")]
    TrailingData,
    #[error("it names two different signature algorithms")]
    AlgorithmsDiffer,
    #[error("its key does not name P-224, P-256, P-384 or P-521 as its curve")]
    Curve,
    #[error("its key is not an uncompressed point on its curve")]
    Point,
    #[error("it is not version 2")]
    CrlVersion,
}

impl Defect {
    pub(super) fn of(self, kind: &'static str) -> CertificateError {
        let reason = self.to_string();
        CertificateError::Malformed { kind, reason }
    }
}
