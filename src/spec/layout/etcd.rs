//! Plain etcd. Two CAs keep clients off the peer port.

use super::EtcdCluster;
use super::draft::{Defaults, Draft};
use crate::keyset::Request;
use crate::spec::SpecError;
use crate::spec::wanted::Party;
use crate::value::Host;
use crate::x509::Role;

pub(super) fn lay_out(draft: &mut Draft<'_>) -> Result<Defaults, SpecError> {
    let clients = draft.keyset("etcd-clients-ca", Some(Party::Clients))?;
    let peers = draft.keyset("etcd-peers-ca", None)?;
    for member in &draft.spec.members {
        draft.enter(member);
        let (name, own) = (member.name.as_str(), draft.own_host(member)?);
        let mut hosts: Vec<Host> = member.options.hosts.clone();
        if hosts.is_empty() {
            hosts.push(own.clone());
        }
        hosts.extend(draft.loopback());

        let request = |role: Role| Request::new(role, name).hosts(hosts.clone());
        let server = draft.member_leaf(member, (name, "server"), clients, request(Role::Server))?;
        let peer = draft.member_leaf(member, (name, "peer"), peers, request(Role::Peer))?;
        draft.member_folder(name, server, peer)?;
        let ports = [(Role::Server, server, 2379), (Role::Peer, peer, 2380)];
        draft.ports(member, (name, EtcdCluster::Main), &own, &ports)?;
    }
    Ok(Defaults { clients, peers })
}
