use std::error::Error;
use std::fmt;

use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::KeysetError;
use crate::secret::checks::{ManifestError, SecretError};
use crate::text::yaml::Node;
use crate::text::{TextError, printable};
use crate::value::{Name, Url, ValueError};
use crate::x509::KeyAlgorithm;

/// A spec is not valid, or cannot be made from the given manifests.
///
/// The message is complete. Where another error is the cause, [`source`](Error::source) gives it.
///
/// ```
/// use std::error::Error;
/// use etcd_pki::{Remedy, Spec, ValueError};
///
/// let error = Spec::parse("version: 1\nlayout: etcd\nname: demo").unwrap_err();
/// assert_eq!(error.remedies(), [Remedy::NameMembers]);
///
/// let error = Spec::parse("version: 1\nlayout: etcd\nname: a/b").unwrap_err();
/// assert_eq!(error.line(), Some(3));
/// assert!(error.source().is_some_and(|cause| cause.is::<ValueError>()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpecError {
    line: Option<usize>,
    fault: Box<Fault>,
}

impl SpecError {
    pub(crate) fn new(line: Line, fault: impl Into<Fault>) -> Self {
        Self {
            line: line.0,
            fault: Box::new(fault.into()),
        }
    }

    pub(crate) fn at(node: &Node, fault: impl Into<Fault>) -> Self {
        Self::new(Line::of(node), fault)
    }

    /// An error in one of the manifests that a spec is derived from.
    pub(crate) fn in_file(file: &str, cause: impl Into<Fault>) -> Self {
        let (file, cause) = (file.to_owned(), Box::new(cause.into()));
        Fault::File { file, cause }.into()
    }

    /// The line at fault, counted from 1, if the spec was parsed and one line is.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// What the caller can do, other than correct the line at fault.
    pub fn remedies(&self) -> Vec<Remedy> {
        match &*self.fault {
            Fault::NoMembers(_) => vec![Remedy::NameMembers],
            Fault::NoEtcd => vec![Remedy::NameLayout],
            Fault::Layout { remedy, .. } => remedy.iter().cloned().collect(),
            _ => Vec::new(),
        }
    }
}

impl From<TextError> for SpecError {
    fn from(error: TextError) -> Self {
        Self::new(Line(error.line()), error)
    }
}

impl From<Fault> for SpecError {
    fn from(fault: Fault) -> Self {
        Self::new(Line::default(), fault)
    }
}

impl From<SpecError> for ProjectError {
    fn from(cause: SpecError) -> Self {
        ErrorKind::Spec
            .error(&cause)
            .suggest(cause.remedies())
            .caused_by(cause)
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fault = self.fault.to_string();
        match (self.line, &*self.fault) {
            (None, _) | (_, Fault::Text(_)) => f.write_str(&printable(&fault)),
            (Some(line), _) => write!(f, "line {line}: {}", printable(&fault)),
        }
    }
}

impl Error for SpecError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &*self.fault {
            Fault::File { cause, .. } => cause.source(),
            fault => fault.source(),
        }
    }
}

/// The line of `pki.yaml` that something came from, if it came from one.
///
/// All lines are equal, so that two specs are equal however they were laid out.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(crate) struct Line(pub(crate) Option<usize>);

impl Line {
    pub(crate) fn of(node: &Node) -> Self {
        Self(Some(node.line))
    }
}

impl PartialEq for Line {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Text(#[from] TextError),
    #[error("{0}")]
    Value(#[from] ValueError),
    #[error("{0}")]
    Secret(#[from] SecretError),
    #[error("{0}")]
    Manifest(#[from] ManifestError),
    #[error("{0}")]
    Spec(#[from] SpecError),
    #[error("{leaf}: {cause}")]
    Leaf {
        leaf: String,
        #[source]
        cause: KeysetError,
    },
    #[error("this release reads `version: 1`, not `{}`; upgrade etcd-pki if the spec is newer", printable(.0))]
    Version(String),
    #[error(
        "the {0} layout needs at least one member; add `members: [{{name: a, hosts: [192.0.2.1]}}]`"
    )]
    NoMembers(&'static str),
    #[error("there is already a {what} named `{name}`, ignoring case; give each its own name")]
    Duplicate { what: &'static str, name: Name },
    #[error("this would make a second `{}`, ignoring case; rename one of the two", printable(.0))]
    Collision(String),
    #[error("`{0}` is too long for a file name; shorten the names it is made of")]
    LongFileName(String),
    #[error("the {layout} layout cannot use {algorithm}: {reason}")]
    KeyNotAllowed {
        layout: &'static str,
        algorithm: KeyAlgorithm,
        reason: &'static str,
    },
    #[error("there is no {what} `{}`; {hint}", printable(.name))]
    Unknown {
        what: &'static str,
        name: String,
        hint: String,
    },
    #[error("`{}` cannot be the path of an output: {reason}", printable(.path))]
    OutputPath { path: String, reason: &'static str },
    #[error("{0}")]
    Output(&'static str),
    #[error(
        "{0} has a common name, with which etcd's gRPC proxy will not start; use `organizations`"
    )]
    ProxyCommonName(String),
    #[error("the layout decides which keyset signs `{0}`; drop `keyset`")]
    FixedKeyset(&'static str),
    #[error(
        "{0} is given twice; a probe must reach one port of one member, so give each its own URL"
    )]
    SharedUrl(Url),
    #[error(
        "`store` and `out` must be separate folders, neither inside the other, and neither holding the spec"
    )]
    Folders,
    #[error("{0}")]
    Store(String),
    #[error("{0}; `age-keygen -y FILE` prints the recipient of an identity")]
    Recipient(&'static str),
    #[error("keyset {keyset}: {cause}")]
    Keyset {
        keyset: Name,
        #[source]
        cause: KeysetError,
    },
    #[error("the key of {keyset} cannot be kept outside the store: {reason}")]
    NoSigner { keyset: Name, reason: String },
    #[error("{0} is among its own parents; give the topmost keyset no `parent`")]
    ParentLoop(Name),
    #[error("the `nameConstraints` of {keyset} rule out {name}, which {leaf} has; permit it{}, or drop it",
        if *.is_loopback { ", set `loopback: false`" } else { "" })]
    NotPermitted {
        keyset: Name,
        leaf: String,
        name: String,
        is_loopback: bool,
    },
    /// A rule that only one layout has, in that layout's words.
    #[error("{message}")]
    Layout {
        message: String,
        remedy: Option<Remedy>,
    },
    #[error("{}: {cause}", printable(.file))]
    File { file: String, cause: Box<Self> },
    #[error(
        "found nothing that runs etcd or describes its cluster; give such a file, or state the layout and the name"
    )]
    NoEtcd,
    #[error("the files describe both {} and {}; give those of one cluster", printable(.0), printable(.1))]
    TwoClusters(String, String),
}

impl Fault {
    pub(crate) fn of_layout(message: impl Into<String>) -> Self {
        Self::Layout {
            message: message.into(),
            remedy: None,
        }
    }
}
