//! rustls configurations whose credentials change while they are in use.

use std::error::Error;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use etcd_pki::errors::{CertificateError, TlsError};
use etcd_pki::rustls_0_23::{Credentials, Reloadable, client_config, server_config};
use etcd_pki::{Certificate, Identity, KeyAlgorithm, Keyset, Request, TrustBundle, Url};
use rustls::CertificateError::{Revoked, UnknownIssuer};
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, ClientConnection, Connection, HandshakeKind, ServerConfig, ServerConnection,
    SignatureScheme, StreamOwned,
};

use crate::fixture::{Running, chain, identity, now, spec};
use crate::support::{Cluster, Etcd, Folder};

const SPEC: &str = "{version: 1, layout: etcd, name: t, members: [{name: a}], clients: [{name: app}, {name: leaked}]}";

/// A project's outputs, as a program would load them.
struct Files<'a>(&'a Folder);

impl Files<'_> {
    fn leaf(&self, stem: &str) -> Identity {
        let path = |extension| self.0.path(format!("out/{stem}.{extension}"));
        identity(&path("crt"), &path("key"))
    }

    fn server(&self) -> Identity {
        self.leaf("members/a/server")
    }

    fn client(&self, name: &str) -> Identity {
        self.leaf(&format!("clients/{name}/tls"))
    }

    fn trust(&self) -> TrustBundle {
        TrustBundle::from_iter(chain(&self.0.path("out/clients/app/ca.crt")))
    }

    fn crl(&self) -> Vec<u8> {
        self.0.bytes("out/crl/etcd-clients-ca.crl")
    }

    fn credentials(&self, identity: &Identity) -> Credentials {
        let credentials = Credentials::new(identity, &self.trust()).unwrap();
        credentials.with_crl(self.crl()).unwrap()
    }
}

fn applied() -> Folder {
    let project = Folder::with_spec(SPEC);
    project.pki("apply").ok();
    project
}

/// Both ends of a connection in memory.
#[derive(Debug)]
struct Pair {
    client: Connection,
    server: Connection,
}

impl Pair {
    fn connect(client: &ClientConfig, server: &ServerConfig) -> Result<Self, rustls::Error> {
        let name = "localhost".try_into().unwrap();
        let mut pair = Self {
            client: ClientConnection::new(Arc::new(client.clone()), name)?.into(),
            server: ServerConnection::new(Arc::new(server.clone()))?.into(),
        };
        pair.exchange()?;
        assert!(!pair.client.is_handshaking() && !pair.server.is_handshaking());
        Ok(pair)
    }

    fn exchange(&mut self) -> Result<(), rustls::Error> {
        while self.client.wants_write() || self.server.wants_write() {
            deliver(&mut self.client, &mut self.server)?;
            deliver(&mut self.server, &mut self.client)?;
        }
        Ok(())
    }
}

fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), rustls::Error> {
    let mut bytes = Vec::new();
    from.write_tls(&mut bytes).unwrap();
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}

fn shown_to(end: &Connection) -> Certificate {
    Certificate::from_der(&end.peer_certificates().unwrap()[0]).unwrap()
}

fn refusal(client: &ClientConfig, server: &ServerConfig) -> Option<rustls::CertificateError> {
    match Pair::connect(client, server) {
        Ok(_) => None,
        Err(rustls::Error::InvalidCertificate(cause)) => Some(cause),
        Err(other) => panic!("{other}"),
    }
}

/// A client that speaks one version of TLS, and resumes sessions where it can.
fn client_of_version(
    version: &'static rustls::SupportedProtocolVersion,
    identity: &Identity,
    trust: &TrustBundle,
) -> ClientConfig {
    let ours = client_config(identity, trust).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(trust.certificates().iter().map(|ca| ca.der().into()));
    ClientConfig::builder_with_provider(ours.crypto_provider().clone())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(roots)
        .with_client_cert_resolver(ours.client_auth_cert_resolver)
}

