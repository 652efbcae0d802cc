//! Lengths of time and moments, as people write them.

use std::fmt;
use std::str::FromStr;

use time::format_description::well_known::Rfc3339;
use time::macros::format_description;
use time::{Date, Duration, OffsetDateTime, UtcOffset};

use super::word::{ValueError, serde_as_text};

const DAY: u32 = 86_400;
const UNITS: [(char, u32); 3] = [('d', DAY), ('h', 3600), ('m', 60)];

/// Each unit that is read, and its spellings. A month has 30 days, and a year 365.
const SPELLINGS: [(u32, &[&str]); 7] = [
    (365 * DAY, &["y", "yr", "yrs", "year", "years"]),
    (30 * DAY, &["mo", "month", "months"]),
    (7 * DAY, &["w", "wk", "wks", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (3600, &["h", "hr", "hrs", "hour", "hours"]),
    (60, &["m", "min", "mins", "minute", "minutes"]),
    (1, &["s", "sec", "secs", "second", "seconds"]),
];

/// A length of time up to 100 years, written like `365d`, `1h30m`, `1y` or `90 days`.
///
/// A year has 365 days, and a month 30.
///
/// Its serde form is that text. Reading takes any mix of units, and writing uses the largest one
/// that fits.
///
/// ```
/// use etcd_pki::Lifetime;
///
/// let lifetime: Lifetime = serde_json::from_str(r#""2160h0m0s""#)?;
/// assert_eq!(lifetime.duration().whole_days(), 90);
/// assert_eq!(serde_json::to_string(&lifetime)?, r#""90d""#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lifetime {
    seconds: u32,
}

impl Lifetime {
    const MAX: Self = Self {
        seconds: 36_525 * DAY,
    };

    /// That many days, or 100 years if that is less.
    pub const fn days(days: u16) -> Self {
        let seconds = (days as u32).saturating_mul(DAY);
        if seconds < Self::MAX.seconds {
            Self { seconds }
        } else {
            Self::MAX
        }
    }

    /// The nearest whole number of days or, for under two days, of minutes. It is never zero.
    pub(crate) fn about(length: Duration) -> Self {
        let seconds = length.whole_seconds().clamp(60, Self::MAX.seconds.into()) as u32;
        let unit = if seconds < 2 * DAY { 60 } else { DAY };
        Self {
            seconds: (seconds + unit / 2) / unit * unit,
        }
    }

    /// The same length as a [`Duration`].
    pub const fn duration(self) -> Duration {
        Duration::seconds(self.seconds as i64)
    }
}

impl FromStr for Lifetime {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let fault = |reason: &str| ValueError::new("duration", text, reason);
        let malformed =
            || fault("write a whole number and a unit, such as 365d, 12h, 1y or 90 days");
        let (mut seconds, mut rest) = (0_u64, text.trim());
        loop {
            let (count, after) = split_while(rest, |c| c.is_ascii_digit());
            let (unit, after) = split_while(after, char::is_alphabetic);
            if unit == "M" {
                return Err(fault("M may mean minutes or months; write m or months"));
            }
            let count: u32 = count.parse().map_err(|_| malformed())?;
            let (scale, _) = SPELLINGS
                .iter()
                .find(|(_, words)| words.contains(&&*unit.to_lowercase()))
                .ok_or_else(malformed)?;
            seconds = seconds.saturating_add(u64::from(count) * u64::from(*scale));
            rest = after;
            if rest.is_empty() {
                break;
            }
        }

        match u32::try_from(seconds) {
            Ok(seconds) if seconds <= Self::MAX.seconds => Ok(Self { seconds }),
            _ => Err(fault("the most is 100 years, 36525d")),
        }
    }
}

/// The start of `text` whose characters `belong`, and the rest without the spaces before it.
fn split_while(text: &str, belong: fn(char) -> bool) -> (&str, &str) {
    let (start, rest) = text.split_at(text.find(|c| !belong(c)).unwrap_or(text.len()));
    (start, rest.trim_start())
}

impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, scale) = UNITS
            .into_iter()
            .find(|(_, scale)| self.seconds.is_multiple_of(*scale))
            .unwrap_or(('s', 1));
        write!(f, "{}{unit}", self.seconds / scale)
    }
}

serde_as_text!(Lifetime);

/// Reads an RFC 3339 time, or a date such as `2027-01-31`, which means its start in UTC.
pub fn parse_time(text: &str) -> Result<OffsetDateTime, ValueError> {
    let text = text.trim();
    let date = || Date::parse(text, format_description!("[year]-[month]-[day]"));
    OffsetDateTime::parse(text, &Rfc3339)
        .or_else(|_| date().map(|date| date.midnight().assume_utc()))
        .ok()
        .and_then(|time| time.checked_to_offset(UtcOffset::UTC))
        .filter(|time| time.year() >= 0)
        .ok_or_else(|| {
            let reason = "write it as 2027-01-31 or 2027-01-31T12:00:00Z";
            ValueError::new("time", text, reason)
        })
}

/// The time in UTC without its fraction of a second, as certificates hold it.
pub(crate) fn whole_seconds(time: OffsetDateTime) -> OffsetDateTime {
    let time = time.checked_to_offset(UtcOffset::UTC).unwrap_or(time);
    time.saturating_sub(Duration::nanoseconds(time.nanosecond().into()))
}

/// `2027-01-31T12:00:00Z`
pub(crate) fn show_time(time: OffsetDateTime) -> String {
    let time = whole_seconds(time);
    let (hour, minute, second) = time.to_hms();
    format!("{}T{hour:02}:{minute:02}:{second:02}Z", time.date())
}

/// `2027-01-31`, in UTC.
pub(crate) fn show_date(time: OffsetDateTime) -> String {
    whole_seconds(time).date().to_string()
}

/// The time if it is within a week of `now`, when the hour matters, and otherwise the date.
pub(crate) fn show_moment(time: OffsetDateTime, now: OffsetDateTime) -> String {
    if (time - now).abs() <= Duration::WEEK {
        show_time(time)
    } else {
        show_date(time)
    }
}

/// A length of time as Go reads it, such as `2160h` or `1h30m0s`. It has no unit for days.
pub(crate) fn go_duration(text: &str) -> Option<Duration> {
    let is_in_number = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut seconds) = (text.strip_prefix('+').unwrap_or(text), 0.0);
    while !rest.is_empty() && text != "0" {
        let (number, after) = rest.split_at(rest.find(|c| !is_in_number(c))?);
        let unit;
        (unit, rest) = after.split_at(after.find(is_in_number).unwrap_or(after.len()));
        let units = [
            ("ns", 1e-9),
            ("us", 1e-6),
            ("µs", 1e-6),
            ("ms", 1e-3),
            ("s", 1.0),
            ("m", 60.0),
            ("h", 3600.0),
        ];
        seconds += number.parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
    }
    // Go counts nanoseconds in 63 bits.
    (!text.is_empty() && seconds < 9.2e9).then(|| Duration::seconds_f64(seconds))
}
