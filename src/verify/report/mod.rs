//! What a check found, and the forms that it is told in.

mod collected;
mod contents;
mod html;
mod metrics;
mod text;
mod trace;

pub use collected::Report;
pub use contents::{CheckedCertificate, FileNote, PeerConnection, PeerMatrix, PeerVerdict};
pub(crate) use metrics::Metrics;
pub(crate) use trace::Trace;
