//! Plain etcd. By default two CAs keep clients off the peer port, and each member has two leaves.

use serde::{Deserialize, Serialize};

use super::{Profile, Rules};
use crate::keyset::Request;
use crate::spec::builder::{DefaultKeysets, LayoutBuilder};
use crate::spec::common::Member;
use crate::spec::error::SpecError;
use crate::spec::wanted::{KeysetRef, LeafRef, PortKind};
use crate::text::yaml::is_default;
use crate::value::{Host, Party, one_word_of};
use crate::x509::{KeyAlgorithm, Role};

const PROFILE: Profile = Profile {
    key: KeyAlgorithm::EcdsaP256,
    comments: &[
        ("server", "own, shared, peer or none"),
        ("peer", "own, shared or none"),
        ("oneCa", "etcd-ca signs for both ports"),
    ],
    ..Profile::new(
        "etcd",
        "`hosts` are the names and addresses that clients and peers dial.",
    )
};

const CLIENTS_CA: &str = "etcd-clients-ca";
const PEERS_CA: &str = "etcd-peers-ca";
const ONE_CA: &str = "etcd-ca";

/// What the members of plain etcd share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Settings {
    /// Whose leaf a member serves to clients.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server: LeafChoice,
    /// Whose leaf a member shows to its peers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peer: LeafChoice,
    /// Whether one CA signs for both ports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_ca: bool,
}

/// Whose leaf a member serves on one of its ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum LeafChoice {
    /// Each member has its own.
    #[default]
    Own,
    /// All members have the same one.
    Shared,
    /// The client port serves the peer port's leaf.
    Peer,
    /// The port has no TLS, or etcd makes its own certificate.
    None,
}

one_word_of!(LeafChoice, "choice of leaf");

impl Rules for Settings {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn lay_out(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError> {
        self.check()?;
        let keysets = self.add_keysets(builder)?;
        let (mut server, mut peer) = (None, None);
        for member in &builder.spec.members {
            builder.blame(member);
            server = self
                .server
                .leaf(builder, member, (Role::Server, keysets.clients), server)?;
            peer = self
                .peer
                .leaf(builder, member, (Role::Peer, keysets.peers), peer)?;
            if self.server == LeafChoice::Peer {
                server = peer;
            }
            builder.member_folder(member.name.as_str(), server, peer)?;
            let ports = [
                server.map(|leaf| (PortKind::Client, leaf, 2379)),
                peer.map(|leaf| (PortKind::Peer, leaf, 2380)),
            ];
            let ports: Vec<_> = ports.into_iter().flatten().collect();
            builder.ports(member, &builder.own_host(member)?, &ports)?;
        }
        Ok(keysets)
    }
}

impl Settings {
    fn check(&self) -> Result<(), SpecError> {
        let message = match (self.server, self.peer) {
            (_, LeafChoice::Peer) => "`etcd.peer` must be own, shared or none",
            (LeafChoice::None | LeafChoice::Peer, LeafChoice::None) => {
                "with `peer: none`, `etcd.server` must be own or shared"
            }
            _ => return Ok(()),
        };
        Err(SpecError::new(message))
    }

    fn add_keysets(&self, builder: &mut LayoutBuilder<'_>) -> Result<DefaultKeysets, SpecError> {
        let mut clients = |name| builder.keyset(name, Some(Party::Clients));
        let only = match (self.server, self.peer) {
            (server, _) if self.one_ca || server == LeafChoice::Peer => clients(ONE_CA)?,
            (_, LeafChoice::None) => clients(CLIENTS_CA)?,
            (LeafChoice::None, _) => builder.keyset(PEERS_CA, None)?,
            _ => {
                return Ok(DefaultKeysets {
                    clients: clients(CLIENTS_CA)?,
                    peers: builder.keyset(PEERS_CA, None)?,
                });
            }
        };
        Ok(DefaultKeysets::single(only))
    }
}

impl LeafChoice {
    /// The leaf that `member` serves on one port. `previous` is that of the member before it.
    fn leaf(
        self,
        builder: &mut LayoutBuilder<'_>,
        member: &Member,
        (role, keyset): (Role, KeysetRef),
        previous: Option<LeafRef>,
    ) -> Result<Option<LeafRef>, SpecError> {
        let (name, purpose) = (member.name.as_str(), role.to_string());
        match self {
            Self::None | Self::Peer => Ok(None),
            Self::Own => {
                let hosts = hosts_of(builder, std::slice::from_ref(member))?;
                let request = Request::new(role, name).hosts(hosts);
                builder
                    .member_leaf(member, (name, &purpose), keyset, request)
                    .map(Some)
            }
            Self::Shared if member.key.is_some() || member.validity.is_some() => {
                let reason = format!(
                    "the members share etcd/{purpose}; set `key` and `validity` at the top, or under `overrides`"
                );
                builder.refuse(reason)
            }
            Self::Shared if previous.is_some() => Ok(previous),
            Self::Shared => {
                let hosts = hosts_of(builder, &builder.spec.members)?;
                let request = Request::new(role, "etcd").hosts(hosts);
                builder.shared_leaf(&purpose, keyset, request).map(Some)
            }
        }
    }
}

/// The hosts of a leaf that these members serve.
fn hosts_of(builder: &LayoutBuilder<'_>, members: &[Member]) -> Result<Vec<Host>, SpecError> {
    let mut hosts = Vec::new();
    for member in members {
        if member.hosts.is_empty() {
            hosts.push(builder.own_host(member)?);
        }
        hosts.extend(member.hosts.iter().cloned());
    }
    hosts.extend(builder.loopback());
    Ok(hosts)
}
