//! Signatures by keys in memory, and random bytes.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};

use super::material::{Kind, Material};
use crate::x509::curve::Curve;
use crate::x509::error::KeyError;

/// A key in memory, loaded for signing with its one algorithm.
pub(crate) enum KeyPair {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

impl KeyPair {
    pub(super) fn load(key: &Material) -> Option<Self> {
        let ecdsa = |algorithm: &'static signature::EcdsaSigningAlgorithm| {
            EcdsaKeyPair::from_private_key_and_public_key(algorithm, &key.secret, &key.public)
                .map(Self::Ecdsa)
        };
        let pair = match key.kind {
            Kind::Rsa(_) => RsaKeyPair::from_der(&key.secret).map(Self::Rsa),
            Kind::Ec(Curve::P224) => return None,
            Kind::Ec(Curve::P256) => ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING),
            Kind::Ec(Curve::P384) => ecdsa(&signature::ECDSA_P384_SHA384_ASN1_SIGNING),
            Kind::Ec(Curve::P521) => ecdsa(&signature::ECDSA_P521_SHA512_ASN1_SIGNING),
            Kind::Ed25519 => Ed25519KeyPair::from_seed_unchecked(&key.secret).map(Self::Ed25519),
        };
        pair.ok()
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let rng = SystemRandom::new();
        match self {
            Self::Rsa(pair) => {
                let mut bytes = vec![0; pair.public_modulus_len()];
                let signed = pair.sign(&signature::RSA_PKCS1_SHA256, &rng, message, &mut bytes);
                signed.map(|()| bytes)
            }
            Self::Ecdsa(pair) => pair.sign(&rng, message).map(|s| s.as_ref().to_vec()),
            Self::Ed25519(pair) => pair.try_sign(message).map(|s| s.as_ref().to_vec()),
        }
        .map_err(|_| KeyError::Backend)
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], KeyError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| KeyError::Backend)?;
    Ok(bytes)
}

/// A number that no other run will pick, for an id or a token.
pub(crate) fn random_id() -> std::io::Result<u128> {
    let bytes = random().map_err(std::io::Error::other)?;
    Ok(u128::from_be_bytes(bytes))
}
