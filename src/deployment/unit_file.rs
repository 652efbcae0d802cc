//! The syntax of systemd's unit files: systemd.syntax(7), and "Command lines" in systemd.service(5).

use std::collections::BTreeMap;

use super::fault::{Fault, FaultKind};
use super::limits::{ExpansionBudget, Overruns};
use super::setting::{Environment, Origin, Word, is_variable_name, unknown};

/// The `[Service]` section of a unit and its drop-ins.
#[derive(Default)]
pub(super) struct ServiceSection {
    /// The values of each key, since the last empty one. Continued lines keep their line breaks.
    values: BTreeMap<String, Vec<Word>>,
    pub(super) faults: Vec<Fault>,
}

impl ServiceSection {
    /// Adds the unit's own file, or a drop-in.
    pub(super) fn add(&mut self, file: &str, text: &str) {
        let file = Origin::start_of(file);
        let mut lines = text.lines().zip(1..).peekable();
        let is_comment = |line: &str| line.trim_start().starts_with(['#', ';']);
        let (mut is_service, mut is_after_lost_flag) = (false, false);
        while let Some((first, number)) = lines.next() {
            if is_comment(first) {
                continue;
            }
            // A backslash continues a line only as its very last character. Comments are skipped.
            let mut line = first.to_owned();
            while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
                line.pop();
                line.push('\n');
                while lines.next_if(|(next, _)| is_comment(next)).is_some() {
                    line.push('\n');
                }
                line += lines.next().map_or("", |(next, _)| next);
            }

            let (line, origin) = (line.trim(), file.at(number));
            let is_lost_flag = is_service && line.starts_with('-');
            if line.starts_with('[') {
                is_service = line == "[Service]";
            } else if is_lost_flag && !is_after_lost_flag {
                let flag = line.split(['=', ' ', '\n']).next().unwrap_or(line);
                self.faults
                    .push(FaultKind::LostFlag(flag.to_owned()).at(&origin));
            } else if let Some((key, value)) = line.split_once('=')
                && is_service
            {
                let values = self.values.entry(key.trim().to_owned()).or_default();
                match value.trim_matches([' ', '\t']) {
                    "" => values.clear(),
                    value => values.push(origin.word(value)),
                }
            }
            is_after_lost_flag = is_lost_flag;
        }
    }

    /// The values of a key that may be given several times.
    pub(super) fn all(&self, key: &str) -> &[Word] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn last(&self, key: &str) -> Option<&Word> {
        self.all(key).last()
    }
}

/// Splits a value at spaces, and takes away quotes and escapes.
pub(super) fn split(value: &Word) -> Vec<Word> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Word>, None);
    let mut line = value.origin.line;
    let mut chars = value.text.chars();
    while let Some(c) = chars.next() {
        line += usize::from(c == '\n');
        if quote.is_none() && c.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let text = &mut word
            .get_or_insert_with(|| value.origin.at(line).word(""))
            .text;
        match c {
            '\\' => match chars.next() {
                Some('n') => text.push('\n'),
                Some('t') => text.push('\t'),
                Some('s') => text.push(' '),
                Some(c @ ('\\' | '"' | '\'' | ';')) => text.push(c),
                other => text.extend(['\\'].into_iter().chain(other)),
            },
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            '\n' => text.push(' '),
            _ => text.push(c),
        }
    }
    words.extend(word);
    words
}

/// Replaces `${NAME}` anywhere, and `$NAME` as a word of its own, which may become several.
///
/// A name that is not set is empty, if the environment `is_complete`.
pub(super) fn expand(
    words: Vec<Word>,
    environment: &Environment,
    is_complete: bool,
    overruns: &Overruns,
) -> Vec<Word> {
    let budget = ExpansionBudget::new(overruns);
    let value = |name: &str, origin: &Origin| match environment.get(name) {
        Some(value) if budget.spend(value) => value.substituted(name),
        None if is_complete => origin.word(""),
        _ => origin.word(unknown(name)),
    };

    let mut expanded = Vec::new();
    for word in words {
        if let Some(name) = word
            .text
            .strip_prefix('$')
            .filter(|name| is_variable_name(name))
        {
            expanded.extend(split(&value(name, &word.origin)));
            continue;
        }
        let (mut text, mut rest) = (String::new(), &*word.text);
        while let Some((before, after)) = rest.split_once('$') {
            text += before;
            let braced = after.strip_prefix('{').and_then(|inner| {
                let (name, rest) = inner.split_at(inner.find(['}', '$'])?);
                is_variable_name(name).then_some((name, rest.strip_prefix('}')?))
            });
            match braced {
                Some((name, after)) => {
                    text += &value(name, &word.origin).text;
                    rest = after;
                }
                None => {
                    text.push('$');
                    rest = after.strip_prefix('$').unwrap_or(after);
                }
            }
        }
        expanded.push(word.origin.word(text + rest));
    }
    expanded
}

/// Takes signs such as `-` and `+` off the start of a command, and gives them.
pub(super) fn take_prefixes(words: &mut Vec<Word>) -> String {
    let Some(program) = words.first_mut() else {
        return String::new();
    };
    let length = program.text.find(|c| !"-@:+!".contains(c)).unwrap_or(0);
    let prefixes: String = program.text.drain(..length).collect();
    // With `@`, the second word is the name that the program sees for itself.
    if prefixes.contains('@') && words.len() > 1 {
        words.remove(1);
    }
    prefixes
}
