//! A list of globs, compiled once.

use std::fmt;

use globset::{GlobBuilder, GlobSet};
use serde::de::{Error, IntoDeserializer, SeqAccess, Visitor, value};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, Default)]
pub struct Globs {
    patterns: Vec<String>,
    set: GlobSet,
}

impl Globs {
    /// Globs over names, in which `*` matches anything.
    pub fn new(patterns: Vec<String>) -> Result<Self, globset::Error> {
        Self::build(patterns, false)
    }

    /// The same globs as a shell reads them, in which `*` stops at a slash.
    pub(super) fn by_segment(&self) -> Result<Self, globset::Error> {
        Self::build(self.patterns.clone(), true)
    }

    fn build(patterns: Vec<String>, by_segment: bool) -> Result<Self, globset::Error> {
        let globs = patterns.iter().map(|pattern| GlobBuilder::new(pattern).literal_separator(by_segment).build());
        Ok(Self { set: GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)?, patterns })
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matches_everything() || self.set.is_match(text)
    }

    pub fn matches_everything(&self) -> bool {
        self.patterns.iter().any(|pattern| pattern == "*" || pattern == "**")
    }

    /// Whether these are sure to match all that the others do.
    pub fn include(&self, others: &Self) -> bool {
        // Between globs that have only stars, one includes another if it matches the other's text.
        let plain = self.patterns.iter().filter(|pattern| !pattern.contains(['?', '[', '{', '\\']));
        let plain = Self::new(plain.cloned().collect()).unwrap_or_default();
        others.patterns.iter().all(|other| match other.find(['?', '[', '{', '\\']) {
            _ if self.patterns.contains(other) => true,
            None if !other.contains('*') => self.matches(other),
            None => plain.matches(other),
            Some(special) => plain.matches(&format!("{}*", other.split_at(special).0)),
        })
    }

    /// Whether some name that begins so could match.
    pub fn could_start_with(&self, start: &str) -> bool {
        self.patterns.iter().any(|glob| could_start_with(glob, start))
    }

    /// The patterns that match none of these names.
    pub fn unmatched(&self, names: &[&str]) -> impl Iterator<Item = &str> {
        let matched: std::collections::HashSet<_> = names.iter().flat_map(|name| self.set.matches(name)).collect();
        self.patterns.iter().enumerate().filter(move |(index, _)| !matched.contains(index)).map(|(_, glob)| &**glob)
    }
}

/// Whether some text that begins with `start` could match the glob.
pub(super) fn could_start_with(glob: &str, start: &str) -> bool {
    let literal = glob.split(['*', '?', '[', '{']).next().unwrap_or_default();
    literal.starts_with(start) || literal.len() < glob.len() && start.starts_with(literal)
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

impl fmt::Display for Globs {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.patterns.join(" or "))
    }
}

impl Serialize for Globs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.patterns.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Globs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(one_or_many(deserializer)?).map_err(D::Error::custom)
    }
}

/// Reads a list of strings, or one string as a list of one.
pub(super) fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct OneOrMany<T>(std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a string or a list of strings")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(text.into_deserializer())?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(value::SeqAccessDeserializer::new(list))
        }
    }

    input.deserialize_any(OneOrMany(std::marker::PhantomData))
}
