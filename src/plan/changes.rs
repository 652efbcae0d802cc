use std::fmt::Display;

use serde::Serialize;
use serde::ser::{SerializeStruct, Serializer};
use time::OffsetDateTime;

use super::reason::Reason;
use super::step::{Action, Step, Target};
use crate::error::Remedy;
use crate::keyset::KeysetError;
use crate::notice::{Advice, Notice, NoticeKind};
use crate::state::Inherited;
use crate::text::list_some;
use crate::value::{LeafId, show_time};

/// The changes that an operation made or would make, with a reason for each and what to do next.
///
/// It shows itself as [text](crate#text) through `Display` and as JSON through `Serialize`. It holds no key.
///
/// ```
/// use etcd_pki::{Action, ApplyOptions, Engine, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let plan = Engine::new(&spec, MemoryStore::new())?.plan(&ApplyOptions::default(), now)?;
///
/// assert_eq!(plan.steps()[0].action(), Action::CreateCa);
/// assert!(!plan.is_applied());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(crate) is_applied: bool,
    /// Whether the operation fell short of what it was asked to do.
    pub(crate) has_failed: bool,
    steps: Vec<Step>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) restart: Vec<String>,
    pub(crate) next: Vec<Advice>,
    pub(crate) next_due: Option<OffsetDateTime>,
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

    /// What to do next, in order.
    pub fn next(&self) -> &[Advice] {
        &self.next
    }

    /// When the first leaf or CA falls due. A time in the past means that something is overdue,
    /// and the notices say why.
    pub fn next_due(&self) -> Option<OffsetDateTime> {
        self.next_due
    }

    /// Whether the changes were made, as opposed to only shown.
    pub fn is_applied(&self) -> bool {
        self.is_applied
    }

    /// Whether the operation did its own job. For an apply, that is [`is_complete`](Self::is_complete).
    /// A rotation step is ok once it is taken, and a revocation once it is on the CRL, though
    /// leaves may still be waiting.
    pub fn is_ok(&self) -> bool {
        !self.has_failed
    }

    /// False if a leaf or a CRL needs signing and its CA cannot do that.
    pub fn is_complete(&self) -> bool {
        !self.notices.iter().any(|notice| notice.leaves_work_undone)
    }

    /// Adds your own words for each [`Remedy`] to its notice or advice, such as a command to paste.
    #[must_use]
    pub fn with_commands(mut self, command_for: impl Fn(&Remedy) -> String) -> Self {
        for notice in &mut self.notices {
            notice.advice.add_command(&command_for);
        }
        for advice in &mut self.next {
            advice.add_command(&command_for);
        }
        self
    }

    pub(crate) fn step(&mut self, action: Action, target: Target, reasons: Vec<Reason>) {
        self.steps.push(Step::new(action, target, reasons));
    }

    /// Adds a notice, and returns it so that it can be given a remedy.
    pub(crate) fn note(&mut self, kind: NoticeKind, text: impl Into<String>) -> &mut Notice {
        let index = self.notices.len();
        self.notices.push(Notice::new(kind, text));
        &mut self.notices[index]
    }
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Plan", 9)?;
        fields.serialize_field("version", &1)?;
        fields.serialize_field("ok", &self.is_ok())?;
        fields.serialize_field("complete", &self.is_complete())?;
        fields.serialize_field("applied", &self.is_applied)?;
        fields.serialize_field("steps", &self.steps)?;
        fields.serialize_field("notices", &self.notices)?;
        fields.serialize_field("restart", &self.restart)?;
        fields.serialize_field("next", &self.next)?;
        fields.serialize_field("nextDue", &self.next_due.map(show_time))?;
        fields.end()
    }
}

// The notices that several operations give.
impl Plan {
    pub(crate) fn note_awaits_csr(&mut self, leaf: &LeafId) {
        let text = format!("{leaf} needs a new key. Have its holder send a request, and sign that");
        self.note(NoticeKind::AwaitsCsr, text)
            .suggest(Remedy::Sign { leaf: leaf.clone() });
    }

    pub(crate) fn note_postponed(&mut self, leaves: &[LeafId], cause: &KeysetError) {
        let why = match cause {
            KeysetError::NoKey => "the key of the CA is lost".to_owned(),
            KeysetError::Expired { subject, .. } => format!("{subject} has expired"),
            other => other.to_string(),
        };
        let text = format!("not issued yet: {}, because {why}", list_some(leaves));
        self.note(NoticeKind::Postponed, text);
    }

    pub(crate) fn note_unlisted(&mut self, leaf: &LeafId, inherited: &Inherited) {
        let subject = inherited
            .subject
            .iter()
            .map(|subject| format!("the subject {subject}"));
        let names = Vec::from_iter(
            inherited
                .hosts
                .iter()
                .map(ToString::to_string)
                .chain(subject),
        );
        let text = format!(
            "{leaf} was imported with {}, which the spec lacks and renewals keep. Add that to the spec, or drop it",
            names.join(", ")
        );
        self.note(NoticeKind::Unlisted, text)
            .suggest(Remedy::DropUnlisted);
    }

    pub(crate) fn note_skipped(&mut self, source: impl Display, why: impl Display) {
        self.note(NoticeKind::NotImported, format!("skipped {source}: {why}"));
    }
}
