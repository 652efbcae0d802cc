//! What Go sees in the bytes of each file that etcd is given.

mod crl;
mod key;
mod pair;
mod pem_file;
mod raw;
mod trust;

pub(crate) use crl::Revocations;
pub(crate) use pair::Presented;
pub use raw::RawFile;
pub(crate) use raw::{readable_key, refused};
pub(crate) use trust::Trust;
