use std::fmt;
use std::hash::{Hash, Hasher};

use super::der::{Der, Element, SEQUENCE, SET, show_oid};
use super::number::to_hex;
use super::{CertificateError, Defect};
use crate::text::printable;

const COMMON_NAME: &[u8] = &[0x55, 4, 3];
const ORGANIZATION: &[u8] = &[0x55, 4, 10];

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
    oid: Vec<u8>,
    /// `Err` has the hex of a value that Go does not take as text.
    value: Result<String, String>,
}

impl DistinguishedName {
    /// Reads an X.501 name.
    pub fn from_der(der: &[u8]) -> Result<Self, CertificateError> {
        let mut input = Der(der);
        let name = Self::read(&mut input).filter(|_| input.is_empty());
        name.ok_or_else(|| Defect::Field("structure").of("name"))
    }

    pub(super) fn read(input: &mut Der<'_>) -> Option<Self> {
        let name = input.element(SEQUENCE)?;
        let mut attributes = Vec::new();
        Der(name.content).each(|sets| {
            sets.enter(SET)?.each(|set| {
                let mut pair = set.enter(SEQUENCE)?;
                let (oid, value) = (pair.oid()?.to_vec(), pair.any()?);
                let value = text_of(value).ok_or_else(|| format!("#{}", to_hex(value.whole)));
                attributes.push(Attribute { oid, value });
                Some(())
            })
        })?;
        let der = name.whole.to_vec();
        Some(Self { der, attributes })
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

    fn values(&self, oid: &'static [u8]) -> impl Iterator<Item = &str> {
        let matching = self.attributes.iter().filter(move |a| a.oid == oid);
        matching.filter_map(|attribute| attribute.value.as_deref().ok())
    }

    pub(super) fn is_all_text(&self) -> bool {
        self.attributes
            .iter()
            .all(|attribute| attribute.value.is_ok())
    }

    /// The name with string types, case, spacing and order taken out.
    pub(crate) fn folded(&self) -> String {
        let fold = |attribute: &Attribute| {
            let (Ok(value) | Err(value)) = &attribute.value;
            let words: Vec<&str> = value.split_whitespace().collect();
            format!(
                "{}={}",
                to_hex(&attribute.oid),
                words.join(" ").to_lowercase()
            )
        };
        let mut parts: Vec<String> = self.attributes.iter().map(fold).collect();
        parts.sort();
        parts.join("\n")
    }
}

/// The string types that Go reads, under its rules for each.
fn text_of(value: Element<'_>) -> Option<String> {
    let latin1 = |allowed: fn(&u8) -> bool| {
        let characters = value.content.iter().map(|byte| char::from(*byte));
        value
            .content
            .iter()
            .all(allowed)
            .then(|| characters.collect())
    };
    match value.tag {
        0x0c => str::from_utf8(value.content).ok().map(str::to_owned),
        0x12 => latin1(|b| b.is_ascii_digit() || *b == b' '),
        0x13 => latin1(|b| b.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(b)),
        0x14 => latin1(|_| true),
        0x16 => latin1(u8::is_ascii),
        0x1e => {
            let units = value.content.strip_suffix(&[0, 0]).unwrap_or(value.content);
            let character = |unit: &[u8]| match u16::from_be_bytes(unit.try_into().ok()?) {
                0xfdd0..=0xfdef | 0xfffe.. => None,
                unit => char::from_u32(unit.into()),
            };
            units.chunks(2).map(character).collect()
        }
        _ => None,
    }
}

fn abbreviation(oid: &[u8]) -> Option<&'static str> {
    Some(match oid {
        COMMON_NAME => "CN",
        ORGANIZATION => "O",
        [0x55, 4, 5] => "serialNumber",
        [0x55, 4, 6] => "C",
        [0x55, 4, 7] => "L",
        [0x55, 4, 8] => "ST",
        [0x55, 4, 9] => "street",
        [0x55, 4, 11] => "OU",
        [0x55, 4, 17] => "postalCode",
        b"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x01" => "UID",
        b"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x19" => "DC",
        b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x01" => "emailAddress",
        _ => return None,
    })
}

impl fmt::Display for DistinguishedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |Attribute { oid, value }: &Attribute| {
            let (Ok(value) | Err(value)) = value;
            let value = value.replace('\\', "\\\\").replace(',', "\\,");
            let kind = abbreviation(oid).map_or_else(|| show_oid(oid), str::to_owned);
            format!("{kind}={}", printable(&value))
        };
        let parts: Vec<String> = self.attributes.iter().map(show).collect();
        match parts.is_empty() {
            true => f.pad("(empty name)"),
            false => f.pad(&parts.join(",")),
        }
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
