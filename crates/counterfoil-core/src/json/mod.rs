//! JSON that is relayed as it was written.
//!
//! A message is validated once. Its parts are then slices of the same buffer, so unknown fields,
//! key order and every digit survive, and large values are not copied to be looked at.

mod abridge;
mod decimal;
mod object;
mod scan;
mod strict;

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use bytestring::ByteString;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

pub use decimal::Decimal;
pub use object::Object;
pub use strict::Ambiguity;

/// One valid JSON value, on one line.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(ByteString);

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("not UTF-8")]
    Encoding,
    #[error("not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
}

impl Json {
    pub const NULL: Self = Self(ByteString::from_static("null"));
    pub const TRUE: Self = Self(ByteString::from_static("true"));
    pub const EMPTY_OBJECT: Self = Self(ByteString::from_static("{}"));

    pub fn parse(bytes: impl Into<Bytes>) -> Result<Self, ParseError> {
        let whole = ByteString::from_utf8(bytes.into()).or(Err(ParseError::Encoding))?;
        let text = whole.trim_start_matches('\u{feff}');
        serde_json::from_str::<IgnoredAny>(text)?;
        let text = text.trim_ascii();
        // A line break is only ever white space here, but on a pipe it would start a new message.
        Ok(Self(match memchr::memchr2(b'\n', b'\r', text.as_bytes()) {
            None => whole.slice_ref(text),
            Some(_) => text.replace(['\n', '\r'], " ").into(),
        }))
    }

    /// Encodes one of our own values, none of which can fail to encode.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        serde_json::to_string(value).map_or(Self::NULL, |text| Self(text.into()))
    }

    pub fn array<'a>(elements: impl IntoIterator<Item = &'a Json>) -> Self {
        let pieces: Vec<_> = elements.into_iter().flat_map(|element| [",", element.text()]).skip(1).collect();
        Self([&["["][..], &pieces, &["]"]].concat().concat().into())
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0.into_bytes()
    }

    /// A copy that does not keep the whole of its message in memory.
    pub fn detached(&self) -> Self {
        Self(self.text().into())
    }

    pub fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_string(&self) -> bool {
        self.0.starts_with('"')
    }

    pub fn is_number(&self) -> bool {
        self.0.starts_with(|first: char| first == '-' || first.is_ascii_digit())
    }

    /// `None` for other types, and for a string with half a surrogate pair.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        scan::unquote(self.text())
    }

    /// The start of a string, or all of it if that is at most `least` bytes. Half a surrogate pair is replaced.
    pub fn str_start(&self, least: usize) -> Cow<'_, str> {
        const LONGEST_ESCAPE: usize = r"\u0000".len();
        let (text, mut length) = (self.text(), least.saturating_add(2 * LONGEST_ESCAPE));
        while length < text.len() {
            // Only some of these ends are not inside a character or an escape.
            let ends = (length..length + LONGEST_ESCAPE).filter_map(|end| Some(format!("{}\"", text.get(..end)?)));
            let mut starts = ends.filter(|start| serde_json::from_str::<IgnoredAny>(start).is_ok());
            match starts.next().map(|start| scan::unquote_lossy(&start).into_owned()) {
                Some(start) if start.len() > least + LONGEST_ESCAPE => return start.into(),
                _ => length = length.saturating_mul(2),
            }
        }
        scan::unquote_lossy(text)
    }

    /// False if any string in it has half a surrogate pair, which some parsers refuse.
    pub fn is_all_unicode(&self) -> bool {
        let mut strings = scan::tokens(self.text()).filter(|(first, _)| *first == b'"');
        !self.0.contains("\\u") || strings.all(|(_, span)| self.0.get(span).and_then(scan::unquote).is_some())
    }

    /// Replaces the strings, keys included, that `change` has something for. All else stays as written.
    pub fn replace_strings(self, change: impl Fn(&str) -> Option<String>) -> Self {
        self.replace_tokens(|token| {
            Some(Self::of(&change(&scan::unquote_lossy(token.starts_with('"').then_some(token)?))?))
        })
    }

    /// Writes `2.0` as `2`, for values from a format in which every number is a float.
    pub fn with_whole_numbers(self) -> Self {
        if memchr::memmem::find(self.text().as_bytes(), b".0").is_none() {
            return self;
        }
        self.replace_tokens(|token| token.strip_suffix(".0").map(|whole| Self(whole.into())))
    }

    fn replace_tokens(self, change: impl Fn(&str) -> Option<Self>) -> Self {
        let (text, mut replaced, mut copied) = (self.text(), String::new(), 0);
        for (_, span) in scan::tokens(text) {
            if let Some(new) = text.get(span.clone()).and_then(&change) {
                replaced.extend([text.get(copied..span.start).unwrap_or_default(), new.text()]);
                copied = span.end;
            }
        }
        if copied == 0 { self } else { Self((replaced + text.get(copied..).unwrap_or_default()).into()) }
    }

    /// The same value as most encoders write it: no white space, and no needless escape. Order and digits stay.
    pub fn compact(&self) -> String {
        let tokens = scan::tokens(self.text()).filter_map(|(_, span)| self.0.get(span));
        let unescaped =
            |token: &str| Some(Self::of(&scan::unquote(token).filter(|_| token.contains('\\'))?).to_string());
        tokens.map(|token| unescaped(token).map_or(Cow::Borrowed(token), Cow::Owned)).collect()
    }

    pub fn as_object(&self) -> Option<Object> {
        let mut parts = self.is_object().then(|| scan::children(self.text()))?;
        let members = std::iter::from_fn(|| parts.next().zip(parts.next()));
        Some(Object::from_members(members.map(|(key, value)| (key.into(), Self(self.0.slice_ref(value)))).collect()))
    }

    pub fn as_array(&self) -> Option<impl Iterator<Item = Json>> {
        self.0.starts_with('[').then(|| self.children())
    }

    pub fn get(&self, key: &str) -> Option<Json> {
        let mut parts = self.is_object().then(|| scan::children(self.text()))?;
        let named =
            std::iter::from_fn(|| parts.next().zip(parts.next())).filter(|(name, _)| scan::key_name(name) == key);
        named.last().map(|(_, value)| Self(self.0.slice_ref(value)))
    }

    /// The value at the end of a chain of keys.
    pub fn at(&self, keys: &[impl AsRef<str>]) -> Option<Json> {
        keys.iter().try_fold(self.clone(), |value, key| value.get(key.as_ref()))
    }

    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_str(self.text()).ok()
    }

    fn members(&self) -> impl Iterator<Item = (Json, Json)> {
        let mut parts = self.children();
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    fn children(&self) -> impl Iterator<Item = Json> {
        scan::children(self.text()).map(|child| Self(self.0.slice_ref(child)))
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::of(text)
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::of(&value)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.text()).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.text())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.text())
    }
}

