//! The status as text and as metrics.

use std::fmt;

use time::OffsetDateTime;

use super::{KeysetStatus, LeafState, LeafStatus, Status, UnmanagedLeaf};
use crate::keyset::{CaState, Phase};
use crate::report::Metrics;
use crate::text::{Page, Style, Table, counted, group_by};
use crate::value::show_moment;

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = &mut Page::new(f);
        keysets(page, &self.keysets, self.now)?;
        leaves(page, &self.leaves, self.now)?;
        undelivered(page, &self.leaves, self.now)?;
        unmanaged(page, "SIGNED OUTSIDE THE SPEC", &self.signed, self.now)?;
        unmanaged(page, "LEFT THE SPEC, STILL VALID", &self.removed, self.now)?;

        page.gap();
        let ends = self.signed.iter().map(|each| each.not_after);
        if let Some(end) = ends.min().filter(|end| Some(*end) < self.next_due) {
            page.say(format_args!(
                "note: nothing renews a certificate that was signed outside the spec, and the first expires on {}",
                show_moment(end, self.now)
            ))?;
        }
        let waiting = self.keysets.iter();
        let waiting = waiting.filter(|keyset| keyset.next.remedy.is_some());
        let steps = group_by(waiting, |keyset| keyset.next.remedy.as_ref());
        for keysets in &steps {
            let names = page.list(keysets.iter().map(|keyset| &keyset.name));
            if let Some(first) = keysets.first() {
                first.next.write(page, &format!("next for {names}"))?;
            }
        }
        for advice in &self.leaf_advice {
            advice.write(page, "next")?;
        }

        page.gap();
        if steps.is_empty() && self.leaf_advice.is_empty() {
            self.write_next_due(page)
        } else {
            page.headline(Style::Warning, "Action needed", self.deadline())
        }
    }
}

impl Status {
    fn write_next_due(&self, page: &mut Page<'_, '_>) -> fmt::Result {
        let Some(date) = self.next_due.map(|due| show_moment(due, self.now)) else {
            return page.headline(Style::Good, "Nothing to do", ".");
        };
        let renewals = self.leaves.iter().filter_map(|leaf| leaf.renew_after);
        let what = match renewals
            .filter(|time| show_moment(*time, self.now) == date)
            .count()
        {
            0 => "a CA is".to_owned(),
            leaves => counted(leaves, "leaf is", "leaves are"),
        };
        let rest = format!(" until {date}, when {what} due.");
        page.headline(Style::Good, "Nothing to do", rest)
    }

    /// What is not as it should be, in a few words each.
    pub(crate) fn summary(&self) -> Vec<String> {
        let keysets = self
            .keysets
            .iter()
            .filter(|each| each.next.remedy.is_some());
        let keysets = keysets.map(|keyset| match keyset.phase {
            Some(Phase::Steady) if !keyset.awaits_certificate => "due".to_owned(),
            _ => phase(keyset),
        });
        let leaves = self.leaves.iter().filter_map(|leaf| match leaf.state {
            LeafState::Valid if leaf.undelivered.is_empty() => None,
            LeafState::Valid => Some("not delivered".to_owned()),
            state => Some(state.to_string()),
        });
        let count = |words: Vec<String>, one, many| {
            let groups = group_by(words, String::clone).into_iter();
            groups.map(move |alike| format!("{} {}", counted(alike.len(), one, many), alike[0]))
        };
        let keysets = count(keysets.collect(), "keyset", "keysets");
        let mut parts = Vec::from_iter(keysets.chain(count(leaves.collect(), "leaf", "leaves")));
        if parts.is_empty() && !self.leaf_advice.is_empty() {
            parts.push("the spec is not applied".to_owned());
        }
        parts
    }

    /// How long the steps can wait, as the end of a sentence.
    fn deadline(&self) -> String {
        let cas = self.keysets.iter().flat_map(|keyset| &keyset.cas);
        let cas = cas.filter(|ca| ca.state == CaState::Primary);
        let leaves = self.leaves.iter().filter_map(LeafStatus::end_in_use);
        let leaves = leaves.chain(self.signed.iter().map(|each| each.not_after));
        match cas.map(|ca| ca.not_after).chain(leaves).min() {
            Some(end) if end < self.now => {
                format!(
                    " now: the first certificate expired on {}.",
                    show_moment(end, self.now)
                )
            }
            Some(end) => format!(
                ": take the steps above. Nothing expires before {}.",
                show_moment(end, self.now)
            ),
            None => ": nothing has been issued yet.".to_owned(),
        }
    }
}

