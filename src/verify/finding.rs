use std::fmt;

use serde::{Deserialize, Serialize};

use super::code::Code;
use crate::deployment::EtcdVersion;
use crate::error::Remedy;
use crate::text::{hide_secrets, printable};

/// One thing that etcd will refuse, or that will hurt later: where, why, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    severity: Severity,
    code: Code,
    file: String,
    message: String,
    fix: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remedy: Option<Remedy>,
    /// Set only until the verifier has applied the release of etcd.
    #[serde(skip)]
    rule: Option<LaterRule>,
}

/// A rule that earlier releases of etcd, or the Go that built them, did not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LaterRule {
    /// A CRL must be DER, and of version 2.
    StrictCrl,
    /// From Go 1.23.
    PositiveSerial,
    /// From Go 1.18.
    NoSha1,
    /// The gRPC proxy's certificate must have no common name.
    NamelessProxy,
}

impl LaterRule {
    fn holds_in(self, version: EtcdVersion) -> bool {
        match self {
            Self::StrictCrl => !version.is_before(6, 0),
            Self::PositiveSerial => version.has_backport(36, 19),
            Self::NoSha1 => version.has_backport(25, 8),
            Self::NamelessProxy => !version.is_before(4, 0),
        }
    }
}

impl Finding {
    pub(crate) fn new(
        severity: Severity,
        code: Code,
        file: impl AsRef<str>,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self {
            severity,
            code,
            file: hide_secrets(file.as_ref()).into_owned(),
            message: printable(message.as_ref()).into_owned(),
            fix: printable(fix.as_ref()).into_owned(),
            remedy: None,
            rule: None,
        }
    }

    pub(crate) fn error(
        code: Code,
        file: impl AsRef<str>,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self::new(Severity::Error, code, file, message, fix)
    }

    pub(crate) fn warning(
        code: Code,
        file: impl AsRef<str>,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self::new(Severity::Warning, code, file, message, fix)
    }

    pub(crate) fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub(crate) fn with_fix(self, fix: impl AsRef<str>) -> Self {
        let fix = printable(fix.as_ref()).into_owned();
        Self { fix, ..self }
    }

    pub(super) fn under_rule(self, rule: Option<LaterRule>) -> Self {
        Self { rule, ..self }
    }

    /// Makes it a warning if `version` does not have the rule that it rests on.
    pub(super) fn for_version(mut self, version: EtcdVersion) -> Self {
        if self.rule.take().is_some_and(|rule| !rule.holds_in(version)) {
            self.severity = Severity::Warning;
            self.message = format!(
                "etcd {version} accepts this, and later releases do not: {}",
                self.message
            );
        }
        self
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        let remedy = Some(remedy);
        Self { remedy, ..self }
    }

    /// Adds the caller's words for the remedy to the fix.
    pub(super) fn add_command(&mut self, word: impl Fn(&Remedy) -> String) {
        if let Some(remedy) = &self.remedy {
            self.fix = format!("{}: `{}`", self.fix, printable(&word(remedy)));
        }
    }

    /// The fix, and apart from it the caller's words for the remedy.
    pub(super) fn fix_and_command(&self) -> (&str, Option<&str>) {
        let worded = self
            .fix
            .strip_suffix('`')
            .and_then(|fix| fix.split_once(": `"));
        match worded {
            Some((fix, command)) if self.remedy.is_some() => (fix, Some(command)),
            _ => (&self.fix, None),
        }
    }

    /// Whether etcd fails now.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The kind of fault.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The file, Secret entry or URL at fault, exactly as it was named but for any secret in it.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The cause, for people. Control characters are escaped.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it. Control characters are escaped.
    pub fn fix(&self) -> &str {
        &self.fix
    }

    /// The fix as a value, if it is something that this library can do.
    pub fn remedy(&self) -> Option<&Remedy> {
        self.remedy.as_ref()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = format!("{}: {}; {}", self.file, self.message, self.fix);
        write!(f, "{} {}: {}", self.severity, self.code, printable(&line))
    }
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// It works today, and will hurt.
    Warning,
    /// Something will not start, or will not connect.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// The first few items with commas between, and how many more there are.
pub(super) fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    crate::text::list_first(4, items)
}

/// `1 error`, `2 errors`.
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
