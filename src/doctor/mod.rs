//! Judges the etcd of this machine as it runs: its files, what it has loaded, the other members,
//! and its log.

mod calls;
mod node;

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;

use time::{Duration, OffsetDateTime};

use crate::report::{Code, Finding, Report};
use crate::scan::{InputError, Inputs, Log, Program, Running};
use crate::survey::Survey;

/// Finds etcd among this machine's processes, and says what is wrong with its TLS. It needs Linux.
///
/// It changes nothing, and dials only the addresses that this node's etcd and its clients name. It
/// sees all only as root, and otherwise says what it could not see.
///
/// ```no_run
/// let report = etcd_pki::Doctor::new(time::OffsetDateTime::now_utc()).check()?;
/// for finding in report.findings() {
///     println!("{}: {}", finding.member().unwrap_or(finding.file()), finding.message());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Doctor {
    survey: Survey,
    pids: Vec<u32>,
    logs: Vec<PathBuf>,
}

impl Doctor {
    /// A doctor for every etcd, etcd-manager, gRPC proxy and API server that runs here.
    pub fn new(now: OffsetDateTime) -> Self {
        Self {
            survey: Survey::new(now),
            pids: Vec::new(),
            logs: Vec::new(),
        }
    }

    /// Looks only at this process, and at any other that is added.
    pub fn pid(mut self, pid: u32) -> Self {
        self.pids.push(pid);
        self
    }

    /// Reads this log, and any other that is added, in place of those that it would find.
    pub fn log(mut self, file: impl Into<PathBuf>) -> Self {
        self.logs.push(file.into());
        self
    }

    /// How long before the end of a chain `expires-soon` is given, in place of
    /// [the default](crate::Verifier::expiry_window).
    pub fn expiry_window(mut self, window: Duration) -> Self {
        self.survey = self.survey.expiry_window(window);
        self
    }

    /// Examines the node. It is an error if a process or a log that was named cannot be read.
    pub fn check(&self) -> Result<Report, InputError> {
        let mut inputs = Inputs::new();
        inputs.running = match &self.pids[..] {
            [] => Running::all(),
            pids => pids
                .iter()
                .map(|&pid| Running::read(pid).ok_or(InputError::NoProcess { pid }))
                .collect::<Result<_, _>>()?,
        };
        let runs = |programs: &[Program]| {
            let mut running = inputs.running.iter();
            !self.pids.is_empty() || running.any(|each| programs.contains(&each.program))
        };
        let runs_etcd = runs(&[Program::Etcd, Program::EtcdManager]);
        let mut launchers = Vec::new();
        if !runs_etcd {
            launchers.extend(node::launchers("etcd"));
        }
        if !runs(&[Program::KubeApiserver]) {
            launchers.extend(node::launchers("kube-apiserver"));
        }
        let mut unread = Report::default();
        for path in &launchers {
            if let Err(error) = inputs.add_path(path) {
                let (file, reason) = error.parts();
                let message = format!("could not be read: {reason}");
                unread.push(Finding::error(Code::Unreadable, file, message, "mend it"));
            }
        }

        // Logs come before any call, so that they do not tell of the calls.
        for path in &self.logs {
            let read = |file| {
                let modified = path.metadata()?.modified().ok().map(Into::into);
                Log::read(&path.display().to_string(), file, modified)
            };
            let log = File::open(path).and_then(read);
            inputs.logs.push(log.map_err(InputError::io(path))?);
        }
        let read_at = OffsetDateTime::now_utc();
        if self.logs.is_empty() {
            inputs.logs = node::logs(&inputs.running, !runs_etcd && !launchers.is_empty());
        }

        let survey = self.survey.clone().root("/");
        let visits = calls::make(&mut inputs, &survey.options);
        let mut report = survey.check_with(&inputs, Some(read_at), |report| {
            visits
                .iter()
                .for_each(|visit| visit.judge(&survey.options, report));
        });
        report.merge(unread);
        for process in &inputs.running {
            check_next_start(&survey, process, &mut report);
        }
        if !node::is_root() {
            report.amend(excuse_denied);
        }

        if report.checked().next().is_none() && !report.findings().iter().any(Finding::is_error) {
            let (message, fix) = if visits.is_empty() {
                (
                    "no process, unit or static pod of etcd was found",
                    "run this on a node of etcd, or verify its files",
                )
            } else {
                (
                    "etcd has no certificate that could be read",
                    "if it is meant to use TLS, run this as root",
                )
            };
            let place = "this machine";
            report.push(Finding::error(Code::NothingToCheck, place, message, fix));
        } else if self.pids.is_empty() {
            node::note_other_certificates(survey.options.now, &mut report);
        }
        if !visits.is_empty() {
            let logs = if inputs.logs.is_empty() {
                "etcd's log, which was not found; "
            } else {
                ""
            };
            report.note(format!("not covered: {logs}the files on other nodes, and clients that have not called lately"));
        }
        Ok(report)
    }
}

/// A unit or a static pod may have been edited since the process began.
fn check_next_start(survey: &Survey, process: &Running, report: &mut Report) {
    let mut inputs = Inputs::new();
    for path in node::launchers_of(process) {
        // Without root it may be closed, and the process has been judged all the same.
        let _ = inputs.add_path(path);
    }
    let mut survey = survey.clone();
    if let Some(version) = process.version {
        survey = survey.etcd_version(version);
    }
    let key = |finding: &Finding| (finding.code(), finding.file().to_owned());
    let known: HashSet<_> = report.findings().iter().map(key).collect();
    for finding in survey.check_with(&inputs, None, |_| {}).findings() {
        if finding.is_error() && !known.contains(&key(finding)) {
            let (program, cause) = (&process.program, finding.message());
            let message = format!("a restart of {program} would fail: {cause}");
            report.push(finding.clone().with_message(message));
        }
    }
}

/// That this user may not read a file says nothing about etcd's own user.
fn excuse_denied(finding: Finding) -> Finding {
    let is_denied = File::open(finding.file())
        .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
    if finding.code() != Code::Unreadable || !is_denied {
        return finding;
    }
    Finding::warning(
        Code::CannotJudge,
        finding.file(),
        "this user may not read it, so it was not judged",
        "run this as root",
    )
}
