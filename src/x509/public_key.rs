use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::signature as lc;
use aws_lc_rs::signature::{ParsedPublicKey, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::asn1_rs::{FromDer, Oid, ToDer};
use x509_parser::oid_registry as oids;
use x509_parser::public_key::RSAPublicKey;
use x509_parser::x509::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use super::algorithm::KeyAlgorithm;
use super::curve::Curve;
use super::der::{self, SEQUENCE};
use super::error::CertificateError;
use super::go::scheme::{Digest, Scheme};
use super::go::shape::{KEY_INFO, POSITIVE, Shape};
use super::go::{Defect, SignatureFault, values};
use super::number::Fingerprint;
use super::rsa::RsaKey;

/// A public key of any kind. Cloning is cheap.
///
/// It is shown by its kind, such as `rsa-2048` or `ecdsa-p521`. Two keys are equal when their
/// numbers are, however they were encoded.
///
/// It is safe in a set or a map, as a [`Certificate`](crate::Certificate) is.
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
    Other(Oid<'static>, Vec<u8>),
    /// Holds the whole SubjectPublicKeyInfo, so that two such keys can differ.
    Malformed(Defect, Vec<u8>),
}

impl PublicKey {
    /// Reads a SubjectPublicKeyInfo.
    pub fn from_der(der: &[u8]) -> Result<Self, CertificateError> {
        let malformed = |defect: &Defect| CertificateError::malformed("public key", defect);
        let read = || {
            let trimmed = KEY_INFO.trimmed(der)?;
            let (_, info) = SubjectPublicKeyInfo::from_der(&trimmed).ok()?;
            Some(Self::new(der, &info))
        };
        let key = read().ok_or_else(|| malformed(&Defect::Field("structure")))?;
        match key.defect() {
            Some(defect) => Err(malformed(defect)),
            None => Ok(key),
        }
    }

    /// `info` is what x509-parser read from a trimmed copy of `der`.
    pub(super) fn new(der: &[u8], info: &SubjectPublicKeyInfo<'_>) -> Self {
        let bits = values::right_aligned(&info.subject_public_key);
        let key = Key::new(&info.algorithm, bits);
        let key = key.unwrap_or_else(|defect| Key::Malformed(defect, der.to_vec()));
        Self::from_parts(key, der.to_vec())
    }

    pub(super) fn from_parts(key: Key, der: Vec<u8>) -> Self {
        let loaded = OnceLock::new();
        Self(Arc::new(Inner { der, key, loaded }))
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

    pub(super) fn key(&self) -> &Key {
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
            Key::Other(..) | Key::Malformed(..) => false,
        }
    }

    /// Whether the key is RSA under 2048 bits, or ECDSA on P-224.
    pub fn is_weak(&self) -> bool {
        matches!(self.0.key, Key::Ecdsa(Curve::P224, _))
            || self.rsa_bits().is_some_and(|b| b < 2048)
    }

    pub(super) fn defect(&self) -> Option<&Defect> {
        match &self.0.key {
            Key::Malformed(defect, _) => Some(defect),
            Key::Ecdsa(Curve::P224, _) => None,
            Key::Ecdsa(..) if self.loaded().is_none() => Some(&Defect::Point),
            _ => None,
        }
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
            (Key::Other(..) | Key::Malformed(..), _) => {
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
    /// Applies Go's rules for each kind of key.
    fn new(algorithm: &AlgorithmIdentifier<'_>, bits: Vec<u8>) -> Result<Self, Defect> {
        let (oid, parameters) = (&algorithm.algorithm, algorithm.parameters.as_ref());
        if *oid == oids::OID_KEY_TYPE_EC_PUBLIC_KEY {
            let name = parameters.filter(|value| der::tag_of(value) == Some(der::OID));
            let curve = name.and_then(|name| Curve::named(name.data));
            let curve = curve.ok_or(Defect::Curve)?;
            if bits.first() != Some(&4) || bits.len() != 1 + 2 * curve.bytes() {
                return Err(Defect::Point);
            }
            return Ok(Self::Ecdsa(curve, bits));
        }

        let key = if *oid == oids::OID_PKCS1_RSAENCRYPTION {
            let has_null = parameters.is_some_and(der::is_null);
            has_null.then(|| Self::rsa(&bits)).flatten()
        } else if *oid == oids::OID_SIG_ED25519 {
            (parameters.is_none() && bits.len() == 32).then_some(Self::Ed25519(bits))
        } else if *oid == oids::OID_KEY_TYPE_DSA {
            let group = parameters.and_then(|group| group.to_der_vec_raw().ok());
            let shape = Shape::Fields(SEQUENCE, &[POSITIVE; 3]);
            let is_valid =
                shape.fills(&group.unwrap_or_default()) && POSITIVE.first(&bits).is_some();
            is_valid.then(|| Self::Other(oid.to_owned(), bits))
        } else {
            Some(Self::Other(oid.to_owned(), bits))
        };
        key.ok_or(Defect::Field("public key"))
    }

    fn rsa(bits: &[u8]) -> Option<Self> {
        Shape::Fields(SEQUENCE, &[POSITIVE; 2]).first(bits)?;
        let (_, key) = RSAPublicKey::from_der(bits).ok()?;
        key.try_exponent().ok()?;
        Some(Self::Rsa(RsaKey::new(key.modulus, key.exponent)))
    }

    pub(super) fn usual_scheme(&self) -> Scheme {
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

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match &self.0.key {
            Key::Rsa(key) => format!("rsa-{}", key.bits()),
            Key::Ecdsa(curve, _) => format!("ecdsa-p{}", *curve as u16),
            Key::Ed25519(_) => "ed25519".to_owned(),
            Key::Other(oid, _) if *oid == oids::OID_KEY_TYPE_DSA => "dsa".to_owned(),
            Key::Other(oid, _) if *oid == oids::OID_SIG_ED448 => "ed448".to_owned(),
            Key::Other(oid, _) if *oid == oids::OID_PKCS1_RSASSAPSS => "rsa-pss".to_owned(),
            Key::Other(oid, _) => oid.to_id_string(),
            Key::Malformed(..) => "unsupported".to_owned(),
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
