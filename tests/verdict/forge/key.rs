//! Keys of every kind that Go knows, and some that it refuses.

use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest::{self, digest};
use aws_lc_rs::encoding::{AsBigEndian, AsDer};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self as lc, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use num_bigint::BigUint;

use super::der::{bits, int, null, oid, pem, seq, tlv, unsigned};

/// RSA keys are slow to make, so the tests share these.
pub(crate) static RSA_2048: LazyLock<Key> = LazyLock::new(|| {
    let pair = RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
    let (public, der) = (pair.public_key().as_ref().to_vec(), pair.as_der().unwrap());
    Key::new(
        rsa_algorithm(),
        &public,
        der.as_ref().to_vec(),
        Signer::Rsa(pair),
    )
});
pub(crate) static RSA_1024: LazyLock<Key> = LazyLock::new(|| Key::small_rsa(&[64, 64]));
pub(crate) static RSA_768: LazyLock<Key> = LazyLock::new(|| Key::small_rsa(&[48, 48]));
pub(crate) static RSA_THREE_PRIMES: LazyLock<Key> = LazyLock::new(|| Key::small_rsa(&[48, 48, 48]));

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) spki: Vec<u8>,
    pub(crate) private: Vec<u8>,
    signer: Arc<Signer>,
}

enum Signer {
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
    SmallRsa { n: BigUint, d: BigUint },
}

/// How to sign, where the key leaves a choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scheme {
    Plain(usize),
    Pss(usize),
    /// Says SHA-1, which nobody will check.
    Sha1,
}

impl Key {
    fn new(algorithm: Vec<u8>, public: &[u8], private: Vec<u8>, signer: Signer) -> Self {
        Self {
            spki: seq(&[algorithm, bits(public)]),
            private,
            signer: Arc::new(signer),
        }
    }

    pub(crate) fn p256() -> Self {
        Self::ecdsa(256, false)
    }

    pub(crate) fn ecdsa(size: usize, as_pkcs8: bool) -> Self {
        let (algorithm, curve) = match size {
            256 => (
                &lc::ECDSA_P256_SHA256_ASN1_SIGNING,
                oid("1.2.840.10045.3.1.7"),
            ),
            384 => (&lc::ECDSA_P384_SHA384_ASN1_SIGNING, oid("1.3.132.0.34")),
            _ => (&lc::ECDSA_P521_SHA512_ASN1_SIGNING, oid("1.3.132.0.35")),
        };
        let pair = EcdsaKeyPair::generate(algorithm).unwrap();
        let point = pair.public_key().as_ref().to_vec();
        let scalar = tlv(4, pair.private_key().as_be_bytes().unwrap().as_ref());
        let private = match as_pkcs8 {
            true => pair.to_pkcs8v1().unwrap().as_ref().to_vec(),
            false => seq(&[int(1), scalar, tlv(0xa0, &curve), tlv(0xa1, bits(&point))]),
        };
        Self::new(
            seq(&[oid("1.2.840.10045.2.1"), curve]),
            &point,
            private,
            Signer::Ecdsa(pair),
        )
    }

    pub(crate) fn ed25519() -> Self {
        let pair = Ed25519KeyPair::generate().unwrap();
        let (point, der) = (
            pair.public_key().as_ref().to_vec(),
            pair.to_pkcs8v1().unwrap(),
        );
        Self::new(
            seq(&[oid("1.3.101.112")]),
            &point,
            der.as_ref().to_vec(),
            Signer::Ed25519(pair),
        )
    }

    /// Shows the generator of P-224 as its public key. Its signatures are another key's.
    pub(crate) fn p224() -> Self {
        let point = "04b70e0cbd6bb4bf7f321390b94a03c1d356c21122343280d6115c1d21\
                     bd376388b5f723fb4c22dfe6cd4375a05a07476444d5819985007e34";
        let point = BigUint::parse_bytes(point.as_bytes(), 16)
            .unwrap()
            .to_bytes_be();
        let curve = oid("1.3.132.0.33");
        Self {
            private: seq(&[int(1), tlv(4, [1]), tlv(0xa0, &curve)]),
            spki: seq(&[seq(&[oid("1.2.840.10045.2.1"), curve]), bits(&point)]),
            ..Self::p256()
        }
    }