fn keysets(page: &mut Page<'_, '_>, keysets: &[KeysetStatus], now: OffsetDateTime) -> fmt::Result {
    let mut cas = keysets.iter().flat_map(|keyset| &keyset.cas);
    let mut table = Table::with_heading(["KEYSET", "PHASE", "CA", "KEY", "EXPIRES", "SUBJECT"])
        .optional("SUBJECT");
    // Where a key lies on a token, that is worth a longer row.
    if cas.all(|ca| ca.signer.is_none()) {
        table = table.optional("KEY");
    }
    for keyset in keysets {
        let mut start = [keyset.name.to_string(), phase(keyset)];
        if keyset.cas.is_empty() {
            table.row(start.iter().map(String::as_str).chain(["-"; 4]));
        }
        for ca in &keyset.cas {
            let key = match &ca.signer {
                Some(signer) => format!("{} on {signer}", ca.key),
                None => ca.key.clone(),
            };
            let (state, end) = (ca.state.to_string(), show_moment(ca.not_after, now));
            let start = std::mem::take(&mut start).into_iter();
            table.row(start.chain([state, key, end, ca.subject.clone()]));
        }
    }
    page.table(&table)
}

pub(crate) fn cell(time: Option<OffsetDateTime>, now: OffsetDateTime) -> String {
    time.map_or("-".to_owned(), |time| show_moment(time, now))
}

fn phase(keyset: &KeysetStatus) -> String {
    match keyset.phase {
        _ if keyset.cross_signed => "cross-signed".to_owned(),
        None | Some(Phase::Steady) if keyset.awaits_certificate => "requested".to_owned(),
        Some(phase) => phase.to_string(),
        None => "missing".to_owned(),
    }
}

/// Of many leaves in one state, those that expire first are shown and the rest counted.
fn leaves(page: &mut Page<'_, '_>, leaves: &[LeafStatus], now: OffsetDateTime) -> fmt::Result {
    if leaves.is_empty() {
        return Ok(());
    }
    let mut runs = vec![Vec::from_iter(leaves)];
    if !page.shorten(leaves).1.is_empty() {
        let mut by_expiry = Vec::from_iter(leaves);
        by_expiry.sort_by_key(|leaf| (leaf.state == LeafState::Valid, leaf.not_after));
        runs = group_by(by_expiry, |leaf| leaf.state);
    }

    let mut table = Table::with_heading(["LEAF", "STATE", "KEYSET", "KEY", "EXPIRES", "RENEWS"])
        .optional("KEY")
        .optional("KEYSET");
    let mut counts = Vec::new();
    for run in &runs {
        let (shown, rest) = page.shorten(run);
        for leaf in shown {
            table.row([
                leaf.id.to_string(),
                leaf.state.to_string(),
                leaf.keyset.to_string(),
                leaf.key.as_deref().unwrap_or("-").to_owned(),
                cell(leaf.not_after, now),
                cell(leaf.renew_after, now),
            ]);
        }
        counts.extend(rest.first().map(|first| (rest.len(), first.state)));
    }
    page.gap();
    page.table(&table)?;
    for (count, state) in counts {
        page.say(format_args!("and {count} more leaves that are {state}"))?;
    }
    Ok(())
}

fn undelivered(page: &mut Page<'_, '_>, leaves: &[LeafStatus], now: OffsetDateTime) -> fmt::Result {
    let mut places = Vec::from_iter(
        leaves
            .iter()
            .flat_map(|leaf| leaf.undelivered.iter().map(|place| (&leaf.id, place))),
    );
    if places.is_empty() {
        return Ok(());
    }
    places.sort_by_key(|(_, place)| place.not_after);
    let (shown, rest) = page.shorten(&places);
    let mut table =
        Table::with_heading(["ISSUED, NOT DELIVERED", "NODE", "THE ONE IN USE EXPIRES"]);
    for (id, place) in shown {
        let end = cell(place.not_after, now);
        table.row([id.as_str(), place.node.as_deref().unwrap_or("-"), &end]);
    }
    page.gap();
    page.table(&table)?;
    if !rest.is_empty() {
        page.say(format_args!(
            "and {} more, which expire no sooner",
            rest.len()
        ))?;
    }
    Ok(())
}

