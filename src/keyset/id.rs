use time::OffsetDateTime;
use x509_parser::num_bigint::BigUint;

use crate::x509::{KeyError, Serial, random};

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
