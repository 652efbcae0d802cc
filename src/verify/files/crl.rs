//! A `--client-crl-file` or `--peer-crl-file`.
//!
//! etcd compares serial numbers alone: not the issuer, the signature or the dates.

use std::collections::HashSet;

use super::raw::RawFile;
use crate::verify::code::Code;
use crate::verify::finding::{Finding, LaterRule};
use crate::verify::sourced::Sourced;
use crate::x509::{Crl, Defect, DistinguishedName, Serial};

const REMAKE: &str = "put a version 2 CRL there in DER, even one that lists nothing";

#[derive(Debug)]
pub(crate) struct Revocations {
    name: String,
    /// Why etcd cannot read the file.
    pub(crate) fault: Option<Finding>,
    issuer: Option<DistinguishedName>,
    serials: HashSet<Serial>,
}

impl Revocations {
    pub(crate) fn read(file: RawFile<'_>) -> Self {
        let (crl, fault) = match Crl::read(file.bytes) {
            Ok(crl) => {
                let fault = crl.defect().map(|defect| malformed(file.name, defect));
                (Some(crl), fault)
            }
            Err(defect) => match Crl::parse_all(file.bytes) {
                Ok(crls) => {
                    let cause = "the CRL is PEM; etcd 3.5 takes that, but 3.6 reads only DER";
                    let fix = "convert it with `openssl crl -outform DER`";
                    let fault = unreadable(file.name, cause, fix);
                    let fault = fault.under_rule(Some(LaterRule::StrictCrl));
                    (crls.into_iter().next(), Some(fault))
                }
                Err(_) if file.bytes.is_empty() => (
                    None,
                    Some(unreadable(file.name, "the file is empty", REMAKE)),
                ),
                Err(_) => (None, Some(malformed(file.name, &defect))),
            },
        };

        let listed = crl.iter().flat_map(Crl::serials);
        Self {
            name: file.name.to_owned(),
            fault,
            serials: listed.map(Serial::without_sign).collect(),
            issuer: crl.map(|crl| crl.issuer().clone()),
        }
    }

    pub(crate) fn lists(&self, serial: &Serial) -> bool {
        self.serials.contains(&serial.without_sign())
    }

    /// etcd looks up every certificate that is sent, and not the leaf alone.
    pub(in crate::verify) fn check(&self, sourced: &Sourced) -> Option<Finding> {
        let serial = self
            .serials
            .get(&sourced.certificate.serial().without_sign())?;
        let (name, subject) = (&self.name, sourced.certificate.subject());
        let mut message = format!("{name} lists the serial {serial} of {subject}");
        if let Some(other) = self
            .issuer
            .as_ref()
            .filter(|i| *i != sourced.certificate.issuer())
        {
            message += &format!("; the CRL is from {other}, but etcd compares serials alone");
        }
        Some(sourced.error(
            Code::Revoked,
            message,
            "issue a new certificate, for a new key",
        ))
    }
}

fn malformed(file: &str, defect: &Defect) -> Finding {
    match defect {
        Defect::CrlVersion => unreadable(
            file,
            "the CRL is not version 2; etcd 3.5 takes that, but 3.6 does not",
            "make it again with a CRL number, which makes it version 2",
        )
        .under_rule(Some(LaterRule::StrictCrl)),
        _ => unreadable(
            file,
            &format!("Go cannot parse the CRL, since {defect}"),
            REMAKE,
        ),
    }
}

fn unreadable(file: &str, cause: &str, fix: &str) -> Finding {
    let message = format!("{cause}, and etcd then refuses every connection");
    Finding::error(Code::CrlFormat, file, message, fix)
}
