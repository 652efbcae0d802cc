//! A report as one HTML page, which loads nothing from outside and runs no script.
//!
//! Whatever comes from the inputs reaches the page only through [`Clipped`]. What is
//! healthy is grouped and cut short, so that the page stays small. What is broken is all named.

mod families;
mod picture;
mod sections;
mod timeline;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Display, Formatter, Write};

use data_encoding::BASE64;
use sha2::{Digest, Sha256};
use unicode_width::UnicodeWidthChar;

use super::contents::{CheckedCertificate, Report};
use super::finding::{Code, Finding, Severity};
use crate::text::printable;
use crate::value::{show_date, show_time};
use families::Family;
use picture::Picture;
use timeline::{Timeline, relative};

// The frame of the page, and the parts that its sections share.

const STYLE: &str = include_str!("style.css");

pub(crate) struct Page<'a> {
    report: &'a Report,
    checked: Vec<&'a CheckedCertificate>,
    families: Vec<Family<'a>>,
}

impl<'a> Page<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        let checked = Vec::from_iter(report.checked());
        let families = families::sort(report, &checked);
        Self {
            report,
            checked,
            families,
        }
    }

    fn verdict(&self) -> &'static str {
        if self.report.is_ok() {
            "Passed"
        } else {
            "Failed"
        }
    }

    fn head(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // A browser turns CRLF into LF before it hashes the style sheet, and git may add CRs.
        let style = STYLE.replace('\r', "");
        let digest = BASE64.encode(&Sha256::digest(&style));
        let name = self.report.cluster.as_deref();
        let name = name.unwrap_or("etcd certificates");
        writeln!(
            f,
            "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">"
        )?;
        writeln!(
            f,
            r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'">"#
        )?;
        writeln!(
            f,
            r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#
        )?;
        writeln!(
            f,
            "<title>{}: {}</title>\n<style>{style}</style></head>",
            self.verdict(),
            Clipped(name, 100),
        )
    }

    fn header(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.report;
        let [errors, warnings] = [Severity::Error, Severity::Warning].map(|of| report.total(of));
        let (health, meaning) = match (report.is_ok(), errors, warnings) {
            (_, 1.., _) => (
                Health::Error,
                "Something will not start, or will not connect.",
            ),
            (false, ..) => (
                Health::Error,
                "Nothing fails today, but this check counts warnings.",
            ),
            (_, _, 1..) => (
                Health::Warning,
                "Nothing fails today, but read the warnings.",
            ),
            _ => (Health::Sound, "Nothing is wrong with what was checked."),
        };
        write!(
            f,
            r#"<header class="{}"><div><p class="hint">etcd certificates"#,
            health.class()
        )?;
        if let Some(name) = &report.cluster {
            write!(f, " of <b><bdi>{}</bdi></b>", Clipped(name, 100))?;
        }
        let now = self.checked.first().map(|each| each.trace.now);
        if let Some(now) = now {
            write!(f, ", as of {}", show_time(now))?;
        }
        writeln!(
            f,
            r#"</p><h1><span class="sign">{}</span> {}</h1><p>{meaning}</p></div><ul class="totals">"#,
            health.sign(),
            self.verdict(),
        )?;

        let mut total = |number: usize, noun: &str| writeln!(f, "<li><b>{number}</b> {noun}</li>");
        total(errors, if errors == 1 { "error" } else { "errors" })?;
        total(warnings, if warnings == 1 { "warning" } else { "warnings" })?;
        total(self.checked.len(), "checked")?;
        if !report.passed_over.is_empty() {
            total(report.passed_over.len(), "passed over")?;
        }
        if let Some((end, now)) = report.expires().zip(now) {
            let (date, when) = (show_date(end), relative(end, now));
            writeln!(f, "<li><b>{date}</b> first expiry, {when}</li>")?;
        }
        writeln!(f, "</ul></header>")
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (report, families) = (self.report, &*self.families);
        let findings = report.findings();
        self.head(f)?;
        writeln!(f, "<body>")?;
        self.header(f)?;
        writeln!(f, "<main>")?;
        sections::findings(f, findings)?;
        Picture { families, findings }.fmt(f)?;
        sections::members(f, &report.matrices)?;
        if let Some(trace) = self.checked.first().map(|each| &each.trace) {
            Timeline::new(families, trace.now, trace.ca_window).fmt(f)?;
        }
        sections::inventory(f, report)?;
        sections::leaves(f, families)?;
        writeln!(
            f,
            r#"</main><footer class="hint">Made by etcd-pki, version {}. This page holds no key.</footer></body></html>"#,
            env!("CARGO_PKG_VERSION"),
        )
    }
}

