use rcgen::{CertificateParams, KeyIdMethod};
use x509_parser::oid_registry::OID_PKCS9_EXTENSION_REQUEST;

use super::certificate::{alt_names, for_ca, key_id};
use super::constraints::Constraints;
use super::splice::{Placeholder, splice_and_sign};
use crate::value::Host;
use crate::x509::der::{self, Element, SET, constructed};
use crate::x509::error::KeyError;
use crate::x509::signer::SigningKey;

// Positions in a CertificationRequestInfo (RFC 2986, section 4.1).
const SUBJECT: usize = 1;
const PUBLIC_KEY: usize = 2;
const ATTRIBUTES: usize = 3;

pub(crate) fn request(
    key: SigningKey<'_>,
    subject: &[u8],
    hosts: &[Host],
) -> Result<Vec<u8>, KeyError> {
    let mut params = CertificateParams::default();
    params.subject_alt_names = alt_names(hosts).map_err(|_| KeyError::Backend)?;
    let draft = params.serialize_request(&Placeholder(key.algorithm()?));
    let fields = [(SUBJECT, subject), (PUBLIC_KEY, key.public_key().der())];
    splice_and_sign(draft.map_err(|_| KeyError::Backend)?.der(), &fields, key)
}

/// A request for a CA's certificate, which asks for the extensions that we would give it.
pub(crate) fn ca_request(
    key: SigningKey<'_>,
    subject: &[u8],
    constraints: &Constraints,
) -> Result<Vec<u8>, KeyError> {
    let placeholder = Placeholder(key.algorithm()?);
    let mut params = for_ca(CertificateParams::default(), constraints);
    params.key_identifier_method = KeyIdMethod::PreSpecified(key_id(key.public_key()));
    let model = params
        .self_signed(&placeholder)
        .or(Err(KeyError::Backend))?;
    let body = Element::of(model.der()).first();
    let extensions = body.children().last().unwrap_or_default().first();
    let attribute = der::sequence(&[
        &der::oid(OID_PKCS9_EXTENSION_REQUEST.as_bytes()),
        &der::encode(SET, &[extensions.whole]),
    ]);

    let draft = CertificateParams::default().serialize_request(&placeholder);
    let fields = [
        (SUBJECT, subject),
        (PUBLIC_KEY, key.public_key().der()),
        (ATTRIBUTES, &der::encode(constructed(0), &[&attribute])),
    ];
    splice_and_sign(draft.or(Err(KeyError::Backend))?.der(), &fields, key)
}
