//! A Secret, and its manifest.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use data_encoding::BASE64;
use serde::{Serialize, Serializer};
use zeroize::Zeroizing;

use super::checks::{self, ManifestError, SecretError, is_key_character};
use super::parse::{entries, field, pairs, refuse_template, text_of, word};
use crate::text::Wiped;
use crate::text::yaml::{self, Entry, Node};
use crate::x509::{Identity, TrustBundle};

const OPAQUE: &str = "Opaque";
const TLS: &str = "kubernetes.io/tls";
const TLS_KEYS: [&str; 2] = ["tls.crt", "tls.key"];

/// A Kubernetes Secret that meets the API server's rules for names, keys and sizes.
///
/// `Debug` shows no value of an entry or an annotation, and there is no `Clone`: see
/// [`duplicate`](Self::duplicate).
///
/// The serde form is the manifest, **private keys included**. [`parse`](Self::parse) says what
/// reading keeps. With the feature `kubernetes`, a Secret converts to and from k8s-openapi's.
///
/// ```
/// use etcd_pki::Secret;
///
/// let secret = Secret::opaque("etcd-endpoints")?
///     .with_namespace("demo")?
///     .with_annotation("example.com/owner", "the operator")?
///     .with_entry("endpoints", "https://192.0.2.1:2379")?;
///
/// let stored = serde_json::to_value(&secret)?;
/// let read: Secret = serde_json::from_value(stored)?;
/// assert_eq!(read.expose_entry("endpoints"), Some(&b"https://192.0.2.1:2379"[..]));
/// assert_eq!(read, Secret::parse(secret.to_yaml())?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(PartialEq, Eq)]
pub struct Secret {
    metadata: Metadata,
    secret_type: String,
    pub(super) immutable: bool,
    data: BTreeMap<String, Wiped>,
    /// The sizes that the API server limits. They are kept so that adding to them stays cheap.
    data_bytes: usize,
    annotation_bytes: usize,
}

impl Secret {
    /// A `kubernetes.io/tls` Secret with cert-manager's keys: `tls.crt`, `tls.key` and `ca.crt`.
    pub fn tls(name: &str, identity: &Identity, trust: &TrustBundle) -> Result<Self, SecretError> {
        Self::trust(name, trust)?
            .with_entry("tls.crt", identity.chain_pem())?
            .with_entry(
                "tls.key",
                identity.private_key().traditional_pem().as_bytes(),
            )?
            .with_type(TLS)
    }

    /// An `Opaque` Secret with `ca.crt` alone.
    pub fn trust(name: &str, trust: &TrustBundle) -> Result<Self, SecretError> {
        Self::opaque(name)?.with_entry("ca.crt", trust.to_pem())
    }

    /// An `Opaque` Secret with no entries yet.
    pub fn opaque(name: &str) -> Result<Self, SecretError> {
        let empty = Self {
            metadata: Metadata::default(),
            secret_type: OPAQUE.to_owned(),
            immutable: false,
            data: BTreeMap::new(),
            data_bytes: 0,
            annotation_bytes: 0,
        };
        empty.with_name(name)
    }

    /// A Secret with these entries, of the TLS type if it has the keys for that.
    pub(crate) fn new(name: &str, data: BTreeMap<&str, Wiped>) -> Result<Self, SecretError> {
        let mut secret = Self::opaque(name)?;
        checks::check_size(data.values().map(|value| value.len()).sum())?;
        if TLS_KEYS.iter().all(|key| data.contains_key(key)) {
            secret.secret_type = TLS.to_owned();
        }
        data.into_iter()
            .try_fold(secret, |secret, (key, value)| secret.insert(key, value))
    }

    /// A second Secret with the same content, private keys included.
    #[must_use]
    pub fn duplicate(&self) -> Self {
        Self {
            metadata: self.metadata.clone(),
            secret_type: self.secret_type.clone(),
            data: self.data.clone(),
            ..*self
        }
    }

    /// Changes the name.
    pub fn with_name(mut self, name: &str) -> Result<Self, SecretError> {
        checks::check_name(name)?;
        name.clone_into(&mut self.metadata.name);
        Ok(self)
    }

    /// Sets the namespace.
    pub fn with_namespace(mut self, namespace: &str) -> Result<Self, SecretError> {
        checks::check_namespace(namespace)?;
        self.metadata.namespace = Some(namespace.to_owned());
        Ok(self)
    }

