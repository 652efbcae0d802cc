//! Name constraints (RFC 5280, 4.2.1.10), of the four kinds that Go enforces.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::net::IpAddr;

use super::address::{is_domain, mailbox};
use super::der::{Der, SEQUENCE, constructed};
use super::extensions::{AltNames, DNS, EMAIL, IP, URI, ascii, ip_address};

pub(super) struct NameConstraints {
    permitted: Subtrees,
    excluded: Subtrees,
}

impl NameConstraints {
    pub(super) fn read(mut value: Der<'_>) -> Option<Self> {
        let mut fields = value.enter(SEQUENCE)?;
        let permitted = fields.enter_optional(constructed(0))?;
        let excluded = fields.enter_optional(constructed(1))?;
        if !value.is_empty() || !fields.is_empty() || (permitted.is_empty() && excluded.is_empty())
        {
            return None;
        }
        Some(Self {
            permitted: Subtrees::read(permitted)?,
            excluded: Subtrees::read(excluded)?,
        })
    }

    /// Whether there is a constraint of a kind that Go passes over, such as a directory name.
    pub(super) fn has_unknown_kind(&self) -> bool {
        self.permitted.has_unknown_kind || self.excluded.has_unknown_kind
    }

    /// The names that are not allowed. A name that Go cannot compare is not allowed either.
    pub(super) fn refused(&self, names: &AltNames) -> Vec<String> {
        let ips = names.written_ips.iter().filter(|ip| !self.allows_ip(**ip));
        let dns = names.dns.iter().filter(|name| !self.allows_dns(name));
        let uris = names.uris.iter().filter(|(_, host)| !self.allows_uri(host));
        let emails = names
            .emails
            .iter()
            .filter(|email| !self.allows_email(email));
        let texts = dns.chain(uris.map(|(uri, _)| uri)).chain(emails).cloned();
        texts.chain(ips.map(IpAddr::to_string)).collect()
    }

    pub(super) fn allows_ip(&self, ip: IpAddr) -> bool {
        (self.permitted.networks.is_empty() || self.permitted.has_ip(ip))
            && !self.excluded.has_ip(ip)
    }

    pub(super) fn allows_dns(&self, name: &str) -> bool {
        allows_domain(&self.permitted.dns, &self.excluded.dns, name)
    }

    fn allows_uri(&self, authority: &str) -> bool {
        let host = match authority.rsplit_once(':') {
            Some((host, _)) if host.contains([':', '[', ']']) => return false,
            Some((host, _)) => host,
            None => authority,
        };
        let comparable = !authority.is_empty() && host.parse::<IpAddr>().is_err();
        comparable && allows_domain(&self.permitted.uri, &self.excluded.uri, host)
    }

    fn allows_email(&self, address: &str) -> bool {
        let Some(address) = mailbox(address) else {
            return false;
        };
        let Self {
            permitted,
            excluded,
        } = self;
        let unlimited = permitted.mailboxes.is_empty() && permitted.email.is_empty();
        let inside = permitted.mailboxes.contains(&address) || permitted.email.contains(&address.1);
        let outside = excluded.mailboxes.contains(&address) || excluded.email.touches(&address.1);
        (unlimited || inside) && !outside
    }
}

fn allows_domain(permitted: &Domains, excluded: &Domains, name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let inside = permitted.is_empty() || permitted.contains(&name);
    is_domain(&name) && inside && !excluded.touches(&name)
}

#[derive(Default)]
struct Subtrees {
    dns: Domains,
    uri: Domains,
    email: Domains,
    mailboxes: HashSet<(String, String)>,
    /// Sorted, and none inside the one before.
    networks: Vec<Network>,
    has_unknown_kind: bool,
}

