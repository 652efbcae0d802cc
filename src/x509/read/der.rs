//! A cursor over DER that is strict exactly where Go's is.
//!
//! Go insists on minimal lengths and integers, but seldom looks at what follows the fields that
//! it knows. General parsers do the opposite, so their verdict cannot stand in for Go's.

use asn1_rs::{FromDer, Header, Oid};
use time::{Date, OffsetDateTime, Time, UtcOffset};

pub(super) const BOOLEAN: u8 = 0x01;
pub(super) const INTEGER: u8 = 0x02;
pub(super) const BIT_STRING: u8 = 0x03;
pub(super) const OCTET_STRING: u8 = 0x04;
pub(super) const OID: u8 = 0x06;
pub(super) const ENUMERATED: u8 = 0x0a;
pub(super) const UTC_TIME: u8 = 0x17;
pub(super) const GENERALIZED_TIME: u8 = 0x18;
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

/// The bytes not yet read. Every method gives `None` for what Go would refuse.
#[derive(Clone, Copy)]
pub(super) struct Der<'a>(pub(super) &'a [u8]);

#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    pub(super) tag: u8,
    pub(super) content: &'a [u8],
    /// Tag, length and content.
    pub(super) whole: &'a [u8],
}

impl<'a> Der<'a> {
    pub(super) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn next_is(self, tag: u8) -> bool {
        self.0.first() == Some(&tag)
    }

    /// Reads a tag and a length, and leaves the cursor at the content.
    pub(super) fn header(&mut self) -> Option<(u8, usize)> {
        let tag = *self.0.first().filter(|tag| **tag & 0x1f != 0x1f)?;
        let (rest, header) = Header::from_der(self.0).ok()?;
        let length = header.length().definite().ok()?;
        let shortest = match length {
            0..0x80 => 2,
            _ => 3 + length.ilog2() as usize / 8,
        };
        let is_shortest = self.0.len() - rest.len() == shortest;
        self.0 = rest;
        is_shortest.then_some((tag, length))
    }

