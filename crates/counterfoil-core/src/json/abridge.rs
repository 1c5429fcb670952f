//! Shortens a value for people to read later, keeping what matters most.

use super::{Json, Object, scan};
use crate::text::clip;

/// How much is kept of a text that could never have fitted: enough to recognise it.
const EXCERPT: usize = 128;
const MAX_MEMBERS: usize = 32;
const MAX_KEY: usize = 64;

impl Json {
    /// This value if it fits in `limit` bytes, else one whose longest members are cut. Members
    /// that matter get their room first, so that padding cannot push a path out of the record.
    pub fn abridged(&self, limit: usize, matters: impl Fn(&str) -> bool) -> Json {
        if self.text().len() <= limit {
            return self.clone();
        }
        let shortened = self.is_object().then(|| self.shorten(limit, &matters).to_json());
        shortened.filter(|kept| kept.text().len() <= limit).unwrap_or_else(|| self.excerpt(limit.min(EXCERPT)))
    }

    fn shorten(&self, limit: usize, matters: &dyn Fn(&str) -> bool) -> Object {
        let whole = format!("({} bytes in all)", self.text().len());
        let (mut kept, mut is_whole) = (Vec::new(), true);
        let mut room = limit.saturating_sub(whole.len() + 12);
        let need =
            |value: &Json| if value.is_string() && value.text().len() > limit { EXCERPT } else { value.text().len() };
        for wanted in [true, false] {
            let mut members =
                self.members().enumerate().filter(|(_, (key, _))| matters(&scan::key_name(key.text())) == wanted);
            let mut group: Vec<_> = members.by_ref().take(MAX_MEMBERS).collect();
            is_whole &= members.next().is_none();
            // The short ones first, so that what they leave of their shares goes to the long.
            group.sort_by_key(|(_, (_, value))| need(value));
            for (left, (place, (key, value))) in (1..=group.len()).rev().zip(group) {
                let share = (room / left).saturating_sub(key.text().len() + 2);
                let value = if value.text().len() <= share { value } else { value.excerpt(share.min(need(&value))) };
                match room
                    .checked_sub(key.text().len() + value.text().len() + 2)
                    .filter(|_| key.text().len() <= MAX_KEY)
                {
                    Some(less) => {
                        room = less;
                        kept.push((place, (key, value)));
                    }
                    None => is_whole = false,
                }
            }
        }
        kept.sort_by_key(|(place, _)| *place);
        let kept = Object::from_members(kept.into_iter().map(|(_, (key, value))| (key.text().into(), value)).collect());
        if is_whole { kept } else { kept.with("…", whole.as_str()) }
    }

    /// A string that holds the start of this value and its size, and fits in `room` if its size alone does.
    fn excerpt(&self, room: usize) -> Json {
        let (text, mut length) = (self.text(), room);
        loop {
            let start = clip(text.strip_prefix('"').unwrap_or(text), length);
            let excerpt = Json::from(format!("{start} ({} bytes)", text.len()).as_str());
            match excerpt.text().len().checked_sub(room) {
                Some(excess @ 1..) if length > 0 => length = length.saturating_sub(excess.div_ceil(2)),
                _ => return excerpt,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_longest_members_are_cut() {
        let path = "/deep".repeat(100);
        let kept = Json::of(&json!({"content": "x".repeat(9000), "path": path})).abridged(1024, |_| false);
        assert_eq!(kept, Json::of(&json!({"content": format!("{}… (9002 bytes)", "x".repeat(110)), "path": path})));
    }

    #[test]
    fn padding_does_not_push_out_what_matters() {
        let padding = (0..500).map(|number| (format!("k{number}"), Json::from("x".repeat(200).as_str())));
        let paths = Json::of(&vec!["/some/folder/file"; 150]);
        let kept =
            padding.collect::<Object>().with("paths", paths.clone()).to_json().abridged(4096, |key| key == "paths");
        assert_eq!(kept.get("paths"), Some(paths));
        assert!(kept.text().len() <= 4096 && kept.get("…").is_some());
    }
}
