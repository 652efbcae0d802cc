//! PEM, read in two ways: as people save it, and as Go finds it.
//!
//! The pem crate finds blocks in neither way: one bad block fails the file, and one that is cut
//! short vanishes. So the blocks are found here, and each is handed to the crate.

use std::borrow::Cow;
use std::fmt;

use data_encoding::BASE64;
use memchr::{memchr, memchr_iter, memmem};
use pem::{EncodeConfig, LineEnding, Pem};
use x509_parser::asn1_rs::{FromBer, Header, oid};
use zeroize::Zeroizing;

use super::der::{Element, INTEGER, OID, SEQUENCE};
use crate::text::{Wiped, decode_lossy};

/// One PEM block, or one value of a file that is not PEM.
pub(crate) struct Block {
    /// Empty for DER.
    pub(crate) label: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) der: Wiped,
    /// What in the way it was saved may hide it from Go.
    pub(crate) flaw: Option<Flaw>,
}

impl Block {
    pub(crate) fn new(label: &str, der: &[u8], flaw: Option<Flaw>) -> Self {
        Self {
            label: label.to_owned(),
            headers: Vec::new(),
            der: Wiped::new(der.to_vec()),
            flaw,
        }
    }

    /// The kind of container that it is, whatever its label says.
    pub(crate) fn container(&self) -> Option<Format> {
        Format::of(&self.der)
    }

    /// Whether its label ends in `kind`, or it has none.
    pub(crate) fn may_be(&self, kind: &str) -> bool {
        self.label.is_empty() || self.label.ends_with(kind)
    }

    pub(crate) fn may_be_certificate(&self) -> bool {
        self.may_be("CERTIFICATE")
    }

    /// The content, without the trust settings that OpenSSL puts after a TRUSTED CERTIFICATE.
    pub(crate) fn certificate_der(&self) -> &[u8] {
        match Element::take(&mut self.der.as_slice()) {
            Some(first) if self.label == "TRUSTED CERTIFICATE" => first.whole,
            _ => &self.der,
        }
    }

    /// The cipher and IV of a key in OpenSSL's older form of encryption.
    pub(crate) fn dek_info(&self) -> Option<&str> {
        let header = self.headers.iter().find(|(name, _)| name == "DEK-Info");
        header.map(|(_, value)| value.as_str())
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Block({:?}, {} bytes)", self.label, self.der.len())
    }
}

pub(crate) fn is_certificate(label: &str) -> bool {
    label.ends_with("CERTIFICATE")
}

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

/// A container of certificates and keys. etcd reads none of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Pkcs7,
    Pkcs12,
    /// JKS or JCEKS.
    JavaKeystore,
}

impl Format {
    /// Goes by the first bytes alone, so that a file that is cut short is still named.
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        const SIGNED_DATA: &[u8] = &oid!(raw 1.2.840.113549.1.7.2);
        match bytes {
            [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => Some(Self::JavaKeystore),
            [SEQUENCE, ..] => match Header::from_ber(bytes).ok()?.0 {
                [INTEGER, 1, 3, SEQUENCE, ..] => Some(Self::Pkcs12),
                [OID, 9, rest @ ..] if rest.starts_with(SIGNED_DATA) => Some(Self::Pkcs7),
                _ => None,
            },
            _ => None,
        }
    }
}

// The text of one block. The pem crate leaves copies of what it codes in freed memory, so it
// takes certificates, CRLs and requests, and anything that may be a key is coded in wiped buffers.

pub(crate) const BEGIN: &str = "-----BEGIN ";
pub(crate) const END: &str = "-----END ";
pub(crate) const DASHES: &str = "-----";

const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rules {
    Go,
    /// Also takes form feeds and missing padding.
    Lenient,
}

fn is_public(label: &str) -> bool {
    let kinds = ["CERTIFICATE", "CRL", "REQUEST", "PKCS7"];
    kinds.iter().any(|kind| label.ends_with(kind))
}

