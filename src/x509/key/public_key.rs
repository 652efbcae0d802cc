//! Public keys, and checking their signatures.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::digest;
use aws_lc_rs::signature as lc;
use aws_lc_rs::signature::{
    ParsedPublicKey, RsaParameters, UnparsedPublicKey, VerificationAlgorithm,
};
use x509_parser::asn1_rs::{BitString, FromDer, Oid, ToDer};
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry as oids;
use x509_parser::public_key::RSAPublicKey;
use x509_parser::x509::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use super::{Curve, KeyAlgorithm};
use crate::x509::der::{self, Element, INTEGER, NULL, OCTET_STRING, SEQUENCE};
use crate::x509::error::CertificateError;
use crate::x509::go::signatures::{Digest, Scheme};
use crate::x509::go::structure::{Defect, KEY_INFO, POSITIVE, Shape, SignatureFault};
use crate::x509::go::values;
use crate::x509::number::Fingerprint;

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
pub(crate) enum Key {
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
    pub(crate) fn new(der: &[u8], info: &SubjectPublicKeyInfo<'_>) -> Self {
        let bits = values::right_aligned(&info.subject_public_key);
        let key = Key::new(&info.algorithm, bits);
        let key = key.unwrap_or_else(|defect| Key::Malformed(defect, der.to_vec()));
        Self::from_parts(key, der.to_vec())
    }

