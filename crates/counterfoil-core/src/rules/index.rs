//! Finds the few rules that could match a name, however many there are.

use std::collections::{BTreeSet, HashMap};

use super::Globs;

const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

/// Each glob is filed under its literal start or its literal end, whichever is longer.
#[derive(Debug, Default)]
pub struct Index {
    starts: Shelf,
    ends: Shelf,
}

#[derive(Debug, Default)]
struct Shelf {
    rules: HashMap<Box<[u8]>, Vec<usize>>,
    lengths: BTreeSet<usize>,
}

impl Index {
    /// Without globs, the rule is about every name.
    pub fn add(&mut self, rule: usize, globs: Option<&Globs>) {
        let Some(globs) = globs else { return self.starts.add("", rule) };
        for pattern in globs.patterns() {
            // The slash beside `**` may match nothing.
            let start = pattern.split(SPECIAL).next().unwrap_or_default().trim_end_matches('/');
            let end = pattern.rsplit(SPECIAL).next().unwrap_or_default().trim_start_matches('/');
            if start.len() >= end.len() { self.starts.add(start, rule) } else { self.ends.add(end, rule) }
        }
    }

    /// Lists that between them hold every rule whose globs match.
    pub fn find<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [usize]> {
        let name = name.as_bytes();
        let starts = self.starts.lengths.iter().map_while(|length| name.get(..*length));
        let ends = self.ends.lengths.iter().map_while(|length| name.get(name.len().checked_sub(*length)?..));
        let found =
            starts.filter_map(|key| self.starts.rules.get(key)).chain(ends.filter_map(|key| self.ends.rules.get(key)));
        found.map(Vec::as_slice)
    }
}

impl Shelf {
    fn add(&mut self, key: &str, rule: usize) {
        self.lengths.insert(key.len());
        self.rules.entry(key.as_bytes().into()).or_default().push(rule);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 2000, ..crate::seeded() })]

        #[test]
        fn no_match_is_missed(pattern in r"(a|b|/|é|\*|\?|\*\*|\[ab\]|\{a,b/\}|\\\*){0,4}", name in "[ab/é*]{0,3}") {
            if let Ok(globs) = Globs::new(vec![pattern]) {
                let mut index = Index::default();
                index.add(7, Some(&globs));
                prop_assert!(!globs.matches(&name) || index.find(&name).flatten().any(|rule| *rule == 7));
            }
        }
    }
}
