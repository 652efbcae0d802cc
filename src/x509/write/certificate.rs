//! A certificate to be signed, new or renewed.

use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DistinguishedName,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose, SanType, SerialNumber,
    SignatureAlgorithm,
};
use time::{Duration, OffsetDateTime};

use super::constraints::Constraints;
use super::subject::Subject;
use super::successor;
use crate::value::{Host, whole_seconds};
use crate::x509::certificate::Certificate;
use crate::x509::der::{self, Element, OCTET_STRING, constructed, primitive};
use crate::x509::error::KeyError;
use crate::x509::go::extensions::AUTHORITY_KEY_ID;
use crate::x509::identity::Usage;
use crate::x509::key::{PublicKey, SigningKey};
use crate::x509::name::UriName;
use crate::x509::number::Serial;

// Positions in a TBSCertificate (RFC 5280, section 4.1).
pub(super) const VERSION: usize = 0;
const ISSUER: usize = 3;
pub(super) const SUBJECT: usize = 5;
const PUBLIC_KEY: usize = 6;
pub(super) const EXTENSIONS: usize = 7;

/// How far a member's clock may lag ours before it refuses a new leaf.
pub(crate) const BACKDATE: Duration = Duration::HOUR;

/// Everything that a new certificate says. Its dates must lie in the years 1950 to 9999.
pub(crate) struct Template<'a> {
    pub(crate) subject: &'a Subject,
    /// `None` for a CA that signs itself.
    pub(crate) issuer: Option<&'a Certificate>,
    pub(crate) public_key: &'a PublicKey,
    pub(crate) serial: &'a Serial,
    pub(crate) not_before: OffsetDateTime,
    pub(crate) not_after: OffsetDateTime,
    pub(crate) purpose: Purpose<'a>,
    /// The leaf that this one replaces, if all that the template does not change is to be kept.
    pub(crate) model: Option<&'a Certificate>,
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// It has exactly the usages that kOps leaves alone. A `numbered` CA has its serial in its
    /// subject, which sets it apart from earlier generations.
    Ca {
        numbered: bool,
        constraints: &'a Constraints,
    },
    Leaf {
        usages: &'a [Usage],
        hosts: &'a [Host],
        uris: &'a [UriName],
    },
    /// As another issuer would write it, whether or not that suits etcd.
    Foreign {
        ca: Option<&'a Constraints>,
        names: &'a [SanType],
        purposes: &'a [ExtendedKeyUsagePurpose],
    },
}

