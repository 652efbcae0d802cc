use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::word::{ValueError, serde_as_text};
use crate::text::hide_secrets;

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
