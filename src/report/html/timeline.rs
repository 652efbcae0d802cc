//! When each CA and each group of leaves ends, on an axis that gives the near future most room.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use time::{Duration, OffsetDateTime};

use super::families::{Family, distinct};
use super::{Health, as_code};
use crate::report::contents::CheckedCertificate;
use crate::report::finding::count;
use crate::text::counted;
use crate::value::show_date;

/// How many rows with time to spare are shown. Every other row is.
const SOUND_ROWS: usize = 20;

/// The marks on the axis: days from now, position in percent, and label.
const TICKS: [(i64, f64, &str); 7] = [
    (-30, 1.5, ""),
    (0, 11.0, "now"),
    (7, 26.0, "1 week"),
    (30, 42.0, "30 days"),
    (90, 58.0, "90 days"),
    (365, 75.0, "1 year"),
    (3650, 93.0, "10 years"),
];

pub(crate) struct Timeline {
    now: OffsetDateTime,
    /// The first to end comes first.
    rows: Vec<Row>,
}

struct Row {
    /// HTML, in which names are already escaped.
    label: String,
    first: OffsetDateTime,
    last: OffsetDateTime,
    ends_soon: bool,
    /// Whether a leaf relies on it, or it is one.
    is_needed: bool,
}

impl Timeline {
    pub(crate) fn new(families: &[Family<'_>], now: OffsetDateTime, window: Duration) -> Self {
        let mut rows = Vec::new();
        let mut cas = BTreeMap::new();
        for family in families {
            for ca in &family.lineage.cas {
                let key = (ca.not_after(), ca.fingerprint());
                cas.entry(key).or_insert((*ca, false)).1 |= !family.leaves.is_empty();
            }

            let mut alike = BTreeMap::<_, Vec<&CheckedCertificate>>::new();
            for checked in family.leaves.iter().map(|leaf| leaf.checked) {
                let left = checked.expires - now;
                let stretch = TICKS.partition_point(|(days, ..)| Duration::days(*days) <= left);
                let ends_with_ca = checked.expires < checked.trace.certificate.not_after();
                let mut issuers = checked.trace.issuers.iter();
                let ca_ends_soon = issuers.any(|ca| ca.not_after() - now <= window);
                let ends_soon = ca_ends_soon || left <= checked.trace.leaf_window;
                let key = (stretch, ends_soon, ends_with_ca);
                alike.entry(key).or_default().push(checked);
            }
            let signer = family.lineage.signer();
            for ((_, ends_soon, ends_with_ca), leaves) in alike {
                rows.extend(Row::of_leaves(&leaves, &signer, ends_soon, ends_with_ca));
            }
        }
        rows.extend(cas.into_values().map(|(ca, is_needed)| {
            let remark = if is_needed {
                ""
            } else {
                " <small>signed none of the leaves</small>"
            };
            Row {
                label: format!("CA {}{remark}", as_code(&ca.subject().to_string())),
                first: ca.not_after(),
                last: ca.not_after(),
                ends_soon: ca.not_after() - now <= window,
                is_needed,
            }
        }));
        rows.sort_by_key(|row| row.first);
        Self { now, rows }
    }

    fn health(&self, row: &Row) -> Health {
        if row.first < self.now && row.is_needed {
            Health::Error
        } else if row.ends_soon {
            Health::Warning
        } else {
            Health::Sound
        }
    }

    /// In percent. Time runs evenly between two ticks.
    fn position(&self, time: OffsetDateTime) -> f64 {
        let days = (time - self.now) / Duration::DAY;
        let after = TICKS.partition_point(|(tick, ..)| (*tick as f64) < days);
        match (TICKS[..after].last(), TICKS.get(after)) {
            (Some((start, left, _)), Some((end, right, _))) => {
                left + (right - left) * (days - *start as f64) / (end - start) as f64
            }
            (None, _) => TICKS[0].1,
            (_, None) => 98.0,
        }
    }

    fn row(&self, f: &mut Formatter<'_>, row: &Row) -> fmt::Result {
        let health = self.health(row);
        write!(
            f,
            r#"<tr class="{}"><th scope="row">{}</th><td><svg class="bar" aria-hidden="true">"#,
            health.class(),
            row.label
        )?;
        for (_, x, _) in &TICKS[1..] {
            write!(f, r#"<line x1="{x}%" x2="{x}%" y2="100%"/>"#)?;
        }
        let [now, first, last] = [self.now, row.first, row.last].map(|time| self.position(time));
        let (left, width) = (now.min(first), now.max(last) - now.min(first));
        write!(
            f,
            r#"<rect x="{left:.1}%" y="11" width="{width:.1}%" height="8"/>"#
        )?;
        write!(f, r#"<circle cx="{first:.1}%" cy="15" r="6"/>"#)?;
        if last > first {
            write!(f, r#"<circle cx="{last:.1}%" cy="15" r="6"/>"#)?;
        }

        let (first, last) = (show_date(row.first), show_date(row.last));
        write!(f, r#"</svg></td><td class="when"><span>"#)?;
        if health != Health::Sound {
            write!(f, "{} ", health.sign())?;
        }
        write!(f, "{}</span> <small>{first}", relative(row.first, self.now))?;
        if last != first {
            write!(f, " to {last}")?;
        }
        writeln!(f, "</small></td></tr>")
    }
}

impl Row {
    fn of_leaves(
        leaves: &[&CheckedCertificate],
        signer: &str,
        ends_soon: bool,
        ends_with_ca: bool,
    ) -> Option<Self> {
        let ends = || leaves.iter().map(|leaf| leaf.expires);
        let mut label = match leaves {
            [leaf] => as_code(&leaf.file),
            _ => format!(
                "{} of {}",
                counted(distinct(leaves), "leaf", "leaves"),
                as_code(signer)
            ),
        };
        if ends_with_ca {
            label += " <small>cut short by a CA</small>";
        }
        Some(Self {
            label,
            first: ends().min()?,
            last: ends().max()?,
            ends_soon,
            is_needed: true,
        })
    }
}

impl Display for Timeline {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, r#"<section id="expiry"><h2>What expires when</h2>"#)?;
        write!(
            f,
            r#"<div class="scroll"><table class="timeline"><tr><td></td><td><svg class="axis">"#
        )?;
        for (_, x, label) in &TICKS[1..] {
            write!(f, r#"<text x="{x}%" y="14">{label}</text>"#)?;
        }
        writeln!(f, "</svg></td><td></td></tr>")?;

        let is_urgent = |row| self.health(row) != Health::Sound;
        let urgent = self.rows.iter().rposition(is_urgent).map_or(0, |at| at + 1);
        let (shown, later) = self.rows.split_at(self.rows.len().min(urgent + SOUND_ROWS));
        shown.iter().try_for_each(|row| self.row(f, row))?;
        writeln!(f, "</table></div>")?;
        if let Some(next) = later.first() {
            let more = counted(later.len(), "more row", "more rows");
            let date = show_date(next.first);
            writeln!(
                f,
                r#"<p class="hint">Not shown: {more}, for what ends on {date} or later.</p>"#
            )?;
        }
        writeln!(f, "</section>")
    }
}

/// `in 3 days`, `2 hours ago`.
pub(crate) fn relative(time: OffsetDateTime, now: OffsetDateTime) -> String {
    let minutes = (time - now).whole_minutes().unsigned_abs();
    let units = [(365 * 24 * 60, "year"), (24 * 60, "day"), (60, "hour")];
    let unit = units.into_iter().find(|(size, _)| minutes >= 2 * size);
    let (size, name) = unit.unwrap_or((1, "minute"));
    // Days are rounded down, as in the findings. A CA made for ten years should not read as nine.
    let slack = if name == "year" { size / 12 } else { 0 };
    let span = count((minutes + slack) / size, name);
    if time < now {
        format!("{span} ago")
    } else {
        format!("in {span}")
    }
}
