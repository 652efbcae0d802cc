//! The spec's JSON Schema, derived from the types that read it.
//!
//! It is structural, as Kubernetes demands of a custom resource: it has no references, and each
//! field has one type.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::layouts::{caas, etcd, karmada, kops, kubeadm};
use super::{Fields, Layout, PerCluster, Spec};
use crate::value::Name;

/// A cluster's members and clients, and how their certificates are made.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Document {
    /// The version of this format.
    #[schemars(extend("enum" = [1]))]
    version: i32,
    /// The kind of deployment.
    layout: Layout,
    /// What the Secrets' names start with. For kOps it is the cluster's DNS name.
    name: Name,
    #[serde(flatten)]
    fields: Fields,
    etcd: Option<etcd::Settings>,
    kops: Option<kops::Settings>,
    karmada: Option<karmada::Settings>,
    caas: Option<caas::Settings>,
    kubeadm: Option<kubeadm::Settings>,
}

impl Spec {
    /// The JSON Schema of `pki.yaml`, for an editor. Unlike that of the [`JsonSchema`] trait, it
    /// refuses unknown fields, and takes a single value in place of a list.
    pub fn editor_schema() -> Value {
        let mut schema = derive();
        RecursiveTransform(suit_editor).transform(&mut schema);
        schema.to_value()
    }
}

impl JsonSchema for Spec {
    fn schema_name() -> Cow<'static, str> {
        "Spec".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let mut schema = derive();
        schema.remove("$schema");
        schema
    }
}

fn derive() -> Schema {
    let mut settings =
        SchemaSettings::draft07().with_transform(RecursiveTransform(merge_special_fields));
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<Document>();
    schema.insert("title".into(), "pki.yaml".into());
    schema
}

/// Does for the schema what the spec's reader does with `$line`, `$rest` and null.
fn merge_special_fields(schema: &mut Schema) {
    // A server that filled in a default would turn what the spec leaves open into a statement.
    schema.remove("default");
    schema.remove("uniqueItems");
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(words)) = schema.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    if let Some(Value::Array(names)) = schema.get_mut("required") {
        names.retain(|name| name != "$line" && name != "$rest");
    }
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        while let Some(mut rest) = fields.remove("$rest") {
            if let Value::Object(more) = rest["properties"].take() {
                fields.extend(more);
            }
        }
        fields.remove("$line");
    }
}

fn suit_editor(schema: &mut Schema) {
    schema.remove("x-kubernetes-preserve-unknown-fields");
    if schema.get("properties").is_some() {
        schema.insert("additionalProperties".into(), false.into());
    } else if schema
        .pointer("/items/type")
        .is_some_and(|kind| kind == "string")
    {
        schema.insert("type".into(), json!(["array", "string"]));
    }
}

/// It is text, or a mapping for kOps. A structural schema cannot say that, so it says nothing.
impl<T> JsonSchema for PerCluster<T> {
    fn schema_name() -> Cow<'static, str> {
        "PerCluster".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}
