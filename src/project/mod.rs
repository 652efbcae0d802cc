//! The public entry points to the operations. Each loads the state, probes if a guard needs it, runs
//! one operation, commits, and delivers the outputs. [`Engine`] hands them back as values, and
//! [`Project`] writes them to a folder.

#[cfg(feature = "kubernetes")]
mod deploying;
mod driver;
mod engine;
mod issue;
mod links;
mod lockfile;
mod migration;
mod on_disk;
mod outcome;
mod probing;
mod rotating;
mod runner;

pub use engine::{Delivery, Engine, InMemory};
pub use on_disk::{OnDisk, Project};
pub use outcome::Outcome;