// Text from the inputs, made safe for HTML and SVG and cut to a length that can be shown.

/// Longer than any path, and than any message about names of a usual length.
const LONGEST: usize = 4200;

/// Text for an element or a quoted attribute. Control and bidi characters are spelled out.
pub(crate) fn escaped(text: &str) -> Clipped<'_> {
    Clipped(text, LONGEST)
}

/// A file name or a subject in running text, which it cannot reorder.
pub(crate) fn as_code(name: &str) -> String {
    format!("<code>{}</code>", Clipped(name, 400))
}

/// Like [`escaped`], with its middle left out if it is wider than so many columns.
pub(crate) struct Clipped<'a>(pub(crate) &'a str, pub(crate) usize);

impl Display for Clipped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = printable(self.0);
        clip(&text, self.1).chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            c => f.write_char(c),
        })
    }
}

/// Keeps more of the end than of the start, since that is where paths differ.
fn clip(text: &str, columns: usize) -> Cow<'_, str> {
    if length_within(text.chars(), columns) == text.len() {
        return Cow::Borrowed(text);
    }
    let head = length_within(text.chars(), columns / 4);
    let tail = length_within(
        text.chars().rev(),
        (columns - columns / 4).saturating_sub(1),
    );
    Cow::Owned(format!("{}…{}", &text[..head], &text[text.len() - tail..]))
}

/// The bytes of the characters that fit. One without width counts as a column, to bound them too.
fn length_within(characters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used = 0;
    let fitting = characters.take_while(|c| {
        used += c.width().unwrap_or(1).max(1);
        used <= columns
    });
    fitting.map(char::len_utf8).sum()
}

// Long lists, of which the first items show and the rest open on a click.

/// Writes every item, and folds away those after the first `open`, unless there is only one.
pub(crate) fn folded<T>(
    f: &mut Formatter<'_>,
    items: &[T],
    open: usize,
    write: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    match items.split_at_checked(open) {
        Some((first, rest)) if rest.len() > 1 => {
            first.iter().try_for_each(|item| write(f, item))?;
            let more = rest.len();
            write!(f, "<details><summary>and {more} more</summary>")?;
            rest.iter().try_for_each(|item| write(f, item))?;
            write!(f, "</details>")
        }
        _ => items.iter().try_for_each(|item| write(f, item)),
    }
}

pub(crate) fn file_list(f: &mut Formatter<'_>, files: &[&str]) -> fmt::Result {
    write!(f, r#"<div class="files">"#)?;
    folded(f, files, 3, |f, file| write!(f, "{} ", as_code(file)))?;
    write!(f, "</div>")
}

// How the page marks a thing as sound or faulty: by a sign and a word, as well as by colour.

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Health {
    Error,
    Warning,
    Sound,
}

impl Health {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Sound => "ok",
        }
    }

    pub(crate) fn sign(self) -> char {
        match self {
            Self::Error => '✕',
            Self::Warning => '!',
            Self::Sound => '✓',
        }
    }
}

/// A kind of finding. The page has one card for each, and the picture links to those cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Problem {
    pub(crate) health: Health,
    pub(crate) code: Code,
}

impl Problem {
    pub(crate) fn of(finding: &Finding) -> Self {
        let health = match finding.severity() {
            Severity::Error => Health::Error,
            Severity::Warning => Health::Warning,
        };
        let code = finding.code();
        Self { health, code }
    }

    /// The id of its card.
    pub(crate) fn id(self) -> String {
        format!("{}-{}", self.health.class(), self.code)
    }
}

/// A link to its card, which is valid in HTML and in SVG.
impl Display for Problem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (class, sign) = (self.health.class(), self.health.sign());
        let (id, code) = (self.id(), self.code);
        write!(f, r##"<a class="{class}" href="#{id}">{sign} {code}</a>"##)
    }
}

pub(crate) type Faults = BTreeSet<Problem>;

pub(crate) fn worst(faults: &Faults) -> Health {
    faults.first().map_or(Health::Sound, |fault| fault.health)
}

pub(crate) struct FaultsByFile<'a>(HashMap<&'a str, Faults>);

impl<'a> FaultsByFile<'a> {
    pub(crate) fn new(findings: &'a [Finding]) -> Self {
        let mut files = HashMap::<_, Faults>::new();
        for finding in findings {
            let faults = files.entry(finding.file()).or_default();
            faults.insert(Problem::of(finding));
        }
        Self(files)
    }

    pub(crate) fn of<'f>(&self, files: impl IntoIterator<Item = &'f str>) -> Faults {
        let found = files.into_iter().filter_map(|file| self.0.get(file));
        found.flatten().copied().collect()
    }
}
