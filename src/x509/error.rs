//! Why a certificate, a key or a request cannot be used.

use super::container::ContainerError;
use super::go::structure::Defect;
use crate::error::Remedy;
use crate::text::{limits, printable};

/// A certificate, or a name, public key or CRL, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    /// The input holds nothing of the kind wanted.
    #[error("no {kind} found; expected PEM or DER")]
    NotFound {
        /// What was wanted, such as `certificate`.
        kind: &'static str,
    },

    /// A PEM block is cut short or is not base64.
    #[error("the PEM block on line {line} is cut short or damaged; restore it from its source")]
    DamagedPem {
        /// Where the block begins.
        line: usize,
    },

    /// The DER is not what it should be.
    #[error("not a valid {kind}: {reason}; restore it from its source")]
    Malformed {
        /// What was being read, such as `certificate`.
        kind: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// One file holds more certificates than the limit.
    #[error(
        "over the limit of {} certificates in one file; split it",
        limits::CERTIFICATES
    )]
    TooMany,

    /// The certificates are in a container that could not be opened.
    #[error("{0}")]
    Container(#[from] ContainerError),
}

impl CertificateError {
    pub(super) fn malformed(kind: &'static str, defect: &Defect) -> Self {
        let reason = defect.to_string();
        Self::Malformed { kind, reason }
    }
}

/// A private key could not be read, made or used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The input holds no key.
    #[error("no private key found; expected a PEM block such as PRIVATE KEY, or DER")]
    NotFound,
    /// The key is damaged.
    #[error("the private key is not valid PKCS#1, SEC1 or PKCS#8; restore it from its source")]
    Malformed,
    /// The key is of a kind that etcd cannot use.
    #[error("the private key is not RSA, Ed25519 or ECDSA on a NIST curve; make a new one")]
    UnsupportedAlgorithm,
    /// An ECDSA key spells out its curve's parameters, which Go refuses.
    #[error("the key does not name its curve; convert it with `openssl ec -param_enc named_curve`")]
    ExplicitCurve,
    /// The key is encrypted and no passphrase was given.
    #[error("the private key is encrypted; give its passphrase")]
    Encrypted,
    /// The passphrase does not open the key.
    #[error("the passphrase does not open the private key; check it")]
    WrongPassphrase,
    /// The key is encrypted with a cipher that is not supported.
    #[error("the private key's cipher is not supported; decrypt it with `openssl pkey`")]
    UnsupportedCipher,
    /// The key can be held but cannot sign.
    #[error(
        "the key cannot sign: that takes two-prime RSA from 2048 bits, P-256, P-384, P-521 or Ed25519"
    )]
    CannotSign,
    /// The key does not belong to the certificate.
    #[error("the private key does not belong to the certificate")]
    Mismatch,
    /// The cryptographic library failed, which points to a fault in the machine.
    #[error("the cryptographic library failed to make a key or signature")]
    Backend,
    /// The numbers in the key do not fit together.
    #[error("the private key's numbers do not fit together; restore it from its source")]
    Inconsistent,
    /// The key is in OpenSSH's own format.
    #[error("the private key is in OpenSSH's format; convert it with `ssh-keygen -p -m PKCS8`")]
    OpenSsh,
    /// The key's passphrase takes too much work to try, or its keystore cannot be read.
    #[error("{0}")]
    Container(#[source] ContainerError),
    /// A [`Signer`](crate::Signer), or what it comes from, failed for this reason.
    #[error("{}", printable(.0))]
    Signer(String),
    /// The same, for a reason that may pass: its server did not answer, or cannot serve now.
    #[error("{}", printable(.0))]
    SignerUnavailable(String),
    /// A [`Signer`](crate::Signer) returned a signature that does not verify.
    #[error(
        "the signer's signature does not verify, so it was not used; check that it signs with the CA's key and the right algorithm"
    )]
    BadSignature,
}

impl KeyError {
    pub(crate) fn signer(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{NotConnected, TimedOut};
        match error.kind() {
            NotConnected | TimedOut => Self::SignerUnavailable(error.to_string()),
            _ => Self::Signer(error.to_string()),
        }
    }

    /// What the caller can do about it.
    pub fn remedies(&self) -> Vec<Remedy> {
        match self {
            Self::Encrypted => vec![Remedy::Passphrase],
            Self::Container(cause) => cause.remedies(),
            _ => Vec::new(),
        }
    }
}

impl From<ContainerError> for KeyError {
    fn from(error: ContainerError) -> Self {
        match error {
            ContainerError::Encrypted => Self::Encrypted,
            ContainerError::WrongPassphrase => Self::WrongPassphrase,
            ContainerError::UnsupportedCipher => Self::UnsupportedCipher,
            error => Self::Container(error),
        }
    }
}

/// A certificate request could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CsrError {
    /// The input holds no request.
    #[error("no certificate request found; expected a CERTIFICATE REQUEST block, or DER")]
    NotFound,
    /// The request is damaged.
    #[error("this is not a valid PKCS#10 request; make it again")]
    Malformed,
    /// The request does not prove that its sender holds the key.
    #[error("the request is not signed by its own key, or was changed since; make it again")]
    BadSignature,
    /// The request is signed with an algorithm that proves nothing, such as SHA-1.
    #[error("the request is signed with {0}; make it again with SHA-256")]
    SignatureAlgorithm(&'static str),
    /// The request is for a kind of key that etcd cannot use.
    #[error(
        "etcd cannot use the request's key ({0}); make it again for RSA of 2048 to 8192 bits, \
         Ed25519, or ECDSA on P-256, P-384 or P-521"
    )]
    UnusableKey(String),
}
