//! What one operation gave for many clusters, as a table, JSON and metrics.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::ser::{SerializeMap, SerializeStruct};
use serde::{Serialize, Serializer};
use serde_json::json;
use time::OffsetDateTime;

use super::evidence::ProbeReport;
use super::plan::Plan;
use super::status::{Status, cell};
use crate::error::{ProjectError, Remedy};
use crate::notice::Advice;
use crate::report::Metrics;
use crate::text::{Page, Style, Table, counted, group_by, printable};
use crate::value::{Name, show_time};

/// What one operation of a [`Fleet`](crate::Fleet) gave for each cluster. Those with an error come
/// first, and then the one that falls due first.
///
/// It shows itself as [text](crate#text) through `Display` and as JSON through `Serialize`.
#[derive(Debug)]
#[must_use = "it holds the errors"]
pub struct Overview {
    operation: &'static str,
    clusters: Vec<Cluster>,
    now: OffsetDateTime,
}

/// What an [`Overview`] holds for one cluster.
#[derive(Debug, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum ClusterResult {
    /// Its status.
    Status(Status),
    /// What was or would be changed. The plan of an unfinished job is not [ok](Plan::is_ok).
    Plan(Plan),
    /// What its members show.
    Probe(ProbeReport),
    /// Why the job was refused, or could not be done.
    #[serde(skip)]
    Error(ProjectError),
}

#[derive(Debug)]
struct Cluster {
    spec: PathBuf,
    /// `None` if the spec was not opened.
    name: Option<Name>,
    result: ClusterResult,
    is_strict: bool,
    /// The caller's words for the remedies of an error.
    remedies: Vec<Advice>,
}

impl Overview {
    pub(crate) fn new(
        operation: &'static str,
        results: impl Iterator<Item = (PathBuf, Option<Name>, ClusterResult)>,
        now: OffsetDateTime,
    ) -> Self {
        let mut clusters = Vec::from_iter(results.map(|(spec, name, result)| Cluster {
            spec,
            name,
            result,
            is_strict: false,
            remedies: Vec::new(),
        }));
        clusters.sort_by_cached_key(|each| (each.error().is_none(), each.due(), each.spec.clone()));
        Self {
            operation,
            clusters,
            now,
        }
    }

    /// The path of each spec, with its result.
    pub fn results(&self) -> impl Iterator<Item = (&Path, &ClusterResult)> {
        self.clusters.iter().map(|each| (&*each.spec, &each.result))
    }

    /// The same for those that have an error.
    pub fn errors(&self) -> impl Iterator<Item = (&Path, &ProjectError)> {
        self.clusters
            .iter()
            .filter_map(|each| Some((&*each.spec, each.error()?)))
    }

    /// Whether no cluster has an error, an unfinished plan, or a probe that is not ok.
    pub fn is_ok(&self) -> bool {
        self.clusters.iter().all(Cluster::is_ok)
    }

    /// Whether the job [could not be done](ProjectError::Failed) for some cluster.
    pub fn has_failed(&self) -> bool {
        self.errors()
            .any(|(_, error)| matches!(error, ProjectError::Failed(_)))
    }

    /// Makes more count against [`is_ok`](Self::is_ok): a status in which anything
    /// [is due](Status::is_anything_due), a plan with any step, and a probe with a warning.
    pub fn strict(mut self) -> Self {
        for cluster in &mut self.clusters {
            cluster.is_strict = true;
            if let ClusterResult::Probe(probed) = &mut cluster.result {
                probed.report = std::mem::take(&mut probed.report).strict();
            }
        }
        self
    }

    /// Adds your own words for each [`Remedy`] on the spec at a path, such as a command to paste.
    /// `condition` gives the words that lead up to those of an error's remedy.
    pub fn with_commands(
        mut self,
        condition: impl Fn(&Remedy) -> &'static str,
        command_for: impl Fn(&Remedy, &Path) -> String,
    ) -> Self {
        let add = |mut cluster: Cluster| {
            let command = |remedy: &Remedy| command_for(remedy, &cluster.spec);
            cluster.result = match cluster.result {
                ClusterResult::Status(status) => {
                    ClusterResult::Status(status.with_commands(command))
                }
                ClusterResult::Plan(plan) => ClusterResult::Plan(plan.with_commands(command)),
                ClusterResult::Probe(probed) => ClusterResult::Probe(probed.with_commands(command)),
                ClusterResult::Error(error) => {
                    let advice = error.remedies().into_iter().map(|remedy| Advice {
                        text: condition(&remedy).to_owned(),
                        command: Some(command(&remedy)),
                        remedy: Some(remedy),
                    });
                    cluster.remedies = advice.collect();
                    ClusterResult::Error(error)
                }
            };
            cluster
        };
        self.clusters = self.clusters.into_iter().map(add).collect();
        self
    }

