//! A report for people: what was checked, then what is wrong, then the verdict.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;

use super::contents::{CheckedCertificate, FileNote, PeerMatrix, PeerVerdict, Report};
use super::finding::{Finding, Severity};
use crate::text::{Page, Style, Table, counted, group_by, with_copies};
use crate::value::show_date;
use crate::x509::DistinguishedName;

pub(crate) fn write(page: &mut Page<'_, '_>, report: &Report) -> fmt::Result {
    certificates(page, &Vec::from_iter(report.checked()))?;
    page.gap();
    file_notes(page, "read", &report.understood)?;
    file_notes(page, "passed over", &report.passed_over)?;
    messages(page, "note", report.notes.iter().map(String::as_str))?;
    for each in &report.matrices {
        page.gap();
        matrix(page, each)?;
    }
    report.conclude(page)
}

impl Report {
    /// Writes the findings, errors first, and then the verdict.
    pub(crate) fn conclude(&self, page: &mut Page<'_, '_>) -> fmt::Result {
        let mut kinds = group_by(&self.findings, |each| (each.severity(), each.code()));
        kinds.sort_by_key(|kind| Reverse(kind.first().map(|first| first.severity())));
        let checked = Vec::from_iter(self.checked());
        let issuers: HashMap<_, _> = checked
            .iter()
            .map(|each| (&*each.file, each.trace.certificate.issuer()))
            .collect();
        for kind in kinds {
            for cause in causes(kind, &issuers, page.is_full()) {
                page.gap();
                findings(page, &cause)?;
            }
        }

        let sum = format!(
            ": {} checked, {}, {}",
            checked.len(),
            counted(self.total(Severity::Error), "error", "errors"),
            counted(self.total(Severity::Warning), "warning", "warnings")
        );
        page.gap();
        if self.is_ok() {
            page.headline(Style::Good, "ok", sum)
        } else {
            page.headline(Style::Bad, "failed", sum)
        }
    }
}

/// A row for each certificate, named by the first of the files that hold it.
fn certificates(page: &mut Page<'_, '_>, checked: &[&CheckedCertificate]) -> fmt::Result {
    if checked.is_empty() {
        return Ok(());
    }
    let mut distinct = if page.is_full() {
        checked.iter().map(|each| vec![*each]).collect()
    } else {
        group_by(checked.iter().copied(), |each| {
            each.trace.certificate.fingerprint()
        })
    };
    if !page.shorten(&distinct).1.is_empty() {
        distinct.sort_by_key(|copies| copies.iter().map(|each| each.expires).min());
    }

    let (shown, rest) = page.shorten(&distinct);
    let mut table = Table::with_heading(["CERTIFICATE", "ROLE", "SUBJECT", "EXPIRES", "KEY", "CA"])
        .optional("KEY")
        .optional("CA");
    for row in shown.iter().filter_map(|copies| row(copies)) {
        table.row(row);
    }
    page.table(&table)?;
    match rest.iter().flatten().map(|each| each.expires).min() {
        Some(first) => page.say(format_args!(
            "and {} more certificates, which expire on {} or later",
            rest.len(),
            show_date(first)
        )),
        None => Ok(()),
    }
}

fn row(copies: &[&CheckedCertificate]) -> Option<[String; 6]> {
    let first = copies.first()?;
    let files: HashSet<&str> = copies.iter().map(|each| each.file.as_str()).collect();
    let mut seen = HashSet::new();
    let roles = copies.iter().filter(|each| seen.insert(each.role));
    let roles = roles.map(|each| each.role_name());
    // A key or CA that lies beside the certificate is shown without their common folder.
    let beside = |name: Option<&str>| {
        let name = name.unwrap_or("-");
        let short = name.strip_prefix(folder_of(&first.file));
        short
            .filter(|short| !short.contains('/'))
            .unwrap_or(name)
            .to_owned()
    };
    Some([
        with_copies(&first.file, files.len()),
        Vec::from_iter(roles).join("+"),
        first.subject.clone(),
        show_date(copies.iter().map(|each| each.expires).min()?),
        beside(first.key.as_deref()),
        beside(first.ca.as_deref()),
    ])
}

/// The folder or Secret that holds `file`, with its final `/`.
fn folder_of(file: &str) -> &str {
    file.rfind('/').map_or("", |slash| &file[..=slash])
}

/// Up to this many findings of one kind under one issuer are each worth reading.
const FEW: usize = 5;

