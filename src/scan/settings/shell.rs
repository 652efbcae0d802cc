//! As much of the POSIX shell as it takes to find a program and its arguments in a script.
//!
//! Nothing is run. What only running could tell, such as `$(hostname -i)`, stays as written, and
//! both branches of a condition are read.

use std::collections::BTreeSet;

use super::faults::Budget;
use super::value::{Environment, Origin, Word, assignment, is_name_character, split_name};

/// Words that may stand before a command's name.
const KEYWORDS: [&str; 10] = [
    "if", "then", "else", "elif", "while", "until", "do", "!", "{", "time",
];

/// What a shell knows between two commands.
#[derive(Clone, Default)]
pub(crate) struct Variables {
    values: Environment,
    /// Only these reach the programs that it runs.
    exported: BTreeSet<String>,
    exports_all: bool,
}

impl Variables {
    pub(crate) fn inherit(values: Environment) -> Self {
        Self {
            exported: values.keys().cloned().collect(),
            values,
            exports_all: false,
        }
    }

    pub(crate) fn exported(&self) -> Environment {
        let values = self.values.iter();
        let exported = values.filter(|(name, _)| self.exported.contains(*name));
        exported
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Word> {
        self.values.values()
    }

    fn assign(&mut self, word: &Word, is_exported: bool) {
        let (name, value) = word.text.split_once('=').unzip();
        let name = name.unwrap_or(&word.text);
        if let Some(value) = value {
            self.values.insert(name.to_owned(), word.origin.word(value));
        }
        if is_exported || self.exports_all {
            self.exported.insert(name.to_owned());
        }
    }

    /// Carries out a command that only changes variables. False for any other.
    fn change(&mut self, words: &[Word]) -> bool {
        let Some((name, rest)) = words.split_first() else {
            return true;
        };
        let has_option = |sign: char, letter: char| {
            let is_option = |text: &str| text.starts_with(sign) && text.contains(letter);
            rest.first().is_some_and(|word| is_option(&word.text))
        };
        match &*name.text {
            "export" | "local" | "readonly" | "declare" => {
                let is_exported = name.text == "export" || has_option('-', 'x');
                rest.iter().for_each(|word| self.assign(word, is_exported));
            }
            "unset" => rest
                .iter()
                .for_each(|word| drop(self.values.remove(&word.text))),
            "set" => {
                let is_asked = has_option('-', 'a') || rest.iter().any(|w| w.text == "allexport");
                self.exports_all = (self.exports_all || is_asked) && !has_option('+', 'a');
            }
            _ if words.iter().all(|word| assignment(&word.text).is_some()) => {
                words.iter().for_each(|word| self.assign(word, false));
            }
            _ => return false,
        }
        true
    }
}

/// The variables of a file that is loaded whole, by a shell or by something like one.
pub(crate) fn variables_in(text: &str, origin: &Origin, budget: &Budget) -> Environment {
    let mut shell = Shell::new(text, origin, Variables::default(), &[], budget);
    while shell.next_command().is_some() {}
    shell.variables.values
}

pub(crate) struct Shell<'a> {
    pub(crate) variables: Variables,
    rest: &'a str,
    origin: Origin,
    /// What `$@` stands for.
    arguments: &'a [Word],
    /// The word that ends a here-document which starts on the next line.
    here_end: Option<String>,
    budget: &'a Budget,
}

/// A command as it is being read.
#[derive(Default)]
struct Line {
    words: Vec<Word>,
    word: Option<Word>,
    /// Whether the next word is the target of a redirection.
    is_redirected: bool,
}

impl Line {
    fn push(&mut self, text: &str, origin: &Origin) {
        self.word.get_or_insert_with(|| origin.word("")).text += text;
    }

    fn end_word(&mut self) {
        if let Some(word) = self.word.take()
            && !std::mem::take(&mut self.is_redirected)
        {
            self.words.push(word);
        }
    }

    /// Adds an unquoted variable's value, which may be several words.
    fn push_fields(&mut self, value: &Word) {
        // Spaces inside a command that was not run, such as `$(hostname -i)`, do not split it.
        let mut depth: usize = 0;
        for c in value.text.chars() {
            depth = (depth + usize::from(c == '(')).saturating_sub(usize::from(c == ')'));
            if c.is_whitespace() && depth == 0 {
                self.end_word();
            } else {
                self.push(c.encode_utf8(&mut [0; 4]), &value.origin);
            }
        }
    }
}

impl<'a> Shell<'a> {
    pub(crate) fn new(
        script: &'a str,
        origin: &Origin,
        variables: Variables,
        arguments: &'a [Word],
        budget: &'a Budget,
    ) -> Self {
        Self {
            variables,
            rest: script,
            origin: origin.clone(),
            arguments,
            here_end: None,
            budget,
        }
    }

    /// The words of the next simple command, with any assignments before it.
    pub(crate) fn next_command(&mut self) -> Option<Vec<Word>> {
        while !self.rest.is_empty() {
            let mut words = self.words();
            let is_keyword = |word: &&Word| KEYWORDS.contains(&&*word.text);
            words.drain(..words.iter().take_while(is_keyword).count());
            if !self.variables.change(&words) {
                return Some(words);
            }
        }
        None
    }

