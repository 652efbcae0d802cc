//! Judges whatever people have: deployments, loose files, and members against each other.
//!
//! Every verdict on a certificate is the [`Verifier`](crate::Verifier)'s. This module decides
//! what to ask it.

mod catalog;
mod cert_manager;
mod check;
mod inferred;
mod inspection;
mod logs;
mod matrix;
mod members;
mod programs;
mod verdicts;

pub(crate) use catalog::{Case, CrlFile};
pub(crate) use check::Options;
pub use check::Survey;
pub use inspection::Inspection;
