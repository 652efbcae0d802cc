//! Whether Go would load a private key, and which certificate it then fits.
//!
//! This is the verdict. Keys that are read to be used are [`PrivateKey`](crate::PrivateKey)s.

use aws_lc_rs::agreement::{self, ECDH_P256, ECDH_P384, ECDH_P521};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use num_bigint::BigUint;
use zeroize::Zeroizing;

use super::PublicKey;
use super::der::{BIT_STRING, Der, INTEGER, OCTET_STRING, OID, SEQUENCE, constructed};
use super::public_key::{Curve, ECDSA, ED25519, Key, RSA};
use super::rsa::RsaKey;

/// No RSA key that TLS takes is longer, and the checks below are quadratic.
const MAX_BYTES: usize = 16 << 10;

/// The public half of a private key that Go loads.
pub(crate) struct PublicHalf(Key);

/// Why Go would not load a private key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyDefect {
    Malformed,
    Encrypted,
    /// An ECDSA key that spells out its curve, or names none.
    UnnamedCurve,
    /// Not RSA, Ed25519 or ECDSA on P-256, P-384 or P-521.
    Algorithm,
    /// An RSA key whose numbers do not belong together.
    Inconsistent,
}

impl PublicHalf {
    /// Reads PKCS#1, PKCS#8 or SEC1, told apart by their second field and never by a label.
    pub(crate) fn read(der: &[u8]) -> Result<Self, KeyDefect> {
        let mut fields = Der(der).enter(SEQUENCE).ok_or(KeyDefect::Malformed)?;
        if fields.next_is(SEQUENCE) {
            let is_sealed = fields.any().is_some() && fields.next_is(OCTET_STRING);
            return Err(if is_sealed {
                KeyDefect::Encrypted
            } else {
                KeyDefect::Malformed
            });
        }

        fields.small_integer(INTEGER).ok_or(KeyDefect::Malformed)?;
        match fields.0.first() {
            Some(&INTEGER) => pkcs1(der),
            Some(&SEQUENCE) => pkcs8(fields),
            _ => sec1(der, &[]),
        }
        .map(Self)
    }

    pub(crate) fn fits(&self, key: &PublicKey) -> bool {
        self.0 == *key.numbers()
    }
}

fn pkcs8(mut fields: Der<'_>) -> Result<Key, KeyDefect> {
    let algorithm = fields.enter(SEQUENCE).and_then(Der::algorithm);
    let parts = algorithm.zip(fields.enter(OCTET_STRING));
    match parts.ok_or(KeyDefect::Malformed)? {
        ((RSA, _), inner) => pkcs1(inner.0),
        ((ECDSA, parameters), inner) => sec1(inner.0, parameters),
        ((ED25519, []), mut inner) => {
            let seed = inner.enter(OCTET_STRING).filter(|seed| seed.0.len() == 32);
            let pair = seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(seed.0).ok());
            let pair = pair.ok_or(KeyDefect::Malformed)?;
            Ok(Key::Ed25519(pair.public_key().as_ref().to_vec()))
        }
        ((ED25519, _), _) => Err(KeyDefect::Malformed),
        _ => Err(KeyDefect::Algorithm),
    }
}

/// `outer` is the parameters of the PKCS#8 around the key, which come first if they name a curve.
fn sec1(der: &[u8], outer: &[u8]) -> Result<Key, KeyDefect> {
    let (scalar, inner) = sec1_fields(der).ok_or(KeyDefect::Malformed)?;
    let name = [outer, inner]
        .into_iter()
        .find(|name| Der(name).oid().is_some());
    let curve = Curve::read(name.ok_or(KeyDefect::UnnamedCurve)?).ok_or(KeyDefect::Algorithm)?;
    let arithmetic = match curve {
        Curve::P224 => return Err(KeyDefect::Algorithm),
        Curve::P256 => &ECDH_P256,
        Curve::P384 => &ECDH_P384,
        Curve::P521 => &ECDH_P521,
    };

    // Leading zeros may be missing or surplus, and the point stored beside the scalar is ignored.
    let mut padded = Zeroizing::new(vec![0; (curve as usize).div_ceil(8)]);
    let mut digits = scalar.iter().rev();
    padded
        .iter_mut()
        .rev()
        .zip(&mut digits)
        .for_each(|(to, from)| *to = *from);
    let key = agreement::PrivateKey::from_private_key(arithmetic, &padded).ok();
    let key = key.filter(|_| digits.all(|byte| *byte == 0));
    let point = key.and_then(|key| key.compute_public_key().ok());
    Ok(Key::Ecdsa(
        curve,
        point.ok_or(KeyDefect::Malformed)?.as_ref().to_vec(),
    ))
}

