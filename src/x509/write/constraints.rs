//! The name constraints of a CA that is yet to be made (RFC 5280, 4.2.1.10).

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::certificate::{extensions_of, id_of};
use crate::value::{Host, ValueError, serde_as_text};
use crate::x509::certificate::Certificate;
use crate::x509::der::{self, OCTET_STRING, constructed, primitive};
use crate::x509::go::constraints::NameConstraints;
use crate::x509::go::extensions::NAME_CONSTRAINTS;
use crate::x509::name::UriName;

/// Names that a CA may, or may not, vouch for.
///
/// | Text | Stands for |
/// |---|---|
/// | `example.com` | That DNS name and all below it |
/// | `.example.com` | Only those below it |
/// | `192.0.2.0/24`, `::1` | A range of addresses, or one |
/// | `URI:example.org` | URIs whose host is in that domain |
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NameConstraint(Kind);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Dns(String),
    Uri(String),
    Network(IpAddr, u32),
}

impl NameConstraint {
    /// A GeneralSubtree.
    fn to_der(&self) -> Vec<u8> {
        der::sequence(&[&match &self.0 {
            Kind::Dns(domain) => der::encode(primitive(2), &[domain.as_bytes()]),
            Kind::Uri(domain) => der::encode(primitive(6), &[domain.as_bytes()]),
            Kind::Network(base, prefix) => {
                let base = octets(*base);
                der::encode(primitive(7), &[&base, &mask(*prefix)[..base.len()]])
            }
        }])
    }
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn mask(prefix: u32) -> [u8; 16] {
    (!u128::MAX.checked_shr(prefix).unwrap_or(0)).to_be_bytes()
}

impl FromStr for NameConstraint {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let fault = |reason| ValueError::new("name constraint", text, reason);
        let malformed =
            || fault("write example.com, .example.com, 192.0.2.0/24 or URI:example.org");
        let domain = |name: &str| {
            let (dot, name) = name
                .strip_prefix('.')
                .map_or(("", name), |name| (".", name));
            let host: Host = name.parse().map_err(|_| malformed())?;
            if host.is_wildcard() {
                return Err(fault(
                    "drop the `*`; a domain stands for the names below it too",
                ));
            }
            Ok(format!("{dot}{}", host.dns().ok_or_else(malformed)?))
        };

        // OpenSSL writes the kind before each.
        let lower = text.trim().to_ascii_lowercase();
        if let Some(name) = lower.strip_prefix("uri:") {
            return domain(name).map(Kind::Uri).map(Self);
        } else if let Some(name) = lower.strip_prefix("dns:") {
            return domain(name).map(Kind::Dns).map(Self);
        }
        let range = lower.strip_prefix("ip:").unwrap_or(&lower);
        let (base, prefix) = range.split_once('/').unzip();
        let Ok(base) = base.unwrap_or(range).parse() else {
            return domain(&lower).map(Kind::Dns).map(Self);
        };
        let bytes = octets(base);
        let width = bytes.len() as u32 * 8;
        let prefix = prefix
            .map_or(Ok(width), str::parse)
            .map_err(|_| malformed())?;
        if prefix > width {
            return Err(fault("the prefix is longer than the address"));
        }
        let mut masked = bytes.iter().zip(mask(prefix));
        if masked.any(|(byte, mask)| byte & !mask != 0) {
            return Err(fault("give the first address of the range before the `/`"));
        }
        Ok(Self(Kind::Network(base, prefix)))
    }
}

impl fmt::Display for NameConstraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Dns(domain) => f.write_str(domain),
            Kind::Uri(domain) => write!(f, "URI:{domain}"),
            Kind::Network(base, prefix) => write!(f, "{base}/{prefix}"),
        }
    }
}

serde_as_text!(NameConstraint);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Constraints {
    pub(crate) permitted: Vec<NameConstraint>,
    pub(crate) excluded: Vec<NameConstraint>,
    /// The value of another CA's extension, which takes the place of the two lists.
    copied: Option<Vec<u8>>,
    pub(crate) path_length: Option<u8>,
}

impl Constraints {
    /// Those that `ca` has: on names of every kind, and on the length of a path.
    pub(crate) fn of(ca: &Certificate) -> Self {
        let extension = extensions_of(ca.der()).find(|each| id_of(*each) == NAME_CONSTRAINTS);
        Self {
            copied: extension.map(|each| each.child(OCTET_STRING).content.to_vec()),
            path_length: ca.path_length().and_then(|length| length.try_into().ok()),
            ..Self::default()
        }
    }

    /// The extension's value, unless there is no constraint.
    pub(crate) fn to_der(&self) -> Option<Vec<u8>> {
        if self.copied.is_some() {
            return self.copied.clone();
        }
        let lists = (0..).zip([&self.permitted, &self.excluded]);
        let fields = lists
            .filter(|(_, list)| !list.is_empty())
            .flat_map(|(number, list)| {
                let subtrees = Vec::from_iter(list.iter().flat_map(NameConstraint::to_der));
                der::encode(constructed(number), &[&subtrees])
            });
        let fields = Vec::from_iter(fields);
        (!fields.is_empty()).then(|| der::sequence(&[&fields]))
    }

    /// The first of these names that Go would refuse below a CA with these constraints.
    pub(crate) fn first_refused(&self, hosts: &[Host], uris: &[UriName]) -> Option<String> {
        let rules = NameConstraints::read(&self.to_der()?)?;
        let host = hosts.iter().find(|host| !rules.allows_host(host));
        let uri = uris.iter().find(|uri| !rules.allows_uri(&uri.authority()));
        host.map(Host::to_string).or(uri.map(UriName::to_string))
    }
}
