//! Prometheus's text format.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::contents::Report;
use super::finding::Severity;
use crate::text::printable;
use crate::x509::Certificate;
use crate::x509::write::length_of_life;

type Labels = Vec<(&'static str, String)>;

/// Writes gauges that node_exporter's textfile collector accepts, whatever the labels hold.
#[derive(Debug)]
pub(crate) struct Metrics {
    families: Vec<Family>,
    cluster: Option<String>,
}

#[derive(Debug)]
struct Family {
    name: String,
    help: &'static str,
    /// By their labels as they are written.
    series: BTreeMap<Vec<String>, i64>,
}

impl Metrics {
    /// Every series gets the label `cluster`, if there is a name for it.
    pub(crate) fn new(cluster: Option<&str>) -> Self {
        Self {
            families: Vec::new(),
            cluster: cluster.map(str::to_owned),
        }
    }

    /// Adds one family. A repeated series would spoil the whole file, so its lowest value stands.
    pub(crate) fn gauge(
        &mut self,
        name: &str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, i64)>,
    ) {
        let cluster = self.cluster.clone().map(|name| ("cluster", name));
        let samples = samples.into_iter().map(|(labels, value)| {
            let labels = labels.iter().chain(&cluster).map(show_label);
            (labels.collect(), value)
        });
        self.add(name, help, samples);
    }

    /// Takes in the series of `other`, each with one more label.
    pub(crate) fn merge(&mut self, other: Self, label: &(&str, String)) {
        let label = show_label(label);
        for Family { name, help, series } in other.families {
            let series = series.into_iter().map(|(mut labels, value)| {
                labels.push(label.clone());
                (labels, value)
            });
            self.add(&name, help, series);
        }
    }

    fn add(
        &mut self,
        name: &str,
        help: &'static str,
        samples: impl Iterator<Item = (Vec<String>, i64)>,
    ) {
        let known = self.families.iter().position(|family| family.name == name);
        let position = known.unwrap_or_else(|| {
            let (name, series) = (name.to_owned(), BTreeMap::new());
            self.families.push(Family { name, help, series });
            self.families.len() - 1
        });
        let series = &mut self.families[position].series;
        for (labels, value) in samples {
            let lowest = series.entry(labels).or_insert(value);
            *lowest = value.min(*lowest);
        }
    }

    pub(crate) fn finish(self) -> String {
        let mut text = String::new();
        for Family { name, help, series } in self.families {
            text += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n");
            for (labels, value) in series {
                text += &match &labels[..] {
                    [] => format!("{name} {value}\n"),
                    _ => format!("{name}{{{}}} {value}\n", labels.join(",")),
                };
            }
        }
        text
    }
}

fn show_label((name, value): &(&str, String)) -> String {
    let value = printable(value).replace('\\', "\\\\").replace('"', "\\\"");
    format!("{name}=\"{value}\"")
}

/// The life in seconds of the certificate that ends a chain, by which an alert tells how early is
/// early enough. A leaf that was cut short by its CA counts for that CA's life.
pub(crate) fn lifetime<'a>(chain: impl IntoIterator<Item = &'a Certificate>) -> i64 {
    let lives = chain
        .into_iter()
        .map(|each| (Reverse(each.not_after()), length_of_life(each)));
    lives.max().map_or(0, |(_, life)| life.whole_seconds())
}

impl Report {
    /// The gauges of the verdict and the findings, under names that start with `prefix`.
    pub(crate) fn start_metrics(&self, prefix: &str) -> Metrics {
        let totals = [Severity::Error, Severity::Warning].map(|severity| {
            let labels = vec![("severity", severity.to_string())];
            (labels, self.total(severity) as i64)
        });
        let findings = self.findings.iter().map(|finding| {
            let labels = vec![
                ("severity", finding.severity().to_string()),
                ("code", finding.code().to_string()),
                ("file", finding.file().to_owned()),
            ];
            (labels, 1)
        });

        let mut metrics = Metrics::new(self.cluster.as_deref());
        let ok = [(Vec::new(), self.is_ok().into())];
        metrics.gauge(&format!("{prefix}_ok"), "Whether the check passed.", ok);
        metrics.gauge(
            &format!("{prefix}_findings"),
            "The number of findings.",
            totals,
        );
        metrics.gauge(
            &format!("{prefix}_finding"),
            "A file has a finding with this code.",
            findings,
        );
        metrics
    }
}

pub(crate) fn of_report(report: &Report) -> String {
    let (mut expiries, mut lifetimes) = (Vec::new(), Vec::new());
    for checked in report.checked() {
        let labels = vec![
            ("file", checked.file.clone()),
            ("role", checked.role_name()),
            ("subject", checked.subject.clone()),
        ];
        expiries.push((labels.clone(), checked.expires.unix_timestamp()));
        lifetimes.push((labels, lifetime(checked.trace.chain())));
    }
    let mut metrics = report.start_metrics("etcd_pki_verify");
    metrics.gauge(
        "etcd_pki_verify_expiry_timestamp_seconds",
        "The earliest end date along the certificate's chain.",
        expiries,
    );
    metrics.gauge(
        "etcd_pki_verify_lifetime_seconds",
        "How long the certificate with that end date lasts in all.",
        lifetimes,
    );
    metrics.finish()
}
