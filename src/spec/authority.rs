//! The fields that say what a CA or a leaf is called, and who signs a CA.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::yaml::is_default;
use crate::value::{Name, ValueError, serde_as_text};
use crate::x509::write::{NameConstraint, SubjectPart, SubjectParts};

/// The parts of a subject beside `commonName` and `organizations`, under cert-manager's names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StatedParts {
    pub(crate) organizational_units: Option<Vec<String>>,
    pub(crate) countries: Option<Vec<String>>,
    pub(crate) provinces: Option<Vec<String>>,
    pub(crate) localities: Option<Vec<String>>,
    pub(crate) street_addresses: Option<Vec<String>>,
    pub(crate) postal_codes: Option<Vec<String>>,
}

impl StatedParts {
    pub(crate) fn apply_to(&self, parts: &mut SubjectParts) {
        for (part, values) in [
            (SubjectPart::OrganizationalUnit, &self.organizational_units),
            (SubjectPart::Country, &self.countries),
            (SubjectPart::Province, &self.provinces),
            (SubjectPart::Locality, &self.localities),
            (SubjectPart::StreetAddress, &self.street_addresses),
            (SubjectPart::PostalCode, &self.postal_codes),
        ] {
            if let Some(values) = values {
                parts.replace(part, values);
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StatedConstraints {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) permitted: Vec<NameConstraint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) excluded: Vec<NameConstraint>,
}

/// Who signs a keyset's CAs.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Parent {
    /// Someone else, who is sent a request.
    Csr,
    #[strum(to_string = "{0}")]
    Keyset(Name),
}

impl FromStr for Parent {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.eq_ignore_ascii_case("csr") {
            return Ok(Self::Csr);
        }
        text.parse().map(Self::Keyset)
    }
}

serde_as_text!(Parent);
