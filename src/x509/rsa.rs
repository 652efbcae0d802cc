//! RSA public keys, including the sizes that Go verifies with and aws-lc-rs does not.

use std::sync::Arc;

use aws_lc_rs::digest::digest;
use aws_lc_rs::signature as lc;
use aws_lc_rs::signature::RsaParameters;
use x509_parser::num_bigint::BigUint;

use super::der::{self, Element, INTEGER, NULL, OCTET_STRING};
use super::go::SignatureFault;
use super::go::scheme::{Digest, Scheme};

/// Beyond this, one signature could take minutes to check.
const MAX_BITS: u64 = 16_384;

/// A survey holds thousands, so the numbers are kept only in their encoding, and clones share that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RsaKey {
    /// PKCS#1, without whatever followed the numbers in the certificate.
    der: Arc<[u8]>,
    bits: u64,
    is_usable: bool,
}

impl RsaKey {
    /// From the content of the two INTEGERs.
    pub(super) fn new(modulus: &[u8], exponent: &[u8]) -> Self {
        let [n, e] = [modulus, exponent].map(|number| der::encode(INTEGER, &[number]));
        let [modulus, exponent] = [modulus, exponent].map(BigUint::from_bytes_be);
        let are_odd = modulus.bit(0) && exponent.bit(0);
        Self {
            der: der::sequence(&[&n, &e]).into(),
            bits: modulus.bits(),
            is_usable: are_odd && modulus.bits() >= 1024 && (2..32).contains(&exponent.bits()),
        }
    }

    pub(super) fn der(&self) -> &[u8] {
        &self.der
    }

    pub(super) fn bits(&self) -> u64 {
        self.bits
    }

    /// Whether Go will compute with this key at all.
    pub(super) fn is_usable(&self) -> bool {
        self.is_usable
    }

    /// The modulus and the exponent.
    fn numbers(&self) -> [BigUint; 2] {
        let mut fields = Element::of(&self.der).children();
        [(); 2].map(|()| BigUint::from_bytes_be(fields.next().map_or(&[], |field| field.content)))
    }

    /// The back end's algorithm, where it has one for a key of this size.
    pub(super) fn parameters(&self, scheme: Scheme) -> Option<&'static RsaParameters> {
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
        sizes.contains(&self.bits()).then_some(parameters)
    }

    /// RFC 8017's verification, for the sizes that the back end lacks. Nothing in it is secret.
    pub(super) fn verify_unusual(
        &self,
        scheme: Scheme,
        message: &[u8],
        signature: &[u8],
    ) -> Result<bool, SignatureFault> {
        if self.bits() > MAX_BITS {
            return Err(SignatureFault::CannotCheck);
        }
        let length = self.bits().div_ceil(8) as usize;
        let ([modulus, exponent], number) = (self.numbers(), BigUint::from_bytes_be(signature));
        if signature.len() != length || number >= modulus {
            return Ok(false);
        }

        let encoded = number.modpow(&exponent, &modulus);
        let expected = match scheme {
            Scheme::RsaPkcs1(hash) => pkcs1_encoding(hash, message, length),
            Scheme::RsaPss(hash) => pss_encoding(hash, message, &encoded, self.bits() - 1),
            _ => None,
        };
        Ok(expected == Some(encoded))
    }
}

/// Section 9.2.
fn pkcs1_encoding(hash: Digest, message: &[u8], length: usize) -> Option<BigUint> {
    let algorithm = der::sequence(&[&der::oid(hash.oid().as_bytes()), NULL]);
    let sum = der::encode(OCTET_STRING, &[digest(hash.algorithm(), message).as_ref()]);
    let info = der::sequence(&[&algorithm, &sum]);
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
