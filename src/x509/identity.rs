//! A key with its certificate, the role that they play, and the CAs to trust.

use aws_lc_rs::hmac;

use super::certificate::Certificate;
use super::container::{write_pkcs12, write_truststore};
use super::error::KeyError;
use super::key::{PrivateKey, random};
use crate::value::one_word_of;

/// A leaf certificate, any intermediates sent with it, and its private key.
///
/// ```
/// use etcd_pki::{Certificate, Identity, KeyAlgorithm, KeyEncoding, Keyset, PrivateKey, Request};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let issued = ca.issue(&Request::client("backup"), now)?;
///
/// // The two files that a client needs, and the same identity read back from them.
/// let certificate_file = issued.chain_pem();
/// let key_file = issued.private_key().expose_pem(KeyEncoding::Pkcs8);
/// let chain = Certificate::parse_all(certificate_file.as_bytes())?;
/// let read = Identity::new(chain.clone(), PrivateKey::parse(key_file.as_bytes())?)?;
/// assert_eq!(read.certificate(), issued.certificate());
///
/// // A key that does not belong to the certificate is refused.
/// assert!(Identity::new(chain, PrivateKey::generate(KeyAlgorithm::EcdsaP256)?).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Identity {
    /// Never empty.
    chain: Vec<Certificate>,
    key: PrivateKey,
}

impl Identity {
    /// Pairs a chain, leaf first, with its key.
    ///
    /// Fails with [`KeyError::Mismatch`] unless there is a leaf and the key is its own.
    pub fn new(chain: Vec<Certificate>, key: PrivateKey) -> Result<Self, KeyError> {
        if chain.first().map(Certificate::public_key) != Some(key.public_key()) {
            return Err(KeyError::Mismatch);
        }
        Ok(Self { chain, key })
    }

    /// The leaf.
    pub fn certificate(&self) -> &Certificate {
        &self.chain[0]
    }

    /// The leaf, then its intermediates.
    pub fn chain(&self) -> &[Certificate] {
        &self.chain
    }

    /// The chain as PEM, for etcd's `--cert-file`.
    pub fn chain_pem(&self) -> String {
        chain_pem(&self.chain)
    }

    /// The leaf's key.
    pub fn private_key(&self) -> &PrivateKey {
        &self.key
    }

    /// The chain and the key as a PKCS#12 file, which Java takes as a keystore.
    ///
    /// The key is encrypted with AES-256 under `passphrase`. The bytes differ on each call.
    pub fn to_pkcs12(&self, passphrase: &str) -> Result<Vec<u8>, KeyError> {
        let chain = Vec::from_iter(self.chain.iter().map(Certificate::der));
        let (key, salts) = (self.key.pkcs8_der(), [random()?, random()?, random()?]);
        write_pkcs12(&chain, &key, passphrase, salts).ok_or(KeyError::Backend)
    }

    /// The same, with the same bytes on each call.
    ///
    /// The salts and the IV are a keyed hash of the content under the private key, so they cannot
    /// be predicted, and they differ whenever the content or the passphrase does.
    pub(crate) fn to_stable_pkcs12(&self, passphrase: &str) -> Result<Vec<u8>, KeyError> {
        let chain = Vec::from_iter(self.chain.iter().map(Certificate::der));
        let key = self.key.pkcs8_der();
        let salts = [0, 1, 2].map(|purpose| {
            let mut hash = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &key));
            hash.update(&[purpose]);
            chain.iter().for_each(|der| hash.update(der));
            hash.update(passphrase.as_bytes());
            let tag = hash.sign();
            std::array::from_fn(|at| tag.as_ref()[at])
        });
        write_pkcs12(&chain, &key, passphrase, salts).ok_or(KeyError::Backend)
    }

    /// A copy that shares the key. See [`PrivateKey::duplicate`].
    pub fn duplicate(&self) -> Self {
        Self {
            chain: self.chain.clone(),
            key: self.key.duplicate(),
        }
    }

    /// Gives up the key, for a renewal that keeps it.
    pub fn into_private_key(self) -> PrivateKey {
        self.key
    }
}

/// The CAs that one side of a connection trusts, in order and each once.
///
/// ```
/// use etcd_pki::{Certificate, KeyAlgorithm, Keyset, TrustBundle};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let old = Keyset::generate("old-ca", KeyAlgorithm::EcdsaP256, now)?.trust_bundle().to_pem();
/// let new = Keyset::generate("new-ca", KeyAlgorithm::EcdsaP256, now)?.trust_bundle().to_pem();
///
/// let file = format!("{old}{new}{old}");
/// let bundle = TrustBundle::from_iter(Certificate::parse_all(file.as_bytes())?);
/// assert_eq!(bundle.to_pem(), format!("{old}{new}"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TrustBundle {
    certificates: Vec<Certificate>,
}

impl TrustBundle {
    /// The trust anchors.
    pub fn certificates(&self) -> &[Certificate] {
        &self.certificates
    }

    /// The bundle as PEM, for etcd's `--trusted-ca-file`.
    pub fn to_pem(&self) -> String {
        chain_pem(&self.certificates)
    }

    /// The bundle as a PKCS#12 file, which Java takes as a truststore. The same bundle and
    /// passphrase always give the same bytes.
    pub fn to_pkcs12(&self, passphrase: &str) -> Result<Vec<u8>, KeyError> {
        write_truststore(&self.certificates, passphrase).ok_or(KeyError::Backend)
    }
}

impl FromIterator<Certificate> for TrustBundle {
    fn from_iter<I: IntoIterator<Item = Certificate>>(certificates: I) -> Self {
        let mut seen = std::collections::HashSet::new();
        let fresh = certificates
            .into_iter()
            .filter(|c| seen.insert(c.fingerprint()));
        Self {
            certificates: fresh.collect(),
        }
    }
}

pub(crate) fn chain_pem(certificates: &[Certificate]) -> String {
    certificates.iter().map(Certificate::to_pem).collect()
}

/// What a leaf certificate is for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Role {
    /// Served on etcd's client port. The JSON gateway also dials etcd with it.
    Server,
    /// Served on etcd's peer port, and shown when dialling other members.
    Peer,
    /// Shown to etcd's client port.
    Client,
    /// Shown by `etcd grpc-proxy` to etcd. It must have no common name.
    ProxyClient,
}

impl Role {
    /// The one table that both issuing and verifying follow.
    pub(crate) fn rules(self) -> Rules {
        use Usage::{ClientAuth, ServerAuth};
        let (required, advised): (&[Usage], &[Usage]) = match self {
            Self::Server => (&[ServerAuth], &[ClientAuth]),
            Self::Peer => (&[ServerAuth, ClientAuth], &[]),
            Self::Client | Self::ProxyClient => (&[ClientAuth], &[]),
        };
        Rules {
            required,
            advised,
            common_name: self != Self::ProxyClient,
        }
    }
}

one_word_of!(Role, "role");

/// What etcd asks of a leaf in one role.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    /// Without these, handshakes fail.
    pub(crate) required: &'static [Usage],
    /// Without these, etcd runs but a part of it does not.
    pub(crate) advised: &'static [Usage],
    /// Whether the subject may have a common name.
    pub(crate) common_name: bool,
}

impl Rules {
    /// Whether others dial this leaf's holder, so that its names matter.
    pub(crate) fn is_dialled(self) -> bool {
        self.required.contains(&Usage::ServerAuth)
    }
}

/// An extended key usage that etcd looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub(crate) enum Usage {
    #[strum(to_string = "serverAuth")]
    ServerAuth,
    #[strum(to_string = "clientAuth")]
    ClientAuth,
}
