//! The `tls` module.
