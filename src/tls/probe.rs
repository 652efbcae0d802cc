//! One handshake with a running member.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error,
    SignatureScheme, Stream,
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use time::OffsetDateTime;

use super::connection::{Connection, Deadline};
use super::error::{ProbeFailure, TlsError};
use super::observation::{Observation, Refused, Served};
use super::rustls_0_23::{builder, certified_key, provider};
use crate::value::{PROBE_SERVER_NAME, Url};
use crate::x509::{Certificate, DistinguishedName, Identity};

/// The client preface and an empty SETTINGS frame (RFC 9113, section 3.4).
pub(super) const HTTP2_GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// Asks a running member, on its client port or its peer port, what it serves and which CAs it
/// has loaded.
///
/// That takes no credentials, because etcd names its CAs when it asks for a certificate. The
/// member logs one `rejected connection` for each probe without an identity.
///
/// ```
/// use etcd_pki::{Probe, ProbeFailure};
///
/// # // Stands in for a member that is down: a port on loopback that has just been given up.
/// # let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let seen = Probe::new().run(&format!("https://{address}").parse()?, now);
/// for subject in seen.loaded_cas().unwrap_or_default() {
///     println!("the member trusts {subject}");
/// }
///
/// // Nothing listens there. A failure is part of the observation, and not an error.
/// assert_eq!(seen.failure(), Some(&ProbeFailure::Refused));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Probe {
    pub(super) timeout: Duration,
    pub(super) identity: Option<Arc<CertifiedKey>>,
    chain: Vec<Certificate>,
}

impl Probe {
    /// A probe with no identity that gives up after five seconds.
    pub fn new() -> Self {
        Self {
            timeout: Duration::from_secs(5),
            identity: None,
            chain: Vec::new(),
        }
    }

    /// Sets how long one [`run`](Self::run) may take in all, name lookup included.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Presents `identity`, to learn whether the member [accepts](Observation::accepted) it.
    pub fn identity(mut self, identity: &Identity) -> Result<Self, TlsError> {
        self.identity = Some(Arc::new(certified_key(identity)?));
        self.chain = identity.chain().to_vec();
        Ok(self)
    }

    pub(crate) fn without_identity(&self) -> Self {
        Self::new().timeout(self.timeout)
    }

    /// Connects to `url` and shakes hands, whatever its scheme. `now` dates the observation.
    ///
    /// The chain is recorded and not judged. Nothing is read from or written to etcd's keys.
    pub fn run(&self, url: &Url, now: OffsetDateTime) -> Observation {
        let mut connection = match Connection::open(url, Deadline::after(self.timeout)) {
            Ok(connection) => connection,
            Err(failure) => return Observation::failed(url.clone(), failure, now),
        };
        let (served, had_alert) = self.observe(url, &mut connection);
        let mut seen = Observation::new(url.clone(), now, served);
        if seen.accepted() == Some(false) {
            let refusal = Refused::of(&self.chain, &seen, had_alert, connection.source());
            seen.details.refusal = Some(refusal);
        }
        seen.details.address = Some(connection.address());
        seen
    }

    /// Also says whether the server refused the identity with an alert.
    fn observe(
        &self,
        url: &Url,
        connection: &mut Connection,
    ) -> (Result<Served, ProbeFailure>, bool) {
        let recorder = Recorder::new(self.identity.clone());
        let answer = self.handshake_and_ask(url, Http::One, &recorder, connection);
        let accepted = match &answer {
            Ok(()) => true,
            Err(error) if recorder.is_complete() && is_alert(error) => false,
            Err(error) if recorder.is_complete() && is_hang_up(error) => {
                self.identity.is_some() && self.answers_http2(url, connection)
            }
            Err(error) => return (Err(diagnose(error, url, connection)), false),
        };
        let served = recorder.served(self.identity.as_ref().map(|_| accepted));
        (served, answer.is_err_and(|error| is_alert(&error)))
    }

    /// A port that serves gRPC alone hangs up on any caller that has not asked for HTTP/2. It
    /// cannot be the first choice, since etcd 3.4's peer port agrees to it and then hangs up.
    fn answers_http2(&self, url: &Url, first: &Connection) -> bool {
        let recorder = Recorder::new(self.identity.clone());
        let ask =
            |mut second: Connection| self.handshake_and_ask(url, Http::Two, &recorder, &mut second);
        first.redial().and_then(ask).is_ok()
    }

    fn handshake_and_ask(
        &self,
        url: &Url,
        http: Http,
        recorder: &Arc<Recorder>,
        tcp: &mut Connection,
    ) -> io::Result<()> {
        let (alpn, request) = match http {
            Http::One => (None, version_request(url)),
            Http::Two => (Some(&b"h2"[..]), HTTP2_GREETING.to_vec()),
        };
        let mut tls = recorder.start(url, tcp, alpn)?;
        while tls.is_handshaking() {
            tls.complete_io(tcp)?;
        }
        if self.identity.is_none() {
            return Ok(());
        }

        // A finished handshake proves nothing. In TLS 1.3 the server has yet to read our
        // certificate, and in any version etcd checks its CRL and a peer's address afterwards, and
        // then just hangs up. Only an answer shows acceptance, and any answer does.
        let mut stream = Stream::new(&mut tls, tcp);
        // The server may have hung up already, with an alert that is still to be read.
        let _ = stream.write_all(&request);
        stream.read_exact(&mut [0])
    }
}

