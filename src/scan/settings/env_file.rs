//! Files of `NAME=value` lines. systemd, Docker and Compose each read them in their own way.

use super::faults::{Fault, FaultKind};
use super::files::text_of;
use super::value::{Environment, Origin, assignment, is_variable_name};
use crate::scan::documents::mentions_etcd;
use crate::scan::entry::Entry;

/// An `EnvironmentFile=`. Nothing is expanded, and a `#` after a value is part of it.
pub(crate) fn as_systemd(file: &Entry, faults: &mut Vec<Fault>) -> Environment {
    let (text, start) = (text_of(file), Origin::start_of(&file.name));
    let mut environment = Environment::new();
    let mark = encoding_rs::Encoding::for_bom(&file.bytes).map(|(encoding, _)| encoding);
    if mark.is_some_and(|encoding| encoding != encoding_rs::UTF_8) {
        faults.push(
            FaultKind::refused("systemd", "the file is in UTF-16", "save it as UTF-8").at(&start),
        );
    }
    let (mut rest, mut line, mut is_after_backslash) = (&*text, 1, false);
    while !rest.is_empty() {
        let (first, after_first) = rest.split_once('\n').unwrap_or((rest, ""));
        let is_comment = first.trim_start().starts_with(['#', ';']);
        let after = match first.split_once('=') {
            Some((name, _)) if !is_comment => {
                let (value, after) = systemd_value(&rest[name.len() + 1..]);
                let (name, origin) = (name.trim(), start.at(line));
                let mut ignore = |name: &str, cause, fix| {
                    if mentions_etcd(name) || value.contains("--") {
                        faults.push(
                            FaultKind::IgnoredBySystemd {
                                what: name.to_owned(),
                                cause,
                                fix,
                            }
                            .at(&origin),
                        );
                    }
                };
                if let Some(name) = name.strip_prefix("export ") {
                    ignore(
                        name,
                        "since `export` stands before it",
                        "remove the word `export`",
                    );
                } else if line == 1 && mark == Some(encoding_rs::UTF_8) {
                    ignore(
                        name,
                        "since a byte order mark stands before it",
                        "save the file without one",
                    );
                } else if is_variable_name(name) {
                    if is_after_backslash {
                        ignore(
                            name,
                            "up to its release 253, since the comment before it ends in a backslash",
                            "remove that backslash",
                        );
                    }
                    environment.insert(name.to_owned(), origin.word(value));
                }
                after
            }
            _ => after_first,
        };
        is_after_backslash = is_comment && first.ends_with('\\');
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    environment
}

/// A value, and the text after its last line.
fn systemd_value(text: &str) -> (String, &str) {
    let mut chars = text.chars();
    let (mut value, mut kept, mut is_bare) = (String::new(), 0, false);
    while let Some(c) = chars.next() {
        match c {
            '\n' => break,
            ' ' | '\t' | '\r' => {
                value.extend(is_bare.then_some(c));
                continue;
            }
            '\'' if !is_bare => value.extend(chars.by_ref().take_while(|c| *c != '\'')),
            '"' if !is_bare => {
                while let Some(c) = chars.next().filter(|c| *c != '"') {
                    match (c == '\\').then(|| chars.next()).flatten() {
                        Some('\n') => {}
                        Some(escaped @ ('"' | '\\' | '`' | '$')) => value.push(escaped),
                        other => value.extend([c].into_iter().chain(other)),
                    }
                }
            }
            '\\' => {
                is_bare = true;
                value.extend(chars.next().filter(|c| *c != '\n'));
            }
            c => {
                is_bare = true;
                value.push(c);
            }
        }
        kept = value.len();
    }
    value.truncate(kept);
    (value, chars.as_str())
}

/// A `docker run --env-file`. Each value is taken as it stands, quotes included.
pub(crate) fn as_docker(file: &Entry) -> Environment {
    let (text, start) = (text_of(file), Origin::start_of(&file.name));
    let lines = text.lines().zip(1..).filter_map(|(line, number)| {
        let (name, value) = assignment(line.trim_start())?;
        Some((name.to_owned(), start.at(number).word(value)))
    });
    lines.collect()
}

/// Compose's `.env` or `env_file`. `interpolate` is given each value that is not in single
/// quotes, with its place and the variables so far.
pub(crate) fn as_compose(
    file: &Entry,
    mut interpolate: impl FnMut(&str, &Origin, &Environment) -> String,
) -> Result<Environment, Box<Fault>> {
    let (text, start) = (text_of(file), Origin::start_of(&file.name));
    let (mut environment, mut rest, mut line) = (Environment::new(), &*text, 1);
    while !rest.is_empty() {
        let (first, mut after) = rest.split_once('\n').unwrap_or((rest, ""));
        let origin = start.at(line);
        let refuse = |cause, fix| Box::new(FaultKind::refused("Compose", cause, fix).at(&origin));
        let (name, value) = first.split_once(['=', ':']).unzip();
        let name = name.unwrap_or(first).trim();
        let name = name.strip_prefix("export ").unwrap_or(name).trim();
        if name.starts_with('#') {
            // A comment.
        } else if !name
            .chars()
            .all(|c| c.is_alphanumeric() || "_.-[]".contains(c))
        {
            return Err(refuse(
                "this line starts with no variable's name",
                "write NAME=value, or make it a comment",
            ));
        } else if let Some(value) = value.map(str::trim_start) {
            let value = if let Some(quote @ ('"' | '\'')) = value.chars().next() {
                let inner = &rest[first.len() - value.len() + 1..];
                let value;
                (value, after) = quoted(inner, quote)
                    .ok_or_else(|| refuse("a quote is not closed", "close it"))?;
                if quote == '"' {
                    interpolate(&value, &origin, &environment)
                } else {
                    value
                }
            } else {
                interpolate(
                    value.split(" #").next().unwrap_or(value).trim_end(),
                    &origin,
                    &environment,
                )
            };
            environment.insert(name.to_owned(), origin.word(value));
        }
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(environment)
}

/// The text up to the closing quote, which may be lines later, and the text after it.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' => match (quote, chars.next()?) {
                (_, c) if c == quote => value.push(c),
                ('"', '$') => value += "$$",
                ('"', 'n') => value.push('\n'),
                ('"', '\\') => value.push('\\'),
                (_, c) => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}
