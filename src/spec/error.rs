use std::fmt;

use super::derive::Underivable;
use super::{Layout, Line};
use crate::keyset::KeysetError;
use crate::kube::SecretError;
use crate::text::{TextError, printable};
use crate::value::{Name, Url, ValueError};
use crate::x509::KeyAlgorithm;

/// A spec is not valid, or cannot be made from the given manifests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpecError {
    line: Line,
    fault: Box<Fault>,
}

impl SpecError {
    pub(crate) fn new(line: Line, fault: impl Into<Fault>) -> Self {
        Self {
            line,
            fault: Box::new(fault.into()),
        }
    }

    /// The line at fault, counted from 1, if the spec was parsed and one line is.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl From<TextError> for SpecError {
    fn from(error: TextError) -> Self {
        Self::new(error.line(), error)
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.line, &*self.fault) {
            (None, fault) | (_, fault @ Fault::Text(_)) => fault.fmt(f),
            (Some(line), fault) => write!(f, "line {line}: {fault}"),
        }
    }
}

impl std::error::Error for SpecError {}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Text(#[from] TextError),
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("{leaf}: {cause}")]
    Leaf { leaf: String, cause: KeysetError },
    #[error("this release reads `version: 1`, not `{}`; upgrade etcd-pki if the spec is newer", printable(.0))]
    Version(String),
    #[error(
        "the {0} layout needs at least one member; add `members: [{{name: a, hosts: [192.0.2.1]}}]`, or pass --member to init"
    )]
    NoMembers(Layout),
    #[error("there is already a {what} named `{name}`, ignoring case; give each its own name")]
    Duplicate { what: &'static str, name: Name },
    #[error("this would make a second `{0}`, ignoring case; rename one of the two")]
    Collision(String),
    #[error("`{0}` is too long for a file name; shorten the names it is made of")]
    LongFileName(String),
    #[error("the {layout} layout cannot use {algorithm}: {reason}")]
    KeyNotAllowed {
        layout: Layout,
        algorithm: KeyAlgorithm,
        reason: &'static str,
    },
    #[error("there is no {what} `{}`; the nearest is `{nearest}`", printable(.name))]
    Unknown {
        what: &'static str,
        name: String,
        nearest: String,
    },
    #[error(
        "{0} has a common name, with which etcd's gRPC proxy will not start; use `organizations`"
    )]
    ProxyCommonName(String),
    #[error("the layout decides which keyset signs `{0}`; drop `keyset`")]
    FixedKeyset(&'static str),
    #[error(
        "Karmada's members share their leaves; set `key` and `validity` at the top, or under `overrides` for etcd/server"
    )]
    SharedLeaves,
    #[error(
        "{0} is given twice; a probe must reach one port of one member, so give each its own URL"
    )]
    SharedUrl(Url),
    #[error(
        "`store` and `out` must be separate folders, neither inside the other, and neither holding the spec"
    )]
    Folders,
    #[error(transparent)]
    Underivable(Underivable),
}
