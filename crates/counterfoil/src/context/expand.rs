//! `context__expand`: any part of a result that was cut, or of a capsule's content.

use counterfoil_core::content::{self, Blob};
use counterfoil_core::json::Json;
use counterfoil_core::max_tokens::MaxTokens;
use regex::RegexBuilder;
use serde::Deserialize;

use super::fit::{ASK_FOR_STRUCTURED, STRUCTURED};
use super::notice::Handle;
use super::passage::{Passage, Selection, Span};
use super::{Output, parts};
use crate::files;
use crate::secrets::Masks;

const MAX_PATTERN_MEMORY: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expansion {
    handle: Handle,
    lines: Option<Span>,
    bytes: Option<Span>,
    pattern: Option<String>,
    structured: Option<bool>,
    /// The plan has taken it into account.
    #[serde(rename = "max_tokens")]
    _budget: Option<MaxTokens>,
}

impl Expansion {
    pub fn parse(arguments: &Json) -> Result<Self, String> {
        content::decode(arguments.text().as_bytes())
    }

    pub fn start_of_digest(&self) -> &[u8] {
        &self.handle.0
    }

    pub fn of(&self, original: Blob, budget: MaxTokens) -> Result<Output, String> {
        let result = Json::parse(original.bytes).ok().and_then(|it| it.as_object()).unwrap_or_default();
        let (text, also) = match (self.structured, result.get(STRUCTURED)) {
            (Some(true), Some(structured)) => (structured.to_string(), format!("{ASK_FOR_STRUCTURED},")),
            (Some(true), None) => return Err("that result has no structured content".into()),
            _ => (parts::joined(&parts::of(&result)), String::new()),
        };
        self.of_text(&text, also, budget)
    }

    /// Of a note or a file of a capsule.
    pub fn of_enclosure(&self, content: &Blob, budget: Option<MaxTokens>, masks: &Masks) -> Result<Output, String> {
        let text = files::decode(&content.bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("it is not text; a program can get it with handoff__fetch")?;
        self.of_text(&masks.text(&text), String::new(), budget.unwrap_or(MaxTokens::USUAL))
    }

    fn of_text(&self, text: &str, also: String, budget: MaxTokens) -> Result<Output, String> {
        let compile = |pattern: &String| RegexBuilder::new(pattern).size_limit(MAX_PATTERN_MEMORY).build();
        let pattern = self.pattern.as_ref().map(compile).transpose().map_err(|error| format!("pattern: {error}"))?;
        let selection = Selection { lines: self.lines, bytes: self.bytes, pattern, also };
        Ok(Passage::new(text, &selection)?.show(Some(budget), || self.handle))
    }
}
