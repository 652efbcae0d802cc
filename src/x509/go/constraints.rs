//! Name constraints (RFC 5280, 4.2.1.10), of the four kinds that Go enforces.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::net::IpAddr;

use super::extensions::{AltNames, Name, ip_address, is_domain, mailbox};
use crate::value::Host;
use crate::x509::der::{Element, constructed};

pub(crate) struct NameConstraints {
    permitted: Subtrees,
    excluded: Subtrees,
}

impl NameConstraints {
    /// Reads the extension's value. `None` if Go refuses it.
    pub(crate) fn read(mut value: &[u8]) -> Option<Self> {
        let fields = Element::take(&mut value)?;
        let [permitted, excluded] = [0, 1].map(|number| fields.child(constructed(number)));

        // Here Go does refuse trailing data, and an extension with no constraint in it.
        let is_exact =
            value.is_empty() && fields.content == [permitted.whole, excluded.whole].concat();
        if !is_exact || (permitted.content.is_empty() && excluded.content.is_empty()) {
            return None;
        }
        Some(Self {
            permitted: Subtrees::read(permitted)?,
            excluded: Subtrees::read(excluded)?,
        })
    }

    /// The permitted and the excluded names.
    pub(crate) fn listed(&self) -> [&[String]; 2] {
        [&self.permitted.listed, &self.excluded.listed]
    }

    /// Whether there is a constraint of a kind that Go passes over, such as a directory name.
    pub(crate) fn has_unknown_kind(&self) -> bool {
        self.permitted.has_unknown_kind || self.excluded.has_unknown_kind
    }

    /// The names that are not allowed. A name that Go cannot compare is not allowed either.
    pub(crate) fn refused(&self, names: &AltNames) -> Vec<String> {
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

    pub(crate) fn allows_host(&self, host: &Host) -> bool {
        host.ip().is_none_or(|ip| self.allows_ip(ip))
            && host.dns().is_none_or(|name| self.allows_dns(name))
    }

    fn allows_ip(&self, ip: IpAddr) -> bool {
        (self.permitted.networks.is_empty() || self.permitted.has_ip(ip))
            && !self.excluded.has_ip(ip)
    }

    fn allows_dns(&self, name: &str) -> bool {
        allows_domain(&self.permitted.dns, &self.excluded.dns, name)
    }

    pub(crate) fn allows_uri(&self, authority: &str) -> bool {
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
        let (permitted, excluded) = (&self.permitted, &self.excluded);
        let unlimited = permitted.mailboxes.is_empty() && permitted.email.is_empty();
        let inside = permitted.mailboxes.contains(&address) || permitted.email.contains(&address.1);
        let outside = excluded.mailboxes.contains(&address) || excluded.email.overlaps(&address.1);
        (unlimited || inside) && !outside
    }
}

fn allows_domain(permitted: &Domains, excluded: &Domains, name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let inside = permitted.is_empty() || permitted.contains(&name);
    is_domain(&name) && inside && !excluded.overlaps(&name)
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
    /// Each constraint of a known kind, as in `DNS:example.com`.
    listed: Vec<String>,
}

impl Subtrees {
    fn read(list: Element<'_>) -> Option<Self> {
        let mut trees = Self::default();
        for subtree in list.children() {
            let name = Name::read(subtree.first())?;
            trees.listed.extend(describe(&name));
            trees.add(name)?;
        }
        let networks = &mut trees.networks;
        networks.sort();
        networks.dedup_by(|inner, outer| outer.encloses(*inner));
        Some(trees)
    }

    fn add(&mut self, name: Name<'_>) -> Option<()> {
        match name {
            Name::Dns(domain) => self.dns.add(domain)?,
            Name::Uri(host) if host.parse::<IpAddr>().is_ok() => return None,
            Name::Uri(host) => self.uri.add(host)?,
            Name::Email(text) if text.contains('@') => self.mailboxes.extend([mailbox(text)?]),
            Name::Email(domain) => self.email.add(domain)?,
            Name::Ip(range) => self.networks.push(Network::read(range)?),
            Name::Other => self.has_unknown_kind = true,
        }
        Some(())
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

fn describe(name: &Name<'_>) -> Option<String> {
    Some(match name {
        Name::Dns(text) => format!("DNS:{text}"),
        Name::Email(text) => format!("email:{text}"),
        Name::Uri(text) => format!("URI:{text}"),
        Name::Ip(range) => {
            let Network { base, host_bits } = Network::read(range)?;
            format!("IP:{base}/{}", range.len() as u32 * 4 - host_bits.0)
        }
        Name::Other => return None,
    })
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
    fn overlaps(&self, name: &str) -> bool {
        let (label, parent) = name.split_once('.').unwrap_or_default();
        self.contains(name) || (label.starts_with('*') && self.parents.contains(parent))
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
        if base.len() != mask.len() {
            return None;
        }
        let width = u32::try_from(base.len() * 8).ok()?;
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