    /// The gauges of each status or probe, for node_exporter's textfile collector. The label `spec`
    /// keeps clusters of one name apart, and `etcd_pki_spec_failed` tells which have an error.
    pub fn to_prometheus(&self) -> String {
        let mut metrics = Metrics::new(None);
        for cluster in &self.clusters {
            let spec = ("spec", cluster.label());
            let labels = vec![("command", self.operation.to_owned()), spec.clone()];
            metrics.gauge(
                "etcd_pki_spec_failed",
                "Whether the command could not do its job for a spec.",
                [(labels, cluster.error().is_some().into())],
            );
            match &cluster.result {
                ClusterResult::Status(status) => metrics.merge(status.metrics(), &spec),
                ClusterResult::Probe(probed) => metrics.merge(probed.metrics(), &spec),
                ClusterResult::Plan(_) | ClusterResult::Error(_) => {}
            }
        }
        metrics.finish()
    }

    fn table(&self, page: &Page<'_, '_>) -> Table {
        let due = if self.operation == "probe" {
            "EXPIRES"
        } else {
            "DUE"
        };
        let mut table =
            Table::with_heading(["SPEC", "NAME", due, "RESTART", "RESULT"]).optional("NAME");
        for cluster in &self.clusters {
            let restart = match cluster.restart() {
                [] => "-".to_owned(),
                names => page.list(names),
            };
            table.row([
                cluster.label(),
                cluster.name.as_ref().map_or("-", Name::as_str).to_owned(),
                cell(cluster.due(), self.now),
                restart,
                cluster.summary(),
            ]);
        }
        table
    }

    fn conclude(&self, page: &mut Page<'_, '_>) -> fmt::Result {
        let may_have_restarted = |each: &Cluster| matches!(&each.result, ClusterResult::Status(status) if !status.restart.is_empty());
        if self.clusters.iter().any(may_have_restarted) {
            page.say("note: a store does not know who has restarted already. A probe tells that")?;
            page.gap();
        }
        let total = counted(self.clusters.len(), "cluster", "clusters");
        let some = |is_meant: fn(&&Cluster) -> bool| {
            let names = Vec::from_iter(self.clusters.iter().filter(is_meant).map(Cluster::label));
            (!names.is_empty())
                .then(|| format!(" for {} of {total}: {}.", names.len(), page.list(&names)))
        };
        if let Some(rest) = some(|each| each.error().is_some()) {
            page.headline(Style::Bad, "Failed", rest)
        } else if let Some(rest) = some(|each| each.needs_action()) {
            page.headline(Style::Warning, "Action needed", rest)
        } else {
            page.headline(Style::Good, "Done", format!(": {total}."))
        }
    }
}

impl Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            for cluster in &self.clusters {
                let result: &dyn Display = match &cluster.result {
                    ClusterResult::Status(status) => status,
                    ClusterResult::Plan(plan) => plan,
                    ClusterResult::Probe(probed) => probed,
                    ClusterResult::Error(_) => continue,
                };
                Page::new(f).headline(Style::Heading, &cluster.label(), "")?;
                result.fmt(f)?;
                writeln!(f)?;
            }
        }
        let page = &mut Page::new(f);
        page.table(&self.table(page))?;

        let (failed, others): (Vec<_>, Vec<_>) = self
            .clusters
            .iter()
            .partition(|each| each.error().is_some());
        let advised = others
            .into_iter()
            .filter(|each| !page.is_full() && !each.advice().is_empty());
        let advised = Vec::from_iter(advised);
        let (shown, rest) = page.shorten(&advised);
        for cluster in failed.iter().chain(shown) {
            page.gap();
            cluster.write_details(page)?;
        }
        page.gap();
        if !rest.is_empty() {
            page.say(format_args!(
                "and {} more clusters with notes or next steps",
                rest.len()
            ))?;
            page.gap();
        }
        self.conclude(page)
    }
}

impl Serialize for Overview {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Overview", 3)?;
        fields.serialize_field("version", &1)?;
        fields.serialize_field("ok", &self.is_ok())?;
        fields.serialize_field("clusters", &self.clusters)?;
        fields.end()
    }
}

impl Cluster {
    /// The path of the spec. An odd one is quoted and escaped, so that no two look the same.
    fn label(&self) -> String {
        match self.spec.to_str() {
            Some(path) if printable(path) == path => path.to_owned(),
            _ => format!("{:?}", self.spec),
        }
    }

    fn error(&self) -> Option<&ProjectError> {
        match &self.result {
            ClusterResult::Error(error) => Some(error),
            _ => None,
        }
    }

    fn is_ok(&self) -> bool {
        match &self.result {
            ClusterResult::Status(status) => {
                !(self.is_strict && status.is_anything_due(status.now))
            }
            ClusterResult::Plan(plan) => {
                plan.is_ok() && (!self.is_strict || plan.steps().is_empty())
            }
            ClusterResult::Probe(probed) => probed.report().is_ok(),
            ClusterResult::Error(_) => false,
        }
    }

