//! Akraino's caas-etcd. One pair on each node is its server, peer and client certificate.

use std::collections::HashSet;

use crate::keyset::Request;
use crate::notice::{Notice, NoticeKind};
use crate::scan::{Invocation, Program, Workload};
use crate::spec::builder::{DefaultKeysets, LayoutBuilder};
use crate::spec::common::CommonFields;
use crate::spec::error::{Fault, SpecError};
use crate::spec::profile::Profile;
use crate::spec::record::{Key, record};
use crate::spec::rules::{Manifests, Rules, name_in};
use crate::spec::wanted::Content;
use crate::value::{Name, Party};
use crate::x509::Role;

const PROFILE: Profile = Profile {
    loopback: false,
    neighbours: &["proxy"],
    ..Profile::new(
        "caas",
        "The masters and their addresses. etcd<N> gets etcd<N>.pem.",
    )
};

record! {
    #[derive(Default)]
    pub(crate) struct Settings {
        proxy: bool = Key::setting("proxy", "true adds the gRPC proxy's two leaves"),
    }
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
                return Err(builder.error(Fault::Collision(format!("etcd{number}.pem"))));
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
            let ports = [(Role::Server, node, 4111), (Role::Peer, node, 4112)];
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

    fn why_ca_is_shared(&self) -> Option<&'static str> {
        Some("caas has one CA for the whole platform")
    }

    fn notices_on_deriving(&self, _: &Name, _: &CommonFields, _: &Manifests<'_>) -> Vec<Notice> {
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
        common: &mut CommonFields,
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
