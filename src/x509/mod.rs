//! Keys, certificates, requests and CRLs. The only place that names the crypto and ASN.1 crates.

mod algorithm;
mod csr;
mod identity;
mod key;
mod read;
mod role;
pub(crate) mod write;

pub use algorithm::KeyAlgorithm;
pub use csr::CsrError;
pub(crate) use identity::chain_pem;
pub use identity::{Identity, TrustBundle};
pub(crate) use key::random;
pub use key::{KeyEncoding, KeyError, PrivateKey};
pub use read::{Certificate, CertificateError, DistinguishedName, Fingerprint, PublicKey, Serial};
pub(crate) use read::{Crl, Defect, KeyDefect, Policies, PublicHalf, SignatureFault, pem};
pub use role::Role;
pub(crate) use role::Usage;
