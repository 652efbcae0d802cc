//! Why a configuration cannot be made, or a probe saw nothing.

use serde::{Deserialize, Serialize};

use crate::text::printable;
use crate::x509::{CertificateError, DistinguishedName, PublicKey};

/// An identity, a trust bundle or a CRL cannot be used with rustls.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// rustls cannot sign with the identity's key, although etcd may.
    #[error(
        "rustls cannot sign with this {key} key; use an identity with two-prime RSA from 2048 \
         bits, P-256, P-384, P-521 or Ed25519"
    )]
    #[non_exhaustive]
    UnsupportedKey {
        /// The key's public half.
        key: PublicKey,
    },
    /// rustls cannot read one of the CAs.
    #[error("rustls cannot use the CA {subject}: {}; leave it out of the bundle", printable(.reason))]
    #[non_exhaustive]
    UnsupportedCa {
        /// The CA's subject.
        subject: DistinguishedName,
        /// What rustls says of it.
        reason: String,
    },
    /// The bundle has no CA, so nobody could connect.
    #[error("the trust bundle is empty; give it the CA that signs the other side")]
    NoCa,
    /// A CRL cannot be read.
    #[error("cannot use the CRL: {cause}")]
    #[non_exhaustive]
    Crl {
        /// What is wrong with it.
        #[source]
        cause: CertificateError,
    },
}

/// Why a probe learnt nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ProbeFailure {
    /// The host name has no address.
    #[error("the name does not resolve; check it, or probe from where it does")]
    Unresolved,
    /// Nothing listens on the port.
    #[error("connection refused; check that the member runs and listens on this address")]
    Refused,
    /// The connection failed in another way, as when there is no route.
    #[error("cannot connect: {}; check the route to the member", printable(.reason))]
    #[non_exhaustive]
    Unreachable {
        /// What the operating system said.
        reason: String,
    },
    /// No answer came in time.
    #[error("timed out; a firewall may be in the way, or the member may be waiting for a quorum")]
    Timeout,
    /// The port speaks HTTP without TLS.
    #[error("the port speaks plain HTTP; etcd uses TLS only on an https:// listen URL")]
    PlainHttp,
    /// The handshake failed before the server had shown its certificate and proved its key.
    #[error("TLS failed: {}; see the member's log", printable(.reason))]
    #[non_exhaustive]
    Tls {
        /// What went wrong.
        reason: String,
    },
}
