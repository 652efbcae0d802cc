//! The frame of the page, and the verdict at its top.

use std::fmt::{self, Display, Formatter};

use data_encoding::BASE64;
use sha2::{Digest, Sha256};

use super::escape::Clipped;
use super::families::{self, Family};
use super::findings::Findings;
use super::health::Health;
use super::inventory::Inventory;
use super::members::Members;
use super::picture::Picture;
use super::timeline::{Timeline, relative};
use crate::value::{show_date, show_time};
use crate::verify::finding::Severity;
use crate::verify::report::contents::Contents;

const STYLE: &str = include_str!("style.css");

pub(crate) struct Page<'a> {
    report: &'a Contents<'a>,
    families: Vec<Family<'a>>,
}

impl<'a> Page<'a> {
    pub(crate) fn new(report: &'a Contents<'a>) -> Self {
        let families = families::sort(report);
        Self { report, families }
    }

    fn verdict(&self) -> &'static str {
        if self.report.ok { "Passed" } else { "Failed" }
    }

    fn head(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // A browser turns CRLF into LF before it hashes the style sheet, and git may add CRs.
        let style = STYLE.replace('\r', "");
        let digest = BASE64.encode(&Sha256::digest(&style));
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
            Clipped(self.report.cluster.unwrap_or("etcd certificates"), 100),
        )
    }

    fn header(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.report;
        let (errors, warnings) = (
            report.total(Severity::Error),
            report.total(Severity::Warning),
        );
        let (health, meaning) = match (report.ok, errors, warnings) {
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
        if let Some(name) = report.cluster {
            write!(f, " of <b><bdi>{}</bdi></b>", Clipped(name, 100))?;
        }
        let now = report.checked.first().map(|each| each.trace.now);
        if let Some(now) = now {
            write!(f, ", as of {}", show_time(now))?;
        }
        writeln!(
            f,
            r#"</p><h1><span class="sign">{}</span> {}</h1><p>{meaning}</p></div><ul class="totals">"#,
            health.sign(),
            self.verdict(),
        )?;

        let mut total = |number: u64, noun: &str| writeln!(f, "<li><b>{number}</b> {noun}</li>");
        total(errors, if errors == 1 { "error" } else { "errors" })?;
        total(warnings, if warnings == 1 { "warning" } else { "warnings" })?;
        total(report.checked.len() as u64, "checked")?;
        if !report.passed_over.is_empty() {
            total(report.passed_over.len() as u64, "passed over")?;
        }
        let first_end = report.checked.iter().map(|each| each.expires).min();
        if let Some((end, now)) = first_end.zip(now) {
            let (date, when) = (show_date(end), relative(end, now));
            writeln!(f, "<li><b>{date}</b> first expiry, {when}</li>")?;
        }
        writeln!(f, "</ul></header>")
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (report, families) = (self.report, &*self.families);
        let findings = report.findings;
        self.head(f)?;
        writeln!(f, "<body>")?;
        self.header(f)?;
        writeln!(f, "<main>")?;
        Findings(findings).fmt(f)?;
        Picture { families, findings }.fmt(f)?;
        Members(report.matrices).fmt(f)?;
        if let Some(trace) = report.checked.first().map(|each| &each.trace) {
            Timeline::new(families, trace.now, trace.expiry_window).fmt(f)?;
        }
        Inventory { report, families }.fmt(f)?;
        writeln!(
            f,
            r#"</main><footer class="hint">Made by etcd-pki, version {}. This page holds no key.</footer></body></html>"#,
            env!("CARGO_PKG_VERSION"),
        )
    }
}
