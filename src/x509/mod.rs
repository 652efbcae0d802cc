//! Keys, certificates, requests and CRLs. The only place that names the crypto and ASN.1 crates.

mod algorithm;
mod read;
mod role;

pub use algorithm::KeyAlgorithm;
pub use read::*;
pub use role::Role;
pub(crate) use role::Usage;
