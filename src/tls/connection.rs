//! A TCP connection under one deadline, however slowly the other side sends.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rustls::StreamOwned;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::ProbeFailure;
use super::observation::ClusterMember;
use super::probe::{Probe, Recorder};
use crate::value::{EtcdVersion, Url};
use crate::x509::Role;

/// How many requests [`side_by_side`] has under way.
const AT_ONCE: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    allowed: Duration,
}

impl Deadline {
    pub(super) fn after(allowed: Duration) -> Self {
        Self {
            start: Instant::now(),
            allowed,
        }
    }

    /// Never zero, which sockets do not take as a timeout.
    fn left(self) -> io::Result<Duration> {
        let left = self.allowed.checked_sub(self.start.elapsed());
        left.filter(|left| !left.is_zero())
            .ok_or(ErrorKind::TimedOut.into())
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    address: SocketAddr,
    deadline: Deadline,
}

impl Connection {
    /// Connects to the first of the host's addresses that answers.
    pub(super) fn open(url: &Url, deadline: Deadline) -> Result<Self, ProbeFailure> {
        let addresses = resolve(url, deadline)?;
        let mut first_failure = None;
        for (tried, &address) in addresses.iter().enumerate() {
            // A silent address must leave time for those after it.
            let untried = u32::try_from(addresses.len() - tried).unwrap_or(u32::MAX);
            match Self::dial(address, deadline, untried) {
                Ok(connection) => return Ok(connection),
                Err(error) => first_failure = first_failure.or(Some(failure(&error))),
            }
        }
        Err(first_failure.unwrap_or(ProbeFailure::Unresolved))
    }

    /// A second connection to the same address, under the same deadline.
    pub(super) fn redial(&self) -> io::Result<Self> {
        Self::dial(self.address, self.deadline, 1)
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn source(&self) -> Option<IpAddr> {
        Some(self.stream.local_addr().ok()?.ip())
    }

    fn dial(address: SocketAddr, deadline: Deadline, shares: u32) -> io::Result<Self> {
        let timeout = (deadline.left()? / shares).max(Duration::from_millis(1));
        let stream = TcpStream::connect_timeout(&address, timeout)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            address,
            deadline,
        })
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.deadline.left()?))?;
        self.stream.read(buffer).map_err(timed_out)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.deadline.left()?))?;
        self.stream.write(bytes).map_err(timed_out)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// Unix reports a socket's timeout as `WouldBlock`, which rustls takes to mean "try again".
fn timed_out(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
        _ => error,
    }
}

fn failure(error: &io::Error) -> ProbeFailure {
    match error.kind() {
        ErrorKind::ConnectionRefused => ProbeFailure::Refused,
        ErrorKind::TimedOut => ProbeFailure::Timeout,
        _ => ProbeFailure::Unreachable {
            reason: error.to_string(),
        },
    }
}

fn resolve(url: &Url, deadline: Deadline) -> Result<Vec<SocketAddr>, ProbeFailure> {
    if let Some(ip) = url.host().ip() {
        return Ok(vec![(ip, url.port()).into()]);
    }

    // The system's resolver has no timeout, so it gets a thread that can be left behind.
    let target = (url.host().to_string(), url.port());
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || sender.send(target.to_socket_addrs().ok()))
        .map_err(|error| failure(&error))?;
    match receiver.recv_timeout(deadline.left().unwrap_or_default()) {
        Ok(Some(addresses)) => Ok(addresses.collect()),
        Ok(None) | Err(RecvTimeoutError::Disconnected) => Err(ProbeFailure::Unresolved),
        Err(RecvTimeoutError::Timeout) => Err(ProbeFailure::Timeout),
    }
}

/// Does work that mostly waits for the network, many at a time. The results are in order.
pub(crate) fn side_by_side<T: Sync, Seen: Send>(
    targets: &[T],
    dial: impl Fn(&T) -> Seen + Sync,
) -> Vec<Seen> {
    if targets.len() < 2 {
        return targets.iter().map(dial).collect();
    }
    // The shared pool has a thread for each core, which is too few to wait on.
    match rayon::ThreadPoolBuilder::new()
        .num_threads(targets.len().min(AT_ONCE))
        .build()
    {
        Ok(pool) => pool.install(|| targets.par_iter().with_max_len(1).map(&dial).collect()),
        Err(_) => targets.iter().map(dial).collect(),
    }
}

// Asks a member who else is in its cluster, and whether it is healthy.

/// Room for thousands of members.
const ANSWER_BYTES: u64 = 1 << 20;

