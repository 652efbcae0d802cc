//! Go's rules for the content of numbers, identifiers, dates and strings.

use time::Duration;
use x509_parser::asn1_rs::{Any, BitString, FromDer};
use x509_parser::time::ASN1Time;

use crate::x509::der::{self, Element};

pub(super) const UTC_TIME: u8 = 0x17;
pub(super) const GENERALIZED_TIME: u8 = 0x18;

/// An integer has no leading byte that could be left out.
pub(super) fn is_integer(content: &[u8]) -> bool {
    !matches!(content, [] | [0x00, ..0x80, ..] | [0xff, 0x80..=0xff, ..])
}

pub(super) fn is_int64(content: &[u8]) -> bool {
    is_integer(content) && content.len() <= 8
}

pub(crate) fn is_positive(content: &[u8]) -> bool {
    is_integer(content) && !matches!(content, [0x00] | [0x80..=0xff, ..])
}

/// The unused bits of a bit string are zero.
pub(super) fn is_bit_string(content: &[u8]) -> bool {
    match content {
        [unused, .., last] => u32::from(*unused) <= last.trailing_zeros().min(7),
        _ => content == [0],
    }
}

/// Go takes a key or signature as a number, so unused bits move it to the right.
pub(crate) fn right_aligned(bits: &BitString<'_>) -> Vec<u8> {
    if bits.unused_bits == 0 {
        return bits.data.to_vec();
    }
    let shift = |(high, low): (&u8, &u8)| u16::from_be_bytes([*high, *low]) >> bits.unused_bits;
    let pairs = [0].iter().chain(&*bits.data).zip(&*bits.data);
    pairs.map(|pair| shift(pair) as u8).collect()
}

/// Each part of an object identifier fits 31 bits.
pub(super) fn is_oid(content: &[u8]) -> bool {
    let fits = |part: &[u8]| part.len() < 5 || matches!(part, [..0x88, _, _, _, _]);
    is_policy_oid(content) && content.split_inclusive(|byte| *byte < 0x80).all(fits)
}

/// The parts of a policy's identifier may have any size, but no padding.
pub(super) fn is_policy_oid(content: &[u8]) -> bool {
    let mut parts = content.split_inclusive(|byte| *byte < 0x80);
    matches!(content, [.., ..0x80]) && !parts.any(|part| part.starts_with(&[0x80]))
}

/// Go wants whole seconds, which a UTCTime may leave out, and a date that exists.
pub(super) fn is_time(time: Element<'_>) -> bool {
    let length = (time.tag, digits(time).len());
    matches!(length, (UTC_TIME, 10 | 12) | (GENERALIZED_TIME, 14))
        && ASN1Time::from_der(&in_utc(time)).is_ok()
}

/// A time encoded again with `Z` as its zone, since x509-parser refuses some offsets and loses the
/// sign of others.
pub(super) fn in_utc(time: Element<'_>) -> Vec<u8> {
    der::encode(time.tag, &[digits(time), b"Z"])
}

/// A time's offset from UTC. Go wants `Z` or an offset other than zero, so all else is `None`.
pub(super) fn zone(time: Element<'_>) -> Option<Duration> {
    let zone = &time.content[digits(time).len()..];
    let offset = match zone {
        b"Z" => 0,
        [b'+' | b'-', _, _, b'0'..=b'5', _] => {
            let hhmm: i64 = str::from_utf8(zone).ok()?.parse().ok()?;
            (1..2500).contains(&hhmm.abs()).then_some(hhmm)?
        }
        _ => return None,
    };
    Some(Duration::minutes(offset / 100 * 60 + offset % 100))
}

fn digits(time: Element<'_>) -> &[u8] {
    let digits = time.content.iter().take_while(|b| b.is_ascii_digit());
    &time.content[..digits.count()]
}

/// The text of a name's attribute, if it is of a string type that Go reads, and valid for it.
pub(crate) fn text(value: &Any<'_>) -> Option<String> {
    let latin1 = |allowed: fn(&u8) -> bool| {
        let characters = value.data.iter().map(|byte| char::from(*byte));
        value.data.iter().all(allowed).then(|| characters.collect())
    };
    match der::tag_of(value)? {
        0x0c => str::from_utf8(value.data).ok().map(str::to_owned),
        0x12 => latin1(|b| b.is_ascii_digit() || *b == b' '),
        0x13 => latin1(|b| b.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(b)),
        0x14 => latin1(|_| true),
        0x16 => latin1(u8::is_ascii),
        0x1e => {
            let units = value.data.strip_suffix(&[0, 0]).unwrap_or(value.data);
            let character = |unit: &[u8]| match u16::from_be_bytes(unit.try_into().ok()?) {
                0xfdd0..=0xfdef | 0xfffe.. => None,
                unit => char::from_u32(unit.into()),
            };
            units.chunks(2).map(character).collect()
        }
        _ => None,
    }
}