#[cfg(test)]
pub(crate) fn json(text: &str) -> Json {
    Json::parse(text.to_owned()).unwrap()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let text = r#"[a-c"\\{}\[\],: \né🦀]{0,6}"#;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            text.prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 40, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::btree_map(text, inner, 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    fn take_apart(json: &Json) -> Value {
        match (json.as_object(), json.as_array()) {
            (Some(object), _) => object.iter().map(|(key, value)| (key, take_apart(value))).collect(),
            (_, Some(elements)) => elements.map(|element| take_apart(&element)).collect(),
            _ => json.decode().unwrap(),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn slicing_agrees_with_a_full_parser(value in values()) {
            for text in [format!("{value}"), format!(" {value:#}\r\n")] {
                let parsed = json(&text);
                prop_assert!(!parsed.text().contains(['\n', '\r']));
                prop_assert_eq!(&take_apart(&parsed), &value);
                prop_assert_eq!(parsed.check_strict(128), Ok(()));
            }
        }

        #[test]
        fn a_long_string_ends_where_it_does(texts in prop::collection::vec(r#"(["\\]|[a"]{1,40}){0,30}"#, 1..4)) {
            prop_assert_eq!(take_apart(&Json::of(&texts)), Value::from(texts));
        }

        #[test]
        fn an_abridged_value_is_json_and_fits(value in values(), limit in 0..200usize) {
            let kept = Json::of(&value).abridged(limit, |key| key.len() > 2);
            prop_assert!(kept.decode::<Value>().is_some());
            prop_assert!(kept.text().len() <= limit.max(32), "{kept}");
        }
    }

    #[test]
    fn an_edit_leaves_the_rest_as_written() {
        let mut object = json(r#"{"n":18446744073709551617, "x":1.10,"\u0061":"\ud800"}"#).as_object().unwrap();
        object.set("x", "y");
        assert_eq!(object.to_json().text(), r#"{"n":18446744073709551617,"x":"y","\u0061":"\ud800"}"#);
        assert_eq!(object.get("a").unwrap().as_str(), None);
    }

    #[test]
    fn only_whole_floats_lose_their_point() {
        assert_eq!(
            json(r#"{"1.0": [-2.0, 2.05, 2.0e3, "3.0"], "b": 10.0}"#).with_whole_numbers().text(),
            r#"{"1.0": [-2, 2.05, 2.0e3, "3.0"], "b": 10}"#
        );
    }

    #[test]
    fn the_compact_form_changes_no_meaning() {
        let spaced = json(r#"{ "b": [9007199254740993, 1.10], "\u0061": "\u00e9\/ \n", "c": "\ud800" }"#);
        assert_eq!(spaced.compact(), r#"{"b":[9007199254740993,1.10],"a":"é/ \n","c":"\ud800"}"#);
    }

    #[test]
    fn the_start_of_a_string_is_never_cut_inside_an_escape() {
        let string = json(&format!("\"{}\"", r#"a\\\"é\ud83e\udd80\n🦀"#.repeat(40)));
        let whole = string.as_str().unwrap();
        for least in 0..whole.len() + 2 {
            assert_eq!(
                string.str_start(least).bytes().take(least + 1).collect::<Vec<_>>(),
                whole.bytes().take(least + 1).collect::<Vec<_>>()
            );
        }
    }

    #[test]
    fn broken_input_is_refused() {
        for bytes in [&b"{"[..], b"{} {}", b"\"\xff\"", b"", b"\"a\nb\"", b"NaN"] {
            assert!(Json::parse(bytes).is_err(), "{bytes:?}");
        }
    }
}
