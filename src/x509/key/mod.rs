//! Private keys: made, read in any encoding, written, and used to sign.

mod material;
mod parse;
mod private_key;
mod signer;

pub use material::KeyEncoding;
pub use private_key::PrivateKey;
pub(crate) use signer::{random, random_id};