/// Groups findings of one kind that need be told only once: those with the same words, and, unless
/// the text is full, more than a few about the certificates of one issuer. So one leaf with another
/// issuer stands apart from a thousand.
fn causes<'a>(
    kind: Vec<&'a Finding>,
    issuers: &HashMap<&str, &DistinguishedName>,
    is_full: bool,
) -> Vec<Vec<&'a Finding>> {
    let distinct = group_by(kind, |each| (each.message(), each.fix()));
    let mut causes = Vec::new();
    for related in group_by(distinct, |equal| issuers.get(equal[0].file())) {
        if !is_full && related.len() > FEW && issuers.contains_key(related[0][0].file()) {
            causes.push(related.concat());
        } else {
            causes.extend(related);
        }
    }
    causes
}

/// Tells the first of the findings that have one cause, and names the files of the others.
fn findings(page: &mut Page<'_, '_>, alike: &[&Finding]) -> fmt::Result {
    let Some((first, others)) = alike.split_first() else {
        return Ok(());
    };
    let style = match first.severity() {
        Severity::Error => Style::Bad,
        Severity::Warning => Style::Warning,
    };
    let heading = format!("{} {}", first.severity(), first.code());
    page.headline(style, &heading, format_args!(": {}", first.file()))?;
    page.say(format_args!("  {}", first.message()))?;
    let (fix, command) = first.fix_and_command();
    page.advise(format_args!("  fix: {fix}"), command)?;

    let mut seen = HashSet::from([first.file()]);
    let files = others.iter().map(|each| each.file());
    let files: Vec<&str> = files.filter(|file| seen.insert(file)).collect();
    if files.len() < others.len() {
        let more = others.len() - files.len();
        page.say(format_args!("  and {more} more like it"))?;
    }
    if !files.is_empty() {
        page.say(format_args!("  also in: {}", page.list(&files)))?;
    }
    Ok(())
}

fn file_notes(page: &mut Page<'_, '_>, label: &str, notes: &[FileNote]) -> fmt::Result {
    let groups = group_by(notes, |each| each.note.as_str());
    let (shown, rest) = page.shorten(&groups);
    for group in shown {
        let files = page.list(group.iter().map(|each| each.file.as_str()));
        let note = group.first().map_or("", |first| first.note.as_str());
        page.say(format_args!("{label}: {files}: {note}"))?;
    }
    match rest.iter().map(Vec::len).sum() {
        0_usize => Ok(()),
        more => page.say(format_args!("{label}: {more} more files")),
    }
}

fn messages<'a>(
    page: &mut Page<'_, '_>,
    label: &str,
    texts: impl Iterator<Item = &'a str>,
) -> fmt::Result {
    let mut seen = HashSet::new();
    let texts: Vec<_> = texts.filter(|text| seen.insert(*text)).collect();
    let (shown, rest) = page.shorten(&texts);
    for text in shown {
        page.say(format_args!("{label}: {text}"))?;
    }
    match rest.len() {
        0 => Ok(()),
        more => page.say(format_args!("{label}: and {more} more")),
    }
}

fn matrix(page: &mut Page<'_, '_>, matrix: &PeerMatrix) -> fmt::Result {
    let (title, cells) = (&matrix.title, &matrix.cells);
    if !page.is_full() && matrix.is_sound() {
        let verdict = format!(": ok between {}", page.list(&matrix.members));
        return page.headline(Style::Heading, title, verdict);
    }

    // There is a cell for each other member, in order, and two members may have one name.
    let rows = cells.chunks(matrix.members.len().saturating_sub(1).max(1));
    let members = matrix.members.iter().map(String::as_str);
    let mut table = Table::with_heading(["FROM \\ TO"].into_iter().chain(members.clone()));
    for (position, (from, row)) in members.clone().zip(rows.clone()).enumerate() {
        let mut words = Vec::from_iter(row.iter().map(|cell| word(cell.verdict)));
        words.insert(position.min(words.len()), "-");
        table.row([from].into_iter().chain(words));
    }

    page.headline(Style::Heading, title, "")?;
    if page.fits(&table) {
        page.table(&table)?;
    } else {
        for (from, row) in members.zip(rows) {
            let groups = group_by(row, |cell| cell.verdict);
            let parts = groups.iter().filter_map(|group| {
                let names = page.list(group.iter().map(|cell| cell.to.as_str()));
                Some(format!("to {names}: {}", word(group.first()?.verdict)))
            });
            let parts = Vec::from_iter(parts).join("; ");
            page.say(format_args!("from {from} {parts}"))?;
        }
    }
    messages(page, "why", matrix.reasons())
}

fn word(verdict: PeerVerdict) -> &'static str {
    match verdict {
        PeerVerdict::Accepted => "ok",
        PeerVerdict::Rejected => "REJECTED",
        PeerVerdict::DependsOnDns => "depends on DNS",
    }
}
