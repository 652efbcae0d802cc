//! A spec as the commented `pki.yaml` that `init` writes.

use std::fmt::{self, Display};
use std::path::Path;

use super::{EtcdCluster, Extra, KeySource, Layout, LeafOptions, Member, PerCluster, Spec};
use crate::text::yaml::scalar;
use crate::value::Lifetime;

impl Spec {
    /// The spec as a commented `pki.yaml`, which [`parse`](Self::parse) reads back.
    pub fn to_yaml(&self) -> String {
        Template(self).to_string()
    }
}

struct Template<'a>(&'a Spec);

impl Display for Template<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spec = self.0;
        writeln!(
            f,
            "# Commit this file and pki.lock. `store` and `out` hold private keys."
        )?;
        writeln!(
            f,
            "version: 1\nlayout: {}\nname: {}\n",
            spec.layout,
            text(&spec.name)
        )?;
        writeln!(
            f,
            "# {}",
            match spec.layout {
                Layout::Etcd => "`hosts` are the names and addresses that clients and peers dial.",
                Layout::Kops =>
                    "Names as in the Cluster spec's etcdMembers. `hosts` adds to etcd-manager's names.",
                Layout::Karmada =>
                    "The StatefulSet's pods. `hosts` adds to the Service and pod names.",
                Layout::Caas => "The masters and their addresses. etcd<N> gets etcd<N>.pem.",
                Layout::Kubeadm =>
                    "The control-plane nodes by node name. `hosts` needs the advertise address.",
            }
        )?;
        writeln!(
            f,
            "# `clientUrl` and `peerUrl` tell `probe` and `rotate` where a member is."
        )?;
        let members = spec.members.iter().map(|member| self.member(member));
        items(f, "members", members.collect())?;

        writeln!(
            f,
            "\n# Each gets out/clients/<name>/ and a Secret. The name is the etcd user."
        )?;
        match spec.clients.is_empty() {
            true => writeln!(f, "# clients:\n#   - name: backup")?,
            false => items(
                f,
                "clients",
                spec.clients.iter().map(|c| extra(c, false)).collect(),
            )?,
        }
        items(
            f,
            "leaves",
            spec.leaves.iter().map(|leaf| extra(leaf, true)).collect(),
        )?;
        self.keysets_and_overrides(f)?;
        self.settings(f)?;

        let layout = spec.layout;
        let path =
            |path: &Path, default: &str| (path != Path::new(default)).then(|| text(path.display()));
        writeln!(f, "\n# Optional. The commented values are the defaults.")?;
        optional(
            f,
            "namespace",
            spec.namespace.as_ref().map(text),
            layout.namespace(),
        )?;
        optional(f, "key", spec.key, layout.key())?;
        optional(f, "validity", spec.validity, Lifetime::days(365))?;
        optional(f, "loopback", spec.loopback, layout.loopback())?;
        optional(f, "store", path(&spec.store, "store"), "store")?;
        optional(f, "out", path(&spec.out, "out"), "out")?;
        match spec.labels.is_empty() {
            true => Ok(()),
            false => writeln!(
                f,
                "labels: {}",
                map(spec.labels.iter().map(|(k, v)| (k, v)))
            ),
        }
    }
}

