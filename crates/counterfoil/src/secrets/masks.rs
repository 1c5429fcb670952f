//! Replaces every known secret in text.

use std::borrow::Cow;
use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, MatchKind};
use counterfoil_core::json::Json;
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

const MASK: &str = "[secret]";
/// Anything shorter would be found in innocent text, and spoil it.
const MIN_LENGTH: usize = 6;
/// A line of a longer secret, such as a PEM key, is masked alone from this length.
const MIN_LINE_LENGTH: usize = 20;
const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// One for all servers, since one server can read what another has written.
#[derive(Default)]
pub struct Masks(RwLock<(BTreeSet<String>, Option<AhoCorasick>)>);

/// Whether a variable or a header with this name and value is likely to be a credential.
pub fn looks_secret(name: &str, value: &str) -> bool {
    const PARTS: [&str; 8] = ["TOKEN", "SECRET", "PASSW", "APIKEY", "CREDENTIAL", "AUTHORIZATION", "COOKIE", "PRIVATE"];
    const WORDS: [&str; 6] = ["KEY", "PAT", "PASS", "PW", "AUTH", "DSN"];
    let name = name.to_ascii_uppercase();
    let is_named_so =
        PARTS.iter().any(|part| name.contains(part)) || name.split(['_', '-']).any(|it| WORDS.contains(&it));
    let is_setting =
        value.starts_with('/') || value.parse::<u32>().is_ok() || Url::parse(value).is_ok_and(|url| is_bare(&url));
    is_named_so && !is_setting
}

fn is_bare(url: &Url) -> bool {
    url.has_host() && url.password().is_none() && url.query().is_none() && url.path().len() <= 1
}

impl Masks {
    /// Also masks the parts of it that are secret alone, and the ways that programs quote it.
    pub fn add(&self, secret: &str) {
        let credentials = ["Bearer ", "Basic ", "token "].iter().filter_map(|scheme| secret.strip_prefix(scheme));
        let option = secret.strip_prefix('-').and_then(|option| Some(option.split_once('=')?.1));
        let lines = secret.lines().filter(|line| line.len() >= MIN_LINE_LENGTH && !line.starts_with("-----"));
        self.add_each([secret].into_iter().chain(credentials).chain(option).chain(lines));
        self.add_from_url(secret);
    }

    /// Masks the password and any keys in a URL, but not the rest of it.
    pub fn add_from_url(&self, text: &str) {
        let Ok(url) = Url::parse(text) else { return };
        let password = url.password().map(|password| percent_decode_str(password).decode_utf8_lossy());
        let keys = url.query_pairs().filter(|(name, value)| looks_secret(name, value)).map(|(_, value)| value);
        self.add_each(password.into_iter().chain(keys).collect::<Vec<_>>().iter().map(|secret| &**secret));
    }

    fn add_each<'a>(&self, secrets: impl Iterator<Item = &'a str>) {
        let (known, finder) = &mut *self.0.write();
        let count = known.len();
        for secret in secrets.filter(|secret| secret.len() >= MIN_LENGTH) {
            let in_json = Json::from(secret).to_string();
            let in_json = in_json.get(1..in_json.len() - 1).unwrap_or(secret);
            known.extend([secret.into(), in_json.into(), utf8_percent_encode(secret, IN_URLS).to_string()]);
        }
        if known.len() > count {
            // Only billions of bytes of patterns could fail to build.
            *finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&*known).ok();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().1.is_none()
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let masks = self.0.read();
        let Some(finder) = masks.1.as_ref().filter(|finder| finder.is_match(text)) else { return text.into() };
        let mut masked = String::new();
        finder.replace_all_with(text, &mut masked, |_, _, masked| {
            masked.push_str(MASK);
            true
        });
        masked.into()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_it_is_written() {
        let masks = Masks::default();
        masks.add("Bearer a\"b/c+d=");
        masks.add_from_url("postgres://me:hunter%32@db.test/x?sslmode=require");
        let text = r#"{"n":1.10,"a":"\u0061\"b\/c+d=","b":"\ud800 a\\\"b/c+d=","c":"?k=a%22b%2Fc%2Bd%3D","hunter2":"require"}"#;
        let masked = r#"{"n":1.10,"a":"[secret]","b":"��� [secret]","c":"?k=[secret]","[secret]":"require"}"#;
        assert_eq!(masks.json(Json::parse(text).unwrap()).text(), masked);
    }

    #[test]
    fn settings_are_not_taken_for_secrets() {
        assert!(looks_secret("GITHUB_TOKEN", "abcdef") && looks_secret("X-Api-Key", "abcdef"));
        let settings = [
            ("KEYBOARD", "dvorak"),
            ("KEY_FILE", "/a/b.pem"),
            ("MAX_TOKENS", "100000"),
            ("AUTH_URL", "https://a.test"),
        ];
        assert!(!settings.iter().any(|(name, value)| looks_secret(name, value)));
    }
}
