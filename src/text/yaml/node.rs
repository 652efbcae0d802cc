//! A YAML document as a tree that knows its lines.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, Span};

use crate::text::hide::hide_secrets;
use crate::text::limits;
use crate::text::read::{TextError, decode};
use crate::text::words::{is_near, nearest};

/// A YAML value and the line it starts on.
///
/// Scalars keep their spelling: `0123`, `1e3`, `no` and a 28-digit id are all text, since only
/// the reader of a field knows what is meant.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) line: usize,
    pub(crate) value: Value,
    pub(crate) spelling: Spelling,
    pub(crate) tag: Option<Tag>,
}

/// The tags with which a Compose file says how it is merged. Any other tag is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Tag {
    Reset,
    Override,
}

/// How a scalar was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spelling {
    Plain,
    /// In quotes or in a block, which YAML never reads as a boolean or a number.
    Quoted,
    /// Through serde as a boolean, so that the word is lost.
    Boolean,
    /// Through serde as a number, so that leading zeros are lost.
    Integer,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) key: String,
    pub(crate) line: usize,
    pub(crate) value: Node,
}

/// Lenient access, for other programs' files: a wrong shape reads as absent.
impl Node {
    pub(crate) fn new(line: usize, value: Value) -> Self {
        Self {
            line,
            value,
            spelling: Spelling::Plain,
            tag: None,
        }
    }

    /// The value of a mapping's key, unless it is null.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let entry = self.entries().iter().find(|entry| entry.key == key)?;
        (!entry.value.is_null()).then_some(&entry.value)
    }

    /// The value under several keys in turn.
    pub(crate) fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    /// The text under several keys in turn.
    pub(crate) fn text_at(&self, path: &[&str]) -> Option<&str> {
        self.at(path)?.text()
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }
}

/// Strict access, for files whose every field matters.
impl Node {
    /// Checks that this is a mapping with no keys but `valid`.
    pub(crate) fn only_fields(&self, valid: &[&'static str]) -> Result<(), TextError> {
        let Some(Entry { key, line, .. }) = self.map()?.iter().find(|e| !valid.contains(&&*e.key))
        else {
            return Ok(());
        };
        let hint = match nearest(key, valid) {
            Some(nearest) if is_near(key, nearest) => {
                format!("the nearest valid one is `{nearest}`")
            }
            _ => "remove it, or check that it is in the right place".to_owned(),
        };
        Err(TextError::new(
            *line,
            format!("unknown field `{:.64}`; {hint}", hide_secrets(key)),
        ))
    }

    pub(crate) fn require(&self, field: &str) -> Result<&Self, TextError> {
        self.get(field)
            .ok_or_else(|| TextError::missing_field(Some(self.line), field))
    }

    /// The text of a scalar, without spaces around it.
    pub(crate) fn word(&self) -> Result<&str, TextError> {
        match self.text() {
            Some(text) => Ok(text.trim()),
            None => Err(self.expected("a single value")),
        }
    }

    pub(crate) fn boolean(&self) -> Result<bool, TextError> {
        match &*self.word()?.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    pub(crate) fn list(&self) -> Result<&[Self], TextError> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.expected("a list, as in `[a, b]` or lines that start with `- `")),
        }
    }

    pub(crate) fn map(&self) -> Result<&[Entry], TextError> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.expected("fields, as in `name: value`")),
        }
    }

    pub(crate) fn expected(&self, expected: &str) -> TextError {
        TextError::new(self.line, format!("expected {expected}"))
    }
}

/// Reads every document that is not empty, with aliases and merge keys resolved.
pub(crate) fn documents(text: &str) -> Result<Vec<Node>, TextError> {
    let events = Parser::new_from_str_with_options(text, options());
    let mut events = events.map(|event| event.map_err(|error| syntax(text, &error)));
    read_documents(&mut events, &mut Some)
}

/// Reads a file that must have one document, which `expected` describes.
pub(crate) fn document(bytes: &[u8], expected: &str) -> Result<Node, TextError> {
    let mut all = documents(&decode(bytes)?)?;
    if all.len() != 1 {
        let line = all.get(1).map_or(1, |second| second.line);
        return Err(TextError::new(line, format!("expected {expected}")));
    }
    Ok(all.remove(0))
}