impl Template<'_> {
    pub(crate) fn sign(&self, key: SigningKey<'_>) -> Result<Certificate, KeyError> {
        let numbered = matches!(self.purpose, Purpose::Ca { numbered: true, .. });
        let number = numbered.then(|| self.serial.to_decimal());
        let subject = self.subject.to_der(number.as_deref());
        let (issuer, issuer_key_id) = match self.issuer {
            None => (&subject[..], None),
            Some(issuer) => (issuer.subject().der(), issuer.key_id()),
        };

        let mut params = self.params().map_err(|_| KeyError::Backend)?;
        // rcgen would invent an identifier for an issuer that has none.
        params.use_authority_key_identifier_extension = issuer_key_id.is_some();
        let placeholder = Placeholder(key.algorithm()?);
        let draft = params.signed_by(&placeholder, &placeholder.issuer(issuer_key_id));
        let draft = draft.map_err(|_| KeyError::Backend)?;
        let mut replacements = vec![
            (ISSUER, issuer),
            (SUBJECT, &subject[..]),
            (PUBLIC_KEY, self.public_key.der()),
        ];
        let kept = self
            .model
            .map(|model| successor::fields(self, model, draft.der()));
        replacements.extend(kept.iter().flatten().map(|(at, field)| (*at, &field[..])));
        let der = splice_and_sign(draft.der(), &replacements, key)?;
        Certificate::from_der(&der).map_err(|_| KeyError::Backend)
    }

    fn params(&self) -> Result<CertificateParams, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.serial_number = Some(SerialNumber::from(self.serial.bytes()));
        params.not_before = whole_seconds(self.not_before);
        params.not_after = whole_seconds(self.not_after);
        params.key_identifier_method = KeyIdMethod::PreSpecified(key_id(self.public_key));
        if *self.subject == Subject::default() {
            // This makes the names critical, as RFC 5280 section 4.2.1.6 asks.
            params.distinguished_name = DistinguishedName::new();
        }

        let (usages, hosts, uris) = match self.purpose {
            Purpose::Ca { constraints, .. } => return Ok(for_ca(params, constraints)),
            Purpose::Foreign {
                ca,
                names,
                purposes,
            } => {
                params.is_ca = IsCa::ExplicitNoCa;
                (params.subject_alt_names, params.extended_key_usages) =
                    (names.to_vec(), purposes.to_vec());
                return Ok(ca.into_iter().fold(params, for_ca));
            }
            Purpose::Leaf {
                usages,
                hosts,
                uris,
            } => (usages, hosts, uris),
        };

        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        if self.public_key.rsa_bits().is_some() {
            params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
        }
        params.extended_key_usages = Vec::from_iter(usages.iter().map(|usage| match usage {
            Usage::ServerAuth => ExtendedKeyUsagePurpose::ServerAuth,
            Usage::ClientAuth => ExtendedKeyUsagePurpose::ClientAuth,
        }));
        params.subject_alt_names = alt_names(hosts)?;
        for uri in uris {
            params
                .subject_alt_names
                .push(SanType::URI(uri.as_str().try_into()?));
        }
        Ok(params)
    }
}

/// Whether the certificate was written here, going by how its key identifier was made.
pub(crate) fn is_ours(certificate: &Certificate) -> bool {
    certificate.key_id() == Some(&key_id(certificate.public_key()))
}

/// How long a certificate lasts. In a life of minutes, the hour by which ours are backdated would
/// outweigh the rest.
pub(crate) fn length_of_life(certificate: &Certificate) -> Duration {
    let span = certificate.not_after() - certificate.not_before();
    if is_ours(certificate) && span > BACKDATE {
        span - BACKDATE
    } else {
        span
    }
}

pub(super) fn key_id(key: &PublicKey) -> Vec<u8> {
    digest(&SHA256, key.der()).as_ref()[..20].to_vec()
}

pub(super) fn for_ca(
    mut params: CertificateParams,
    constraints: &Constraints,
) -> CertificateParams {
    params.is_ca = IsCa::Ca(match constraints.path_length {
        Some(length) => BasicConstraints::Constrained(length),
        None => BasicConstraints::Unconstrained,
    });
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    // rcgen's own type has no constraint on URIs.
    if let Some(value) = constraints.to_der() {
        let mut extension = CustomExtension::from_oid_content(&[2, 5, 29, 30], value);
        extension.set_criticality(true);
        params.custom_extensions.push(extension);
    }
    params
}

pub(super) fn alt_names(hosts: &[Host]) -> Result<Vec<SanType>, rcgen::Error> {
    let name = |host: &Host| match host.ip() {
        Some(ip) => Ok(SanType::IpAddress(ip)),
        None => host.to_string().try_into().map(SanType::DnsName),
    };
    hosts.iter().map(name).collect()
}

