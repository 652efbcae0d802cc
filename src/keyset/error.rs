//! Why a keyset cannot be read, or cannot do what was asked.

use time::OffsetDateTime;

use super::rotation::Phase;
use crate::text::{TextError, printable};
use crate::value::{Host, ValueError, show_time};
use crate::x509::{CertificateError, DistinguishedName, KeyError, Role, UriName};

/// A keyset could not be read, or could not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeysetError {
    /// The keyset's name or a time in it is not valid.
    #[error(transparent)]
    Value(#[from] ValueError),

    /// The file is not a keyset in kOps's format.
    #[error(transparent)]
    Text(#[from] TextError),

    /// An entry's `publicMaterial` is not a certificate.
    #[error("line {line}: publicMaterial: {cause}")]
    PublicMaterial {
        /// Where the entry's certificate is.
        line: usize,
        /// What is wrong with it.
        #[source]
        cause: CertificateError,
    },

    /// An entry's `privateMaterial` is not a key.
    #[error("line {line}: privateMaterial: {cause}")]
    PrivateMaterial {
        /// Where the entry's key is.
        line: usize,
        /// What is wrong with it.
        #[source]
        cause: KeyError,
    },

    /// A key could not be made, does not fit its CA, or cannot sign.
    #[error(transparent)]
    Key(#[from] KeyError),

    /// No generation can be the primary.
    #[error(
        "no trusted entry has a numeric id and a certificate, so none can be primary; restore the keyset"
    )]
    NoPrimary,

    /// The CA that should sign has no private key.
    #[error(
        "the CA has no private key here, so it cannot sign; supply its key, or rotate to a new CA"
    )]
    NoKey,

    /// The key of the CA that should sign is encrypted.
    #[error("the CA's key is encrypted; give an age identity that can decrypt it")]
    KeyEncrypted,

    /// The certificate is not one that Go accepts as an issuer.
    #[error(
        "{subject} may not sign: it needs CA:TRUE and, if it has a key usage, keyCertSign; use the CA's certificate"
    )]
    NotACa {
        /// The certificate's subject.
        subject: DistinguishedName,
    },

    /// etcd would refuse the CA's certificate itself.
    #[error("etcd would refuse {subject}: {reason}; use another CA")]
    UnusableCa {
        /// The CA's subject.
        subject: DistinguishedName,
        /// What Go objects to.
        reason: String,
    },

    /// The CA has expired.
    #[error("{subject} expired at {}; renew the CA", show_time(*.not_after))]
    Expired {
        /// The CA's subject.
        subject: DistinguishedName,
        /// Its last valid moment.
        not_after: OffsetDateTime,
    },

    /// The CA is not valid yet.
    #[error("{subject} is not valid until {}; check the clock, and if it is right, renew the CA", show_time(*.not_before))]
    NotYetValid {
        /// The CA's subject.
        subject: DistinguishedName,
        /// Its first valid moment.
        not_before: OffsetDateTime,
    },

    /// The CA's extended key usage rules the role out.
    #[error(
        "the extended key usage of {subject} rules out a {role} leaf; use a CA that allows serverAuth and clientAuth"
    )]
    UsageNotAllowed {
        /// The CA's subject.
        subject: DistinguishedName,
        /// The role asked for.
        role: Role,
    },

    /// The CA's name constraints rule a host out.
    #[error("the name constraints of {subject} rule out {host}; drop that host{}, or give the keyset other `nameConstraints` and rotate",
        if .host.is_loopback() { " with `loopback: false`" } else { "" })]
    HostNotAllowed {
        /// The CA's subject.
        subject: DistinguishedName,
        /// The host asked for.
        host: Host,
    },

    /// A leaf that others dial was asked for without a host.
    #[error("a {role} leaf needs a host, since Go ignores the common name; add one")]
    NoHosts {
        /// The role asked for.
        role: Role,
    },

    /// A part of the subject is empty or has a control character.
    #[error("`{}` cannot be part of a subject; give a name that is not empty and has no control characters", printable(.text))]
    Subject {
        /// The part.
        text: String,
    },

    /// The public key is one that etcd cannot shake hands with.
    #[error("etcd cannot use a {key} key; make the request with P-256 or RSA-2048")]
    UnusableLeafKey {
        /// The key's type.
        key: String,
    },

    /// The leaf would be valid for no time.
    #[error("the validity is zero; give a longer one")]
    ZeroValidity,

    /// The time given cannot be right.
    #[error("cannot issue at {}; check the clock", show_time(*.now))]
    Clock {
        /// The time given.
        now: OffsetDateTime,
    },

    /// The rotation step does not follow from the keyset's phase.
    #[error("the keyset is {phase}; {}", .phase.next_step())]
    WrongPhase {
        /// The phase it is in.
        phase: Phase,
    },

    /// A new CA has the subject of another generation.
    #[error(
        "the keyset already has a CA named {subject} with another key, and no probe could tell the two apart; give the new CA its own subject"
    )]
    Twin {
        /// The shared subject.
        subject: DistinguishedName,
    },

    /// A CA brought for staging is the keyset's primary.
    #[error("{subject} is already the keyset's primary; stage a CA that is new to it")]
    AlreadyHeld {
        /// The CA's subject.
        subject: DistinguishedName,
    },

    /// The CA to be renewed was signed by another, whose key is not here.
    #[error(
        "{subject} was signed by another CA; have that one sign it again, on the same key and subject, and renew with the new certificate"
    )]
    #[non_exhaustive]
    NotSelfSigned {
        /// The CA's subject.
        subject: DistinguishedName,
    },

    /// The certificate brought for a renewal has another key or subject than the primary.
    #[error(
        "the certificate does not have the key and the exact subject of {subject}, so it is another CA; stage it instead"
    )]
    #[non_exhaustive]
    NotARenewal {
        /// The primary's subject.
        subject: DistinguishedName,
    },

    /// The CA's name constraints rule a URI out.
    #[error("the name constraints of {subject} rule out {uri}; drop that URI, or use another CA")]
    #[non_exhaustive]
    UriNotAllowed {
        /// The CA's subject.
        subject: DistinguishedName,
        /// The URI asked for.
        uri: UriName,
    },

    /// A subject's country is not a code of two capital letters.
    #[error("`{}` cannot be a subject's country; give its code of two capitals, such as NL", printable(.text))]
    #[non_exhaustive]
    Country {
        /// What was given.
        text: String,
    },

    /// A new CA would have the key of one that the keyset already has.
    #[error("the signer's key is that of {subject}; a new CA needs a new key")]
    #[non_exhaustive]
    KeyInUse {
        /// The subject of the CA that has it.
        subject: DistinguishedName,
    },

    /// A CA's path length leaves no room for another CA below it.
    #[error("{subject} has pathlen:{length}, which leaves no room for this CA below it")]
    #[non_exhaustive]
    PathLength {
        /// Its subject.
        subject: DistinguishedName,
        /// How many CAs may stand below it.
        length: u64,
    },

    /// An intermediate CA would get a successor that signs itself.
    #[error(
        "the CA is an intermediate of {issuer}, and whoever trusts only that root would refuse the leaves of a self-signed successor; give the keyset `parent: csr` to stay under the root, or `parent: self` to leave it"
    )]
    #[non_exhaustive]
    WouldLeaveRoot {
        /// The subject of the CA above it.
        issuer: DistinguishedName,
    },

    /// The keyset has asked for a CA's certificate, and this step would drop that request.
    #[error(
        "a request for a new CA awaits its certificate; import that first, or withdraw the request by a rollback to steady"
    )]
    RequestPending,
}