    fn needs_action(&self) -> bool {
        let is_waiting = match &self.result {
            ClusterResult::Plan(plan) => !plan.is_applied() && !plan.steps().is_empty(),
            _ => !self.advice().is_empty(),
        };
        is_waiting || !self.is_ok() || !self.restart().is_empty()
    }

    /// What is missing or not delivered is due at once, however long the rest would last.
    fn due(&self) -> Option<OffsetDateTime> {
        match &self.result {
            ClusterResult::Status(status) if status.is_anything_due(status.now) => {
                status.next_due().map(|due| due.min(status.now))
            }
            ClusterResult::Status(status) => status.next_due(),
            ClusterResult::Plan(plan) => plan.first_due,
            ClusterResult::Probe(probed) => probed.report().expires(),
            ClusterResult::Error(_) => None,
        }
    }

    fn restart(&self) -> &[String] {
        match &self.result {
            ClusterResult::Status(status) => &status.restart,
            ClusterResult::Plan(plan) => plan.restart(),
            ClusterResult::Probe(probed) => probed.restart(),
            ClusterResult::Error(_) => &[],
        }
    }

    fn summary(&self) -> String {
        let parts = match &self.result {
            ClusterResult::Status(status) => status.summary(),
            ClusterResult::Plan(plan) => {
                let steps = group_by(plan.steps(), |step| step.action()).into_iter();
                let steps = steps.map(|alike| format!("{} {}", alike[0].action(), alike.len()));
                let shortfall = (!plan.is_ok()).then(|| "not finished".to_owned());
                shortfall.into_iter().chain(steps).collect()
            }
            ClusterResult::Probe(probed) => {
                let findings = group_by(probed.report().findings(), |each| each.code()).into_iter();
                findings
                    .map(|alike| format!("{} {}", alike.len(), alike[0].code()))
                    .collect()
            }
            ClusterResult::Error(ProjectError::Refused(_)) => vec!["refused".to_owned()],
            ClusterResult::Error(_) => vec!["error".to_owned()],
        };
        if parts.is_empty() {
            "nothing to do".to_owned()
        } else {
            parts.join(", ")
        }
    }

    /// What to know and to do, each with the word that its line starts with.
    fn advice(&self) -> Vec<(String, Advice)> {
        let next = |advice: &Advice| ("next".to_owned(), advice.clone());
        match &self.result {
            ClusterResult::Status(status) => {
                let steps = status.keysets.iter().map(|keyset| &keyset.next);
                let steps = group_by(steps.filter(|step| step.remedy.is_some()), |step| {
                    &step.remedy
                });
                steps
                    .iter()
                    .map(|alike| alike[0])
                    .chain(&status.leaf_advice)
                    .map(next)
                    .collect()
            }
            ClusterResult::Plan(plan) => {
                let notices = plan.notices().iter();
                let notices = notices.map(|notice| ("note".to_owned(), notice.advice.clone()));
                notices.chain(plan.next().iter().map(next)).collect()
            }
            ClusterResult::Probe(probed) => {
                let findings = probed.report().findings().iter().map(|finding| {
                    let text = format!(
                        "{}: {}; {}",
                        finding.file(),
                        finding.message(),
                        finding.fix()
                    );
                    (finding.severity().to_string(), Advice::new(text, None))
                });
                findings.collect()
            }
            ClusterResult::Error(_) => Vec::new(),
        }
    }

    fn write_details(&self, page: &mut Page<'_, '_>) -> fmt::Result {
        page.headline(Style::Heading, &self.label(), "")?;
        if let Some(error) = self.error() {
            for line in format!("{}: {error}", self.summary()).lines() {
                page.say(format_args!("  {line}"))?;
            }
        }
        for remedy in &self.remedies {
            page.advise(format_args!("  {}", remedy.text), remedy.command.as_deref())?;
        }
        for alike in group_by(self.advice(), |(label, _)| label.clone()) {
            let (shown, rest) = page.shorten(&alike);
            for (label, advice) in shown {
                advice.write(page, &format!("  {label}"))?;
            }
            if !rest.is_empty() {
                page.say(format_args!("  and {} more like these", rest.len()))?;
            }
        }
        Ok(())
    }
}

impl Serialize for Cluster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("spec", self.spec.to_str().unwrap_or(&self.label()))?;
        fields.serialize_entry("name", &self.name)?;
        fields.serialize_entry("ok", &self.is_ok())?;
        fields.serialize_entry("due", &self.due().map(show_time))?;
        fields.serialize_entry("restart", self.restart())?;
        if let Some(error) = self.error() {
            let (kind, is_refusal) = (error.kind(), matches!(error, ProjectError::Refused(_)));
            let details = json!({
                "code": if is_refusal { kind.into() } else { "failed" },
                "kind": kind.to_string(),
                "passing": kind.is_passing(),
                "message": error.to_string(),
                "next": Vec::from_iter(self.remedies.iter().map(|remedy| &remedy.command)),
            });
            fields.serialize_entry("error", &details)?;
        } else {
            fields.serialize_entry("result", &self.result)?;
        }
        fields.end()
    }
}