pub(crate) struct Membership {
    /// The id of the member that answered, in hex. Only a client port tells it.
    pub(crate) own_id: Option<String>,
    pub(crate) members: Vec<ClusterMember>,
    /// The id in hex and the client URLs of each of them.
    pub(crate) details: Vec<(String, Vec<Url>)>,
}

/// What the JSON gateway on a client port answers.
#[derive(Deserialize)]
struct MemberList {
    header: Header,
    members: Vec<ListedMember>,
}

#[derive(Deserialize)]
struct Header {
    member_id: Id,
}

#[derive(Deserialize)]
struct ListedMember {
    #[serde(alias = "ID")]
    id: Id,
    #[serde(default)]
    name: String,
    #[serde(default, rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(default, rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    is_learner: bool,
}

impl ListedMember {
    /// A member that was added and has never started has no name yet.
    fn into_listed(mut self) -> ClusterMember {
        if self.name.is_empty() {
            self.name = self.id.to_hex();
        }
        let urls = self.peer_urls.iter().flat_map(|url| url.parse());
        ClusterMember {
            is_learner: self.is_learner,
            ..ClusterMember::new(&self.name, urls)
        }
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
        let details = |member: &ListedMember| {
            let urls = member.client_urls.iter().flat_map(|url| url.parse());
            (member.id.to_hex(), urls.collect())
        };
        Some(Membership {
            own_id,
            details: members.iter().map(details).collect(),
            members: members.into_iter().map(ListedMember::into_listed).collect(),
        })
    }

    pub(crate) fn version(&self, url: &Url) -> Option<EtcdVersion> {
        let answer: serde_json::Value = self.ask(url, "GET /version", "")?;
        answer["etcdserver"].as_str()?.parse().ok()
    }

    /// Whether the member at this client URL has a leader, and can serve a read that the cluster agrees on.
    pub(crate) fn is_healthy(&self, url: &Url) -> bool {
        match self.ask::<serde_json::Value>(url, "GET /health", "") {
            Some(answer) => answer["health"] == "true",
            None => self.is_healthy_over_grpc(url),
        }
    }

    /// Whether the API server at `url` is ready. One that lets no stranger ask is at least up.
    pub(crate) fn is_ready(&self, url: &Url) -> bool {
        let is_ready = |status: &str, _: &mut dyn BufRead| {
            ["200", "401", "403"].contains(&status).then_some(())
        };
        self.without_identity()
            .request(url, "GET /readyz", "", is_ready)
            .is_some()
    }

    /// The JSON of a successful answer. It stops reading at the end of the JSON, since a peer port
    /// may keep the connection open for seconds.
    fn ask<T: DeserializeOwned>(&self, url: &Url, request: &str, body: &str) -> Option<T> {
        self.request(url, request, body, |status, answer| {
            (status == "200")
                .then(|| T::deserialize(&mut serde_json::Deserializer::from_reader(answer)).ok())?
        })
    }

    /// `read` gets the answer's status and its body. HTTP/1.0 keeps the server from sending that in chunks.
    fn request<T>(
        &self,
        url: &Url,
        request: &str,
        body: &str,
        read: impl FnOnce(&str, &mut dyn BufRead) -> Option<T>,
    ) -> Option<T> {
        let (host, length) = (url.authority(), body.len());
        let request =
            format!("{request} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {length}\r\n\r\n{body}");
        let answer = self.send(url, None, request.as_bytes()).ok()?;
        let mut answer = BufReader::new(answer.take(ANSWER_BYTES));
        let mut head = answer.by_ref().lines().map_while(Result::ok);
        let first = head.next()?;
        head.find(String::is_empty)?;
        read(first.split(' ').nth(1)?, &mut answer)
    }

    /// Connects as the URL's scheme says, and sends `request`.
    pub(super) fn send(
        &self,
        url: &Url,
        alpn: Option<&[u8]>,
        request: &[u8],
    ) -> io::Result<Box<dyn Duplex>> {
        let tcp = Connection::open(url, Deadline::after(self.timeout)).map_err(io::Error::other)?;
        let mut stream: Box<dyn Duplex> = if url.is_tls() {
            let tls = Recorder::new(self.identity.clone()).start(url, &tcp, alpn)?;
            Box::new(StreamOwned::new(tls, tcp))
        } else {
            Box::new(tcp)
        };
        stream.write_all(request)?;
        Ok(stream)
    }
}

/// A connection with or without TLS.
pub(super) trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}
