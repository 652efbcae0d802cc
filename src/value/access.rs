//! The owner and mode that a spec states for a file.

use std::fmt;
use std::str::FromStr;

use super::word::{ValueError, serde_as_text};

/// `USER`, `USER:GROUP` or `:GROUP`, as `chown` takes them. Each is a name or a number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileOwner {
    pub(crate) user: Option<String>,
    pub(crate) group: Option<String>,
}

impl FromStr for FileOwner {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let (user, group) = (user.trim(), group.trim());
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@$".contains(c);
        if (user.is_empty() && group.is_empty())
            || !user.chars().chain(group.chars()).all(is_allowed)
        {
            let reason = "write USER, USER:GROUP or :GROUP, with names or numbers";
            return Err(ValueError::new("owner", text, reason));
        }
        let part = |name: &str| (!name.is_empty()).then(|| name.to_owned());
        Ok(Self {
            user: part(user),
            group: part(group),
        })
    }
}

impl fmt::Display for FileOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.user.as_deref().unwrap_or_default())?;
        self.group
            .iter()
            .try_for_each(|group| write!(f, ":{group}"))
    }
}

/// Permission bits, written in octal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileMode(u32);

impl FileMode {
    pub(crate) const PRIVATE: Self = Self(0o600);
    pub(crate) const PUBLIC: Self = Self(0o644);

    /// `None` unless the owner can read the file, the group has no right that the owner lacks, and
    /// others have none that the group lacks.
    ///
    /// That also refuses the usual modes once a YAML 1.1 reader has turned them into decimal.
    pub(crate) fn new(bits: u32) -> Option<Self> {
        let [owner, group, others] = [bits >> 6, bits >> 3 & 7, bits & 7];
        let narrows = owner | group == owner && group | others == group;
        (bits <= 0o777 && owner & 4 != 0 && narrows).then_some(Self(bits))
    }

    pub(crate) fn bits(self) -> u32 {
        self.0
    }
}

impl FromStr for FileMode {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let bits = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8);
        bits.ok().and_then(Self::new).ok_or_else(|| {
            let reason = "write it in octal and in quotes, such as \"0640\". The owner must be able to read, and have every right that others have";
            ValueError::new("mode", text, reason)
        })
    }
}

impl fmt::Display for FileMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

serde_as_text!(FileOwner);
serde_as_text!(FileMode);
