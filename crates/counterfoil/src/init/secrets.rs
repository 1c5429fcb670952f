//! Tells a secret from a setting, by its name or its looks. A secret is masked in results, so a plain word must
//! not be taken for one.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::variables::{HOLE, Text};
use crate::secrets::looks_secret;

/// How the name of a secret ends.
const NAME: &str = "(?i:(?:key|token|secret|password|passwd|passphrase|credential|cookie|signature|authorization|bearer)s?\
                    |(?:\\b|_)(?:pass|pwd|pw|pat|auth|jwt|dsn|sig|session))(?:_?[0-9]+|_(?i:b64|base64|json|value|prod|dev))?";

struct Patterns {
    name: Regex,
    /// Names that only sound like a secret's.
    false_friend: Regex,
    /// Text that holds a secret whatever it is called.
    giveaway: Regex,
    /// A word that is long enough to be a key.
    word: Regex,
}

#[expect(clippy::expect_used, reason = "the patterns are fixed")]
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let giveaways = [
        // A password in a URL.
        r"://[^/@\s:]*:[^@\s\x00]+@",
        // NAME=value or "name": "value", as in a flag, a query, a header or JSON.
        &format!(r#"{NAME}"?(?:=|: ?)"?(?:(?:Bearer|Basic) [^\s\x00]|[^\s\x00"/&]{{3,}}(?:$|["&;,]| [^\x00]))"#),
        &format!(r"--[a-z-]*{NAME} [^\s\x00-]"),
        r"\b(?:Bearer|Basic) [^\s\x00]",
        r"\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|hf_|ntn_|eyJ)[\w-]{8}",
        "PRIVATE KEY-----",
    ];
    let compile = |pattern: &str| Regex::new(pattern).expect("valid");
    Patterns {
        name: compile(&format!("{NAME}$")),
        false_friend: compile("(?i)(?:(?:project|space|sort|partition|primary|public)[-_]?key|max.*tokens)(?:=|$)"),
        giveaway: compile(&giveaways.join("|")),
        word: compile("[A-Za-z0-9]{20,}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"),
    }
});

/// `name` is that of the variable or header, or the flag before an argument.
pub fn is_secret(name: &str, text: &Text) -> bool {
    let spelled = text.spelled.as_str();
    let is_switch = ["", "0", "1", "true", "false", "yes", "no", "none"].contains(&&*spelled.to_lowercase());
    if is_switch || spelled.starts_with('/') && Path::new(spelled).parent().is_some_and(is_real_folder) {
        return false;
    }
    let is_random = |word: &str| word.contains(char::is_numeric) && word.contains(char::is_alphabetic);
    // These name code by its digest.
    let is_revision = spelled.contains("@sha256:") || spelled.starts_with("git+") || spelled.starts_with("github:");
    let is_named =
        (PATTERNS.name.is_match(name) || looks_secret(name, spelled)) && !PATTERNS.false_friend.is_match(name);
    let setting =
        spelled.split_inclusive('=').next().filter(|it| it.starts_with('-') && PATTERNS.false_friend.is_match(it));
    is_named && !spelled.contains(HOLE)
        || PATTERNS.giveaway.is_match(spelled.trim_start_matches(setting.unwrap_or_default()))
        || !is_revision && PATTERNS.word.find_iter(spelled).any(|word| is_random(word.as_str()))
}

fn is_real_folder(folder: &Path) -> bool {
    folder != Path::new("/") && folder.is_dir()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_by_name_or_by_looks() {
        for (name, value) in [
            ("GITHUB_PERSONAL_ACCESS_TOKEN", "hunter2"),
            ("PGPASSWORD", "hunter2"),
            ("SECRET_FOR_SIGNING", "hunter2"),
            ("DB_PASS", "hunter2"),
            ("X-Api-Key", "hunter2"),
            ("--api-key", "hunter2"),
            ("", "--token=hunter2"),
            ("-e", "SLACK_TOKEN=hunter2"),
            ("-c", "server --api-key hunter2"),
            ("--header", "Authorization: Bearer hunter2"),
            ("--config", r#"{"apiKey":"hunter2"}"#),
            ("", "postgres://me:hunter2@db/app"),
            ("", "Server=db;Password=hunter2;"),
            ("", "https://example.com/mcp?api_key=hunter2&v=2"),
            ("", "https://example.com/s/a1B2c3D4e5F6g7H8i9J0k1/mcp"),
            ("ANYTHING", "sk-example-example"),
        ] {
            assert!(is_secret(name, &Text::literal(value)), "{name} {value}");
        }
    }

    #[test]
    fn settings_are_not_secrets() {
        for (name, value) in [
            ("LOG_LEVEL", "debug"),
            ("MAX_TOKENS", "4096"),
            ("JIRA_PROJECT_KEY", "OPS"),
            ("", "--max-tokens=4096"),
            ("USE_AUTH", "true"),
            ("GIT_AUTHOR_NAME", "Someone"),
            ("COMPAT", "legacy"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/service-account.json"),
            ("-y", "@modelcontextprotocol/server-filesystem@2026.8.31"),
            ("-e", "GITHUB_PERSONAL_ACCESS_TOKEN"),
            ("", "postgres://me@db/app"),
            ("", "https://example.com:8443/mcp?toolsets=all"),
            ("", "example/server@sha256:0123456789abcdef0123456789abcdef"),
        ] {
            assert!(!is_secret(name, &Text::literal(value)), "{name} {value}");
        }
        for (name, before) in [("Authorization", "Bearer "), ("--header", "Authorization: Bearer "), ("", "--key=")] {
            assert!(!is_secret(name, &Text::variable(before, "TOKEN")), "{before}");
        }
    }
}
