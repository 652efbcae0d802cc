//! What an operation did or would do, as values, text and JSON.

use std::fmt::{self, Display};
use std::mem::discriminant;

use serde::Serialize;
use serde::ser::{SerializeStruct, Serializer};
use time::OffsetDateTime;

use super::step::{Action, Reason, Step, Target};
use crate::error::Remedy;
use crate::keyset::KeysetError;
use crate::notice::{Advice, Notice, NoticeKind};
use crate::state::Inherited;
use crate::text::{Page, Style, Table, counted, group_by, list_first, list_some};
use crate::value::{LeafId, Name, Party, show_time};
use crate::x509::Certificate;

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
    /// When the first leaf or CA falls due, or fell due.
    pub(crate) first_due: Option<OffsetDateTime>,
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

    /// When to apply the spec again. It is always after the time of this call, and an apply at that
    /// time renews a leaf or tells of a CA that is due. What is overdue already is in the notices.
    pub fn next_due(&self) -> Option<OffsetDateTime> {
        self.next_due
    }

    /// Whether the changes were made, as opposed to only shown.
    pub fn is_applied(&self) -> bool {
        self.is_applied
    }

    /// Whether the operation did its own job. If not, the call returns an error that holds this
    /// plan. For an apply, that is [`is_complete`](Self::is_complete).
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
        let names = inherited.names();
        if names.is_empty() {
            return;
        }
        let text = format!(
            "{leaf} has {}, which the spec lacks and renewals keep. Add that to the spec, or drop it",
            names.join(", ")
        );
        self.note(NoticeKind::Unlisted, text)
            .suggest(Remedy::DropUnlisted);
    }

    pub(crate) fn note_unlisted_cas(&mut self, keyset: &Name, cas: &[Certificate]) {
        if cas.is_empty() {
            return;
        }
        let text = format!(
            "the imported trust files of {keyset} also have {}, which the spec lacks and the bundle keeps. List that under the keyset's `alsoTrust`, or drop it",
            list_first(4, cas.iter().map(Certificate::subject))
        );
        self.note(NoticeKind::Unlisted, text)
            .suggest(Remedy::DropUnlisted);
    }

    pub(crate) fn note_skipped(&mut self, source: impl Display, why: impl Display) {
        self.note(NoticeKind::NotImported, format!("skipped {source}: {why}"));
    }
}

// A plan for people: the steps, what to know and do next, then the verdict.

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = &mut Page::new(f);
        page.table(&table(page, self.steps()))?;
        page.gap();
        for alike in group_by(self.notices(), |notice| notice.kind) {
            let (shown, rest) = page.shorten(&alike);
            shown
                .iter()
                .try_for_each(|each| each.advice.write(page, "note"))?;
            if !rest.is_empty() {
                page.say(format_args!("note: and {} more like these", rest.len()))?;
            }
        }
        for each in self.next() {
            each.write(page, "next")?;
        }

        page.gap();
        let changes = counted(self.steps().len(), "change", "changes");
        match (self.is_ok(), self.steps().is_empty(), self.is_applied()) {
            (true, true, _) => page.headline(Style::Good, "Nothing to change.", ""),
            (true, false, true) => page.headline(Style::Good, "Done", format!(": {changes}.")),
            (true, false, false) => page.headline(
                Style::Heading,
                "Nothing was changed yet",
                format!(": the plan has {changes}."),
            ),
            (false, false, true) => page.headline(
                Style::Bad,
                "Not finished",
                format!(": {changes} made, and the notes say what is left."),
            ),
            (false, ..) => page.headline(
                Style::Bad,
                "Cannot finish",
                ": nothing was changed, and the notes say why.",
            ),
        }
    }
}

