//! Reading a [`Secret`] from its manifest.

use serde::{Deserialize, Deserializer};

use super::checks::{ManifestError, SecretError};
use super::manifest::{Secret, secret_values};
use crate::text::yaml::{self, Entry, NOT_TEXT, Node, Spelling, Value};
use crate::text::{self, TextError};

/// A client-side `kubectl apply` copies the whole Secret here, private keys included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

impl Secret {
    /// Reads one Secret from YAML or JSON, as people write it or as kubectl prints it.
    ///
    /// It keeps the name, namespace, labels, annotations, `type`, `immutable` and entries, with
    /// `stringData` written over `data` as the API server does. It drops the rest of `metadata`,
    /// such as `resourceVersion` and `ownerReferences`, so update a Secret in a cluster by a patch
    /// or a server-side apply. It also drops kubectl's `last-applied-configuration` annotation,
    /// which holds a copy of the keys. Deserializing does the same.
    ///
    /// ```
    /// use etcd_pki::Secret;
    ///
    /// let secret = Secret::parse(
    ///     "{apiVersion: v1, kind: Secret, metadata: {name: app}, stringData: {user: root}}",
    /// )?;
    /// assert_eq!(secret.expose_entry("user"), Some(&b"root"[..]));
    /// # Ok::<(), etcd_pki::SecretError>(())
    /// ```
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self, SecretError> {
        match <[Self; 1]>::try_from(Self::parse_all(bytes)?) {
            Ok([secret]) => Ok(secret),
            Err(all) => Err(SecretError::NotOne { found: all.len() }),
        }
    }

    /// Reads several Secrets, from YAML documents or from the list that `kubectl get secrets`
    /// prints. An object of another kind is an error.
    pub fn parse_all(bytes: impl AsRef<[u8]>) -> Result<Vec<Self>, SecretError> {
        let mut secrets = Vec::new();
        for document in yaml::documents(&text::decode(bytes.as_ref())?)? {
            let objects = match word(&document, &["kind"]) {
                Some("List" | "SecretList") => {
                    field(&document, &["items"]).map_or(Ok(&[][..]), Node::list)?
                }
                _ => std::slice::from_ref(&document),
            };
            for object in objects {
                secrets.push(Self::from_node(object)?);
            }
        }
        Ok(secrets)
    }

    fn from_node(node: &Node) -> Result<Self, SecretError> {
        node.map()?;
        // The items of a SecretList state no kind.
        if let Some(kind) = field(node, &["kind"])
            && !kind.word()?.eq_ignore_ascii_case("Secret")
        {
            return Err(kind.expected("`kind: Secret`").into());
        }
        let values = secret_values(node)?;

        let metadata = require(node, "metadata")?;
        metadata.map()?;
        let mut secret = Self::opaque(require(metadata, "name")?.word()?)?;
        let namespace = field(metadata, &["namespace"]).map_or(Ok(""), Node::word)?;
        if !namespace.is_empty() {
            secret = secret.with_namespace(namespace)?;
        }
        for label in entries(metadata, "labels")? {
            secret = secret.with_label(&label.key, text_of(label)?.trim())?;
        }
        for annotation in entries(metadata, "annotations")? {
            let value = text_of(annotation)?;
            if annotation.key != LAST_APPLIED {
                secret = secret.with_annotation(&annotation.key, value)?;
            }
        }
        for (key, value) in values {
            secret = secret.with_entry(&key, value)?;
        }
        secret.immutable = field(node, &["immutable"]).map_or(Ok(false), Node::boolean)?;
        secret.with_type(field(node, &["type"]).map_or(Ok(""), Node::word)?)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let root = &Node::deserialize(deserializer)?;
        // As the API server does, refuse a value such as `0123` that has lost its spelling.
        let in_metadata = |key| field(root, &["metadata", key]);
        let data = ["data", "stringData"].map(|key| field(root, &[key]));
        let maps = [data, ["labels", "annotations"].map(in_metadata)];
        let entries = maps.into_iter().flatten().flatten().flat_map(Node::entries);
        let names = ["name", "namespace"].into_iter().filter_map(in_metadata);
        let mut texts = names.chain(entries.map(|entry| &entry.value));
        if let Some(node) =
            texts.find(|node| matches!(node.spelling, Spelling::Boolean | Spelling::Integer))
        {
            return Err(root.blame(Some(node.line), NOT_TEXT));
        }
        Self::from_node(root).map_err(|error| match error {
            SecretError::Manifest(error) => {
                let TextError { line, reason, .. } = error.as_text_error();
                root.blame(line, &reason)
            }
            error => serde::de::Error::custom(error),
        })
    }
}

