use std::fmt;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
use aws_lc_rs::{agreement, rsa};
use zeroize::Zeroizing;

use super::material::{KeyEncoding, Kind, Material};
use super::parse::{self, Point};
use super::signer::{KeyPair, random};
use crate::text::Wiped;
use crate::x509::algorithm::KeyAlgorithm;
use crate::x509::container::{self, Unlocker};
use crate::x509::curve::Curve;
use crate::x509::error::KeyError;
use crate::x509::pem::{self, Block};
use crate::x509::public_key::PublicKey;

/// A private key. It is wiped when dropped, cannot be cloned, and `Debug` shows its public half.
///
/// Every key that etcd can use can be held. A few of those cannot sign here, and so cannot be a
/// CA's key: RSA under 2048 bits or with more than two primes, and P-224.
pub struct PrivateKey(Arc<Inner>);

struct Inner {
    material: Material,
    public: PublicKey,
    // Loading an RSA key takes a millisecond, and a leaf's key never signs.
    signer: OnceLock<Option<KeyPair>>,
}

impl PrivateKey {
    /// Makes a new key from the operating system's randomness.
    pub fn generate(algorithm: KeyAlgorithm) -> Result<Self, KeyError> {
        let rsa = |size| {
            let der: Pkcs8V1Der<'_> = rsa::KeyPair::generate(size).ok()?.as_der().ok()?;
            parse::any(der.as_ref(), Point::Derived).ok()
        };
        let ec = |curve: Curve| {
            let key = agreement::PrivateKey::generate(curve.arithmetic()?).ok()?;
            Material::from_ec(curve, &key)
        };
        let material = match algorithm {
            KeyAlgorithm::Rsa2048 => rsa(rsa::KeySize::Rsa2048),
            KeyAlgorithm::Rsa3072 => rsa(rsa::KeySize::Rsa3072),
            KeyAlgorithm::Rsa4096 => rsa(rsa::KeySize::Rsa4096),
            KeyAlgorithm::EcdsaP256 => ec(Curve::P256),
            KeyAlgorithm::EcdsaP384 => ec(Curve::P384),
            KeyAlgorithm::Ed25519 => Material::from_seed(&Zeroizing::new(random()?)),
        };
        material.map(Self::new).ok_or(KeyError::Backend)
    }

    /// Reads the first key in a file: PKCS#1, SEC1 or PKCS#8, as PEM or DER, whatever its label.
    pub fn parse(bytes: &[u8]) -> Result<Self, KeyError> {
        Self::read(bytes, None)
    }

    /// Like [`parse`](Self::parse), and decrypts PKCS#8, PKCS#12 or OpenSSL's `Proc-Type` form.
    pub fn parse_with_passphrase(bytes: &[u8], passphrase: &[u8]) -> Result<Self, KeyError> {
        Self::read(bytes, Some(passphrase))
    }

    fn read(bytes: &[u8], passphrase: Option<&[u8]>) -> Result<Self, KeyError> {
        let (scan, unlocker) = (pem::scan(bytes), Unlocker::new(passphrase));
        let mut damaged = scan.damaged.iter().map(|block| &block.label);
        let is_damaged = damaged.any(|label| label.ends_with("PRIVATE KEY"));
        match scan.blocks.iter().find(|block| block.may_be("PRIVATE KEY")) {
            Some(block) => Self::open(block, &unlocker),
            None if is_damaged => Err(KeyError::Malformed),
            None => Err(KeyError::NotFound),
        }
    }

