//! Keys and signatures as bare numbers, which is how a PKCS#11 token gives them.

use aws_lc_rs::digest::digest;
use x509_parser::num_bigint::{BigInt, Sign};
use x509_parser::oid_registry::{OID_KEY_TYPE_EC_PUBLIC_KEY, OID_PKCS1_RSAENCRYPTION};

use super::der::{self, INTEGER, NULL};
use super::go::signatures::{Digest, Scheme};
use super::go::structure::OCTETS;
use super::key::{Curve, KeyAlgorithm, PublicKey, digest_info};

pub(crate) fn rsa_key(modulus: &[u8], exponent: &[u8]) -> Option<PublicKey> {
    let algorithm = der::sequence(&[&der::oid(OID_PKCS1_RSAENCRYPTION.as_bytes()), NULL]);
    let numbers = der::sequence(&[&integer(modulus), &integer(exponent)]);
    PublicKey::from_der(&der::sequence(&[&algorithm, &der::bit_string(&numbers)])).ok()
}

/// The standard wraps the point in an OCTET STRING, and some tokens leave it bare.
pub(crate) fn ecdsa_key(curve: &[u8], point: &[u8]) -> Option<PublicKey> {
    let algorithm = der::sequence(&[&der::oid(OID_KEY_TYPE_EC_PUBLIC_KEY.as_bytes()), curve]);
    let read =
        |point| PublicKey::from_der(&der::sequence(&[&algorithm, &der::bit_string(point)])).ok();
    let wrapped = OCTETS.first(point).and_then(|string| read(string.content));
    wrapped.or_else(|| read(point))
}

/// The name of the algorithm's curve in DER, if it is ECDSA.
pub(crate) fn curve_of(algorithm: KeyAlgorithm) -> Option<Vec<u8>> {
    match algorithm {
        KeyAlgorithm::EcdsaP256 => Some(der::oid(Curve::P256.oid())),
        KeyAlgorithm::EcdsaP384 => Some(der::oid(Curve::P384.oid())),
        _ => None,
    }
}

/// What a token that does not hash must sign in place of `message`: the bare hash for ECDSA, and
/// for RSA the DigestInfo of RFC 8017, section 9.2.
pub(crate) fn prehashed(key: &PublicKey, message: &[u8]) -> Vec<u8> {
    if let Scheme::Ecdsa(hash) = key.key().usual_scheme() {
        return digest(hash.algorithm(), message).as_ref().to_vec();
    }
    digest_info(Digest::Sha256, message)
}

/// Turns r and s, side by side, into DER.
pub(crate) fn ecdsa_signature(raw: &[u8]) -> Vec<u8> {
    let (r, s) = raw.split_at(raw.len() / 2);
    der::sequence(&[&integer(r), &integer(s)])
}

fn integer(unsigned: &[u8]) -> Vec<u8> {
    let number = BigInt::from_bytes_be(Sign::Plus, unsigned);
    der::encode(INTEGER, &[&number.to_signed_bytes_be()])
}
