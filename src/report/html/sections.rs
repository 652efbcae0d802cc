//! The sections of the page that are lists and tables.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Formatter};

use super::families::{Family, Leaf};
use super::{Clipped, Health, Problem, as_code, escaped, file_list, folded};
use crate::report::contents::{FileNote, PeerMatrix, PeerVerdict, Report};
use crate::report::finding::Finding;
use crate::text::{counted, group_by};
use crate::value::show_date;

/// How many fixes of a card, and how many causes of a fix, show before they are unfolded.
const OPEN_CAUSES: usize = 3;

pub(crate) fn findings(f: &mut Formatter<'_>, findings: &[Finding]) -> fmt::Result {
    if findings.is_empty() {
        return Ok(());
    }
    let mut cards = BTreeMap::<Problem, Vec<&Finding>>::new();
    for finding in findings {
        cards.entry(Problem::of(finding)).or_default().push(finding);
    }
    writeln!(f, r#"<section id="findings"><h2>Findings</h2>"#)?;
    for (fault, findings) in cards {
        card(f, fault, &findings)?;
    }
    writeln!(f, "</section>")
}

/// What one or more findings say of their files.
struct Cause<'a> {
    message: String,
    fix: String,
    command: Option<&'a str>,
    files: Vec<&'a str>,
}

impl<'a> Cause<'a> {
    /// Findings that differ only in that each names its own file are one cause.
    fn all(findings: &[&'a Finding]) -> Vec<Self> {
        let general = |finding: &'a Finding| {
            let (file, (fix, command)) = (finding.file(), finding.fix_and_command());
            // A name such as `a` may also be a word of the sentence.
            let is_distinctive = file.contains(['.', '/']);
            let [message, fix] = [finding.message(), fix].map(|text| {
                if is_distinctive {
                    text.replace(file, "that file")
                } else {
                    text.to_owned()
                }
            });
            (message, fix, command)
        };

        let groups = group_by(findings.iter().copied(), |finding| general(finding));
        let causes = groups.into_iter().filter_map(|group| {
            let (message, fix, command) = match group[..] {
                [only] => {
                    let (fix, command) = only.fix_and_command();
                    (only.message().to_owned(), fix.to_owned(), command)
                }
                _ => general(group.first()?),
            };
            let files = group.iter().map(|finding| finding.file()).collect();
            Some(Self {
                message,
                fix,
                command,
                files,
            })
        });
        causes.collect()
    }
}

