//! The rustls configurations and the probe, against servers of our own. These need no programs.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use etcd_pki::errors::TlsError;
use etcd_pki::rustls_0_23::{client_config, server_config};
use etcd_pki::{
    Identity, KeyAlgorithm, Keyset, Observation, Probe, ProbeFailure, Request, TrustBundle, Url,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConnection, ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use time::macros::datetime;

use crate::fixture::{look, now};
use crate::support::free_port;

struct Pki {
    ca: Keyset,
    server: Identity,
    client: Identity,
}

impl Pki {
    fn new(algorithm: KeyAlgorithm) -> Self {
        let ca = Keyset::generate("ca", algorithm, now()).unwrap();
        let request = Request::server("a").host("127.0.0.1".parse().unwrap());
        Self {
            server: ca.issue(&request, now()).unwrap(),
            client: ca.issue(&Request::client("app"), now()).unwrap(),
            ca,
        }
    }

    fn config(&self) -> ServerConfig {
        server_config(&self.server, &self.ca.trust_bundle()).unwrap()
    }
}

/// Handles connections on loopback for the rest of the test run.
fn serve(handle: impl Fn(TcpStream) + Send + 'static) -> Url {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = listener.local_addr().unwrap().to_string().parse().unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(handle));
    url
}

/// Echoes the first byte.
fn serve_tls(config: ServerConfig) -> Url {
    let config = Arc::new(config);
    serve(move |tcp| {
        let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
        let mut byte = [0];
        if stream.read_exact(&mut byte).is_ok() {
            stream.write_all(&byte).unwrap();
        }
    })
}

fn echo(url: &Url, identity: &Identity, trust: &TrustBundle) -> Result<u8, String> {
    let config = Arc::new(client_config(identity, trust).unwrap());
    let ip = url.host().ip().unwrap();
    let tls = ClientConnection::new(config, ip.into()).unwrap();
    let mut stream = StreamOwned::new(tls, TcpStream::connect((ip, url.port())).unwrap());
    let mut byte = [0];
    let done = stream
        .write_all(&[7])
        .and_then(|()| stream.read_exact(&mut byte));
    done.map(|()| byte[0]).map_err(|error| error.to_string())
}

fn failure(url: &Url, timeout: Duration) -> ProbeFailure {
    let seen = Probe::new().timeout(timeout).run(url, now());
    assert_eq!((seen.chain(), seen.loaded_cas()), (&[][..], None));
    seen.failure().unwrap().clone()
}

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(200);

#[test]
fn the_configurations_shake_hands_with_every_key_type() {
    for &algorithm in KeyAlgorithm::ALL {
        let pki = Pki::new(algorithm);
        let url = serve_tls(pki.config());
        assert_eq!(echo(&url, &pki.client, &pki.ca.trust_bundle()), Ok(7));
    }
}

#[test]
fn each_side_refuses_a_stranger() {
    let ours = Pki::new(KeyAlgorithm::EcdsaP256);
    let theirs = Pki::new(KeyAlgorithm::EcdsaP256);
    let url = serve_tls(ours.config());
    assert_eq!(
        echo(&url, &ours.client, &theirs.ca.trust_bundle()),
        Err("invalid peer certificate: BadSignature".to_owned())
    );
    let accepted = |who| look(&url.to_string(), Some(who)).accepted();
    assert_eq!(accepted(&ours.client), Some(true));
    assert_eq!(accepted(&theirs.client), Some(false));
}

#[test]
fn a_port_that_insists_on_http2_is_not_taken_to_refuse() {
    let pki = Pki::new(KeyAlgorithm::EcdsaP256);
    let mut config = pki.config();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let config = Arc::new(config);
    let url = serve(move |tcp| {
        let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
        if stream.read(&mut [0; 100]).is_ok() && stream.conn.alpn_protocol().is_some() {
            stream.write_all(&[0]).unwrap();
        }
    });
    assert_eq!(
        look(&url.to_string(), Some(&pki.client)).accepted(),
        Some(true)
    );
}

#[test]
fn an_empty_bundle_is_an_error() {
    let (pki, empty) = (Pki::new(KeyAlgorithm::EcdsaP256), TrustBundle::default());
    assert_eq!(
        client_config(&pki.client, &empty).err(),
        Some(TlsError::NoCa)
    );
    assert_eq!(
        server_config(&pki.server, &empty).err(),
        Some(TlsError::NoCa)
    );
}

#[test]
fn a_chain_served_without_its_key_is_no_evidence() {
    for algorithm in [KeyAlgorithm::EcdsaP256, KeyAlgorithm::Rsa2048] {
        let (real, other) = (Pki::new(algorithm), Pki::new(algorithm));
        let config = client_config(&other.server, &other.ca.trust_bundle()).unwrap();
        let key = config.client_auth_cert_resolver.resolve(&[], &[]).unwrap();
        let chain = vec![real.server.certificate().der().to_vec().into()];
        let mismatched = CertifiedKey::new(chain, key.key.clone());
        let mut config = real.config();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(mismatched));
        assert_eq!(
            failure(&serve_tls(config), LONG).to_string(),
            "TLS failed: invalid peer certificate: BadSignature; see the member's log"
        );
    }
}

