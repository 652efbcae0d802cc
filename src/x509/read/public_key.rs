use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::signature::{self as lc, ParsedPublicKey, UnparsedPublicKey, VerificationAlgorithm};

use super::der::{Der, INTEGER, NULL, SEQUENCE, show_oid};
use super::rsa::RsaKey;
use super::signature::{Digest, Scheme, SignatureFault};
use super::{CertificateError, Defect, Fingerprint};
use crate::x509::KeyAlgorithm;

pub(super) const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
const DSA: &[u8] = b"\x2a\x86\x48\xce\x38\x04\x01";
pub(super) const ECDSA: &[u8] = b"\x2a\x86\x48\xce\x3d\x02\x01";
pub(super) const ED25519: &[u8] = b"\x2b\x65\x70";

/// A public key of any kind. Cloning is cheap.
///
/// It is shown by its kind, such as `rsa-2048` or `ecdsa-p521`. Two keys are equal when their
/// numbers are, however they were encoded.
#[derive(Clone)]
pub struct PublicKey(Arc<Inner>);

struct Inner {
    der: Vec<u8>,
    key: Key,
    /// The back end's form of the key for its usual scheme, so that a CA's is loaded once.
    loaded: OnceLock<Option<ParsedPublicKey>>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Key {
    Rsa(RsaKey),
    Ecdsa(Curve, Vec<u8>),
    Ed25519(Vec<u8>),
    /// Go parses a certificate with such a key, and can do nothing with the key.
    Other {
        oid: Vec<u8>,
        bits: Vec<u8>,
    },
    Malformed {
        defect: Defect,
        der: Vec<u8>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Curve {
    P224 = 224,
    P256 = 256,
    P384 = 384,
    P521 = 521,
}

impl PublicKey {
    /// Reads a SubjectPublicKeyInfo.
    pub fn from_der(der: &[u8]) -> Result<Self, CertificateError> {
        let mut input = Der(der);
        let key = Self::read(&mut input).filter(|_| input.is_empty());
        let key = key.ok_or_else(|| Defect::Field("structure").of("public key"))?;
        match key.defect() {
            Some(defect) => Err(defect.clone().of("public key")),
            None => Ok(key),
        }
    }

    /// Reads the half of a private key. Its point is on its curve, which saves checking that.
    pub(in crate::x509) fn derived(der: &[u8]) -> Option<Self> {
        Self::read(&mut Der(der)).filter(|key| !matches!(key.0.key, Key::Malformed { .. }))
    }

    pub(super) fn read(input: &mut Der<'_>) -> Option<Self> {
        let info = input.element(SEQUENCE)?;
        let mut fields = Der(info.content);
        let (oid, parameters) = fields.enter(SEQUENCE)?.algorithm()?;
        let key = Key::new(oid, parameters, fields.bits_as_number()?);
        let der = info.whole.to_vec();
        Some(Self(Arc::new(Inner {
            key: key.unwrap_or_else(|defect| Key::Malformed {
                defect,
                der: der.clone(),
            }),
            der,
            loaded: OnceLock::new(),
        })))
    }

    /// The SubjectPublicKeyInfo.
    pub fn der(&self) -> &[u8] {
        &self.0.der
    }

    /// The algorithm, if it is one that keys can be generated for.
    pub fn algorithm(&self) -> Option<KeyAlgorithm> {
        match (&self.0.key, self.rsa_bits()) {
            (Key::Ecdsa(Curve::P256, _), _) => Some(KeyAlgorithm::EcdsaP256),
            (Key::Ecdsa(Curve::P384, _), _) => Some(KeyAlgorithm::EcdsaP384),
            (Key::Ed25519(_), _) => Some(KeyAlgorithm::Ed25519),
            (_, Some(2048)) => Some(KeyAlgorithm::Rsa2048),
            (_, Some(3072)) => Some(KeyAlgorithm::Rsa3072),
            (_, Some(4096)) => Some(KeyAlgorithm::Rsa4096),
            _ => None,
        }
    }

    /// The hash of the SubjectPublicKeyInfo.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.der())
    }

    pub(super) fn numbers(&self) -> &Key {
        &self.0.key
    }

    pub(crate) fn rsa_bits(&self) -> Option<u64> {
        match &self.0.key {
            Key::Rsa(key) => Some(key.bits()),
            _ => None,
        }
    }

    /// Whether Go can sign and check a TLS handshake with a key of this kind.
    pub(crate) fn suits_tls(&self) -> bool {
        match &self.0.key {
            Key::Rsa(key) => key.is_usable(),
            Key::Ecdsa(curve, _) => *curve != Curve::P224,
            Key::Ed25519(_) => true,
            Key::Other { .. } | Key::Malformed { .. } => false,
        }
    }

    /// Whether the key is under 2048 bits of RSA, or the like.
    pub(crate) fn is_weak(&self) -> bool {
        matches!(self.0.key, Key::Ecdsa(Curve::P224, _))
            || self.rsa_bits().is_some_and(|b| b < 2048)
    }

    pub(super) fn defect(&self) -> Option<&Defect> {
        match &self.0.key {
            Key::Malformed { defect, .. } => Some(defect),
            Key::Ecdsa(Curve::P224, _) => None,
            Key::Ecdsa(..) if self.loaded().is_none() => Some(&Defect::Point),
            _ => None,
        }
    }

    /// Whether Go would take the signature. `algorithm` is a whole AlgorithmIdentifier.
    pub(crate) fn verifies(&self, algorithm: &[u8], message: &[u8], signature: &[u8]) -> bool {
        let scheme = Der(algorithm).enter(SEQUENCE).and_then(Scheme::read);
        scheme.is_some_and(|scheme| self.check(scheme, message, signature).is_ok())
    }

    /// Whether Go would take a handshake's signature. `scheme` is TLS's number for the algorithm.
    pub(crate) fn verifies_tls(&self, scheme: u16, message: &[u8], signature: &[u8]) -> bool {
        Scheme::of_tls(scheme).is_some_and(|scheme| self.check(scheme, message, signature).is_ok())
    }

    pub(super) fn check(
        &self,
        scheme: Scheme,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), SignatureFault> {
        let valid = match (&self.0.key, scheme) {
            (_, Scheme::Refused(name)) => return Err(SignatureFault::Algorithm(name)),
            (Key::Ecdsa(Curve::P224, _), Scheme::Ecdsa(_)) => {
                return Err(SignatureFault::CannotCheck);
            }
            (Key::Other { .. } | Key::Malformed { .. }, _) => {
                return Err(SignatureFault::IssuerKey);
            }
            (Key::Rsa(key), _) if !key.is_usable() => return Err(SignatureFault::IssuerKey),
            (key, _) => match (key.verifier(scheme), key) {
                (Some(_), _) if scheme == key.usual_scheme() => self
                    .loaded()
                    .is_some_and(|key| key.verify_sig(message, signature).is_ok()),
                (Some((algorithm, bytes)), _) => {
                    let key = UnparsedPublicKey::new(algorithm, bytes);
                    key.verify(message, signature).is_ok()
                }
                (None, Key::Rsa(key)) => key.verify_unusual(scheme, message, signature)?,
                (None, _) => false,
            },
        };
        valid.then_some(()).ok_or(SignatureFault::Mismatch)
    }

    fn loaded(&self) -> Option<&ParsedPublicKey> {
        let load = || {
            let (algorithm, bytes) = self.0.key.verifier(self.0.key.usual_scheme())?;
            ParsedPublicKey::new(algorithm, bytes).ok()
        };
        self.0.loaded.get_or_init(load).as_ref()
    }
}

impl Key {
    fn new(oid: &[u8], parameters: &[u8], bits: Vec<u8>) -> Result<Self, Defect> {
        let other = |bits: Vec<u8>| Self::Other {
            oid: oid.to_vec(),
            bits,
        };
        let key = match oid {
            ECDSA => {
                let curve = Curve::read(parameters).ok_or(Defect::Curve)?;
                let length = 1 + 2 * (curve as usize).div_ceil(8);
                return match bits.first() == Some(&4) && bits.len() == length {
                    true => Ok(Self::Ecdsa(curve, bits)),
                    false => Err(Defect::Point),
                };
            }
            RSA => Self::rsa(&bits).filter(|_| parameters == NULL),
            ED25519 => (parameters.is_empty() && bits.len() == 32).then_some(Self::Ed25519(bits)),
            DSA => check_dsa(parameters, &bits).map(|()| other(bits)),
            _ => Some(other(bits)),
        };
        key.ok_or(Defect::Field("public key"))
    }

    fn rsa(bits: &[u8]) -> Option<Self> {
        let mut fields = Der(bits).enter(SEQUENCE)?;
        let modulus = fields.positive_integer()?;
        let exponent = fields.small_integer(INTEGER).filter(|e| *e > 0)?;
        Some(Self::Rsa(RsaKey::new(modulus, exponent.unsigned_abs())))
    }

    fn usual_scheme(&self) -> Scheme {
        match self {
            Self::Ecdsa(Curve::P384, _) => Scheme::Ecdsa(Digest::Sha384),
            Self::Ecdsa(Curve::P521, _) => Scheme::Ecdsa(Digest::Sha512),
            Self::Ecdsa(..) => Scheme::Ecdsa(Digest::Sha256),
            Self::Ed25519(_) => Scheme::Ed25519,
            _ => Scheme::RsaPkcs1(Digest::Sha256),
        }
    }

    /// The back end's algorithm for this key and scheme, and the key as it wants it.
    fn verifier(&self, scheme: Scheme) -> Option<(&'static dyn VerificationAlgorithm, &[u8])> {
        use Digest::{Sha256, Sha384, Sha512};
        match (self, scheme) {
            (Self::Ed25519(point), Scheme::Ed25519) => Some((&lc::ED25519, point)),
            (Self::Ecdsa(curve, point), Scheme::Ecdsa(digest)) => {
                let algorithm = match (curve, digest) {
                    (Curve::P224, _) => return None,
                    (Curve::P256, Sha256) => &lc::ECDSA_P256_SHA256_ASN1,
                    (Curve::P256, Sha384) => &lc::ECDSA_P256_SHA384_ASN1,
                    (Curve::P256, Sha512) => &lc::ECDSA_P256_SHA512_ASN1,
                    (Curve::P384, Sha256) => &lc::ECDSA_P384_SHA256_ASN1,
                    (Curve::P384, Sha384) => &lc::ECDSA_P384_SHA384_ASN1,
                    (Curve::P384, Sha512) => &lc::ECDSA_P384_SHA512_ASN1,
                    (Curve::P521, Sha256) => &lc::ECDSA_P521_SHA256_ASN1,
                    (Curve::P521, Sha384) => &lc::ECDSA_P521_SHA384_ASN1,
                    (Curve::P521, Sha512) => &lc::ECDSA_P521_SHA512_ASN1,
                };
                Some((algorithm, point))
            }
            (Self::Rsa(key), _) => Some((key.parameters(scheme)?, key.der())),
            _ => None,
        }
    }
}

fn check_dsa(parameters: &[u8], bits: &[u8]) -> Option<()> {
    let mut group = Der(parameters).enter(SEQUENCE)?;
    Der(bits).positive_integer()?;
    (0..3).try_for_each(|_| group.positive_integer().map(drop))
}

impl Curve {
    pub(super) fn read(parameters: &[u8]) -> Option<Self> {
        match Der(parameters).oid()? {
            b"\x2b\x81\x04\x00\x21" => Some(Self::P224),
            b"\x2a\x86\x48\xce\x3d\x03\x01\x07" => Some(Self::P256),
            b"\x2b\x81\x04\x00\x22" => Some(Self::P384),
            b"\x2b\x81\x04\x00\x23" => Some(Self::P521),
            _ => None,
        }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match &self.0.key {
            Key::Rsa(key) => format!("rsa-{}", key.bits()),
            Key::Ecdsa(curve, _) => format!("ecdsa-p{}", *curve as u16),
            Key::Ed25519(_) => "ed25519".to_owned(),
            Key::Other { oid, .. } if oid == DSA => "dsa".to_owned(),
            Key::Other { oid, .. } => show_oid(oid),
            Key::Malformed { .. } => "unsupported".to_owned(),
        })
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self}, {})", self.fingerprint())
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for PublicKey {}

impl Hash for PublicKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}
