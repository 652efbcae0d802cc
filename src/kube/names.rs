//! The API server's rules for a Secret's name, namespace, labels and size.

use crate::text::printable;

const MAX_BYTES: usize = 1 << 20;

/// The API server would refuse a Secret.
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
}

pub(crate) fn check_name(name: &str) -> Result<(), SecretError> {
    match is_subdomain(name) {
        true => Ok(()),
        false => Err(SecretError::Name {
            name: name.to_owned(),
        }),
    }
}

pub(crate) fn check_namespace(namespace: &str) -> Result<(), SecretError> {
    match namespace.len() <= 63 && is_dns_label(namespace) {
        true => Ok(()),
        false => Err(SecretError::Namespace {
            namespace: namespace.to_owned(),
        }),
    }
}

pub(crate) fn check_label(key: &str, value: &str) -> Result<(), SecretError> {
    let is_part = |text: &str| text.len() <= 63 && is_word(text, "-_.");
    let key_is_valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_part(name),
        None => is_part(key),
    };
    match key_is_valid && (value.is_empty() || is_part(value)) {
        true => Ok(()),
        false => Err(SecretError::Label {
            key: key.to_owned(),
            value: value.to_owned(),
        }),
    }
}

pub(super) fn check_size(bytes: usize) -> Result<(), SecretError> {
    match bytes <= MAX_BYTES {
        true => Ok(()),
        false => Err(SecretError::TooLarge { bytes }),
    }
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
