//! The fields that Go requires of a certificate and of a CRL, in order.
//!
//! x509-parser refuses or misreads some encodings that Go accepts, so it is given a copy trimmed to
//! what Go reads. Signatures, names and keys are checked and compared in their original bytes.

use std::borrow::Cow;

use Shape::{Any, Fields, List, Optional, Tag, Time, Value};
use time::Duration;
use x509_parser::asn1_rs::FromDer;

use super::values::{self, zone};
use crate::x509::der::{self, Element, SEQUENCE, SET, constructed, primitive};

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

// A notation for the encodings that Go insists on.
//
// x509-parser takes long forms of lengths, padded numbers and tags of the wrong class. Go refuses
// those, but seldom looks at what follows the fields that it knows, where x509-parser often does.
// So a shape both checks an element and trims it to the part that Go reads.

pub(crate) enum Shape {
    Any,
    Time,
    /// An element with this tag, whatever it holds.
    Tag(u8),
    /// An element with this tag, whose content passes a test.
    Value(u8, fn(&[u8]) -> bool),
    /// An element that starts with these fields. Whatever follows them is ignored.
    Fields(u8, &'static [Self]),
    /// An element that holds any number of these, and nothing else.
    List(u8, &'static Self),
    /// Checked only if the next element has its tag.
    Optional(&'static Self),
}

pub(crate) const BOOLEAN: Shape = Value(der::BOOLEAN, |v| matches!(v, [0x00 | 0xff]));
pub(crate) const INTEGER: Shape = Value(der::INTEGER, values::is_integer);
pub(crate) const INT64: Shape = Value(der::INTEGER, values::is_int64);
pub(crate) const POSITIVE: Shape = Value(der::INTEGER, values::is_positive);
pub(crate) const BITS: Shape = Value(der::BIT_STRING, values::is_bit_string);
pub(crate) const OCTETS: Shape = Tag(der::OCTET_STRING);
pub(crate) const OID: Shape = Value(der::OID, values::is_oid);
pub(crate) const ALGORITHM: Shape = Fields(SEQUENCE, &[OID, Optional(&Any)]);
pub(crate) const NAME: Shape = List(SEQUENCE, &List(SET, &Fields(SEQUENCE, &[OID, Any])));
pub(crate) const KEY_INFO: Shape = Fields(SEQUENCE, &[ALGORITHM, BITS]);

impl Shape {
    /// Takes an element of this shape off `input`. `None` means that Go refuses it.
    pub(crate) fn take<'a>(&self, input: &mut &'a [u8]) -> Option<Element<'a>> {
        self.check(input, &mut false)
    }

    /// Like [`take`](Self::take), and also gives the element without what Go ignores in it.
    pub(crate) fn take_trimmed<'a>(
        &self,
        input: &mut &'a [u8],
    ) -> Option<(Element<'a>, Cow<'a, [u8]>)> {
        let mut needs_trimming = false;
        let element = self.check(input, &mut needs_trimming)?;
        if needs_trimming {
            return Some((element, self.trim(element).into()));
        }
        Some((element, element.whole.into()))
    }

    /// The trimmed form of `der`, if that is one element of this shape with nothing after it.
    pub(crate) fn trimmed<'a>(&self, mut der: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let (_, trimmed) = self.take_trimmed(&mut der)?;
        der.is_empty().then_some(trimmed)
    }

    fn check<'a>(&self, input: &mut &'a [u8], needs_trimming: &mut bool) -> Option<Element<'a>> {
        let is_next = input.first().is_some_and(|tag| self.has_tag(*tag));
        let element = match self {
            Optional(shape) if is_next => return shape.check(input, needs_trimming),
            Optional(_) => return Some(Element::default()),
            _ if is_next => Element::take(input)?,
            _ => return None,
        };

        let mut content = element.content;
        match self {
            Time if !values::is_time(element) => return None,
            Time => *needs_trimming |= !zone(element)?.is_zero(),
            Value(_, is_valid) if !is_valid(content) => return None,
            Fields(_, fields) => {
                for field in *fields {
                    field.check(&mut content, needs_trimming)?;
                }
                *needs_trimming |= !content.is_empty();
            }
            List(_, item) => {
                while !content.is_empty() {
                    *needs_trimming |= item.check(&mut content, needs_trimming)?.whole == [SET, 0];
                }
            }
            _ => {}
        }
        Some(element)
    }

    /// The element at the start of `der`, if it has this shape.
    pub(crate) fn first<'a>(&self, mut der: &'a [u8]) -> Option<Element<'a>> {
        self.take(&mut der)
    }

    /// Whether `der` is one element of this shape, with nothing after it.
    pub(crate) fn fills(&self, mut der: &[u8]) -> bool {
        self.take(&mut der).is_some() && der.is_empty()
    }

    /// Encodes an element of this shape again, without what Go ignores in it.
    ///
    /// Empty sets are dropped, since x509-parser silently ends a name at one. A time loses its zone
    /// offset, which the caller applies.
    fn trim(&self, element: Element<'_>) -> Vec<u8> {
        let (mut content, mut kept) = (element.content, Vec::new());
        match self {
            Optional(shape) if element.is_present() => return shape.trim(element),
            Time => return values::in_utc(element),
            Fields(_, fields) => {
                for field in *fields {
                    kept.extend(field.trim(field.take(&mut content).unwrap_or_default()));
                }
            }
            List(_, item) => {
                for child in element.children().filter(|child| child.whole != [SET, 0]) {
                    kept.extend(item.trim(child));
                }
            }
            _ => return element.whole.to_vec(),
        }
        der::encode(element.tag, &[&kept])
    }

    fn has_tag(&self, found: u8) -> bool {
        match self {
            Any => true,
            Time => matches!(found, values::UTC_TIME | values::GENERALIZED_TIME),
            Tag(tag) | Value(tag, _) | Fields(tag, _) | List(tag, _) => *tag == found,
            Optional(shape) => shape.has_tag(found),
        }
    }
}

/// Why Go would refuse to parse something. Reads as a clause about "it".
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub(crate) enum Defect {
    #[error("its {0} is malformed")]
    Field(&'static str),
    #[error("its {0} extension is malformed")]
    Extension(&'static str),
    #[error("its {0} extension is marked critical")]
    Critical(&'static str),
    #[error("it has the extension {0} twice")]
    RepeatedExtension(String),
    #[error("its serial number is negative, which Go refuses since 1.23")]
    NegativeSerial,
    #[error("other data follows it")]
    TrailingData,
    #[error("it names two different signature algorithms")]
    AlgorithmsDiffer,
    #[error("its key does not name P-224, P-256, P-384 or P-521 as its curve")]
    Curve,
    #[error("its key is not an uncompressed point on its curve")]
    Point,
    #[error("it is not version 2")]
    CrlVersion,
}

impl Defect {
    pub(crate) fn first(defects: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        defects.into_iter().flatten().next()
    }
}

/// Why a signature does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SignatureFault {
    /// It was not made by this key over these bytes.
    Mismatch,
    /// Go refuses the algorithm that this names.
    Algorithm(&'static str),
    /// Go refuses the signer's key.
    IssuerKey,
    /// Go could check it, and we cannot.
    CannotCheck,
}
