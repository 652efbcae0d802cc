//! The one way in which reports, plans and the status lay out their text.

use std::fmt::{self, Display, Formatter};

use super::table::Table;
use super::terminal::{MIN_WIDTH, message, printable, wrap};
use super::words::list_first;

/// A run of similar lines is shown whole up to this length.
const WHOLE_RUN: usize = 20;

/// How many lines of a longer run are shown.
const START_OF_RUN: usize = 5;

/// How many names a list in a sentence has.
const LISTED_NAMES: usize = 6;

#[derive(Clone, Copy)]
pub(crate) enum Style {
    Heading,
    Good,
    Warning,
    Bad,
}

/// Writes text for a person, as the formatter's flags ask: `{:80}` gives a width, `{:#}` leaves
/// nothing out, and `{:+}` adds ANSI colour. All text is made printable.
pub(crate) struct Page<'a, 'f> {
    out: &'a mut Formatter<'f>,
    width: Option<usize>,
    is_started: bool,
    needs_gap: bool,
}

impl<'a, 'f> Page<'a, 'f> {
    pub(crate) fn new(out: &'a mut Formatter<'f>) -> Self {
        Self {
            width: out.width().map(|width| width.max(MIN_WIDTH)),
            out,
            is_started: false,
            needs_gap: false,
        }
    }

    pub(crate) fn width(&self) -> Option<usize> {
        self.width
    }

    /// Whether every item is to be shown, however many there are.
    pub(crate) fn is_full(&self) -> bool {
        self.out.alternate()
    }

    /// Splits a run of similar items into those to show and those only to count.
    pub(crate) fn shorten<'i, T>(&self, items: &'i [T]) -> (&'i [T], &'i [T]) {
        if self.is_full() || items.len() <= WHOLE_RUN {
            (items, &[])
        } else {
            items.split_at(START_OF_RUN)
        }
    }

    /// Names for a sentence, with commas between. Of many, only the first are named.
    pub(crate) fn list(&self, names: impl IntoIterator<Item = impl Display>) -> String {
        let most = if self.is_full() {
            usize::MAX
        } else {
            LISTED_NAMES
        };
        list_first(most, names)
    }

    /// Puts one empty line between what came before and what follows, if there are both.
    pub(crate) fn gap(&mut self) {
        self.needs_gap = self.is_started;
    }

    /// A message, which is indented by the spaces that it starts with.
    pub(crate) fn say(&mut self, text: impl Display) -> fmt::Result {
        self.advise(text, None)
    }

    /// A message with a command to paste.
    pub(crate) fn advise(&mut self, text: impl Display, command: Option<&str>) -> fmt::Result {
        self.write(&message(&text.to_string(), command, self.width))
    }

    /// A message whose first words stand out.
    pub(crate) fn headline(
        &mut self,
        style: Style,
        start: &str,
        rest: impl Display,
    ) -> fmt::Result {
        let start = printable(start);
        let text = wrap(&printable(&format!("{start}{rest}")), 4, self.width);
        let length = start.len().min(text.find('\n').unwrap_or(0));
        let (start, rest) = text.split_at_checked(length).unwrap_or(("", &text));
        self.write(&format!("{}{rest}", self.paint(style, start)))
    }

    /// A node of a tree: `branch` goes before its first line, and `stem` before any others.
    pub(crate) fn node(&mut self, [branch, stem]: [&str; 2], text: &str) -> fmt::Result {
        let room = self.width.map(|width| width.saturating_sub(branch.len()));
        let lines = wrap(
            &printable(text),
            2,
            room.map(|room| room.max(MIN_WIDTH / 3)),
        );
        for (index, line) in lines.lines().enumerate() {
            let start = if index == 0 { branch } else { stem };
            self.write(&format!("{start}{line}\n"))?;
        }
        Ok(())
    }

    /// Whether the table needs neither narrowing nor leaving a column out.
    pub(crate) fn fits(&self, table: &Table) -> bool {
        table.fits(self.width)
    }

    pub(crate) fn table(&mut self, table: &Table) -> fmt::Result {
        let rows = table.lay_out(self.width, self.is_full());
        for (index, row) in rows.iter().enumerate() {
            if index == 0 && table.has_heading {
                self.write(&format!("{}\n", self.paint(Style::Heading, row.trim_end())))?;
            } else {
                self.write(row)?;
            }
        }
        Ok(())
    }

    fn paint(&self, style: Style, text: &str) -> String {
        if !self.out.sign_plus() {
            return text.to_owned();
        }
        let code = match style {
            Style::Heading => "1",
            Style::Good => "1;32",
            Style::Warning => "1;33",
            Style::Bad => "1;31",
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }

    fn write(&mut self, lines: &str) -> fmt::Result {
        if std::mem::take(&mut self.needs_gap) {
            self.out.write_str("\n")?;
        }
        self.is_started = true;
        self.out.write_str(lines)
    }
}
