//! The one place that names the YAML crate. JSON is read here too, as the subset of YAML it is.

mod foreign;
mod node;
mod typed;

use serde::Serialize;

pub(crate) use foreign::NOT_TEXT;
pub(crate) use node::{Entry, Node, Spelling, Tag, Value, document, documents, sift_documents};
pub use typed::Verbatim;
pub(crate) use typed::{Line, is_default};

/// Writes one document, quoting every string that a YAML 1.1 reader such as kubectl would take
/// for something else.
pub(crate) fn to_string(value: &impl Serialize) -> String {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.prefer_block_scalars = false;
    options.compact_list_indent = true;
    // Callers pass this crate's own types: strings, numbers, lists and maps with string keys.
    serde_saphyr::to_string_with_options(value, options).expect("plain data serializes")
}

/// One string as a scalar that is safe in a block or a flow collection.
pub(crate) fn scalar(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._/".contains(c);
    if text.chars().all(is_plain) {
        return to_string(&text).trim_end().to_owned();
    }
    escape_json(&serde_json::Value::from(text).to_string())
}

/// Escapes the characters that JSON allows in a string but YAML refuses or takes for a line break.
pub(crate) fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match u32::from(c) {
            code @ (0x7f..=0x9f | 0x2028 | 0x2029 | 0xfeff | 0xfffe | 0xffff) => {
                escaped += &format!("\\u{code:04x}");
            }
            _ => escaped.push(c),
        }
    }
    escaped
}

/// The first document as kubectl reads it: of a repeated key the last wins, and a null is absent.
/// There is no error, since the parser's would quote the text.
#[cfg(feature = "kubernetes")]
pub(crate) fn as_kubectl_reads(text: &str) -> Option<serde_json::Value> {
    fn drop_nulls(value: &mut serde_json::Value) {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        } else if let Some(items) = value.as_array_mut() {
            items.iter_mut().for_each(drop_nulls);
        }
    }

    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    let mut bytes = text.as_bytes();
    let first = serde_saphyr::read_with_options(&mut bytes, options).next();
    let mut value = first.transpose().ok()?.unwrap_or_default();
    drop_nulls(&mut value);
    Some(value)
}
