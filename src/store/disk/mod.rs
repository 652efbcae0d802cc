//! Durable writes: a file is whole and old, or whole and new, whenever the power goes.

mod drafts;
mod folders;
mod git;
mod ownership;
mod permissions;
mod read;
mod replace;

pub(crate) use drafts::{has_draft, is_draft};
pub(crate) use folders::{ensure_folder, folder_of};
pub(crate) use git::ignore_in_git;
pub(crate) use ownership::Ownership;
pub(crate) use permissions::{Readers, close_to_others, is_at};
pub(crate) use read::read;
pub(crate) use replace::{NewFile, create_new, delete, replace, replace_all};
