//! The names under which servers' tools and prompts are listed.

use crate::digest::Digest;

const MAX_LENGTH: usize = 64;
/// Leaves room for some of the tool's own name and a tag.
pub const MAX_PREFIX_LENGTH: usize = 40;

/// Whether every model provider accepts this name.
pub fn is_safe(name: &str) -> bool {
    (1..=MAX_LENGTH).contains(&name.len()) && name.chars().all(is_safe_char)
}

fn is_safe_char(char: char) -> bool {
    char.is_ascii_alphanumeric() || matches!(char, '_' | '-')
}

/// The prefix of a server with this name.
pub fn prefix_for(server: &str) -> String {
    server.chars().map(|char| if is_safe_char(char) { char } else { '-' }).take(MAX_PREFIX_LENGTH).collect()
}

/// The name that a tool would have if nothing stood in its way.
pub fn natural(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.into() } else { format!("{prefix}__{name}") }
}

/// The prefix that a listed name belongs to: the longest that it starts with.
pub fn owner<'a>(name: &str, prefixes: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let starts = |prefix: &str| name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with("__"));
    prefixes.into_iter().filter(|prefix| prefix.is_empty() || starts(prefix)).max_by_key(|prefix| prefix.len())
}

/// The natural name if it is safe and does not stray under another server's prefix, else a tagged one.
/// It depends only on the config, so it is the same whichever servers are running.
pub fn listed(server: &str, prefix: &str, name: &str, prefixes: &[&str]) -> String {
    let natural = natural(prefix, name);
    let is_ours = owner(&natural, prefixes.iter().copied()) == Some(prefix);
    if is_ours && is_safe(&natural) { natural } else { tagged(server, prefix, name) }
}

/// A safe spelling of the name, kept distinct by a digest of the real one.
pub fn tagged(server: &str, prefix: &str, name: &str) -> String {
    let words: Vec<_> = name.split(|char| char == '_' || !is_safe_char(char)).filter(|word| !word.is_empty()).collect();
    let tag = hex::encode(Digest::of(&[server.as_bytes(), b"\0", name.as_bytes()]).short());
    let stem = natural(prefix, &words.join("_"));
    format!("{stem:.room$}-{tag}", room = MAX_LENGTH - tag.len() - 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PREFIXES: [&str; 3] = ["", "a", "a__b"];

    #[test]
    fn ordinary_names_are_only_prefixed() {
        assert_eq!(listed("a", "a", "read_file", &PREFIXES), "a__read_file");
        assert_eq!(listed("bare", "", "read_file", &PREFIXES), "read_file");
        assert!(listed("a", "a", "repo.read file", &PREFIXES).starts_with("a__repo_read_file-"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_are_safe_distinct_and_under_their_own_prefix(
            names in prop::collection::hash_set("(a__|b__|_|c|é|\\.| |n{30}){0,5}", 1..20),
        ) {
            let mut seen = std::collections::HashSet::new();
            for prefix in PREFIXES {
                for name in &names {
                    let listed = listed(prefix, prefix, name, &PREFIXES);
                    prop_assert!(is_safe(&listed), "{listed}");
                    prop_assert_eq!(owner(&listed, PREFIXES), Some(prefix));
                    prop_assert!(seen.insert(listed));
                }
            }
        }
    }
}
