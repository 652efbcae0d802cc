//! Takes over a cluster that already runs: derives a spec from its files, and imports its CAs and
//! leaves.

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