    /// The words up to the next operator or line end, without redirections.
    fn words(&mut self) -> Vec<Word> {
        let mut line = Line::default();
        loop {
            let origin = self.origin.clone();
            if line.word.is_none()
                && ["\"$@\"", "\"${@}\"", "$@"].iter().any(|all| self.eat(all))
                && self.budget.spend_on_all(self.arguments, &origin)
            {
                line.words.extend_from_slice(self.arguments);
            }
            match self.next().unwrap_or('\n') {
                '\'' => line.push(self.until('\''), &origin),
                '"' => line.push(&self.double_quoted(), &origin),
                '\\' if self.eat("\n") || self.eat("\r\n") => {}
                '\\' => line.push(&String::from_iter(self.next()), &origin),
                '`' => line.push(&self.backquoted(), &origin),
                '$' => {
                    let assigns = line
                        .word
                        .as_ref()
                        .and_then(|w| assignment(&w.text))
                        .is_some();
                    match self.dollar() {
                        Ok(value) if !assigns => line.push_fields(&value),
                        Ok(Word { text, .. }) | Err(text) => line.push(&text, &origin),
                    }
                }
                '#' if line.word.is_none() => drop(self.take_while(|c| c != '\n')),
                '<' if self.rest.starts_with('<') && !self.rest.starts_with("<<") => {
                    line.end_word();
                    self.take_while(|c| "<- '\"\\".contains(c));
                    self.here_end = Some(self.take_while(is_name_character).to_owned());
                    self.take_while(|c| "'\"".contains(c));
                }
                '<' | '>' => {
                    // Digits straight before the sign are a file descriptor.
                    line.word.take_if(|word| word.text.parse::<u8>().is_ok());
                    line.end_word();
                    self.take_while(|c| "<>&".contains(c));
                    line.is_redirected = true;
                }
                ' ' | '\t' | '\r' => line.end_word(),
                end @ ('\n' | ';' | '&' | '|' | '(' | ')') => {
                    if end == '\n' {
                        self.skip_here_document();
                    }
                    line.end_word();
                    return line.words;
                }
                c => line.push(c.encode_utf8(&mut [0; 4]), &origin),
            }
        }
    }

    fn skip_here_document(&mut self) {
        if let Some(end) = self.here_end.take() {
            while !self.rest.is_empty() && self.until('\n').trim() != end {}
        }
    }

    fn double_quoted(&mut self) -> String {
        let mut text = String::new();
        while let Some(c) = self.next() {
            match c {
                '"' => break,
                '$' => {
                    text += &self
                        .dollar()
                        .map_or_else(|written| written, |value| value.text)
                }
                '`' => text += &self.backquoted(),
                '\\' if self.eat("\n") => {}
                '\\' if self.rest.starts_with(['"', '$', '`', '\\']) => text.extend(self.next()),
                c => text.push(c),
            }
        }
        text
    }

    fn backquoted(&mut self) -> String {
        match self.until('`') {
            "pwd" => ".".to_owned(),
            command => format!("$({command})"),
        }
    }

    /// What follows a `$`: its value, or else the text as it is written.
    fn dollar(&mut self) -> Result<Word, String> {
        let (value, written) = if self.eat("(") {
            let command = self.enclosed('(', ')');
            let value = match command.trim() {
                "hostname" | "hostname -s" => self.parameter("HOSTNAME"),
                "pwd" => self.parameter("PWD"),
                _ => None,
            };
            (value, format!("$({command})"))
        } else if self.eat("{") {
            let inner = self.enclosed('{', '}');
            (self.parameter(inner), format!("${{{inner}}}"))
        } else {
            let name = self.take_while(is_name_character);
            (self.parameter(name), format!("${name}"))
        };

        value
            .filter(|value| self.budget.spend_on(value))
            .ok_or(written)
    }

    /// The value of `NAME`, `NAME:-default` or `NAME##*-`, the ordinal of a pod's name.
    fn parameter(&self, inner: &str) -> Option<Word> {
        let (name, operator) = split_name(inner);
        let value = self
            .variables
            .values
            .get(name)
            .map(|value| value.substituted(name));
        if name == "PWD" {
            Some(self.origin.word("."))
        } else if operator.is_empty() || operator.starts_with(":?") {
            value
        } else if let Some(separator) = operator.strip_prefix("##*").filter(|s| !s.is_empty()) {
            Some(self.origin.word(value?.text.rsplit(separator).next()?))
        } else {
            let default = operator.trim_start_matches(':').strip_prefix(['-', '='])?;
            let value = value.filter(|value| !value.text.is_empty());
            value.or_else(|| Some(self.origin.word(default)))
        }
    }

    fn enclosed(&mut self, open: char, close: char) -> &'a str {
        let mut depth: usize = 1;
        let inner = self.take_while(|c| {
            depth = depth + usize::from(c == open) - usize::from(c == close);
            depth > 0
        });
        self.next();
        inner
    }

    /// The text before the next `end`, which is skipped.
    fn until(&mut self, end: char) -> &'a str {
        let text = self.take_while(|c| c != end);
        self.next();
        text
    }

    fn take_while(&mut self, mut is_taken: impl FnMut(char) -> bool) -> &'a str {
        let length = self.rest.find(|c| !is_taken(c));
        self.take(length.unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.starts_with(text) && !self.take(text.len()).is_empty()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.take(c.len_utf8());
        Some(c)
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.origin.line += taken.matches('\n').count();
        taken
    }
}
