//! Mutual TLS configurations for rustls 0.23.
//!
//! [`client_config`] and [`server_config`] suit a program that ends before its certificate does.
//! One that runs through renewals, revocations or a CA rotation wants [`Reloadable`].
//!
//! All speak TLS 1.2 and 1.3 on aws-lc-rs, whatever the process's default provider is, and set no
//! ALPN protocol: add `h2` for gRPC. The other side is checked by rustls's own verifier, which
//! takes everything that this crate issues but not every certificate that etcd takes.
//!
//! # If your program also uses ring
//!
//! This crate turns on rustls's `aws_lc_rs` feature, and Cargo applies that to the whole program.
//! If another dependency turns on `ring`, rustls cannot choose between the two, and
//! `ClientConfig::builder()` and `ServerConfig::builder()` panic with "Could not automatically
//! determine the process-level CryptoProvider". That includes calls inside other crates.
//!
//! Your own code can call `builder_with_provider` instead. For other crates' calls, choose a
//! provider at the start of `main`, before anything makes a TLS configuration:
//!
//! ```
//! // Or `rustls::crypto::ring::default_provider()`.
//! rustls::crypto::aws_lc_rs::default_provider()
//!     .install_default()
//!     .expect("nothing has chosen a provider yet");
//! ```
//!
//! The configurations made here work with either choice, or with none. This crate never makes
//! the choice for you, since it holds for the whole process and cannot be changed.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
};
use rustls_pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::error::TlsError;
use crate::x509::{Certificate, Identity, TrustBundle};

pub use super::reloadable::{Credentials, Reloadable};

// Configurations whose identity and trust never change.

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
    Ok(builder(ServerConfig::builder_with_provider)
        .with_client_cert_verifier(client_verifier(roots(trust)?.into())?)
        .with_cert_resolver(Arc::new(key)))
}

// Our identities and trust bundles as rustls's types.

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

pub(crate) fn builder<Side: ConfigSide>(
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> ConfigBuilder<Side, WantsVerifier> {
    start(provider())
        .with_safe_default_protocol_versions()
        .expect("the default provider has suites for the default versions")
}

/// rustls's own constructors read the leaf with webpki to see that the key fits, and so refuse
/// version 1. An `Identity` has been checked already.
pub(crate) fn certified_key(identity: &Identity) -> Result<CertifiedKey, TlsError> {
    let secret = identity.private_key().pkcs8_der();
    let der = PrivatePkcs8KeyDer::from(secret.as_slice()).into();
    let key = aws_lc_rs::sign::any_supported_type(&der).map_err(|_| TlsError::UnsupportedKey {
        key: identity.certificate().public_key().clone(),
    })?;
    let chain = identity.chain().iter().map(to_der).collect();
    Ok(CertifiedKey::new(chain, key))
}

pub(crate) fn roots(trust: &TrustBundle) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    for ca in trust.certificates() {
        roots
            .add(to_der(ca))
            .map_err(|error| TlsError::UnsupportedCa {
                subject: ca.subject().clone(),
                reason: error.to_string(),
            })?;
    }
    if roots.is_empty() {
        return Err(TlsError::NoCa);
    }
    Ok(roots)
}

pub(crate) fn client_verifier(
    roots: Arc<RootCertStore>,
) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    // Without CRLs, building fails only if there are no roots.
    WebPkiClientVerifier::builder_with_provider(roots, provider())
        .build()
        .map_err(|_| TlsError::NoCa)
}

fn to_der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.der().to_vec().into()
}
