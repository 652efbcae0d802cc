//! The extensions that Go reads. It refuses a certificate or CRL in which one is malformed.

use std::borrow::Cow;
use std::collections::HashSet;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::OnceLock;

use data_encoding::HEXLOWER_PERMISSIVE;
use x509_parser::asn1_rs::{FromDer, oid};
use x509_parser::extensions::{GeneralName, X509Extension};

use super::structure::Shape::{Any, Fields, List, Optional, Tag, Value};
use super::structure::{BITS, BOOLEAN, Defect, INT64, INTEGER, OCTETS, OID, Shape};
use super::values::{is_int64, is_policy_oid};
use crate::value::Host;
use crate::x509::der::{self, Element, SEQUENCE, constructed, primitive};

pub(crate) const KEY_ID: &[u8] = &oid!(raw 2.5.29.14);
pub(crate) const KEY_USAGE: &[u8] = &oid!(raw 2.5.29.15);
pub(crate) const ALT_NAMES: &[u8] = &oid!(raw 2.5.29.17);
pub(crate) const BASIC_CONSTRAINTS: &[u8] = &oid!(raw 2.5.29.19);
pub(crate) const NAME_CONSTRAINTS: &[u8] = &oid!(raw 2.5.29.30);
pub(crate) const POLICIES: &[u8] = &oid!(raw 2.5.29.32);
pub(crate) const POLICY_MAPPINGS: &[u8] = &oid!(raw 2.5.29.33);
pub(crate) const AUTHORITY_KEY_ID: &[u8] = &oid!(raw 2.5.29.35);
pub(crate) const POLICY_CONSTRAINTS: &[u8] = &oid!(raw 2.5.29.36);
pub(crate) const EXTENDED_KEY_USAGE: &[u8] = &oid!(raw 2.5.29.37);
pub(crate) const INHIBIT_ANY_POLICY: &[u8] = &oid!(raw 2.5.29.54);
const AUTHORITY_ACCESS: &[u8] = &oid!(raw 1.3.6.1.5.5.7.1.1);

/// An extension's identifier, its name, and the shape of its value.
pub(crate) struct Rule(&'static [u8], &'static str, Shape);

#[rustfmt::skip]
pub(crate) static CERTIFICATE: &[Rule] = &[
    Rule(KEY_ID, "subjectKeyIdentifier", OCTETS),
    Rule(AUTHORITY_KEY_ID, "authorityKeyIdentifier", AUTHORITY),
    Rule(KEY_USAGE, "keyUsage", BITS),
    Rule(EXTENDED_KEY_USAGE, "extendedKeyUsage", List(SEQUENCE, &OID)),
    Rule(ALT_NAMES, "subjectAltName", List(SEQUENCE, &Any)),
    Rule(BASIC_CONSTRAINTS, "basicConstraints", Fields(SEQUENCE, &[Optional(&BOOLEAN), Optional(&PATH_LENGTH)])),
    Rule(NAME_CONSTRAINTS, "nameConstraints", Fields(SEQUENCE, &[Optional(&PERMITTED), Optional(&EXCLUDED)])),
    Rule(POLICIES, "certificatePolicies", List(SEQUENCE, &POLICY)),
    Rule(POLICY_MAPPINGS, "policyMappings", List(SEQUENCE, &MAPPING)),
    Rule(POLICY_CONSTRAINTS, "policyConstraints", Fields(SEQUENCE, &[Optional(&REQUIRE), Optional(&INHIBIT)])),
    Rule(INHIBIT_ANY_POLICY, "inhibitAnyPolicy", INT64),
    Rule(&oid!(raw 2.5.29.31), "cRLDistributionPoints", List(SEQUENCE, &POINT)),
    Rule(AUTHORITY_ACCESS, "authorityInfoAccess", List(SEQUENCE, &ACCESS)),
];

pub(crate) static CRL: &[Rule] = &[
    Rule(AUTHORITY_KEY_ID, "authorityKeyIdentifier", AUTHORITY),
    Rule(&oid!(raw 2.5.29.20), "cRLNumber", INTEGER),
];

pub(crate) static CRL_ENTRY: &[Rule] = &[Rule(&oid!(raw 2.5.29.21), "reasonCode", REASON)];

const NEVER_CRITICAL: [&[u8]; 3] = [KEY_ID, AUTHORITY_KEY_ID, AUTHORITY_ACCESS];

const AUTHORITY: Shape = Fields(SEQUENCE, &[Optional(&Tag(primitive(0)))]);
const PATH_LENGTH: Shape = Value(der::INTEGER, |n| is_int64(n) && matches!(n, [..0x80, ..]));
const PERMITTED: Shape = List(constructed(0), &Fields(SEQUENCE, &[Any]));
const EXCLUDED: Shape = List(constructed(1), &Fields(SEQUENCE, &[Any]));
const POLICY: Shape = Fields(SEQUENCE, &[Value(der::OID, is_policy_oid)]);
const MAPPING: Shape = Fields(SEQUENCE, &[Tag(der::OID), Tag(der::OID)]);
const REQUIRE: Shape = Value(primitive(0), is_int64);
const INHIBIT: Shape = Value(primitive(1), is_int64);
const POINT: Shape = Fields(SEQUENCE, &[Optional(&Fields(constructed(0), &[FULL_NAME]))]);
const FULL_NAME: Shape = Value(constructed(0), |mut names| {
    // Go stops at the first name that is not a URI.
    while URI.take(&mut names).is_some() {}
    Optional(&URI).take(&mut names).is_some()
});
const ACCESS: Shape = Fields(SEQUENCE, &[OID, Optional(&URI)]);
const URI: Shape = Tag(primitive(6));
const REASON: Shape = Value(0x0a, is_int64);

