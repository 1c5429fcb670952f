//! Refuses JSON that two readers could read differently.

use std::borrow::Cow;

use super::{Json, Object, scan};
use crate::text::{clip, same_but_for_case};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ambiguity {
    #[error("the key {0:?} appears twice")]
    DuplicateKey(String),
    #[error("the key {found:?} differs from {meant:?} only by case")]
    CaseVariant { found: String, meant: String },
    #[error("nesting goes deeper than {0} levels (limits.argument_depth)")]
    TooDeep(usize),
}

impl Json {
    /// Checks in one pass, without recursion, that no key repeats and nesting stays within the limit.
    pub fn check_strict(&self, max_depth: usize) -> Result<(), Ambiguity> {
        let (mut keys, mut starts, mut previous) = (Vec::new(), Vec::new(), 0..0);
        for (first, span) in scan::tokens(self.text()) {
            match first {
                b'{' | b'[' if starts.len() == max_depth => return Err(Ambiguity::TooDeep(max_depth)),
                b'{' | b'[' => starts.push(keys.len()),
                b':' => keys.extend(self.text().get(previous).map(scan::key_name)),
                b'}' | b']' => {
                    let start = starts.pop().unwrap_or_default();
                    check_distinct(keys.get_mut(start..).unwrap_or_default())?;
                    keys.truncate(start);
                }
                _ => {}
            }
            previous = span;
        }
        Ok(())
    }
}

impl Object {
    /// Checks this object's own keys, not those of its values.
    pub fn check_distinct(&self) -> Result<(), Ambiguity> {
        check_distinct(&mut self.iter().map(|(key, _)| key).collect::<Vec<_>>())
    }

    /// Checks that no key could be taken for `meant` by a reader that ignores case.
    pub fn check_case(&self, meant: &str) -> Result<(), Ambiguity> {
        match self.iter().find(|(key, _)| same_but_for_case(key, meant)) {
            Some((found, _)) => Err(Ambiguity::CaseVariant { found: found.into(), meant: meant.into() }),
            None => Ok(()),
        }
    }
}

fn check_distinct(keys: &mut [Cow<str>]) -> Result<(), Ambiguity> {
    keys.sort_unstable();
    match keys.array_windows().find(|[one, next]| one == next) {
        Some([key, _]) => Err(Ambiguity::DuplicateKey(clip(key, 64).into())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::json;

    #[test]
    fn a_repeated_key_is_found_at_any_depth_and_in_any_spelling() {
        let twice = Err(Ambiguity::DuplicateKey("a".into()));
        assert_eq!(json(r#"{"x":[{"a":1,"b":{"a":0},"\u0061":2}]}"#).check_strict(9), twice);
        assert_eq!(json(r#"{"a":{"a":"a"},"b":[{"a":1},{"a":2}]}"#).check_strict(9), Ok(()));
    }

    #[test]
    fn depth_is_limited_exactly() {
        let nested = |depth| json(&("[".repeat(depth) + &"]".repeat(depth)));
        assert_eq!(nested(128).check_strict(128), Ok(()));
        assert_eq!(nested(129).check_strict(128), Err(Ambiguity::TooDeep(128)));
        assert_eq!(nested(1_000_000).check_strict(128), Err(Ambiguity::TooDeep(128)));
    }
}
