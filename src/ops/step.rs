//! One step of a plan, and its reasons.

use std::fmt;
use std::path::PathBuf;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use time::OffsetDateTime;

use crate::keyset::Phase;
use crate::text::printable;
use crate::value::{Host, LeafId, Name, show_date};
use crate::x509::{KeyAlgorithm, Serial};

/// One change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Step {
    action: Action,
    #[serde(rename = "target")]
    target_text: String,
    #[serde(skip)]
    target: Target,
    reasons: Vec<Reason>,
}

impl Step {
    pub(crate) fn new(action: Action, target: Target, reasons: Vec<Reason>) -> Self {
        Self {
            action,
            target_text: target.to_string(),
            target,
            reasons,
        }
    }

    /// What is done.
    pub fn action(&self) -> Action {
        self.action
    }

    /// What it is done to.
    pub fn acts_on(&self) -> &Target {
        &self.target
    }

    /// The same as text: a keyset's name, a leaf's id, a serial or a file's path.
    pub fn target(&self) -> &str {
        &self.target_text
    }

    /// Why. There is at least one reason.
    pub fn reasons(&self) -> &[Reason] {
        &self.reasons
    }
}

/// What a [`Step`] acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A keyset, or its CRL.
    Keyset(Name),
    /// A leaf.
    Leaf(LeafId),
    /// A certificate that is revoked.
    Serial(Serial),
    /// An output, `pki.lock` or a file of the store.
    File(PathBuf),
    /// A file on a node.
    #[non_exhaustive]
    NodeFile {
        /// The node's name.
        node: String,
        /// The file's path there.
        path: String,
    },
    /// A Secret in a cluster.
    #[non_exhaustive]
    Secret {
        /// Its namespace.
        namespace: String,
        /// Its name.
        name: String,
    },
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keyset(name) => name.fmt(f),
            Self::Leaf(id) => id.fmt(f),
            Self::Serial(serial) => serial.fmt(f),
            Self::File(path) => path.display().fmt(f),
            Self::NodeFile { node, path } => write!(f, "{node}:{path}"),
            Self::Secret { namespace, name } => write!(f, "{namespace}/{name}"),
        }
    }
}

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Action {
    /// Makes a CA, as a keyset's only trusted one.
    CreateCa,
    /// Takes an existing CA as a keyset's primary, or an existing leaf.
    Import,
    /// Takes a keyset to another phase.
    Rotate,
    /// Makes a leaf on a new key.
    Issue,
    /// Makes a leaf on the key that it has.
    Renew,
    /// Drops a leaf's private key from the store, since its holder keeps it.
    DropKey,
    /// Drops a leaf from the store.
    Remove,
    /// Lists a serial on the CRL.
    Revoke,
    /// Signs a keyset's CRL.
    SignCrl,
    /// Writes a file or a Secret.
    Write,
    /// Deletes a file or a Secret.
    Delete,
    /// Signs a CA again, on its own key and subject.
    RenewCa,
    /// Encrypts the store's keys to the spec's recipients.
    Encrypt,
    /// Puts the store's keys back in the clear.
    Decrypt,
    /// Makes a request for a CA's certificate, for someone else to sign.
    RequestCa,
    /// Withdraws such a request. Its key is kept.
    WithdrawRequest,
    /// Records that a leaf has reached its holders.
    MarkDelivered,
}

/// Why a [`Step`](crate::Step) is taken.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// It does not exist.
    Missing,
    /// Less than a third of the leaf's validity is left.
    Due {
        /// When the present certificate ends.
        not_after: OffsetDateTime,
    },
    /// It starts in the future, because the clock was ahead when it was made.
    NotYetValid,
    /// The leaf's hosts are not those of the spec.
    HostsChanged {
        /// What the new certificate gains.
        added: Vec<Host>,
        /// What it loses.
        removed: Vec<Host>,
    },
    /// The leaf's subject is not that of the spec.
    SubjectChanged {
        /// What the present certificate says.
        from: String,
        /// What the new one will.
        to: String,
    },
    /// The leaf has another role, or lacks a usage that its role has.
    RoleChanged,
    /// The spec names another type of key.
    KeyChanged {
        /// The type that it names.
        algorithm: KeyAlgorithm,
    },
    /// The store has a key that the spec leaves to its holder with `key: csr`, or lacks one that it does not.
    KeyHolderChanged,
    /// Another CA signs now.
    NewPrimary,
    /// It was revoked, or for a CRL, something on it was.
    Revoked,
    /// The command asked for it.
    Requested,
    /// The spec no longer has it.
    NotInSpec,
    /// What it is made from has changed.
    Outdated,
    /// The file holds a key and others may read it.
    Exposed,
    /// The file holds someone else's work, of which a copy is kept.
    Edited,
    /// A keyset moves on in its rotation, or back.
    Rotation {
        /// The phase that it reaches.
        phase: Phase,
    },
    /// The store's keys are not encrypted to the recipients that the spec has.
    RecipientsChanged,
    /// The Secret in the cluster is not what it should be.
    #[non_exhaustive]
    Differs {
        /// The keys of the entries at fault, then any of `type`, `labels`, `annotations` and
        /// `owner`.
        fields: Vec<String>,
    },
    /// It was found among the files given.
    Found {
        /// Where.
        source: String,
    },
    /// The leaf's URIs are not those of the spec.
    UrisChanged,
    /// The old CA signs the new one, so that nobody has to trust that first.
    CrossSigned,
}

impl Reason {
    /// A stable word for the kind of reason, as in the JSON.
    pub fn code(&self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "missing"),
            Self::Due { not_after } => write!(f, "due: it ends on {}", show_date(*not_after)),
            Self::NotYetValid => write!(f, "it was made under a clock that was ahead"),
            Self::HostsChanged { added, removed } => {
                write!(f, "hosts changed:")?;
                added.iter().try_for_each(|host| write!(f, " +{host}"))?;
                removed.iter().try_for_each(|host| write!(f, " -{host}"))
            }
            Self::SubjectChanged { from, to } => write!(f, "subject changed: {from} to {to}"),
            Self::UrisChanged => write!(f, "its URIs changed"),
            Self::CrossSigned => write!(f, "cross-signed by the old CA"),
            Self::RoleChanged => write!(f, "its role or usages changed"),
            Self::KeyChanged { algorithm } => write!(f, "the spec asks for {algorithm}"),
            Self::KeyHolderChanged => write!(f, "who holds its key changed"),
            Self::NewPrimary => write!(f, "there is a new primary CA"),
            Self::Revoked => write!(f, "revocation"),
            Self::Requested => write!(f, "asked for"),
            Self::NotInSpec => write!(f, "no longer in the spec"),
            Self::Outdated => write!(f, "out of date"),
            Self::Exposed => write!(f, "others can read its key"),
            Self::Edited => write!(f, "not written by etcd-pki; a copy is kept"),
            Self::Rotation { phase } => write!(f, "to {phase}"),
            Self::RecipientsChanged => write!(f, "the spec has new recipients"),
            Self::Differs { fields } => write!(f, "differs in {}", printable(&fields.join(", "))),
            Self::Found { source } => write!(f, "from {}", printable(source)),
        }
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Reason", 2)?;
        fields.serialize_field("code", self.code())?;
        fields.serialize_field("message", &self.to_string())?;
        fields.end()
    }
}
