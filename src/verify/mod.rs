//! What etcd will make of a set of files.

mod survey;

pub use survey::*;
