//! Asks a member who else is in its cluster, and whether it is healthy.

use std::io::{BufRead, BufReader, Read, Write};

use rustls::Stream;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::connection::{Connection, Deadline};
use super::handshake::Recorder;
use super::observation::ClusterMember;
use super::probe::Probe;
use crate::value::Url;
use crate::x509::Role;

/// Room for thousands of members.
const ANSWER_BYTES: u64 = 1 << 20;

pub(crate) struct Membership {
    /// The id of the member that answered, in hex. Only a client port tells it.
    pub(crate) own_id: Option<String>,
    pub(crate) members: Vec<ClusterMember>,
}

/// What the JSON gateway on a client port answers.
#[derive(Deserialize)]
struct MemberList {
    header: Header,
    members: Vec<Member>,
}

#[derive(Deserialize)]
struct Header {
    member_id: Id,
}

#[derive(Deserialize)]
struct Member {
    #[serde(alias = "ID")]
    id: Id,
    #[serde(default)]
    name: String,
    #[serde(default, rename = "peerURLs")]
    peer_urls: Vec<String>,
}

impl Member {
    /// A member that was added and has never started has no name yet.
    fn into_listed(mut self) -> ClusterMember {
        if self.name.is_empty() {
            self.name = self.id.to_hex();
        }
        let urls = self.peer_urls.iter().flat_map(|url| url.parse());
        ClusterMember::new(&self.name, urls)
    }
}

/// A peer port writes an id as a number, and the gateway as decimal text.
#[derive(Deserialize)]
#[serde(untagged)]
enum Id {
    Number(u64),
    Text(String),
}

impl Id {
    fn to_hex(&self) -> String {
        match self {
            Self::Number(id) => format!("{id:x}"),
            Self::Text(text) => text
                .parse()
                .map_or_else(|_| text.clone(), |id| Self::Number(id).to_hex()),
        }
    }
}

impl Probe {
    /// The membership, if the member at `url` will tell it to this probe's identity.
    pub(crate) fn membership(&self, url: &Url, port: Role) -> Option<Membership> {
        let (own_id, members) = if port == Role::Peer {
            (None, self.ask(url, "GET /members", "")?)
        } else {
            let list: MemberList = self.ask(url, "POST /v3/cluster/member/list", "{}")?;
            (Some(list.header.member_id.to_hex()), list.members)
        };
        Some(Membership {
            own_id,
            members: members.into_iter().map(Member::into_listed).collect(),
        })
    }

    /// Whether the member at this client URL has a leader, and can serve a read that the cluster agrees on.
    pub(crate) fn is_healthy(&self, url: &Url) -> bool {
        let answer = self.ask(url, "GET /health", "");
        answer.is_some_and(|answer: serde_json::Value| answer["health"] == "true")
    }

    /// The JSON of a successful answer. HTTP/1.0 keeps the server from sending it in chunks.
    fn ask<T: DeserializeOwned>(&self, url: &Url, request: &str, body: &str) -> Option<T> {
        let (host, length) = (url.authority(), body.len());
        let request =
            format!("{request} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {length}\r\n\r\n{body}");
        let mut tcp = Connection::open(url, Deadline::after(self.timeout)).ok()?;
        if !url.is_tls() {
            return exchange(tcp, &request);
        }
        let mut tls = Recorder::new(self.identity.clone())
            .start(url, &tcp, None)
            .ok()?;
        exchange(Stream::new(&mut tls, &mut tcp), &request)
    }
}

/// Stops reading at the end of the JSON, since a peer port may keep the connection open for seconds.
fn exchange<T: DeserializeOwned>(mut stream: impl Read + Write, request: &str) -> Option<T> {
    stream.write_all(request.as_bytes()).ok()?;
    let mut answer = BufReader::new(stream.take(ANSWER_BYTES));
    let mut head = answer.by_ref().lines().map_while(Result::ok);
    if head.next()?.split(' ').nth(1) != Some("200") {
        return None;
    }
    head.find(String::is_empty)?;
    T::deserialize(&mut serde_json::Deserializer::from_reader(answer)).ok()
}
