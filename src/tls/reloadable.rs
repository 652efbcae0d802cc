//! Configurations whose identity and trust can be replaced while they are in use.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, WebPkiServerVerifier};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};

use super::error::TlsError;
use super::rustls_0_23::{builder, certified_key, client_verifier, provider, roots};
use crate::x509::{Certificate, Crl, Identity, Serial, TrustBundle};

/// [`Credentials`] that can be replaced while the configurations made from them are in use.
///
/// Clones share the same credentials, so give one to the task that watches for new files. A
/// replacement applies to every later handshake. As in etcd, connections that are open stay open.
///
/// The configurations have session resumption turned off. Leave it off: a resumed session skips
/// the check of certificates, so it would let in a peer that has since been revoked or distrusted.
///
/// ```
/// use etcd_pki::rustls_0_23::{Credentials, Reloadable};
/// use etcd_pki::{KeyAlgorithm, Keyset, Request};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let ca = Keyset::generate("etcd-clients-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let request = Request::server("a").host("localhost".parse()?);
///
/// let tls = Reloadable::new(Credentials::new(&ca.issue(&request, now)?, &ca.trust_bundle())?);
/// let config = std::sync::Arc::new(tls.server_config());
///
/// // Later, while `config` serves:
/// let renewed = ca.issue(&request, now)?;
/// tls.replace(Credentials::new(&renewed, &ca.trust_bundle())?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reloadable(Arc<Shared>);

impl Reloadable {
    /// Starts with these credentials.
    pub fn new(credentials: Credentials) -> Self {
        Self(Arc::new(Shared {
            current: RwLock::new(Arc::new(credentials)),
            subject_lists: SubjectLists::default(),
        }))
    }

    /// Replaces the identity, the trust bundle and the CRLs together.
    ///
    /// Nothing carries over, so give the new credentials the current CRL even if it is unchanged.
    pub fn replace(&self, credentials: Credentials) {
        let current = self.0.current.write();
        *current.unwrap_or_else(PoisonError::into_inner) = Arc::new(credentials);
    }

    /// A client that presents the current identity, and checks servers by the current trust bundle
    /// and CRLs.
    pub fn client_config(&self) -> ClientConfig {
        // rustls calls any verifier but its own dangerous. Ours runs that one, and then the CRLs.
        let mut config = builder(ClientConfig::builder_with_provider)
            .dangerous()
            .with_custom_certificate_verifier(self.0.clone())
            .with_client_cert_resolver(self.0.clone());
        config.resumption = Resumption::disabled();
        config
    }

    /// A server that presents the current identity, demands a client certificate, and checks it by
    /// the current trust bundle and CRLs.
    pub fn server_config(&self) -> ServerConfig {
        let mut config = builder(ServerConfig::builder_with_provider)
            .with_client_cert_verifier(self.0.clone())
            .with_cert_resolver(self.0.clone());
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config
    }
}

/// Answers each of rustls's questions from the credentials of that moment.
#[derive(Debug)]
struct Shared {
    current: RwLock<Arc<Credentials>>,
    subject_lists: SubjectLists,
}

impl Shared {
    fn current(&self) -> Arc<Credentials> {
        let current = self.current.read();
        current.unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ResolvesServerCert for Shared {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current().key.clone())
    }
}

impl ResolvesClientCert for Shared {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current().key.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// The methods that both verifier traits have, passed on to the named one of rustls's verifiers.
macro_rules! delegate_signature_checks {
    ($verifier:ident) => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let verifier = &self.current().$verifier;
            verifier.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let verifier = &self.current().$verifier;
            verifier.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.current().$verifier.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for Shared {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let current = self.current();
        let verifier = &current.server_verifier;
        let verified =
            verifier.verify_server_cert(leaf, intermediates, name, ocsp_response, now)?;
        current.check_not_revoked(leaf, intermediates)?;
        Ok(verified)
    }

    delegate_signature_checks!(server_verifier);
}

impl ClientCertVerifier for Shared {
    /// Clients choose their certificate by this list, and a probe reads the loaded CAs from it.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        let current = self.current();
        let subjects = current.client_verifier.root_hint_subjects();
        self.subject_lists.keep(subjects)
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let current = self.current();
        let verifier = &current.client_verifier;
        let verified = verifier.verify_client_cert(leaf, intermediates, now)?;
        current.check_not_revoked(leaf, intermediates)?;
        Ok(verified)
    }