impl Subtrees {
    fn read(list: Der<'_>) -> Option<Self> {
        let mut trees = Self::default();
        for base in list.each(|list| list.enter(SEQUENCE)?.any())? {
            let text = || ascii(base.content);
            match base.tag {
                DNS => trees.dns.add(text()?)?,
                URI => trees
                    .uri
                    .add(text().filter(|host| host.parse::<IpAddr>().is_err())?)?,
                EMAIL if base.content.contains(&b'@') => {
                    trees.mailboxes.extend([mailbox(text()?)?])
                }
                EMAIL => trees.email.add(text()?)?,
                IP => trees.networks.push(Network::read(base.content)?),
                _ => trees.has_unknown_kind = true,
            }
        }
        trees.networks.sort();
        trees
            .networks
            .dedup_by(|inner, outer| outer.encloses(*inner));
        Some(trees)
    }

    /// Go tries only the range written nearest below the address. That is the right one unless a
    /// range was written with host bits set, and then Go's answer is the one that counts.
    fn has_ip(&self, ip: IpAddr) -> bool {
        let split = self
            .networks
            .partition_point(|network| network.base.is_ipv4());
        let (v4, v6) = self.networks.split_at(split);
        let family = if ip.is_ipv4() { v4 } else { v6 };
        let nearest = family
            .partition_point(|network| network.base <= ip)
            .saturating_sub(1);
        family
            .get(nearest)
            .is_some_and(|network| network.base == ip || network.contains(ip))
    }
}

/// Domains in lower case. One that starts with a dot stands for its subdomains alone.
#[derive(Default)]
struct Domains {
    listed: HashSet<String>,
    /// Each without its first label.
    parents: HashSet<String>,
}

impl Domains {
    fn add(&mut self, domain: &str) -> Option<()> {
        let domain = domain.to_ascii_lowercase();
        if domain == "." || !is_domain(domain.strip_prefix('.').unwrap_or(&domain)) {
            return None;
        }
        self.parents
            .extend(domain.split_once('.').map(|(_, parent)| parent.to_owned()));
        self.listed.insert(domain);
        Some(())
    }

    fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    fn contains(&self, name: &str) -> bool {
        let cuts = name.match_indices('.').flat_map(|(dot, _)| [dot, dot + 1]);
        let mut suffixes = cuts
            .chain([0, name.len()])
            .filter_map(|cut| name.get(cut..));
        suffixes.any(|suffix| self.listed.contains(suffix))
    }

    /// Whether the name, or a name that its wildcard stands for, is inside.
    fn touches(&self, name: &str) -> bool {
        let wildcard = name.split_once('.').filter(|_| name.starts_with('*'));
        self.contains(name) || wildcard.is_some_and(|(_, parent)| self.parents.contains(parent))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Network {
    base: IpAddr,
    host_bits: Reverse<u32>,
}

impl Network {
    fn read(bytes: &[u8]) -> Option<Self> {
        let (base, mask) = bytes.split_at(bytes.len() / 2);
        let width = u32::try_from(base.len() * 8)
            .ok()
            .filter(|_| base.len() == mask.len())?;
        let (base, mask) = (ip_address(base)?, number(ip_address(mask)?));
        let host_bits = mask.trailing_zeros().min(width);
        let host_bits = (mask.count_ones() + host_bits == width).then_some(host_bits)?;
        Some(Self {
            base,
            host_bits: Reverse(host_bits),
        })
    }

    /// An IPv4-mapped address belongs to no range but one that is mapped too.
    fn contains(self, ip: IpAddr) -> bool {
        let (base, ip) = (self.base.to_canonical(), ip.to_canonical());
        let differing = (number(base) ^ number(ip)).checked_shr(self.host_bits.0);
        base.is_ipv4() == ip.is_ipv4() && differing.unwrap_or(0) == 0
    }

    fn encloses(self, inner: Self) -> bool {
        let same_family = self.base.is_ipv4() == inner.base.is_ipv4();
        let hosts = u128::MAX.checked_shr(128 - inner.host_bits.0).unwrap_or(0);
        let last: IpAddr = match inner.base {
            IpAddr::V4(base) => (base.to_bits() | hosts as u32).to_be_bytes().into(),
            IpAddr::V6(base) => (base.to_bits() | hosts).to_be_bytes().into(),
        };
        same_family && self.contains(inner.base) && self.contains(last)
    }
}

fn number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}
