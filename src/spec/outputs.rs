//! `outputs`: files and Secrets under the user's own names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::error::SpecError;
use crate::text::hide_secrets;
use crate::text::yaml::{Line, Verbatim, is_default};
use crate::value::{FileMode, FileOwner, Name};

/// Stands for each member's name in a path, a Secret's name or key, or a leaf's id.
pub(crate) const MEMBER: &str = "<member>";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outputs {
    /// Whether the layout's own files and Secrets are written too.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub(crate) defaults: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) files: Vec<FileOutput>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) secrets: Vec<SecretOutput>,
}

fn yes() -> bool {
    true
}

impl Default for Outputs {
    fn default() -> Self {
        Self {
            defaults: true,
            files: Vec::new(),
            secrets: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileOutput {
    pub(crate) path: OutputPath,
    #[serde(rename = "$rest")]
    pub(crate) contents: Contents,
    /// Those whom [`MEMBER`] stands for. Empty for all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) members: Vec<Name>,
    pub(crate) owner: Option<FileOwner>,
    pub(crate) mode: Option<FileMode>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SecretOutput {
    #[serde(rename = "$line", skip_serializing)]
    pub(crate) line: Line,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    #[serde(rename = "type")]
    pub(crate) secret_type: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) annotations: BTreeMap<String, Verbatim>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) members: Vec<Name>,
    pub(crate) owner: Option<FileOwner>,
    pub(crate) mode: Option<FileMode>,
    pub(crate) data: BTreeMap<String, Contents>,
}

/// Whatever is not stated stays as the file has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileAccess {
    pub(crate) owner: Option<FileOwner>,
    pub(crate) mode: Option<FileMode>,
}

/// A file's path that stays below `out` on every system, with `/` between its parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct OutputPath(String);

impl TryFrom<String> for OutputPath {
    type Error = SpecError;

    fn try_from(path: String) -> Result<Self, SpecError> {
        Self::new(&path)
    }
}

pub(crate) fn unfit_path(path: &str, reason: &str) -> SpecError {
    SpecError::new(format!(
        "`{:.200}` cannot be the path of an output: {reason}",
        hide_secrets(path)
    ))
}

impl OutputPath {
    pub(crate) fn new(path: &str) -> Result<Self, SpecError> {
        let parts = path.split('/').filter(|part| !["", "."].contains(part));
        let parts: Vec<_> = parts.collect();
        let has_drive = parts.first().is_some_and(|first| first.ends_with(':'));
        let reason = if path.starts_with(['/', '~']) || has_drive {
            "it must be relative to `out`; for a file on a node, write nodes/<member>/ before its path there"
        } else if parts.contains(&"..") {
            "`..` could lead out of `out`"
        } else if parts.is_empty() || path.ends_with('/') {
            "it must end with a file's name"
        } else if path.contains(|c: char| c == '\\' || c.is_control()) {
            "write `/` between its parts, and no backslash or control character"
        } else if path.replace(MEMBER, "").contains(['<', '>', '{', '}', '$']) {
            "the only placeholder is <member>"
        } else if parts
            .iter()
            .any(|part| part.to_ascii_lowercase().starts_with(".git"))
        {
            "names that start with .git could undo the rule that keeps `out` from being committed"
        } else {
            return Ok(Self(parts.join("/")));
        };
        Err(unfit_path(path, reason))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}
