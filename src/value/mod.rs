//! Small values that are checked when they are made, so that one that exists is well formed.

mod access;
mod host;
mod leaf_id;
mod lifetime;
mod moment;
mod name;
mod party;
mod token_uri;
mod url;
mod word;

pub(crate) use access::{FileMode, FileOwner};
pub use host::Host;
pub use leaf_id::{LeafId, LeafKind};
pub use lifetime::Lifetime;
pub use moment::parse_time;
pub(crate) use moment::{show_date, show_time, whole_seconds};
pub use name::Name;
pub(crate) use name::final_number;
pub use party::Party;
pub(crate) use token_uri::TokenUri;
pub use url::Url;
pub use word::ValueError;
pub(crate) use word::{choose, serde_as_text};
