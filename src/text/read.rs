//! Bytes into text, within limits, and why that can fail.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, DerefMut};
use std::path::Path;

use super::limits;
use super::terminal::printable;

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark. The mark is dropped. It also says
/// whether bytes that are neither were replaced.
pub(crate) fn decode_lossy(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, has_replacements) = encoding_rs::UTF_8.decode(bytes);
    (text, has_replacements)
}

/// The same for a file in which every byte matters.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    match decode_lossy(bytes) {
        (text, false) => Ok(text),
        (_, true) => Err(TextError::new(
            None,
            "this is not text in UTF-8 or UTF-16; save it as UTF-8",
        )),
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
#[error("{}{}", line.map(|line| format!("line {line}: ")).unwrap_or_default(), printable(reason))]
pub struct TextError {
    pub(crate) line: Option<usize>,
    pub(crate) reason: String,
    /// Whether the text has the right shape, and one value in it will not do.
    pub(crate) is_of_value: bool,
}

impl TextError {
    pub(crate) fn new(line: impl Into<Option<usize>>, reason: impl ToString) -> Self {
        Self {
            line: line.into(),
            reason: reason.to_string(),
            is_of_value: false,
        }
    }

    pub(crate) fn missing_field(line: Option<usize>, field: &str) -> Self {
        Self::new(line, format!("`{field}` is missing or empty; add it"))
    }
}

pub(crate) fn too_large() -> io::Error {
    let limit = limits::FILE_BYTES >> 20;
    let reason = format!("the file is larger than the limit of {limit} MiB; split it");
    io::Error::new(io::ErrorKind::FileTooLarge, TextError::new(None, reason))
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

/// The value of a variable of the environment. An empty one counts as unset, since that is how CI passes a missing secret.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
