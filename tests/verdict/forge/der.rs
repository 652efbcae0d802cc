//! Just enough of a DER writer to make certificates that no honest library would.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use time::OffsetDateTime;

pub(crate) fn tlv(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    let length = trimmed(&content.len().to_be_bytes()).to_vec();
    let header = match content.len() {
        0..128 => vec![tag, content.len() as u8],
        _ => [vec![tag, 0x80 + length.len() as u8], length].concat(),
    };
    [&header, content].concat()
}

pub(crate) fn seq(parts: &[Vec<u8>]) -> Vec<u8> {
    tlv(0x30, parts.concat())
}

fn trimmed(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..]
}

pub(crate) fn unsigned(bytes: &[u8]) -> Vec<u8> {
    match trimmed(bytes) {
        bytes @ [..0x80, ..] => tlv(2, bytes),
        bytes => tlv(2, [&[0], bytes].concat()),
    }
}

pub(crate) fn int(value: u64) -> Vec<u8> {
    unsigned(&value.to_be_bytes())
}

pub(crate) fn bits(bytes: &[u8]) -> Vec<u8> {
    tlv(3, [&[0], bytes].concat())
}

pub(crate) fn null() -> Vec<u8> {
    vec![5, 0]
}

pub(crate) fn oid(dotted: &str) -> Vec<u8> {
    let parts: Vec<u64> = dotted
        .split('.')
        .map(|part| part.parse().unwrap())
        .collect();
    yasna::construct_der(|writer| writer.write_oid(&parts.into()))
}

pub(crate) fn time(at: OffsetDateTime) -> Vec<u8> {
    let (hour, minute, second) = at.to_hms();
    let (year, month, day) = (at.year(), at.month() as u8, at.day());
    let text = format!("{year:04}{month:02}{day:02}{hour:02}{minute:02}{second:02}Z");
    match year {
        1950..2050 => tlv(0x17, &text[2..]),
        _ => tlv(0x18, text),
    }
}

/// A name of one attribute, such as `2.5.4.3`, in the string type `tag`.
pub(crate) fn name(attribute: &str, tag: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    seq(&[tlv(0x31, seq(&[oid(attribute), tlv(tag, value)]))])
}

pub(crate) fn common_name(value: &str) -> Vec<u8> {
    name("2.5.4.3", 0x0c, value)
}

pub(crate) fn base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub(crate) fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| base64(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