    /// Reads the key in one block, and decrypts it if need be.
    pub(crate) fn open(block: &Block, unlocker: &Unlocker<'_>) -> Result<Self, KeyError> {
        if let Some(format) = block.container() {
            let opened = container::open(format, &block.der, unlocker)?;
            return Self::from_der(opened.keys.first().ok_or(KeyError::NotFound)?);
        }
        let decrypted = match block.dek_info() {
            Some(info) => unlocker.decrypt_pem(info, &block.der),
            None => match Self::from_der(&block.der) {
                Err(KeyError::Encrypted) => unlocker.decrypt_pkcs8(&block.der),
                Err(_) if block.label.starts_with("OPENSSH") => return Err(KeyError::OpenSsh),
                Err(_) if block.label.starts_with("DSA") => {
                    return Err(KeyError::UnsupportedAlgorithm);
                }
                outcome => return outcome,
            },
        };
        let der = decrypted.map_err(|error| match error {
            container::ContainerError::Malformed => KeyError::Malformed,
            error => error.into(),
        })?;
        Self::from_der(&der).map_err(|error| match error {
            // One wrong passphrase in 256 leaves valid padding around noise.
            KeyError::Malformed => KeyError::WrongPassphrase,
            error => error,
        })
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        parse::any(der, Point::Derived).map(Self::new)
    }

    /// Reads what [`pkcs8_der`](Self::pkcs8_der) wrote and a checksum has kept whole, so that the
    /// public half need not be worked out again.
    pub(crate) fn from_stored_der(der: &[u8]) -> Result<Self, KeyError> {
        parse::any(der, Point::AsWritten).map(Self::new)
    }

    fn new(material: Material) -> Self {
        Self(Arc::new(Inner {
            public: material.public_key(),
            material,
            signer: OnceLock::new(),
        }))
    }

    /// The public half.
    pub fn public_key(&self) -> &PublicKey {
        &self.0.public
    }

    /// The secret key as unencrypted PEM. The caller's copy is not wiped.
    pub fn expose_pem(&self, encoding: KeyEncoding) -> String {
        let (label, der) = self.0.material.encode(encoding);
        pem::encode(label, &der)
    }

    /// The secret key as unencrypted DER. The caller's copy is not wiped.
    pub fn expose_der(&self, encoding: KeyEncoding) -> Vec<u8> {
        self.0.material.encode(encoding).1.to_vec()
    }

    /// The PEM that outputs and kOps keysets hold.
    pub(crate) fn traditional_pem(&self) -> Zeroizing<String> {
        Zeroizing::new(self.expose_pem(KeyEncoding::Traditional))
    }

    pub(crate) fn pkcs8_der(&self) -> Wiped {
        self.0.material.encode(KeyEncoding::Pkcs8).1
    }

    /// A second handle to the same key. The secret is wiped when the last handle is dropped.
    ///
    /// This stands in for `Clone`, so that each copy of a key is easy to find in the source.
    pub fn duplicate(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// Whether `der` is this key as it is usually written, which is quicker to tell than to parse.
    pub(crate) fn is_encoded_as(&self, der: &[u8]) -> bool {
        let encodings = [KeyEncoding::Traditional, KeyEncoding::Pkcs8];
        (encodings.iter()).any(|encoding| *self.0.material.encode(*encoding).1 == der)
    }

    /// Checks that the numbers stored in the key fit together.
    pub(crate) fn check_numbers(&self) -> Result<(), KeyError> {
        if self.0.material.has_wrong_point {
            return Err(KeyError::Inconsistent);
        }
        parse::check_rsa(&self.0.material)
    }

    /// Checks that Go would load the key and use it in a handshake.
    ///
    /// Go ignores the point stored in an ECDSA key, so a wrong one is no fault here.
    pub(crate) fn check_as_go(&self) -> Result<(), KeyError> {
        match self.0.material.kind {
            Kind::Ec(Curve::P224) => Err(KeyError::UnsupportedAlgorithm),
            _ => parse::check_rsa(&self.0.material),
        }
    }

    pub(crate) fn signer(&self) -> Result<&KeyPair, KeyError> {
        let signer = self
            .0
            .signer
            .get_or_init(|| KeyPair::load(&self.0.material));
        signer.as_ref().ok_or(KeyError::CannotSign)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let public = self.public_key();
        write!(f, "PrivateKey({public}, {})", public.fingerprint())
    }
}
