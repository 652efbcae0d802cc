//! Bytes into text, within limits, and why that can fail.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, DerefMut};
use std::path::Path;

use super::limits;
use super::terminal::printable;
use super::words::is_near;

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark. The mark is dropped.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, _, true) => Err(TextError::Encoding),
    }
}

/// Reads a whole file of at most [`limits::FILE_BYTES`].
pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let expected = file.metadata()?.len();
    read_all(file, expected)
}

/// Reads a stream of at most [`limits::FILE_BYTES`]. `expected` is its size, or 0 if unknown.
pub(crate) fn read_all(source: impl Read, expected: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::new(io::ErrorKind::FileTooLarge, TextError::TooLarge);
    if expected > limits::FILE_BYTES {
        return Err(too_large());
    }

    // Stopping at a known size saves the system call that would find the end.
    let most = match expected {
        0 => limits::FILE_BYTES + 1,
        size => size,
    };
    let mut bytes = Vec::with_capacity(expected as usize);
    let read = source.take(most).read_to_end(&mut bytes)?;
    if read as u64 > limits::FILE_BYTES {
        return Err(too_large());
    }
    Ok(bytes)
}

/// A file is not the text, YAML or JSON that was expected.
///
/// Messages name fields but never quote values, which may be keys.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// The bytes are neither UTF-8 nor UTF-16 with a byte order mark.
    #[error("this is not text in UTF-8 or UTF-16; save it as UTF-8")]
    Encoding,

    /// The file is over the size limit.
    #[error("the file is larger than the limit of {} MiB; split it", limits::FILE_BYTES >> 20)]
    TooLarge,

    /// Values are nested beyond the limit.
    #[error(
        "line {line}: nested deeper than the limit of {} levels",
        limits::DEPTH
    )]
    TooDeep {
        /// Where the limit was passed.
        line: usize,
    },

    /// There are too many values, counting those that aliases repeat.
    #[error(
        "line {line}: over the limit of {} values, or of {} MiB repeated by aliases; split the file",
        limits::NODES,
        limits::ALIAS_BYTES >> 20
    )]
    TooManyValues {
        /// Where the limit was passed.
        line: usize,
    },

    /// The text is not valid YAML.
    #[error("line {line}: invalid YAML: {}", printable(.reason))]
    Syntax {
        /// Where the parser stopped.
        line: usize,
        /// What the parser found.
        reason: String,
    },

    /// A mapping has the same key twice.
    #[error("line {line}: `{}` is given twice; keep one", printable(.field))]
    DuplicateField {
        /// Where it is repeated.
        line: usize,
        /// The key.
        field: String,
    },

    /// A mapping has a key that means nothing there.
    #[error("line {line}: unknown field `{}`; {}", printable(.field), suggestion(.field, .nearest))]
    UnknownField {
        /// Where the key is.
        line: usize,
        /// The key.
        field: String,
        /// The valid key most like it.
        nearest: &'static str,
    },

    /// A mapping lacks a key that it needs.
    #[error("line {line}: `{field}` is missing or empty; add it")]
    MissingField {
        /// Where the mapping starts.
        line: usize,
        /// The key.
        field: &'static str,
    },

    /// A value has the wrong shape, such as a list where one name belongs.
    #[error("line {line}: expected {expected}")]
    Expected {
        /// Where the value is.
        line: usize,
        /// What belongs there.
        expected: &'static str,
    },
}

impl TextError {
    pub(crate) fn line(&self) -> Option<usize> {
        match self {
            Self::Encoding | Self::TooLarge => None,
            Self::TooDeep { line }
            | Self::TooManyValues { line }
            | Self::Syntax { line, .. }
            | Self::DuplicateField { line, .. }
            | Self::UnknownField { line, .. }
            | Self::MissingField { line, .. }
            | Self::Expected { line, .. } => Some(*line),
        }
    }
}

fn suggestion(field: &str, nearest: &str) -> String {
    if is_near(field, nearest) {
        format!("the nearest valid one is `{nearest}`")
    } else {
        "remove it, or check that it is in the right place".to_owned()
    }
}

/// Bytes that may hold a key, and are wiped when dropped.
///
/// `Zeroizing<Vec<u8>>` does the same one byte at a time. Every file that is read or written
/// passes through such a buffer, so that would be a tenth of a run with nothing to do.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Wiped(Vec<u8>);

impl Wiped {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl From<Vec<u8>> for Wiped {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Deref for Wiped {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Wiped {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl Drop for Wiped {
    fn drop(&mut self) {
        // The spare capacity may hold bytes that were cut off.
        self.0.clear();
        self.0.resize(self.0.capacity(), 0);
        zeroize::optimization_barrier(self.0.as_slice());
    }
}
