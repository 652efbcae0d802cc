//! What must change and why, and a whole PKI in memory. No IO.

mod decide;
mod ledger;
mod notice;
mod pki;
mod realize;
mod reason;
mod render;
mod report;
mod state;

pub(crate) use self::decide::{Choices, Decisions};
pub(crate) use self::ledger::{Deployed, Issued, Ledger, StoredCrl};
pub(crate) use self::notice::Note;
pub use self::notice::Notice;
pub use self::pki::{Output, Pki, PkiError};
pub use self::reason::Reason;
pub(crate) use self::render::Bytes;
pub use self::report::{Action, Plan, Step};
pub(crate) use self::state::{Inherited, Leaf, Material, State};
