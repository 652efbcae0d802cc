//! Keeps other programs' files from failing a healthy installation.

use std::collections::HashSet;

use super::catalog::Catalog;
use super::verdicts::Verdicts;
use crate::report::{Code, Finding, Severity};
use crate::scan::mentions_etcd;

/// Turns errors in files that nothing ties to etcd into warnings, and drops their warnings.
pub(super) fn soften_foreign(catalog: &Catalog<'_>, verdicts: &mut Verdicts) {
    let entries = catalog.inputs.entries();
    if verdicts.report.findings().is_empty()
        && !entries.iter().any(|entry| is_system_file(&entry.name))
    {
        return;
    }
    let Some(foreign) = catalog.loose.foreign(|file| verdicts.is_configured(file)) else {
        return;
    };
    let mut foreign: HashSet<&str> = foreign.iter().map(|entry| &*entry.name).collect();
    let unread = catalog
        .inputs
        .unreadable()
        .iter()
        .map(|error| error.parts().0);
    foreign.extend(unread.filter(|file| is_system_file(file)));

    let is_foreign = |finding: &Finding| {
        finding.code() != Code::PeerRejected && foreign.contains(finding.file())
    };
    let report = &mut verdicts.report;
    let mut of_system: Vec<_> = foreign
        .iter()
        .copied()
        .filter(|file| is_system_file(file))
        .collect();
    of_system.sort_unstable();
    report.pass_over_checked(&of_system, "part of the system's own certificates");
    report.retain(|finding| {
        !is_foreign(finding)
            || (finding.severity() == Severity::Error && !is_system_file(finding.file()))
    });
    report.amend(|finding| {
        if !is_foreign(&finding) {
            return finding;
        }
        let code = match finding.code() {
            Code::UnknownIssuer => Code::CannotJudge,
            code => code,
        };
        let message = format!("{}; nothing ties this file to etcd", finding.message());
        let fix = format!("if it is etcd's, {}", finding.fix());
        Finding::warning(code, finding.file(), message, fix)
    });
}

/// The system's CAs are links that lead nowhere in a copy of a node, and its keys are root's.
fn is_system_file(file: &str) -> bool {
    let folders = [
        "ssl/certs",
        "ssl/private",
        "pki/tls/certs",
        "pki/tls",
        "ca-certificates/mozilla",
        "ca-trust/extracted/pem",
    ];
    let (folder, name) = file.rsplit_once('/').unwrap_or_default();
    !mentions_etcd(name) && folders.iter().any(|each| folder.ends_with(each))
}
