//! One CA of a keyset: its id, its certificate and its key.

use std::fmt;
use std::sync::Arc;

use time::OffsetDateTime;
use x509_parser::num_bigint::BigUint;

use super::error::KeysetError;
use crate::text::Wiped;
use crate::value::{one_word_of, whole_seconds};
use crate::x509::{
    Certificate, KeyError, PrivateKey, PublicKey, Serial, Signer, SigningKey, random,
};

/// One CA of a [`Keyset`](super::Keyset).
pub struct Generation {
    pub(super) id: Id,
    pub(super) certificate: Option<Certificate>,
    pub(super) key: Option<CaKey>,
    pub(super) distrusted: Option<OffsetDateTime>,
    /// The PEM as it was read, so that rewriting a keyset changes no existing entry.
    pub(super) certificate_pem: Option<Vec<u8>>,
    pub(super) key_pem: Option<Wiped>,
    /// The certificates that its leaves also send, for those who trust only an earlier CA. kOps's
    /// format has no place for them, so the ledger keeps them.
    pub(super) cross_chain: Vec<Certificate>,
}

impl Generation {
    pub(super) fn new(id: Id, certificate: Certificate, key: Option<CaKey>) -> Self {
        let mut generation = Self::blank(id);
        generation.set_certificate(certificate);
        if let Some(key) = key {
            generation.set_key(key);
        }
        generation
    }

    /// One with neither a certificate nor a key.
    pub(super) fn blank(id: Id) -> Self {
        Self {
            id,
            certificate: None,
            key: None,
            distrusted: None,
            certificate_pem: None,
            key_pem: None,
            cross_chain: Vec::new(),
        }
    }

    pub(super) fn set_certificate(&mut self, certificate: Certificate) {
        self.certificate_pem = Some(certificate.to_pem().into_bytes());
        self.certificate = Some(certificate);
    }

    pub(super) fn set_key(&mut self, key: CaKey) {
        let pem = key.in_memory().map(PrivateKey::traditional_pem);
        self.key_pem = pem.map(|pem| Wiped::new(pem.as_bytes().to_vec()));
        self.key = Some(key);
    }

    pub(super) fn duplicate(&self) -> Self {
        Self {
            id: self.id.clone(),
            certificate: self.certificate.clone(),
            key: self.key.as_ref().map(CaKey::duplicate),
            distrusted: self.distrusted,
            certificate_pem: self.certificate_pem.clone(),
            key_pem: self.key_pem.clone(),
            cross_chain: self.cross_chain.clone(),
        }
    }

    pub(crate) fn key(&self) -> Option<&CaKey> {
        self.key.as_ref()
    }

    /// The key, if it is in memory.
    pub(crate) fn private_key(&self) -> Option<&PrivateKey> {
        self.key.as_ref()?.in_memory()
    }

    /// The id that kOps shows: a decimal number that grows with each generation.
    pub fn id(&self) -> &str {
        &self.id.text
    }

    /// The CA's certificate. kOps allows an entry without one.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.certificate.as_ref()
    }

    /// Whether the keyset has this CA's private key, be it encrypted or behind a
    /// [`Signer`](crate::Signer).
    pub fn has_private_key(&self) -> bool {
        self.key.is_some()
    }

    /// When it left the trust bundle, if it has.
    pub fn distrusted_at(&self) -> Option<OffsetDateTime> {
        self.distrusted
    }

    pub(crate) fn is_trusted(&self) -> bool {
        self.distrusted.is_none()
    }

    pub(super) fn distrust(&mut self, now: OffsetDateTime) {
        self.distrusted.get_or_insert(whole_seconds(now));
    }
}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation")
            .field("id", &self.id.text)
            .field("certificate", &self.certificate)
            .field("distrusted", &self.distrusted)
            .finish_non_exhaustive()
    }
}

/// The part that a CA plays in its keyset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum CaState {
    /// It signs, and is trusted.
    Primary,
    /// It is in the trust bundle, and does not sign.
    Trusted,
    /// It has left the trust bundle.
    Distrusted,
}

one_word_of!(CaState, "state");

/// A generation's id. Orders as in kOps: ids that are not numbers first, then numbers by value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    pub(super) number: Option<BigUint>,
    pub(super) text: String,
}

impl Id {
    pub(super) fn parse(text: &str) -> Self {
        let is_number = text.bytes().all(|b| b.is_ascii_digit());
        Self {
            number: is_number.then(|| text.parse().ok()).flatten(),
            text: text.to_owned(),
        }
    }

    /// A new id as kOps makes it: Unix nanoseconds, then 32 random bits. It exceeds `last` whatever
    /// the clock says, since the order of ids decides a keyset's phase.
    pub(super) fn next(last: Option<&Self>, now: OffsetDateTime) -> Result<Self, KeyError> {
        let mut high = BigUint::from(now.unix_timestamp_nanos().unsigned_abs());
        if let Some(last) = last.and_then(|id| id.number.as_ref()) {
            high = high.max((last >> 32u8) + 1u8);
        }
        let low = u32::from_be_bytes(random()?);
        Ok(Self::of_number((high << 32u8) + low))
    }

    /// As in kOps, an existing CA's id is its serial where that keeps the order.
    pub(super) fn for_import(
        serial: &Serial,
        last: Option<&Self>,
        now: OffsetDateTime,
    ) -> Result<Self, KeyError> {
        let fresh = Self::next(last, now)?;
        let own = Self::of_number(BigUint::from_bytes_be(&serial.bytes()));
        let is_after_last = last.is_none_or(|last| own.number > last.number);
        let is_in_order = is_after_last && own <= fresh;
        Ok(if is_in_order { own } else { fresh })
    }

    /// The serial of a CA that is made under this id. As in kOps, it is the same number.
    pub(super) fn to_serial(&self) -> Serial {
        let bytes = self.number.as_ref().map(BigUint::to_bytes_be);
        Serial::from_bytes(&bytes.unwrap_or_default())
    }

    fn of_number(number: BigUint) -> Self {
        Self {
            text: number.to_string(),
            number: Some(number),
        }
    }
}

// A CA's private key, wherever it is.

/// How an encrypted `privateMaterial` begins.
pub(crate) const ENCRYPTED: &[u8] = b"-----BEGIN AGE ENCRYPTED FILE-----";

/// Plans and previews treat a CA with any of these as able to sign. An external signer is called,
/// or an encrypted key refused, only when a signature is really made.
#[derive(Debug)]
pub(crate) enum CaKey {
    InMemory(PrivateKey),
    External(Arc<dyn Signer>),
    /// The store has it, and no identity was given to decrypt it.
    Encrypted,
}

impl CaKey {
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::InMemory(key) => Self::InMemory(key.duplicate()),
            Self::External(signer) => Self::External(Arc::clone(signer)),
            Self::Encrypted => Self::Encrypted,
        }
    }

    pub(crate) fn in_memory(&self) -> Option<&PrivateKey> {
        match self {
            Self::InMemory(key) => Some(key),
            Self::External(_) | Self::Encrypted => None,
        }
    }

    /// Unknown while the key is encrypted.
    pub(crate) fn public_key(&self) -> Option<&PublicKey> {
        self.signing_key().ok().map(SigningKey::public_key)
    }

    pub(crate) fn signing_key(&self) -> Result<SigningKey<'_>, KeysetError> {
        match self {
            Self::InMemory(key) => Ok(SigningKey::InMemory(key)),
            Self::External(signer) => Ok(SigningKey::External(&**signer)),
            Self::Encrypted => Err(KeysetError::KeyEncrypted),
        }
    }
}
