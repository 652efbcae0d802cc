//! Certificates, CRLs and requests, built by rcgen and signed here.

mod certificate;
mod constraints;
mod crl;
mod renewal;
mod request;
mod splice;
mod subject;
mod subject_part;

pub(crate) use certificate::{Purpose, Template, is_ours};
pub(crate) use constraints::Constraints;
pub use constraints::NameConstraint;
pub(crate) use crl::crl;
pub(crate) use renewal::renewal;
pub(crate) use request::{ca_request, request};
pub(crate) use subject::Subject;
pub use subject_part::SubjectPart;
pub(crate) use subject_part::SubjectParts;