/// One block, in lines of 64 that end in LF.
pub(crate) fn encode(label: &str, der: &[u8]) -> String {
    if is_public(label) {
        let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
        return pem::encode_config(&Pem::new(label, der), config);
    }
    let mut text = String::with_capacity(der.len().div_ceil(48) * 65 + 2 * label.len() + 32);
    text.extend([BEGIN, label, DASHES, "\n"]);
    for line in der.chunks(48) {
        BASE64.encode_append(line, &mut text);
        text.push('\n');
    }
    text.extend([END, label, DASHES, "\n"]);
    text
}

/// Decodes the base64 between a block's headers and its END line.
pub(crate) fn decode(label: &str, text: &[u8], rules: Rules) -> Option<Wiped> {
    let base64 = canonical(text, rules)?;
    if is_public(label) {
        let block = [b"-----BEGIN X-----", &base64[..], b"-----END X-----"].concat();
        return Some(Wiped::new(pem::parse(block).ok()?.into_contents()));
    }
    let mut bytes = Wiped::new(vec![0; BASE64.decode_len(base64.len()).ok()?]);
    let length = BASE64.decode_mut(&base64, &mut bytes).ok()?;
    bytes.truncate(length);
    Some(bytes)
}

/// Base64 as the decoders want it: no white space, full padding, and no bits set past the last byte.
fn canonical(text: &[u8], rules: Rules) -> Option<Wiped> {
    let mut base64 = Wiped::new(Vec::with_capacity(text.len() + 2));
    let mut start = 0;
    for end in memchr_iter(b'\n', text).chain([text.len()]) {
        base64.extend_from_slice(text[start..end].trim_ascii_start());
        start = end;
    }
    let is_plain = |text: &[u8]| text.iter().fold(true, |all, b| all & b.is_ascii_graphic());
    if !is_plain(&base64) {
        base64.retain(|byte| !byte.is_ascii_whitespace());
    }

    let digits = memchr(b'=', &base64).unwrap_or(base64.len());
    let (padding, wanted) = (&base64[digits..], digits.next_multiple_of(4) - digits);
    let suits_go = padding.len() == wanted && memchr(0x0c, text).is_none();
    let is_valid = wanted < 3 && b"=="[..wanted].starts_with(padding) && is_plain(&base64);
    if !is_valid || (rules == Rules::Go && !suits_go) {
        return None;
    }
    if let Some(last) = base64[..digits].last_mut() {
        let value = ALPHABET.iter().position(|digit| digit == last)?;
        *last = ALPHABET[value >> (2 * wanted) << (2 * wanted)];
    }
    base64.resize(digits + wanted, b'=');
    Some(base64)
}

/// Takes the `Name: value` lines off the start of a block's body.
pub(crate) fn split_headers(mut body: &[u8]) -> (Vec<(String, String)>, &[u8]) {
    let text = |bytes: &[u8]| bytes.trim_ascii().escape_ascii().to_string();
    let mut headers = Vec::new();
    loop {
        let (line, rest) = split_once(body, b"\n").unwrap_or((body, &[]));
        let Some((name, value)) = split_once(line, b":") else {
            return (headers, body);
        };
        headers.push((text(name), text(value)));
        body = rest;
    }
}

/// How many blocks a file in ASCII starts.
pub(crate) fn count_begins(bytes: &[u8]) -> usize {
    memmem::find_iter(bytes, BEGIN).count()
}

pub(crate) fn split_once<'a>(bytes: &'a [u8], marker: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = memmem::find(bytes, marker)?;
    Some((&bytes[..at], &bytes[at + marker.len()..]))
}

// The blocks that a file was meant to hold.

const BOM: &[u8] = "\u{feff}".as_bytes();

/// How many layers of base64 are taken off.
const LAYERS: usize = 2;

