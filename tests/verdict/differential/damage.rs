//! What befalls DER and PEM.

use fastrand::Rng;

use super::tweaks::pick;
use crate::forge::der::{base64, tlv};

/// Changes a few bytes, or drops, repeats or cuts a run of them.
pub(crate) fn bytes(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    if bytes.is_empty() {
        return vec![rng.u8(..)];
    }
    let at = rng.usize(..bytes.len());
    let end = bytes.len().min(at + rng.usize(1..4));
    match rng.u8(..8) {
        0..3 => bytes[at] ^= 1 << rng.u8(..8),
        3 => bytes[at] = pick(rng, &[0, 1, 0x30, 0x7f, 0x80, 0x81, 0xff]),
        4 => bytes.insert(at, rng.u8(..)),
        5 => drop(bytes.drain(at..end)),
        6 => bytes.extend_from_within(at..end),
        _ => bytes.truncate(at),
    }
    bytes
}

/// Changes one element somewhere inside, and keeps the lengths around it right.
pub(crate) fn der(rng: &mut Rng, der: &[u8]) -> Vec<u8> {
    let Some(mut elements) = split(der).filter(|elements| !elements.is_empty()) else {
        return bytes(rng, der.to_vec());
    };
    // Large elements have more inside that can go wrong.
    let weight = |(_, content): &(u8, Vec<u8>)| content.len().isqrt() + 1;
    let choices = elements
        .iter()
        .enumerate()
        .flat_map(|(at, e)| vec![at; weight(e)]);
    let at = pick(rng, &Vec::from_iter(choices));
    let (tag, content) = &mut elements[at];
    let (is_nested, mut long_form) = (split(content).is_some(), None);
    match rng.u8(..if is_nested { 60 } else { 16 }) {
        0 => *tag ^= 1 << rng.u8(..8),
        1 => {
            *tag = pick(
                rng,
                &[
                    1, 2, 3, 4, 5, 6, 12, 18, 19, 20, 22, 23, 24, 28, 30, 48, 49, 0x80, 0xa0,
                ],
            )
        }
        2 => content.clear(),
        3 => content.insert(0, pick(rng, &[0, 0x80, 0xff])),
        4 => content.extend(pick(
            rng,
            &[&[5, 0][..], &[0], &[2, 1, 1], &[0x30, 9], &[0xa0, 0]],
        )),
        5 => drop(elements.remove(at)),
        6 => elements.insert(at, elements[at].clone()),
        7 => elements[at..].rotate_left(1),
        8 => long_form = Some(at),
        9 => *content = bytes(rng, content.clone()),
        _ if *tag == 3 && content.len() > 1 && rng.bool() => {
            *content = [vec![0], self::der(rng, &content[1..])].concat();
        }
        _ => *content = self::der(rng, content),
    }

    let write = |(index, (tag, content)): (usize, (u8, Vec<u8>))| match long_form == Some(index) {
        true => [
            vec![tag, 0x83, 0],
            (content.len() as u16).to_be_bytes().into(),
            content,
        ]
        .concat(),
        false => tlv(tag, content),
    };
    elements.into_iter().enumerate().flat_map(write).collect()
}

fn split(mut der: &[u8]) -> Option<Vec<(u8, Vec<u8>)>> {
    let mut elements = Vec::new();
    while !der.is_empty() {
        let (length, rest) = match der {
            [_, 0x81, length, rest @ ..] => (usize::from(*length), rest),
            [_, 0x82, high, low, rest @ ..] => (usize::from(*high) << 8 | usize::from(*low), rest),
            [_, length @ ..=0x7f, rest @ ..] => (usize::from(*length), rest),
            _ => return None,
        };
        elements.push((der[0], rest.get(..length)?.to_vec()));
        der = &rest[length..];
    }
    Some(elements)
}

/// Saves a PEM file in one of the ways that people and their tools do.
pub(crate) fn pem(rng: &mut Rng, text: &str) -> Vec<u8> {
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    let markers = Vec::from_iter((0..lines.len()).filter(|at| lines[*at].starts_with('-')));
    let Some(marker) = rng.choice(markers) else {
        return bytes(rng, text.into());
    };
    let at = if rng.bool() {
        marker
    } else {
        rng.usize(..lines.len())
    };
    let scraps = [
        "", " ", "\t", "\r", "\r\r", "-", "=", "x", "a: b", "\u{feff}", "\u{b}", "\0", "# note",
    ];
    let markers = [
        "-----BEGIN CERTIFICATE-----",
        "-----END CERTIFICATE-----",
        "-----BEGIN ",
        "-----END ",
    ];
    match rng.u8(..24) {
        0 => return format!("\u{feff}{text}").into(),
        1 => {
            return format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect();
        }
        2 => {
            return text
                .replace(
                    '\n',
                    pick(rng, &["\r\n", "\r", " ", "\\n", "\n\n", " \n", "\n "]),
                )
                .into();
        }
        3 => return text.replacen("-\n-", "--", 1).into(),
        4 => return base64(text.as_bytes()).into(),
        5 => return (text.trim_end().to_owned() + pick(rng, &scraps)).into(),
        6 => return text.replace('=', "").into(),
        7 => {
            let label = pick(
                rng,
                &["X509 CERTIFICATE", "TRUSTED CERTIFICATE", "certificate", ""],
            );
            return text.replacen("CERTIFICATE", label, rng.usize(1..3)).into();
        }
        8 => {
            return text
                .replace(
                    " PRIVATE",
                    pick(rng, &[" RSA PRIVATE", " ECPRIVATE", " PUBLIC"]),
                )
                .into();
        }
        9..12 => return bytes(rng, text.into()),
        12 => drop(lines.remove(at)),
        13 => lines.insert(at, lines[at].clone()),
        14..16 => lines.insert(at + rng.usize(..2), pick(rng, &scraps).into()),
        16 => lines.insert(at + rng.usize(..2), pick(rng, &markers).into()),
        17 => lines[at].insert_str(0, pick(rng, &markers)),
        18 => lines.insert(
            marker + 1,
            pick(
                rng,
                &["Comment: x", "Proc-Type: 4,ENCRYPTED\nDEK-Info: x\n"],
            )
            .into(),
        ),
        19..21 => lines[at].insert_str(0, pick(rng, &scraps)),
        21..23 => lines[at].push_str(pick(rng, &scraps)),
        _ => lines[at].push_str(pick(rng, &markers)),
    }
    (lines.join("\n") + "\n").into()
}
