//! What a check found, and the forms that it is told in.

mod contents;
mod finding;
mod html;
mod metrics;
mod symptom;
mod text;

pub(crate) use contents::Trace;
pub use contents::{CheckedCertificate, FileNote, PeerConnection, PeerMatrix, PeerVerdict, Report};
pub use finding::{CertificateFacts, Code, Finding, Severity};
pub(crate) use finding::{LaterRule, count, list};
pub(crate) use metrics::{Metrics, lifetime};
pub(crate) use symptom::{About, Symptom};
