//! Akraino's caas-etcd. One pair on each node is its server, peer and client certificate.

use std::collections::HashSet;

use super::EtcdCluster;
use super::draft::{Defaults, Draft};
use crate::keyset::Request;
use crate::spec::wanted::{Content, Party};
use crate::spec::{Fault, SpecError};
use crate::value::Host;
use crate::x509::Role;

pub(super) fn lay_out(draft: &mut Draft<'_>) -> Result<Defaults, SpecError> {
    let spec = draft.spec;
    let ca = draft.keyset("etcd-ca", Some(Party::Clients))?;
    let mut numbers: HashSet<usize> = HashSet::new();
    for (position, member) in spec.members.iter().enumerate() {
        draft.enter(member);
        let (name, own) = (member.name.as_str(), draft.own_host(member)?);
        let number = name
            .strip_prefix("etcd")
            .and_then(|digits| digits.parse().ok());
        let number = number.unwrap_or(position + 1);
        if !numbers.insert(number) {
            return Err(draft.fault(Fault::Collision(format!("etcd{number}.pem"))));
        }

        // Upstream lists every master in each node's certificate.
        let masters = spec.members.iter().flat_map(|master| &master.options.hosts);
        let hosts: Vec<Host> = masters.cloned().chain(draft.loopback()).collect();
        let request = Request::peer("etcd").hosts(hosts.clone());
        let node = draft.member_leaf(member, (name, "server"), ca, request)?;
        let folder = format!("nodes/{name}/etc/etcd/ssl");
        let files = [
            ("ca.pem", Content::Bundle(ca)),
            ("ca.crl", Content::Crl(ca)),
            (&*format!("etcd{number}.pem"), Content::Chain(node)),
            (&*format!("etcd{number}-key.pem"), Content::Key(node)),
        ];
        draft.files(&folder, &files)?;
        let ports = [(Role::Server, node, 4111), (Role::Peer, node, 4112)];
        draft.ports(member, (name, EtcdCluster::Main), &own, &ports)?;

        // From etcd 3.4 the proxy will not start with the node's pair, which has a common name.
        if spec.settings.caas_proxy {
            let request = Request::new(Role::ProxyClient, "etcd-grpc-proxy");
            let client = draft.member_leaf(member, (name, "proxy-client"), ca, request)?;
            let request = Request::server("etcd-grpc-proxy").hosts(hosts);
            let server = draft.member_leaf(member, (name, "proxy-server"), ca, request)?;
            let files = [
                ("proxy-client.pem", Content::Chain(client)),
                ("proxy-client-key.pem", Content::Key(client)),
                ("proxy-server.pem", Content::Chain(server)),
                ("proxy-server-key.pem", Content::Key(server)),
            ];
            draft.files(&folder, &files)?;
        }
    }
    Ok(Defaults::single(ca))
}