    pub(super) fn any(&mut self) -> Option<Element<'a>> {
        let start = self.0;
        let (tag, length) = self.header()?;
        let (content, rest) = self.0.split_at_checked(length)?;
        let whole = start.get(..start.len() - rest.len())?;
        self.0 = rest;
        Some(Element {
            tag,
            content,
            whole,
        })
    }

    /// The encoding of an `inner` inside an `outer`, or nothing if something else comes next.
    ///
    /// Go reads keys and PSS parameters with a second parser, which ignores the outer length.
    pub(super) fn explicit(&mut self, outer: u8, inner: u8) -> Option<&'a [u8]> {
        if self.is_empty() {
            return Some(&[]);
        }
        let mut ahead = *self;
        let (tag, length) = ahead.header().filter(|_| !ahead.is_empty())?;
        if tag != outer || Self(ahead.0).header().filter(|_| length > 0)?.0 != inner {
            return Some(&[]);
        }
        *self = ahead;
        self.any().map(|element| element.whole)
    }

    pub(super) fn element(&mut self, tag: u8) -> Option<Element<'a>> {
        self.any().filter(|element| element.tag == tag)
    }

    /// A cursor over the content of the next element.
    pub(super) fn enter(&mut self, tag: u8) -> Option<Self> {
        self.element(tag).map(|element| Self(element.content))
    }

    /// Like [`enter`](Self::enter), but an element that is absent counts as empty.
    pub(super) fn enter_optional(&mut self, tag: u8) -> Option<Self> {
        match self.next_is(tag) {
            true => self.enter(tag),
            false => Some(Self(&[])),
        }
    }

    /// Calls `read` until nothing is left.
    pub(super) fn each<T>(
        mut self,
        mut read: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.is_empty() {
            items.push(read(&mut self)?);
        }
        Some(items)
    }

    /// A BOOLEAN that is false when absent.
    pub(super) fn flag(&mut self) -> Option<bool> {
        if !self.next_is(BOOLEAN) {
            return Some(false);
        }
        match self.enter(BOOLEAN)?.0 {
            [0x00] => Some(false),
            [0xff] => Some(true),
            _ => None,
        }
    }

    /// An integer of any size, in two's complement.
    pub(super) fn integer(&mut self, tag: u8) -> Option<&'a [u8]> {
        match self.enter(tag)?.0 {
            [] | [0x00, 0x00..0x80, ..] | [0xff, 0x80..=0xff, ..] => None,
            bytes => Some(bytes),
        }
    }

    pub(super) fn small_integer(&mut self, tag: u8) -> Option<i64> {
        let bytes = self.integer(tag).filter(|bytes| bytes.len() <= 8)?;
        let sign = -i64::from(*bytes.first()? >> 7);
        Some(
            bytes
                .iter()
                .fold(sign, |value, byte| value << 8 | i64::from(*byte)),
        )
    }

    /// An INTEGER above zero, without its sign byte.
    pub(super) fn positive_integer(&mut self) -> Option<&'a [u8]> {
        match self.integer(INTEGER)? {
            [0x00] | [0x80..=0xff, ..] => None,
            [0x00, magnitude @ ..] | magnitude => Some(magnitude),
        }
    }

    /// An object identifier whose parts each fit 31 bits.
    pub(super) fn oid(&mut self) -> Option<&'a [u8]> {
        let fits = |part: &[u8]| matches!(part, [..0x88, _, _, _, _]) || part.len() < 5;
        self.long_oid().filter(|oid| oid_parts(oid).all(fits))
    }

    /// An object identifier with parts of any size, as policies may have.
    pub(super) fn long_oid(&mut self) -> Option<&'a [u8]> {
        let oid = self.enter(OID)?.0;
        let minimal = oid_parts(oid).all(|part| part.first() != Some(&0x80));
        (*oid.last()? < 0x80 && minimal).then_some(oid)
    }

    /// A BIT STRING's bytes, and how many bits of the last are padding.
    pub(super) fn bits(&mut self) -> Option<(&'a [u8], u8)> {
        let (&unused, bytes) = self.enter(BIT_STRING)?.0.split_first()?;
        let spare = bytes.last().map_or(0, |last| last.trailing_zeros().min(7));
        (u32::from(unused) <= spare).then_some((bytes, unused))
    }

    /// A BIT STRING as a number, which is how Go takes keys and signatures.
    pub(super) fn bits_as_number(&mut self) -> Option<Vec<u8>> {
        let (bytes, unused) = self.bits()?;
        let previous = [0].iter().chain(bytes);
        let shift = |(high, low): (&u8, &u8)| (u16::from_be_bytes([*high, *low]) >> unused) as u8;
        Some(previous.zip(bytes).map(shift).collect())
    }

    /// The content of an AlgorithmIdentifier: its identifier and the encoding of its parameters.
    pub(super) fn algorithm(mut self) -> Option<(&'a [u8], &'a [u8])> {
        let oid = self.oid()?;
        match self.is_empty() {
            true => Some((oid, &[])),
            false => Some((oid, self.any()?.whole)),
        }
    }

    /// A time, in UTC. Go also takes a zone offset, and a UTCTime without seconds.
    pub(super) fn time(&mut self) -> Option<OffsetDateTime> {
        let Element { tag, content, .. } = self.any()?;
        let (digits, offset) = match content {
            [digits @ .., b'Z'] => (digits, 0),
            [digits @ .., sign @ (b'+' | b'-'), a, b, c, d] => {
                let hours = two_digits(&[*a, *b]).filter(|hours| *hours <= 24)?;
                let minutes = two_digits(&[*c, *d]).filter(|minutes| *minutes < 60)?;
                let offset =
                    Some(i32::from(hours) * 60 + i32::from(minutes)).filter(|m| *m != 0)?;
                (digits, if *sign == b'-' { -offset } else { offset })
            }
            _ => return None,
        };

        let numbers: Vec<u8> = digits.chunks(2).map(two_digits).collect::<Option<_>>()?;
        let (century, year, rest) = match (tag, numbers.as_slice()) {
            (UTC_TIME, [year, rest @ ..]) => (if *year < 50 { 20 } else { 19 }, *year, rest),
            (GENERALIZED_TIME, [century, year, rest @ ..]) => (*century, *year, rest),
            _ => return None,
        };
        let (month, day, clock) = match *rest {
            [month, day, hour, minute] if tag == UTC_TIME => (month, day, (hour, minute, 0)),
            [month, day, hour, minute, second] => (month, day, (hour, minute, second)),
            _ => return None,
        };

        let year = i32::from(century) * 100 + i32::from(year);
        let date = Date::from_calendar_date(year, month.try_into().ok()?, day).ok()?;
        let local = date.with_time(Time::from_hms(clock.0, clock.1, clock.2).ok()?);
        let utc = local.saturating_sub(time::Duration::minutes(offset.into()));
        Some(utc.assume_offset(UtcOffset::UTC))
    }
}

fn oid_parts(oid: &[u8]) -> impl Iterator<Item = &[u8]> {
    oid.split_inclusive(|byte| *byte < 0x80)
}

fn two_digits(digits: &[u8]) -> Option<u8> {
    match *digits {
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => Some((tens - b'0') * 10 + ones - b'0'),
        _ => None,
    }
}

/// An object identifier in dotted form.
pub(super) fn show_oid(oid: &[u8]) -> String {
    Oid::new(oid.into()).to_id_string()
}
