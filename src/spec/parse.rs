use std::path::PathBuf;
use std::str::FromStr;

use super::{
    EtcdCluster, Extra, Fault, KeySource, KeysetOptions, Layout, LeafOptions, Member, Override,
    PerCluster, Settings, Spec, SpecError,
};
use crate::kube::names;
use crate::text::yaml::{self, Node};
use crate::text::{self, TextError};
use crate::value::{Host, Lifetime, ValueError};
use crate::x509::{KeyAlgorithm, Role};

const LEAF_FIELDS: [&str; 5] = ["hosts", "key", "validity", "commonName", "organizations"];

impl Spec {
    /// Reads and checks the text of a `pki.yaml`. `docs/spec.md` lists its fields.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self, SpecError> {
        let spec = Self::read(bytes.as_ref())?;
        spec.wanted()?;
        Ok(spec)
    }

    /// Checks each field, but not how they fit together.
    pub(crate) fn read(bytes: &[u8]) -> Result<Self, SpecError> {
        let documents = yaml::documents(&text::decode(bytes)?)?;
        let [root] = &documents[..] else {
            return Err(SpecError::from(TextError::Expected {
                line: documents.get(1).map_or(1, |second| second.line),
                expected: "one spec, as `etcd-pki init` writes it",
            }));
        };
        // A newer spec may have fields that we do not know, so its version speaks first.
        if let Some(version) = root.get("version")
            && version.word()? != "1"
        {
            let found = version.word()?.chars().take(20).collect();
            return Err(at(version, Fault::Version(found)));
        }

        let layout: Option<Layout> = optional(root, "layout", value)?;
        let mut fields = vec![
            "version",
            "layout",
            "name",
            "members",
            "clients",
            "leaves",
            "keysets",
            "overrides",
            "namespace",
            "labels",
            "key",
            "validity",
            "loopback",
            "store",
            "out",
        ];
        fields.extend(layout.filter(|l| *l != Layout::Etcd).map(Layout::name));
        root.only_fields(&fields)?;
        root.require("version")?;
        let layout: Layout = value(root.require("layout")?)?;

        let mut spec = Self::new(layout, value(root.require("name")?)?);
        let name = root.require("name")?;
        names::check_name(&super::layout::secret_name(&[spec.name.as_str()]))
            .map_err(|e| at(name, e))?;
        spec.members = list(root, "members", |node| member(node, layout))?;
        spec.clients = list(root, "clients", client)?;
        spec.leaves = list(root, "leaves", leaf)?;
        spec.keysets = list(root, "keysets", keyset)?;
        spec.overrides = optional(root, "overrides", overrides)?.unwrap_or_default();
        spec.namespace = optional(root, "namespace", namespace)?;
        spec.labels = optional(root, "labels", labels)?.unwrap_or_default();
        spec.key = optional(root, "key", |node| {
            let algorithm: KeyAlgorithm = value(node)?;
            layout
                .check_key(algorithm)
                .map_err(|fault| at(node, fault))?;
            Ok(algorithm)
        })?;
        spec.validity = optional(root, "validity", validity)?;
        spec.loopback = optional(root, "loopback", boolean)?;
        spec.store = optional(root, "store", path)?.unwrap_or(spec.store);
        spec.out = optional(root, "out", path)?.unwrap_or(spec.out);
        spec.folders_line = root.get("out").or(root.get("store")).map(|node| node.line);
        if let Some(section) = root.get(layout.name()) {
            spec.settings = settings(section, layout)?;
        }
        Ok(spec)
    }
}

fn member(node: &Node, layout: Layout) -> Result<Member, SpecError> {
    let mut fields = vec!["name", "hosts", "key", "validity", "clientUrl", "peerUrl"];
    fields.extend((layout == Layout::Kops).then_some("etcdNames"));
    node.only_fields(&fields)?;
    Ok(Member {
        line: Some(node.line),
        name: value(node.require("name")?)?,
        options: leaf_options(node)?,
        client_url: per_cluster(node, "clientUrl", layout)?,
        peer_url: per_cluster(node, "peerUrl", layout)?,
        etcd_names: per_cluster(node, "etcdNames", layout)?,
    })
}

fn per_cluster<T: FromStr<Err = ValueError>>(
    parent: &Node,
    field: &str,
    layout: Layout,
) -> Result<PerCluster<T>, SpecError> {
    let Some(node) = parent.get(field) else {
        return Ok(PerCluster::new());
    };
    if layout != Layout::Kops {
        return Ok([(EtcdCluster::Main, value(node)?)].into());
    }

    let expected = "one for each etcd cluster, as in `{main: ..., events: ...}`";
    let entries = node.map().map_err(|_| node.expected(expected))?;
    let pairs = entries.iter().map(|entry| {
        let cluster = entry
            .key
            .parse()
            .map_err(|e: ValueError| at(&entry.value, e))?;
        Ok((cluster, value(&entry.value)?))
    });
    pairs.collect()
}

fn client(node: &Node) -> Result<Extra, SpecError> {
    node.only_fields(&[&["name", "keyset"], &LEAF_FIELDS[..]].concat())?;
    extra(node, Role::Client)
}

fn leaf(node: &Node) -> Result<Extra, SpecError> {
    node.only_fields(&[&["name", "role", "keyset"], &LEAF_FIELDS[..]].concat())?;
    extra(node, value(node.require("role")?)?)
}

