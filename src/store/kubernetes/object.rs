//! A Secret as the API server has it. k8s-openapi's own type would print its data in `Debug`, and
//! would not wipe it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use zeroize::Zeroizing;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Object {
    pub(crate) metadata: Metadata,
    #[serde(rename = "type")]
    pub(crate) secret_type: String,
    pub(crate) immutable: bool,
    /// In base64.
    pub(crate) data: BTreeMap<String, Zeroizing<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) finalizers: Vec<String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, Zeroizing<String>>,
    pub(crate) owner_references: Vec<Owner>,
    pub(crate) managed_fields: Vec<Manager>,
}

impl Object {
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.get(key)?.as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub(crate) kind: String,
    pub(crate) name: String,
}

/// A program that has set some of an object's fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Manager {
    #[serde(rename = "manager")]
    pub(crate) name: String,
    /// `Apply` or `Update`.
    pub(crate) operation: String,
    #[serde(rename = "fieldsV1")]
    fields: Value,
}

impl Manager {
    /// The keys that it has set in the map at `path`, such as `["metadata", "labels"]`.
    pub(crate) fn keys_in<'a>(&'a self, path: &[&str]) -> impl Iterator<Item = &'a str> + use<'a> {
        let map = (path.iter()).fold(&self.fields, |fields, part| &fields[format!("f:{part}")]);
        let keys = map.as_object().into_iter().flat_map(|map| map.keys());
        keys.filter_map(|key| key.strip_prefix("f:"))
    }
}

#[derive(Deserialize)]
pub(super) struct List {
    /// It must be there, so that no other answer passes for an empty list. It may be null.
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) items: Option<Vec<Object>>,
}
