//! Single ASN.1 elements, for the structures that x509-parser and rcgen have no type for.

use std::iter;

use x509_parser::asn1_rs::{Any, FromBer, FromDer, Header};

pub(super) const BOOLEAN: u8 = 0x01;
pub(super) const INTEGER: u8 = 0x02;
pub(super) const BIT_STRING: u8 = 0x03;
pub(super) const OCTET_STRING: u8 = 0x04;
pub(super) const OID: u8 = 0x06;
pub(super) const BMP_STRING: u8 = 0x1e;
pub(super) const SEQUENCE: u8 = 0x30;
pub(super) const SET: u8 = 0x31;

/// The whole encoding of NULL.
pub(super) const NULL: &[u8] = &[0x05, 0x00];

/// The tag of `[number]` around a plain value.
pub(super) const fn primitive(number: u8) -> u8 {
    0x80 | number
}

/// The tag of `[number]` around other elements.
pub(super) const fn constructed(number: u8) -> u8 {
    0xa0 | number
}

/// The default stands for an element that is absent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Element<'a> {
    pub(super) tag: u8,
    pub(super) content: &'a [u8],
    /// Tag, length and content.
    pub(super) whole: &'a [u8],
}

impl<'a> Element<'a> {
    /// The element at the start of `der`. It is absent if there is none.
    pub(crate) fn of(mut der: &'a [u8]) -> Self {
        Self::take(&mut der).unwrap_or_default()
    }

    /// Takes one element off `input`. BER allows any form of length, even an indefinite one.
    pub(super) fn take_ber(input: &mut &'a [u8]) -> Option<Self> {
        let (rest, any) = Any::from_ber(input).ok()?;
        let whole = input.split_off(..input.len() - rest.len())?;
        Some(Self {
            tag: *whole.first()?,
            content: any.data,
            whole,
        })
    }

    /// Takes one element off `input`, if it has a one-byte tag and the shortest form of length.
    pub(super) fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (tag, length, rest) = header(input)?;
        let content = rest.get(..length)?;
        let whole = input.split_off(..input.len() - rest.len() + length)?;
        Some(Self {
            tag,
            content,
            whole,
        })
    }

    /// The elements inside this one, up to the first that is not DER.
    pub(super) fn children(mut self) -> impl Iterator<Item = Self> {
        iter::from_fn(move || Self::take(&mut self.content))
    }

    pub(super) fn first(self) -> Self {
        Self::of(self.content)
    }

    /// The first element inside this one that has `tag`.
    pub(super) fn child(self, tag: u8) -> Self {
        let found = self.children().find(|child| child.tag == tag);
        found.unwrap_or_default()
    }

    pub(super) fn is_present(self) -> bool {
        !self.whole.is_empty()
    }
}

/// The tag and length at the start of `input`, and what follows them.
pub(super) fn header(input: &[u8]) -> Option<(u8, usize, &[u8])> {
    let (rest, header) = Header::from_der(input).ok()?;
    let length = header.length().definite().ok()?;
    let is_shortest = input.len() - rest.len() == 2 + extra_length_bytes(length);
    (is_shortest && header.tag().0 < 0x1f).then_some((*input.first()?, length, rest))
}

fn extra_length_bytes(length: usize) -> usize {
    match length {
        0..0x80 => 0,
        _ => 1 + length.ilog2() as usize / 8,
    }
}

/// The tag as it was written. x509-parser compares tag numbers alone, and ignores their class.
pub(super) fn tag_of(value: &Any<'_>) -> Option<u8> {
    value.header.raw_tag()?.first().copied()
}

pub(super) fn is_null(value: &Any<'_>) -> bool {
    tag_of(value) == Some(NULL[0]) && value.data.is_empty()
}

/// One element around `parts`. The buffer never grows, so it leaves no copy of a secret behind.
pub(super) fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let extra = extra_length_bytes(length);
    let mut der = Vec::with_capacity(2 + extra + length);
    der.extend([tag, if extra == 0 { length } else { 0x80 | extra } as u8]);
    der.extend(&length.to_be_bytes()[size_of::<usize>() - extra..]);
    parts.iter().for_each(|part| der.extend_from_slice(part));
    der
}

pub(super) fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    encode(SEQUENCE, parts)
}

pub(super) fn oid(content: &[u8]) -> Vec<u8> {
    encode(OID, &[content])
}

pub(super) fn bit_string(bytes: &[u8]) -> Vec<u8> {
    encode(BIT_STRING, &[&[0], bytes])
}
