//! The words that tools and queries are matched by.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::RegexSet;

const FILLERS: &str = "a an and are as at be by can do for from have how i in into is it its me my need of on or s so \
                       that the their them then this to use want we what which with you your";

/// A query often has an example of a thing where a tool has its name.
const EXAMPLES: [(&str, &str); 4] = [
    (r"https?://|www\.", "url"),
    (r"\w\.[a-z]{1,4}\b|(^|\s)[~.]?/\w", "file"),
    (r"\b\d{1,2}(:\d\d|\s?[ap]m)\b", "time"),
    (r"\bHEAD\b|\b[0-9a-f]{7,40}\b", "commit"),
];

/// In small letters, with `camelCase` taken apart, and without those that say nothing.
pub fn of(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, char) in [' '].into_iter().chain(text.chars()).zip(text.chars()) {
        spaced.extend((before.is_lowercase() && char.is_uppercase()).then_some(' '));
        spaced.extend(char.to_lowercase());
    }
    let is_telling = |word: &&str| !word.is_empty() && !FILLERS.split(' ').any(|filler| filler == *word);
    spaced.split(|char: char| !char.is_alphanumeric()).filter(is_telling).map(String::from).collect()
}

pub fn of_query(query: &str) -> BTreeSet<String> {
    #[expect(clippy::expect_used, reason = "constant patterns, which the tests compile")]
    static PATTERNS: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSet::new(EXAMPLES.map(|(pattern, _)| pattern)).expect("valid"));
    let implied = PATTERNS.matches(query).into_iter().filter_map(|place| Some(EXAMPLES.get(place)?.1.into()));
    of(query).into_iter().chain(implied).collect()
}

/// What people say instead of these.
pub fn kin_of(words: &[String]) -> Vec<String> {
    let is_there = |head: &str| words.iter().any(|word| word == head || word.strip_suffix('s') == Some(head));
    let lines = include_str!("kin.txt").lines().filter_map(|line| line.split_once(':'));
    let kin = lines.filter(|(heads, _)| heads.split(' ').any(is_there)).flat_map(|(_, kin)| of(kin));
    BTreeSet::from_iter(kin).into_iter().collect()
}
