//! Text that is safe on a terminal and fits its width.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::hide::hide_secrets;

/// A narrower terminal is treated as if it had this many columns.
pub const MIN_WIDTH: usize = 30;

/// Quotes a user's value or another library's error: [hides](hide_secrets) its secrets, and escapes
/// whatever would move the cursor, start a line or reorder text on a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let text = hide_secrets(text);
    if !text.chars().any(steers_terminal) {
        return text;
    }

    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if steers_terminal(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A message and the command to paste that goes with it, made [`printable`], with a final newline.
///
/// Without a width it is one line, with the command in backticks. With one, the message is wrapped
/// and the command has a line to itself, however long it is.
pub fn message(text: &str, command: Option<&str>, width: Option<usize>) -> String {
    let text = printable(text);
    let indent = text.len() - text.trim_start_matches(' ').len();
    let Some(command) = command.map(printable) else {
        return wrap(&text, indent + 2, width);
    };
    let text = format!("{}:", text.trim_end_matches([':', ' ']));
    if width.is_none() {
        return format!("{text} `{command}`\n");
    }
    let lines = wrap(&text, indent + 2, width);
    format!("{lines}{:indent$}    {command}\n", "")
}

/// Breaks one line of printable text at its spaces, and indents the lines after the first.
///
/// A command in backticks stays whole. Any other word is broken only if no line could hold it.
pub(crate) fn wrap(text: &str, indent: usize, width: Option<usize>) -> String {
    let Some(width) = width.filter(|width| text.width() > *width) else {
        return format!("{text}\n");
    };
    let indent = indent.min(width / 2);
    let body = text.trim_start_matches(' ');
    let mut lines = Vec::new();
    let mut line = " ".repeat(text.len() - body.len());
    for (index, word) in words(body).enumerate() {
        let is_whole = word.contains(' ') || indent + word.width() <= width;
        let pieces = if is_whole {
            vec![word]
        } else {
            pieces(word, width - indent)
        };
        let mut gap = if index == 0 { "" } else { " " };
        for piece in pieces {
            if line.width() + gap.len() + piece.width() > width && !line.trim().is_empty() {
                lines.push(std::mem::replace(&mut line, " ".repeat(indent)));
            }
            if !line.trim().is_empty() {
                line.push_str(gap);
            }
            line.push_str(piece);
            gap = "";
        }
    }
    lines.push(line);
    let lines = lines.iter().map(|line| line.trim_end());
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// Splits at each space that is not between a pair of backticks.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut backticks_left = text.matches('`').count();
    let mut is_quoted = false;
    text.split(move |c| {
        if c == '`' {
            backticks_left -= 1;
            is_quoted = !is_quoted && backticks_left > 0;
        }
        c == ' ' && !is_quoted
    })
}

/// Cuts a long word into pieces of at most `room` columns, at the parts of a path if it has any.
fn pieces(word: &str, room: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    for part in word.split_inclusive(['/', '#', ',']) {
        let (mut start, mut used) = (0, 0);
        for (at, c) in part.char_indices() {
            let columns = c.width().unwrap_or(0);
            if used + columns > room {
                pieces.push(&part[start..at]);
                (start, used) = (at, 0);
            }
            used += columns;
        }
        pieces.push(&part[start..]);
    }
    pieces
}
