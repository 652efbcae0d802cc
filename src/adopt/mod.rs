//! A spec from a deployment that exists: its members, their leaves, and the outputs that replace
//! the files and Secrets which it uses.

mod derivation;
mod import;
mod inferred;
mod kops;
mod layouts;
mod leaves;
mod members;
mod outputs;

pub use derivation::Derivation;
pub use import::ImportOptions;
pub(crate) use import::import_into;
