use std::fmt;
use std::str::FromStr;

use crate::value::{ValueError, choose, serde_as_text};

/// What a leaf certificate is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Served on etcd's client port. The JSON gateway also dials etcd with it.
    Server,
    /// Served on etcd's peer port, and shown when dialling other members.
    Peer,
    /// Shown to etcd's client port.
    Client,
    /// Shown by `etcd grpc-proxy` to etcd. It must have no common name.
    ProxyClient,
}

impl Role {
    pub(crate) const ALL: &[Self] = &[Self::Server, Self::Peer, Self::Client, Self::ProxyClient];

    /// The one table that both issuing and verifying follow.
    pub(crate) fn rules(self) -> Rules {
        use Usage::{ClientAuth, ServerAuth};
        let (required, advised): (&[Usage], &[Usage]) = match self {
            Self::Server => (&[ServerAuth], &[ClientAuth]),
            Self::Peer => (&[ServerAuth, ClientAuth], &[]),
            Self::Client | Self::ProxyClient => (&[ClientAuth], &[]),
        };
        Rules {
            required,
            advised,
            common_name: self != Self::ProxyClient,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Server => "server",
            Self::Peer => "peer",
            Self::Client => "client",
            Self::ProxyClient => "proxy-client",
        })
    }
}

impl FromStr for Role {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        choose("role", text, Self::ALL)
    }
}

serde_as_text!(Role);

/// What etcd asks of a leaf in one role.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    /// Without these, handshakes fail.
    pub(crate) required: &'static [Usage],
    /// Without these, etcd runs but a part of it does not.
    pub(crate) advised: &'static [Usage],
    /// Whether the subject may have a common name.
    pub(crate) common_name: bool,
}

impl Rules {
    /// Whether others dial this leaf's holder, so that its names matter.
    pub(crate) fn is_dialled(self) -> bool {
        self.required.contains(&Usage::ServerAuth)
    }
}

/// An extended key usage that etcd looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Usage {
    ServerAuth,
    ClientAuth,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ServerAuth => "serverAuth",
            Self::ClientAuth => "clientAuth",
        })
    }
}
