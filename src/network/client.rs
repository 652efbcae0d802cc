//! An HTTP client that trusts servers and uses proxies as a Go program does.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme,
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use rustls_platform_verifier::BuilderVerifierExt;

use super::proxy::{Proxy, Transport, direct, tcp};
use super::{outage, root_cause, shown};
use crate::text::{Wiped, printable};
use crate::x509::Certificate;

/// Keeps its connections open between requests. It follows no redirect.
#[derive(Clone)]
pub(crate) struct HttpClient {
    client: Client<HttpsConnector<Transport>, Full<io::Cursor<Vec<u8>>>>,
    /// The server and its proxy, for messages.
    route: Arc<str>,
}

impl HttpClient {
    /// `server_name` is the name to expect in a certificate, if that is not the URL's host.
    pub(crate) fn new(
        server: &Uri,
        tls: ClientConfig,
        server_name: Option<ServerName<'static>>,
        proxy: Option<&Proxy>,
    ) -> Self {
        let secure = || {
            let mut https = HttpsConnectorBuilder::new()
                .with_tls_config(tls.clone())
                .https_or_http();
            if let Some(name) = server_name.clone() {
                https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
            }
            https.enable_http1()
        };
        let (mut route, mut transport) = (shown(server), direct());
        if let Some(proxy) = proxy {
            route += &format!(" through the proxy {proxy}");
            // Go gives an https:// proxy the same TLS settings as the server.
            transport = proxy.over(secure().wrap_connector(tcp()));
        }
        Self {
            client: Client::builder(TokioExecutor::new()).build(secure().wrap_connector(transport)),
            route: route.into(),
        }
    }

    /// An answer of any status is `Ok`.
    pub(crate) async fn send(&self, request: Request<Vec<u8>>) -> io::Result<Response<Wiped>> {
        let request = request.map(|body| Full::new(io::Cursor::new(body)));
        let answer = self.client.request(request).await;
        let (head, body) = answer.map_err(|error| self.failed(&error))?.into_parts();
        let body = body.collect().await.map_err(|error| self.failed(&error))?;
        Ok(Response::from_parts(
            head,
            Wiped::new(body.to_bytes().into()),
        ))
    }

    fn failed(&self, error: &(dyn Error + 'static)) -> io::Error {
        // `io::Error::source` skips the error that it wraps.
        let mut causes = std::iter::successors(Some(error), |&error| {
            match error.downcast_ref::<io::Error>() {
                Some(error) => Some(error.get_ref()?),
                None => error.source(),
            }
        });
        match causes.find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
            Some(cause) => {
                let message = format!("TLS with {} failed: {cause}", self.route);
                io::Error::new(ErrorKind::InvalidData, printable(&message).into_owned())
            }
            None => outage(&format!(
                "no answer from {}: {}",
                self.route,
                root_cause(error)
            )),
        }
    }
}

/// Which servers to trust.
#[derive(Debug)]
pub(crate) enum Trust {
    /// Those under the operating system's CAs.
    System,
    /// Those under these certificates, and those that show one of them.
    Only(Vec<Certificate>),
    /// Any server that holds its certificate's key.
    #[cfg(feature = "kubernetes")]
    Any,
}

impl Trust {
    /// The system's CAs are slow to load and may be absent, so they are left alone without TLS.
    pub(crate) fn system_if_needed(server: &Uri, proxy: Option<&Proxy>) -> Self {
        if server.scheme_str() == Some("https") || proxy.is_some_and(Proxy::is_tls) {
            return Self::System;
        }
        Self::Only(Vec::new())
    }

    /// No rustls provider is installed for the process.
    pub(crate) fn into_builder(self) -> io::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let anchors = match self {
            Self::System => return builder.with_platform_verifier().map_err(io::Error::other),
            Self::Only(anchors) => Some(anchors),
            #[cfg(feature = "kubernetes")]
            Self::Any => None,
        };
        let verifier = Arc::new(ServerVerifier {
            anchors,
            algorithms,
        });
        Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(verifier))
    }
}

/// rustls's own verifier refuses a server whose self-signed certificate says that it is a CA, which
/// is what `openssl req -x509` makes. Go accepts any certificate that is itself an anchor.
#[derive(Debug)]
struct ServerVerifier {
    anchors: Option<Vec<Certificate>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(anchors) = &self.anchors else {
            return Ok(ServerCertVerified::assertion());
        };
        let is_valid_anchor = anchors.iter().any(|anchor| {
            let life = anchor.not_before().unix_timestamp()..=anchor.not_after().unix_timestamp();
            anchor.der() == &**leaf && life.contains(&now.as_secs().cast_signed())
        });
        let leaf = leaf.try_into()?;
        if !is_valid_anchor {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(anchors.iter().map(|anchor| anchor.der().into()));
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &roots,
                rest,
                now,
                self.algorithms.all,
            )?;
        }
        rustls::client::verify_server_name(&leaf, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_tls13_signature(message, leaf, signed)
    }

    /// rustls's own check cannot read a certificate of version 1.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let leaf = Certificate::from_der(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let key = leaf.public_key();
        if !key.verifies_tls(signed.scheme.into(), message, signed.signature()) {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
