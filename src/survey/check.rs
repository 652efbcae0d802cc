//! A survey from start to end, and its account of what was read.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use time::{Duration, OffsetDateTime};

use super::catalog::Catalog;
use super::cert_manager::Forecast;
use super::logs::Evidence;
use super::members::Cluster;
use super::verdicts::{self, Verdicts};
use super::{inferred, matrix, programs};
use crate::error::Remedy;
use crate::report::{Code, Finding, Report, Severity};
use crate::scan::{
    Entry, Index, Inputs, Invocation, Lookup, Overrun, PassedOver, Scan, Skip, Workload,
};
use crate::text::limits;
use crate::value::EtcdVersion;
use crate::verify::Verifier;
use crate::x509::CertificateError;

/// Tells what etcd will make of any mix of [`Inputs`], with no more said about them.
///
/// A file that a manifest names is judged in the role, and for the hosts, that the manifest gives
/// it. Of the other files, keys are paired with certificates, CAs are found and roles are inferred.
/// Several members are also judged against each other.
///
/// ```
/// use etcd_pki::{Inputs, KeyAlgorithm, Keyset, Request, Survey};
///
/// let now = time::macros::datetime!(2027-01-31 12:00 UTC);
/// let ca = Keyset::generate("etcd-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let client = ca.issue(&Request::client("backup"), now)?;
///
/// let mut inputs = Inputs::new();
/// inputs.add_bytes("ca.crt", ca.trust_bundle().to_pem())?;
/// inputs.add_bytes("backup.crt", client.chain_pem())?;
/// assert!(Survey::new(now).check(&inputs).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Survey {
    pub(crate) options: Options,
}

impl Survey {
    /// A survey as of `now`.
    pub fn new(now: OffsetDateTime) -> Self {
        Self {
            options: Options {
                now,
                window: None,
                lookup: Lookup::default(),
            },
        }
    }

    /// Adds a folder that stands for a node's `/`, where a manifest's host paths lie.
    ///
    /// It may also hold such a folder for each member, under the member's name. Of several roots,
    /// a manifest gets the one that it lies in or that bears its member's name, or else they go
    /// with the manifests in order. With no root, a host path is looked for among the inputs, and
    /// then on this machine, unless the manifest was given as bytes.
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.lookup.roots.push(folder.into());
        self
    }

    /// How long before the end of a chain `expires-soon` is given, in place of
    /// [the default](crate::Verifier::expiry_window).
    pub fn expiry_window(mut self, window: Duration) -> Self {
        self.options.window = Some(window);
        self
    }

    /// Judges as this release of etcd would.
    ///
    /// The default is the release in the tag of each container's image, and else the newest.
    pub fn etcd_version(mut self, version: EtcdVersion) -> Self {
        self.options.lookup.version = Some(version);
        self
    }

    /// Keeps the survey from opening any file or folder of this machine, even under a root or for
    /// a manifest that was given by its path.
    ///
    /// A path in a manifest or a unit can then lead only to the inputs, and a [root](Self::root)
    /// is the start of their names.
    pub fn without_local_files(mut self) -> Self {
        self.options.lookup.is_without_local_files = true;
        self
    }

    /// Judges the inputs, on all cores. If they hold nothing to check, that is an error finding.
    pub fn check(&self, inputs: &Inputs) -> Report {
        let mut report = self.check_with(inputs, None, leave_as_is);
        if report.checked().next().is_none() && report.is_ok() {
            report.push(Finding::error(
                Code::NothingToCheck,
                list(inputs.origins()),
                if inputs.logs.is_empty() {
                    "no certificate was found to check"
                } else {
                    "no certificate was found to check, and no line of a log that is about TLS"
                },
                "name a folder, PEM file, Secret or kOps keyset with certificates, or a manifest \
                 that runs etcd with TLS",
            ));
        } else if report.is_ok() {
            report.note("not covered: the CAs that running members have loaded, the addresses that they call from, and clients whose files were not given");
        }
        report
    }

    /// `add_live` adds what running members have shown, whose logs were read at `read_at`.
    pub(crate) fn check_with(
        &self,
        inputs: &Inputs,
        read_at: Option<OffsetDateTime>,
        add_live: impl FnOnce(&mut Report),
    ) -> Report {
        let forecast = Forecast::new(inputs, self.options.now);
        self.judge(inputs, forecast.as_ref(), read_at, add_live)
    }

    fn judge(
        &self,
        inputs: &Inputs,
        forecast: Option<&Forecast<'_>>,
        read_at: Option<OffsetDateTime>,
        add_live: impl FnOnce(&mut Report),
    ) -> Report {
        let foreseen = forecast.and_then(|forecast| forecast.inputs(false));
        let index = Index::new(foreseen.as_ref().unwrap_or(inputs));
        let scan = Scan::read(&index, &self.options.lookup);
        let catalog = Catalog::new(&self.options, &scan);
        let mut verdicts = Verdicts::default();
        let mut clusters = programs::check(&catalog, &scan, &mut verdicts);
        clusters.extend(inferred::check_leaves(&catalog, &mut verdicts));
        verdicts.report_missing_cas(&catalog);
        inferred::check(&catalog, &mut verdicts);
        for cluster in &clusters {
            matrix::compare(cluster, &self.options, &mut verdicts.report);
        }
        account_for_files(inputs, &scan, &mut verdicts);
        verdicts::soften_foreign(&catalog, &mut verdicts);
        verdicts.report.push_all(past_limits(&index, &scan));

        let mut report = verdicts.report;
        if let Some(forecast) = forecast {
            let replaced = forecast.inputs(true);
            let replaced = replaced.map(|inputs| self.judge(&inputs, None, None, leave_as_is));
            forecast.explain(&scan, &mut report, replaced);
        }
        add_live(&mut report);
        if !inputs.logs.is_empty() {
            let evidence = Evidence::new(&scan, &clusters, &report, read_at);
            for log in &inputs.logs {
                evidence.judge(log, &mut report);
            }
        }
        if !report.findings().is_empty() {
            add_facts(inputs, &scan, &clusters, &mut report);
        }
        report
    }
}

