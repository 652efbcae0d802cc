//! kubeadm's stacked etcd: one CA, and four leaves on each control-plane node.

use super::EtcdCluster;
use super::draft::{Defaults, Draft};
use crate::keyset::Request;
use crate::spec::SpecError;
use crate::spec::wanted::{Content, Party};
use crate::value::Host;
use crate::x509::Role;

pub(super) fn lay_out(draft: &mut Draft<'_>) -> Result<Defaults, SpecError> {
    let ca = draft.keyset("etcd-ca", Some(Party::Clients))?;
    for member in &draft.spec.members {
        draft.enter(member);
        let (name, own) = (member.name.as_str(), draft.own_host(member)?);
        let mut hosts: Vec<Host> = vec![draft.host(name)?];
        hosts.extend(member.options.hosts.iter().cloned().chain(draft.loopback()));

        let mut leaf = |purpose: &str, request: Request| {
            draft.member_leaf(member, (name, purpose), ca, request)
        };
        let server = leaf("server", Request::server(name).hosts(hosts.clone()))?;
        let peer = leaf("peer", Request::peer(name).hosts(hosts))?;
        let health = leaf(
            "healthcheck-client",
            Request::client("kube-etcd-healthcheck-client"),
        )?;
        let api_server = leaf(
            "apiserver-etcd-client",
            Request::client("kube-apiserver-etcd-client"),
        )?;

        let mut files = vec![
            ("etcd/ca.crt", Content::SignerFirst(ca)),
            ("etcd/ca.crl", Content::Crl(ca)),
            ("etcd/server.crt", Content::Chain(server)),
            ("etcd/server.key", Content::Key(server)),
            ("etcd/peer.crt", Content::Chain(peer)),
            ("etcd/peer.key", Content::Key(peer)),
            ("etcd/healthcheck-client.crt", Content::Chain(health)),
            ("etcd/healthcheck-client.key", Content::Key(health)),
            ("apiserver-etcd-client.crt", Content::Chain(api_server)),
            ("apiserver-etcd-client.key", Content::Key(api_server)),
        ];
        if draft.spec.settings.kubeadm_ca_key {
            files.push(("etcd/ca.key", Content::CaKey(ca)));
        }
        draft.files(&format!("nodes/{name}/etc/kubernetes/pki"), &files)?;
        let ports = [(Role::Server, server, 2379), (Role::Peer, peer, 2380)];
        draft.ports(member, (name, EtcdCluster::Main), &own, &ports)?;
    }
    Ok(Defaults::single(ca))
}
