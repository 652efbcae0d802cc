//! Certificates, public keys, CRLs and PEM, read as Go 1.26 reads them.
//!
//! Whatever Go parses is parsed here. What Go refuses is an error where the fields cannot be
//! found, and otherwise carries a [`Defect`], so that it can still be described.

mod address;
mod certificate;
mod constraints;
mod crl;
mod der;
mod error;
mod extensions;
mod name;
mod number;
pub(crate) mod pem;
mod private_key;
mod public_key;
mod rsa;
mod signature;

pub use certificate::Certificate;
pub(crate) use crl::Crl;
pub use error::CertificateError;
pub(crate) use error::Defect;
pub(crate) use extensions::Policies;
pub use name::DistinguishedName;
pub use number::{Fingerprint, Serial};
pub(crate) use private_key::{KeyDefect, PublicHalf};
pub use public_key::PublicKey;
pub(crate) use signature::SignatureFault;
