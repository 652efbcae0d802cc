//! What Go 1.26 demands beyond what x509-parser and pem do, since etcd reads with Go.
//!
//! These are checks. The values that the rest of the crate uses come from the parsers.

pub(crate) mod constraints;
pub(crate) mod extensions;
pub(crate) mod signatures;
pub(crate) mod structure;
pub(crate) mod values;
