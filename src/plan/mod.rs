//! What an operation did or would do, and how the store stands: typed values, and their text and
//! JSON. No IO.

mod changes;
mod progress;
mod reason;
mod run_step;
mod status;
mod step;
mod text;

pub use changes::Plan;
pub use progress::Progress;
pub use reason::Reason;
pub use run_step::RunStep;
pub use status::{CaStatus, KeysetStatus, LeafState, LeafStatus, Status, UnmanagedLeaf};
pub use step::{Action, Step, Target};
