//! How each layout is recognized in a deployment, and what its section of the spec takes from there.

use std::collections::HashMap;

use super::derivation::{Manifests, name_in};
use crate::notice::{Notice, NoticeKind};
use crate::scan::{Invocation, Kind, Program, Side, TlsUse, Workload};
use crate::spec::layouts::etcd::{self, LeafChoice};
use crate::spec::layouts::karmada::{self, Domain};
use crate::spec::layouts::{Layout, Section, caas, kubeadm};
use crate::spec::{Fields, PortKind, SpecError};
use crate::value::{Host, Name, Url};

/// A layout's part in deriving a spec. `self` is its section of that spec.
pub(super) trait Derive {
    /// What the user of a spec that was just derived should know.
    fn notices_on_deriving(&self, _name: &Name, _: &Fields, _: &Manifests<'_>) -> Vec<Notice> {
        Vec::new()
    }

    /// Derives a whole spec from files in the deployment's own formats, if there are any.
    ///
    /// If no layout does, the spec comes from the workloads that run etcd, through the methods
    /// below.
    fn derive_from_own_files(
        &mut self,
        _: &Manifests<'_>,
    ) -> Result<Option<(Name, Fields)>, SpecError> {
        Ok(None)
    }

    /// Whether this etcd was deployed in this layout, going by its paths and names.
    fn recognizes(&self, _: &Workload, _etcd: &Invocation) -> bool {
        false
    }

    /// The spec's name, given the first workload that runs etcd.
    fn derive_name<'a>(&self, workload: &'a Workload) -> &'a str {
        match workload.kind {
            Kind::StatefulSet | Kind::Deployment => &workload.name,
            _ => "etcd",
        }
    }

    /// Hosts that each of the workload's members needs beyond those that it advertises.
    fn derive_hosts(&self, _: &Workload) -> Vec<Host> {
        Vec::new()
    }

    /// The ports without TLS, each with its etcd cluster, that the members' URLs do not show yet.
    fn plain_ports(&self, _: &Manifests<'_>) -> Vec<(Option<&'static str>, PortKind)> {
        Vec::new()
    }

    /// Fills in the layout's section, and adjusts the members that were found.
    fn finish_deriving(
        &mut self,
        _name: &Name,
        _: &mut Fields,
        _: &Manifests<'_>,
    ) -> Result<(), SpecError> {
        Ok(())
    }
}

pub(super) fn deriving(section: &mut Section) -> &mut dyn Derive {
    match section {
        Section::Etcd(settings) => settings,
        Section::Kops(settings) => settings,
        Section::Karmada(settings) => settings,
        Section::Caas(settings) => settings,
        Section::Kubeadm(settings) => settings,
    }
}

impl Derive for kubeadm::Settings {
    fn notices_on_deriving(&self, _: &Name, _: &Fields, _: &Manifests<'_>) -> Vec<Notice> {
        vec![Notice::new(
            NoticeKind::InstallerReissues,
            "kubeadm reissues these leaves in an upgrade, on each node that has etcd/ca.key. Cluster API also gives that key to each new machine, from the Secret <cluster>-etcd",
        )]
    }

    fn recognizes(&self, _: &Workload, etcd: &Invocation) -> bool {
        let certificate = etcd.get("cert-file").unwrap_or_default();
        certificate.ends_with("/pki/etcd/server.crt")
    }

    fn finish_deriving(
        &mut self,
        _: &Name,
        _: &mut Fields,
        manifests: &Manifests<'_>,
    ) -> Result<(), SpecError> {
        let mut ports = manifests.serving(Side::Client);
        self.ca_key_on_nodes = ports.any(|used| manifests.ca_key_beside(used).is_some());
        Ok(())
    }
}

impl Derive for caas::Settings {
    fn notices_on_deriving(&self, _: &Name, _: &Fields, _: &Manifests<'_>) -> Vec<Notice> {
        let message = "on a caas node, the users caas_etcd and kube read these files through an ACL, which a new file lacks. After you copy them, run `setfacl -m u:caas_etcd:r,u:kube:r,m::rx /etc/etcd/ssl/*`";
        vec![Notice::new(NoticeKind::RunsAs, message)]
    }

