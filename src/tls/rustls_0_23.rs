//! Mutual TLS configurations for rustls 0.23.
//!
//! They speak TLS 1.2 and 1.3 on aws-lc-rs, whatever the process's default provider is, and set no
//! ALPN protocol: add `h2` for gRPC. The other side is checked by rustls's own verifier, which
//! takes everything that this crate issues but not every certificate that etcd takes.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
};
use rustls_pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::TlsError;
use crate::x509::{Certificate, Identity, TrustBundle};

/// A client that presents `identity`, and trusts servers signed by a CA in `trust`.
pub fn client_config(identity: &Identity, trust: &TrustBundle) -> Result<ClientConfig, TlsError> {
    let key = SingleCertAndKey::from(certified_key(identity)?);
    Ok(builder(ClientConfig::builder_with_provider)
        .with_root_certificates(roots(trust)?)
        .with_client_cert_resolver(Arc::new(key)))
}

/// A server that presents `identity`, and demands a client certificate from a CA in `trust`.
pub fn server_config(identity: &Identity, trust: &TrustBundle) -> Result<ServerConfig, TlsError> {
    let key = SingleCertAndKey::from(certified_key(identity)?);
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(trust)?.into(), provider())
        .build()
        // Without CRLs, its one complaint is that it has no roots.
        .map_err(|_| TlsError::NoCa)?;
    Ok(builder(ServerConfig::builder_with_provider)
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(key)))
}

pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

pub(super) fn builder<Side: ConfigSide>(
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> ConfigBuilder<Side, WantsVerifier> {
    start(provider())
        .with_safe_default_protocol_versions()
        .expect("the default provider has suites for the default versions")
}

/// rustls's own constructors read the leaf with webpki to see that the key fits, and so refuse
/// version 1. An `Identity` has been checked already.
pub(super) fn certified_key(identity: &Identity) -> Result<CertifiedKey, TlsError> {
    let secret = identity.private_key().pkcs8_der();
    let der = PrivatePkcs8KeyDer::from(secret.as_slice()).into();
    let key = aws_lc_rs::sign::any_supported_type(&der).map_err(|_| TlsError::UnsupportedKey {
        key: identity.certificate().public_key().clone(),
    })?;
    let chain = identity.chain().iter().map(to_der).collect();
    Ok(CertifiedKey::new(chain, key))
}

fn roots(trust: &TrustBundle) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    for ca in trust.certificates() {
        roots
            .add(to_der(ca))
            .map_err(|error| TlsError::UnsupportedCa {
                subject: ca.subject().clone(),
                reason: error.to_string(),
            })?;
    }
    match roots.is_empty() {
        true => Err(TlsError::NoCa),
        false => Ok(roots),
    }
}

fn to_der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.der().to_vec().into()
}
