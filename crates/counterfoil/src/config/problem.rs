//! Errors in the config, shown with their line.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use counterfoil_core::text::nearest;
use regex::Regex;

use crate::secrets::looks_secret;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

pub struct Problem {
    message: String,
    span: Range<usize>,
}

impl Problem {
    pub fn at(span: Range<usize>, message: impl ToString) -> Self {
        Self { message: message.to_string(), span }
    }

    pub fn show(self, path: &Path, text: &str) -> ConfigError {
        let text = without_secrets(text);
        let snippet = Snippet::source(&text).path(path.to_string_lossy());
        let snippet = snippet.annotation(AnnotationKind::Primary.span(self.span));
        ConfigError(Renderer::plain().render(&[Level::ERROR.no_name().primary_title(self.message).element(snippet)]))
    }
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message().replacen("unknown field", "unknown key", 1);
        Self::at(error.span().unwrap_or_default(), suggest(&message).unwrap_or(message))
    }
}

/// The error goes to logs, and a secret may be on its line. Stars take its place byte for byte.
fn without_secrets(text: &str) -> String {
    let Ok(setting) = Regex::new(r#"([\w-]+)["']?\s*=\s*["']([^"'\n$]+)"#) else { return String::new() };
    let mut masked = text.to_owned();
    for (name, value) in setting.captures_iter(text).filter_map(|found| found.get(1).zip(found.get(2))) {
        if looks_secret(name.as_str(), value.as_str()) {
            masked.replace_range(value.range(), &"*".repeat(value.len()));
        }
    }
    masked
}

/// Serde says: unknown field `x`, expected one of `a`, `b`.
fn suggest(message: &str) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    let unknown = quoted.next()?;
    if ["publishers", "default", "tool_search"].contains(&unknown) && message.starts_with("unknown key") {
        return Some(format!("unknown key `{unknown}`; it belongs above the first table"));
    }
    let meant = nearest(unknown, quoted)?;
    Some(format!("{}; did you mean `{meant}`?", message.split_once(", expected")?.0))
}
