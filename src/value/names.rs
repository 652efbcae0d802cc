//! What keysets, leaves and their users are called.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::word::{ValueError, one_word_of, serde_as_text};
use crate::text::hide_secrets;

/// Lets a checked string be shown, serialized and looked up as its text.
macro_rules! text_traits {
    ($type:ty) => {
        impl AsRef<str> for $type {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        serde_as_text!($type);
    };
}

/// The name of a cluster, keyset, member or client.
///
/// It has letters, digits, `-`, `_` and `.`, and starts and ends with a letter or digit, so it is
/// safe as one part of a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    /// The name as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        let is_inner = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_outer = |c: char| c.is_ascii_alphanumeric();
        let reason = if text.is_empty() {
            "it is empty"
        } else if !text.chars().all(is_inner) {
            "names become paths and Secret names, so use only letters, digits, `-`, `_` and `.`"
        } else if !text.starts_with(is_outer) || !text.ends_with(is_outer) {
            "it must start and end with a letter or digit"
        } else if hide_secrets(text) != text {
            "it is a private key"
        } else if text.len() > 253 {
            "it has more than 253 characters"
        } else {
            return Ok(Self(text.into()));
        };
        Err(ValueError::new("name", text, reason))
    }
}

text_traits!(Name);

/// The digits that a name ends in, which often tell one node from the next.
pub(crate) fn final_number(name: &str) -> Option<&str> {
    let digits = &name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    (!digits.is_empty()).then_some(digits)
}

/// Names one leaf of a spec: `<member>/<purpose>`, `clients/<name>` or `leaves/<name>`.
///
/// Ids compare, sort and serialize as that text.
///
/// ```
/// use etcd_pki::{LeafId, LeafKind};
///
/// let id: LeafId = "etcd-a/peer".parse()?;
/// assert_eq!(id.kind(), LeafKind::Member { member: "etcd-a", purpose: "peer" });
/// assert_eq!(id.as_str(), "etcd-a/peer");
/// # Ok::<(), etcd_pki::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeafId(String);

/// Whose leaf a [`LeafId`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LeafKind<'a> {
    /// One of a member's leaves.
    Member {
        /// The member as the layout names it, or `etcd` where all members share the leaf.
        member: &'a str,
        /// What the leaf is for, such as `server`, `peer` or `healthcheck-client`.
        purpose: &'a str,
    },
    /// An entry of `clients`, or a client that the layout always has.
    Client {
        /// The client's name.
        name: &'a str,
    },
    /// An entry of `leaves`.
    Other {
        /// The leaf's name.
        name: &'a str,
    },
}

impl LeafId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The id taken apart.
    pub fn kind(&self) -> LeafKind<'_> {
        match self.parts() {
            ("clients", name) => LeafKind::Client { name },
            ("leaves", name) => LeafKind::Other { name },
            (member, purpose) => LeafKind::Member { member, purpose },
        }
    }

    /// The member whose leaf it is, if it is a member's.
    pub(crate) fn member(&self) -> Option<&str> {
        match self.kind() {
            LeafKind::Member { member, .. } => Some(member),
            _ => None,
        }
    }

    pub(crate) fn new(kind: LeafKind<'_>) -> Self {
        Self(match kind {
            LeafKind::Member { member, purpose } => format!("{member}/{purpose}"),
            LeafKind::Client { name } => format!("clients/{name}"),
            LeafKind::Other { name } => format!("leaves/{name}"),
        })
    }

    /// The parts before and after the slash.
    pub(crate) fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or(("", &self.0))
    }
}

impl FromStr for LeafId {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let parts = text.split_once('/');
        match parts.map(|(first, second)| (first.parse::<Name>(), second.parse::<Name>())) {
            Some((Ok(first), Ok(second))) => Ok(Self(format!("{first}/{second}"))),
            _ => {
                let reason = "write it as MEMBER/PURPOSE, clients/NAME or leaves/NAME";
                Err(ValueError::new("leaf id", text, reason))
            }
        }
    }
}

text_traits!(LeafId);

/// Programs that rely on a CA but cannot be probed. The caller must confirm that they are ready.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Party {
    /// Whatever connects to etcd's client port, listed in the spec or not.
    Clients,
    /// kOps's etcd-manager, on its own gRPC port.
    EtcdManager,
    /// Whatever else relies on a CA that is not etcd's alone, such as the kubelets on Kubernetes'
    /// own. Confirm it once none of them reads a file that the outputs replace.
    SharedCa,
    /// The cluster's members, where no port tells who they are. Confirm it once the spec lists all.
    Members,
}

impl Party {
    pub(crate) const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

one_word_of!(Party, "party");