    /// Shows an RSA key of any size, whose private half nobody has.
    pub(crate) fn rsa_public(bytes: usize) -> Self {
        let public = seq(&[unsigned(&vec![0xff; bytes]), int(65_537)]);
        Self {
            spki: seq(&[rsa_algorithm(), bits(&public)]),
            ..Self::p256()
        }
    }

    /// aws-lc-rs makes no RSA key under 2048 bits. `sizes` has the bytes of each prime.
    fn small_rsa(sizes: &[usize]) -> Self {
        let mut rng = fastrand::Rng::with_seed(sizes.iter().sum::<usize>() as u64);
        let primes: Vec<BigUint> = sizes.iter().map(|size| prime(&mut rng, *size)).collect();
        let n: BigUint = primes.iter().product();
        let order: BigUint = primes.iter().map(|p| p - 1_u8).product();
        let d = BigUint::from(65_537_u32).modinv(&order).unwrap();

        let number = |n: &BigUint| unsigned(&n.to_bytes_be());
        let exponent = |p: &BigUint| number(&(&d % (p - 1_u8)));
        let (p, q) = (&primes[0], &primes[1]);
        let mut fields = vec![
            int(primes.len() as u64 - 2),
            number(&n),
            int(65_537),
            number(&d),
        ];
        fields.extend([
            number(p),
            number(q),
            exponent(p),
            exponent(q),
            number(&q.modinv(p).unwrap()),
        ]);
        if let Some(r) = primes.get(2) {
            fields.push(seq(&[seq(&[
                number(r),
                exponent(r),
                number(&(p * q).modinv(r).unwrap()),
            ])]));
        }
        Self::new(
            rsa_algorithm(),
            &seq(&fields[1..3]),
            seq(&fields),
            Signer::SmallRsa { n, d },
        )
    }

    /// Go goes by the content and not by the label, so one label serves for all encodings.
    pub(crate) fn pem(&self) -> String {
        pem("PRIVATE KEY", &self.private)
    }

    pub(crate) fn id(&self) -> Vec<u8> {
        hash(256, &self.spki)[..20].to_vec()
    }

    /// The AlgorithmIdentifier that goes with [`Key::sign`].
    pub(crate) fn algorithm(&self, scheme: Scheme) -> Vec<u8> {
        match (&*self.signer, scheme) {
            (Signer::Ed25519(_), _) => seq(&[oid("1.3.101.112")]),
            (Signer::Ecdsa(_), Scheme::Sha1) => seq(&[oid("1.2.840.10045.4.1")]),
            (Signer::Ecdsa(pair), _) => seq(&[oid(&format!(
                "1.2.840.10045.4.3.{}",
                ecdsa_hash(pair, scheme) / 128
            ))]),
            (_, Scheme::Sha1) => seq(&[oid("1.2.840.113549.1.1.5"), null()]),
            (_, Scheme::Plain(size)) => seq(&[
                oid(&format!("1.2.840.113549.1.1.{}", 9 + size / 128)),
                null(),
            ]),
            (_, Scheme::Pss(size)) => {
                let mask = seq(&[oid("1.2.840.113549.1.1.8"), hash_id(size)]);
                let fields = [
                    tlv(0xa0, hash_id(size)),
                    tlv(0xa1, mask),
                    tlv(0xa2, int(size as u64 / 8)),
                ];
                seq(&[oid("1.2.840.113549.1.1.10"), seq(&fields)])
            }
        }
    }

