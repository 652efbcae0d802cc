//! The labels and annotations of Secrets.

use std::collections::BTreeMap;

use super::error::SpecError;
use super::field::{Field, write_map};
use super::profile::Profile;
use super::written::Written;
use crate::secret::checks;
use crate::text::yaml::Node;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Labels(pub(crate) BTreeMap<String, String>);

impl Field for Labels {
    fn read(node: &Node, profile: &Profile) -> Result<Self, SpecError> {
        let mut labels = BTreeMap::new();
        for entry in node.map()? {
            let value = String::read(&entry.value, profile)?;
            checks::check_label(&entry.key, &value)
                .map_err(|error| SpecError::at(&entry.value, error))?;
            labels.insert(entry.key.clone(), value);
        }
        Ok(Self(labels))
    }

    fn write(&self) -> Written {
        write_map(&self.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Annotations(pub(crate) BTreeMap<String, String>);

impl Field for Annotations {
    fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
        let (mut annotations, mut bytes) = (BTreeMap::new(), 0);
        for entry in node.map()? {
            let value = entry.value.text();
            let value = value.ok_or_else(|| entry.value.expected("a single value"))?;
            bytes += entry.key.len() + value.len();
            checks::check_annotation_key(&entry.key)
                .and_then(|()| checks::check_annotations_size(bytes))
                .map_err(|error| SpecError::at(&entry.value, error))?;
            annotations.insert(entry.key.clone(), value.to_owned());
        }
        Ok(Self(annotations))
    }

    fn write(&self) -> Written {
        write_map(&self.0)
    }
}