fn leave_as_is(_: &mut Report) {}

/// A file is the member's whose settings name it. Without settings, it is the member's whose peer
/// leaf lies in the same folder or Secret.
fn add_facts(inputs: &Inputs, scan: &Scan<'_>, clusters: &[Cluster], report: &mut Report) {
    let uses = scan.uses();
    report.add_facts(uses.iter().flat_map(|used| {
        let names = used
            .files()
            .filter_map(|each| Some(&*each.file.as_ref()?.name));
        let names = names.chain([&*used.manifest]);
        names.filter_map(|name| Some((name, used.member.as_deref()?)))
    }));

    let members = clusters.iter().flatten();
    let members = members.filter(|member| member.version.is_none() && member.name != ".");
    let members: HashMap<_, _> = members
        .map(|member| (&member.serving.group, &*member.name))
        .collect();
    let entries = inputs.entries().iter();
    report.add_facts(entries.filter_map(|entry| Some((&*entry.name, *members.get(&entry.group)?))));
}

/// What the caller of a survey has chosen.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) now: OffsetDateTime,
    pub(crate) window: Option<Duration>,
    pub(crate) lookup: Lookup,
}

impl Options {
    pub(crate) fn tune(&self, verifier: Verifier) -> Verifier {
        let verifier = verifier.etcd_version(self.lookup.version.unwrap_or_default());
        match self.window {
            Some(window) => verifier.expiry_window(window),
            None => verifier,
        }
    }
}

/// The names that a sentence lists before it counts the rest.
const LISTED: usize = 6;

