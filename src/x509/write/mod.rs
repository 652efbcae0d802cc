//! Certificates, CRLs and requests, built by rcgen and signed here.

mod certificate;
mod constraints;
mod subject;
mod successor;

use rcgen::{
    CertificateParams, CertificateRevocationListParams, KeyIdMethod, RevokedCertParams,
    SerialNumber,
};
use time::{Duration, OffsetDateTime};
use x509_parser::oid_registry::OID_PKCS9_EXTENSION_REQUEST;

use super::certificate::Certificate;
use super::der::{self, Element, SET, constructed};
use super::error::KeyError;
use super::key::SigningKey;
use super::number::Serial;
use crate::value::{Host, whole_seconds};
use certificate::{Placeholder, alt_names, for_ca, key_id, splice_and_sign};

pub(crate) use certificate::{BACKDATE, Purpose, Template, is_ours, length_of_life, renewal};
pub(crate) use constraints::Constraints;
pub use constraints::NameConstraint;
pub(crate) use subject::Subject;
pub use subject::SubjectPart;

/// Position in a TBSCertList (RFC 5280, section 5.1).
const ISSUER: usize = 2;

/// A version 2 CRL in DER, the only form that etcd 3.6 reads.
///
/// etcd compares serials alone, so the list may span CAs, and `ca` need not have cRLSign. It
/// ignores `nextUpdate`; other readers get a list that stays fresh as long as the CA does.
pub(crate) fn crl<'a>(
    ca: &Certificate,
    key: SigningKey<'_>,
    number: u64,
    revoked: impl Iterator<Item = (&'a Serial, OffsetDateTime)>,
    now: OffsetDateTime,
) -> Result<Vec<u8>, KeyError> {
    let entry = |(serial, at): (&Serial, OffsetDateTime)| RevokedCertParams {
        serial_number: SerialNumber::from(serial.bytes()),
        revocation_time: whole_seconds(at),
        reason_code: None,
        invalidity_date: None,
    };
    let now = whole_seconds(now);
    let params = CertificateRevocationListParams {
        this_update: now.saturating_sub(Duration::HOUR),
        next_update: ca.not_after().max(now),
        crl_number: number.into(),
        issuing_distribution_point: None,
        revoked_certs: revoked.map(entry).collect(),
        key_identifier_method: match ca.key_id() {
            Some(id) => KeyIdMethod::PreSpecified(id.to_vec()),
            None => KeyIdMethod::Sha256,
        },
    };
    let issuer = Placeholder(key.algorithm()?).issuer(None);
    let draft = params.signed_by(&issuer).map_err(|_| KeyError::Backend)?;
    splice_and_sign(draft.der(), &[(ISSUER, ca.subject().der())], key)
}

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
