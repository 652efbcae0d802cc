//! Keys, certificates, requests and CRLs. The only place that names the crypto and ASN.1 crates.
//!
//! x509-parser and pem read, and rcgen writes. `go` holds the rules that Go adds to theirs.

mod algorithm;
mod certificate;
pub(crate) mod container;
mod crl;
mod curve;
mod der;
mod error;
mod extensions;
mod go;
mod identity;
mod key;
mod name;
mod number;
pub(crate) mod pem;
mod public_key;
#[cfg(feature = "pkcs11")]
pub(crate) mod raw;
mod request;
mod role;
mod rsa;
mod signature;
mod signer;
mod uri_name;
pub(crate) mod write;

pub use algorithm::KeyAlgorithm;
pub use certificate::Certificate;
pub use container::ContainerError;
pub(crate) use crl::Crl;
pub use error::{CertificateError, CsrError, KeyError};
pub(crate) use extensions::Policies;
pub(crate) use go::{Defect, SignatureFault};
pub(crate) use identity::chain_pem;
pub use identity::{Identity, TrustBundle};
pub use key::{KeyEncoding, PrivateKey};
pub(crate) use key::{random, random_id};
pub use name::DistinguishedName;
pub use number::{Fingerprint, Serial};
pub use public_key::PublicKey;
pub use request::CertificateRequest;
pub use role::Role;
pub(crate) use role::Usage;
pub(crate) use signer::SigningKey;
pub use signer::{KeyProvider, Signer};
pub use uri_name::UriName;
pub use write::{NameConstraint, SubjectPart};
