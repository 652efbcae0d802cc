//! This process's environment. The binary compiles this file too.

use std::ffi::OsString;

/// A variable's value. An empty one counts as unset, since that is how CI passes a missing secret.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
