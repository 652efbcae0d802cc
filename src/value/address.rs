//! Hosts, and the URLs at which members are dialled.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::word::{ValueError, serde_as_text};
use crate::text::hide_secrets;

/// The server name that a probe sends when it dials an address. etcd logs it, which tells the
/// probe's own lines from a client's.
pub(crate) const PROBE_SERVER_NAME: &str = "probe.etcd-pki.invalid";

/// An IP address or a DNS name, as a certificate lists it or a client dials it.
///
/// DNS names are kept in lower case without a final dot. The first label may be `*`.
///
/// ```
/// use etcd_pki::Host;
///
/// assert_eq!("Etcd.Example.com.".parse::<Host>()?.dns(), Some("etcd.example.com"));
/// assert_eq!("192.0.2.1".parse::<Host>()?.ip(), Some([192, 0, 2, 1].into()));
/// assert!("192.0.2.1:2379".parse::<Host>().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(Kind);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Dns(String),
    Ip(IpAddr),
}

impl Host {
    /// The address, if this is one.
    pub fn ip(&self) -> Option<IpAddr> {
        match self.0 {
            Kind::Ip(ip) => Some(ip),
            Kind::Dns(_) => None,
        }
    }

    /// The DNS name, if this is one.
    pub fn dns(&self) -> Option<&str> {
        match &self.0 {
            Kind::Dns(name) => Some(name),
            Kind::Ip(_) => None,
        }
    }

    /// `localhost`, `127.0.0.1` and `::1`, in that order.
    pub(crate) fn loopback() -> [Self; 3] {
        [
            Self(Kind::Dns("localhost".to_owned())),
            Self(Kind::Ip(Ipv4Addr::LOCALHOST.into())),
            Self(Kind::Ip(Ipv6Addr::LOCALHOST.into())),
        ]
    }

    /// An address and a name that no caller has. The name is for a CA that rules the address out.
    pub(crate) fn nowhere() -> [Self; 2] {
        let name = "client.invalid".parse().expect("it is a valid name");
        [IpAddr::from([0; 4]).into(), name]
    }

    /// Whether these are all the hosts of a leaf that is kept off the peer port.
    pub(crate) fn lead_nowhere(hosts: &[Self]) -> bool {
        matches!(hosts, [only] if Self::nowhere().contains(only))
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.dns() == Some("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Whether it is `0.0.0.0` or `::`, which can be listened on and not dialled.
    pub(crate) fn is_unspecified(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.dns().is_some_and(|name| name.starts_with('*'))
    }
}

impl From<IpAddr> for Host {
    fn from(ip: IpAddr) -> Self {
        // Go treats an IPv4-mapped address as the IPv4 address.
        Self(Kind::Ip(ip.to_canonical()))
    }
}

impl FromStr for Host {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        let unbracketed = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
        if let Ok(ip) = unbracketed.unwrap_or(text).parse::<IpAddr>() {
            return Ok(ip.into());
        }

        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        match dns_fault(&name) {
            Some(reason) => Err(ValueError::new("host", text, reason)),
            None => Ok(Self(Kind::Dns(name))),
        }
    }
}

fn dns_fault(name: &str) -> Option<&'static str> {
    let labels = || name.strip_prefix("*.").unwrap_or(name).split('.');
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_digit());
    // Go allows the underscore, and Kubernetes users have it.
    let is_allowed = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'_';
    let has_port = name.parse::<SocketAddr>().is_ok()
        || name
            .split_once(':')
            .is_some_and(|(_, port)| is_number(port));

    Some(if name.is_empty() {
        "it is empty; give a DNS name or an IP address"
    } else if name.contains("://") {
        "it is a URL; give the name or address alone, without scheme or port"
    } else if has_port {
        "it has a port; certificates name hosts only, so drop the port"
    } else if name.contains('/') {
        "a certificate cannot name a range or a path; list each address"
    } else if name.contains([',', ' ']) {
        "it has a space or a comma; give each host as its own list item"
    } else if !name.is_ascii() {
        "it is not ASCII; write it in its xn-- form"
    } else if labels().all(is_number) {
        "it looks like an IP address but is not one; write four numbers up to 255, without leading zeros"
    } else if labels().any(|label| label.contains('*')) {
        "a wildcard must be the whole first label, as in *.etcd.example"
    } else if !labels().all(|label| label.bytes().all(is_allowed)) {
        "a DNS name has only letters, digits, `-`, `_` and dots"
    } else if labels().any(|label| label.is_empty() || label.starts_with('-')) {
        "a part between dots is empty or starts with `-`"
    } else if hide_secrets(name) != name {
        "it is a private key"
    } else if name.len() > 253 {
        "a DNS name has at most 253 characters"
    } else {
        return None;
    })
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Dns(name) => name.fmt(f),
            Kind::Ip(ip) => ip.fmt(f),
        }
    }
}

serde_as_text!(Host);

/// Where an etcd member listens: `https://HOST:PORT`, or `http://HOST:PORT`.
///
/// Without a scheme, `https` is meant. The port is required, as it is by etcd.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Url {
    host: Host,
    port: u16,
    tls: bool,
}

impl Url {
    pub(crate) fn https(host: Host, port: u16) -> Self {
        Self {
            host,
            port,
            tls: true,
        }
    }

    pub(crate) fn without_tls(self) -> Self {
        Self { tls: false, ..self }
    }

    /// The host that is dialled.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the scheme is `https`.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// Whether the two have the same host and port, whatever their schemes.
    pub(crate) fn has_address_of(&self, other: &Self) -> bool {
        self.host == other.host && self.port == other.port
    }

    /// `HOST:PORT`, with an IPv6 address in brackets.
    pub(crate) fn authority(&self) -> String {
        match self.host.ip() {
            Some(IpAddr::V6(ip)) => format!("[{ip}]:{}", self.port),
            _ => format!("{}:{}", self.host, self.port),
        }
    }
}

impl FromStr for Url {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        let fault = |reason: &str| ValueError::new("URL", text, reason);
        let malformed = || fault("write it as https://HOST:PORT");
        let uri: http::Uri = text.parse().map_err(|_| malformed())?;
        let tls = match uri.scheme_str() {
            Some("https") | None => true,
            Some("http") => false,
            Some(_) => return Err(fault("the scheme must be https or http")),
        };

        let authority = uri.authority().ok_or_else(malformed)?;
        let has_path = uri
            .path_and_query()
            .is_some_and(|rest| rest.as_str().len() > 1);
        if has_path || authority.as_str().contains('@') {
            return Err(malformed());
        }

        let host: Host = authority.host().parse().map_err(|_| malformed())?;
        match authority.port_u16() {
            _ if host.is_wildcard() => Err(fault("a wildcard cannot be dialled")),
            Some(port) => Ok(Self { host, port, tls }),
            None => Err(fault("it needs a port up to 65535, such as :2379")),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.authority())
    }
}

serde_as_text!(Url);
