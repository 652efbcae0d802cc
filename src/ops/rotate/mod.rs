//! One step of a CA rotation, in two halves. The first takes the step in memory and says which
//! ports must be seen. The second judges the evidence and reissues the leaves.

mod cross;
mod guards;
mod members;
mod need;
mod options;
mod pending;
mod position;
mod run;
mod sighting;
mod step;

pub(crate) use members::unlisted_members;
pub use options::{OneStep, Rotation};
pub(crate) use pending::begin;
pub(crate) use position::Position;
pub(crate) use run::end_run;
pub use run::{RotationRun, WholeRun};
pub(crate) use sighting::Sighting;
pub(crate) use step::{cas_ever_trusted, check_foreign_ca};
