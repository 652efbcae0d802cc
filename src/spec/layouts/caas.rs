//! Akraino's caas-etcd. One pair on each node is its server, peer and client certificate.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Profile, Rules};
use crate::keyset::Request;
use crate::spec::builder::{DefaultKeysets, LayoutBuilder};
use crate::spec::error::SpecError;
use crate::spec::wanted::{Content, PortKind};
use crate::value::Party;
use crate::x509::Role;

const PROFILE: Profile = Profile {
    loopback: false,
    neighbours: &["proxy"],
    why_ca_is_shared: Some("caas has one CA for the whole platform"),
    comments: &[("proxy", "true adds the gRPC proxy's two leaves")],
    ..Profile::new(
        "caas",
        "The masters and their addresses. etcd<N> gets etcd<N>.pem.",
    )
};

/// What runs beside caas-etcd.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Settings {
    /// Whether the gRPC proxy gets its two leaves.
    #[serde(default)]
    pub proxy: bool,
}

impl Rules for Settings {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError> {
        let spec = builder.spec;
        let ca = builder.keyset("etcd-ca", Some(Party::Clients))?;
        let mut numbers = HashSet::new();
        for (position, member) in spec.members.iter().enumerate() {
            builder.blame(member);
            let (name, own_host) = (member.name.as_str(), builder.own_host(member)?);
            let number = name
                .strip_prefix("etcd")
                .and_then(|digits| digits.parse().ok());
            let number = number.unwrap_or(position + 1);
            if !numbers.insert(number) {
                return builder.collision(&format!("etcd{number}.pem"));
            }

            // Upstream lists every master in each node's certificate.
            let masters = spec.members.iter().flat_map(|master| &master.hosts);
            let hosts: Vec<_> = masters.cloned().chain(builder.loopback()).collect();
            let request = Request::peer("etcd").hosts(hosts.clone());
            let node = builder.member_leaf(member, (name, "server"), ca, request)?;
            let folder = format!("nodes/{name}/etc/etcd/ssl");
            let files = [
                ("ca.pem", Content::Bundle(ca)),
                ("ca.crl", Content::Crl(ca)),
                (&*format!("etcd{number}.pem"), Content::Chain(node)),
                (&*format!("etcd{number}-key.pem"), Content::Key(node)),
            ];
            builder.files(&folder, &files)?;
            let ports = [(PortKind::Client, node, 4111), (PortKind::Peer, node, 4112)];
            builder.ports(member, &own_host, &ports)?;

            // From etcd 3.4 the proxy will not start with the node's pair, which has a common name.
            if self.proxy {
                let request = Request::new(Role::ProxyClient, "etcd-grpc-proxy");
                let client = builder.member_leaf(member, (name, "proxy-client"), ca, request)?;
                let request = Request::server("etcd-grpc-proxy").hosts(hosts);
                let server = builder.member_leaf(member, (name, "proxy-server"), ca, request)?;
                let files = [
                    ("proxy-client.pem", Content::Chain(client)),
                    ("proxy-client-key.pem", Content::Key(client)),
                    ("proxy-server.pem", Content::Chain(server)),
                    ("proxy-server-key.pem", Content::Key(server)),
                ];
                builder.files(&folder, &files)?;
            }
        }
        Ok(DefaultKeysets::single(ca))
    }
}
