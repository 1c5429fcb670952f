//! Tells a secret from a setting, where the config does not say which it is.

use std::path::Path;

use url::Url;

const PARTS: [&str; 8] = ["TOKEN", "SECRET", "PASSW", "APIKEY", "CREDENTIAL", "AUTHORIZATION", "COOKIE", "PRIVATE"];
const WORDS: [&str; 6] = ["KEY", "PAT", "PASS", "PW", "AUTH", "DSN"];
/// A name that ends so tells of a secret, and holds none.
const ABOUT: [&str; 14] = [
    "MODE", "TYPE", "METHOD", "SCHEME", "PROVIDER", "HEADER", "NAME", "USER", "USERNAME", "HOST", "FILE", "PATH",
    "DIR", "TOKENS",
];
/// Keys of other kinds.
const BEFORE_KEY: [&str; 6] = ["PROJECT", "SPACE", "SORT", "PARTITION", "PRIMARY", "PUBLIC"];

/// Whether a variable, header or flag with this name and value is likely to be a credential.
pub fn looks_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split(['_', '-']).collect();
    let is_named_so = PARTS.iter().any(|part| name.contains(part)) || words.iter().any(|word| WORDS.contains(word));
    let only_sounds_so = match words[..] {
        [.., kind, "KEY"] => BEFORE_KEY.contains(&kind),
        [.., last] => ABOUT.contains(&last),
        [] => false,
    };
    let is_random = value.len() >= 20 && value.contains(char::is_numeric) && !value.contains(['.', ' ']);
    is_named_so && (!only_sounds_so || is_random) && !is_a_place(value) && !value.starts_with("--")
}

fn is_a_place(value: &str) -> bool {
    let is_bare =
        |url: Url| url.has_host() && url.password().is_none() && url.query().is_none() && url.path().len() <= 1;
    // Base64 can begin with a slash too.
    let is_real = |folder: &Path| folder.parent().is_some() && folder.is_dir();
    value.starts_with('/') && Path::new(value).ancestors().any(is_real) || Url::parse(value).is_ok_and(is_bare)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_not_taken_for_secrets() {
        let secrets = [
            ("GITHUB_TOKEN", "abcdef"),
            ("X-Api-Key", "abcdef"),
            ("--api-key", "/Zm9v+YmFy/YmF6"),
            ("DB_PASSWORD", "48291057"),
            ("COSMOS_PRIMARY_KEY", "Zm9vYmFyYmF6Zm9vYmFyYmF6=="),
        ];
        let settings = [
            ("KEYBOARD", "dvorak"),
            ("SIGNING_KEY", "/etc/b.pem"),
            ("MAX_TOKENS", "100000"),
            ("AUTH_URL", "https://a.test"),
            ("AUTH_MODE", "service_account"),
            ("PRIMARY_KEY", "customer_id"),
            ("--no-auth", "--verbose"),
        ];
        secrets.iter().for_each(|(name, value)| assert!(looks_secret(name, value), "{name}"));
        settings.iter().for_each(|(name, value)| assert!(!looks_secret(name, value), "{name}"));
    }
}