#[test]
fn a_closed_port_is_refused() {
    let url = format!("127.0.0.1:{}", free_port()).parse().unwrap();
    assert_eq!(failure(&url, LONG), ProbeFailure::Refused);
    assert_eq!(failure(&url, Duration::MAX), ProbeFailure::Refused);
}

#[test]
fn a_name_without_an_address_is_unresolved() {
    // A label this long fits in no DNS query, so none is sent.
    let url = format!("{}.invalid:2379", "a".repeat(70)).parse().unwrap();
    assert_eq!(failure(&url, LONG), ProbeFailure::Unresolved);
}

#[test]
fn a_silent_or_dripping_server_times_out() {
    let silent = serve(|mut tcp| drop(tcp.read_to_end(&mut Vec::new())));
    assert_eq!(failure(&silent, SHORT), ProbeFailure::Timeout);
    assert_eq!(failure(&silent, Duration::ZERO), ProbeFailure::Timeout);

    let dripping = serve(|mut tcp| {
        // The header of a handshake record of 16,000 bytes.
        let mut sent = tcp.write_all(&[22, 3, 3, 0x3e, 0x80]);
        while sent.is_ok() {
            std::thread::sleep(SHORT / 10);
            sent = tcp.write_all(&[0]);
        }
    });
    assert_eq!(failure(&dripping, SHORT), ProbeFailure::Timeout);
}

#[test]
fn a_server_that_hangs_up_is_not_taken_for_plain_http() {
    assert_eq!(
        failure(&serve(drop), LONG).to_string(),
        "TLS failed: the server hung up during the handshake; see the member's log"
    );
}

#[test]
fn observations_come_back_from_json() {
    let pki = Pki::new(KeyAlgorithm::EcdsaP256);
    let url = serve_tls(pki.config());
    let time = datetime!(2030-01-02 04:04:05.6 +1);
    let probe = Probe::new().timeout(LONG).identity(&pki.client).unwrap();
    let seen = probe.run(&url, time);
    let mut written = serde_json::to_value(&seen).unwrap();
    assert_eq!(written["time"], "2030-01-02T03:04:05Z");
    assert_eq!(written["chain"], json!([pki.server.chain_pem()]));
    assert_eq!(written["loadedCas"][0]["subject"], "CN=ca");
    assert_eq!(written["accepted"], true);

    let read = |value: &serde_json::Value| {
        serde_json::from_value::<Observation>(value.clone()).map_err(|error| error.to_string())
    };
    written["findings"] = json!([]);
    assert_eq!(read(&written), Ok(seen));
    for (field, value, fault) in [
        ("chain", json!([]), "it has neither `chain` nor `failure`"),
        ("chain", json!(["x"]), "`chain` holds a damaged certificate"),
        (
            "loadedCas",
            json!([{"der": "AAAA"}]),
            "`loadedCas` holds a damaged name",
        ),
    ] {
        let mut damaged = written.clone();
        damaged[field] = value;
        assert_eq!(
            read(&damaged),
            Err(format!("the observation of {url}: {fault}"))
        );
    }

    let failed = probe.run(&format!("127.0.0.1:{}", free_port()).parse().unwrap(), time);
    let written = serde_json::to_value(&failed).unwrap();
    assert_eq!(written["failure"], json!({"kind": "refused"}));
    assert_eq!(read(&written), Ok(failed));
}

on_each_etcd!(the_fixture_example_writes_a_key);
fn the_fixture_example_writes_a_key(etcd: &crate::support::Etcd) {
    let mut fixture = crate::support::command(crate::support::example("test_fixture"));
    crate::support::run(fixture.env("PATH", etcd.server.parent().unwrap()))
        .ok()
        .says("OK");
}
