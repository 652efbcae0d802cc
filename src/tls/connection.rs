//! A TCP connection under one deadline, however slowly the other side sends.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::error::ProbeFailure;
use crate::value::Url;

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
