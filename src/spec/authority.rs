//! The fields that say what a CA or a leaf is called, and who signs a CA.

use super::error::SpecError;
use super::field::{Field, parsed};
use super::profile::Profile;
use super::record::{Key, record};
use super::written::Written;
use crate::text::yaml::Node;
use crate::value::Name;
use crate::x509::write::{NameConstraint, SubjectPart, SubjectParts};

record! {
    /// The parts of a subject beside `commonName` and `organizations`, under cert-manager's names.
    #[derive(Default)]
    pub(crate) struct StatedParts {
        organizational_units: Option<Vec<String>> = Key::optional("organizationalUnits"),
        countries: Option<Vec<String>> = Key::optional("countries"),
        provinces: Option<Vec<String>> = Key::optional("provinces"),
        localities: Option<Vec<String>> = Key::optional("localities"),
        street_addresses: Option<Vec<String>> = Key::optional("streetAddresses"),
        postal_codes: Option<Vec<String>> = Key::optional("postalCodes"),
    }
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

record! {
    #[derive(Default)]
    pub(crate) struct StatedConstraints {
        permitted: Vec<NameConstraint> = Key::optional("permitted"),
        excluded: Vec<NameConstraint> = Key::optional("excluded"),
    }
}

/// Who signs a keyset's CAs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Parent {
    /// Someone else, who is sent a request.
    Csr,
    Keyset(Name),
}

impl Field for Parent {
    fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
        if node.word()?.eq_ignore_ascii_case("csr") {
            return Ok(Self::Csr);
        }
        parsed(node).map(Self::Keyset)
    }

    fn write(&self) -> Written {
        match self {
            Self::Csr => Written::text("csr"),
            Self::Keyset(name) => name.write(),
        }
    }
}
