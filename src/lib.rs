//! Issue, verify and rotate the certificates of an etcd cluster.

mod input;
mod keyset;
mod kube;
mod plan;
mod project;
mod spec;
mod text;
mod tls;
mod value;
mod verify;
mod x509;

pub use input::*;
pub use keyset::*;
pub use kube::*;
pub use plan::*;
pub use project::*;
pub use spec::*;
pub use text::TextError;
pub use tls::*;
pub use value::*;
pub use verify::*;
pub use x509::*;
