//! Serial numbers and fingerprints, which people write in hex.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;
use x509_parser::num_bigint::{BigInt, Sign};

use crate::value::{ValueError, serde_as_text};

/// A certificate's serial number. It is shown in hex, and read with or without colons.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(BigInt);

impl Serial {
    /// From an unsigned big-endian number.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self(BigInt::from_bytes_be(Sign::Plus, bytes))
    }

    pub(super) fn from_twos_complement(bytes: &[u8]) -> Self {
        Self(BigInt::from_signed_bytes_be(bytes))
    }

    /// The number without its sign, big-endian. Zero is one byte.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.0.magnitude().to_bytes_be()
    }

    /// etcd drops the sign of a serial, in a CRL and in a certificate, before it compares them.
    pub(crate) fn without_sign(&self) -> Self {
        Self(self.0.magnitude().clone().into())
    }

    pub(crate) fn to_decimal(&self) -> String {
        self.0.to_string()
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0.sign() == Sign::Minus {
            "-"
        } else {
            ""
        };
        f.pad(&format!("{sign}{}", HEXLOWER.encode(&self.bytes())))
    }
}

impl fmt::Debug for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Serial({self})")
    }
}

impl FromStr for Serial {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let digits = text.trim().strip_prefix('-');
        let bytes = from_hex(digits.unwrap_or(text))
            .ok_or_else(|| ValueError::new("serial", text, "write it in hex, colons optional"))?;
        let sign = digits.map_or(Sign::Plus, |_| Sign::Minus);
        Ok(Self(BigInt::from_bytes_be(sign, &bytes)))
    }
}

serde_as_text!(Serial);

/// The SHA-256 hash of a certificate or public key in DER.
///
/// It is shown in hex, and read with or without colons.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
        Self(hash)
    }

    /// Enough to tell certificates apart in a message.
    pub(crate) fn short(&self) -> String {
        format!("{self:.12}...")
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&HEXLOWER.encode(&self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}

impl FromStr for Fingerprint {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let hash = from_hex(text).and_then(|bytes| bytes.try_into().ok());
        let reason = "write the 64 hex digits of a SHA-256 hash, colons optional";
        hash.map(Self)
            .ok_or_else(|| ValueError::new("fingerprint", text, reason))
    }
}

serde_as_text!(Fingerprint);

fn from_hex(text: &str) -> Option<Vec<u8>> {
    // The store has thousands of these, all in the plain form.
    if let Ok(bytes) = HEXLOWER.decode(text.as_bytes()) {
        return (!bytes.is_empty()).then_some(bytes);
    }
    let text = text.trim().to_ascii_lowercase();
    let mut digits = text.strip_prefix("0x").unwrap_or(&text).replace(':', "");
    if digits.len() % 2 == 1 {
        digits.insert(0, '0');
    }
    let bytes = HEXLOWER.decode(digits.as_bytes()).ok();
    bytes.filter(|bytes| !bytes.is_empty())
}
