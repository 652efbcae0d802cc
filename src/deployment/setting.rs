//! Values that remember where they were written.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::text::yaml::Node;
use crate::text::{HIDDEN, HIDDEN_KEY, hide_secrets, names_secret};

/// A place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) file: Arc<str>,
    pub(crate) line: usize,
}

impl Origin {
    pub(super) fn start_of(file: &str) -> Self {
        let file = file.into();
        Self { file, line: 1 }
    }

    /// Another line of the same file.
    pub(super) fn at(&self, line: usize) -> Self {
        let file = self.file.clone();
        Self { file, line }
    }

    pub(super) fn word(&self, text: impl Into<String>) -> Word {
        Word {
            text: text.into(),
            origin: self.clone(),
        }
    }

    /// The text of a YAML value in the same file.
    pub(super) fn word_of(&self, node: &Node) -> Option<Word> {
        Some(self.at(node.line).word(node.text()?))
    }
}

/// An argument of a command, or the value of a variable.
#[derive(Clone)]
pub(super) struct Word {
    pub(super) text: String,
    pub(super) origin: Origin,
}

impl Word {
    /// What takes the place of a reference to the variable `name`, which has this value. Secrets
    /// are hidden here, since nothing marks one once it is split into words or is part of a path.
    pub(super) fn substituted(&self, name: &str) -> Self {
        if names_secret(name) && !self.text.is_empty() && !self.text.contains("${") {
            return self.origin.word(HIDDEN);
        }
        self.origin.word(hide_secrets(&self.text))
    }
}

pub(super) type Environment = BTreeMap<String, Word>;

/// One flag, variable or key, with its value. No verdict rests on a secret, so it holds none.
#[derive(Clone)]
pub(crate) struct Setting {
    /// As it was written: `--cert-file`, `ETCD_CERT_FILE` or `client-transport-security.cert-file`.
    pub(crate) name: String,
    pub(crate) origin: Origin,
    pub(super) value: String,
}

impl Setting {
    pub(super) fn new(name: impl Into<String>, value: &Word) -> Self {
        let text = hide_secrets(&value.text);
        let is_key = text.contains(HIDDEN_KEY);
        Self {
            name: name.into(),
            origin: value.origin.clone(),
            value: if is_key { HIDDEN_KEY } else { &text }.to_owned(),
        }
    }

    /// Its value, without spaces around it.
    pub(crate) fn text(&self) -> &str {
        self.value.trim()
    }

    /// Its value with any spaces around it, which count in a name.
    pub(crate) fn exact(&self) -> &str {
        &self.value
    }

    /// The items of a list with commas.
    pub(crate) fn items(&self) -> impl Iterator<Item = &str> {
        let items = self.value.split(',').map(str::trim);
        items.filter(|item| !item.is_empty())
    }

    /// Whether its value is a word for false. A value that is no boolean is neither on nor off.
    pub(crate) fn is_off(&self) -> bool {
        let words = ["0", "f", "false", "n", "no", "off"];
        words
            .iter()
            .any(|word| self.text().eq_ignore_ascii_case(word))
    }

    /// Its value as a boolean of Go's or of YAML's.
    pub(crate) fn is_on(&self) -> bool {
        let words = ["1", "t", "true", "y", "yes", "on"];
        words
            .iter()
            .any(|word| self.text().eq_ignore_ascii_case(word))
    }
}

/// Its name and its place, such as `--cert-file (etcd.yaml, line 12)`.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Origin { file, line } = &self.origin;
        write!(f, "{} ({file}, line {line})", self.name)
    }
}

/// Leaves out the value, which may be a password.
impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Stands for a value that is known only at run time. Shells leave it alone.
pub(super) fn unknown(name: &str) -> String {
    format!("${{?{name}}}")
}

/// The first `$NAME`, `${NAME}` or `$(NAME)` in a text that does not come from [`unknown`].
pub(super) fn unexpanded(text: &str) -> Option<&str> {
    let mut signs = text.match_indices('$').map(|(at, _)| &text[at..]);
    let rest = signs.find(|rest| !rest.starts_with("${?"))?;
    rest.split([':', '/', ',', '.', '=']).next()
}

/// Splits `NAME=value`.
pub(super) fn assignment(word: &str) -> Option<(&str, &str)> {
    let (name, value) = word.split_once('=')?;
    is_variable_name(name).then_some((name, value))
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_name_character)
}

/// The variable's name that a text starts with, and the rest.
pub(super) fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_name_character(c)).unwrap_or(text.len()))
}

pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The last part of a path.
pub(super) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path).trim()
}