impl Template<'_> {
    fn member(&self, member: &Member) -> Fields {
        let mut fields = Fields::named(&member.name);
        fields.options(&member.options);
        fields.add("etcdNames", self.per_cluster(&member.etcd_names));
        fields.add("clientUrl", self.per_cluster(&member.client_url));
        fields.add("peerUrl", self.per_cluster(&member.peer_url));
        fields
    }

    fn per_cluster(&self, values: &PerCluster<impl Display>) -> Option<String> {
        match self.0.layout {
            Layout::Kops => (!values.is_empty()).then(|| map(values.iter())),
            _ => values.get(&EtcdCluster::Main).map(text),
        }
    }

    fn keysets_and_overrides(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keysets = self.0.keysets.iter().map(|keyset| {
            let mut fields = Fields::named(&keyset.name);
            fields.add("key", keyset.key);
            fields.add("validity", keyset.validity);
            let files = keyset.also_trust.iter().map(|path| path.display());
            fields.add("alsoTrust", (files.len() > 0).then(|| list(files)));
            fields
        });
        items(f, "keysets", keysets.collect())?;

        if !self.0.overrides.is_empty() {
            writeln!(f, "overrides:")?;
        }
        for special in &self.0.overrides {
            let mut fields = Fields(Vec::new());
            fields.options(&special.options);
            writeln!(f, "  {}: {{{}}}", text(&special.leaf), fields.0.join(", "))?;
        }
        Ok(())
    }

    fn settings(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.0.settings;
        let lines: Vec<(String, &str)> = match self.0.layout {
            Layout::Etcd => return Ok(()),
            Layout::Kops => vec![
                (
                    format!("clusters: {}", list(&settings.kops_clusters)),
                    "also leases, cilium",
                ),
                (
                    format!("apiServerNodes: {}", settings.kops_api_server_nodes),
                    "kOps's APIServerNodes feature",
                ),
            ],
            Layout::Karmada => vec![
                (
                    format!("clusterDomain: {}", text(&settings.karmada_domain)),
                    "of the host cluster",
                ),
                (
                    format!("peers: {}", settings.karmada_peers),
                    "true adds a peer leaf, for TLS between members",
                ),
            ],
            Layout::Caas => vec![(
                format!("proxy: {}", settings.caas_proxy),
                "true adds the gRPC proxy's two leaves",
            )],
            Layout::Kubeadm => vec![(
                format!("caKeyOnNodes: {}", settings.kubeadm_ca_key),
                "true lets kubeadm renew",
            )],
        };
        writeln!(f, "\n{}:", self.0.layout)?;
        lines
            .iter()
            .try_for_each(|(setting, comment)| writeln!(f, "  {setting}  # {comment}"))
    }
}

/// The `field: value` lines of one mapping.
struct Fields(Vec<String>);

impl Fields {
    fn named(name: impl Display) -> Self {
        Self(vec![format!("name: {}", text(name))])
    }

    fn add(&mut self, field: &str, value: Option<impl Display>) {
        self.0
            .extend(value.map(|value| format!("{field}: {value}")));
    }

    fn options(&mut self, options: &LeafOptions) {
        self.add(
            "hosts",
            (!options.hosts.is_empty()).then(|| list(&options.hosts)),
        );
        self.add(
            "key",
            options.key.map(|key| match key {
                KeySource::Generated(algorithm) => algorithm.to_string(),
                KeySource::Csr => "csr".to_owned(),
            }),
        );
        self.add("validity", options.validity);
        self.add("commonName", options.common_name.as_ref().map(text));
        self.add("organizations", options.organizations.as_ref().map(list));
    }
}

fn extra(extra: &Extra, with_role: bool) -> Fields {
    let mut fields = Fields::named(&extra.name);
    fields.add("role", with_role.then_some(extra.role));
    fields.add("keyset", extra.keyset.as_ref().map(text));
    fields.options(&extra.options);
    fields
}

fn items(f: &mut fmt::Formatter<'_>, field: &str, items: Vec<Fields>) -> fmt::Result {
    if !items.is_empty() {
        writeln!(f, "{field}:")?;
    }
    items
        .iter()
        .try_for_each(|item| writeln!(f, "  - {}", item.0.join("\n    ")))
}

/// A default stays a comment, since a `key` that is written reissues leaves that differ from it.
fn optional(
    f: &mut fmt::Formatter<'_>,
    field: &str,
    value: Option<impl Display>,
    default: impl Display,
) -> fmt::Result {
    match value {
        Some(value) => writeln!(f, "{field}: {value}"),
        None => writeln!(f, "# {field}: {default}"),
    }
}

fn text(value: impl Display) -> String {
    scalar(&value.to_string())
}

fn list(values: impl IntoIterator<Item: Display>) -> String {
    let values: Vec<String> = values.into_iter().map(text).collect();
    format!("[{}]", values.join(", "))
}

fn map(pairs: impl Iterator<Item = (impl Display, impl Display)>) -> String {
    let pairs: Vec<String> = pairs
        .map(|(k, v)| format!("{}: {}", text(k), text(v)))
        .collect();
    format!("{{{}}}", pairs.join(", "))
}
