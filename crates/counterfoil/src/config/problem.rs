//! Errors in the config, shown with their line.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use counterfoil_core::text::nearest;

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
        let snippet = Snippet::source(text).path(path.to_string_lossy());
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

/// Serde says: unknown field `x`, expected one of `a`, `b`.
fn suggest(message: &str) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    let meant = nearest(quoted.next()?, quoted)?;
    Some(format!("{}; did you mean `{meant}`?", message.split_once(", expected")?.0))
}
