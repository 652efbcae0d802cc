//! PEM, read twice over: as people save it, and as Go finds it.

mod lenient;
mod strict;

use std::fmt;
use std::iter::successors;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

pub(crate) use self::lenient::{Flaw, scan};
pub(crate) use self::strict::strict_blocks;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

/// One PEM block, or one DER value of a file that is not PEM.
pub(crate) struct Block {
    /// Empty for DER.
    pub(crate) label: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) der: Zeroizing<Vec<u8>>,
    /// What in the way it was saved may hide it from Go.
    pub(crate) flaw: Option<Flaw>,
}

impl Block {
    pub(crate) fn may_be_certificate(&self) -> bool {
        self.label.is_empty() || is_certificate(&self.label)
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

/// How many blocks a file in ASCII starts.
pub(crate) fn count_begins(bytes: &[u8]) -> usize {
    let tails = successors(Some(bytes), |rest| {
        Some(split_once(rest, BEGIN.as_bytes())?.1)
    });
    tails.skip(1).count()
}

/// The undamaged blocks of a file, however it was saved.
pub(crate) fn lenient_blocks(bytes: &[u8]) -> Vec<Block> {
    scan(bytes).blocks
}

/// One block, in lines of 64 that end in LF. It leaves no copy of `der` in freed memory.
pub(crate) fn encode(label: &str, der: &[u8]) -> String {
    let mut text = String::with_capacity(der.len().div_ceil(48) * 65 + 2 * label.len() + 32);
    text.extend([BEGIN, label, DASHES, "\n"]);
    for line in der.chunks(48) {
        STANDARD.encode_string(line, &mut text);
        text.push('\n');
    }
    text.extend([END, label, DASHES, "\n"]);
    text
}

/// Decodes base64 after dropping the bytes that `skip` picks. Both copies are wiped when dropped.
fn decode(engine: &impl Engine, text: &[u8], skip: fn(u8) -> bool) -> Option<Zeroizing<Vec<u8>>> {
    let mut packed = Zeroizing::new(Vec::with_capacity(text.len()));
    text.split(|byte| skip(*byte))
        .for_each(|run| packed.extend_from_slice(run));
    let mut bytes = Zeroizing::new(Vec::new());
    engine.decode_vec(&*packed, &mut bytes).ok()?;
    Some(bytes)
}

/// Takes the `Name: value` lines off the start of a block's body.
fn split_headers(mut body: &[u8]) -> (Vec<(String, String)>, &[u8]) {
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

fn split_once<'a>(bytes: &'a [u8], marker: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let starts = bytes
        .iter()
        .enumerate()
        .filter(|(_, byte)| Some(*byte) == marker.first());
    starts
        .map(|(at, _)| bytes.split_at(at))
        .find_map(|(before, rest)| Some((before, rest.strip_prefix(marker)?)))
}