/// A CA signed again with a new serial and dates, by `issuer` or else by itself.
///
/// Its version, subject, key and extensions stay byte for byte, but for the
/// authorityKeyIdentifier, which may name the old serial.
pub(crate) fn renewal(
    ca: &Certificate,
    issuer: Option<&Certificate>,
    key: SigningKey<'_>,
    serial: &Serial,
    not_before: OffsetDateTime,
    not_after: OffsetDateTime,
) -> Result<Certificate, KeyError> {
    let mut params = CertificateParams::default();
    params.serial_number = Some(serial.bytes().into());
    (params.not_before, params.not_after) = (whole_seconds(not_before), whole_seconds(not_after));
    // This gives the draft a field of extensions to replace.
    params.is_ca = IsCa::ExplicitNoCa;
    let draft = params.self_signed(&Placeholder(key.algorithm()?));

    let kept = extensions_of(ca.der()).filter(|one| id_of(*one) != AUTHORITY_KEY_ID);
    let authority = issuer.and_then(Certificate::key_id).map(authority_key_id);
    let extensions = Vec::from_iter(kept.map(|one| one.whole).chain(authority.as_deref()));
    let fields = [
        (VERSION, version_of(ca.der())),
        (ISSUER, issuer.unwrap_or(ca).subject().der()),
        (SUBJECT, ca.subject().der()),
        (PUBLIC_KEY, ca.public_key().der()),
        (EXTENSIONS, &extensions_field(&extensions)),
    ];
    let der = splice_and_sign(draft.or(Err(KeyError::Backend))?.der(), &fields, key)?;
    Certificate::from_der(&der).or(Err(KeyError::Backend))
}

/// The encoded version of a certificate. It is empty for version 1.
pub(super) fn version_of(certificate: &[u8]) -> &[u8] {
    Element::of(certificate).first().child(constructed(0)).whole
}

pub(super) fn extensions_of(certificate: &[u8]) -> impl Iterator<Item = Element<'_>> {
    let body = Element::of(certificate).first();
    body.child(constructed(3)).first().children()
}

pub(super) fn id_of(extension: Element<'_>) -> &[u8] {
    extension.first().content
}

pub(super) fn extensions_field(extensions: &[&[u8]]) -> Vec<u8> {
    match extensions {
        [] => Vec::new(),
        _ => der::encode(constructed(3), &[&der::sequence(extensions)]),
    }
}

fn authority_key_id(id: &[u8]) -> Vec<u8> {
    let value = der::sequence(&[&der::encode(primitive(0), &[id])]);
    der::sequence(&[
        &der::oid(AUTHORITY_KEY_ID),
        &der::encode(OCTET_STRING, &[&value]),
    ])
}

// rcgen re-encodes names, keeping one value of a repeated attribute, and knows few kinds of
// public key. Go matches an issuer byte for byte. So rcgen lays a structure out around
// placeholders, the exact names and key are spliced in, and the result is signed once.

/// Stands in for both keys while rcgen lays a structure out.
#[derive(Clone, Copy)]
pub(super) struct Placeholder(pub(super) &'static SignatureAlgorithm);

impl Placeholder {
    pub(super) fn issuer(self, key_id: Option<&[u8]>) -> Issuer<'static, Self> {
        let mut params = CertificateParams::default();
        params.key_identifier_method = KeyIdMethod::PreSpecified(key_id.unwrap_or(&[]).to_vec());
        Issuer::new(params, self)
    }
}

impl rcgen::PublicKeyData for Placeholder {
    fn der_bytes(&self) -> &[u8] {
        &[]
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0
    }
}

impl rcgen::SigningKey for Placeholder {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}

/// Replaces fields of `draft`'s signed part, by position, and signs it.
pub(super) fn splice_and_sign(
    draft: &[u8],
    replacements: &[(usize, &[u8])],
    key: SigningKey<'_>,
) -> Result<Vec<u8>, KeyError> {
    let mut parts = Element::of(draft).children();
    let (body, algorithm) = parts.next().zip(parts.next()).ok_or(KeyError::Backend)?;
    let mut fields = Vec::from_iter(body.children().map(|field| field.whole));
    for (position, replacement) in replacements {
        *fields.get_mut(*position).ok_or(KeyError::Backend)? = replacement;
    }
    let body = der::sequence(&fields);
    let signature = der::bit_string(&key.sign(&body)?);
    Ok(der::sequence(&[&body, algorithm.whole, &signature]))
}