fn extra(node: &Node, role: Role) -> Result<Extra, SpecError> {
    Ok(Extra {
        line: Some(node.line),
        name: value(node.require("name")?)?,
        role,
        keyset: optional(node, "keyset", value)?,
        options: leaf_options(node)?,
    })
}

fn overrides(node: &Node) -> Result<Vec<Override>, SpecError> {
    let overrides = node.map()?.iter().map(|entry| {
        entry.value.only_fields(&LEAF_FIELDS)?;
        Ok(Override {
            line: Some(entry.line),
            leaf: entry.key.clone(),
            options: leaf_options(&entry.value)?,
        })
    });
    overrides.collect()
}

fn leaf_options(node: &Node) -> Result<LeafOptions, SpecError> {
    let organizations = node
        .get("organizations")
        .map(|_| list(node, "organizations", word));
    Ok(LeafOptions {
        hosts: list(node, "hosts", value::<Host>)?,
        key: optional(node, "key", |key| {
            match key.word()?.eq_ignore_ascii_case("csr") {
                true => Ok(KeySource::Csr),
                false => value(key).map(KeySource::Generated),
            }
        })?,
        validity: optional(node, "validity", validity)?,
        common_name: optional(node, "commonName", word)?,
        organizations: organizations.transpose()?,
    })
}

fn keyset(node: &Node) -> Result<KeysetOptions, SpecError> {
    node.only_fields(&["name", "key", "validity", "alsoTrust"])?;
    Ok(KeysetOptions {
        line: Some(node.line),
        name: value(node.require("name")?)?,
        key: optional(node, "key", value)?,
        validity: optional(node, "validity", validity)?,
        also_trust: list(node, "alsoTrust", path)?,
    })
}

fn settings(section: &Node, layout: Layout) -> Result<Settings, SpecError> {
    section.only_fields(match layout {
        Layout::Etcd => &[],
        Layout::Kops => &["clusters", "apiServerNodes"],
        Layout::Karmada => &["clusterDomain", "peers"],
        Layout::Caas => &["proxy"],
        Layout::Kubeadm => &["caKeyOnNodes"],
    })?;
    let flag = |field: &str| optional(section, field, boolean).map(Option::unwrap_or_default);
    let mut settings = Settings {
        kops_api_server_nodes: flag("apiServerNodes")?,
        karmada_peers: flag("peers")?,
        caas_proxy: flag("proxy")?,
        kubeadm_ca_key: flag("caKeyOnNodes")?,
        ..Settings::default()
    };
    if let Some(node) = section.get("clusterDomain") {
        let host: Host = value(node)?;
        let domain = host.dns().filter(|_| !host.is_wildcard());
        let expected = || node.expected("a DNS name such as cluster.local");
        domain
            .ok_or_else(expected)?
            .clone_into(&mut settings.karmada_domain);
    }
    if let Some(node) = section.get("clusters") {
        settings.kops_clusters = list(section, "clusters", value)?;
        settings.kops_clusters.sort();
        settings.kops_clusters.dedup();
        if !settings.kops_clusters.contains(&EtcdCluster::Main) {
            return Err(node
                .expected("a list of etcd clusters that includes main")
                .into());
        }
    }
    Ok(settings)
}

fn namespace(node: &Node) -> Result<String, SpecError> {
    names::check_namespace(node.word()?).map_err(|error| at(node, error))?;
    word(node)
}

fn labels(node: &Node) -> Result<Vec<(String, String)>, SpecError> {
    let labels = node.map()?.iter().map(|entry| {
        let value = word(&entry.value)?;
        names::check_label(&entry.key, &value).map_err(|error| at(&entry.value, error))?;
        Ok((entry.key.clone(), value))
    });
    labels.collect()
}

fn validity(node: &Node) -> Result<Lifetime, SpecError> {
    let lifetime: Lifetime = value(node)?;
    match lifetime.duration().is_zero() {
        true => Err(node.expected("a validity above zero").into()),
        false => Ok(lifetime),
    }
}

fn path(node: &Node) -> Result<PathBuf, SpecError> {
    match node.word()? {
        "" => Err(node.expected("a path").into()),
        path if path.starts_with("~/") => Err(node
            .expected("a path without `~`, which only a shell expands")
            .into()),
        path => Ok(path.into()),
    }
}

fn word(node: &Node) -> Result<String, SpecError> {
    Ok(node.word()?.to_owned())
}

fn boolean(node: &Node) -> Result<bool, SpecError> {
    Ok(node.boolean()?)
}

pub(super) fn value<T: FromStr<Err = ValueError>>(node: &Node) -> Result<T, SpecError> {
    node.word()?
        .parse()
        .map_err(|error: ValueError| at(node, error))
}

fn optional<T>(
    parent: &Node,
    field: &str,
    read: impl FnOnce(&Node) -> Result<T, SpecError>,
) -> Result<Option<T>, SpecError> {
    parent.get(field).map(read).transpose()
}

/// A single value stands for a list of one.
fn list<T>(
    parent: &Node,
    field: &str,
    read: impl Fn(&Node) -> Result<T, SpecError>,
) -> Result<Vec<T>, SpecError> {
    match parent.get(field) {
        None => Ok(Vec::new()),
        Some(node) if node.text().is_some() => Ok(vec![read(node)?]),
        Some(node) => node.list()?.iter().map(read).collect(),
    }
}

fn at(node: &Node, fault: impl Into<Fault>) -> SpecError {
    SpecError::new(Some(node.line), fault)
}
