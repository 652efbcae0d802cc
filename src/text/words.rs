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
    let named: Vec<String> = items
        .by_ref()
        .take(most)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// `1 leaf`, `2 leaves`.
pub(crate) fn counted(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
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

// Finds the items that a person need be told only once.

/// Up to this many messages that differ in a name or a date are each worth reading.
const FEW: usize = 5;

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

/// The items whose messages tell of one cause.
///
/// Equal messages always do. So do more than a few that differ only in numbers, in times and in
/// words that are rare among the messages, such as each one's own name. A word that many share is
/// never ignored, so one leaf with another issuer stands apart from a thousand.
pub(crate) fn alike<T>(
    items: impl IntoIterator<Item = T>,
    message: impl Fn(&T) -> String,
) -> Vec<Vec<T>> {
    let items = items.into_iter().map(|item| (message(&item), item));
    let (messages, items): (Vec<String>, Vec<T>) = items.unzip();
    let distinct = group_by(&messages, |message| *message);

    let mut uses: HashMap<&str, usize> = HashMap::new();
    for message in distinct.iter().filter_map(|equal| equal.first()) {
        for word in message.split(' ') {
            *uses.entry(word).or_default() += 1;
        }
    }
    let is_shared = |word: &&str| {
        !word.starts_with(|c: char| c.is_ascii_digit()) && uses.get(word) > Some(&FEW)
    };
    let patterns = group_by(distinct.iter().filter_map(|equal| equal.first()), |text| {
        let words = text.split(' ');
        Vec::from_iter(words.map(|word| Some(word).filter(is_shared)))
    });

    let mut first_alike: HashMap<&String, &String> = HashMap::new();
    for similar in patterns.iter().filter(|similar| similar.len() > FEW) {
        first_alike.extend(similar.iter().map(|message| (**message, *similar[0])));
    }
    let groups = group_by(messages.iter().zip(items), |(message, _)| {
        first_alike.get(message).copied().unwrap_or(message)
    });
    let items_of = |group: Vec<(&String, T)>| group.into_iter().map(|(_, item)| item).collect();
    groups.into_iter().map(items_of).collect()
}
