//! Files that may say how etcd or one of its clients is started.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::de::IgnoredAny;

use super::entry::{File, extension};
use super::load;
use crate::secret::checks::ManifestError;
use crate::secret::parse::{field, is_template_line, refuse_template, word};
use crate::secret::{Bytes, DataObject};
use crate::text;
use crate::text::yaml::{self, Node, Value};

/// The commands that mark a file with no `#!` line as a script.
const COMMANDS: [&str; 7] = [
    "docker", "podman", "nerdctl", "sudo", "exec", "etcd", "etcdctl",
];

/// A manifest, unit, script or configuration file, whose meaning is yet to be worked out.
#[derive(Clone, Debug)]
pub(crate) struct Document {
    /// Its bytes are empty if it is a large manifest.
    pub(crate) file: File,
    pub(crate) body: Body,
    /// Whether it has the words of etcd's TLS settings, so that it matters if it is not understood.
    pub(crate) mentions_tls: bool,
    /// Whether it also holds Secrets or certificates, which are judged whatever else it says.
    pub(crate) has_data: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    /// YAML or JSON, without its Secrets and ConfigMaps.
    Objects(Vec<Object>),
    /// A systemd unit, or a drop-in for one.
    Unit,
    /// Lines of `NAME=value`.
    Variables,
    Script,
    /// Flags, one to a line, as MicroK8s keeps them.
    Arguments,
    /// Names and values in another syntax, such as TOML, INI or HCL.
    Keys,
}

/// One YAML document, or one item of a list of them.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    /// Its `kind` in lower case. Empty if it has none.
    pub(crate) kind: String,
    pub(crate) node: Node,
}

impl Document {
    pub(crate) fn text(&self) -> Cow<'_, str> {
        text::decode(&self.file.bytes).unwrap_or_default()
    }

    pub(crate) fn objects(&self) -> &[Object] {
        match &self.body {
            Body::Objects(objects) => objects,
            _ => &[],
        }
    }
}

impl Body {
    /// What a text is, if it is one of the forms that are not YAML.
    pub(crate) fn of_text(file_name: &str, text: &str) -> Option<Self> {
        let lines = || {
            let lines = text.split(['\n', '\r']).map(str::trim);
            lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
        };
        let runs_command = |line: &str| {
            let program = line
                .split_once(' ')
                .map(|(path, _)| path.rsplit('/').next());
            program
                .flatten()
                .is_some_and(|name| COMMANDS.contains(&name))
        };
        let first = lines().next()?;
        let assigns = first.split_once('=').is_some_and(|(name, _)| {
            let name = name.strip_prefix("export ").unwrap_or(name).trim();
            name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        });

        if text.starts_with("#!") || extension(file_name) == "sh" || runs_command(first) {
            Some(Self::Script)
        } else if first.starts_with('[') && lines().any(|line| line == "[Service]") {
            Some(Self::Unit)
        } else if lines().all(|line| line.starts_with("--") && !line.starts_with("---")) {
            Some(Self::Arguments)
        } else if ["cfg", "hcl", "ini", "properties", "toml"].contains(&&*extension(file_name))
            && !text.contains("apiVersion")
            && !lines().any(|line| line.starts_with("kind: "))
            || first.starts_with('[') && first.ends_with(']') && !first.contains(['{', '"'])
        {
            Some(Self::Keys)
        } else if assigns && lines().any(runs_command) {
            Some(Self::Script)
        } else {
            assigns.then_some(Self::Variables)
        }
    }
}

impl Object {
    /// Whether cert-manager or trust-manager acts on it.
    pub(crate) fn is_cert_managers(&self) -> bool {
        let group = word(&self.node, &["apiVersion"]).and_then(|version| version.split('/').next());
        let kinds = ["certificate", "issuer", "clusterissuer", "bundle"];
        matches!(group, Some("cert-manager.io" | "trust.cert-manager.io"))
            && kinds.contains(&&*self.kind)
    }

    /// The Pod, or the template of the pods, if it is an object that makes any.
    pub(crate) fn pod(&self) -> Option<&Node> {
        let path: &[&str] = match &*self.kind {
            "pod" => &[],
            "statefulset" | "deployment" | "daemonset" | "replicaset" | "job" => {
                &["spec", "template"]
            }
            "cronjob" => &["spec", "jobTemplate", "spec", "template"],
            _ => return None,
        };
        field(&self.node, path)
    }
}

