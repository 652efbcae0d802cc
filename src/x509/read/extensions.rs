//! The extensions that Go reads. It refuses a certificate in which any of them is malformed.

use std::collections::HashSet;
use std::net::IpAddr;

use super::Defect;
use super::address::uri_authority;
use super::constraints::NameConstraints;
use super::der::{Der, INTEGER, OCTET_STRING, OID, SEQUENCE, constructed, primitive, show_oid};

// The kinds of GeneralName.
pub(super) const EMAIL: u8 = primitive(1);
pub(super) const DNS: u8 = primitive(2);
pub(super) const URI: u8 = primitive(6);
pub(super) const IP: u8 = primitive(7);

pub(super) const AUTHORITY_KEY_ID: &[u8] = &[0x55, 29, 35];
const AUTHORITY_ACCESS: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x01\x01";

#[derive(Default)]
pub(super) struct Extensions {
    /// The first nine bits of keyUsage, from the top bit down. Go takes none as no limit.
    pub(super) key_usage: u16,
    /// What basicConstraints says, if it is there.
    pub(super) is_ca: Option<bool>,
    pub(super) path_length: Option<u64>,
    pub(super) names: AltNames,
    /// The identifiers in extendedKeyUsage.
    pub(super) purposes: Vec<Vec<u8>>,
    pub(super) key_id: Vec<u8>,
    pub(super) authority_key_id: Vec<u8>,
    pub(super) constraints: Option<Box<NameConstraints>>,
    pub(super) policies: Policies,
    /// The first critical extension that Go does not act on, in dotted form.
    pub(super) unknown_critical: Option<String>,
    pub(super) is_incomplete: bool,
}

#[derive(Default)]
pub(super) struct AltNames {
    /// The extension's value, if it is there.
    pub(super) der: Option<Vec<u8>>,
    pub(super) dns: Vec<String>,
    pub(super) ips: Vec<IpAddr>,
    /// The same addresses, but with those mapped from IPv4 left as IPv6.
    pub(super) written_ips: Vec<IpAddr>,
    pub(super) emails: Vec<String>,
    /// Each URI, and its host with any port.
    pub(super) uris: Vec<(String, String)>,
}

/// What a certificate says about policies (RFC 5280, 4.2.1.4, 5, 11 and 14).
#[derive(Default)]
pub(crate) struct Policies {
    pub(crate) asserted: Vec<Vec<u8>>,
    /// From the issuer's policy to the subject's.
    pub(crate) mappings: Vec<(Vec<u8>, Vec<u8>)>,
    pub(crate) require_explicit: Option<u64>,
    pub(crate) inhibit_mapping: Option<u64>,
    pub(crate) inhibit_any: Option<u64>,
}

pub(super) struct Extension<'a> {
    pub(super) oid: &'a [u8],
    pub(super) critical: bool,
    pub(super) value: Der<'a>,
}

impl<'a> Extension<'a> {
    pub(super) fn read(list: &mut Der<'a>) -> Option<Self> {
        let mut fields = list.enter(SEQUENCE)?;
        Some(Self {
            oid: fields.oid()?,
            critical: fields.flag()?,
            value: fields.enter(OCTET_STRING)?,
        })
    }

    pub(super) fn authority_key_id(mut self) -> Result<&'a [u8], Defect> {
        self.refuse_critical("authorityKeyIdentifier")?;
        let fields = self.value.enter(SEQUENCE);
        let id = fields.and_then(|mut fields| fields.enter_optional(primitive(0)));
        Ok(id.ok_or(Defect::Extension("authorityKeyIdentifier"))?.0)
    }

    fn refuse_critical(&self, name: &'static str) -> Result<(), Defect> {
        match self.critical {
            true => Err(Defect::Critical(name)),
            false => Ok(()),
        }
    }
}

impl Extensions {
    /// Takes in all that can be read of the field `[3]`, and returns its first defect.
    pub(super) fn read(&mut self, fields: &mut Der<'_>) -> Option<Defect> {
        let list = fields
            .enter(constructed(3))
            .and_then(|mut field| field.enter(SEQUENCE));
        let Some(list) = list.and_then(|list| list.each(Extension::read)) else {
            self.is_incomplete = true;
            return Some(Defect::Field("list of extensions"));
        };

        let mut seen: HashSet<&[u8]> = HashSet::new();
        let mut defect = None;
        for extension in list {
            let outcome = match seen.insert(extension.oid) {
                true => self.take(extension),
                false => Err(Defect::RepeatedExtension(show_oid(extension.oid))),
            };
            self.is_incomplete |= matches!(outcome, Err(Defect::Extension(_)));
            defect = defect.or(outcome.err());
        }
        defect
    }

