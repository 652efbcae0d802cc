//! A plan for people: the steps, what to know and do next, then the verdict.

use std::fmt;
use std::mem::discriminant;

use super::changes::Plan;
use super::reason::Reason;
use super::step::{Step, Target};
use crate::text::{Page, Style, Table, counted, group_by};

impl fmt::Display for Plan {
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
        Target::File(_) => "files",
        Target::Secret { .. } => "Secrets",
    }
}
