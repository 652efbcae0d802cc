//! A rustls server and client on loopback, each checking the other's certificate.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use etcd_pki::{Certificate, KeyAlgorithm, Keyset, Request, rustls_0_23};
use rustls::{ClientConnection, ServerConnection, StreamOwned};
use time::OffsetDateTime;

fn main() -> Result<(), Box<dyn Error>> {
    let now = OffsetDateTime::now_utc();
    let ca = Keyset::generate("etcd-clients-ca", KeyAlgorithm::EcdsaP256, now)?;
    let server = ca.issue(&Request::server("a").host("localhost".parse()?), now)?;
    let client = ca.issue(&Request::client("backup"), now)?;
    let server_config = rustls_0_23::server_config(&server, &ca.trust_bundle())?;
    let client_config = rustls_0_23::client_config(&client, &ca.trust_bundle())?;

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let socket = TcpStream::connect(listener.local_addr()?)?;
    let connection = ServerConnection::new(Arc::new(server_config))?;
    let greeter = std::thread::spawn(move || greet(connection, listener.accept()?.0));

    let connection = ClientConnection::new(Arc::new(client_config), "localhost".try_into()?)?;
    let mut greeting = String::new();
    StreamOwned::new(connection, socket).read_to_string(&mut greeting)?;
    println!("{greeting}");
    Ok(greeter.join().map_err(|_| "the server panicked")??)
}

fn greet(mut connection: ServerConnection, mut socket: TcpStream) -> io::Result<()> {
    connection.complete_io(&mut socket)?;
    let shown = connection.peer_certificates().and_then(<[_]>::first);
    let caller = Certificate::from_der(shown.ok_or(io::ErrorKind::PermissionDenied)?);
    let caller = caller.map_err(io::Error::other)?;

    let mut stream = StreamOwned::new(connection, socket);
    write!(stream, "hello, {}", caller.subject())?;
    stream.conn.send_close_notify();
    stream.flush()
}
