//! Other people's text, made fit to show.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Writes control and invisible characters as JSON escapes, so that text cannot steer a terminal
/// or hide from its reader. JSON stays JSON, with the same value.
pub fn visible(text: &str) -> Cow<'_, str> {
    #[expect(clippy::expect_used, reason = "a constant pattern, which the tests compile")]
    static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]").expect("a valid pattern")
    });
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    HIDDEN.replace_all(text, |found: &Captures| {
        found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>()
    })
}

/// At most `limit` bytes of the text, with an ellipsis if more was cut.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    match text.split_at(text.floor_char_boundary(limit)) {
        (whole, "") => whole.into(),
        (head, _) => format!("{head}…").into(),
    }
}

/// Whether a case-insensitive reader, such as Go's JSON decoder, takes these for the same key.
pub fn same_but_for_case(one: &str, other: &str) -> bool {
    let fold = |text| str::chars(text).flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    one != other
        && if one.is_ascii() && other.is_ascii() { one.eq_ignore_ascii_case(other) } else { fold(one).eq(fold(other)) }
}

/// The candidate that a mistyped word most likely meant.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 128).to_lowercase();
    let scored = candidates.into_iter().map(|known| (strsim::jaro_winkler(&word, &known.to_lowercase()), known));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// "1 tool", "2 tools".
pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_spelled_out() {
        assert_eq!(visible("a\x1b[2J\n\u{202e}é\u{e0041}"), r"a\u001b[2J\u000a\u202eé\udb40\udc41");
    }

    #[test]
    fn clipping_keeps_characters_whole() {
        assert_eq!([clip("日本語", 4), clip("日本語", 9)], ["日…", "日本語"]);
    }

    #[test]
    fn case_is_folded_beyond_ascii() {
        assert!(same_but_for_case("PATH", "path"));
        assert!(same_but_for_case("argumentſ", "arguments") && same_but_for_case("\u{212a}ey", "key"));
        assert!(!same_but_for_case("path", "path") && !same_but_for_case("paths", "path"));
    }
}