/// The scalar, and the encoded name of the curve if there is one.
fn sec1_fields(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut fields = Der(der).enter(SEQUENCE)?;
    fields
        .small_integer(INTEGER)
        .filter(|version| *version == 1)?;
    let scalar = fields.enter(OCTET_STRING)?.0;
    let curve = fields.explicit(constructed(0), OID)?;
    if !curve.is_empty() {
        Der(curve).oid()?;
    }
    let point = fields.explicit(constructed(1), BIT_STRING)?;
    if !point.is_empty() {
        Der(point).bits()?;
    }
    Some((scalar, curve))
}

fn pkcs1(der: &[u8]) -> Result<Key, KeyDefect> {
    let numbers = Some(der)
        .filter(|der| der.len() <= MAX_BYTES)
        .and_then(RsaNumbers::read);
    let numbers = numbers.ok_or(KeyDefect::Malformed)?;
    match numbers.belong_together() {
        true => Ok(Key::Rsa(RsaKey::new(&numbers.n.to_bytes_be(), numbers.e))),
        false => Err(KeyDefect::Inconsistent),
    }
}

/// Named as in RFC 8017, 3.2.
struct RsaNumbers {
    n: BigUint,
    e: u64,
    d: BigUint,
    p: BigUint,
    q: BigUint,
    /// dP, dQ and qInv, which Go works out itself if any is missing.
    shortcuts: Vec<BigUint>,
    has_more_primes: bool,
}

impl RsaNumbers {
    fn read(der: &[u8]) -> Option<Self> {
        let number = |fields: &mut Der<'_>| fields.positive_integer().map(BigUint::from_bytes_be);
        let mut input = Der(der);
        let mut fields = input.enter(SEQUENCE).filter(|_| input.is_empty())?;
        fields
            .small_integer(INTEGER)
            .filter(|version| *version <= 1)?;
        let n = number(&mut fields)?;
        let e = fields.small_integer(INTEGER)?.try_into().ok()?;
        let (d, p, q) = (
            number(&mut fields)?,
            number(&mut fields)?,
            number(&mut fields)?,
        );
        let mut shortcuts = Vec::new();
        while shortcuts.len() < 3 && fields.next_is(INTEGER) {
            shortcuts.push(number(&mut fields)?);
        }
        if !fields.is_empty() {
            Der(fields.0).header()?;
        }
        let more = fields.enter_optional(SEQUENCE)?.each(|list| {
            let mut prime = list.enter(SEQUENCE)?;
            prime
                .positive_integer()
                .and(prime.integer(INTEGER))
                .and(prime.integer(INTEGER))
        })?;
        Some(Self {
            n,
            e,
            d,
            p,
            q,
            shortcuts,
            has_more_primes: !more.is_empty(),
        })
    }

    fn belong_together(&self) -> bool {
        let Self { n, e, d, p, q, .. } = self;
        let one = BigUint::from(1_u8);
        if d >= n || *p <= one || *q <= one {
            return false;
        }
        if self.has_more_primes {
            // Go then signs with d alone, and checks each signature that it makes.
            let probe = BigUint::from(2_u8);
            return probe.modpow(&(d * *e), n) == probe;
        }

        let (dp, dq) = (d % (p - &one), d % (q - &one));
        let inverts = |exponent: &BigUint, prime: &BigUint| exponent * *e % (prime - &one) == one;
        let shortcuts_fit = match self.shortcuts.as_slice() {
            [given_dp, given_dq, q_inverse] => {
                (given_dp, given_dq) == (&dp, &dq) && q_inverse < p && q_inverse * q % p == one
            }
            _ => true,
        };
        let half = n.bits() / 2;
        let is_guessable = d.bits() <= half || (p.max(q) - p.min(q)).bits() + 100 <= half;
        p * q == *n && inverts(&dp, p) && inverts(&dq, q) && shortcuts_fit && !is_guessable
    }
}
