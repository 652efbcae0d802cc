//! Bytes into text, YAML in and out, and text laid out for a terminal.

pub(crate) mod limits;
mod page;
mod read;
mod table;
mod terminal;
mod words;
pub(crate) mod yaml;

pub(crate) use page::{Page, Style};
pub use read::TextError;
pub(crate) use read::{Wiped, decode, decode_lossy, read_all, read_file, too_large};
pub(crate) use table::Table;
pub(crate) use terminal::{
    HIDDEN, HIDDEN_KEY, ends_in, hide_secrets, names_secret, printable, variable,
};
pub(crate) use words::{alike, counted, group_by, is_near, list_first, list_some, nearest};
