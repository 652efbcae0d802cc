//! PKCS#7 chains, PKCS#12 files, and keys under a passphrase. All are taken and given as DER.

mod ber;
mod error;
mod kdf;
mod read;
mod unlocker;
mod write;

pub use error::ContainerError;
pub(crate) use read::open;
pub(crate) use unlocker::Unlocker;
pub(crate) use write::write_pkcs12;
