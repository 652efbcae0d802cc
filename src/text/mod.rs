//! Bytes into text, YAML in and out, and text laid out for a terminal.

mod error;
mod group;
pub(crate) mod limits;
mod list;
mod nearest;
mod page;
mod read;
mod table;
mod terminal;
mod wiped;
pub(crate) mod yaml;

pub use error::TextError;
pub(crate) use group::{alike, group_by};
pub(crate) use list::{counted, list_first, list_some};
pub(crate) use nearest::{is_near, nearest};
pub(crate) use page::{Page, Style};
pub(crate) use read::{decode, read_all, read_file};
pub(crate) use table::Table;
pub(crate) use terminal::{
    HIDDEN, HIDDEN_KEY, ends_in, hide_secrets, names_secret, printable, variable,
};
pub(crate) use wiped::Wiped;
