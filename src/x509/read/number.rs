//! Serial numbers and fingerprints, which people write in hex.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use num_bigint::{BigInt, Sign};

use crate::value::{ValueError, serde_as_text};

/// A certificate's serial number. It is shown in hex, and read with or without colons.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Serial {
    negative: bool,
    /// Big-endian, without leading zeros. Zero is one byte.
    magnitude: Vec<u8>,
}

impl Serial {
    /// From an unsigned big-endian number.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        let mut magnitude: Vec<u8> = bytes.iter().copied().skip_while(|b| *b == 0).collect();
        magnitude.resize(magnitude.len().max(1), 0);
        Self {
            negative: false,
            magnitude,
        }
    }

    pub(super) fn from_twos_complement(bytes: &[u8]) -> Self {
        match bytes {
            [0x80..=0xff, ..] => Self {
                negative: true,
                magnitude: BigInt::from_signed_bytes_be(bytes).to_bytes_be().1,
            },
            _ => Self::from_bytes(bytes),
        }
    }

    /// The unsigned big-endian number.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.magnitude
    }

    pub(crate) fn is_negative(&self) -> bool {
        self.negative
    }

    pub(crate) fn to_decimal(&self) -> String {
        let sign = if self.negative {
            Sign::Minus
        } else {
            Sign::Plus
        };
        BigInt::from_bytes_be(sign, &self.magnitude).to_string()
    }
}

impl Ord for Serial {
    fn cmp(&self, other: &Self) -> Ordering {
        let (ours, theirs) = (&self.magnitude, &other.magnitude);
        let by_size = (ours.len(), ours).cmp(&(theirs.len(), theirs));
        let by_sign = other.negative.cmp(&self.negative);
        by_sign.then(if self.negative {
            by_size.reverse()
        } else {
            by_size
        })
    }
}

impl PartialOrd for Serial {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.negative { "-" } else { "" };
        f.pad(&format!("{sign}{}", to_hex(&self.magnitude)))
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
        let mut serial = Self::from_bytes(&bytes);
        serial.negative = digits.is_some() && serial.magnitude != [0];
        Ok(serial)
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
        f.pad(&to_hex(&self.0))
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

pub(super) fn to_hex(bytes: &[u8]) -> String {
    HEXLOWER.encode(bytes)
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let text = text.trim();
    let text = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .unwrap_or(text);
    let mut digits = text.replace(':', "");
    if digits.len() % 2 == 1 {
        digits.insert(0, '0');
    }
    let bytes = HEXLOWER_PERMISSIVE.decode(digits.as_bytes()).ok();
    bytes.filter(|bytes| !bytes.is_empty())
}