/// An extension's name, and its trimmed value.
type Checked<'a> = (&'static str, Cow<'a, [u8]>);

/// Checks one extension. Gives nothing for one that Go passes over.
pub(crate) fn check<'a>(
    rules: &[Rule],
    extension: &X509Extension<'a>,
) -> Result<Option<Checked<'a>>, Defect> {
    let oid = extension.oid.as_bytes();
    let Some(Rule(_, name, shape)) = rules.iter().find(|rule| rule.0 == oid) else {
        return Ok(None);
    };
    if extension.critical && NEVER_CRITICAL.contains(&oid) {
        return Err(Defect::Critical(name));
    }
    let value = shape.take_trimmed(&mut { extension.value });
    let (_, trimmed) = value.ok_or(Defect::Extension(name))?;
    Ok(Some((name, trimmed)))
}

// The four kinds of GeneralName that Go reads, and its rules for them in a subjectAltName.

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

// The syntax that Go demands of domains, mailboxes and URIs in a certificate.

/// Whether a name is empty, or is labels of visible ASCII with single dots between.
pub(super) fn is_domain(name: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_graphic());
    name.is_empty() || name.split('.').all(is_label)
}

/// Splits an RFC 5321 mailbox into its unquoted local part and its domain in lower case.
pub(super) fn mailbox(address: &str) -> Option<(String, String)> {
    let quoted = address.strip_prefix('"');
    let mut characters = quoted.unwrap_or(address).chars();
    let mut local = String::new();
    loop {
        local.push(match (characters.next()?, quoted.is_some()) {
            ('"', true) => break characters.next().filter(|c| *c == '@').map(drop)?,
            ('@', false) => break,
            ('\\', true) => characters.next().filter(|c| !"\0\n\r".contains(*c))?,
            ('\\', false) => characters.next()?,
            (c, true) if !"\0\t\n\r".contains(c) => c,
            (c, false) if c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~.".contains(c) => c,
            _ => return None,
        });
    }

    let domain = characters.as_str();
    let dots_fit = quoted.is_some() || !local.split('.').any(str::is_empty);
    (dots_fit && is_domain(domain)).then(|| (local, domain.to_ascii_lowercase()))
}

/// A URI's host with its port, which is empty if it has none. `None` if Go refuses the URI.
pub(crate) fn uri_authority(uri: &str) -> Option<String> {
    let (uri, fragment) = uri.split_once('#').unwrap_or((uri, ""));
    unescape(fragment)?;
    if uri.starts_with(':') || uri.contains(|c: char| c.is_ascii_control()) {
        return None;
    }

    let (scheme, rest) = uri
        .split_once(':')
        .filter(|(s, _)| is_scheme(s))
        .unwrap_or(("", uri));
    let rest = rest.split('?').next()?;
    if !rest.starts_with('/') {
        let is_path = || !rest.split('/').take(1).any(|first| first.contains(':'));
        let valid = !scheme.is_empty() || (is_path() && unescape(rest).is_some());
        return valid.then(String::new);
    }

    let has_authority = !scheme.is_empty() || !rest.starts_with("///");
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) if has_authority => rest.split_once('/').unwrap_or((rest, "")),
        _ => ("", rest),
    };
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    unescape(path)?;
    unescape(user)?;
    if !is_made_of(user, "-._:~!$&'()*+,;=%@") {
        return None;
    }
    let is_web = matches!(&*scheme.to_ascii_lowercase(), "http" | "https");
    host_and_port(host, is_web).filter(|host| is_domain(host))
}

fn host_and_port(host: &str, is_web: bool) -> Option<String> {
    let (port, zone) = match host.strip_prefix('[') {
        Some(literal) if !literal.contains('[') => {
            let (address, port) = literal.rsplit_once(']')?;
            let (address, zone) = match address.split_once("%25") {
                Some((_, "")) | None => (address, ""),
                Some(zoned) => zoned,
            };
            address.parse::<Ipv6Addr>().ok()?;
            match port {
                "" => ("", zone),
                port => (port.strip_prefix(':')?, zone),
            }
        }
        _ if host.contains('[') => return None,
        _ if is_web => (host.split_once(':').map_or("", |(_, port)| port), ""),
        _ => (host.rsplit_once(':').map_or("", |(_, port)| port), ""),
    };

    // Outside a zone, the only ASCII that may be escaped is the percent sign itself.
    let escapes = host.matches('%').count() - zone.matches('%').count();
    let only_percent = host.matches("%25").count() >= escapes;
    let allowed = |text: &str| is_made_of(text, "-._~!$&'()*+,;=:[]<>\"%");
    let valid = port.bytes().all(|b| b.is_ascii_digit()) && only_percent && allowed(host);
    unescape(host).filter(|host| valid && allowed(host))
}

fn is_scheme(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic()) && is_made_of(word, "+-.")
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Undoes percent escapes, each byte becoming one character.
fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut plain = parts.next()?.to_owned();
    for part in parts {
        let (hex, rest) = part.split_at_checked(2)?;
        let byte = HEXLOWER_PERMISSIVE.decode(hex.as_bytes()).ok()?;
        plain.extend(byte.into_iter().map(char::from));
        plain.push_str(rest);
    }
    Some(plain)
}