    pub(crate) fn from_parts(key: Key, der: Vec<u8>) -> Self {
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

    /// The type of a key that takes this one's place: its own, or else the nearest that can be made.
    pub(crate) fn successor_algorithm(&self) -> KeyAlgorithm {
        self.algorithm().unwrap_or(match self.rsa_bits() {
            Some(..=2048) => KeyAlgorithm::Rsa2048,
            Some(2049..=3072) => KeyAlgorithm::Rsa3072,
            Some(_) => KeyAlgorithm::Rsa4096,
            None => KeyAlgorithm::EcdsaP384,
        })
    }

    pub(crate) fn key(&self) -> &Key {
        &self.0.key
    }

    pub(crate) fn rsa_bits(&self) -> Option<u64> {
        match &self.0.key {
            Key::Rsa(key) => Some(key.bits),
            _ => None,
        }
    }

    /// Whether Go can sign and check a TLS handshake with a key of this kind.
    pub(crate) fn suits_tls(&self) -> bool {
        match &self.0.key {
            Key::Rsa(key) => key.is_usable,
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

    pub(crate) fn defect(&self) -> Option<&Defect> {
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

    pub(crate) fn check(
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
            (Key::Rsa(key), _) if !key.is_usable => return Err(SignatureFault::IssuerKey),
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

    pub(crate) fn usual_scheme(&self) -> Scheme {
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
            (Self::Rsa(key), _) => Some((key.parameters(scheme)?, &key.der)),
            _ => None,
        }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match &self.0.key {
            Key::Rsa(key) => format!("rsa-{}", key.bits),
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

// RSA public keys, including the sizes that Go verifies with and aws-lc-rs does not.

/// Beyond this, one signature could take minutes to check.
const MAX_BITS: u64 = 16_384;

/// A survey holds thousands, so the numbers are kept only in their encoding, and clones share that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct RsaKey {
    /// PKCS#1, without whatever followed the numbers in the certificate.
    pub(super) der: Arc<[u8]>,
    bits: u64,
    /// Whether Go will compute with this key at all.
    is_usable: bool,
}

impl RsaKey {
    /// From the content of the two INTEGERs.
    pub(crate) fn new(modulus: &[u8], exponent: &[u8]) -> Self {
        let [n, e] = [modulus, exponent].map(|number| der::encode(INTEGER, &[number]));
        let [modulus, exponent] = [modulus, exponent].map(BigUint::from_bytes_be);
        let are_odd = modulus.bit(0) && exponent.bit(0);
        Self {
            der: der::sequence(&[&n, &e]).into(),
            bits: modulus.bits(),
            is_usable: are_odd && modulus.bits() >= 1024 && (2..32).contains(&exponent.bits()),
        }
    }

    /// The modulus and the exponent.
    fn numbers(&self) -> [BigUint; 2] {
        let mut fields = Element::of(&self.der).children();
        [(); 2].map(|()| BigUint::from_bytes_be(fields.next().map_or(&[], |field| field.content)))
    }

    /// The back end's algorithm, where it has one for a key of this size.
    pub(crate) fn parameters(&self, scheme: Scheme) -> Option<&'static RsaParameters> {
        let parameters = match scheme {
            Scheme::RsaPkcs1(Digest::Sha256) => &lc::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
            Scheme::RsaPkcs1(Digest::Sha384) => &lc::RSA_PKCS1_2048_8192_SHA384,
            Scheme::RsaPkcs1(Digest::Sha512) => &lc::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY,
            Scheme::RsaPss(Digest::Sha256) => &lc::RSA_PSS_2048_8192_SHA256,
            Scheme::RsaPss(Digest::Sha384) => &lc::RSA_PSS_2048_8192_SHA384,
            Scheme::RsaPss(Digest::Sha512) => &lc::RSA_PSS_2048_8192_SHA512,
            _ => return None,
        };
        let sizes = parameters.min_modulus_len().into()..=parameters.max_modulus_len().into();
        sizes.contains(&self.bits).then_some(parameters)
    }

    /// RFC 8017's verification, for the sizes that the back end lacks. Nothing in it is secret.
    pub(crate) fn verify_unusual(
        &self,
        scheme: Scheme,
        message: &[u8],
        signature: &[u8],
    ) -> Result<bool, SignatureFault> {
        if self.bits > MAX_BITS {
            return Err(SignatureFault::CannotCheck);
        }
        let length = self.bits.div_ceil(8) as usize;
        let ([modulus, exponent], number) = (self.numbers(), BigUint::from_bytes_be(signature));
        if signature.len() != length || number >= modulus {
            return Ok(false);
        }

        let encoded = number.modpow(&exponent, &modulus);
        let expected = match scheme {
            Scheme::RsaPkcs1(hash) => pkcs1_encoding(hash, message, length),
            Scheme::RsaPss(hash) => pss_encoding(hash, message, &encoded, self.bits - 1),
            _ => None,
        };
        Ok(expected == Some(encoded))
    }
}

/// The hash of `message` with the name of its algorithm, as in section 9.2.
pub(crate) fn digest_info(hash: Digest, message: &[u8]) -> Vec<u8> {
    let algorithm = der::sequence(&[&der::oid(hash.oid().as_bytes()), NULL]);
    let sum = der::encode(OCTET_STRING, &[digest(hash.algorithm(), message).as_ref()]);
    der::sequence(&[&algorithm, &sum])
}

/// Section 9.2.
fn pkcs1_encoding(hash: Digest, message: &[u8], length: usize) -> Option<BigUint> {
    let info = digest_info(hash, message);
    let padding = vec![0xff; length.checked_sub(info.len() + 3)?];
    let encoded = [&[1][..], &padding, &[0], &info].concat();
    Some(BigUint::from_bytes_be(&encoded))
}

/// Section 9.1.1, with the salt that `found` holds, which must be as long as the hash.
fn pss_encoding(hash: Digest, message: &[u8], found: &BigUint, bits: u64) -> Option<BigUint> {
    let sum = |parts: &[&[u8]]| digest(hash.algorithm(), &parts.concat()).as_ref().to_vec();
    let size = hash.algorithm().output_len();
    let block_length = (bits.div_ceil(8) as usize).checked_sub(size + 1)?;
    let mask = |seed: &[u8]| -> Vec<u8> {
        let stream = (0_u32..).flat_map(|counter| sum(&[seed, &counter.to_be_bytes()]));
        stream.take(block_length).collect()
    };
    let xor = |a: &[u8], b: &[u8]| -> Vec<u8> { a.iter().zip(b).map(|(a, b)| a ^ b).collect() };

    let mut bytes = found.to_bytes_le();
    bytes.resize(block_length + size + 1, 0);
    bytes.reverse();
    let (masked, rest) = bytes.split_at_checked(block_length)?;
    let block = xor(masked, &mask(rest.get(..size)?));
    let zeros = vec![0; block_length.checked_sub(size + 1)?];
    let salt = block.get(zeros.len() + 1..)?;

    let seed = sum(&[&[0; 8], &sum(&[message]), salt]);
    let masked = xor(&[&zeros[..], &[1], salt].concat(), &mask(&seed));
    let whole = BigUint::from_bytes_be(&[&masked[..], &seed, &[0xbc]].concat());
    Some(whole % (BigUint::from(1_u8) << bits))
}

/// The signature of a certificate, CRL or request.
pub(crate) struct Signature {
    pub(crate) scheme: Scheme,
    value: Vec<u8>,
}

impl Signature {
    pub(crate) fn new(algorithm: &AlgorithmIdentifier<'_>, value: &BitString<'_>) -> Self {
        Self {
            scheme: Scheme::of(algorithm),
            value: values::right_aligned(value),
        }
    }

    /// `der` is the whole structure. The signature covers its first field.
    pub(crate) fn check(&self, der: &[u8], key: &PublicKey) -> Result<(), SignatureFault> {
        key.check(self.scheme, Element::of(der).first().whole, &self.value)
    }
}
