//! Each blob is one Secret, its head, and as many further parts as its size takes.
//!
//! The parts are written first, under names that no other write has, and then the head is replaced
//! if its resource version still holds. One list request reads the head and its parts as they were
//! at one moment, however many there are.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use data_encoding::BASE64;
use serde::Deserialize;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::client::{KubernetesClient, Request};
use crate::spec::StoreAddress;
use crate::store::interface::{Blob, Store, Version};
use crate::text::Wiped;
use crate::x509::{Fingerprint, random_id};

/// A Secret holds 1 MiB.
const PART_BYTES: usize = 960 << 10;

const TYPE: &str = "etcd-pki/store";
const ENTRY: &str = "content";

/// Labels: the store's name, and a digest of the blob's.
const STORE: &str = "etcd-pki/store";
const BLOB: &str = "etcd-pki/blob";

/// Annotations of a head: the blob's name, how many parts follow, and the digest of it all.
const NAME: &str = "etcd-pki/name";
const PARTS: &str = "etcd-pki/parts";
const SHA256: &str = "etcd-pki/sha256";

/// An annotation of a head and its parts, which is random for each write.
const WRITE: &str = "etcd-pki/write";

/// An annotation of a part: the version of the head that its write expects.
const REPLACES: &str = "etcd-pki/replaces";

/// A [`Store`] in the Secrets of one namespace. It needs the Cargo feature `kubernetes`.
///
/// **Do not keep a cluster's only CA keys in the etcd that they protect.** When its certificates
/// expire, the API server stops, and the keys to renew them are out of reach.
///
/// ```no_run
/// use etcd_pki::{ApplyOptions, Engine, KubernetesClient, KubernetesStore, Spec};
///
/// let spec = Spec::parse(std::fs::read("pki.yaml")?)?;
/// let store = KubernetesStore::new(KubernetesClient::from_env()?, "kubernetes://pki/tenant-a")?;
/// Engine::new(&spec, store)?.apply(&ApplyOptions::default(), time::OffsetDateTime::now_utc())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct KubernetesStore {
    client: KubernetesClient,
    namespace: String,
    name: String,
}

impl KubernetesStore {
    /// The store at `kubernetes://NAMESPACE/NAME`. The namespace must exist.
    pub fn new(client: KubernetesClient, url: &str) -> io::Result<Self> {
        let message = match url.parse() {
            Ok(StoreAddress::Kubernetes { namespace, name }) => {
                return Ok(Self {
                    client,
                    namespace,
                    name,
                });
            }
            Ok(_) => "expected `kubernetes://NAMESPACE/NAME`".to_owned(),
            Err(fault) => fault.to_string(),
        };
        Err(io::Error::new(ErrorKind::InvalidInput, message))
    }

    /// The digest makes it unique, and the words are for whoever lists the Secrets.
    fn head_name(&self, blob: &str) -> String {
        let words = blob.split(|c: char| !c.is_ascii_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let words = format!("{:.80}", words.join("-").to_ascii_lowercase());
        let name = format!("{}.{words}", self.name);
        format!("{}.{}", name.trim_end_matches(['-', '.']), digest(blob))
    }

    fn selector(&self, blob: &str) -> String {
        format!("{STORE}={},{BLOB}={}", self.name, digest(blob))
    }

    /// Puts our own fields into `secret`, and leaves what others have put there.
    fn fill(&self, secret: &mut Value, blob: &str, annotations: &[(&str, &str)], content: &[u8]) {
        secret["apiVersion"] = json!("v1");
        secret["kind"] = json!("Secret");
        secret["type"] = json!(TYPE);
        secret["data"][ENTRY] = json!(BASE64.encode(content));
        let metadata = &mut secret["metadata"];
        metadata["labels"][STORE] = json!(self.name);
        metadata["labels"][BLOB] = json!(digest(blob));
        for (key, value) in annotations {
            metadata["annotations"][key] = json!(value);
        }
    }

    /// Deletes the parts that the head does not use and never will. A part may yet be used only
    /// while the head has the version that its write expects.
    fn delete_unused_parts(&self, blob: &str) -> io::Result<()> {
        let secrets = (self.client).list_metadata(Some(&self.namespace), &self.selector(blob))?;
        let Some(head) = find(&secrets, &self.head_name(blob)) else {
            return Ok(());
        };
        let is_unused = |part: &&Object| {
            let replaces = part.annotation(REPLACES);
            replaces.is_some_and(|version| version != head.metadata.resource_version)
                && part.annotation(WRITE) != head.annotation(WRITE)
        };
        let mut unused = secrets.iter().filter(is_unused);
        unused.try_for_each(|part| self.client.delete(part, false).map(drop))
    }
}

impl Store for KubernetesStore {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        let head_name = self.head_name(name);
        let selector = self.selector(name);
        let list = || self.client.list(Some(&self.namespace), &selector);
        let secrets = list()?;
        if let Some(head) = find(&secrets, &head_name) {
            return assemble(head, &secrets).map(Some);
        }
        match self.client.get::<Object>(&self.namespace, &head_name)? {
            None => self.client.check_namespace(&self.namespace).map(|()| None),
            // Another run has made it since the list.
            Some(head)
                if head.label(STORE) == Some(&self.name)
                    && head.label(BLOB) == Some(&digest(name)) =>
            {
                let secrets = list()?;
                assemble(find(&secrets, &head_name).unwrap_or(&head), &secrets).map(Some)
            }
            Some(_) => Err(io::Error::other(format!(
                "the Secret {head_name} has lost its labels; put back {selector}"
            ))),
        }
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        let head_name = self.head_name(name);
        let replaces = expected.map_or("", Version::as_str);
        let mut head = match expected {
            None => json!({ "metadata": { "name": head_name } }),
            Some(_) => match self.client.get::<Value>(&self.namespace, &head_name)? {
                Some(head) if head["metadata"]["resourceVersion"] == replaces => head,
                _ => return Ok(None),
            },
        };