    /// Adds or replaces a label.
    pub fn with_label(mut self, key: &str, value: &str) -> Result<Self, SecretError> {
        checks::check_label(key, value)?;
        let labels = &mut self.metadata.labels;
        labels.insert(key.to_owned(), value.to_owned());
        Ok(self)
    }

    /// Adds or replaces an annotation. Together they may take 256 KiB.
    pub fn with_annotation(mut self, key: &str, value: &str) -> Result<Self, SecretError> {
        checks::check_annotation_key(key)?;
        let annotations = &mut self.metadata.annotations;
        let old = annotations.insert(key.to_owned(), value.to_owned());
        self.annotation_bytes += key.len() + value.len();
        self.annotation_bytes -= old.map_or(0, |old| key.len() + old.len());
        checks::check_annotations_size(self.annotation_bytes)?;
        Ok(self)
    }

    /// Adds or replaces an entry. `value` is the content itself, not base64. Together the values
    /// may take 1 MiB.
    pub fn with_entry(self, key: &str, value: impl Into<Vec<u8>>) -> Result<Self, SecretError> {
        self.insert(key, Wiped::new(value.into()))
    }

    /// Sets the type. An empty one means `Opaque`.
    ///
    /// `kubernetes.io/tls` needs the entries `tls.crt` and `tls.key`, so add those first. What
    /// Kubernetes' other built-in types need is left for the API server to check.
    pub fn with_type(mut self, secret_type: &str) -> Result<Self, SecretError> {
        let missing = TLS_KEYS.into_iter().find(|k| !self.data.contains_key(*k));
        self.secret_type = match (secret_type, missing) {
            (TLS, Some(key)) => return Err(SecretError::MissingEntry { key }),
            ("", _) => OPAQUE.to_owned(),
            _ => secret_type.to_owned(),
        };
        Ok(self)
    }

    /// The Secret's name.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The namespace, if it has one.
    pub fn namespace(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }

    /// The labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.metadata.labels
    }

    /// The annotations.
    pub fn annotations(&self) -> &BTreeMap<String, String> {
        &self.metadata.annotations
    }

    /// The type, such as `Opaque` or `kubernetes.io/tls`.
    pub fn secret_type(&self) -> &str {
        &self.secret_type
    }

    /// Whether the Secret was read with `immutable: true`, so that its entries cannot be updated
    /// in a cluster.
    pub fn is_immutable(&self) -> bool {
        self.immutable
    }

    /// One entry, decoded. It may be a private key.
    pub fn expose_entry(&self, key: &str) -> Option<&[u8]> {
        self.data.get(key).map(|value| &value[..])
    }

    /// The entries, decoded and in order. Values may be private keys.
    pub fn expose_data(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.data.iter().map(|(key, value)| (&**key, &value[..]))
    }

    /// The manifest as one YAML document, private keys included.
    pub fn to_yaml(&self) -> String {
        yaml::to_string(self)
    }

    /// The manifest as JSON, private keys included.
    pub fn to_json(&self) -> String {
        yaml::escape_json(&format!("{:#}\n", serde_json::json!(self)))
    }

    /// A JSON merge patch that gives another Secret these entries and takes `removed` from it.
    pub(crate) fn to_merge_patch(&self, removed: &[&str]) -> String {
        let mut data = serde_json::json!(self.encoded_data());
        for key in removed {
            data[key] = serde_json::Value::Null;
        }
        format!("{:#}\n", serde_json::json!({ "data": data }))
    }

    fn insert(mut self, key: &str, value: Wiped) -> Result<Self, SecretError> {
        checks::check_key(key)?;
        self.data_bytes += value.len();
        let old = self.data.insert(key.to_owned(), value);
        self.data_bytes -= old.map_or(0, |old| old.len());
        checks::check_size(self.data_bytes)?;
        Ok(self)
    }

    fn encoded_data(&self) -> BTreeMap<&str, Zeroizing<String>> {
        let encode = |(key, value)| (key, Zeroizing::new(BASE64.encode(value)));
        self.expose_data().map(encode).collect()
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let manifest = Manifest {
            api_version: "v1",
            kind: "Secret",
            metadata: &self.metadata,
            r#type: &self.secret_type,
            immutable: self.immutable,
            data: self.encoded_data(),
        };
        manifest.serialize(serializer)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret")
            .field("name", &self.name())
            .field("namespace", &self.namespace())
            .field("labels", self.labels())
            .field("annotations", &self.annotations().keys())
            .field("type", &self.secret_type)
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
    r#type: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    immutable: bool,
    data: BTreeMap<&'a str, Zeroizing<String>>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize)]
struct Metadata {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
}

const FIELDS: [&str; 7] = [
    "apiVersion",
    "kind",
    "metadata",
    "type",
    "data",
    "stringData",
    "immutable",
];

/// The annotation that cert-manager puts on its Secrets.
const CERT_MANAGER: &str = "cert-manager.io/certificate-name";

/// Bytes that may be a key: shared rather than copied, and wiped at the end.
pub(crate) type Bytes = Arc<Wiped>;

/// A Secret or a ConfigMap: the files that a pod sees when it mounts one.
#[derive(Clone)]
pub(crate) struct DataObject {
    /// The name of the file that defines it.
    pub(crate) file: String,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) values: Vec<(String, Bytes)>,
    pub(crate) is_secret: bool,
    pub(crate) secret_type: String,
    pub(crate) is_from_cert_manager: bool,
}