/// Of many steps that do one thing for one kind of reason, the first are shown and the rest counted.
fn table(page: &Page<'_, '_>, steps: &[Step]) -> Table {
    let mut table = Table::default();
    if page.is_full() {
        steps.iter().for_each(|step| table.row(row(step)));
        return table;
    }

    let runs = group_by(steps.iter().enumerate(), |(_, step)| {
        let reasons = Vec::from_iter(step.reasons().iter().map(Reason::code));
        (step.action(), discriminant(step.acts_on()), reasons)
    });
    let mut rows = Vec::new();
    for run in &runs {
        let (shown, rest) = page.shorten(run);
        rows.extend(shown.iter().map(|(position, step)| (*position, row(step))));
        if let Some((position, step)) = shown.last().filter(|_| !rest.is_empty()) {
            let [action, _, reasons] = row(step);
            let is_same = rest
                .iter()
                .all(|(_, each)| each.reasons() == step.reasons());
            let reasons = if is_same { &reasons } else { "likewise" };
            let more = format!("{} more {}", rest.len(), plural(step.acts_on()));
            rows.push((*position, [action, more, reasons.to_owned()]));
        }
    }
    rows.sort_by_key(|(position, _)| *position);
    rows.into_iter().for_each(|(_, row)| table.row(row));
    table
}

fn row(step: &Step) -> [String; 3] {
    let reasons = Vec::from_iter(step.reasons().iter().map(Reason::to_string));
    [
        step.action().to_string(),
        step.target().to_owned(),
        reasons.join("; "),
    ]
}

fn plural(target: &Target) -> &'static str {
    match target {
        Target::Keyset(_) => "keysets",
        Target::Leaf(_) => "leaves",
        Target::Serial(_) => "serials",
        Target::File(_) | Target::NodeFile { .. } => "files",
        Target::Secret { .. } => "Secrets",
    }
}

/// What an [`Engine`](crate::Engine) or a [`Project`](crate::Project) is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Another process holds the store's lock, and this one waits for it.
    Waiting,
    /// A rotation run holds the store's lease, and this one waits to see whether that run is alive.
    WatchingLease,
    /// Keys and certificates are being made.
    Issuing {
        /// How many are made.
        done: usize,
        /// How many there will be.
        total: usize,
    },
    /// Outputs are being written.
    Writing {
        /// How many are written.
        done: usize,
        /// How many there will be.
        total: usize,
    },
}

/// One step of a [`RotationRun`](crate::RotationRun).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", content = "of", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RunStep {
    /// Goes on with the rotation of these keysets, which was begun before.
    Resume(Vec<Name>),
    /// Stages new CAs for these keysets.
    Stage(Vec<Name>),
    /// Cross-signs new CAs for these keysets, and reissues their leaves.
    CrossSign(Vec<Name>),
    /// Promotes the staged CAs of these keysets.
    Promote(Vec<Name>),
    /// Distrusts the old CAs of these keysets.
    Retire(Vec<Name>),
    /// Has the outputs deployed.
    Deploy,
    /// Waits until every member serves its new leaves.
    AwaitLeaves,
    /// Has this member restarted, and waits until it is healthy and has loaded the right CAs.
    Restart(Name),
    /// In a dry run: here the run would stop, since these have not been vouched for.
    AwaitConfirmation(Vec<Party>),
    /// In a dry run: here the run would stop, until the requests of these keysets are answered.
    AwaitCertificate(Vec<Name>),
}

impl Display for RunStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resume(keysets) => write!(f, "go on with the rotation of {}", list_some(keysets)),
            Self::Stage(keysets) => write!(f, "stage {}", list_some(keysets)),
            Self::CrossSign(keysets) => write!(f, "cross-sign {}", list_some(keysets)),
            Self::Promote(keysets) => write!(f, "promote {}", list_some(keysets)),
            Self::Retire(keysets) => write!(f, "retire the old CA of {}", list_some(keysets)),
            Self::Deploy => f.write_str("deploy"),
            Self::AwaitLeaves => f.write_str("wait until every member serves its new leaves"),
            Self::Restart(member) => write!(f, "restart {member}"),
            Self::AwaitConfirmation(parties) => {
                write!(f, "stop until these are confirmed: {}", list_some(parties))
            }
            Self::AwaitCertificate(keysets) => write!(
                f,
                "stop until a certificate is imported for {}",
                list_some(keysets)
            ),
        }
    }
}
