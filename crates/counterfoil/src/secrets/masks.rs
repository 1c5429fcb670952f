//! Replaces every known secret in text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;

use aho_corasick::{AhoCorasick, MatchKind};
use counterfoil_core::json::Json;
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::looks_secret;

const MASK: &str = "[secret]";
/// A line of a longer secret, such as a PEM key, is masked alone from this length.
const MIN_LINE_LENGTH: usize = 20;
const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// One for all servers, since one server can read what another has written.
#[derive(Default)]
pub struct Masks(RwLock<Known>);

#[derive(Default)]
struct Known {
    /// What to look for, and what it becomes.
    replacements: BTreeMap<String, String>,
    finder: Option<AhoCorasick>,
}

impl Masks {
    /// Also masks the parts of it that are secret alone. `name` is its variable's, header's or flag's.
    pub fn add(&self, name: &str, secret: &str) {
        let credentials = ["Bearer ", "Basic ", "token "].iter().filter_map(|scheme| secret.strip_prefix(scheme));
        let option = secret.strip_prefix('-').and_then(|option| Some(option.split_once('=')?.1));
        let lines = secret.lines().filter(|line| line.len() >= MIN_LINE_LENGTH && !line.starts_with("-----"));
        let labels = ["=", " ", ": ", "\":\"", "\": \"", "': '"].map(|joint| format!("{name}{joint}"));
        for part in [secret].into_iter().chain(credentials).chain(option).chain(lines) {
            self.add_one(part, labels.iter().filter(|_| !name.is_empty()).map(|label| (label.as_str(), "")));
        }
        self.add_from_url(secret);
    }

    /// Masks whatever in a plain setting looks like a secret, and not the rest of it.
    pub fn add_guesses(&self, name: &str, value: &str) {
        let (name, value) = value.split_once('=').filter(|_| value.starts_with('-')).unwrap_or((name, value));
        if looks_secret(name, value) { self.add(name, value) } else { self.add_from_url(value) }
    }

    fn add_from_url(&self, text: &str) {
        let Ok(url) = Url::parse(text) else { return };
        url.password().inspect(|it| self.add_one(&percent_decode_str(it).decode_utf8_lossy(), [(":", "@")]));
        for (name, value) in url.query_pairs().filter(|(name, value)| looks_secret(name, value)) {
            self.add_one(&value, [(format!("{name}=").as_str(), "")]);
        }
    }

    /// A secret that innocent text could hold is masked only between what shows it to be the secret.
    fn add_one<'a>(&self, secret: &str, surroundings: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let in_json = Json::from(secret).to_string();
        let in_json = in_json.get(1..in_json.len() - 1).unwrap_or(secret);
        let forms = [secret, in_json, &utf8_percent_encode(secret, IN_URLS).to_string()];
        let places = if is_ordinary(secret) { surroundings.into_iter().collect() } else { vec![("", "")] };
        let known = &mut *self.0.write();
        let count = known.replacements.len();
        for (before, after) in places.into_iter().filter(|_| secret.len() > 2) {
            known
                .replacements
                .extend(forms.map(|form| ([before, form, after].concat(), [before, MASK, after].concat())));
        }
        if known.replacements.len() > count {
            // Only billions of bytes of patterns could fail to build.
            known.finder =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(known.replacements.keys()).ok();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().finder.is_none()
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.0.read();
        let Some(finder) = known.finder.as_ref().filter(|finder| finder.is_match(text)) else { return text.into() };
        let mut masked = String::new();
        finder.replace_all_with(text, &mut masked, |_, found, masked| {
            masked.push_str(known.replacements.get(found).map_or(MASK, String::as_str));
            true
        });
        masked.into()
    }

    /// The length of the longest end of this text that more text could turn into a secret.
    pub fn unfinished(&self, text: &str) -> usize {
        let known = self.0.read();
        let longest = known.replacements.keys().map(String::len).max().unwrap_or_default();
        let starts_secret = |end: &&str| {
            let mut later = known.replacements.range::<str, _>((Bound::Excluded(*end), Bound::Unbounded));
            later.next().is_some_and(|(secret, _)| secret.starts_with(end))
        };
        (text.len().saturating_sub(longest)..text.len())
            .filter_map(|start| text.get(start..))
            .find(starts_secret)
            .map_or(0, str::len)
    }

    /// Looks at what strings mean, so that no escape hides a secret. All else stays as written.
    pub fn json(&self, json: Json) -> Json {
        if self.is_empty() {
            return json;
        }
        json.replace_strings(|text| match self.text(text) {
            Cow::Owned(masked) => Some(masked),
            Cow::Borrowed(_) => None,
        })
    }
}

/// Very short, a plain word such as `postgres`, or a small number.
fn is_ordinary(secret: &str) -> bool {
    let is_all = |kind: fn(&u8) -> bool| secret.as_bytes().iter().all(kind);
    secret.len() < 6
        || secret.len() <= 10 && is_all(u8::is_ascii_lowercase)
        || secret.len() == 6 && is_all(u8::is_ascii_digit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_it_is_written() {
        let masks = Masks::default();
        masks.add("Authorization", "Bearer a\"b/c+d=");
        masks.add_guesses("", "postgres://me:hunter%32@db.test/x?sslmode=require");
        let text = r#"{"n":1.10,"a":"\u0061\"b\/c+d=","b":"\ud800 a\\\"b/c+d=","c":"?k=a%22b%2Fc%2Bd%3D","hunter2":"require"}"#;
        let masked = r#"{"n":1.10,"a":"[secret]","b":"��� [secret]","c":"?k=[secret]","[secret]":"require"}"#;
        assert_eq!(masks.json(Json::parse(text).unwrap()).text(), masked);
    }

    #[test]
    fn a_plain_word_is_masked_only_where_it_is_the_secret() {
        let masks = Masks::default();
        masks.add("PGPASSWORD", "postgres");
        masks.add_guesses("", "postgres://postgres:postgres@db.test/postgres");
        masks.add_guesses("", "--api-key=k3y-12345");
        assert_eq!(
            masks.text("postgres://postgres:postgres@db.test/postgres PGPASSWORD=postgres k3y-12345"),
            "postgres://postgres:[secret]@db.test/postgres PGPASSWORD=[secret] [secret]"
        );
    }
}
