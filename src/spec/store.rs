//! Where the store is, and who can decrypt its keys.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::common::StatedPath;
use crate::secret::checks;
use crate::text::{hide_secrets, printable};
use crate::value::ValueError;

/// Where a project keeps its store. Make one by parsing the text of `store`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "StatedPath")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars", schemars(with = "String"))]
#[non_exhaustive]
pub enum StoreAddress {
    /// A folder, relative to the spec's.
    Folder(PathBuf),
    /// A place in an S3 bucket.
    #[non_exhaustive]
    S3 {
        /// The bucket.
        bucket: String,
        /// It has no slash at either end, and may be empty.
        prefix: String,
    },
    /// Secrets in a cluster.
    #[non_exhaustive]
    Kubernetes {
        /// Their namespace.
        namespace: String,
        /// What their names start with.
        name: String,
    },
}

impl Default for StoreAddress {
    fn default() -> Self {
        Self::Folder("store".into())
    }
}

impl TryFrom<StatedPath> for StoreAddress {
    type Error = AddressFault;

    fn try_from(path: StatedPath) -> Result<Self, AddressFault> {
        path.0.parse()
    }
}

impl Serialize for StoreAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What is wrong with a [`StoreAddress`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressFault {
    /// It is no kind of store.
    #[error("a store is a folder, `s3://BUCKET/PREFIX` or `kubernetes://NAMESPACE/NAME`")]
    Kind,
    /// It is kOps's name for a bucket at another provider. This is the same place as an S3 address.
    #[error(
        "kOps reaches that provider through S3, so write `{}`, and set S3_ENDPOINT, S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY as for kOps",
        printable(.0)
    )]
    KopsScheme(String),
    /// It names no bucket.
    #[error(
        "expected `s3://BUCKET/PREFIX`, where BUCKET is the bucket's name alone; the endpoint and the keys come from the environment"
    )]
    Bucket,
    /// Its prefix cannot be one in S3.
    #[error("`{}` cannot be a prefix in S3; use names with one `/` between them", printable(.0))]
    Prefix(String),
    /// It lacks a valid namespace or name.
    #[error(
        "expected `kubernetes://NAMESPACE/NAME`, each of at most 63 lower-case letters, digits and inner dashes"
    )]
    Kubernetes,
    /// It looks like a key or a password.
    #[error("it looks like a key or a password, which must not become the name of a folder")]
    Secret,
}

impl StoreAddress {
    /// Reads the place for a store that does not exist yet. Whatever starts like a URL must be one,
    /// or the keys would go to a folder with that name.
    pub(crate) fn of_new_store(text: &str) -> Result<Self, AddressFault> {
        let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+@".contains(c));
        // One letter and a colon is a drive on Windows.
        let has_scheme =
            text.len() - rest.len() > 1 && (rest.starts_with(':') || rest.starts_with("//"));
        match text.parse()? {
            Self::Folder(_)
                if has_scheme || text.get(2..).is_some_and(|rest| rest.contains(":/")) =>
            {
                Err(AddressFault::Kind)
            }
            Self::Folder(_) if hide_secrets(text) != text => Err(AddressFault::Secret),
            address => Ok(address),
        }
    }

    fn s3(rest: &str) -> Result<Self, AddressFault> {
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !bucket.chars().all(is_in_name)
        {
            return Err(AddressFault::Bucket);
        }
        let is_bad =
            |part: &str| matches!(part, "" | "." | "..") || part.contains(char::is_control);
        if !prefix.is_empty() && prefix.split('/').any(is_bad) {
            return Err(AddressFault::Prefix(prefix.to_owned()));
        }
        Ok(Self::S3 {
            bucket: bucket.to_owned(),
            prefix: prefix.to_owned(),
        })
    }

    /// The name goes into a label and starts each Secret's name, which a namespace's rules ensure.
    fn kubernetes(rest: &str) -> Result<Self, AddressFault> {
        let (namespace, name) = rest.split_once('/').ok_or(AddressFault::Kubernetes)?;
        let checked = checks::check_namespace(namespace).and(checks::check_namespace(name));
        checked.map_err(|_| AddressFault::Kubernetes)?;
        Ok(Self::Kubernetes {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        })
    }
}

