//! Bytes into text, YAML in and out, and text made safe for a terminal.

mod error;
pub(crate) mod limits;
mod terminal;
pub(crate) mod yaml;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use error::TextError;
pub(crate) use terminal::{printable, table};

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

    let mut bytes = Vec::with_capacity(expected as usize + 1);
    let read = source
        .take(limits::FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    match read as u64 > limits::FILE_BYTES {
        true => Err(too_large()),
        false => Ok(bytes),
    }
}

/// The candidate that takes the fewest edits to reach from `word`, ignoring case.
pub(crate) fn nearest<T: AsRef<str>>(
    word: &str,
    candidates: impl IntoIterator<Item = T>,
) -> Option<T> {
    // The comparison is quadratic, and no name that anyone means is longer than this.
    let fold = |text: &str| -> String { text.to_lowercase().chars().take(256).collect() };
    let word = fold(word);
    candidates
        .into_iter()
        .min_by_key(|candidate| strsim::osa_distance(&word, &fold(candidate.as_ref())))
}
