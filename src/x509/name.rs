//! Distinguished names and URI names.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use data_encoding::HEXLOWER;
use x509_parser::asn1_rs::{FromDer, Oid, ToDer, oid};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use super::error::CertificateError;
use super::go::extensions::uri_authority;
use super::go::structure::{self, Defect};
use super::go::values;
use crate::text::printable;
use crate::value::{ValueError, serde_as_text};

const COMMON_NAME: &[u8] = &oid!(raw 2.5.4.3);
const ORGANIZATION: &[u8] = &oid!(raw 2.5.4.10);

const ABBREVIATIONS: &[(&[u8], &str)] = &[
    (COMMON_NAME, "CN"),
    (ORGANIZATION, "O"),
    (&oid!(raw 2.5.4.5), "serialNumber"),
    (&oid!(raw 2.5.4.6), "C"),
    (&oid!(raw 2.5.4.7), "L"),
    (&oid!(raw 2.5.4.8), "ST"),
    (&oid!(raw 2.5.4.9), "street"),
    (&oid!(raw 2.5.4.11), "OU"),
    (&oid!(raw 2.5.4.17), "postalCode"),
    (&oid!(raw 0.9.2342.19200300.100.1.1), "UID"),
    (&oid!(raw 0.9.2342.19200300.100.1.25), "DC"),
    (&oid!(raw 1.2.840.113549.1.9.1), "emailAddress"),
];

/// The subject or issuer of a certificate.
///
/// Two names are equal when their bytes are, which is how etcd finds an issuer. A name is shown
/// in the certificate's own order, as in `O=etcd,CN=a`, with control characters escaped.
#[derive(Clone)]
pub struct DistinguishedName {
    der: Vec<u8>,
    attributes: Vec<Attribute>,
}

#[derive(Clone)]
struct Attribute {
    oid: Oid<'static>,
    /// `Err` has the hex of a value that Go does not take as text.
    value: Result<String, String>,
}

impl DistinguishedName {
    /// Reads an X.501 name.
    pub fn from_der(der: &[u8]) -> Result<Self, CertificateError> {
        let malformed = || CertificateError::malformed("name", &Defect::Field("structure"));
        let trimmed = structure::NAME.trimmed(der).ok_or_else(malformed)?;
        let (_, name) = X509Name::from_der(&trimmed).map_err(|_| malformed())?;
        Ok(Self::new(der, &name))
    }

    /// `name` is what x509-parser read from a trimmed copy of `der`.
    pub(super) fn new(der: &[u8], name: &X509Name<'_>) -> Self {
        let attribute = |pair: &AttributeTypeAndValue<'_>| Attribute {
            oid: pair.attr_type().to_owned(),
            value: values::text(pair.attr_value()).ok_or_else(|| {
                let der = pair.attr_value().to_der_vec_raw().unwrap_or_default();
                format!("#{}", HEXLOWER.encode(&der))
            }),
        };
        // Most names have one attribute, and collecting would make room for four.
        let mut attributes = Vec::with_capacity(name.iter_attributes().count());
        attributes.extend(name.iter_attributes().map(attribute));
        Self {
            der: der.to_vec(),
            attributes,
        }
    }

    /// The name exactly as it was encoded.
    pub fn der(&self) -> &[u8] {
        &self.der
    }

    /// The common name, unless it is empty. Of several, etcd takes the last.
    pub fn common_name(&self) -> Option<&str> {
        self.values(COMMON_NAME)
            .last()
            .filter(|name| !name.is_empty())
    }

    /// The organizations, in order.
    pub fn organizations(&self) -> Vec<&str> {
        self.values(ORGANIZATION).collect()
    }

    pub(super) fn values(&self, oid: &[u8]) -> impl Iterator<Item = &str> {
        let matching = self
            .attributes
            .iter()
            .filter(move |a| a.oid.as_bytes() == oid);
        matching.filter_map(|attribute| attribute.value.as_deref().ok())
    }

    pub(super) fn is_all_text(&self) -> bool {
        self.attributes.iter().all(|a| a.value.is_ok())
    }

    /// The name with string types, case, spacing and order taken out.
    pub(crate) fn folded(&self) -> String {
        let fold = |attribute: &Attribute| {
            let (Ok(value) | Err(value)) = &attribute.value;
            let words = Vec::from_iter(value.split_whitespace()).join(" ");
            format!("{}={}", attribute.oid, words.to_lowercase())
        };
        let mut parts = Vec::from_iter(self.attributes.iter().map(fold));
        parts.sort();
        parts.join("\n")
    }
}

/// The short name of an attribute, such as `CN`.
pub(super) fn abbreviation(oid: &[u8]) -> Option<&'static str> {
    Some(ABBREVIATIONS.iter().find(|(id, _)| *id == oid)?.1)
}

impl fmt::Display for DistinguishedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |Attribute { oid, value }: &Attribute| {
            let (Ok(value) | Err(value)) = value;
            let value = value.replace('\\', "\\\\").replace(',', "\\,");
            let kind =
                abbreviation(oid.as_bytes()).map_or_else(|| oid.to_id_string(), str::to_owned);
            format!("{kind}={}", printable(&value))
        };
        if self.attributes.is_empty() {
            return f.pad("(empty name)");
        }
        f.pad(&Vec::from_iter(self.attributes.iter().map(show)).join(","))
    }
}

impl fmt::Debug for DistinguishedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DistinguishedName({self})")
    }
}

impl PartialEq for DistinguishedName {
    fn eq(&self, other: &Self) -> bool {
        self.der == other.der
    }
}

impl Eq for DistinguishedName {}

impl Hash for DistinguishedName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.der.hash(state);
    }
}

/// A URI among a leaf's names, such as the SPIFFE id `spiffe://example.org/etcd/a`.
///
/// etcd gives it no meaning, but a proxy or a service mesh may.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UriName(String);

impl UriName {
    /// The URI as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its host with any port. It is empty if there is none.
    pub(super) fn authority(&self) -> String {
        uri_authority(&self.0).unwrap_or_default()
    }
}

impl FromStr for UriName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        let fault = |reason| Err(ValueError::new("URI", text, reason));
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let has_scheme =
            scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && !scheme.contains('/');
        if !has_scheme || rest.is_empty() {
            return fault("it needs a scheme, as in spiffe://example.org/etcd");
        }
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return fault("percent-encode its spaces and whatever is not ASCII");
        }
        match uri_authority(text) {
            None => fault("Go could not parse it, so etcd would refuse the certificate"),
            Some(host) if host.is_empty() && scheme.eq_ignore_ascii_case("spiffe") => {
                fault("a SPIFFE id needs a trust domain, as in spiffe://example.org/etcd")
            }
            Some(_) => Ok(Self(text.to_owned())),
        }
    }
}

impl fmt::Display for UriName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(UriName);
