//! The subject of a certificate that is yet to be made.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::text::printable;
use crate::x509::der::{self, SET};
use crate::x509::name::{DistinguishedName, abbreviation};

// The tags of two string types.
const UTF8: u8 = 0x0c;
const PRINTABLE: u8 = 0x13;

/// The parts of a name that a spec or a request can state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subject {
    pub(crate) common_name: Option<String>,
    pub(crate) organizations: Vec<String>,
    /// In the order in which Go writes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) parts: Vec<(SubjectPart, String)>,
}

impl Subject {
    pub(crate) fn of(name: &DistinguishedName) -> Self {
        let values = |&part: &SubjectPart| {
            let values = Vec::from_iter(name.values(&[0x55, 4, part.arc()]).map(str::to_owned));
            values.into_iter().map(move |value| (part, value))
        };
        Self {
            parts: SubjectPart::VARIANTS.iter().flat_map(values).collect(),
            ..Self::new(name.common_name(), &name.organizations())
        }
    }

    pub(crate) fn new(common_name: Option<&str>, organizations: &[&str]) -> Self {
        Self {
            common_name: common_name.map(str::to_owned),
            organizations: organizations.iter().map(|&name| name.into()).collect(),
            parts: Vec::new(),
        }
    }

    pub(crate) fn values(&self, part: SubjectPart) -> Vec<String> {
        let values = self.parts.iter().filter(|(other, _)| *other == part);
        values.map(|(_, value)| value.clone()).collect()
    }

    pub(crate) fn add(&mut self, part: SubjectPart, value: &str) {
        let end = self.parts.partition_point(|(other, _)| *other <= part);
        self.parts.insert(end, (part, value.to_owned()));
    }

    pub(crate) fn replace(&mut self, part: SubjectPart, values: &[String]) {
        self.parts.retain(|(other, _)| *other != part);
        values.iter().for_each(|value| self.add(part, value));
    }

    /// Encodes in Go's order and string types, so that a CA's name is the one kOps would give it.
    pub(crate) fn to_der(&self, serial_number: Option<&str>) -> Vec<u8> {
        let organizations = self.organizations.iter().map(|name| (10, name.as_str()));
        let parts = self
            .parts
            .iter()
            .map(|(part, value)| (part.arc(), value.as_str()));
        let is_unit = |(arc, _): &(u8, &str)| *arc == SubjectPart::OrganizationalUnit.arc();
        let (units, places): (Vec<_>, Vec<_>) = parts.partition(is_unit);
        let attributes = places
            .into_iter()
            .chain(organizations)
            .chain(units)
            .chain(self.common_name.as_deref().map(|name| (3, name)))
            .chain(serial_number.map(|number| (5, number)));
        let is_printable = |c: char| c.is_ascii_alphanumeric() || " '()+,-./:=?".contains(c);
        let encode = |(attribute, value): (u8, &str)| {
            let is_plain = value.chars().all(is_printable);
            let tag = if is_plain { PRINTABLE } else { UTF8 };
            let value = der::encode(tag, &[value.as_bytes()]);
            let pair = der::sequence(&[&der::oid(&[0x55, 4, attribute]), &value]);
            der::encode(SET, &[&pair])
        };
        der::sequence(&[&Vec::from_iter(attributes.flat_map(encode))])
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let common_name = self.common_name.iter().map(|name| format!("CN={name}"));
        let organizations = self.organizations.iter().map(|name| format!("O={name}"));
        let others = self
            .parts
            .iter()
            .map(|(part, value)| format!("{part}={value}"));
        let parts = Vec::from_iter(common_name.chain(organizations).chain(others));
        f.write_str(&printable(&parts.join(",")))
    }
}

/// A part of a subject beside the common name and the organizations. etcd gives these no meaning.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, VariantArray, Serialize, Deserialize,
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum SubjectPart {
    /// `C`, a code of two capital letters.
    Country,
    /// `ST`, a state or province.
    Province,
    /// `L`, such as a city.
    Locality,
    /// `street`.
    StreetAddress,
    /// `postalCode`.
    PostalCode,
    /// `OU`.
    OrganizationalUnit,
}

impl SubjectPart {
    /// The last number of its identifier, after 2.5.4.
    pub(super) fn arc(self) -> u8 {
        match self {
            Self::Country => 6,
            Self::Province => 8,
            Self::Locality => 7,
            Self::StreetAddress => 9,
            Self::PostalCode => 17,
            Self::OrganizationalUnit => 11,
        }
    }
}

impl fmt::Display for SubjectPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(abbreviation(&[0x55, 4, self.arc()]).unwrap_or_default())
    }
}