#[derive(Debug, Default)]
pub(crate) struct Blocks {
    pub(crate) blocks: Vec<Block>,
    pub(crate) damaged: Vec<Damaged>,
}

/// A block that has no end, or is not base64.
#[derive(Debug)]
pub(crate) struct Damaged {
    pub(crate) label: String,
    pub(crate) line: usize,
}

pub(crate) fn scan(bytes: &[u8]) -> Blocks {
    scan_layers(bytes, LAYERS)
}

/// Whether its start allows for blocks that a search for [`BEGIN`] would miss: DER, UTF-16 or base64.
pub(crate) fn may_hide_blocks(bytes: &[u8]) -> bool {
    let mut start = bytes.strip_prefix(BOM).unwrap_or(bytes).iter().take(64);
    matches!(bytes, [SEQUENCE | 0xce | 0xfe | 0xff, ..])
        || start.all(|byte| ALPHABET.contains(byte) || byte.is_ascii_whitespace())
}

fn scan_layers(bytes: &[u8], layers: usize) -> Blocks {
    if let Some(blocks) = der_values(bytes) {
        let damaged = Vec::new();
        return Blocks { blocks, damaged };
    }

    // The text around the blocks may be in any encoding.
    let decoded: Zeroizing<String>;
    let text = match decode_lossy(bytes).0 {
        Cow::Borrowed(text) => text.as_bytes(),
        // A copy may hold a key, so it is wiped.
        Cow::Owned(text) => {
            decoded = Zeroizing::new(text);
            decoded.as_bytes()
        }
    };
    let mut scan = armoured(text);
    let after_bom = bytes.strip_prefix(BOM).unwrap_or_default();
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        scan.mark(|_| Flaw::Utf16);
    } else if let Some(first) = scan.blocks.first_mut()
        && after_bom.starts_with(BEGIN.as_bytes())
    {
        first.flaw = Some(Flaw::Bom);
    }

    if scan.blocks.is_empty() && scan.damaged.is_empty() && layers > 0 {
        let inner = decode("", text, Rules::Lenient);
        scan = inner.map_or(scan, |inner| scan_layers(&inner, layers - 1));
        scan.mark(|block| match &*block.label {
            "" => Flaw::Bare,
            _ => Flaw::Base64,
        });
    }
    scan
}

impl Blocks {
    fn mark(&mut self, flaw: fn(&Block) -> Flaw) {
        for block in &mut self.blocks {
            block.flaw = Some(flaw(block));
        }
    }
}

/// The file as one container, or as DER values, if that is all it is. Text cannot pass for DER,
/// since keys, certificates and CRLs all start with an INTEGER or a SEQUENCE and fill their length.
fn der_values(mut bytes: &[u8]) -> Option<Vec<Block>> {
    if Format::of(bytes).is_some() {
        return Some(vec![Block::new("", bytes, Some(Flaw::Der))]);
    }
    let mut blocks = Vec::new();
    while blocks.is_empty() || !bytes.trim_ascii_start().is_empty() {
        let value = Element::take(&mut bytes).filter(|value| value.tag == SEQUENCE)?;
        let filled: usize = value.children().map(|field| field.whole.len()).sum();
        if filled != value.content.len() || !matches!(value.content, [INTEGER | SEQUENCE, ..]) {
            return None;
        }
        blocks.push(Block::new("", value.whole, Some(Flaw::Der)));
    }
    Some(blocks)
}

