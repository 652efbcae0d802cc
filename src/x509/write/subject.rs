use std::fmt;

use serde::{Deserialize, Serialize};
use yasna::models::ObjectIdentifier;

use crate::text::printable;
use crate::x509::DistinguishedName;

/// The parts of a name that etcd and Kubernetes give a meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subject {
    pub(crate) common_name: Option<String>,
    pub(crate) organizations: Vec<String>,
}

impl Subject {
    pub(crate) fn named(common_name: &str) -> Self {
        Self {
            common_name: Some(common_name.to_owned()),
            organizations: Vec::new(),
        }
    }

    pub(crate) fn of(name: &DistinguishedName) -> Self {
        let common_name = name.common_name().filter(|name| !name.is_empty());
        Self {
            common_name: common_name.map(str::to_owned),
            organizations: name
                .organizations()
                .into_iter()
                .map(str::to_owned)
                .collect(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.common_name.is_none() && self.organizations.is_empty()
    }

    /// Encodes in Go's order and string types, so that a CA's name is the one kOps would give it.
    pub(super) fn to_der(&self, serial_number: Option<&str>) -> Vec<u8> {
        let organizations = self.organizations.iter().map(|name| (10, name.as_str()));
        let attributes = organizations
            .chain(self.common_name.as_deref().map(|name| (3, name)))
            .chain(serial_number.map(|number| (5, number)));
        let is_printable = |c: char| c.is_ascii_alphanumeric() || " '()+,-./:=?".contains(c);
        yasna::construct_der(|writer| {
            writer.write_sequence(|name| {
                for (attribute, value) in attributes {
                    name.next().write_set(|set| {
                        set.next().write_sequence(|pair| {
                            let oid = ObjectIdentifier::from_slice(&[2, 5, 4, attribute]);
                            pair.next().write_oid(&oid);
                            match value.chars().all(is_printable) {
                                true => pair.next().write_printable_string(value),
                                false => pair.next().write_utf8_string(value),
                            }
                        });
                    });
                }
            });
        })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let common_name = self.common_name.iter().map(|name| format!("CN={name}"));
        let organizations = self.organizations.iter().map(|name| format!("O={name}"));
        let parts: Vec<String> = common_name.chain(organizations).collect();
        f.write_str(&printable(&parts.join(",")))
    }
}
