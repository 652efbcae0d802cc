//! The `input` module.