impl FromStr for StoreAddress {
    type Err = AddressFault;

    fn from_str(text: &str) -> Result<Self, AddressFault> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let rest = rest.trim_end_matches('/').strip_prefix("//");
        // A mistyped address must not become a folder, which would be an empty store.
        match (&*scheme.to_ascii_lowercase(), rest) {
            ("s3", rest) => Self::s3(rest.ok_or(AddressFault::Bucket)?),
            ("do" | "hos" | "linode" | "scw", Some(rest)) => {
                Err(AddressFault::KopsScheme(Self::s3(rest)?.to_string()))
            }
            ("kubernetes", rest) => Self::kubernetes(rest.ok_or(AddressFault::Kubernetes)?),
            _ if text.is_empty() || text.contains("://") || text.starts_with("s3//") => {
                Err(AddressFault::Kind)
            }
            _ => Ok(Self::Folder(text.into())),
        }
    }
}

impl fmt::Display for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } if prefix.is_empty() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
            Self::Kubernetes { namespace, name } => write!(f, "kubernetes://{namespace}/{name}"),
        }
    }
}

/// Who can decrypt a store's keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Encryption {
    /// Their age public keys.
    #[serde(deserialize_with = "of_one_kind")]
    pub recipients: Vec<Recipient>,
}

fn of_one_kind<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Recipient>, D::Error> {
    let stated = Vec::<StatedRecipient>::deserialize(deserializer)?;
    let recipients = Vec::from_iter(stated.into_iter().map(|stated| stated.0));
    let reason = match recipients.first() {
        None => "`recipients` is empty",
        Some(first) if recipients.iter().all(|other| other.goes_with(first)) => {
            return Ok(recipients);
        }
        Some(_) => "age does not mix post-quantum recipients with others, so use one kind",
    };
    Err(serde::de::Error::custom(unfit_recipient(reason)))
}

fn unfit_recipient(reason: &str) -> String {
    format!("{reason}; `age-keygen -y FILE` prints the recipient of an identity")
}

/// Who can decrypt a store's keys. If there are none, the keys are in the clear.
pub(crate) type Recipients = BTreeSet<Recipient>;

/// An age public key: X25519, or post-quantum.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Recipient(pub(crate) String);

impl Recipient {
    /// Whether one file can be encrypted to both.
    pub(crate) fn goes_with(&self, other: &Self) -> bool {
        self.is_post_quantum() == other.is_post_quantum()
    }

    fn is_post_quantum(&self) -> bool {
        self.0.starts_with("age1pq1")
    }

    /// `None` if it is mistyped.
    #[cfg(feature = "age")]
    #[expect(deprecated, reason = "X25519 is what age-keygen makes by default")]
    pub(crate) fn key(&self) -> Option<Box<dyn age::Recipient>> {
        Some(if self.is_post_quantum() {
            Box::new(age::pq::Recipient::from_str(&self.0).ok()?)
        } else {
            Box::new(age::x25519::Recipient::from_str(&self.0).ok()?)
        })
    }
}

impl FromStr for Recipient {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let stated = StatedRecipient::try_from(text.to_owned());
        Ok(stated.map_err(ValueError)?.0)
    }
}

/// A recipient as a user typed it.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct StatedRecipient(Recipient);

impl TryFrom<String> for StatedRecipient {
    type Error = String;

    /// No error quotes the text, which may be a private key that was pasted by mistake.
    fn try_from(text: String) -> Result<Self, String> {
        let recipient = Recipient(text.to_ascii_lowercase());
        let is_x25519 = recipient.0.starts_with("age1") && recipient.0.len() == 62;
        if recipient.0.contains("age-secret-key-") {
            return Err(unfit_recipient(
                "this is a private identity, which must stay out of the spec",
            ));
        } else if !is_x25519 && !recipient.is_post_quantum() {
            return Err(unfit_recipient(
                "a recipient is `age1` and 58 more characters, or starts with `age1pq1`; SSH keys and plugins will not do",
            ));
        }
        #[cfg(feature = "age")]
        if recipient.key().is_none() {
            return Err(unfit_recipient(
                "this recipient is mistyped, for its checksum does not match",
            ));
        }
        Ok(Self(recipient))
    }
}
