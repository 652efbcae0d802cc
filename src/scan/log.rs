//! A log of etcd or of a client, read as a stream.
//!
//! A line is searched and not parsed, so it may be JSON or text, and stand behind any prefix.

use std::io::{self, BufRead, BufReader, Read};
use std::net::IpAddr;

use memchr::memmem::Finder;
use time::{Duration, OffsetDateTime};

use super::entry::extension;
use super::settings::Side;
use crate::report::{About, Symptom};
use crate::text::{decode_lossy, hide_secrets};
use crate::value::{EtcdVersion, Host, PROBE_SERVER_NAME, Url, parse_time};

/// How much of a file is looked at to tell whether it is a log, and how much of one line is read.
pub(crate) const HEAD_BYTES: u64 = 64 << 10;

/// How many different events are kept. Past that, the one that has been quiet longest gives way.
const EVENTS: usize = 256;

/// What stands before the version in the first line that etcd writes, in JSON and in text.
const STARTS: [&str; 2] = ["starting an etcd server", "etcd Version: "];

#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) file: String,
    /// Those since the last start of etcd, in the order of their last lines.
    pub(crate) events: Vec<Event>,
    /// Whether someone has cut it out to show a fault. It then has no start, and few lines.
    pub(crate) is_excerpt: bool,
    pub(crate) version: Option<EtcdVersion>,
}

/// The lines that tell of one symptom with one other party.
#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) symptom: &'static Symptom,
    /// Whether the program that wrote it was called, as opposed to calling.
    pub(crate) is_incoming: bool,
    pub(crate) port: Option<Side>,
    /// The caller, or the server that was dialled.
    pub(crate) other: Option<Host>,
    /// The hosts in the caller's certificate, where the line lists them.
    pub(crate) shown_hosts: Vec<Host>,
    pub(crate) count: usize,
    /// Of the last of the lines.
    pub(crate) line: usize,
    pub(crate) time: Option<OffsetDateTime>,
    pub(crate) quote: String,
    /// Whether its time has no zone, and was taken for UTC.
    is_local_time: bool,
}

impl Log {
    /// Whether a file that starts with `head` is a log, or a line that was pasted from one.
    pub(crate) fn is_one(file_name: &str, head: &[u8]) -> bool {
        let is_settings =
            ["yaml", "yml", "sh", "service", "conf", "env"].contains(&&*extension(file_name));
        if is_settings || head.starts_with(b"-----BEGIN ") || head.starts_with(b"#!") {
            return false;
        }
        let (text, _) = decode_lossy(&head[..head.len().min(HEAD_BYTES as usize)]);
        let mut lines = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let is_entry = |line: &str| {
            line.contains("\"level\":") || time_in(line.get(..48).unwrap_or(line)).is_some()
        };
        let is_other = text.contains("\n-----BEGIN ")
            || text.contains("[Service]")
            || text.contains("apiVersion:")
            || text.contains("\"apiVersion\"");
        extension(file_name) == "log"
            || (!is_other
                && (lines.clone().next().is_some_and(is_entry)
                    || lines.any(|line| line.len() < 4096 && Symptom::find(line).is_some())))
    }

    /// `modified` is when the file was last written, which tells the zone of times that lack one.
    pub(crate) fn read(
        file: &str,
        source: impl Read,
        modified: Option<OffsetDateTime>,
    ) -> io::Result<Self> {
        let source = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(source);
        let (mut source, mut bytes) = (
            BufReader::with_capacity(HEAD_BYTES as usize, source),
            Vec::new(),
        );
        let mut log = Self {
            file: file.to_owned(),
            events: Vec::new(),
            is_excerpt: true,
            version: None,
        };
        let (starts, mut number, mut last) = (STARTS.map(Finder::new), 0, Vec::new());
        while source
            .by_ref()
            .take(HEAD_BYTES)
            .read_until(b'\n', &mut bytes)?
            > 0
        {
            if bytes.len() as u64 == HEAD_BYTES && !bytes.ends_with(b"\n") {
                source.skip_until(b'\n')?;
            }
            number += 1;
            let line = || String::from_utf8_lossy(&bytes).replace('\\', "");
            if starts.iter().any(|start| start.find(&bytes).is_some()) {
                let line = line();
                let version = after(&line, &["etcd-version\":\"", STARTS[1]]);
                (log.version, log.is_excerpt) = (
                    version.and_then(|text| first_word(text).parse().ok()),
                    false,
                );
                log.events.clear();
            } else if Symptom::may_be_in(&bytes)
                && !bytes.starts_with(b"#")
                && let Some(event) = Event::read(&line(), number)
            {
                log.add(event);
            }
            std::mem::swap(&mut last, &mut bytes);
            bytes.clear();
        }
        log.is_excerpt &= number <= 200;

        let last = time_in(&String::from_utf8_lossy(&last));
        let lag = modified
            .zip(last)
            .map(|(modified, (last, _))| (modified - last).whole_seconds());
        if let Some(lag) = lag.filter(|lag| lag.abs() <= 14 * 3600) {
            // Zones differ by quarters of an hour.
            let offset = Duration::minutes((lag + 450).div_euclid(900) * 15);
            for event in log.events.iter_mut().filter(|event| event.is_local_time) {
                event.time = event.time.and_then(|time| time.checked_add(offset));
            }
        }
        let is_network = |event: &Event| event.symptom.about == About::Network;
        if !log.events.iter().all(is_network) {
            log.events.retain(|event| !is_network(event));
        }
        Ok(log)
    }