fn card(f: &mut Formatter<'_>, fault: Problem, findings: &[&Finding]) -> fmt::Result {
    let (class, sign) = (fault.health.class(), fault.health.sign());
    writeln!(
        f,
        r#"<article class="finding {class}" id="{}"><h3><span class="badge">{sign} {class}</span> {}"#,
        fault.id(),
        fault.code,
    )?;
    if findings.len() > 1 {
        write!(
            f,
            " <small>{}</small>",
            counted(findings.len(), "time", "times")
        )?;
    }
    writeln!(f, "</h3>")?;

    // A CA's expiry has another fix than a leaf's, so it is not folded away behind the leaves.
    let by_fix = group_by(Cause::all(findings), |cause| {
        (cause.fix.clone(), cause.command)
    });
    folded(f, &by_fix, OPEN_CAUSES, |f, causes| {
        write!(f, r#"<div class="cause">"#)?;
        folded(f, causes, OPEN_CAUSES, |f, cause| {
            file_list(f, &cause.files)?;
            writeln!(f, "<p>{}</p>", escaped(&cause.message))
        })?;
        causes.first().map_or(Ok(()), |cause| fix(f, cause))?;
        writeln!(f, "</div>")
    })?;
    writeln!(f, "</article>")
}

fn fix(f: &mut Formatter<'_>, cause: &Cause<'_>) -> fmt::Result {
    write!(f, r#"<p class="fix"><b>Fix</b> {}"#, escaped(&cause.fix))?;
    if let Some(command) = cause.command {
        write!(f, ": <kbd>{}</kbd>", escaped(command))?;
    }
    write!(f, "</p>")
}

// Members against each other: a table for each cluster, of who accepts a call from whom.

/// How many clusters with nothing wrong get a table. Every other cluster does.
const SOUND_CLUSTERS: usize = 4;
/// A table with more members than this has numbers over its columns, and signs without words.
const ROOMY: usize = 7;

pub(crate) fn members(f: &mut Formatter<'_>, matrices: &[PeerMatrix]) -> fmt::Result {
    if matrices.is_empty() {
        return Ok(());
    }
    writeln!(
        f,
        r#"<section id="members"><h2>Members against each other</h2>"#
    )?;
    writeln!(
        f,
        r#"<p class="hint">The member of each row calls the member of each column on its peer port.</p><div class="clusters">"#
    )?;
    let (sound, faulty): (Vec<_>, Vec<_>) = matrices.iter().partition(|each| each.is_sound());
    for matrix in faulty.iter().chain(sound.iter().take(SOUND_CLUSTERS)) {
        table(f, matrix)?;
    }
    writeln!(f, "</div>")?;
    if sound.len() > SOUND_CLUSTERS {
        let more = counted(
            sound.len() - SOUND_CLUSTERS,
            "more cluster",
            "more clusters",
        );
        writeln!(
            f,
            r#"<p class="hint">Not shown, with nothing wrong: {more}.</p>"#
        )?;
    }
    writeln!(f, "</section>")
}

fn table(f: &mut Formatter<'_>, matrix: &PeerMatrix) -> fmt::Result {
    let cells = matrix.cells.iter();
    let verdicts: HashMap<_, _> = cells
        .map(|cell| ((cell.from.as_str(), cell.to.as_str()), cell.verdict))
        .collect();
    let is_roomy = matrix.members.len() <= ROOMY;

    write!(
        f,
        r#"<div class="scroll"><table class="matrix"><caption>{}</caption><tr><td></td>"#,
        escaped(&matrix.title)
    )?;
    for (to, number) in matrix.members.iter().zip(1..) {
        if is_roomy {
            write!(
                f,
                r#"<th scope="col"><code>{}</code></th>"#,
                Clipped(to, 28)
            )?;
        } else {
            write!(f, r#"<th scope="col">{number}</th>"#)?;
        }
    }
    writeln!(f, "</tr>")?;
    for (from, number) in matrix.members.iter().zip(1..) {
        write!(f, r#"<tr><th scope="row">"#)?;
        if !is_roomy {
            write!(f, "{number} ")?;
        }
        write!(f, "{}</th>", as_code(from))?;
        for to in &matrix.members {
            let (health, words) = match verdicts.get(&(from.as_str(), to.as_str())) {
                Some(PeerVerdict::Accepted) => (Health::Sound, "accepted"),
                Some(PeerVerdict::Rejected) => (Health::Error, "rejected"),
                Some(PeerVerdict::DependsOnDns) => (Health::Warning, "depends on DNS"),
                None => {
                    write!(f, "<td></td>")?;
                    continue;
                }
            };
            let (class, sign) = (health.class(), health.sign());
            if is_roomy {
                write!(f, r#"<td class="{class}">{sign} {words}</td>"#)?;
            } else {
                write!(f, r#"<td class="{class}" title="{words}">{sign}</td>"#)?;
            }
        }
        writeln!(f, "</tr>")?;
    }
    write!(f, r#"</table><div class="reasons">"#)?;

    // Both directions between two members often fail for one reason.
    let mut seen = HashSet::new();
    let reasons = Vec::from_iter(matrix.reasons().filter(|reason| seen.insert(*reason)));
    folded(f, &reasons, 4, |f, reason| {
        write!(f, "<p>{}</p>", escaped(reason))
    })?;
    writeln!(f, "</div></div>")
}

// The end of the page: the leaves that were checked, and what was read, assumed and passed over.

/// How many names a list has of things with nothing wrong.
const LISTED: usize = 100;

pub(crate) fn inventory(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    file_notes(f, "passed-over", "Passed over", &report.passed_over)?;
    file_notes(f, "settings", "Settings that were read", &report.understood)?;
    if !report.notes.is_empty() {
        writeln!(f, r#"<section id="notes"><h2>What was assumed</h2><ul>"#)?;
        for note in report.notes.iter().take(LISTED) {
            writeln!(f, "<li>{}</li>", escaped(note))?;
        }
        writeln!(f, "</ul>")?;
        left_out(f, report.notes.len().saturating_sub(LISTED))?;
        writeln!(f, "</section>")?;
    }
    Ok(())
}

pub(crate) fn leaves(f: &mut Formatter<'_>, families: &[Family<'_>]) -> fmt::Result {
    let mut leaves: Vec<_> = families.iter().flat_map(|each| &each.leaves).collect();
    if leaves.is_empty() {
        return Ok(());
    }
    leaves.sort_by_key(|leaf| leaf.health());
    let faulty = leaves.partition_point(|leaf| leaf.health() != Health::Sound);
    writeln!(
        f,
        r#"<section id="leaves"><h2>Leaves that were checked</h2><details><summary>{}, of which {} a problem</summary>"#,
        counted(leaves.len(), "file", "files"),
        counted(faulty, "has", "have"),
    )?;
    writeln!(
        f,
        r#"<div class="scroll"><table class="leaves"><tr><th>Verdict<th>File<th>Role<th>Subject<th>Ends<th>Trust file"#
    )?;
    for leaf in leaves.iter().take(faulty + LISTED) {
        row(f, leaf)?;
    }
    writeln!(f, "</table></div>")?;
    left_out(f, leaves.len().saturating_sub(faulty + LISTED))?;
    writeln!(f, "</details></section>")
}

/// The end tags are optional, and would be a quarter of a long table.
fn row(f: &mut Formatter<'_>, leaf: &Leaf<'_>) -> fmt::Result {
    let (checked, health) = (leaf.checked, leaf.health());
    let (class, sign) = (health.class(), health.sign());
    write!(
        f,
        r#"<tr><td class="{class}">{sign} {class}<td>{}<td>"#,
        as_code(&checked.file)
    )?;
    if let Some(role) = checked.role {
        write!(f, "{role}")?;
    }
    write!(
        f,
        "<td>{}<td>{}<td>",
        as_code(checked.subject()),
        show_date(checked.expires)
    )?;
    match checked.ca.as_deref() {
        Some(file) => writeln!(f, "{}", as_code(file)),
        None => writeln!(f, "none"),
    }
}

/// Files that have the same note are listed under it.
fn file_notes(f: &mut Formatter<'_>, id: &str, title: &str, notes: &[FileNote]) -> fmt::Result {
    if notes.is_empty() {
        return Ok(());
    }
    let mut by_note = BTreeMap::<&str, Vec<&str>>::new();
    for each in notes {
        by_note.entry(&each.note).or_default().push(&each.file);
    }
    writeln!(f, r#"<section id="{id}"><h2>{title}</h2><dl>"#)?;
    let mut listed = 0;
    for (note, files) in by_note.iter().take(LISTED) {
        let files = &files[..files.len().min(LISTED)];
        listed += files.len();
        write!(f, "<dt>{}</dt><dd>", escaped(note))?;
        file_list(f, files)?;
        writeln!(f, "</dd>")?;
    }
    writeln!(f, "</dl>")?;
    left_out(f, notes.len() - listed)?;
    writeln!(f, "</section>")
}

fn left_out(f: &mut Formatter<'_>, number: usize) -> fmt::Result {
    if number == 0 {
        return Ok(());
    }
    let more = counted(number, "more is", "more are");
    writeln!(
        f,
        r#"<p class="hint">{more} not listed here. The report in JSON has them all.</p>"#
    )
}