fn require<'a>(parent: &'a Node, key: &'static str) -> Result<&'a Node, TextError> {
    field(parent, &[key]).map_or_else(|| parent.require(key), Ok)
}

// The fields of a manifest, read leniently: keys in any letter case, and a wrong shape as absent.

/// The value under several keys in turn, in any letter case.
pub(crate) fn field<'a>(node: &'a Node, path: &[&str]) -> Option<&'a Node> {
    path.iter().try_fold(node, |node, key| {
        let mut entries = node.entries().iter();
        let entry = entries.find(|entry| entry.key.eq_ignore_ascii_case(key))?;
        (!entry.value.is_null()).then_some(&entry.value)
    })
}

/// The text of a [`field`], without spaces around it, unless it is empty.
pub(crate) fn word<'a>(node: &'a Node, path: &[&str]) -> Option<&'a str> {
    let text = field(node, path)?.text()?.trim();
    (!text.is_empty()).then_some(text)
}

pub(crate) fn items<'a>(node: &'a Node, path: &[&str]) -> &'a [Node] {
    field(node, path).map_or(&[], Node::items)
}

/// The entries of a [`field`] whose values are text, such as labels.
pub(crate) fn pairs(node: &Node, path: &[&str]) -> Vec<(String, String)> {
    let entries = field(node, path).map_or(&[][..], Node::entries).iter();
    let texts = entries.filter_map(|e| Some((e.key.clone(), e.value.text()?.trim().to_owned())));
    texts.collect()
}

/// The entries of the mapping under `key`. Unlike [`pairs`], this refuses any other shape.
pub(crate) fn entries<'a>(node: &'a Node, key: &str) -> Result<&'a [Entry], TextError> {
    field(node, &[key]).map_or(Ok(&[]), Node::map)
}

/// An entry's value, which must be a single one. Null is empty text.
pub(crate) fn text_of(entry: &Entry) -> Result<&str, TextError> {
    match entry.value.text() {
        Some(text) => Ok(text),
        None if entry.value.is_null() => Ok(""),
        None => Err(entry.value.expected("a single value")),
    }
}

/// Whether a line has an action of a Go, Helm or Jinja template.
pub(crate) fn is_template_line(line: &str) -> bool {
    let encloses = |open: &str, close: &str| -> bool {
        let after_opening = line.split_once(open);
        after_opening.is_some_and(|(_, rest)| rest.contains(close))
    };
    !line.trim_start().starts_with('#') && (encloses("{{", "}}") || encloses("{%", "%}"))
}

/// Refuses a template whose actions all stand inside strings, so that it is also valid YAML.
pub(crate) fn refuse_template(node: &Node) -> Result<(), ManifestError> {
    match &node.value {
        Value::Text(text) if text.lines().any(is_template_line) => {
            Err(ManifestError::Template { line: node.line })
        }
        Value::List(items) => items.iter().try_for_each(refuse_template),
        Value::Map(entries) => entries.iter().try_for_each(|e| refuse_template(&e.value)),
        Value::Text(_) | Value::Null => Ok(()),
    }
}

/// The values are copied, and k8s-openapi's type shows them in `Debug` and does not wipe them.
#[cfg(feature = "kubernetes")]
impl From<&Secret> for k8s_openapi::api::core::v1::Secret {
    fn from(secret: &Secret) -> Self {
        let data = secret
            .expose_data()
            .map(|(key, value)| (key.to_owned(), k8s_openapi::ByteString(value.to_vec())));
        let mut converted = Self {
            data: Some(data.collect()),
            immutable: secret.is_immutable().then_some(true),
            type_: Some(secret.secret_type().to_owned()),
            ..Self::default()
        };
        let metadata = &mut converted.metadata;
        metadata.name = Some(secret.name().to_owned());
        metadata.namespace = secret.namespace().map(str::to_owned);
        [metadata.labels, metadata.annotations] = [secret.labels(), secret.annotations()]
            .map(|map| (!map.is_empty()).then(|| map.clone()));
        converted
    }
}

/// It keeps what [`Secret::parse`] keeps.
#[cfg(feature = "kubernetes")]
impl TryFrom<&k8s_openapi::api::core::v1::Secret> for Secret {
    type Error = SecretError;

    fn try_from(secret: &k8s_openapi::api::core::v1::Secret) -> Result<Self, SecretError> {
        Self::parse(&*zeroize::Zeroizing::new(
            serde_json::json!(secret).to_string(),
        ))
    }
}
