//! Live TLS: rustls configurations for an identity, and asking a running member what it holds.

mod connection;
mod error;
mod grpc;
mod observation;
mod probe;
mod reloadable;
pub mod rustls_0_23;

pub(crate) use connection::side_by_side;
pub use error::{ProbeFailure, TlsError};
pub(crate) use observation::Refused;
pub use observation::{ClusterMember, Observation};
pub use probe::Probe;
