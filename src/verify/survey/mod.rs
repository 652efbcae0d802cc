//! The `verify/survey` module.
