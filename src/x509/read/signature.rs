//! The signed envelope of certificates and CRLs, and the algorithms that Go accepts on it.

use std::ops::Range;

use aws_lc_rs::digest;

use super::der::{Der, INTEGER, NULL, SEQUENCE, constructed};
use super::public_key::ED25519;
use super::{Defect, PublicKey};

const PKCS1: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01";
const ECDSA: &[u8] = b"\x2a\x86\x48\xce\x3d\x04";
const MGF1: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x08";
const ISO_SHA1_RSA: &[u8] = b"\x2b\x0e\x03\x02\x1d";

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

/// A signature, and where the bytes that it covers lie in the DER.
pub(super) struct Signed {
    covered: Range<usize>,
    pub(super) scheme: Scheme,
    signature: Vec<u8>,
}

/// What [`Signed::open`] finds besides the signature.
pub(super) struct Envelope<'a> {
    pub(super) fields: Der<'a>,
    /// The content of the outer AlgorithmIdentifier, which the fields must repeat.
    pub(super) algorithm: &'a [u8],
    pub(super) has_trailing_data: bool,
}

impl Signed {
    pub(super) fn open(der: &[u8]) -> Result<(Self, Envelope<'_>), Defect> {
        let mut input = Der(der);
        let outer = input
            .element(SEQUENCE)
            .ok_or(Defect::Field("outer structure"))?;
        let mut parts = Der(outer.content);
        let body = parts.element(SEQUENCE).ok_or(Defect::Field("body"))?;
        let algorithm = parts
            .enter(SEQUENCE)
            .ok_or(Defect::Field("signature algorithm"))?;
        let start = outer.whole.len() - outer.content.len();
        let signed = Self {
            covered: start..start + body.whole.len(),
            scheme: Scheme::read(algorithm).ok_or(Defect::Field("signature algorithm"))?,
            signature: parts.bits_as_number().ok_or(Defect::Field("signature"))?,
        };
        let envelope = Envelope {
            fields: Der(body.content),
            algorithm: algorithm.0,
            has_trailing_data: !input.is_empty(),
        };
        Ok((signed, envelope))
    }

    /// `der` is what [`open`](Self::open) was given.
    pub(super) fn check(&self, der: &[u8], key: &PublicKey) -> Result<(), SignatureFault> {
        let message = der
            .get(self.covered.clone())
            .ok_or(SignatureFault::Mismatch)?;
        key.check(self.scheme, message, &self.signature)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scheme {
    RsaPkcs1(Digest),
    RsaPss(Digest),
    Ecdsa(Digest),
    Ed25519,
    /// Go parses the certificate and never accepts the signature.
    Refused(&'static str),
}

impl Scheme {
    /// From a SignatureScheme (RFC 8446, 4.2.3).
    pub(super) fn of_tls(number: u16) -> Option<Self> {
        let hash = |code: u8| match code {
            4 => Some(Digest::Sha256),
            5 => Some(Digest::Sha384),
            6 => Some(Digest::Sha512),
            _ => None,
        };
        match number.to_be_bytes() {
            [8, 7] => Some(Self::Ed25519),
            [8, code] => hash(code).map(Self::RsaPss),
            [code, 1] => hash(code).map(Self::RsaPkcs1),
            [code, 3] => hash(code).map(Self::Ecdsa),
            _ => None,
        }
    }

    /// From the content of an AlgorithmIdentifier.
    pub(super) fn read(identifier: Der<'_>) -> Option<Self> {
        use Digest::{Sha256, Sha384, Sha512};
        let (oid, parameters) = identifier.algorithm()?;
        Some(match (oid.strip_prefix(PKCS1), oid.strip_prefix(ECDSA)) {
            (Some([11]), _) => Self::RsaPkcs1(Sha256),
            (Some([12]), _) => Self::RsaPkcs1(Sha384),
            (Some([13]), _) => Self::RsaPkcs1(Sha512),
            (Some([10]), _) => pss_digest(parameters).map_or(
                Self::Refused("RSA-PSS other than SHA-256, -384 or -512 with a salt of that size"),
                Self::RsaPss,
            ),
            (_, Some([3, 2])) => Self::Ecdsa(Sha256),
            (_, Some([3, 3])) => Self::Ecdsa(Sha384),
            (_, Some([3, 4])) => Self::Ecdsa(Sha512),
            (Some([4]), _) => Self::Refused("MD5"),
            (Some([5]), _) | (_, Some([1])) => Self::Refused("SHA-1"),
            (Some([14]), _) | (_, Some([3, 1])) => Self::Refused("SHA-224"),
            _ if oid == ISO_SHA1_RSA => Self::Refused("SHA-1"),
            _ if oid == ED25519 && parameters.is_empty() => Self::Ed25519,
            _ => Self::Refused("an algorithm other than RSA, ECDSA or Ed25519 with SHA-2"),
        })
    }
}

/// Go takes PSS with one hash throughout and a salt of that hash's length (RFC 4055, 3.1).
fn pss_digest(parameters: &[u8]) -> Option<Digest> {
    let hash_of = |mut input: Der<'_>| {
        let (oid, parameters) = input.enter(SEQUENCE)?.algorithm()?;
        let known = [Digest::Sha256, Digest::Sha384, Digest::Sha512];
        let hash = known.into_iter().find(|hash| hash.oid() == oid);
        hash.filter(|_| parameters.is_empty() || parameters == NULL)
    };
    let mut fields = Der(parameters).enter(SEQUENCE)?;
    let mut field = |number: u8, tag: u8| fields.explicit(constructed(number), tag).map(Der);
    let hash = hash_of(field(0, SEQUENCE)?)?;
    let (mask, mask_hash) = field(1, SEQUENCE)?.enter(SEQUENCE)?.algorithm()?;
    let salt = field(2, INTEGER)?.small_integer(INTEGER)?;
    let trailer = match field(3, INTEGER)? {
        Der([]) => 1,
        mut number => number.small_integer(INTEGER)?,
    };
    let usual = mask == MGF1 && hash_of(Der(mask_hash)) == Some(hash) && trailer == 1;
    (usual && usize::try_from(salt) == Ok(hash.algorithm().output_len())).then_some(hash)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Digest {
    Sha256,
    Sha384,
    Sha512,
}

impl Digest {
    pub(super) fn algorithm(self) -> &'static digest::Algorithm {
        match self {
            Self::Sha256 => &digest::SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        }
    }

    pub(super) fn oid(self) -> &'static [u8; 9] {
        match self {
            Self::Sha256 => b"\x60\x86\x48\x01\x65\x03\x04\x02\x01",
            Self::Sha384 => b"\x60\x86\x48\x01\x65\x03\x04\x02\x02",
            Self::Sha512 => b"\x60\x86\x48\x01\x65\x03\x04\x02\x03",
        }
    }
}
