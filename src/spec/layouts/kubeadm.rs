//! kubeadm's stacked etcd: one CA, and four leaves on each control-plane node.

use serde::{Deserialize, Serialize};

use super::{ChangedKeyset, KeyLimit, Profile, Rollout, Rules};
use crate::keyset::Request;
use crate::notice::Advice;
use crate::spec::builder::{DefaultKeysets, LayoutBuilder};
use crate::spec::common::Fields;
use crate::spec::error::SpecError;
use crate::spec::wanted::{Content, PortKind};
use crate::spec::{Member, Process, Service};
use crate::value::{Name, Party, Url};
use crate::x509::KeyAlgorithm;

const PROFILE: Profile = Profile {
    key_limit: Some(KeyLimit {
        program: "kubeadm",
        loads: |algorithm| algorithm != KeyAlgorithm::Ed25519,
        reason: "kubeadm loads only RSA and ECDSA keys; use rsa-2048 or ecdsa-p256",
    }),
    comments: &[("caKeyOnNodes", "true lets kubeadm renew")],
    ..Profile::new(
        "kubeadm",
        "The control-plane nodes by node name. `hosts` needs the advertise address.",
    )
};

/// What kubeadm is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Settings {
    /// Whether the nodes get the CA's key, so that kubeadm can renew.
    #[serde(default)]
    pub ca_key_on_nodes: bool,
}

impl Rules for Settings {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError> {
        let ca = builder.keyset("etcd-ca", Some(Party::Clients))?;
        for member in &builder.spec.members {
            builder.blame(member);
            let (name, own_host) = (member.name.as_str(), builder.own_host(member)?);
            let mut hosts = vec![builder.host(name)?];
            hosts.extend(member.hosts.iter().cloned().chain(builder.loopback()));

            let mut leaf = |purpose: &str, request: Request| {
                builder.member_leaf(member, (name, purpose), ca, request)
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
            if self.ca_key_on_nodes {
                files.push(("etcd/ca.key", Content::CaKey(ca)));
            }
            builder.files(&format!("nodes/{name}/etc/kubernetes/pki"), &files)?;
            let ports = [
                (PortKind::Client, server, 2379),
                (PortKind::Peer, peer, 2380),
            ];
            builder.ports(member, &own_host, &ports)?;
        }
        Ok(DefaultKeysets::single(ca))
    }

    fn services_of(&self, member: &Member) -> Vec<Service> {
        let pod = |name: &str| Process::StaticPod(name.parse().expect("it is a valid name"));
        let host = member.hosts.first().cloned();
        let host = host.or_else(|| member.name.as_str().parse().ok());
        let api_server = Service {
            ready: host.map(|host| Url::https(host, 6443)),
            ..pod("kube-apiserver").into()
        };
        vec![pod("etcd").into(), api_server]
    }

    fn instructions(&self, _: &Name, _: &Fields, rollout: &Rollout<'_>) -> Vec<Advice> {
        let any = |test: fn(&ChangedKeyset) -> bool| rollout.keysets.iter().any(test);
        let advice = if any(|keyset| keyset.is_cross_signed) {
            "until the rotation is finished, the old CA stays first in etcd/ca.crt and keeps etcd/ca.key, so that `kubeadm certs renew` and an upgrade write leaves which every member accepts. After either, deploy the leaves again"
        } else if !any(|keyset| keyset.has_new_signer) {
            return Vec::new();
        } else if self.ca_key_on_nodes {
            "replace etcd/ca.key on every node together with etcd/ca.crt: kubeadm needs the two to match"
        } else {
            "delete /etc/kubernetes/pki/etcd/ca.key from every node that has it: it no longer matches the first CA in ca.crt"
        };
        vec![Advice::new(advice, None)]
    }
}
