//! The extensions that Go reads. It refuses a certificate or CRL in which one is malformed.

use std::borrow::Cow;

use x509_parser::asn1_rs::oid;
use x509_parser::extensions::X509Extension;

use super::defect::Defect;
use super::shape::Shape::{self, Any, Fields, List, Optional, Tag, Value};
use super::shape::{BITS, BOOLEAN, INT64, INTEGER, OCTETS, OID};
use super::values::{is_int64, is_policy_oid};
use crate::x509::der::{self, SEQUENCE, constructed, primitive};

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
