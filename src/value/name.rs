use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::word::{ValueError, serde_as_text};
use crate::text::hide_secrets;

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

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Name);

/// The digits that a name ends in, which often tell one node from the next.
pub(crate) fn final_number(name: &str) -> Option<&str> {
    let digits = &name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    (!digits.is_empty()).then_some(digits)
}
