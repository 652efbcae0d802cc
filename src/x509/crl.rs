//! A revocation list, as it was read.

use std::fmt;

use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Extension};

use super::certificate::Certificate;
use super::error::CertificateError;
use super::go::extensions::{self, CRL, CRL_ENTRY, Rule};
use super::go::structure::{self, Defect};
use super::key::Signature;
use super::name::DistinguishedName;
use super::number::Serial;
use super::pem;

/// A certificate revocation list.
pub(crate) struct Crl {
    der: Vec<u8>,
    signature: Signature,
    issuer: DistinguishedName,
    serials: Vec<Serial>,
    defect: Option<Defect>,
}

impl Crl {
    /// Reads every CRL of a file. A damaged block is an error, since it may have been one.
    pub(crate) fn parse_all(bytes: &[u8]) -> Result<Vec<Self>, CertificateError> {
        let scan = pem::scan(bytes);
        if let Some(block) = scan.damaged.first() {
            return Err(CertificateError::DamagedPem { line: block.line });
        }
        let blocks = scan.blocks.iter().filter(|block| block.may_be("CRL"));
        let crls: Result<Vec<_>, _> = blocks.map(|block| Self::read(&block.der)).collect();
        match crls.map_err(|defect| CertificateError::malformed("CRL", &defect))? {
            crls if crls.is_empty() => Err(CertificateError::NotFound { kind: "CRL" }),
            crls => Ok(crls),
        }
    }

    /// Reads DER. Like Go, it ignores whatever follows.
    pub(crate) fn read(der: &[u8]) -> Result<Self, Defect> {
        let found = structure::crl(der)?;
        let parsed = CertificateRevocationList::from_der(&found.trimmed);
        let (_, crl) = parsed.or(Err(Defect::Field("body")))?;
        let body = &crl.tbs_cert_list;
        let issuer = DistinguishedName::new(found.issuer, &body.issuer);
        let revoked = body.revoked_certificates.iter();

        let defect_in = |rules: &[Rule], list: &[X509Extension<'_>]| {
            let mut outcomes = list.iter().map(|one| extensions::check(rules, one));
            outcomes.find_map(Result::err)
        };
        let defect = Defect::first([
            found.defect,
            (!issuer.is_all_text()).then_some(Defect::Field("issuer's text")),
            (revoked.clone()).find_map(|entry| defect_in(CRL_ENTRY, entry.extensions())),
            defect_in(CRL, body.extensions()),
        ]);
        let serials = revoked.map(|entry| Serial::from_twos_complement(entry.raw_serial()));
        Ok(Self {
            der: der.to_vec(),
            signature: Signature::new(&crl.signature_algorithm, &crl.signature_value),
            issuer,
            serials: serials.collect(),
            defect,
        })
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    pub(crate) fn issuer(&self) -> &DistinguishedName {
        &self.issuer
    }

    /// The revoked serials, in the list's order.
    pub(crate) fn serials(&self) -> &[Serial] {
        &self.serials
    }

    /// Why Go would not parse it.
    pub(crate) fn defect(&self) -> Option<&Defect> {
        self.defect.as_ref()
    }

    pub(crate) fn is_signed_by(&self, ca: &Certificate) -> bool {
        self.issuer() == ca.subject() && self.signature.check(&self.der, ca.public_key()).is_ok()
    }
}

impl fmt::Debug for Crl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Crl({}, {} revoked)", self.issuer, self.serials.len())
    }
}
