//! Karmada's operator. Every pod mounts the same Secret, so the members share their leaves.

use serde::{Deserialize, Serialize};

use super::{Profile, Rollout, Rules};
use crate::keyset::Request;
use crate::notice::{Advice, Notice, NoticeKind};
use crate::spec::builder::{DefaultKeysets, LayoutBuilder, secret_name};
use crate::spec::common::Fields;
use crate::spec::error::SpecError;
use crate::spec::wanted::{Content, PortKind};
use crate::spec::{Member, Process, Service};
use crate::value::{Host, Name, Party};
use crate::x509::KeyAlgorithm;

const PROFILE: Profile = Profile {
    key: KeyAlgorithm::Rsa3072,
    namespace: "karmada-system",
    // A wildcard covers the pods.
    needs_members: false,
    needs_namespace: true,
    comments: &[
        ("clusterDomain", "of the host cluster"),
        ("peers", "true adds a peer leaf, for TLS between members"),
    ],
    ..Profile::new(
        "karmada",
        "The StatefulSet's pods. `hosts` adds to the Service and pod names.",
    )
};

/// Where Karmada's etcd runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Settings {
    /// The DNS domain of the cluster that hosts Karmada.
    #[serde(default)]
    pub cluster_domain: Domain,
    /// Whether members get a peer leaf.
    #[serde(default)]
    pub peers: bool,
}

impl Rules for Settings {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError> {
        let spec = builder.spec;
        let prefix = prefix(builder.name);
        let zone = self.zone(spec);
        let ca = builder.keyset("etcd-ca", Some(Party::Clients))?;

        let mut hosts = vec![builder.host(&format!("*.{prefix}-etcd.{zone}"))?];
        let mut pods = Vec::new();
        for member in &spec.members {
            builder.blame(member);
            if member.key.is_some() || member.validity.is_some() {
                return builder.refuse("Karmada's members share their leaves; set `key` and `validity` at the top, or under `overrides` for etcd/server");
            }
            pods.push(builder.host(&format!("{}.{prefix}-etcd.{zone}", member.name))?);
            hosts.extend(member.hosts.iter().cloned());
        }
        hosts.extend(
            builder
                .loopback()
                .filter(|host| !host.ip().is_some_and(|ip| ip.is_ipv6())),
        );

        let service = builder.host(&format!("{prefix}-etcd-client.{zone}"))?;
        let request = Request::server("karmada-etcd-server").host(service);
        let server = builder.shared_leaf("server", ca, request.hosts(hosts.clone()))?;
        let mut peer = None;
        if self.peers {
            // etcd checks a calling peer's address against its names, and looks up no wildcard.
            let request = Request::peer("karmada-etcd-peer").hosts(pods.clone());
            peer = Some(builder.shared_leaf("peer", ca, request.hosts(hosts))?);
        }
        let client = builder.own_client("karmada-etcd-client", ca)?;

        let mut entries = vec![
            ("etcd-ca.crt", Content::Bundle(ca)),
            ("etcd-ca.crl", Content::Crl(ca)),
            ("etcd-server.crt", Content::Chain(server)),
            ("etcd-server.key", Content::Key(server)),
            ("etcd-client.crt", Content::Chain(client)),
            ("etcd-client.key", Content::Key(client)),
        ];
        let mut ports = vec![(PortKind::Client, server, 2379)];
        if let Some(peer) = peer {
            entries.push(("etcd-peer.crt", Content::Chain(peer)));
            entries.push(("etcd-peer.key", Content::Key(peer)));
            ports.push((PortKind::Peer, peer, 2380));
        }
        builder.secret(&[&prefix, "etcd-cert"], entries.clone())?;
        builder.secret(
            &[&prefix, "external-etcd-cert"],
            builder.tls_entries(client),
        )?;
        // The operator copies its own Secret over the mounted one, the CA key included if it is there.
        // It reads that Secret as pairs of `.crt` and `.key`, and would rename a CRL to fit.
        entries.retain(|(_, content)| !matches!(content, Content::Crl(_)));
        let removed = &[
            "etcd-ca.key",
            "etcd-ca.crl",
            "etcd-ca.crl.crt",
            "etcd-ca.crl.key",
        ];
        builder.patch(format!("{prefix}-cert"), entries, removed)?;

        for (member, pod) in spec.members.iter().zip(&pods) {
            builder.blame(member);
            builder.ports(member, pod, &ports)?;
        }
        Ok(DefaultKeysets::single(ca))
    }

    fn services_of(&self, member: &Member) -> Vec<Service> {
        vec![Process::Pod(member.name.clone()).into()]
    }

    fn instructions(&self, name: &Name, common: &Fields, rollout: &Rollout<'_>) -> Vec<Advice> {
        let secret = format!("{}-cert", prefix(name));
        let Some(patch) = (rollout.written)(&format!("patches/{secret}.json")) else {
            return Vec::new();
        };
        let file = shlex::try_quote(&patch).unwrap_or_default();
        let namespace = common.namespace_or_default(&PROFILE);
        vec![
            Advice::new(
                format!(
                    "the operator copies {secret} over the mounted Secret, and drops the CRL there, so patch that one too:"
                ),
                None,
            ),
            Advice::run(format!(
                "kubectl patch secret {secret} -n {namespace} --type merge --patch-file {file}"
            )),
        ]
    }

    fn notices_on_applying(&self, _: &Fields) -> Vec<Notice> {
        let message = "Karmada's operator rewrites the StatefulSet, and copies no peer leaf to the mounted Secret. TLS between members lasts only where the operator does not manage etcd";
        Vec::from_iter(
            self.peers
                .then(|| Notice::new(NoticeKind::OperatorOverwrites, message)),
        )
    }
}

impl Settings {
    /// What the names of Services in the instance's namespace end with.
    pub(crate) fn zone(&self, common: &Fields) -> String {
        let namespace = common.namespace_or_default(&PROFILE);
        format!("{namespace}.svc.{}", self.cluster_domain.0)
    }
}

/// What the operator starts the names of an instance's objects with.
pub(crate) fn prefix(instance: &Name) -> String {
    let name = secret_name(&[instance.as_str()]);
    if name.contains("karmada") {
        name
    } else {
        format!("{name}-karmada")
    }
}

/// The DNS domain of the cluster that hosts Karmada.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Host")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Domain(pub(crate) String);

impl TryFrom<Host> for Domain {
    type Error = &'static str;

    fn try_from(host: Host) -> Result<Self, Self::Error> {
        let name = host.dns().filter(|_| !host.is_wildcard());
        Ok(Self(
            name.ok_or("expected a DNS name such as cluster.local")?
                .to_owned(),
        ))
    }
}

impl Default for Domain {
    fn default() -> Self {
        Self("cluster.local".to_owned())
    }
}