#[test]
fn each_side_shows_its_new_identity_and_open_connections_go_on() {
    let ca = Keyset::generate("ca", KeyAlgorithm::EcdsaP256, now()).unwrap();
    let request = Request::peer("a").host("localhost".parse().unwrap());
    let old = ca.issue(&request, now()).unwrap();
    let new = ca
        .issue(&request.key(KeyAlgorithm::Ed25519), now())
        .unwrap();
    let tls = Reloadable::new(Credentials::new(&old, &ca.trust_bundle()).unwrap());
    let (client, server) = (tls.client_config(), tls.server_config());

    let mut before = Pair::connect(&client, &server).unwrap();
    let (watcher, credentials) = (tls.clone(), Credentials::new(&new, &ca.trust_bundle()));
    let replacing = std::thread::spawn(move || watcher.replace(credentials.unwrap()));
    replacing.join().unwrap();
    let after = Pair::connect(&client, &server).unwrap();
    for (pair, identity) in [(&before, &old), (&after, &new)] {
        assert_eq!(&shown_to(&pair.client), identity.certificate());
        assert_eq!(&shown_to(&pair.server), identity.certificate());
    }

    before.client.writer().write_all(&[7]).unwrap();
    before.exchange().unwrap();
    let mut byte = [0];
    before.server.reader().read_exact(&mut byte).unwrap();
    assert_eq!(byte, [7]);
}

#[test]
fn revocations_hold_on_both_sides_through_a_rotation() {
    let project = applied();
    let files = Files(&project);
    let (leaked_client, leaked_server) = (files.client("leaked"), files.server());
    let server_tls = Reloadable::new(files.credentials(&leaked_server));
    let client_tls = Reloadable::new(files.credentials(&files.client("app")));
    let (server, client) = (server_tls.server_config(), client_tls.client_config());
    let step = |command: &str| {
        project.pki(command).ok();
        server_tls.replace(files.credentials(&files.server()));
        client_tls.replace(files.credentials(&files.client("app")));
        assert_eq!(refusal(&client, &server), None, "{command}");
    };
    let as_client = |who| refusal(&client_config(who, &files.trust()).unwrap(), &server);
    let as_server = |who| refusal(&client, &server_config(who, &files.trust()).unwrap());
    assert_eq!(as_client(&leaked_client), None);
    assert_eq!(as_server(&leaked_server), None);

    step("revoke clients/leaked");
    step("revoke a/server");
    let (old_client, old_server) = (files.client("app"), files.server());
    for command in ["rotate stage", "rotate promote --force"] {
        step(command);
        assert_eq!(as_client(&leaked_client), Some(Revoked), "{command}");
        assert_eq!(as_server(&leaked_server), Some(Revoked), "{command}");
        assert_eq!(as_client(&old_client), None, "{command}");
        assert_eq!(as_server(&old_server), None, "{command}");
    }
    let issuer = |leaf: &Identity| leaf.certificate().issuer().clone();
    assert_ne!(issuer(&old_client), issuer(&files.client("app")));

    step("rotate retire --force");
    assert_eq!(as_client(&old_client), Some(UnknownIssuer));
    assert_eq!(as_server(&old_server), Some(UnknownIssuer));
}

#[test]
fn an_earlier_session_does_not_get_round_a_revocation() {
    for version in rustls::ALL_VERSIONS {
        let project = applied();
        let files = Files(&project);
        let leaked_client = client_of_version(version, &files.client("leaked"), &files.trust());
        let leaked_server = server_config(&files.server(), &files.trust()).unwrap();
        // Left to themselves, these two do resume.
        Pair::connect(&leaked_client, &leaked_server).unwrap();
        let again = Pair::connect(&leaked_client, &leaked_server).unwrap();
        assert_eq!(again.server.handshake_kind(), Some(HandshakeKind::Resumed));

        let tls = Reloadable::new(files.credentials(&files.server()));
        let (client, server) = (tls.client_config(), tls.server_config());
        assert_eq!(refusal(&leaked_client, &server), None);
        assert_eq!(refusal(&client, &leaked_server), None);
        project.pki("revoke clients/leaked").ok();
        project.pki("revoke a/server").ok();
        tls.replace(files.credentials(&files.server()));
        assert_eq!(refusal(&leaked_client, &server), Some(Revoked));
        assert_eq!(refusal(&client, &leaked_server), Some(Revoked));
    }
}

/// Notes the CA names that a server announces, and shows no certificate.
#[derive(Debug, Default)]
struct Announced(std::sync::Mutex<usize>);

