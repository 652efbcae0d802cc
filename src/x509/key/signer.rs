//! Signing, with a key in memory or somewhere else.

use std::sync::Arc;
use std::{fmt, io};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};

use super::private_key::{Kind, Material, PrivateKey};
use super::public_key::{Key, PublicKey};
use super::{Curve, KeyAlgorithm};
use crate::x509::error::KeyError;

/// A CA's key that is kept somewhere else, such as in a hardware module or a cloud's key service.
///
/// Every signature is verified against [`public_key`](Self::public_key) before it is used.
///
/// ```
/// use std::{io, sync::Arc};
///
/// use etcd_pki::{CaProfile, KeyAlgorithm, Keyset, PrivateKey, PublicKey, Request, Signer};
///
/// /// Stands in for the client of a key service.
/// struct Remote(PrivateKey);
///
/// impl Signer for Remote {
///     fn public_key(&self) -> &PublicKey {
///         self.0.public_key()
///     }
///
///     fn sign(&self, message: &[u8]) -> io::Result<Vec<u8>> {
///         self.0.sign(message)
///     }
/// }
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let signer = Arc::new(Remote(PrivateKey::generate(KeyAlgorithm::EcdsaP256)?));
/// let ca = Keyset::generate_with("etcd-ca", &CaProfile::with_signer(signer.clone()), now)?;
/// assert_eq!(ca.trust_bundle().certificates()[0].public_key(), signer.public_key());
///
/// let client = ca.issue(&Request::client("backup"), now)?;
/// assert_eq!(client.certificate().issuer().common_name(), Some("etcd-ca"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Signer: Send + Sync {
    /// The public half. Its type decides the signature algorithm.
    fn public_key(&self) -> &PublicKey;

    /// Hashes and signs `message`. It may be called from several threads at once.
    ///
    /// | Key | Signature |
    /// |---|---|
    /// | RSA | PKCS#1 v1.5 with SHA-256 |
    /// | P-256, P-384, P-521 | ECDSA with SHA-256, SHA-384 and SHA-512 in turn, in DER |
    /// | Ed25519 | Ed25519 |
    ///
    /// An error's text is shown to the user, so it must hold no secret.
    fn sign(&self, message: &[u8]) -> io::Result<Vec<u8>>;
}

impl fmt::Debug for dyn Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signer").field(self.public_key()).finish()
    }
}

impl Signer for PrivateKey {
    fn public_key(&self) -> &PublicKey {
        self.public_key()
    }

    fn sign(&self, message: &[u8]) -> io::Result<Vec<u8>> {
        let signature = SigningKey::InMemory(self).sign(message);
        signature.map_err(io::Error::other)
    }
}

/// Makes and finds the CA keys of one keyset, for [`Engine::key_provider`](crate::Engine::key_provider).
///
/// It is asked only when a key is made or used. A preview, a status and a probe never ask.
pub trait KeyProvider: Send + Sync {
    /// Makes the key of a new CA.
    ///
    /// A run may be cut short before the store has heard of the key. The next run of a rotation
    /// then passes the same `label`, and the provider may return the key that it made before.
    fn generate(&self, label: &str, algorithm: KeyAlgorithm) -> io::Result<Arc<dyn Signer>>;

    /// The signer for this public key, or `None` if the provider does not have it.
    fn find(&self, key: &PublicKey) -> io::Result<Option<Arc<dyn Signer>>>;

    /// A key that exists already, for the first CA that this provider serves. By default there is
    /// none, and that CA's key is generated too.
    fn existing(&self) -> io::Result<Option<Arc<dyn Signer>>> {
        Ok(None)
    }
}

impl fmt::Debug for dyn KeyProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyProvider")
    }
}

/// What a certificate, a CRL or a request is signed with.
#[derive(Clone, Copy)]
pub(crate) enum SigningKey<'a> {
    InMemory(&'a PrivateKey),
    External(&'a dyn Signer),
}

impl<'a> SigningKey<'a> {
    pub(crate) fn public_key(self) -> &'a PublicKey {
        match self {
            Self::InMemory(key) => key.public_key(),
            Self::External(signer) => signer.public_key(),
        }
    }

    /// Checks that the key is of a kind that can sign. A signer is not called.
    pub(crate) fn check(self) -> Result<(), KeyError> {
        self.algorithm().map(drop)
    }

    pub(crate) fn algorithm(self) -> Result<&'static rcgen::SignatureAlgorithm, KeyError> {
        if let Self::InMemory(key) = self {
            key.signer()?;
        }
        let public = self.public_key();
        match public.key() {
            Key::Rsa(_) if !public.is_weak() => Ok(&rcgen::PKCS_RSA_SHA256),
            Key::Ecdsa(Curve::P256, _) => Ok(&rcgen::PKCS_ECDSA_P256_SHA256),
            Key::Ecdsa(Curve::P384, _) => Ok(&rcgen::PKCS_ECDSA_P384_SHA384),
            Key::Ecdsa(Curve::P521, _) => Ok(&rcgen::PKCS_ECDSA_P521_SHA512),
            Key::Ed25519(_) => Ok(&rcgen::PKCS_ED25519),
            _ => Err(KeyError::CannotSign),
        }
    }

    pub(crate) fn sign(self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let signer = match self {
            Self::InMemory(key) => return key.signer()?.sign(message),
            Self::External(signer) => signer,
        };
        let signature = signer.sign(message).map_err(KeyError::signer)?;
        let public = signer.public_key();
        match public.check(public.key().usual_scheme(), message, &signature) {
            Ok(()) => Ok(signature),
            Err(_) => Err(KeyError::BadSignature),
        }
    }
}

// Signatures by keys in memory, and random bytes.

/// A key in memory, loaded for signing with its one algorithm.
pub(crate) enum SigningPair {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

impl SigningPair {
    pub(super) fn load(key: &Material) -> Option<Self> {
        let ecdsa = |algorithm: &'static signature::EcdsaSigningAlgorithm| {
            EcdsaKeyPair::from_private_key_and_public_key(algorithm, &key.secret, &key.public)
                .map(Self::Ecdsa)
        };
        let pair = match key.kind {
            Kind::Rsa(_) => RsaKeyPair::from_der(&key.secret).map(Self::Rsa),
            Kind::Ec(Curve::P224) => return None,
            Kind::Ec(Curve::P256) => ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING),
            Kind::Ec(Curve::P384) => ecdsa(&signature::ECDSA_P384_SHA384_ASN1_SIGNING),
            Kind::Ec(Curve::P521) => ecdsa(&signature::ECDSA_P521_SHA512_ASN1_SIGNING),
            Kind::Ed25519 => Ed25519KeyPair::from_seed_unchecked(&key.secret).map(Self::Ed25519),
        };
        pair.ok()
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let rng = SystemRandom::new();
        match self {
            Self::Rsa(pair) => {
                let mut bytes = vec![0; pair.public_modulus_len()];
                let signed = pair.sign(&signature::RSA_PKCS1_SHA256, &rng, message, &mut bytes);
                signed.map(|()| bytes)
            }
            Self::Ecdsa(pair) => pair.sign(&rng, message).map(|s| s.as_ref().to_vec()),
            Self::Ed25519(pair) => pair.try_sign(message).map(|s| s.as_ref().to_vec()),
        }
        .map_err(|_| KeyError::Backend)
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], KeyError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| KeyError::Backend)?;
    Ok(bytes)
}

/// A number that no other run will pick, for an id or a token.
pub(crate) fn random_id() -> io::Result<u128> {
    let bytes = random().map_err(io::Error::other)?;
    Ok(u128::from_be_bytes(bytes))
}