impl DataObject {
    pub(crate) fn secret(file: &str, node: &Node) -> Result<Self, ManifestError> {
        Ok(Self {
            is_secret: true,
            ..Self::new(file, node, secret_values(node)?)
        })
    }

    pub(crate) fn config_map(file: &str, node: &Node) -> Self {
        let texts = pairs(node, &["data"]).into_iter();
        Self::new(
            file,
            node,
            texts.map(|(key, text)| (key, text.into_bytes())),
        )
    }

    fn new(file: &str, node: &Node, values: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let share = |(key, bytes): (String, Vec<u8>)| (key, Arc::new(Wiped::new(bytes)));
        let name = word(node, &["metadata", "name"]).unwrap_or("unnamed");
        Self {
            file: file.to_owned(),
            name: name.to_owned(),
            namespace: word(node, &["metadata", "namespace"]).map(str::to_owned),
            values: values.into_iter().map(share).collect(),
            is_secret: false,
            secret_type: word(node, &["type"]).unwrap_or(OPAQUE).to_owned(),
            is_from_cert_manager: field(node, &["metadata", "annotations", CERT_MANAGER]).is_some(),
        }
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.secret_type == TLS
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Bytes> {
        let (_, bytes) = self.values.iter().find(|(name, _)| name == key)?;
        Some(bytes)
    }
}

impl fmt::Debug for DataObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataObject")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// A Secret's entries, from `data` and `stringData` together.
pub(crate) fn secret_values(node: &Node) -> Result<BTreeMap<String, Vec<u8>>, ManifestError> {
    field(node, &["metadata", "name"]).map_or(Ok(()), refuse_template)?;
    // A misspelt or wrongly indented `data` would otherwise leave its values unchecked.
    let is_known = |entry: &Entry| FIELDS.iter().any(|f| f.eq_ignore_ascii_case(&entry.key));
    if !node.entries().iter().all(is_known) && node.get("sops").is_none() {
        node.only_fields(&FIELDS)?;
    }
    let mut values = BTreeMap::new();
    for entry in entries(node, "data")? {
        values.insert(key(entry)?, decode(entry)?);
    }
    // The API server writes `stringData` over `data`.
    for entry in entries(node, "stringData")? {
        let text = text(entry)?;
        if text.trim_start().starts_with("{{") {
            refuse_template(&entry.value)?;
        }
        values.insert(key(entry)?, text.into());
    }
    Ok(values)
}

fn key(entry: &Entry) -> Result<String, ManifestError> {
    if entry.key.chars().all(is_key_character) {
        Ok(entry.key.clone())
    } else {
        let expected = "a key of letters, digits, `-`, `_` and dots; look for an odd space";
        Err(entry.value.expected(expected).into())
    }
}

fn text(entry: &Entry) -> Result<&str, ManifestError> {
    match text_of(entry)? {
        text if text.starts_with("ENC[") => Err(ManifestError::Sealed { line: entry.line }),
        text => Ok(text),
    }
}

fn decode(entry: &Entry) -> Result<Vec<u8>, ManifestError> {
    let text = text(entry)?;
    let unwrapped = || -> Zeroizing<String> { Zeroizing::new(text.split_whitespace().collect()) };
    let decoded = BASE64
        .decode(text.as_bytes())
        .or_else(|_| BASE64.decode(unwrapped().as_bytes()));
    decoded.or_else(|_| {
        refuse_template(&entry.value)?;
        Err(ManifestError::NotBase64 {
            line: entry.line,
            key: entry.key.chars().take(64).collect(),
        })
    })
}