    delegate_signature_checks!(client_verifier);
}

/// Each distinct list of CA names that the server has announced, as a list that only grows.
///
/// rustls borrows the names for as long as the verifier lives, so they cannot be dropped with the
/// credentials. A rotation adds two or three short lists, and a renewal adds none.
#[derive(Debug, Default)]
struct SubjectLists(OnceLock<Box<(Vec<DistinguishedName>, Self)>>);

impl SubjectLists {
    /// A lasting copy of `subjects`.
    fn keep(&self, subjects: &[DistinguishedName]) -> &[DistinguishedName] {
        let mut rest = self;
        loop {
            let new = || Box::new((subjects.to_vec(), Self::default()));
            let (kept, next) = &**rest.0.get_or_init(new);
            let kept_der = kept.iter().map(AsRef::<[u8]>::as_ref);
            if kept_der.eq(subjects.iter().map(AsRef::<[u8]>::as_ref)) {
                return kept;
            }
            rest = next;
        }
    }
}

/// What one side of a connection presents, whom it trusts, and whom it refuses.
///
/// Everything is checked here, so that a bad file never reaches a
/// [`Reloadable`] that is serving.
///
/// ```
/// use etcd_pki::rustls_0_23::{Credentials, Reloadable};
/// use etcd_pki::{Identity, TrustBundle};
///
/// fn reload(
///     tls: &Reloadable,
///     identity: &Identity,
///     trust: &TrustBundle,
/// ) -> Result<(), Box<dyn std::error::Error>> {
///     let crl = std::fs::read("/etc/etcd/pki/clients.crl")?;
///     tls.replace(Credentials::new(identity, trust)?.with_crl(crl)?);
///     Ok(())
/// }
/// ```
pub struct Credentials {
    pub(crate) key: Arc<CertifiedKey>,
    pub(crate) client_verifier: Arc<dyn ClientCertVerifier>,
    pub(crate) server_verifier: Arc<WebPkiServerVerifier>,
    revoked: HashSet<Serial>,
}

impl Credentials {
    /// Presents `identity`, and trusts whoever a CA in `trust` has signed.
    pub fn new(identity: &Identity, trust: &TrustBundle) -> Result<Self, TlsError> {
        let roots = Arc::new(roots(trust)?);
        Ok(Self {
            key: Arc::new(certified_key(identity)?),
            client_verifier: client_verifier(roots.clone())?,
            server_verifier: WebPkiServerVerifier::builder_with_provider(roots, provider())
                .build()
                .map_err(|_| TlsError::NoCa)?,
            revoked: HashSet::new(),
        })
    }

    /// Refuses the certificates that a CRL lists. `crl` is DER or PEM, and may hold several.
    ///
    /// The rule is etcd's: the other side is refused if any certificate that it sends has a listed
    /// serial number. The CRL's issuer, signature and dates are not checked, so get it from
    /// somewhere that you trust as much as the source of the trust bundle.
    ///
    /// rustls's own check would not last through a rotation. It applies a CRL only to the leaves
    /// of the CA that signed it, and a keyset has one CRL for all its generations, signed by the
    /// primary.
    pub fn with_crl(mut self, crl: impl AsRef<[u8]>) -> Result<Self, TlsError> {
        let crls = Crl::parse_all(crl.as_ref()).map_err(|cause| TlsError::Crl { cause })?;
        self.revoked
            .extend(crls.iter().flat_map(Crl::serials).map(Serial::without_sign));
        Ok(self)
    }

    pub(crate) fn check_not_revoked(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
    ) -> Result<(), rustls::CertificateError> {
        if self.revoked.is_empty() {
            return Ok(());
        }
        for der in std::iter::once(leaf).chain(intermediates) {
            let certificate =
                Certificate::from_der(der).map_err(|_| rustls::CertificateError::BadEncoding)?;
            if self.revoked.contains(&certificate.serial().without_sign()) {
                return Err(rustls::CertificateError::Revoked);
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("cas", &self.client_verifier.root_hint_subjects().len())
            .field("revoked", &self.revoked.len())
            .finish_non_exhaustive()
    }
}
