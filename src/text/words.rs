//! Lists, near spellings and groups, for messages.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

/// Items for one line of text, with commas between. Of very many, only the first are named.
pub(crate) fn list_some(items: &[impl Display]) -> String {
    list_first(30, items)
}

/// The first `most` items with commas between, and how many more there are.
pub(crate) fn list_first(most: usize, items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named = Vec::from_iter(items.by_ref().take(most).map(|item| item.to_string()));
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// `1 leaf`, `2 leaves`.
pub(crate) fn counted(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// A file's name, and how many more of the `count` that hold the same there are.
pub(crate) fn with_copies(file: &str, count: usize) -> String {
    match count {
        0 | 1 => file.to_owned(),
        _ => format!("{file} (+{})", counted(count - 1, "copy", "copies")),
    }
}

/// The candidate that takes the fewest edits to reach from `word`, ignoring case.
pub(crate) fn nearest<T: AsRef<str>>(
    word: &str,
    candidates: impl IntoIterator<Item = T>,
) -> Option<T> {
    let word = fold(word);
    candidates
        .into_iter()
        .min_by_key(|candidate| strsim::osa_distance(&word, &fold(candidate.as_ref())))
}

/// Whether someone who typed `word` may have meant `candidate`: a third of it or less is different,
/// or the two start with the same several letters.
pub(crate) fn is_near(word: &str, candidate: &str) -> bool {
    let (word, candidate) = (fold(word), fold(candidate));
    let lengths = [word.chars().count(), candidate.chars().count()];
    let (shorter, longer) = (lengths[0].min(lengths[1]), lengths[0].max(lengths[1]));
    let pairs = word.chars().zip(candidate.chars());
    let shared = pairs.take_while(|(a, b)| a == b).count();
    let has_same_stem = shared >= 3 && shared * 5 >= shorter * 4;
    has_same_stem || strsim::osa_distance(&word, &candidate) * 3 <= longer
}

/// The comparison is quadratic, and no name that anyone means is longer than this keeps.
fn fold(text: &str) -> String {
    text.to_lowercase().chars().take(256).collect()
}

/// The items with equal keys. Groups, and the items in each, keep the order of `items`.
pub(crate) fn group_by<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    mut key: impl FnMut(&T) -> K,
) -> Vec<Vec<T>> {
    let mut positions = HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}