impl Default for Probe {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone, Copy)]
enum Http {
    One,
    Two,
}

fn version_request(url: &Url) -> Vec<u8> {
    let authority = url.authority();
    format!("GET /version HTTP/1.1\r\nHost: {authority}\r\nConnection: close\r\n\r\n").into_bytes()
}

fn tls_cause(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(
        error.kind(),
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
    )
}

fn is_alert(error: &io::Error) -> bool {
    matches!(tls_cause(error), Some(Error::AlertReceived(_)))
}

fn diagnose(error: &io::Error, url: &Url, connection: &Connection) -> ProbeFailure {
    // etcd's plaintext peer port answers a TLS greeting with text, and its client port hangs up.
    let is_not_tls = matches!(tls_cause(error), Some(Error::InvalidMessage(_)));
    let reason = if error.kind() == ErrorKind::TimedOut {
        return ProbeFailure::Timeout;
    } else if (is_not_tls || is_hang_up(error)) && speaks_plain_http(url, connection) {
        return ProbeFailure::PlainHttp;
    } else if is_hang_up(error) {
        "the server hung up during the handshake".to_owned()
    } else {
        error.to_string()
    };
    ProbeFailure::Tls { reason }
}

fn speaks_plain_http(url: &Url, first: &Connection) -> bool {
    let mut status = [0; 12];
    let asked = first.redial().and_then(|mut second| {
        second.write_all(&version_request(url))?;
        second.read_exact(&mut status)
    });
    // TLS servers, Go's among them, turn a plaintext request away with a plaintext 400.
    asked.is_ok() && status.starts_with(b"HTTP/1.") && !status.ends_with(b" 400")
}

// Records what a server sends in one handshake, by acting as rustls's verifier and as its source
// of client certificates.

/// Trusts any chain, since judging it is the verifier's job and webpki would refuse some that etcd
/// takes. It does demand proof that the server holds the leaf's key.
#[derive(Debug, Default)]
pub(super) struct Recorder {
    identity: Option<Arc<CertifiedKey>>,
    chain: OnceLock<Vec<Certificate>>,
    key_proven: OnceLock<()>,
    /// Set if the server asked for a certificate.
    ca_names: OnceLock<Vec<Vec<u8>>>,
}

impl Recorder {
    pub(super) fn new(identity: Option<Arc<CertifiedKey>>) -> Arc<Self> {
        Arc::new(Self {
            identity,
            ..Self::default()
        })
    }

    /// Begins a handshake on `tcp`, which this records.
    pub(super) fn start(
        self: &Arc<Self>,
        url: &Url,
        tcp: &Connection,
        alpn: Option<&[u8]>,
    ) -> io::Result<ClientConnection> {
        let mut config = builder(ClientConfig::builder_with_provider)
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(self.clone());
        config.resumption = Resumption::disabled();
        config.alpn_protocols.extend(alpn.map(<[u8]>::to_vec));
        // Go dials names that rustls cannot send, such as `etcd.0`. etcd needs none.
        let name = ServerName::try_from(url.host().dns().unwrap_or(PROBE_SERVER_NAME).to_owned())
            .unwrap_or_else(|_| tcp.address().ip().into());
        ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)
    }

    /// Whether the server's chain and CA names have both been recorded. In both versions of TLS,
    /// rustls checks the server's signature after any request for a certificate has arrived.
    pub(super) fn is_complete(&self) -> bool {
        self.key_proven.get().is_some()
    }

    pub(super) fn served(&self, accepted: Option<bool>) -> Result<Served, ProbeFailure> {
        let read = |der: &Vec<u8>| {
            DistinguishedName::from_der(der).map_err(|_| ProbeFailure::Tls {
                reason: "the server names a CA whose subject cannot be read".to_owned(),
            })
        };
        let names = self.ca_names.get();
        Ok(Served {
            chain: self.chain.get().cloned().unwrap_or_default(),
            loaded_cas: names.map(|n| n.iter().map(read).collect()).transpose()?,
            accepted,
        })
    }
}

impl ServerCertVerifier for Recorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain: Result<Vec<Certificate>, _> = std::iter::once(leaf)
            .chain(intermediates)
            .map(|der| Certificate::from_der(der))
            .collect();
        let chain = chain.map_err(|_| CertificateError::BadEncoding)?;
        self.chain.get_or_init(|| chain);
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_tls13_signature(message, leaf, signed)
    }

    /// rustls's own check would refuse version 1 and RSA-1024, which etcd serves.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = self.chain.get().and_then(|chain| chain.first());
        let key = leaf.ok_or(Error::NoCertificatesPresented)?.public_key();
        if !key.verifies_tls(signed.scheme.into(), message, signed.signature()) {
            return Err(CertificateError::BadSignature.into());
        }
        self.key_proven.get_or_init(|| ());
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}

impl ResolvesClientCert for Recorder {
    /// Presents the identity even if the server names none of its CAs, so that the verdict on it is
    /// the server's.
    fn resolve(&self, ca_names: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.ca_names
            .get_or_init(|| ca_names.iter().map(|name| name.to_vec()).collect());
        self.identity.clone()
    }

    fn has_certs(&self) -> bool {
        self.identity.is_some()
    }
}
