//! Keys, certificates, requests and CRLs. The only place that names the crypto and ASN.1 crates.
//!
//! x509-parser and pem read, and rcgen writes. `go` holds the rules that Go adds to theirs.

mod certificate;
pub(crate) mod container;
mod crl;
mod der;
mod error;
pub(crate) mod go;
mod identity;
mod key;
mod name;
mod number;
pub(crate) mod pem;
#[cfg(feature = "pkcs11")]
pub(crate) mod raw;
mod request;
pub(crate) mod write;

pub use certificate::Certificate;
pub(crate) use certificate::Policies;
pub use container::ContainerError;
pub(crate) use crl::Crl;
pub use error::{CertificateError, CsrError, KeyError};
pub use identity::{Identity, Role, TrustBundle};
pub(crate) use identity::{Usage, chain_pem};
pub use key::{KeyAlgorithm, KeyEncoding, KeyProvider, PrivateKey, PublicKey, Signer};
pub(crate) use key::{SigningKey, random, random_id};
pub use name::{DistinguishedName, UriName};
pub use number::{Fingerprint, Serial};
pub use request::CertificateRequest;
pub use write::{NameConstraint, SubjectPart};
