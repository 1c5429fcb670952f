//! The parts of a tool's result, as a budget sees them.

use std::borrow::Cow;

use counterfoil_core::json::{Json, Object};

use super::tokenizer::Tokenized;

pub struct Part {
    pub whole: Json,
    body: Body,
}

enum Body {
    /// A JSON string, in a text part or an embedded resource.
    Text(Json),
    /// A link, or a kind that we do not know. It counts as its JSON, and stays or goes whole.
    Other,
    /// What it costs depends on the model, and any cut would corrupt it.
    Media,
}

pub fn of(result: &Object) -> Vec<Part> {
    result.get("content").and_then(Json::as_array).into_iter().flatten().map(Part::new).collect()
}

/// What lines and bytes are numbered in: the text of each part, with a line feed between them.
pub fn joined(parts: &[Part]) -> String {
    parts.iter().filter_map(|part| part.start(usize::MAX)).collect::<Vec<_>>().join("\n")
}

impl Part {
    fn new(whole: Json) -> Self {
        let part = whole.as_object().unwrap_or_default();
        let text = |holder: &Object| holder.get("text").filter(|text| text.is_string()).cloned().map(Body::Text);
        let body = match part.str("type").as_deref() {
            Some("text") => text(&part).unwrap_or(Body::Other),
            Some("resource") => text(&part.object("resource")).unwrap_or(Body::Media),
            Some("image" | "audio") => Body::Media,
            _ => Body::Other,
        };
        Self { whole, body }
    }

    /// All of its text, or more than `least` bytes of it.
    fn start(&self, least: usize) -> Option<Cow<'_, str>> {
        match &self.body {
            Body::Text(string) => Some(string.str_start(least)),
            Body::Other => Some(self.whole.text().into()),
            Body::Media => None,
        }
    }

    pub fn tokenized(&self, budget: usize) -> Option<Tokenized<'_>> {
        self.encoded().map(|_| Tokenized::new(|least| self.start(least).unwrap_or_default(), budget))
    }

    /// Its text as it is written in JSON.
    pub fn encoded(&self) -> Option<&str> {
        match &self.body {
            Body::Text(string) => Some(string.text()),
            Body::Other => Some(self.whole.text()),
            Body::Media => None,
        }
    }

    /// None if it cannot be cut.
    pub fn with_text(&self, text: &str) -> Option<Json> {
        let mut part = self.whole.as_object().filter(|_| matches!(self.body, Body::Text(_)))?;
        match part.str("type").as_deref() {
            Some("resource") => part.edit("resource", |resource| resource.set("text", text)),
            _ => part.set("text", text),
        }
        Some(part.into())
    }
}
