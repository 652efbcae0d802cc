//! What Go 1.26 demands beyond what x509-parser and pem do, since etcd reads with Go.
//!
//! These are checks. The values that the rest of the crate uses come from the parsers.

pub(crate) mod address;
pub(crate) mod constraints;
mod defect;
pub(crate) mod extension_rules;
pub(crate) mod general_names;
pub(crate) mod rsa_numbers;
pub(crate) mod scheme;
pub(crate) mod shape;
pub(crate) mod structure;
pub(crate) mod values;

pub(crate) use defect::{Defect, SignatureFault};