    fn add(&mut self, mut event: Event) {
        let is_same = |known: &Event| {
            std::ptr::eq(known.symptom, event.symptom)
                && (
                    known.is_incoming,
                    known.port,
                    &known.other,
                    &known.shown_hosts,
                ) == (
                    event.is_incoming,
                    event.port,
                    &event.other,
                    &event.shown_hosts,
                )
        };
        if let Some(position) = self.events.iter().rposition(is_same) {
            event.count += self.events.remove(position).count;
        } else if self.events.len() == EVENTS {
            self.events.remove(0);
        }
        self.events.push(event);
    }
}

impl Event {
    /// `line` has lost its backslashes, so that quotes read alike however often they were escaped.
    fn read(line: &str, number: usize) -> Option<Self> {
        let line = &*hide_secrets(line);
        let (symptom, start) = Symptom::find(line).filter(|_| !line.contains(PROBE_SERVER_NAME))?;
        let caller = after(
            line,
            &[
                "remote-addr\":\"",
                "rejected connection from \"",
                "TLS handshake error from ",
            ],
        );
        let is_incoming = caller.is_some() || line.contains("rejected connection");
        let dialled = || {
            let marks = [
                "Addr: \"",
                "Addr\": \"",
                "failed to connect to {",
                "https://",
                "http://",
                "dial tcp ",
            ];
            marks
                .iter()
                .find_map(|mark| host_at(after(line, &[mark])?.trim_start_matches("https://")))
        };
        let lacking = after(
            &line[start..],
            &[
                ", not ",
                "cannot validate certificate for ",
                "wanted to match ",
            ],
        );
        let lacking = lacking.and_then(|rest| first_word(rest).parse().ok());

        let lists = [
            ["ip-addresses\":[", "IPAddresses ["],
            ["dns-names\":[", ", DNSNames ["],
        ];
        let lists = Vec::from_iter(lists.iter().filter_map(|marks| after(line, marks)));
        let is_of_address = symptom.codes[0] == crate::report::Code::PeerRejected;
        let listed = after(line, &["any of DNSNames [", "is valid for "])
            .filter(|_| is_of_address && lists.is_empty());
        let items = lists.iter().chain(&listed).flat_map(|rest| {
            let list = rest.split(']').next().unwrap_or(rest);
            list.split(", not ")
                .next()
                .unwrap_or(list)
                .split([',', ' ', '"'])
                .take(256)
        });

        let is_peer = [
            "peer endpoint",
            "rafthttp",
            "remote-peer-id",
            "remote-member-id",
        ]
        .iter()
        .any(|mark| line.contains(mark));
        // The quote takes in what leads up to the symptom, such as the name of a file.
        let from = line[..start].rfind(['"', '(', '|']).map_or(0, |at| at + 1);
        let quote = line[if start - from > 100 { start } else { from }..].trim_start();
        let ends = ["\",", "\"}", "\". ", "\")", "\n"]
            .iter()
            .filter_map(|end| quote.find(end));
        let (time, is_local_time) = time_in(line).unzip();
        Some(Self {
            symptom,
            is_incoming,
            port: if is_peer || is_of_address {
                Some(Side::Peer)
            } else {
                line.contains("client endpoint").then_some(Side::Client)
            },
            other: if is_incoming {
                caller.and_then(host_at)
            } else {
                lacking.or_else(dialled)
            },
            shown_hosts: items.filter_map(|item| item.parse().ok()).collect(),
            count: 1,
            line: number,
            time,
            quote: format!(
                "{:.240}",
                quote[..ends.min().unwrap_or(quote.len())].trim_end()
            ),
            is_local_time: is_local_time == Some(true),
        })
    }

    pub(crate) fn other_address(&self) -> Option<IpAddr> {
        self.other.as_ref()?.ip()
    }
}

/// What follows the first of `marks` that `text` has.
fn after<'a>(text: &'a str, marks: &[&str]) -> Option<&'a str> {
    marks.iter().find_map(|mark| Some(text.split_once(mark)?.1))
}

fn first_word(text: &str) -> &str {
    let is_end = |c: char| c.is_whitespace() || "\",/)}".contains(c);
    text.split(is_end)
        .next()
        .unwrap_or(text)
        .trim_end_matches([':', '.'])
}

/// The host of the `HOST:PORT` that `text` starts with.
fn host_at(text: &str) -> Option<Host> {
    Some(first_word(text).parse::<Url>().ok()?.host().clone())
}

/// The first date and time in a line, and whether it lacks a zone.
fn time_in(line: &str) -> Option<(OffsetDateTime, bool)> {
    // One in an error's own text is that of a certificate.
    let line = line.split("x509: ").next().unwrap_or(line);
    line.match_indices("20").find_map(|(at, _)| {
        let (date, clock) = (line.get(at..at + 10)?, line.get(at + 11..at + 19)?);
        if clock.as_bytes()[2] != b':' {
            return None;
        }
        let rest = &line[at + 19..];
        let (fraction, zone) = rest.split_at(
            rest.find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(rest.len()),
        );
        let digits = String::from_iter(zone.chars().take(6).skip(1).filter(char::is_ascii_digit));
        let offset = match zone.chars().next() {
            Some(sign @ ('+' | '-')) if digits.len() == 4 => {
                Some(format!("{sign}{}:{}", &digits[..2], &digits[2..]))
            }
            Some('Z') => Some("Z".to_owned()),
            _ => None,
        };
        let text = format!(
            "{}T{clock}{fraction}{}",
            date.replace('/', "-"),
            offset.as_deref().unwrap_or("Z")
        );
        Some((parse_time(&text).ok()?, offset.is_none()))
    })
}
