//! Just enough of gRPC to learn whether a call gets an answer.
//!
//! With `--listen-client-http-urls`, a member's client URLs serve nothing else. A call that fails is
//! answered with headers alone, so a message in a DATA frame shows success, and no header is decoded.

use std::io::{self, Read, Write};

use super::probe::{HTTP2_GREETING, Probe};
use crate::value::Url;

// Types of frame, and their flags (RFC 9113, section 6).
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// The largest frame that a server may send before it is told otherwise.
const FRAME_BYTES: usize = 1 << 14;

impl Probe {
    pub(crate) fn serves_grpc(&self, url: &Url) -> bool {
        self.call(url, "/grpc.health.v1.Health/Check", &[])
            .unwrap_or(false)
    }

    /// Both calls need the cluster's agreement. The read also needs a user where authentication is
    /// on, and the list of alarms does not in most releases.
    pub(super) fn is_healthy_over_grpc(&self, url: &Url) -> bool {
        let calls = [
            ("/etcdserverpb.KV/Range", &b"\x0a\x06health"[..]),
            ("/etcdserverpb.Maintenance/Alarm", &[]),
        ];
        let mut answers = calls
            .iter()
            .map(|(method, message)| self.call(url, method, message));
        answers
            .find(|answer| !matches!(answer, Ok(false)))
            .is_some_and(|answer| answer.is_ok())
    }

    fn call(&self, url: &Url, method: &str, message: &[u8]) -> io::Result<bool> {
        has_message(self.send(url, Some(b"h2"), &request(url, method, message))?)
    }
}

/// `method` and `message` are shorter than 127 bytes.
fn request(url: &Url, method: &str, message: &[u8]) -> Vec<u8> {
    let fields = [
        (":method", "POST"),
        (":scheme", if url.is_tls() { "https" } else { "http" }),
        (":path", method),
        (":authority", "etcd"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ];
    // Each is a literal with a new name, and is not indexed (RFC 7541, section 6.2.2).
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let headers = fields.map(|(name, value)| [vec![0], text(name), text(value)].concat());
    let data = [&[0, 0, 0, 0, message.len() as u8], message].concat();
    [
        HTTP2_GREETING,
        &frame(HEADERS, END_HEADERS, 1, &headers.concat()),
        &frame(DATA, END_STREAM, 1, &data),
    ]
    .concat()
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

/// Whether the answer holds a message.
fn has_message(mut stream: impl Read + Write) -> io::Result<bool> {
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head)?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        if length > FRAME_BYTES {
            return Ok(false);
        }
        let mut payload = vec![0; length];
        stream.read_exact(&mut payload)?;
        match (head[3], head[4] & END_STREAM != 0) {
            // A message starts with a zero, and a page such as "404 page not found" does not.
            (DATA, _) => return Ok(payload.len() >= 5 && payload[0] == 0),
            (HEADERS, true) | (RST_STREAM | GOAWAY, _) => return Ok(false),
            (SETTINGS, false) => stream.write_all(&frame(SETTINGS, ACK, 0, &[]))?,
            _ => {}
        }
    }
}
