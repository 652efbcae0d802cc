//! The blocks that a file was meant to hold.

use std::borrow::Cow;

use base64::alphabet;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use zeroize::Zeroizing;

use super::{BEGIN, Block, DASHES, END, decode, split_headers, split_once};
use crate::text;
use crate::x509::read::der::{Der, INTEGER, SEQUENCE};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

const BOM: &[u8] = "\u{feff}".as_bytes();

/// How many layers of base64 are taken off.
const LAYERS: usize = 2;

/// A way of saving a block that can hide it from Go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flaw {
    /// It directly follows a UTF-8 byte order mark.
    Bom,
    Utf16,
    /// It shares a line with the block before or after it.
    Joined,
    Indented,
    /// Its line breaks are missing, are bare CRs, or are written as `\n`.
    LineBreaks,
    Der,
    /// It is the base64 of DER, with no BEGIN and END lines.
    Bare,
    /// The whole PEM is in base64 once more.
    Base64,
}

#[derive(Debug, Default)]
pub(crate) struct Scan {
    pub(crate) blocks: Vec<Block>,
    pub(crate) damaged: Vec<Damaged>,
}

/// A block that has no end, or is not base64.
#[derive(Debug)]
pub(crate) struct Damaged {
    pub(crate) label: String,
    pub(crate) line: usize,
}

pub(crate) fn scan(bytes: &[u8]) -> Scan {
    scan_layers(bytes, LAYERS)
}

fn scan_layers(bytes: &[u8], layers: usize) -> Scan {
    if let Some(blocks) = der_values(bytes) {
        return Scan {
            blocks,
            damaged: Vec::new(),
        };
    }

    // The text around the blocks may be in any encoding.
    let decoded: Zeroizing<String>;
    let text = match text::decode(bytes) {
        Ok(Cow::Borrowed(text)) => text.as_bytes(),
        Ok(Cow::Owned(text)) => {
            decoded = Zeroizing::new(text);
            decoded.as_bytes()
        }
        Err(_) => bytes,
    };
    let mut scan = armoured(text);
    match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => scan.mark(|_| Flaw::Utf16),
        _ if bytes
            .strip_prefix(BOM)
            .is_some_and(|rest| rest.starts_with(BEGIN.as_bytes())) =>
        {
            scan.blocks
                .iter_mut()
                .take(1)
                .for_each(|first| first.flaw = Some(Flaw::Bom));
        }
        _ => {}
    }

    if scan.blocks.is_empty() && scan.damaged.is_empty() && layers > 0 {
        let inner = decode(&BASE64, text, |byte| byte.is_ascii_whitespace());
        scan = inner.map_or(scan, |inner| scan_layers(&inner, layers - 1));
        scan.mark(|block| {
            if block.label.is_empty() {
                Flaw::Bare
            } else {
                Flaw::Base64
            }
        });
    }
    scan
}

impl Scan {
    fn mark(&mut self, flaw: fn(&Block) -> Flaw) {
        self.blocks
            .iter_mut()
            .for_each(|block| block.flaw = Some(flaw(block)));
    }
}

/// The file as sequences of DER values, if that is all it is. Text cannot pass for that, since
/// keys, certificates and CRLs all start with an INTEGER or a SEQUENCE and fill their length.
fn der_values(bytes: &[u8]) -> Option<Vec<Block>> {
    let mut input = Der(bytes);
    let mut blocks = Vec::new();
    while blocks.is_empty() || !input.0.trim_ascii_start().is_empty() {
        let value = input.element(SEQUENCE)?;
        let fields = Der(value.content).each(Der::any)?;
        fields
            .first()
            .filter(|first| matches!(first.tag, INTEGER | SEQUENCE))?;
        blocks.push(Block {
            label: String::new(),
            headers: Vec::new(),
            der: Zeroizing::new(value.whole.to_vec()),
            flaw: Some(Flaw::Der),
        });
    }
    Some(blocks)
}

fn armoured(text: &[u8]) -> Scan {
    let mut scan = Scan::default();
    let mut line = 1;
    let mut next = split_once(text, BEGIN.as_bytes());
    while let Some((before, rest)) = next {
        next = split_once(rest, BEGIN.as_bytes());
        line += before.iter().filter(|byte| **byte == b'\n').count();
        let own = next.map_or(rest, |(own, _)| own);
        let Some((label, body)) = split_label(own) else {
            continue;
        };

        let label = label.escape_ascii().to_string();
        let Some((headers, der, tail)) = split_body(body) else {
            scan.damaged.push(Damaged { label, line });
            continue;
        };
        let lead = before
            .rsplit(|byte| *byte == b'\n')
            .next()
            .unwrap_or(before);
        let is_followed = next.is_some() && !tail.contains(&b'\n');
        let flaw = if !body
            .iter()
            .take(body.len() - tail.len())
            .any(|byte| *byte == b'\n')
        {
            Some(Flaw::LineBreaks)
        } else if is_followed || split_once(lead, END.as_bytes()).is_some() {
            Some(Flaw::Joined)
        } else if lead == BOM {
            Some(Flaw::Bom)
        } else {
            let closing = split_once(body, END.as_bytes()).and_then(|(body, _)| body.last());
            (!lead.is_empty() || matches!(closing, Some(b' ' | b'\t'))).then_some(Flaw::Indented)
        };
        scan.blocks.push(Block {
            label,
            headers,
            der,
            flaw,
        });
    }
    scan
}

/// Takes `LABEL-----` off what follows BEGIN. A BEGIN with no label is only prose.
fn split_label(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = text
        .iter()
        .position(|byte| !byte.is_ascii_alphanumeric() && *byte != b' ');
    let (label, rest) = text.split_at(length.unwrap_or(text.len()));
    let dashes = rest
        .iter()
        .take(DASHES.len())
        .take_while(|byte| **byte == b'-')
        .count();
    (!label.is_empty()).then_some((label.trim_ascii(), rest.get(dashes..)?))
}

type Body<'a> = (Vec<(String, String)>, Zeroizing<Vec<u8>>, &'a [u8]);

/// The headers, the content, and what follows END.
fn split_body(text: &[u8]) -> Option<Body<'_>> {
    let (body, tail) = split_once(text, END.as_bytes())?;
    // PEM copied out of JSON has its line breaks written out.
    let mut unescaped = Zeroizing::new(Vec::new());
    let body = match body.contains(&b'\\') {
        true => {
            unescaped.reserve_exact(body.len());
            let mut parts = body.split(|byte| *byte == b'\\');
            unescaped.extend_from_slice(parts.next()?);
            for part in parts {
                unescaped.extend_from_slice(if part == b"r" { b"" } else { b"\n" });
                unescaped.extend_from_slice(part.strip_prefix(b"n").or(part.strip_prefix(b"r"))?);
            }
            unescaped.as_slice()
        }
        false => body,
    };
    let (headers, base64) = split_headers(body.trim_ascii_start());
    Some((
        headers,
        decode(&BASE64, base64, |byte| byte.is_ascii_whitespace())?,
        tail,
    ))
}