    fn take(&mut self, extension: Extension<'_>) -> Result<(), Defect> {
        let Extension {
            oid,
            critical,
            mut value,
        } = extension;
        let mut understood = true;
        let (name, outcome) = match oid {
            [0x55, 29, 14] => {
                let id = value
                    .enter(OCTET_STRING)
                    .map(|id| self.key_id = id.0.to_vec());
                extension.refuse_critical("subjectKeyIdentifier")?;
                ("subjectKeyIdentifier", id)
            }
            [0x55, 29, 15] => ("keyUsage", self.read_key_usage(value)),
            [0x55, 29, 17] => {
                let outcome = self.names.read(value);
                understood = !self.names.is_empty();
                ("subjectAltName", outcome)
            }
            [0x55, 29, 19] => ("basicConstraints", self.read_basic_constraints(value)),
            [0x55, 29, 30] => {
                self.constraints = NameConstraints::read(value).map(Box::new);
                let constraints = self.constraints.as_deref();
                understood = !constraints.is_some_and(NameConstraints::has_unknown_kind);
                ("nameConstraints", constraints.map(drop))
            }
            [0x55, 29, 31] => ("cRLDistributionPoints", check_distribution_points(value)),
            [0x55, 29, 32] => ("certificatePolicies", self.policies.read_asserted(value)),
            [0x55, 29, 33] => ("policyMappings", self.policies.read_mappings(value)),
            [0x55, 29, 36] => ("policyConstraints", self.policies.read_constraints(value)),
            [0x55, 29, 37] => ("extendedKeyUsage", self.read_purposes(value)),
            [0x55, 29, 54] => {
                let count = value.small_integer(INTEGER);
                self.policies.inhibit_any = count.and_then(|count| count.try_into().ok());
                ("inhibitAnyPolicy", count.map(drop))
            }
            AUTHORITY_KEY_ID => {
                self.authority_key_id = extension.authority_key_id()?.to_vec();
                return Ok(());
            }
            AUTHORITY_ACCESS => {
                extension.refuse_critical("authorityInfoAccess")?;
                ("authorityInfoAccess", check_authority_access(value))
            }
            _ => {
                understood = false;
                ("unknown", Some(()))
            }
        };
        if critical && !understood {
            self.unknown_critical.get_or_insert_with(|| show_oid(oid));
        }
        outcome.ok_or(Defect::Extension(name))
    }

    fn read_key_usage(&mut self, mut value: Der<'_>) -> Option<()> {
        let (bytes, _) = value.bits()?;
        let byte = |index: usize| bytes.get(index).copied().unwrap_or(0);
        self.key_usage = u16::from_be_bytes([byte(0), byte(1) & 0x80]);
        Some(())
    }

    fn read_basic_constraints(&mut self, mut value: Der<'_>) -> Option<()> {
        let mut fields = value.enter(SEQUENCE)?;
        self.is_ca = Some(fields.flag()?);
        if fields.next_is(INTEGER) {
            self.path_length = Some(fields.small_integer(INTEGER)?.try_into().ok()?);
        }
        Some(())
    }

    fn read_purposes(&mut self, mut value: Der<'_>) -> Option<()> {
        self.purposes = value
            .enter(SEQUENCE)?
            .each(|list| list.oid().map(Vec::from))?;
        Some(())
    }
}

impl AltNames {
    fn read(&mut self, mut value: Der<'_>) -> Option<()> {
        self.der = Some(value.0.to_vec());
        for name in value.enter(SEQUENCE)?.each(Der::any)? {
            match name.tag {
                DNS => self.dns.push(ascii(name.content)?.to_owned()),
                EMAIL => self.emails.push(ascii(name.content)?.to_owned()),
                URI => {
                    let uri = ascii(name.content)?;
                    self.uris.push((uri.to_owned(), uri_authority(uri)?));
                }
                IP => {
                    let ip = ip_address(name.content)?;
                    self.written_ips.push(ip);
                    self.ips.push(ip.to_canonical());
                }
                _ => {}
            }
        }
        Some(())
    }

    fn is_empty(&self) -> bool {
        self.dns.is_empty() && self.ips.is_empty() && self.emails.is_empty() && self.uris.is_empty()
    }
}

impl Policies {
    fn read_asserted(&mut self, mut value: Der<'_>) -> Option<()> {
        let mut seen: HashSet<&[u8]> = HashSet::new();
        self.asserted = value.enter(SEQUENCE)?.each(|list| {
            let policy = list.enter(SEQUENCE)?.long_oid()?;
            seen.insert(policy).then(|| policy.to_vec())
        })?;
        Some(())
    }

    fn read_mappings(&mut self, mut value: Der<'_>) -> Option<()> {
        self.mappings = value.enter(SEQUENCE)?.each(|list| {
            let mut pair = list.enter(SEQUENCE)?;
            Some((pair.enter(OID)?.0.to_vec(), pair.enter(OID)?.0.to_vec()))
        })?;
        Some(())
    }

    fn read_constraints(&mut self, mut value: Der<'_>) -> Option<()> {
        let mut fields = value.enter(SEQUENCE)?;
        for (number, count) in [
            (0, &mut self.require_explicit),
            (1, &mut self.inhibit_mapping),
        ] {
            if fields.next_is(primitive(number)) {
                *count = fields.small_integer(primitive(number))?.try_into().ok();
            }
        }
        Some(())
    }
}

fn check_distribution_points(mut value: Der<'_>) -> Option<()> {
    for mut point in value.enter(SEQUENCE)?.each(|list| list.enter(SEQUENCE))? {
        if point.next_is(constructed(0)) {
            let mut names = point.enter(constructed(0))?.enter(constructed(0))?;
            while names.next_is(URI) {
                names.any()?;
            }
        }
    }
    Some(())
}

fn check_authority_access(mut value: Der<'_>) -> Option<()> {
    for mut access in value.enter(SEQUENCE)?.each(|list| list.enter(SEQUENCE))? {
        access.oid()?;
        access.enter_optional(URI)?;
    }
    Some(())
}

/// The text of an IA5String.
pub(super) fn ascii(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.is_ascii())
}

pub(super) fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}
