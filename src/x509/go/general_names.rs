//! The four kinds of GeneralName that Go reads, and its rules for them in a subjectAltName.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::OnceLock;

use x509_parser::asn1_rs::FromDer;
use x509_parser::extensions::GeneralName;

use super::address::uri_authority;
use crate::value::Host;
use crate::x509::der::Element;

pub(super) enum Name<'a> {
    Dns(&'a str),
    Email(&'a str),
    Uri(&'a str),
    Ip(&'a [u8]),
    Other,
}

impl<'a> Name<'a> {
    /// `None` if Go refuses the name.
    pub(super) fn read(name: Element<'a>) -> Option<Self> {
        // Go passes over any other tag, even one that x509-parser would refuse or take for these.
        if !matches!(name.tag, 0x81 | 0x82 | 0x86 | 0x87) {
            return Some(Self::Other);
        }
        match GeneralName::from_der(name.whole).ok()?.1 {
            GeneralName::RFC822Name(text) if text.is_ascii() => Some(Self::Email(text)),
            GeneralName::DNSName(text) if text.is_ascii() => Some(Self::Dns(text)),
            GeneralName::URI(text) if text.is_ascii() => Some(Self::Uri(text)),
            GeneralName::IPAddress(bytes) => Some(Self::Ip(bytes)),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct AltNames {
    /// The extension's value, if it is there.
    pub(crate) der: Option<Vec<u8>>,
    pub(crate) dns: Vec<String>,
    pub(crate) ips: Vec<IpAddr>,
    /// The same addresses, but with those mapped from IPv4 left as IPv6.
    pub(super) written_ips: Vec<IpAddr>,
    pub(super) emails: Vec<String>,
    /// Each URI, and its host with any port.
    pub(crate) uris: Vec<(String, String)>,
    /// The DNS names in lower case and the addresses, so that matching many hosts is not quadratic.
    index: OnceLock<(HashSet<String>, HashSet<IpAddr>)>,
}

impl AltNames {
    /// `None` if Go refuses one of the names.
    pub(crate) fn read(list: Element<'_>) -> Option<Self> {
        let mut names = Self::default();
        for name in list.children() {
            match Name::read(name)? {
                Name::Dns(name) => names.dns.push(name.to_owned()),
                Name::Email(address) => names.emails.push(address.to_owned()),
                Name::Uri(uri) => names.uris.push((uri.to_owned(), uri_authority(uri)?)),
                Name::Ip(bytes) => {
                    let ip = ip_address(bytes)?;
                    names.written_ips.push(ip);
                    names.ips.push(ip.to_canonical());
                }
                Name::Other => {}
            }
        }
        names.der = Some(list.whole.to_vec());
        Some(names)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.dns.is_empty() && self.ips.is_empty() && self.emails.is_empty() && self.uris.is_empty()
    }

    pub(crate) fn covers(&self, host: &Host) -> bool {
        let (names, ips) = self.index.get_or_init(|| {
            let names = self.dns.iter().map(|name| name.to_ascii_lowercase());
            (names.collect(), self.ips.iter().copied().collect())
        });
        let Some(name) = host.dns() else {
            return host.ip().is_some_and(|ip| ips.contains(&ip));
        };
        let wildcard = name.split_once('.').map(|(_, rest)| format!("*.{rest}"));
        names.contains(name) || wildcard.is_some_and(|wildcard| names.contains(&wildcard))
    }

    /// The DNS names, then the addresses, without the entries that match no host.
    pub(crate) fn hosts(&self) -> Vec<Host> {
        let as_written = |name: &String| {
            let host: Host = name.parse().ok()?;
            host.dns()?.eq_ignore_ascii_case(name).then_some(host)
        };
        let ips = self.ips.iter().map(|ip| Host::from(*ip));
        self.dns.iter().filter_map(as_written).chain(ips).collect()
    }
}

pub(super) fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from).ok();
    v4.or_else(|| <[u8; 16]>::try_from(bytes).map(IpAddr::from).ok())
}