impl ResolvesClientCert for Announced {
    fn resolve(&self, names: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        *self.0.lock().unwrap() = names.len();
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

#[test]
fn a_server_announces_its_current_cas_and_demands_a_certificate() {
    let mut ca = Keyset::generate("ca", KeyAlgorithm::EcdsaP256, now()).unwrap();
    let request = Request::peer("a").host("localhost".parse().unwrap());
    let leaf = ca.issue(&request, now()).unwrap();
    let one = ca.trust_bundle();
    ca.stage(KeyAlgorithm::EcdsaP256, now()).unwrap();
    let two = ca.trust_bundle();

    let tls = Reloadable::new(Credentials::new(&leaf, &one).unwrap());
    let (mut client, server) = (tls.client_config(), tls.server_config());
    let announced = Arc::new(Announced::default());
    client.client_auth_cert_resolver = announced.clone();
    for (trust, count) in [(&one, 1), (&two, 2), (&one, 1)] {
        tls.replace(Credentials::new(&leaf, trust).unwrap());
        let error = Pair::connect(&client, &server).unwrap_err();
        assert_eq!(error, rustls::Error::NoCertificatesPresented);
        assert_eq!(*announced.0.lock().unwrap(), count);
    }
}

#[test]
fn every_crl_of_a_pem_file_counts_and_a_damaged_one_is_an_error() {
    let project = applied();
    let files = Files(&project);
    let leaked = client_config(&files.client("leaked"), &files.trust()).unwrap();
    let pem = |der: &[u8]| {
        let body = data_encoding::BASE64.encode(der);
        format!("-----BEGIN X509 CRL-----\r\n{body}\r\n-----END X509 CRL-----\r\n")
    };
    let empty = pem(&files.crl());
    project.pki("revoke clients/leaked").ok();
    let with_crl = |crl: &[u8]| Credentials::new(&files.server(), &files.trust())?.with_crl(crl);

    let both = format!("\u{feff}{empty}{}", pem(&files.crl()));
    let server = Reloadable::new(with_crl(both.as_bytes()).unwrap()).server_config();
    assert_eq!(refusal(&leaked, &server), Some(Revoked));

    let certificates = files.trust().to_pem();
    let cut_short = &both.as_bytes()[..both.len() - 60];
    for bad in [b"", &files.crl()[..50], certificates.as_bytes(), cut_short] {
        let error = with_crl(bad).unwrap_err();
        assert!(matches!(error, TlsError::Crl { .. }), "{error}");
        assert!(error.source().unwrap().is::<CertificateError>());
    }
    let no_trust = Credentials::new(&files.server(), &TrustBundle::default());
    assert_eq!(no_trust.unwrap_err(), TlsError::NoCa);
}

on_each_etcd!(one_client_configuration_follows_a_member);
fn one_client_configuration_follows_a_member(etcd: &Etcd) {
    let mut cluster = Cluster::new(etcd, &["a"]);
    cluster["a"].flags = vec!["--client-crl-file=clients-ca.crl".to_owned()];
    let project = Folder::with_spec(&format!("{}  - name: svc\n", spec(&cluster)));
    let mut live = Running::start(cluster, project);
    let load = |live: &Running| {
        let files = Files(&live.project);
        files.credentials(&files.client("svc"))
    };
    let tls = Reloadable::new(load(&live));
    let config = Arc::new(tls.client_config());
    let url: Url = live.cluster["a"].client_url.parse().unwrap();
    let ask = || get_version(&config, &url);
    ask().unwrap();

    // etcd refuses our revoked leaf until the new one is swapped in.
    live.project.pki("revoke clients/svc").ok();
    live.deploy("a");
    ask().unwrap_err();
    assert!(live.cluster["a"].daemon().log().contains(" revoked"));
    tls.replace(load(&live));
    ask().unwrap();

    // We refuse etcd's revoked leaf, under a CRL from the new CA, until etcd has a new one.
    live.project.pki("rotate stage").ok();
    live.deploy("a");
    live.deploy_app();
    live.restart("a");
    live.project.pki("rotate promote --confirm clients").ok();
    tls.replace(load(&live));
    ask().unwrap();
    live.project.pki("revoke a/server").ok();
    tls.replace(load(&live));
    assert_eq!(ask().unwrap_err(), "invalid peer certificate: Revoked");
    live.deploy("a");
    ask().unwrap();
}

fn get_version(config: &Arc<ClientConfig>, url: &Url) -> Result<(), String> {
    let ip = url.host().ip().unwrap();
    let tcp = TcpStream::connect((ip, url.port())).unwrap();
    tcp.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let tls = ClientConnection::new(config.clone(), ip.into()).unwrap();
    let mut stream = StreamOwned::new(tls, tcp);
    let mut response = String::new();
    stream
        .write_all(b"GET /version HTTP/1.0\r\n\r\n")
        .and_then(|()| stream.read_to_string(&mut response))
        .map_err(|error| error.to_string())?;
    response
        .contains("etcdserver")
        .then_some(())
        .ok_or(response)
}
