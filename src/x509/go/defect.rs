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
    pub(crate) fn first(defects: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        defects.into_iter().flatten().next()
    }
}

/// Why a signature does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SignatureFault {
    /// It was not made by this key over these bytes.
    Mismatch,
    /// Go refuses the algorithm that this names.
    Algorithm(&'static str),
    /// Go refuses the signer's key.
    IssuerKey,
    /// Go could check it, and we cannot.
    CannotCheck,
}
