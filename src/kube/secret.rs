use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use zeroize::Zeroizing;

use super::names::{self, SecretError};
use crate::text::yaml;
use crate::x509::{Identity, TrustBundle};

/// A Kubernetes Secret that the API server will accept. `Debug` shows none of its values.
pub struct Secret {
    metadata: Metadata,
    kind: SecretKind,
    data: BTreeMap<&'static str, Zeroizing<Vec<u8>>>,
}

impl Secret {
    /// A `kubernetes.io/tls` Secret with cert-manager's keys: `tls.crt`, `tls.key` and `ca.crt`.
    pub fn tls(name: &str, identity: &Identity, trust: &TrustBundle) -> Result<Self, SecretError> {
        let bytes = |text: &str| Zeroizing::new(text.as_bytes().to_vec());
        let data = [
            ("ca.crt", bytes(&trust.to_pem())),
            ("tls.crt", bytes(&identity.chain_pem())),
            ("tls.key", bytes(&identity.private_key().traditional_pem())),
        ];
        Self::new(name, data.into())
    }

    /// An `Opaque` Secret with `ca.crt` alone.
    pub fn trust(name: &str, trust: &TrustBundle) -> Result<Self, SecretError> {
        let pem = Zeroizing::new(trust.to_pem().into_bytes());
        Self::new(name, [("ca.crt", pem)].into())
    }

    pub(crate) fn new(
        name: &str,
        data: BTreeMap<&'static str, Zeroizing<Vec<u8>>>,
    ) -> Result<Self, SecretError> {
        names::check_name(name)?;
        names::check_size(data.values().map(|value| value.len()).sum())?;
        Ok(Self {
            metadata: Metadata {
                name: name.to_owned(),
                namespace: None,
                labels: BTreeMap::new(),
            },
            kind: match data.contains_key("tls.crt") && data.contains_key("tls.key") {
                true => SecretKind::Tls,
                false => SecretKind::Opaque,
            },
            data,
        })
    }

    /// Sets the namespace.
    pub fn with_namespace(mut self, namespace: &str) -> Result<Self, SecretError> {
        names::check_namespace(namespace)?;
        self.metadata.namespace = Some(namespace.to_owned());
        Ok(self)
    }

    /// Adds a label.
    pub fn with_label(mut self, key: &str, value: &str) -> Result<Self, SecretError> {
        names::check_label(key, value)?;
        self.metadata
            .labels
            .insert(key.to_owned(), value.to_owned());
        Ok(self)
    }

    /// The Secret's name.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The entries, decoded and in order. Values may be private keys.
    pub fn expose_data(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.data.iter().map(|(key, value)| (*key, &value[..]))
    }

    /// The manifest as one YAML document, private keys included.
    pub fn to_yaml(&self) -> String {
        yaml::to_string(&self.manifest())
    }

    /// The manifest as JSON, private keys included.
    pub fn to_json(&self) -> String {
        format!("{:#}\n", serde_json::json!(self.manifest()))
    }

    /// A JSON merge patch that gives another Secret these entries and takes `removed` from it.
    pub(crate) fn to_merge_patch(&self, removed: &'static str) -> String {
        let mut data = serde_json::json!(self.manifest().data);
        data[removed] = serde_json::Value::Null;
        format!("{:#}\n", serde_json::json!({ "data": data }))
    }

    fn manifest(&self) -> Manifest<'_> {
        Manifest {
            api_version: "v1",
            kind: "Secret",
            metadata: &self.metadata,
            r#type: self.kind,
            data: BTreeMap::from_iter(self.expose_data().map(|(k, v)| (k, STANDARD.encode(v)))),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret")
            .field("metadata", &self.metadata)
            .field("keys", &self.data.keys())
            .finish_non_exhaustive()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    api_version: &'static str,
    kind: &'static str,
    metadata: &'a Metadata,
    r#type: SecretKind,
    data: BTreeMap<&'a str, String>,
}

#[derive(Debug, Serialize)]
struct Metadata {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Serialize)]
enum SecretKind {
    #[serde(rename = "kubernetes.io/tls")]
    Tls,
    Opaque,
}
