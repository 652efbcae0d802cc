//! The `keyset` module.