pub(crate) fn mentions_etcd(text: &str) -> bool {
    ["etcd", "ETCD", "Etcd"]
        .iter()
        .any(|word| text.contains(word))
}

/// Whether a text has a port like etcd's own for clients, such as 2379, 12379 or 23790.
pub(crate) fn has_client_port(text: &str) -> bool {
    endpoint_in(text).is_some()
}

/// The first `HOST:PORT` with such a port.
pub(crate) fn endpoint_in(text: &str) -> Option<&str> {
    text.match_indices(':').find_map(|(colon, _)| {
        let digits = text[colon + 1..]
            .bytes()
            .take(6)
            .take_while(u8::is_ascii_digit)
            .count();
        let end = colon + 1 + digits;
        let is_in_host = |c: char| c.is_ascii_alphanumeric() || "-._[]".contains(c);
        (digits <= 5 && text[colon..end].contains("2379"))
            .then(|| &text[text[..colon].trim_end_matches(is_in_host).len()..end])
    })
}

pub(crate) fn may_name_etcd(text: &str) -> bool {
    mentions_etcd(text) || has_client_port(text)
}

/// Whether a text seems to give etcd, or a client of it, a certificate.
pub(crate) fn mentions_etcd_tls(text: &str) -> bool {
    let words = [
        "cert-file",
        "cert_file",
        "CERT_FILE",
        "certFile",
        "certfile",
        "cacert",
        "CACERT",
    ];
    let mut lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    // etcd's own configuration file need not have its name anywhere.
    let is_about_etcd = mentions_etcd(text) || text.contains("-transport-security");
    is_about_etcd && lines.any(|line| words.iter().any(|word| line.contains(word)))
}

// Sorts the documents of a YAML or JSON file into Secrets, ConfigMaps and other objects.

/// The kinds that matter most, in lower case.
const KINDS: [&str; 5] = ["secret", "pod", "statefulset", "deployment", "service"];

#[derive(Debug, Default)]
pub(crate) struct Objects {
    pub(crate) secrets: Vec<DataObject>,
    pub(crate) config_maps: Vec<DataObject>,
    pub(crate) others: Vec<Object>,
}

/// The documents of a YAML file, or the values of a JSON one.
pub(crate) fn parse_documents(text: &str) -> Result<Vec<Node>, ManifestError> {
    let documents = yaml::documents(text).or_else(|error| json_stream(text).ok_or(error));
    documents.map_err(|error| as_template(text).unwrap_or(error.into()))
}

/// The likelier cause for a text that does not parse, if it has a template's actions.
fn as_template(text: &str) -> Option<ManifestError> {
    let index = text.lines().position(is_template_line)?;
    Some(ManifestError::Template { line: index + 1 })
}

impl Objects {
    /// Reads a large file, such as a dump of a cluster's Secrets, without ever holding it twice.
    pub(crate) fn of_dump(file: &str, text: String) -> Result<Self, ManifestError> {
        let (template, mut secrets) = (as_template(&text), Vec::new());
        let mut values = HashSet::new();
        let rest = yaml::sift_documents(text, &mut |node| {
            if word(&node, &["kind"]) != Some("Secret") {
                return Some(node);
            }
            let secret = DataObject::secret(file, &node);
            secrets.push(secret.map(|secret| share_values(secret, &mut values)));
            None
        });
        let rest = rest.map_err(|error| template.unwrap_or(error.into()))?;
        let mut secrets = secrets.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut objects = Self::sort(file, rest)?;
        secrets.append(&mut objects.secrets);
        Ok(Self { secrets, ..objects })
    }

    pub(crate) fn sort(file: &str, documents: Vec<Node>) -> Result<Self, ManifestError> {
        let mut objects = Self::default();
        for document in documents {
            objects.add(file, document, None)?;
        }
        objects.secrets.shrink_to_fit();
        Ok(objects)
    }