    fn recognizes(&self, _: &Workload, etcd: &Invocation) -> bool {
        etcd.get("cert-file")
            .and_then(|path| {
                path.strip_prefix("/etc/etcd/ssl/etcd")?
                    .strip_suffix(".pem")
            })
            .is_some_and(|number| number.parse::<usize>().is_ok())
    }

    /// The first master's etcd starts alone, but its proxy dials every master, in order.
    fn finish_deriving(
        &mut self,
        _: &Name,
        common: &mut Fields,
        manifests: &Manifests<'_>,
    ) -> Result<(), SpecError> {
        for (workload, proxy) in manifests.runs(Program::GrpcProxy) {
            self.proxy = true;
            for (position, url) in proxy.urls("endpoints").into_iter().enumerate() {
                if !common.members.iter().any(|m| m.hosts.contains(url.host())) {
                    let name = name_in(&workload.file, &format!("etcd{}", position + 1))?;
                    let member = common.member_mut(name);
                    member.add_hosts([url.host().clone()]);
                    member.client_url.set_if_absent(None, url);
                }
            }
        }
        Ok(())
    }
}

impl Derive for karmada::Settings {
    fn notices_on_deriving(&self, name: &Name, _: &Fields, _: &Manifests<'_>) -> Vec<Notice> {
        let prefix = karmada::prefix(name);
        vec![Notice::new(
            NoticeKind::InstallerReissues,
            format!(
                "Karmada's operator overwrites {prefix}-etcd-cert from {prefix}-cert at each reconcile, with the CA and the server and client pairs only. It also overwrites the StatefulSet, and reissues everything under a new CA if {prefix}-cert is deleted. Import {prefix}-cert, and deploy the patch for it"
            ),
        )]
    }

    fn recognizes(&self, workload: &Workload, etcd: &Invocation) -> bool {
        let certificate = etcd.get("cert-file").unwrap_or_default();
        certificate.ends_with("/etcd-server.crt")
            && workload.name.contains("karmada")
            && workload.name.ends_with("-etcd")
    }

    fn derive_name<'a>(&self, workload: &'a Workload) -> &'a str {
        workload
            .name
            .strip_suffix("-etcd")
            .unwrap_or(&workload.name)
    }

    fn finish_deriving(
        &mut self,
        name: &Name,
        common: &mut Fields,
        manifests: &Manifests<'_>,
    ) -> Result<(), SpecError> {
        for (_, etcd) in manifests.runs(Program::Etcd) {
            self.peers |= etcd.urls("listen-peer-urls").iter().any(Url::is_tls);
            for url in etcd.urls("advertise-client-urls") {
                if let Some((service, domain)) =
                    url.host().dns().and_then(|n| n.split_once(".svc."))
                {
                    // The operator's own hosts tell the namespace where the manifest does not.
                    let namespace = service.rsplit('.').next();
                    let other =
                        namespace.filter(|name| *name != Layout::Karmada.default_namespace());
                    common.namespace = common.namespace.take().or(other.map(str::to_owned));
                    self.cluster_domain = Domain(domain.to_owned());
                }
            }
        }

        // The layout gives the members these names anyway.
        let zone = self.zone(common);
        let service = format!("{name}-etcd-client.{zone}");
        let pod_suffix = format!(".{name}-etcd.{zone}");
        let is_implied = |host: &str| host == service || host.ends_with(&pod_suffix);
        for member in &mut common.members {
            member
                .hosts
                .retain(|host| !host.dns().is_some_and(is_implied));
            if !self.peers {
                member.peer_url = Default::default();
            }
        }
        Ok(())
    }
}

impl Derive for etcd::Settings {
    /// The names of the Services in front of the workload.
    fn derive_hosts(&self, workload: &Workload) -> Vec<Host> {
        if workload.kind == Kind::Compose {
            let names = workload.services.iter().map(|name| name.parse());
            return names.flatten().collect();
        }
        let names = workload.services.iter().flat_map(|name| {
            let namespaces = workload.namespace.iter();
            let longer = namespaces.flat_map(move |namespace| {
                [
                    format!("{name}.{namespace}"),
                    format!("{name}.{namespace}.svc"),
                ]
            });
            [name.clone()].into_iter().chain(longer)
        });
        names.filter_map(|name| name.parse().ok()).collect()
    }