/// Like [`documents`], for a text that is too large to hold twice. It is freed as it is read.
///
/// `sift` is given each document, and each item of a list at the top of one, as soon as that has
/// been read. It gives back those that are to stay.
pub(crate) fn sift_documents(
    text: String,
    sift: &mut dyn FnMut(Node) -> Option<Node>,
) -> Result<Vec<Node>, TextError> {
    let events = Parser::new_from_iter_with_options(Draining::new(text), options());
    let mut events = events.map(|event| event.map_err(|error| syntax("", &error)));
    read_documents(&mut events, sift)
}

fn options() -> Options {
    let mut options = Options::default();
    options.set_emit_comments(false);
    // kubectl takes a flow collection's closing bracket at any indentation.
    options.strict_indentation = false;
    options
}

/// The depth of the items of a list that is the value of one of a document's own keys.
const TOP_LIST_DEPTH: usize = 2;

type Events<'a, 'text> = &'a mut dyn Iterator<Item = Result<(Event<'text>, Span), TextError>>;

struct Reader<'a, 'text> {
    events: Events<'a, 'text>,
    sift: &'a mut dyn FnMut(Node) -> Option<Node>,
    anchors: HashMap<usize, Node>,
    nodes: usize,
    copied: usize,
}

fn read_documents<'a>(
    events: Events<'a, '_>,
    sift: &'a mut dyn FnMut(Node) -> Option<Node>,
) -> Result<Vec<Node>, TextError> {
    let mut reader = Reader {
        events,
        sift,
        anchors: HashMap::new(),
        nodes: 0,
        copied: 0,
    };
    let mut documents = reader.items(0)?;
    documents.retain(|node| !node.is_null());
    Ok(documents)
}

