//! Private keys: made, read in any encoding, written, and used to sign.

mod algorithm;
mod private_key;
mod public_key;
mod signer;

#[cfg(feature = "pkcs11")]
pub(crate) use algorithm::Curve;
pub use algorithm::KeyAlgorithm;
pub use private_key::{KeyEncoding, PrivateKey};
pub use public_key::PublicKey;
pub(crate) use public_key::Signature;
pub use signer::{KeyProvider, Signer};
pub(crate) use signer::{SigningKey, random, random_id};