        let write = format!("{:016x}", random_id()? as u64);
        let (first, rest) = bytes.split_at(bytes.len().min(PART_BYTES));
        for (number, content) in (1..).zip(rest.chunks(PART_BYTES)) {
            // A backup that selects the head by a label needs its parts too.
            let mut part = json!({ "metadata": {
                "name": part_name(&head_name, &write, number),
                "labels": head["metadata"]["labels"],
                "ownerReferences": head["metadata"]["ownerReferences"],
            }});
            let annotations = [(WRITE, &*write), (REPLACES, replaces)];
            self.fill(&mut part, name, &annotations, content);
            // If it exists, an earlier try of this request has made it.
            self.client
                .write(&Request::create(&self.namespace, &part))?;
        }

        let parts = rest.len().div_ceil(PART_BYTES).to_string();
        let checksum = Fingerprint::of(bytes).to_string();
        let annotations = [
            (NAME, name),
            (WRITE, &write),
            (PARTS, &parts),
            (SHA256, &checksum),
        ];
        self.fill(&mut head, name, &annotations, first);
        let request = match expected {
            None => Request::create(&self.namespace, &head),
            Some(_) => Request::replace(&self.namespace, &head_name, &head),
        };
        let written = match self.client.write(&request) {
            Err(error) if expected.is_some() && error.kind() == ErrorKind::NotFound => None,
            written => written?,
        };
        self.delete_unused_parts(name)?;
        Ok(written.map(|head| Version::new(head.metadata.resource_version)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let selector = format!("{STORE}={}", self.name);
        let secrets = self
            .client
            .list_metadata(Some(&self.namespace), &selector)?;
        if secrets.is_empty() {
            self.client.check_namespace(&self.namespace)?;
        }
        let names = secrets.iter().filter_map(|secret| secret.annotation(NAME));
        Ok(names.map(str::to_owned).collect())
    }

    fn location(&self, name: &str) -> PathBuf {
        let url = format!("kubernetes://{}/{}/{name}", self.namespace, self.name);
        url.trim_end_matches('/').into()
    }
}

fn digest(blob: &str) -> String {
    format!("{:.16}", Fingerprint::of(blob.as_bytes()))
}

fn part_name(head: &str, write: &str, number: usize) -> String {
    format!("{head}.{write}.{number}")
}

fn find<'a>(secrets: &'a [Object], name: &str) -> Option<&'a Object> {
    secrets.iter().find(|secret| secret.metadata.name == name)
}

fn assemble(head: &Object, secrets: &[Object]) -> io::Result<Blob> {
    let name = &head.metadata.name;
    let damaged = |name: &str, fault: &str| {
        let message = format!("the Secret {name} {fault}; restore it from a backup");
        io::Error::new(ErrorKind::InvalidData, message)
    };
    let count = head.annotation(PARTS).and_then(|count| count.parse().ok());
    let (Some(write), Some(count)) = (head.annotation(WRITE), count) else {
        return Err(damaged(name, "has lost its annotations"));
    };

    let mut blob = Blob::new(Vec::new(), Version::new(&head.metadata.resource_version));
    let mut append = |part: &Object| {
        let content = part.data.get(ENTRY).map_or("", |text| text.as_str());
        let content = BASE64.decode(content.as_bytes()).unwrap_or_default();
        blob.bytes.extend(&*Wiped::new(content));
    };
    append(head);
    for number in 1..=count {
        let part = part_name(name, write, number);
        append(find(secrets, &part).ok_or_else(|| damaged(&part, "is missing"))?);
    }
    if head.annotation(SHA256) != Some(&Fingerprint::of(&blob.bytes).to_string()) {
        return Err(damaged(name, "does not match its checksum"));
    }
    Ok(blob)
}

// A Secret as the API server has it. k8s-openapi's own type would print its data in `Debug`, and
// would not wipe it.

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
