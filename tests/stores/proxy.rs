//! An HTTP proxy on loopback that records requests, and loses one on demand.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    Request,
    Answer,
}

struct Trap {
    writes_to_pass: usize,
    loss: Loss,
    meanwhile: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
struct Shared {
    requests: Vec<String>,
    trap: Option<Trap>,
}

pub(crate) struct Proxy {
    pub(crate) port: u16,
    shared: Arc<Mutex<Shared>>,
}

impl Proxy {
    pub(crate) fn to(upstream: u16) -> Self {
        let shared = Arc::new(Mutex::new(Shared::default()));
        let theirs = Arc::clone(&shared);
        let port = serve(move |head, body| relay(&theirs, upstream, head, body));
        Self { port, shared }
    }

    /// The head of each request since the last call, in lower case.
    pub(crate) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().unwrap().requests)
    }

    /// Loses one write or its answer, and calls `meanwhile` before the client learns of that.
    pub(crate) fn lose(&self, loss: Loss, write: usize, meanwhile: impl FnOnce() + Send + 'static) {
        self.shared.lock().unwrap().trap = Some(Trap {
            writes_to_pass: write,
            loss,
            meanwhile: Box::new(meanwhile),
        });
    }

    /// Whether that write has come. If not, it will no longer be lost.
    pub(crate) fn has_lost(&self) -> bool {
        self.shared.lock().unwrap().trap.take().is_none()
    }
}

fn relay(shared: &Mutex<Shared>, upstream: u16, head: &str, body: &[u8]) -> io::Result<Vec<u8>> {
    let mut shared = shared.lock().unwrap();
    shared.requests.push(head.to_lowercase());
    let trap = shared.trap.take_if(|trap| {
        if head.starts_with("GET ") || head.contains("/write-test ") {
            return false;
        }
        let has_come = trap.writes_to_pass == 0;
        trap.writes_to_pass = trap.writes_to_pass.saturating_sub(1);
        has_come
    });
    drop(shared);

    let Some(trap) = trap else {
        return forward(upstream, head, body);
    };
    if trap.loss == Loss::Answer {
        forward(upstream, head, body)?;
    }
    (trap.meanwhile)();
    Ok(Vec::new())
}

pub(crate) fn forward(upstream: u16, head: &str, body: &[u8]) -> io::Result<Vec<u8>> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream))?;
    let mut answer = Vec::new();
    // A server may refuse a request before it has all of it, and then reset the connection.
    let _ = server.write_all(&[head.as_bytes(), b"connection: close\r\n\r\n", body].concat());
    let _ = server.read_to_end(&mut answer);
    Ok(answer)
}

/// Serves one request on each connection, until the process ends. Returns the port.
pub(crate) fn serve(
    answer: impl Fn(&str, &[u8]) -> io::Result<Vec<u8>> + Send + Sync + 'static,
) -> u16 {
    listen(move |mut client| {
        let (head, body) = read_request(&mut client)?;
        client.write_all(&answer(&head, &body)?)
    })
}

/// Gives each connection to `talk` in a thread of its own. Returns the port.
pub(crate) fn listen(talk: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (port, talk) = (listener.local_addr().unwrap().port(), Arc::new(talk));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let talk = Arc::clone(&talk);
            thread::spawn(move || talk(client));
        }
    });
    port
}

pub(crate) fn response(status: &str, body: &str) -> io::Result<Vec<u8>> {
    let length = body.len();
    Ok(
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
            .into(),
    )
}

pub(crate) fn read_request(client: impl Read) -> io::Result<(String, Vec<u8>)> {
    let (mut reader, mut head, mut length) = (BufReader::new(client), String::new(), 0);
    loop {
        let mut line = String::new();
        if reader.read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if line == "\r\n" {
            let mut body = vec![0; length];
            return reader.read_exact(&mut body).map(|()| (head, body));
        } else if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse().unwrap();
        }
        head += &line;
    }
}