    fn finish_deriving(
        &mut self,
        _: &Name,
        common: &mut Fields,
        manifests: &Manifests<'_>,
    ) -> Result<(), SpecError> {
        self.derive_topology(manifests);
        // One whose certificate has a place is added with the other clients.
        let has_place =
            |each: &TlsUse| each.program == Program::KubeApiserver && each.home().is_some();
        if let Some((workload, _)) = manifests.runs(Program::KubeApiserver).next()
            && !manifests.uses.iter().any(has_place)
        {
            common.add_client(name_in(&workload.file, "kube-apiserver")?);
        }
        Ok(())
    }
}

impl etcd::Settings {
    /// A cluster with no TLS at all keeps the defaults.
    fn derive_topology(&mut self, manifests: &Manifests<'_>) {
        let [servers, peers] =
            [Side::Client, Side::Peer].map(|side| Vec::from_iter(manifests.serving(side)));
        let peer_of: HashMap<_, _> = peers
            .iter()
            .rev()
            .map(|&peer| (&peer.member, peer))
            .collect();
        let on_members = servers
            .iter()
            .filter_map(|&server| Some((server, *peer_of.get(&server.member)?)));
        let on_members: Vec<_> = on_members.collect();
        let is_one_pair = !on_members.is_empty()
            && on_members
                .iter()
                .all(|(server, peer)| server.has_leaf_of(peer));
        let is_one_ca = !on_members.is_empty()
            && on_members
                .iter()
                .all(|(server, peer)| have_one_ca(server, peer));
        let peers_use_tls = manifests.servers.iter().any(|server| {
            let port = server.run.port(Side::Peer);
            let lists = [
                port.listen,
                port.advertise,
                server.run.setting("initial-cluster"),
            ];
            let has_https = lists
                .iter()
                .flatten()
                .any(|list| list.text().contains("https://"));
            has_https && (port.serving.certificate.is_some() || !port.has_auto_tls)
        });
        let has_plain_peers = !peers_use_tls && !manifests.servers.is_empty();

        if servers.is_empty() && peers.is_empty() {
            return;
        }
        (self.server, self.peer) =
            match (choice_in(&servers, manifests), choice_in(&peers, manifests)) {
                (server, LeafChoice::None) if peers_use_tls => (server, LeafChoice::Own),
                (server, _) if is_one_pair && has_plain_peers => (server, LeafChoice::None),
                (_, peer) if is_one_pair => (LeafChoice::Peer, peer),
                choices => choices,
            };
        self.one_ca = is_one_ca && !is_one_pair;
    }
}

/// Whose leaf the members serve in `uses`, which are all of one port.
fn choice_in(uses: &[&TlsUse], manifests: &Manifests<'_>) -> LeafChoice {
    let Some(first) = uses.first() else {
        return LeafChoice::None;
    };
    let is_of_set = manifests
        .servers
        .iter()
        .any(|server| server.workload.kind == Kind::StatefulSet);
    let is_shared = if uses.iter().any(|other| other.member != first.member) {
        uses.iter().all(|other| other.has_leaf_of(first))
    } else {
        is_of_set
    };
    if is_shared {
        LeafChoice::Shared
    } else {
        LeafChoice::Own
    }
}

/// Goes by the certificates, or else by the files that the two ports trust.
fn have_one_ca(server: &TlsUse, peer: &TlsUse) -> bool {
    if let (Some(a), Some(b)) = (server.leaf(), peer.leaf()) {
        // Two leaves that sign themselves may have one name.
        if a.is_own_ca() || b.is_own_ca() {
            return a.public_key() == b.public_key();
        }
        let key_ids = a.authority_key_id().zip(b.authority_key_id());
        return a.issuer() == b.issuer() && key_ids.is_none_or(|(a, b)| a == b);
    }
    let trust_files = server.trust.as_ref().zip(peer.trust.as_ref());
    trust_files.is_some_and(|(a, b)| a.home.is_some() && a.home == b.home)
}
