use std::fmt;

use serde::Serialize;
use serde::ser::{SerializeStruct, Serializer};

use super::{Note, Notice, Reason};
use crate::text::{printable, table};

/// Text lists this many routine file writes, and counts them if there are more.
const LISTED_WRITES: usize = 20;

/// The changes that a command made or would make, with a reason for each and what to do next.
///
/// It shows itself as text through `Display` and as JSON through `Serialize`. It holds no key.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(crate) applied: bool,
    pub(crate) steps: Vec<Step>,
    notices: Vec<Notice>,
    pub(crate) restart: Vec<String>,
    pub(crate) next: Vec<String>,
}

impl Plan {
    /// The changes. There are none if everything is up to date.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// What else the user should know.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// The members and clients that must restart once the outputs are deployed, because their
    /// trust bundle changed. Leaves and CRLs need no restart.
    pub fn restart(&self) -> &[String] {
        &self.restart
    }

    /// False if a leaf needs issuing and its CA can do nothing for it, which takes a rotation.
    pub fn is_complete(&self) -> bool {
        !self.notices.iter().any(Notice::leaves_work)
    }

    pub(crate) fn step(&mut self, action: Action, target: impl fmt::Display, reasons: Vec<Reason>) {
        let target = target.to_string();
        self.steps.push(Step {
            action,
            target,
            reasons,
        });
    }

    pub(crate) fn note(&mut self, note: Note) {
        self.notices.push(Notice(note));
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_routine = |step: &Step| {
            step.action == Action::Write
                && matches!(step.reasons[..], [Reason::Missing | Reason::Outdated])
        };
        let routine = self.steps.iter().filter(|step| is_routine(step)).count();
        let listed = self
            .steps
            .iter()
            .filter(|step| routine <= LISTED_WRITES || !is_routine(step));
        let mut rows: Vec<[String; 3]> = listed.map(Step::row).collect();
        if routine > LISTED_WRITES {
            let hint = "`--format json` lists them".to_owned();
            rows.push([Action::Write.to_string(), format!("{routine} files"), hint]);
        }
        f.write_str(&table(&rows))?;

        match (self.steps.is_empty(), self.applied) {
            (true, _) => writeln!(f, "Nothing to change.")?,
            (false, true) => writeln!(f, "Done.")?,
            (false, false) => writeln!(f, "Nothing was changed yet.")?,
        }
        self.notices
            .iter()
            .try_for_each(|notice| writeln!(f, "note: {notice}"))?;
        self.next
            .iter()
            .try_for_each(|line| writeln!(f, "next: {}", printable(line)))
    }
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Plan", 7)?;
        fields.serialize_field("version", &1)?;
        fields.serialize_field("ok", &self.is_complete())?;
        fields.serialize_field("applied", &self.applied)?;
        fields.serialize_field("steps", &self.steps)?;
        fields.serialize_field("notices", &self.notices)?;
        fields.serialize_field("restart", &self.restart)?;
        fields.serialize_field("next", &self.next)?;
        fields.end()
    }
}

/// One change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Step {
    action: Action,
    target: String,
    reasons: Vec<Reason>,
}

impl Step {
    /// What is done.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The keyset's name, the leaf's id, the serial or the file's path, as the action implies.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Why. There is at least one reason.
    pub fn reasons(&self) -> &[Reason] {
        &self.reasons
    }

    fn row(&self) -> [String; 3] {
        let reasons: Vec<String> = self.reasons.iter().map(Reason::to_string).collect();
        [
            self.action.to_string(),
            self.target.clone(),
            reasons.join("; "),
        ]
    }
}

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Makes a CA, as a keyset's only trusted one.
    CreateCa,
    /// Takes an existing CA as a keyset's primary, or an existing leaf.
    Import,
    /// Takes a keyset to another phase.
    Rotate,
    /// Makes a leaf on a new key.
    Issue,
    /// Makes a leaf on the key that it has.
    Renew,
    /// Drops a leaf's private key from the store, since its holder keeps it.
    DropKey,
    /// Drops a leaf from the store.
    Remove,
    /// Lists a serial on the CRL.
    Revoke,
    /// Signs a keyset's CRL.
    SignCrl,
    /// Writes a file.
    Write,
    /// Deletes a file.
    Delete,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CreateCa => "create-ca",
            Self::Import => "import",
            Self::Rotate => "rotate",
            Self::Issue => "issue",
            Self::Renew => "renew",
            Self::DropKey => "drop-key",
            Self::Remove => "remove",
            Self::Revoke => "revoke",
            Self::SignCrl => "sign-crl",
            Self::Write => "write",
            Self::Delete => "delete",
        })
    }
}

impl Serialize for Action {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// `{"code": ..., "message": ...}`
pub(super) fn coded<S: Serializer>(
    code: &str,
    message: &impl fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_struct("Coded", 2)?;
    fields.serialize_field("code", code)?;
    fields.serialize_field("message", &message.to_string())?;
    fields.end()
}