    pub(crate) fn sign(&self, scheme: Scheme, message: &[u8]) -> Vec<u8> {
        match &*self.signer {
            Signer::Ed25519(pair) => pair.sign(message).as_ref().to_vec(),
            Signer::Ecdsa(pair) => {
                let algorithm = match (pair.public_key().as_ref().len(), ecdsa_hash(pair, scheme)) {
                    (133, 256) => &lc::ECDSA_P521_SHA256_ASN1_SIGNING,
                    (133, 384) => &lc::ECDSA_P521_SHA384_ASN1_SIGNING,
                    _ => {
                        return pair
                            .sign(&SystemRandom::new(), message)
                            .unwrap()
                            .as_ref()
                            .to_vec();
                    }
                };
                let pair = EcdsaKeyPair::from_pkcs8(algorithm, pair.to_pkcs8v1().unwrap().as_ref());
                pair.unwrap()
                    .sign(&SystemRandom::new(), message)
                    .unwrap()
                    .as_ref()
                    .to_vec()
            }
            Signer::Rsa(pair) => {
                let padding = match scheme {
                    Scheme::Plain(384) => &lc::RSA_PKCS1_SHA384,
                    Scheme::Plain(512) => &lc::RSA_PKCS1_SHA512,
                    Scheme::Pss(256) => &lc::RSA_PSS_SHA256,
                    Scheme::Pss(384) => &lc::RSA_PSS_SHA384,
                    Scheme::Pss(512) => &lc::RSA_PSS_SHA512,
                    _ => &lc::RSA_PKCS1_SHA256,
                };
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(padding, &SystemRandom::new(), message, &mut signature)
                    .unwrap();
                signature
            }
            Signer::SmallRsa { n, d } => {
                let length = n.bits() as usize / 8;
                let padded = BigUint::from_bytes_be(&pad(scheme, message, length));
                let signature = padded.modpow(d, n).to_bytes_be();
                [vec![0; length - signature.len()], signature].concat()
            }
        }
    }
}

/// aws-lc-rs signs with another hash than the curve's own only on P-521.
fn ecdsa_hash(pair: &EcdsaKeyPair, scheme: Scheme) -> usize {
    match (pair.public_key().as_ref().len(), scheme) {
        (65, _) => 256,
        (97, _) => 384,
        (_, Scheme::Plain(size) | Scheme::Pss(size)) => size,
        (_, Scheme::Sha1) => 512,
    }
}

fn rsa_algorithm() -> Vec<u8> {
    seq(&[oid("1.2.840.113549.1.1.1"), null()])
}

fn hash_id(size: usize) -> Vec<u8> {
    seq(&[
        oid(&format!("2.16.840.1.101.3.4.2.{}", size / 128 - 1)),
        null(),
    ])
}

fn hash(size: usize, message: &[u8]) -> Vec<u8> {
    let algorithm = [&digest::SHA256, &digest::SHA384, &digest::SHA512][size / 128 - 2];
    digest(algorithm, message).as_ref().to_vec()
}

/// The padding of RFC 8017, or nonsense where the key is too short for it.
fn pad(scheme: Scheme, message: &[u8], length: usize) -> Vec<u8> {
    match scheme {
        Scheme::Plain(size) => {
            let info = seq(&[hash_id(size), tlv(4, hash(size, message))]);
            [vec![1], vec![0xff; length - info.len() - 3], vec![0], info].concat()
        }
        Scheme::Pss(size) if length >= size / 4 + 2 => {
            let salt = vec![7; size / 8];
            let seed = hash(
                size,
                &[vec![0; 8], hash(size, message), salt.clone()].concat(),
            );
            let mask = (0..8).flat_map(|n| hash(size, &[&seed[..], &[0, 0, 0, n]].concat()));
            let block = [vec![0; length - size / 4 - 2], vec![1], salt].concat();
            let mut masked: Vec<u8> = block.iter().zip(mask).map(|(a, b)| a ^ b).collect();
            masked[0] &= 0x7f;
            [masked, seed, vec![0xbc]].concat()
        }
        _ => vec![2],
    }
}

fn prime(rng: &mut fastrand::Rng, bytes: usize) -> BigUint {
    loop {
        let mut digits: Vec<u8> = (0..bytes).map(|_| rng.u8(..)).collect();
        digits[0] |= 0xe0;
        let n = BigUint::from_bytes_be(&digits) | BigUint::from(1_u8);
        let passes = |base: u8| BigUint::from(base).modpow(&n, &n) == base.into();
        let is_sieved = (3..400_u32)
            .step_by(2)
            .all(|small| &n % small != BigUint::ZERO);
        if is_sieved && (&n - 1_u8) % 65_537_u32 != BigUint::ZERO && passes(2) && passes(3) {
            return n;
        }
    }
}