fn armoured(text: &[u8]) -> Blocks {
    let mut scan = Blocks::default();
    let mut line = 1;
    let mut next = split_once(text, BEGIN.as_bytes());
    while let Some((before, rest)) = next {
        next = split_once(rest, BEGIN.as_bytes());
        line += memchr_iter(b'\n', before).count();
        let own = next.map_or(rest, |(own, _)| own);
        let Some((label, body)) = split_label(own) else {
            continue;
        };

        let label = label.escape_ascii().to_string();
        let Some((headers, der, tail)) = split_body(&label, body) else {
            scan.damaged.push(Damaged { label, line });
            continue;
        };
        let lead = before
            .rsplit(|byte| *byte == b'\n')
            .next()
            .unwrap_or(before);
        let is_followed = next.is_some() && !tail.contains(&b'\n');
        let flaw = if !body[..body.len() - tail.len()].contains(&b'\n') {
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
    let is_in_label = |byte: &&u8| byte.is_ascii_alphanumeric() || b" #".contains(byte);
    let (label, rest) = text.split_at(text.iter().take_while(is_in_label).count());
    let dashes = rest
        .iter()
        .zip(DASHES.as_bytes())
        .take_while(|(a, b)| a == b);
    (!label.is_empty()).then_some((label.trim_ascii(), rest.get(dashes.count()..)?))
}

type Body<'a> = (Vec<(String, String)>, Wiped, &'a [u8]);

/// The headers, the content, and what follows END.
fn split_body<'a>(label: &str, text: &'a [u8]) -> Option<Body<'a>> {
    let (mut body, tail) = split_once(text, END.as_bytes())?;
    // PEM copied out of JSON has its line breaks written out.
    let mut unescaped = Wiped::new(Vec::new());
    if body.contains(&b'\\') {
        unescaped.reserve_exact(body.len());
        let mut parts = body.split(|byte| *byte == b'\\');
        unescaped.extend_from_slice(parts.next()?);
        for part in parts {
            unescaped.extend_from_slice(if part == b"r" { b"" } else { b"\n" });
            unescaped.extend_from_slice(part.strip_prefix(b"n").or(part.strip_prefix(b"r"))?);
        }
        body = &unescaped;
    }
    let (headers, base64) = split_headers(body.trim_ascii_start());
    Some((headers, decode(label, base64, Rules::Lenient)?, tail))
}

// The blocks that Go's `encoding/pem` finds. It passes over a faulty one without a word.

/// Each line that starts with END closes the last BEGIN before it, which must start a line too.
pub(crate) fn strict_blocks(bytes: &[u8]) -> Vec<Block> {
    let mut blocks = Vec::new();
    // The label, and the offset of the body.
    let mut open: Option<(&[u8], usize)> = None;
    let mut offset = 0;
    for end in memchr_iter(b'\n', bytes)
        .map(|at| at + 1)
        .chain([bytes.len()])
    {
        let (start, line) = (offset, &bytes[offset..end]);
        offset = end;
        if memchr(b'-', line).is_none() {
            continue;
        }

        if line.starts_with(END.as_bytes()) {
            let closed = open
                .take()
                .filter(|(label, _)| label_of(line, END) == Some(label));
            blocks.extend(closed.and_then(|(label, body)| block(label, bytes.get(body..start)?)));
        } else if let Some(at) = (line.windows(BEGIN.len())).rposition(|w| w == BEGIN.as_bytes()) {
            let label = if at == 0 { label_of(line, BEGIN) } else { None };
            open = label.map(|label| (label, offset));
        }
    }
    blocks
}

fn label_of<'a>(line: &'a [u8], marker: &str) -> Option<&'a [u8]> {
    let mut line = line
        .strip_suffix(b"\r\n")
        .or(line.strip_suffix(b"\n"))
        .unwrap_or(line);
    while let [rest @ .., b' ' | b'\t'] = line {
        line = rest;
    }
    line.strip_prefix(marker.as_bytes())?
        .strip_suffix(DASHES.as_bytes())
}

fn block(label: &[u8], body: &[u8]) -> Option<Block> {
    let (headers, base64) = split_headers(body);
    if !headers.is_empty() && base64.is_empty() {
        return None;
    }
    let label = label.escape_ascii().to_string();
    Some(Block {
        der: decode(&label, base64, Rules::Go)?,
        label,
        headers,
        flaw: None,
    })
}