    /// `listed` is the kind of the items of a list such as `SecretList`, which do not state it.
    fn add(&mut self, file: &str, node: Node, listed: Option<&str>) -> Result<(), ManifestError> {
        let stated = word(&node, &["kind"]);
        let kind = stated.or(listed).unwrap_or_default().to_ascii_lowercase();
        if let Some(listed) = kind.strip_suffix("list") {
            let Value::Map(entries) = node.value else {
                return Ok(());
            };
            let mut lists = entries.into_iter().filter(|entry| entry.key == "items");
            return lists.try_for_each(|items| self.add(file, items.value, Some(listed)));
        } else if let Value::List(items) = node.value {
            let mut items = items.into_iter();
            return items.try_for_each(|item| self.add(file, item, listed));
        }

        refuse_mistyped_kind(&node, &kind)?;
        // nodeup spells the key in lower case, and its file tasks also hold certificates.
        let of_nodeup = node
            .text_at(&["contents"])
            .filter(|text| text.contains("kind:"));
        match (&*kind, node.text_at(&["Contents"]).or(of_nodeup)) {
            ("secret", _) => self.secrets.push(DataObject::secret(file, &node)?),
            ("configmap", _) => self.config_maps.push(DataObject::config_map(file, &node)),
            // A kOps task list holds each manifest as the text of a file task. Other tasks hold
            // scripts and settings, which have no `kind`.
            ("", Some(contents)) => {
                let embedded = yaml::documents(contents).unwrap_or_default();
                for object in embedded.into_iter().filter(|n| n.get("kind").is_some()) {
                    self.add(file, object, None)?;
                }
            }
            _ => {
                let object = Object { kind, node };
                load::refuse_in_object(&object)?;
                self.others.push(object);
            }
        }
        Ok(())
    }
}

/// Has `secret` share each value that is `known` already. Most Secrets hold the same CA.
fn share_values(mut secret: DataObject, known: &mut HashSet<Bytes>) -> DataObject {
    for (_, value) in &mut secret.values {
        match known.get(value) {
            Some(twin) => value.clone_from(twin),
            None => {
                known.insert(value.clone());
            }
        }
    }
    secret
}

/// Whether a document has a Secret's data and no `kind`.
pub(crate) fn is_secret_without_kind(node: &Node) -> bool {
    let has = |name: &str| field(node, &[name]).is_some();
    let has_entries = |name| field(node, &[name]).is_some_and(|data| !data.entries().is_empty());
    // A merge patch has data alone.
    !has("kind")
        && (has_entries("data") || has_entries("stringData"))
        && (has("apiVersion") || has("type"))
}

/// Whether a text is Kubernetes objects in YAML, or in a single JSON value, and has Secrets.
pub(crate) fn is_dump(text: &str) -> bool {
    let is_json = text.trim_start().starts_with(['{', '[']);
    text.contains("apiVersion")
        && text.contains("Secret")
        && !text.contains("kind: Keyset")
        && !text.contains("\n-----BEGIN ")
        && (!is_json || serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// JSON values one after another, as `jq` and several runs of kubectl give them.
fn json_stream(text: &str) -> Option<Vec<Node>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut documents, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        documents.extend(yaml::documents(text.get(start..values.byte_offset())?).ok()?);
        start = values.byte_offset();
    }
    Some(documents)
}

/// Passing over an object whose kind is missing or mistyped would leave it unchecked in silence.
fn refuse_mistyped_kind(node: &Node, kind: &str) -> Result<(), ManifestError> {
    // Other groups have kinds of their own, which may be spelt like anything.
    let is_built_in = |version: &str| ["v1", "apps/v1"].contains(&version);
    let is_object = word(node, &["apiVersion"]).is_some_and(is_built_in)
        && field(node, &["metadata"]).is_some();
    if !(is_object || kind.is_empty() && is_secret_without_kind(node)) {
        return Ok(());
    }

    let is_near = |known: &&str| strsim::osa_distance(known, kind) == 1;
    let is_word = (1..64).contains(&kind.len()) && kind.chars().all(|c| c.is_ascii_alphanumeric());
    if is_word && !KINDS.iter().any(is_near) {
        return Ok(());
    }
    let stated = field(node, &["kind"]);
    stated.map_or(Ok(()), refuse_template)?;
    let expected = "a `kind` that Kubernetes has, such as Secret, Pod, StatefulSet or Deployment";
    Err(stated.unwrap_or(node).expected(expected).into())
}
