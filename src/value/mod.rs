//! Small values that are checked when they are made, so that one that exists is well formed.

mod access;
mod address;
mod dates;
mod names;
mod signer_uri;
mod version;
mod word;

pub use access::{FileMode, FileOwner};
pub(crate) use address::PROBE_SERVER_NAME;
pub use address::{Host, Url};
pub use dates::{Lifetime, parse_time};
pub(crate) use dates::{go_duration, show_date, show_moment, show_time, whole_seconds};
pub(crate) use names::final_number;
pub use names::{LeafId, LeafKind, Name, Party};
pub use signer_uri::{SignerUri, VaultMount};
pub use version::EtcdVersion;
pub use word::ValueError;
pub(crate) use word::{choose, one_word_of, serde_as_text};
