//! Private keys: made, read in any encoding, written, and used to sign.

mod private_key;
mod public_key;
mod signer;

use aws_lc_rs::agreement::{Algorithm, ECDH_P256, ECDH_P384, ECDH_P521};
use x509_parser::asn1_rs::oid;

use crate::value::one_word_of;

pub use private_key::{KeyEncoding, PrivateKey};
pub use public_key::PublicKey;
pub(crate) use public_key::Signature;
#[cfg(feature = "pkcs11")]
pub(super) use public_key::digest_info;
pub use signer::{KeyProvider, Signer};
pub(crate) use signer::{SigningKey, random, random_id};

/// A kind of key that can be generated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum KeyAlgorithm {
    /// ECDSA on P-256, `ecdsa-p256`.
    #[default]
    EcdsaP256,
    /// ECDSA on P-384, `ecdsa-p384`.
    EcdsaP384,
    /// Ed25519, `ed25519`.
    Ed25519,
    /// RSA with 2048 bits, `rsa-2048`.
    #[strum(serialize = "rsa-2048")]
    Rsa2048,
    /// RSA with 3072 bits, `rsa-3072`.
    #[strum(serialize = "rsa-3072")]
    Rsa3072,
    /// RSA with 4096 bits, `rsa-4096`.
    #[strum(serialize = "rsa-4096")]
    Rsa4096,
}

impl KeyAlgorithm {
    /// Every algorithm.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub(crate) fn is_rsa(self) -> bool {
        matches!(self, Self::Rsa2048 | Self::Rsa3072 | Self::Rsa4096)
    }
}

one_word_of!(KeyAlgorithm, "key type");

/// The curves that Go knows, each with its size in bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Curve {
    P224 = 224,
    P256 = 256,
    P384 = 384,
    P521 = 521,
}

impl Curve {
    pub(crate) fn named(oid: &[u8]) -> Option<Self> {
        let all = [Self::P224, Self::P256, Self::P384, Self::P521];
        all.into_iter().find(|curve| curve.oid() == oid)
    }

    pub(crate) fn oid(self) -> &'static [u8] {
        match self {
            Self::P224 => &oid!(raw 1.3.132.0.33),
            Self::P256 => &oid!(raw 1.2.840.10045.3.1.7),
            Self::P384 => &oid!(raw 1.3.132.0.34),
            Self::P521 => &oid!(raw 1.3.132.0.35),
        }
    }

    /// The length of a scalar, and of each coordinate of a point.
    pub(crate) fn bytes(self) -> usize {
        (self as usize).div_ceil(8)
    }

    /// aws-lc-rs turns a bare scalar into a point only through its key agreement types.
    pub(crate) fn arithmetic(self) -> Option<&'static Algorithm> {
        match self {
            Self::P224 => None,
            Self::P256 => Some(&ECDH_P256),
            Self::P384 => Some(&ECDH_P384),
            Self::P521 => Some(&ECDH_P521),
        }
    }
}
