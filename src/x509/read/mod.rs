//! The `x509/read` module.
