//! What etcd will make of a set of files.
//!
//! The verdict is that of etcd 3.6 built with Go 1.26. `files` finds what Go sees in each file,
//! `path` looks for a chain to a trusted CA, `leaf` applies the role, and `report` tells it.

mod code;
mod files;
mod finding;
mod held;
mod leaf;
mod path;
mod report;
mod survey;
mod verifier;

pub use code::Code;
pub use files::RawFile;
pub use finding::{Finding, Severity};
pub use report::Report;
pub(crate) use report::{Cell, Checked, Link, Matrix, Metrics};
pub use survey::*;
pub use verifier::Verifier;