/// `a`, `a and b`, `a, b and c`, and for many, the first few and a count.
pub(super) fn list(names: &[impl AsRef<str>]) -> String {
    let mut parts: Vec<&str> = names.iter().take(LISTED).map(AsRef::as_ref).collect();
    let more = format!("{} more", names.len() - parts.len());
    parts.extend((names.len() > LISTED).then_some(&*more));
    match parts.split_last() {
        None => String::new(),
        Some((last, [])) => (*last).to_owned(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
    }
}

// Tells what was read, what was passed over and what lay past a limit, so that no input passes in
// silence.

/// An error for each file that was left unread, or unused, because of a limit.
pub(super) fn past_limits(index: &Index<'_>, scan: &Scan<'_>) -> impl Iterator<Item = Finding> {
    let entries = index.inputs().entries().iter();
    let overfull =
        entries.filter(|entry| entry.content.certificate_fault == Some(CertificateError::TooMany));
    let overfull = overfull.map(|entry| {
        let message = format!(
            "it holds more than the limit of {} certificates, and the rest were not judged",
            limits::CERTIFICATES
        );
        let fix = "keep only the certificates that etcd needs in the file, or split it";
        Finding::error(Code::CannotJudge, &entry.name, message, fix)
    });
    let unused_crls = index.crls_past_limit().iter().map(|entry| {
        let message = format!(
            "no certificate was looked up in it, since the limit is {} different CRLs of one issuer",
            limits::CRLS
        );
        let fix = "leave the old CRLs out, or verify fewer files at a time";
        Finding::error(Code::CannotJudge, &entry.name, message, fix)
    });
    let unread_settings = scan.overruns.iter().map(|Overrun { limit, origin }| {
        let message = format!("line {}: {limit}, and the rest was not judged", origin.line);
        let fix = "write etcd's command and settings out in a file of their own, and verify that";
        Finding::error(Code::CannotJudge, &origin.file, message, fix)
    });
    overfull.chain(unused_crls).chain(unread_settings)
}

const JUDGE_ALONE: &str = "judge the certificates of that connection one by one";

/// Says what was read as settings, what was passed over, and what could not be read.
pub(super) fn account_for_files(inputs: &Inputs, scan: &Scan<'_>, verdicts: &mut Verdicts) {
    let report = &mut verdicts.report;
    let mut programs = HashMap::<&str, BTreeSet<String>>::new();
    for workload in &scan.workloads {
        let titles = workload.invocations().map(|run| match run.version {
            Some(version) if run.serves() => format!("{} {version}", run.program),
            _ => run.title(),
        });
        programs.entry(&workload.file).or_default().extend(titles);
    }
    let loaded = scan.site.loaded();
    for (file, what) in &loaded {
        let what = match programs.get(&**file) {
            Some(names) => format!("{what}, for {}", list(&Vec::from_iter(names))),
            None => (*what).to_owned(),
        };
        report.add_understood(file, what);
    }

    let runs = scan.workloads.iter().flat_map(Workload::invocations);
    let used = runs
        .flat_map(Invocation::origins)
        .map(|origin| &*origin.file);
    let used = used.chain(verdicts.configured.iter().map(|file| &*file.name));
    // A value of a Secret or a ConfigMap is named after its file.
    let used = used.chain(loaded.iter().map(|(file, _)| &**file));
    let used: HashSet<_> = used
        .flat_map(|name| [name, name.rsplit_once('#').map_or(name, |(file, _)| file)])
        .collect();
    let servers = scan.servers();
    let urls = servers.iter().flat_map(|server| {
        let urls = server.run.urls("advertise-client-urls").into_iter();
        urls.map(|url| (url.authority(), &server.name))
    });
    let members: HashMap<_, _> = urls.collect();
    for (origin, kind) in &scan.unknown_objects {
        let message = format!(
            "this {kind} gives a client of etcd its files, and which host it dials is not known here"
        );
        let fix = format!("check that etcd's certificate has that host; {JUDGE_ALONE}");
        let finding = origin.warning(Code::CannotJudge, message, &fix);
        report.push(finding.with_remedy(Remedy::NameHosts));
    }
    let passed_over = inputs.passed_over().iter().chain(&scan.passed_over);
    for PassedOver { file, reason } in passed_over.filter(|each| !used.contains(&*each.file)) {
        report.add_passed_over(file, reason.to_string());
        if let Skip::NamesEndpoint(endpoint) = reason
            && let Some(member) = members.get(endpoint)
        {
            let message = format!(
                "it names {endpoint}, where the member {member} serves, in a form that is not known"
            );
            let finding = Finding::warning(Code::CannotJudge, file, message, JUDGE_ALONE);
            report.push(finding.with_remedy(Remedy::NameHosts));
        }
        if let Skip::NotUnderstood { is_named } = reason {
            let severity = if *is_named {
                Severity::Error
            } else {
                Severity::Warning
            };
            let message = "it seems to hold TLS settings for etcd or a client, in a form that is not known, so they were not judged";
            let fix = "give the unit, manifest or configuration file that is made from it, or judge its certificates one by one";
            let finding = Finding::new(severity, Code::CannotJudge, file, message, fix);
            report.push(finding);
        }
    }

    let entries = inputs.entries().iter();
    let unjudged = entries.filter(|entry| entry.has_nothing_to_judge());
    for entry in unjudged.filter(|entry| !used.contains(&*entry.name)) {
        account_for_unjudged(entry, report);
    }

    for error in inputs.unreadable() {
        let (file, reason) = error.parts();
        if !scan.site.has_followed(Path::new(file)) {
            let fix = "mend it, run as a user who may read it, or name the other files alone";
            report.push(unreadable(file, reason, fix));
        }
    }
}

/// A container that stays shut is an error if it was named. A folder also holds other programs'.
fn account_for_unjudged(entry: &Entry, report: &mut Report) {
    let file = &entry.name;
    let Some(fault) = &entry.content.container_fault else {
        return report.add_passed_over(file, "a request, or a container with no certificate");
    };
    if !entry.is_named {
        return report.add_passed_over(file, fault.to_string());
    }
    let (cause, fix) = fault.cause_and_fix();
    let (finding, remedies) = (unreadable(file, cause, fix), fault.remedies());
    report.push(remedies.into_iter().fold(finding, Finding::with_remedy));
}

pub(super) fn unreadable(
    file: &str,
    cause: impl std::fmt::Display,
    fix: impl AsRef<str>,
) -> Finding {
    let message = format!("could not be read: {cause}");
    Finding::error(Code::Unreadable, file, message, fix)
}
