use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use data_encoding::BASE64;
use zeroize::Zeroizing;

use super::error::ManifestError;
use super::fields::{entries, field, pairs, refuse_template, text_of, word};
use super::names::is_key_character;
use crate::text::Wiped;
use crate::text::yaml::{Entry, Node};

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
            secret_type: word(node, &["type"]).unwrap_or("Opaque").to_owned(),
            is_from_cert_manager: field(node, &["metadata", "annotations", CERT_MANAGER]).is_some(),
        }
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.secret_type == "kubernetes.io/tls"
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
pub(super) fn secret_values(node: &Node) -> Result<BTreeMap<String, Vec<u8>>, ManifestError> {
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
