//! Takes over a cluster that already runs: derives a spec from its files, and imports its CAs and
//! leaves.

mod derivation;
mod import;
mod inferred;
mod kops;
mod layouts;
mod leaves;
mod members;
mod nodes;
mod outputs;

pub use derivation::Derivation;
pub(crate) use derivation::uses_of_cluster;
pub use import::ImportOptions;
pub(crate) use import::import_into;
pub(crate) use nodes::node_of;
pub(crate) use outputs::payload_at;
