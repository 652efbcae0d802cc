//! The fields that Go requires of a certificate and of a CRL, in order.
//!
//! x509-parser refuses or misreads some encodings that Go accepts, so it is given a copy trimmed to
//! what Go reads. Signatures, names and keys are checked and compared in their original bytes.

use std::borrow::Cow;

use time::Duration;
use x509_parser::asn1_rs::FromDer;

use super::defect::Defect;
use super::shape::Shape::{self, Fields, List, Optional, Tag, Time, Value};
use super::shape::{ALGORITHM, BITS, BOOLEAN, INT64, INTEGER, KEY_INFO, NAME, OCTETS, OID};
use super::values::zone;
use crate::x509::der::{self, Element, SEQUENCE, constructed, primitive};

const VERSION: Shape = Optional(&Value(constructed(0), |content| INT64.fills(content)));
const EXTENSION: Shape = Fields(SEQUENCE, &[OID, Optional(&BOOLEAN), OCTETS]);
const EXTENSIONS: Shape = List(SEQUENCE, &EXTENSION);
const REVOKED: Shape = Fields(SEQUENCE, &[INTEGER, Time, Optional(&EXTENSIONS)]);

/// What Go finds in a certificate or CRL. The fields that a CRL lacks are left at their defaults.
#[derive(Default)]
pub(crate) struct Structure<'a> {
    /// The copy for x509-parser.
    pub(crate) trimmed: Vec<u8>,
    pub(crate) version: i64,
    pub(crate) issuer: &'a [u8],
    pub(crate) subject: &'a [u8],
    pub(crate) public_key: &'a [u8],
    /// The zone offsets of the start and the end date.
    pub(crate) zones: [Duration; 2],
    /// A defect that leaves the other fields readable.
    pub(crate) defect: Option<Defect>,
}

pub(crate) fn certificate(mut der: &[u8]) -> Result<Structure<'_>, Defect> {
    let mut body = Body::open(&mut der)?;
    let version = i64::from_der(body.skip("version", &VERSION)?.content);
    let version = version.map_or(1, |(_, number)| number.saturating_add(1));
    let serial = body.keep("serial number", &INTEGER)?;
    let algorithm_defect = body.algorithm()?;
    let issuer = body.keep("issuer", &NAME)?.whole;
    let validity = body.keep("validity", &Fields(SEQUENCE, &[Time, Time]))?;
    let subject = body.keep("subject", &NAME)?.whole;
    let public_key = body.keep("public key", &KEY_INFO)?.whole;

    // Go reads no further than the version calls for.
    if version >= 2 {
        body.skip("unique identifier", &const { Optional(&Tag(primitive(1))) })?;
        body.skip("unique identifier", &const { Optional(&Tag(primitive(2))) })?;
    }
    const LIST: Shape = Optional(&Fields(constructed(3), &[EXTENSIONS]));
    let extensions = (version >= 3).then(|| body.keep("list of extensions", &LIST));

    let mut zones = validity.children().filter_map(zone);
    Ok(Structure {
        trimmed: body.trimmed(),
        version,
        issuer,
        subject,
        public_key,
        zones: [(); 2].map(|()| zones.next().unwrap_or_default()),
        defect: Defect::first([
            (!(1..=3).contains(&version)).then_some(Defect::Field("version")),
            matches!(serial.content, [0x80..=0xff, ..]).then_some(Defect::NegativeSerial),
            algorithm_defect,
            extensions.and_then(Result::err),
            (!der.is_empty()).then_some(Defect::TrailingData),
        ]),
    })
}

/// Go ignores whatever follows a CRL.
pub(crate) fn crl(mut der: &[u8]) -> Result<Structure<'_>, Defect> {
    let mut body = Body::open(&mut der)?;
    let version = body.skip("version", &Optional(&INT64))?;
    let algorithm_defect = body.algorithm()?;
    let issuer = body.keep("issuer", &NAME)?.whole;
    body.keep("date", &Time)?;
    body.keep("next update", &Optional(&Time))?;
    body.keep("list of certificates", &Optional(&List(SEQUENCE, &REVOKED)))?;
    const LIST: Shape = Optional(&Fields(constructed(0), &[EXTENSIONS]));
    let extensions = body.keep("list of extensions", &LIST);
    Ok(Structure {
        trimmed: body.trimmed(),
        issuer,
        defect: Defect::first([
            (version.content != [1]).then_some(Defect::CrlVersion),
            algorithm_defect,
            extensions.err(),
        ]),
        ..Structure::default()
    })
}

/// The signed part of a certificate or CRL while it is being read.
struct Body<'a> {
    unread: &'a [u8],
    /// The trimmed fields so far.
    kept: Vec<u8>,
    outer_algorithm: Element<'a>,
    trimmed_algorithm: Cow<'a, [u8]>,
    signature: &'a [u8],
}

impl<'a> Body<'a> {
    fn open(der: &mut &'a [u8]) -> Result<Self, Defect> {
        let outer = Tag(SEQUENCE).take(der);
        let mut parts = outer.ok_or(Defect::Field("outer structure"))?.content;
        let mut part =
            |name, shape: &Shape| shape.take_trimmed(&mut parts).ok_or(Defect::Field(name));
        let (body, _) = part("body", &Tag(SEQUENCE))?;
        let (outer_algorithm, trimmed_algorithm) = part("signature algorithm", &ALGORITHM)?;
        Ok(Self {
            unread: body.content,
            kept: Vec::with_capacity(body.content.len()),
            outer_algorithm,
            trimmed_algorithm,
            signature: part("signature", &BITS)?.0.whole,
        })
    }

    fn skip(&mut self, name: &'static str, shape: &Shape) -> Result<Element<'a>, Defect> {
        shape.take(&mut self.unread).ok_or(Defect::Field(name))
    }

    fn keep(&mut self, name: &'static str, shape: &Shape) -> Result<Element<'a>, Defect> {
        let field = shape.take_trimmed(&mut self.unread);
        let (field, trimmed) = field.ok_or(Defect::Field(name))?;
        self.kept.extend_from_slice(&trimmed);
        Ok(field)
    }

    /// Reads the body's signature algorithm, which must repeat the outer one.
    fn algorithm(&mut self) -> Result<Option<Defect>, Defect> {
        let inner = self.skip("signature algorithm", &Tag(SEQUENCE))?;
        self.kept.extend_from_slice(&self.trimmed_algorithm);
        Ok((inner.whole != self.outer_algorithm.whole).then_some(Defect::AlgorithmsDiffer))
    }

    fn trimmed(&self) -> Vec<u8> {
        let body = der::sequence(&[&self.kept]);
        der::sequence(&[&body, &self.trimmed_algorithm, self.signature])
    }
}
