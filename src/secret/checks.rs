//! The API server's rules for a Secret, and the errors for one that breaks them.

use crate::text::{TextError, printable};

pub(crate) fn check_name(name: &str) -> Result<(), SecretError> {
    if !is_subdomain(name) {
        let name = name.to_owned();
        return Err(SecretError::Name { name });
    }
    Ok(())
}

pub(crate) fn check_namespace(namespace: &str) -> Result<(), SecretError> {
    if namespace.len() > 63 || !is_dns_label(namespace) {
        let namespace = namespace.to_owned();
        return Err(SecretError::Namespace { namespace });
    }
    Ok(())
}

pub(crate) fn check_label(key: &str, value: &str) -> Result<(), SecretError> {
    if !is_qualified_name(key) || !(value.is_empty() || is_short_name(value)) {
        let (key, value) = (key.to_owned(), value.to_owned());
        return Err(SecretError::Label { key, value });
    }
    Ok(())
}

/// Unlike a label's key, an annotation's may have capitals before the slash.
pub(crate) fn check_annotation_key(key: &str) -> Result<(), SecretError> {
    if !is_qualified_name(&key.to_ascii_lowercase()) {
        let key = key.to_owned();
        return Err(SecretError::Annotation { key });
    }
    Ok(())
}

pub(crate) fn check_annotations_size(bytes: usize) -> Result<(), SecretError> {
    if bytes > MAX_ANNOTATION_BYTES {
        return Err(SecretError::AnnotationsTooLarge { bytes });
    }
    Ok(())
}

/// A key becomes a file's name in a mounted Secret, where `..data` and the like are taken.
pub(crate) fn check_key(key: &str) -> Result<(), SecretError> {
    let is_reserved = key == "." || key.starts_with("..");
    if !(1..=253).contains(&key.len()) || !key.chars().all(is_key_character) || is_reserved {
        let key = key.to_owned();
        return Err(SecretError::Key { key });
    }
    Ok(())
}

pub(crate) fn is_key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-._".contains(c)
}

pub(crate) fn check_size(bytes: usize) -> Result<(), SecretError> {
    if bytes > MAX_BYTES {
        return Err(SecretError::TooLarge { bytes });
    }
    Ok(())
}

fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_short_name(name),
        None => is_short_name(text),
    }
}

fn is_short_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

/// Unlike DNS, Kubernetes sets no limit on a single label here.
fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

fn is_dns_label(label: &str) -> bool {
    is_word(label, "-") && !label.contains(|c: char| c.is_ascii_uppercase())
}

/// Letters and digits, with any of `inner` between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

// The API server's limits on one Secret's values, and on its annotations.
pub(crate) const MAX_BYTES: usize = 1 << 20;
pub(crate) const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// A Secret, a manifest or an etcd configuration file cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[error("{}", self.as_text_error())]
pub enum ManifestError {
    /// The file is not valid YAML or JSON, or a field has the wrong shape.
    Text(#[from] TextError),

    /// The file still has the actions of a Go, Helm or Jinja template.
    Template {
        /// Where the first action is.
        line: usize,
    },

    /// A value under a Secret's `data` is not base64, so the API server refuses the Secret.
    NotBase64 {
        /// Where the value is.
        line: usize,
        /// The value's key.
        key: String,
    },

    /// A Secret's values are encrypted with sops.
    Sealed {
        /// Where the first encrypted value is.
        line: usize,
    },
}

impl ManifestError {
    pub(crate) fn as_text_error(&self) -> TextError {
        match self {
            Self::Text(error) => error.clone(),
            Self::Template { line } => TextError::new(
                *line,
                "this is an unrendered template; render it first, or take what is deployed with `kubectl get -o yaml`",
            ),
            Self::NotBase64 { line, key } => TextError::new(
                *line,
                format!(
                    "the value of `{key}` is not valid base64; encode it again, or put plain text under `stringData`"
                ),
            ),
            Self::Sealed { line } => TextError::new(
                *line,
                "this Secret is encrypted with sops; pipe it through `sops --decrypt`",
            ),
        }
    }
}

/// A Secret cannot be read, or the API server would refuse it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SecretError {
    /// The name is not a lower-case DNS subdomain.
    #[error("`{}` cannot name a Secret: use at most 253 lower-case letters, digits, `-` and `.`, with a letter or digit at each end and beside each dot", printable(.name))]
    Name {
        /// The name given.
        name: String,
    },
    /// The namespace is not a lower-case DNS label.
    #[error("`{}` cannot name a namespace: use at most 63 lower-case letters, digits and `-`, with a letter or digit at each end", printable(.namespace))]
    Namespace {
        /// The namespace given.
        namespace: String,
    },
    /// A label's key or value is not valid.
    #[error("`{}: {}` cannot be a label: key and value take at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end, and the key may have a DNS name and `/` before it", printable(.key), printable(.value))]
    Label {
        /// The label's key.
        key: String,
        /// The label's value.
        value: String,
    },
    /// The values are too large together.
    #[error(
        "the Secret would hold {bytes} bytes and the API server takes {MAX_BYTES}; trust fewer CAs or list fewer hosts"
    )]
    TooLarge {
        /// Their decoded size.
        bytes: usize,
    },
    /// An entry's key is not valid.
    #[error("`{}` cannot be a key of a Secret: use at most 253 letters, digits, `-`, `_` and `.`, and neither `.` alone nor `..` at the start", printable(.key))]
    #[non_exhaustive]
    Key {
        /// The key given.
        key: String,
    },
    /// An annotation's key is not valid.
    #[error("`{}` cannot be the key of an annotation: use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end, and optionally a DNS name and `/` before them", printable(.key))]
    #[non_exhaustive]
    Annotation {
        /// The key given.
        key: String,
    },
    /// The annotations are too large together.
    #[error(
        "the annotations would take {bytes} bytes and the API server takes {MAX_ANNOTATION_BYTES}; put large values in entries"
    )]
    #[non_exhaustive]
    AnnotationsTooLarge {
        /// The size of their keys and values.
        bytes: usize,
    },
    /// The Secret's type needs an entry that it lacks.
    #[error("a Secret of this type needs the entry `{key}`; add it, or use the type Opaque")]
    #[non_exhaustive]
    MissingEntry {
        /// The entry's key.
        key: &'static str,
    },
    /// One Secret was expected, and the text has none or several.
    #[error("expected one Secret and found {found}")]
    #[non_exhaustive]
    NotOne {
        /// How many it has.
        found: usize,
    },
    /// The text is not the manifest of a Secret.
    #[error("{0}")]
    Manifest(#[from] ManifestError),
}

impl From<TextError> for SecretError {
    fn from(error: TextError) -> Self {
        Self::Manifest(error.into())
    }
}
