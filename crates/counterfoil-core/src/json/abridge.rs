//! Shortens a value for people to read later, keeping its short parts whole.

use super::{Json, Object};
use crate::text::clip;

/// How much of a long value is worth keeping: enough to recognise it.
const EXCERPT: usize = 128;

impl Json {
    /// This value if it fits in `limit` bytes, else one with its longest members cut to excerpts.
    /// A path beside a megabyte of content stays readable.
    pub fn abridged(&self, limit: usize) -> Json {
        if self.text().len() <= limit {
            return self.clone();
        }
        let shortened = self.as_object().and_then(|object| shorten(&object, limit));
        let fallbacks = [shortened, Some(self.excerpt())].into_iter().flatten();
        let size_only = || format!("({} bytes)", self.text().len()).as_str().into();
        fallbacks.into_iter().find(|kept| kept.text().len() <= limit).unwrap_or_else(size_only)
    }

    fn excerpt(&self) -> Json {
        let text = self.text();
        format!("{} ({} bytes)", clip(text.strip_prefix('"').unwrap_or(text), EXCERPT), text.len()).as_str().into()
    }
}

fn shorten(object: &Object, limit: usize) -> Option<Json> {
    let mut excess = object.encoded_len().saturating_sub(limit);
    let mut members: Vec<_> = object.iter().map(|(key, value)| (key, value.clone())).collect();
    let mut long: Vec<_> = members.iter_mut().filter(|(_, value)| value.text().len() > 2 * EXCERPT).collect();
    long.sort_by_key(|(_, value)| value.text().len());
    while excess > 0 {
        let (_, value) = long.pop()?;
        let excerpt = value.excerpt();
        excess = (excess + excerpt.text().len()).saturating_sub(value.text().len());
        *value = excerpt;
    }
    Some(Object::from_iter(members).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_longest_members_are_cut() {
        let path = "/deep".repeat(100);
        let kept = Json::of(&json!({"content": "x".repeat(9000), "path": path})).abridged(1024);
        let content = format!("{}… (9002 bytes)", "x".repeat(128));
        assert_eq!(kept, Json::of(&json!({"content": content, "path": path})));
    }
}
