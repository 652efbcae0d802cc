//! Judges whatever people have: deployments, loose files, and members against each other.
//!
//! Every verdict on a certificate is the [`Verifier`](crate::Verifier)'s. This module decides
//! what to ask it.

mod authority;
mod catalog;
mod check;
mod inferred;
mod inspection;
mod matrix;
mod members;
mod programs;
mod relevance;
mod verdicts;

pub use check::Survey;
pub use inspection::Inspection;
