//! Karmada's operator. Every pod mounts the same Secret, so the members share their leaves.

use super::draft::{Defaults, Draft};
use super::{EtcdCluster, secret_name};
use crate::keyset::Request;
use crate::spec::wanted::{Content, LeafId, Party};
use crate::spec::{Fault, LeafOptions, SpecError};
use crate::value::{Host, Name};
use crate::x509::Role;

/// What the operator starts the names of an instance's objects with.
pub(crate) fn prefix(instance: &Name) -> String {
    let name = secret_name(&[instance.as_str()]);
    match name.contains("karmada") {
        true => name,
        false => format!("{name}-karmada"),
    }
}

pub(super) fn lay_out(draft: &mut Draft<'_>) -> Result<Defaults, SpecError> {
    let spec = draft.spec;
    let prefix = prefix(&spec.name);
    let zone = format!(
        "{}.svc.{}",
        spec.effective_namespace(),
        spec.settings.karmada_domain
    );
    let ca = draft.keyset("etcd-ca", Some(Party::Clients))?;

    let mut hosts: Vec<Host> = vec![draft.host(&format!("*.{prefix}-etcd.{zone}"))?];
    let mut pods: Vec<Host> = Vec::new();
    for member in &spec.members {
        draft.enter(member);
        if member.options.key.is_some() || member.options.validity.is_some() {
            return Err(draft.fault(Fault::SharedLeaves));
        }
        pods.push(draft.host(&format!("{}.{prefix}-etcd.{zone}", member.name))?);
        hosts.extend(member.options.hosts.iter().cloned());
    }
    hosts.extend(
        draft
            .loopback()
            .filter(|host| !host.ip().is_some_and(|ip| ip.is_ipv6())),
    );

    let service = draft.host(&format!("{prefix}-etcd-client.{zone}"))?;
    let mut shared = |purpose: &str, request: Request| {
        let id = LeafId::new("etcd", purpose);
        draft.leaf(
            id,
            &["etcd", purpose],
            ca,
            request.hosts(hosts.clone()),
            &LeafOptions::default(),
        )
    };
    let server = shared(
        "server",
        Request::server("karmada-etcd-server").host(service),
    )?;
    // etcd checks a calling peer's address against its names, and looks up no wildcard.
    let request = Request::peer("karmada-etcd-peer").hosts(pods.clone());
    let peer = spec
        .settings
        .karmada_peers
        .then(|| shared("peer", request))
        .transpose()?;
    let client = draft.own_client("karmada-etcd-client", ca)?;

    let mut entries = vec![
        ("etcd-ca.crt", Content::Bundle(ca)),
        ("etcd-ca.crl", Content::Crl(ca)),
        ("etcd-server.crt", Content::Chain(server)),
        ("etcd-server.key", Content::Key(server)),
        ("etcd-client.crt", Content::Chain(client)),
        ("etcd-client.key", Content::Key(client)),
    ];
    let mut ports = vec![(Role::Server, server, 2379)];
    if let Some(peer) = peer {
        entries.push(("etcd-peer.crt", Content::Chain(peer)));
        entries.push(("etcd-peer.key", Content::Key(peer)));
        ports.push((Role::Peer, peer, 2380));
    }
    draft.secret(&[&prefix, "etcd-cert"], entries.clone())?;
    draft.secret(&[&prefix, "external-etcd-cert"], draft.tls_entries(client))?;
    // The operator copies its own Secret over the mounted one, the CA key included if it is there.
    draft.patch(format!("{prefix}-cert"), entries, "etcd-ca.key")?;

    for (member, pod) in spec.members.iter().zip(&pods) {
        draft.enter(member);
        draft.ports(
            member,
            (member.name.as_str(), EtcdCluster::Main),
            pod,
            &ports,
        )?;
    }
    Ok(Defaults::single(ca))
}
