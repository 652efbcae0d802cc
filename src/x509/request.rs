//! A request for a certificate.

use x509_parser::prelude::{FromDer, ParsedCriAttribute, X509CertificationRequest};

use super::certificate::Extensions;
use super::der::{self, Element, SEQUENCE, constructed};
use super::error::{CsrError, KeyError};
use super::go::structure::Shape::Fields;
use super::go::structure::{ALGORITHM, BITS, INT64, KEY_INFO, NAME, Shape, SignatureFault};
use super::key::{PrivateKey, PublicKey, Signature, SigningKey};
use super::name::DistinguishedName;
use super::{pem, write};
use crate::value::Host;

const BODY: Shape = Fields(SEQUENCE, &[INT64, NAME, KEY_INFO]);
const REQUEST: Shape = Fields(SEQUENCE, &[BODY, ALGORITHM, BITS]);

/// A PKCS#10 request for a certificate.
#[derive(Clone, Debug)]
pub struct CertificateRequest {
    der: Vec<u8>,
    subject: DistinguishedName,
    hosts: Vec<Host>,
    public_key: PublicKey,
    /// Why no certificate should be issued for it.
    pub(crate) fault: Option<CsrError>,
}

impl CertificateRequest {
    /// Makes a request for `key`, signed by it.
    pub fn new(
        key: &PrivateKey,
        common_name: Option<&str>,
        organizations: &[&str],
        hosts: &[Host],
    ) -> Result<Self, KeyError> {
        let subject = write::Subject::new(common_name, organizations);
        let subject = subject.to_der(None);
        let der = write::request(SigningKey::InMemory(key), &subject, hosts)?;
        Self::read(&der).ok_or(KeyError::Backend)
    }

    /// Makes a request for a CA's certificate. `subject` is in DER.
    pub(crate) fn for_ca(
        key: SigningKey<'_>,
        subject: &[u8],
        constraints: &write::Constraints,
    ) -> Result<Self, KeyError> {
        Self::read(&write::ca_request(key, subject, constraints)?).ok_or(KeyError::Backend)
    }

    /// Reads the first request of a file, as PEM or DER, and checks its key and signature.
    pub fn parse(bytes: &[u8]) -> Result<Self, CsrError> {
        let scan = pem::scan(bytes);
        let is_damaged = scan.damaged.iter().any(|b| b.label.ends_with("REQUEST"));
        let mut request = match scan.blocks.iter().find(|b| b.may_be("CERTIFICATE REQUEST")) {
            Some(block) => Self::read(&block.der).ok_or(CsrError::Malformed)?,
            None if is_damaged => return Err(CsrError::Malformed),
            None => return Err(CsrError::NotFound),
        };
        request.fault.take().map_or(Ok(request), Err)
    }

    /// Reads DER, whether or not the request has a fault.
    pub(crate) fn read(der: &[u8]) -> Option<Self> {
        let parts = Vec::from_iter(REQUEST.first(der)?.children().take(3));
        let bare = without_attributes(&parts);
        let parsed = X509CertificationRequest::from_der(der);
        let (_, parsed) = parsed
            .or_else(|_| X509CertificationRequest::from_der(&bare))
            .ok()?;
        let body = &parsed.certification_request_info;
        let hosts =
            body.iter_attributes()
                .find_map(|attribute| match attribute.parsed_attribute() {
                    ParsedCriAttribute::ExtensionRequest(wanted) => {
                        Some(Extensions::read(&wanted.extensions).0.names.hosts())
                    }
                    _ => None,
                });

        let mut fields = parts[0].children().skip(1).map(|field| field.whole);
        let subject = DistinguishedName::from_der(fields.next()?).ok()?;
        let public_key = PublicKey::new(fields.next()?, &body.subject_pki);
        let signature = Signature::new(&parsed.signature_algorithm, &parsed.signature_value);
        Some(Self {
            der: der.to_vec(),
            subject,
            hosts: hosts.unwrap_or_default(),
            fault: fault(&public_key, signature.check(der, &public_key)),
            public_key,
        })
    }

    /// The subject that the sender asks for.
    pub fn subject(&self) -> &DistinguishedName {
        &self.subject
    }

    /// The DNS names, then the IP addresses, that the sender asks for.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The key that the certificate would be for.
    pub fn public_key(&self) -> &PublicKey {
        &self.public_key
    }

    /// The request as one PEM block.
    pub fn to_pem(&self) -> String {
        pem::encode("CERTIFICATE REQUEST", &self.der)
    }
}

/// x509-parser refuses a whole request for a missing list of attributes, or an unusual challenge
/// password in it. Nothing that is signed comes from there, so such a request is read without it.
fn without_attributes(parts: &[Element<'_>]) -> Vec<u8> {
    let mut fields = Vec::from_iter(parts[0].children().take(3).map(|field| field.whole));
    fields.push(const { &[constructed(0), 0] });
    der::sequence(&[&der::sequence(&fields), parts[1].whole, parts[2].whole])
}

fn fault(key: &PublicKey, signature: Result<(), SignatureFault>) -> Option<CsrError> {
    if let Some(defect) = key.defect() {
        return Some(CsrError::UnusableKey(defect.to_string()));
    }
    if !key.suits_tls() || key.rsa_bits() > Some(8192) {
        return Some(CsrError::UnusableKey(key.to_string()));
    }
    match signature.err()? {
        SignatureFault::Algorithm(name) => Some(CsrError::SignatureAlgorithm(name)),
        _ => Some(CsrError::BadSignature),
    }
}

impl PublicKey {
    /// The key in a PKCS#10 certificate request, as PEM or DER, once its signature is checked.
    ///
    /// Nothing else is taken from a request: its subject, names and extensions are only what the
    /// sender would like.
    pub fn from_csr(bytes: &[u8]) -> Result<Self, CsrError> {
        CertificateRequest::parse(bytes).map(|request| request.public_key)
    }
}

impl PartialEq for CertificateRequest {
    fn eq(&self, other: &Self) -> bool {
        self.der == other.der
    }
}

impl Eq for CertificateRequest {}
