//! The signature algorithms and RSA keys that Go accepts.

use Digest::{Sha256, Sha384, Sha512};
use aws_lc_rs::digest;
use x509_parser::asn1_rs::{Any, ToDer, oid};
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry as oids;
use x509_parser::oid_registry::Oid;
use x509_parser::signature_algorithm::RsaSsaPssParams;
use x509_parser::x509::AlgorithmIdentifier;

use super::structure::Shape::Fields;
use super::structure::{ALGORITHM, INT64, Shape};
use super::values::is_positive;
use crate::x509::der::{self, SEQUENCE, constructed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    RsaPkcs1(Digest),
    RsaPss(Digest),
    Ecdsa(Digest),
    Ed25519,
    /// Go parses the certificate and never accepts the signature.
    Refused(&'static str),
}

static SCHEMES: &[(Oid<'static>, Scheme)] = &[
    (oids::OID_SIG_ECDSA_WITH_SHA256, Scheme::Ecdsa(Sha256)),
    (oids::OID_SIG_ECDSA_WITH_SHA384, Scheme::Ecdsa(Sha384)),
    (oids::OID_SIG_ECDSA_WITH_SHA512, Scheme::Ecdsa(Sha512)),
    (oids::OID_PKCS1_SHA256WITHRSA, Scheme::RsaPkcs1(Sha256)),
    (oids::OID_PKCS1_SHA384WITHRSA, Scheme::RsaPkcs1(Sha384)),
    (oids::OID_PKCS1_SHA512WITHRSA, Scheme::RsaPkcs1(Sha512)),
    (oids::OID_PKCS1_MD5WITHRSAENC, Scheme::Refused("MD5")),
    (oids::OID_PKCS1_SHA1WITHRSA, Scheme::Refused("SHA-1")),
    (oids::OID_SHA1_WITH_RSA, Scheme::Refused("SHA-1")),
    (oid!(1.2.840.10045.4.1), Scheme::Refused("SHA-1")),
    (oids::OID_PKCS1_SHA224WITHRSA, Scheme::Refused("SHA-224")),
    (oids::OID_SIG_ECDSA_WITH_SHA224, Scheme::Refused("SHA-224")),
];

impl Scheme {
    pub(crate) fn of(identifier: &AlgorithmIdentifier<'_>) -> Self {
        let (oid, parameters) = (&identifier.algorithm, identifier.parameters.as_ref());
        match SCHEMES.iter().find(|(known, _)| known == oid) {
            Some((_, scheme)) => *scheme,
            None if *oid == oids::OID_SIG_ED25519 && parameters.is_none() => Self::Ed25519,
            None if *oid == oids::OID_PKCS1_RSASSAPSS => parameters.and_then(pss_digest).map_or(
                Self::Refused("RSA-PSS other than SHA-256, -384 or -512 with a salt of that size"),
                Self::RsaPss,
            ),
            None => Self::Refused("an algorithm other than RSA, ECDSA or Ed25519 with SHA-2"),
        }
    }

    /// From a SignatureScheme (RFC 8446, 4.2.3).
    pub(crate) fn of_tls(number: u16) -> Option<Self> {
        let hash = |code: u8| Digest::ALL.get(usize::from(code.checked_sub(4)?)).copied();
        match number.to_be_bytes() {
            [8, 7] => Some(Self::Ed25519),
            [8, code] => hash(code).map(Self::RsaPss),
            [code, 1] => hash(code).map(Self::RsaPkcs1),
            [code, 3] => hash(code).map(Self::Ecdsa),
            _ => None,
        }
    }
}

/// Go takes PSS with one hash throughout and a salt of that hash's length (RFC 4055, 3.1).
fn pss_digest(parameters: &Any<'_>) -> Option<Digest> {
    const HASH: Shape = Fields(constructed(0), &[ALGORITHM]);
    const MASK: Shape = Fields(constructed(1), &[ALGORITHM]);
    const SALT: Shape = Fields(constructed(2), &[INT64]);
    Fields(SEQUENCE, &[HASH, MASK, SALT]).first(&parameters.to_der_vec().ok()?)?;

    let parameters = RsaSsaPssParams::try_from(parameters).ok()?;
    let hash = Digest::of(parameters.hash_algorithm()?)?;
    let mask = parameters.mask_gen_algorithm_raw()?;
    let mask_hash = AlgorithmIdentifier::try_from(mask.parameters.clone()?).ok()?;
    let is_usual = mask.algorithm == oid!(1.2.840.113549.1.1.8)
        && Digest::of(&mask_hash) == Some(hash)
        && parameters.salt_length() as usize == hash.algorithm().output_len()
        && parameters.trailer_field() == 1;
    is_usual.then_some(hash)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Digest {
    Sha256,
    Sha384,
    Sha512,
}

impl Digest {
    const ALL: [Self; 3] = [Sha256, Sha384, Sha512];

    fn of(identifier: &AlgorithmIdentifier<'_>) -> Option<Self> {
        let is_plain = identifier.parameters.as_ref().is_none_or(der::is_null);
        let mut all = Self::ALL.into_iter();
        all.find(|hash| is_plain && hash.oid() == identifier.algorithm)
    }

    pub(crate) fn algorithm(self) -> &'static digest::Algorithm {
        match self {
            Sha256 => &digest::SHA256,
            Sha384 => &digest::SHA384,
            Sha512 => &digest::SHA512,
        }
    }

    pub(crate) fn oid(self) -> Oid<'static> {
        match self {
            Sha256 => oids::OID_NIST_HASH_SHA256,
            Sha384 => oids::OID_NIST_HASH_SHA384,
            Sha512 => oids::OID_NIST_HASH_SHA512,
        }
    }
}

// Go's test that the numbers of an RSA private key fit together.

/// `numbers` are n, e, d, p and q of RFC 8017, section 3.2, then dP, dQ and qInv if given.
pub(crate) fn fit_together(numbers: &[&[u8]], has_more_primes: bool) -> bool {
    let values = Vec::from_iter(numbers.iter().map(|bytes| BigUint::from_bytes_be(bytes)));
    let [n, e, d, p, q, crt_values @ ..] = values.as_slice() else {
        return false;
    };
    let one = BigUint::from(1_u8);
    if !numbers.iter().all(|bytes| is_positive(bytes)) || d >= n || *p <= one || *q <= one {
        return false;
    }
    if has_more_primes {
        // Go then signs with d alone, and checks each signature that it makes.
        let probe = BigUint::from(2_u8);
        return probe.modpow(&(d * e), n) == probe;
    }

    let (dp, dq) = (d % (p - &one), d % (q - &one));
    let inverts = |exponent: &BigUint, prime: &BigUint| exponent * e % (prime - &one) == one;
    let crt_values_fit = match crt_values {
        [given_dp, given_dq, q_inverse] => {
            (given_dp, given_dq) == (&dp, &dq) && q_inverse < p && q_inverse * q % p == one
        }
        // Go works them out itself if any is missing.
        _ => true,
    };
    let half = n.bits() / 2;
    let is_guessable = d.bits() <= half || (p.max(q) - p.min(q)).bits() + 100 <= half;
    p * q == *n && inverts(&dp, p) && inverts(&dq, q) && crt_values_fit && !is_guessable
}