impl Reader<'_, '_> {
    /// The next value, or `None` at the end of the collection or the stream.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, TextError> {
        while let Some(next) = self.events.next() {
            let (event, span) = next?;
            let line = span.start.line();
            self.nodes += 1;
            if depth > limits::DEPTH {
                return Err(too_deep(line));
            } else if self.nodes > limits::NODES {
                return Err(too_many_values(line));
            }

            let anchor = event.anchor_id();
            let tag = event.tag().and_then(|tag| tag.suffix().parse().ok());
            let spelling = match &event {
                Event::Scalar { style, .. } if !matches!(style, ScalarStyle::Plain { .. }) => {
                    Spelling::Quoted
                }
                _ => Spelling::Plain,
            };
            let value = match event {
                Event::Scalar { value, style, .. } => match (style, &*value) {
                    (ScalarStyle::Plain { .. }, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
                    _ => Value::Text(value.into_owned()),
                },
                Event::SequenceStart { .. } => Value::List(self.items(depth + 1)?),
                Event::MappingStart { .. } => Value::Map(self.entries(depth + 1)?),
                Event::Alias { anchor_id, .. } => {
                    let target = self.anchors.get(&anchor_id).ok_or_else(|| {
                        TextError::new(line, "expected an alias to a value that has ended")
                    })?;
                    charge(&mut self.copied, target, depth, line)?;
                    target.value.clone()
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                    break;
                }
                _ => continue,
            };

            let node = Node {
                line,
                value,
                spelling,
                tag,
            };
            if let Some(anchor) = anchor {
                charge(&mut self.copied, &node, depth, line)?;
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, TextError> {
        let mut items = Vec::new();
        while let Some(item) = self.node(depth)? {
            if depth <= TOP_LIST_DEPTH {
                items.extend((self.sift)(item));
            } else {
                items.push(item);
            }
        }
        items.shrink_to_fit();
        Ok(items)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, TextError> {
        let mut entries: Vec<Entry> = Vec::new();
        let mut merged: Vec<Entry> = Vec::new();
        while let Some(key) = self.node(depth)? {
            let line = key.line;
            let (Value::Text(key), Some(value)) = (key.value, self.node(depth)?) else {
                return Err(TextError::new(
                    line,
                    "expected a field name before the colon",
                ));
            };
            if key == "<<" {
                let sources = std::iter::once(&value).chain(value.items());
                merged.extend(sources.flat_map(Node::entries).cloned());
            } else {
                entries.push(Entry { key, line, value });
            }
        }

        let mut seen: HashSet<&str> = HashSet::with_capacity(entries.len());
        if let Some(repeat) = entries.iter().find(|entry| !seen.insert(&entry.key)) {
            return Err(TextError::new(repeat.line, given_twice(&repeat.key)));
        }

        // A mapping's own keys win over merged ones, and earlier merged ones over later.
        let inherited = merged.iter().filter(|entry| seen.insert(&entry.key));
        let inherited: Vec<Entry> = inherited.cloned().collect();
        entries.extend(inherited);
        entries.shrink_to_fit();
        Ok(entries)
    }
}

/// Counts a copy of `node` at `depth` against the limits, before it is made.
fn charge(copied: &mut usize, node: &Node, depth: usize, line: usize) -> Result<(), TextError> {
    *copied += size_of::<Entry>() + node.text().map_or(0, str::len);
    if depth > limits::DEPTH {
        return Err(too_deep(line));
    } else if *copied > limits::ALIAS_BYTES {
        return Err(too_many_values(line));
    }

    for entry in node.entries() {
        *copied += entry.key.len();
        charge(copied, &entry.value, depth + 1, line)?;
    }
    let mut items = node.items().iter();
    items.try_for_each(|item| charge(copied, item, depth + 1, line))
}

/// Names the cause where it is a common accident that the parser's own words would hide.
fn syntax(text: &str, error: &ScanError) -> TextError {
    let line = error.marker().line();
    let accident = |(index, text): (usize, &str)| {
        let reason = if text.starts_with("<<<<<<< ") {
            "a merge conflict is unresolved; resolve it"
        } else if text.contains('\0') {
            "it has NUL bytes, as UTF-16 without a byte order mark does; save it as UTF-8"
        } else if text.starts_with("```") {
            "a Markdown fence was copied with the text; delete it"
        } else if text.contains(":\u{a0}")
            || text.trim_start_matches([' ', '-']).starts_with('\u{a0}')
        {
            "a no-break space stands where a space belongs; type it again"
        } else {
            return None;
        };
        Some((index + 1, reason.to_owned()))
    };
    // The parser stumbles on the line of the accident, or just after it.
    let mut nearby = text
        .lines()
        .enumerate()
        .take(line)
        .skip(line.saturating_sub(2));
    let (line, reason) = nearby
        .find_map(accident)
        .unwrap_or((line, error.info().to_string()));
    TextError::new(line, format!("invalid YAML: {reason}"))
}

pub(super) fn given_twice(key: &str) -> String {
    format!("`{:.64}` is given twice; keep one", hide_secrets(key))
}

fn too_deep(line: usize) -> TextError {
    TextError::new(
        line,
        format!("nested deeper than the limit of {} levels", limits::DEPTH),
    )
}

fn too_many_values(line: usize) -> TextError {
    let (values, repeated) = (limits::NODES, limits::ALIAS_BYTES >> 20);
    TextError::new(
        line,
        format!(
            "over the limit of {values} values, or of {repeated} MiB repeated by aliases; split the file"
        ),
    )
}

// The characters of a large text, whose memory is freed as they are read.

/// The size of the pieces in which the text is freed.
const PIECE_BYTES: usize = 256 << 10;

pub(super) struct Draining {
    /// The last piece comes first.
    later: Vec<String>,
    current: String,
    offset: usize,
}

impl Draining {
    /// A string can give memory back only at its end, so it is cut into pieces from there.
    pub(super) fn new(mut text: String) -> Self {
        let mut later = Vec::new();
        while let Some(start) = text.len().checked_sub(PIECE_BYTES) {
            // At most three bytes in a row lie inside a character.
            let start = (start..).find(|at| text.is_char_boundary(*at));
            later.push(text.split_off(start.unwrap_or(0)));
            text.shrink_to_fit();
        }
        Self {
            later,
            current: text,
            offset: 0,
        }
    }
}

impl Iterator for Draining {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        if self.offset == self.current.len() {
            (self.current, self.offset) = (self.later.pop()?, 0);
        }
        let next = self.current[self.offset..].chars().next()?;
        self.offset += next.len_utf8();
        Some(next)
    }
}
