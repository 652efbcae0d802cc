//! Bytes into text, YAML in and out, and text laid out for a terminal.

mod hide;
pub(crate) mod limits;
mod page;
mod read;
mod table;
mod terminal;
mod words;
pub(crate) mod yaml;

pub(crate) use hide::{HIDDEN, ends_in, names_secret};
pub(crate) use page::{Page, Style};
pub use read::TextError;
pub(crate) use read::{Wiped, decode, decode_lossy, read_all, read_file, too_large};
pub(crate) use table::Table;
pub(crate) use words::{counted, group_by, is_near, list_first, list_some, nearest, with_copies};

// The command uses these too.
pub use hide::{HIDDEN_KEY, hide_secrets};
pub use read::variable;
pub use terminal::printable;
pub use terminal::{MIN_WIDTH, message};