fn unmanaged(
    page: &mut Page<'_, '_>,
    heading: &str,
    leaves: &[UnmanagedLeaf],
    now: OffsetDateTime,
) -> fmt::Result {
    if leaves.is_empty() {
        return Ok(());
    }
    let mut by_expiry = Vec::from_iter(leaves);
    by_expiry.sort_by_key(|leaf| leaf.not_after);
    let (shown, rest) = page.shorten(&by_expiry);
    let mut table =
        Table::with_heading([heading, "KEYSET", "EXPIRES", "SERIAL"]).optional("KEYSET");
    for leaf in shown {
        table.row([
            leaf.holder().to_owned(),
            leaf.keyset.to_string(),
            show_moment(leaf.not_after, now),
            leaf.serial.to_string(),
        ]);
    }
    page.gap();
    page.table(&table)?;
    if !rest.is_empty() {
        page.say(format_args!(
            "and {} more, which expire no sooner",
            rest.len()
        ))?;
    }
    Ok(())
}

impl Status {
    /// Names the cluster, for the `cluster` label of the metrics.
    ///
    /// The default is the spec's name. An empty name removes the label.
    #[must_use]
    pub fn cluster(mut self, name: &str) -> Self {
        self.cluster = Some(name.to_owned()).filter(|name| !name.is_empty());
        self
    }

    /// Gauges for node_exporter's textfile collector.
    pub fn to_prometheus(&self) -> String {
        self.metrics().finish()
    }

    pub(crate) fn metrics(&self) -> Metrics {
        type Sample = (Vec<(&'static str, String)>, i64);
        let (mut ends, mut phases, mut revoked): (Vec<Sample>, Vec<Sample>, Vec<Sample>) =
            Default::default();
        for keyset in &self.keysets {
            let name = || ("keyset", keyset.name.to_string());
            for ca in keyset
                .cas
                .iter()
                .filter(|ca| ca.state != CaState::Distrusted)
            {
                let labels = vec![
                    name(),
                    ("id", ca.id.clone()),
                    ("state", ca.state.to_string()),
                ];
                ends.push((labels, ca.not_after.unix_timestamp()));
            }
            for &phase in Phase::ALL {
                phases.push((
                    vec![name(), ("phase", phase.to_string())],
                    (keyset.phase == Some(phase)).into(),
                ));
            }
            revoked.push((vec![name()], keyset.revoked as i64));
        }
        let leaves = |time: fn(&LeafStatus) -> Option<OffsetDateTime>| {
            self.leaves.iter().filter_map(move |leaf| {
                let labels = vec![
                    ("leaf", leaf.id.to_string()),
                    ("keyset", leaf.keyset.to_string()),
                ];
                Some((labels, time(leaf)?.unix_timestamp()))
            })
        };

        let mut metrics = Metrics::new(self.cluster.as_deref());
        metrics.gauge(
            "etcd_pki_ca_expiry_timestamp_seconds",
            "When a trusted CA ends.",
            ends,
        );
        metrics.gauge(
            "etcd_pki_keyset_phase",
            "1 for the phase that a keyset is in.",
            phases,
        );
        metrics.gauge(
            "etcd_pki_keyset_revoked",
            "Serials that a keyset has revoked.",
            revoked,
        );
        metrics.gauge(
            "etcd_pki_leaf_expiry_timestamp_seconds",
            "When a stored leaf ends.",
            leaves(|leaf| leaf.not_after),
        );
        metrics.gauge(
            "etcd_pki_leaf_undelivered_expiry_timestamp_seconds",
            "When the leaf in use ends, where a newer one has yet to be delivered.",
            leaves(|leaf| leaf.end_in_use().filter(|_| !leaf.undelivered.is_empty())),
        );
        metrics.gauge(
            "etcd_pki_leaf_renewal_timestamp_seconds",
            "When apply will renew a leaf.",
            leaves(|leaf| leaf.renew_after),
        );
        metrics
    }
}
