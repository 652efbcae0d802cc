//! Prometheus's text format.

use std::collections::BTreeMap;

use super::contents::Contents;
use super::finding::Severity;
use crate::text::printable;

type Labels = Vec<(&'static str, String)>;

/// Writes gauges that node_exporter's textfile collector accepts, whatever the labels hold.
#[derive(Debug)]
pub(crate) struct Metrics {
    text: String,
    cluster: Option<String>,
}

impl Metrics {
    /// Every series gets the label `cluster`, if there is a name for it.
    pub(crate) fn new(cluster: Option<&str>) -> Self {
        Self {
            text: String::new(),
            cluster: cluster.map(str::to_owned),
        }
    }

    /// Adds one family. A repeated series would spoil the whole file, so its lowest value stands.
    pub(crate) fn gauge(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, i64)>,
    ) {
        let mut series: BTreeMap<String, i64> = BTreeMap::new();
        for (mut labels, value) in samples {
            labels.extend(self.cluster.clone().map(|name| ("cluster", name)));
            let lowest = series.entry(show_labels(&labels)).or_insert(value);
            *lowest = value.min(*lowest);
        }

        self.text += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n");
        for (labels, value) in series {
            self.text += &format!("{name}{labels} {value}\n");
        }
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }
}

fn show_labels(labels: &Labels) -> String {
    let show = |(name, value): &(&str, String)| {
        let value = printable(value).replace('\\', "\\\\").replace('"', "\\\"");
        format!("{name}=\"{value}\"")
    };
    let pairs: Vec<String> = labels.iter().map(show).collect();
    if pairs.is_empty() {
        String::new()
    } else {
        format!("{{{}}}", pairs.join(","))
    }
}

/// The verdict and the findings, under names that start with `prefix`.
pub(crate) fn of_findings(prefix: &str, report: &Contents<'_>) -> Metrics {
    let totals = [Severity::Error, Severity::Warning].map(|severity| {
        (
            vec![("severity", severity.to_string())],
            report.total(severity).cast_signed(),
        )
    });
    let findings = report.findings.iter().map(|finding| {
        let labels = vec![
            ("severity", finding.severity().to_string()),
            ("code", finding.code().to_string()),
            ("file", finding.file().to_owned()),
        ];
        (labels, 1)
    });

    let mut metrics = Metrics::new(report.cluster);
    let ok = [(Vec::new(), report.ok.into())];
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

pub(crate) fn of_report(report: &Contents<'_>) -> String {
    let expiries = report.checked.iter().map(|checked| {
        let labels = vec![
            ("file", checked.file.clone()),
            (
                "role",
                checked
                    .role
                    .map_or_else(|| "ca".to_owned(), |role| role.to_string()),
            ),
            ("subject", checked.subject.clone()),
        ];
        (labels, checked.expires.unix_timestamp())
    });

    let mut metrics = of_findings("etcd_pki_verify", report);
    metrics.gauge(
        "etcd_pki_verify_expiry_timestamp_seconds",
        "The earliest end date along the certificate's chain.",
        expiries,
    );
    metrics.finish()
}
