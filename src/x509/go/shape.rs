//! A notation for the encodings that Go insists on.
//!
//! x509-parser takes long forms of lengths, padded numbers and tags of the wrong class. Go refuses
//! those, but seldom looks at what follows the fields that it knows, where x509-parser often does.
//! So a shape both checks an element and trims it to the part that Go reads.

use std::borrow::Cow;

use super::values;
use crate::x509::der::{self, Element, SEQUENCE, SET};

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
use Shape::{Any, Fields, List, Optional, Tag, Time, Value};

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
            Time => *needs_trimming |= !values::zone(element)?.is_zero(),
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
