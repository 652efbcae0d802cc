//! CAs with generations, as kOps models them: issuing, rotation and the kOps format. No IO.

mod error;
mod generation;
mod issue;
mod kops;
mod new_ca;
mod rotation;
mod set;

pub use error::KeysetError;
pub(crate) use generation::{CaKey, ENCRYPTED};
pub use generation::{CaState, Generation};
pub use issue::Request;
pub(crate) use issue::{
    check_certificate, check_parent, check_path_length, check_signer, check_valid_ca,
};
pub use new_ca::CaProfile;
pub(crate) use new_ca::{Issuer, NewCa, Signing, is_same_ca};
pub use rotation::Phase;
pub(crate) use rotation::has_twin;
pub use set::Keyset;
pub(crate) use set::{CA_BACKDATE, Decrypted};
