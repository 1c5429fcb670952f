//! Tells a model what was left out, and how to get it.

use std::fmt;

use counterfoil_core::content::ContentId;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::max_tokens::MaxTokens;
use serde::Deserialize;

use super::{BuiltIn, tokenizer};
use crate::mcp::{self, meta};

/// The start of an original's digest. It is the same for the same content, and works only in the runs that were given it.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Handle(pub [u8; 8]);

pub struct Notice {
    pub handle: Handle,
    pub budget: MaxTokens,
    pub left_out: usize,
    /// The further arguments that get the rest, as members of a JSON object.
    pub rest: String,
    pub remark: &'static str,
}

impl From<ContentId> for Handle {
    fn from(id: ContentId) -> Self {
        Self(id.0.0.first_chunk().copied().unwrap_or_default())
    }
}

impl TryFrom<String> for Handle {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let handle = hex::FromHex::from_hex(&text).map(Self).or_else(|_| text.parse::<ContentId>().map(Self::from));
        handle.or(Err("expected the 16 hex digits from the notice of a cut, or a digest"))
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl Handle {
    pub fn call(self, rest: &str) -> String {
        format!("{} {}", BuiltIn::Expand.name(), self.arguments(rest))
    }

    fn arguments(self, rest: &str) -> String {
        format!(r#"{{"handle":"{self}",{rest}}}"#)
    }
}

/// The argument that selects what follows `before`: whole lines if it can, up to a last line or byte if there is one.
pub fn rest_after(before: &str, last_line: Option<usize>, end: Option<usize>) -> String {
    let open = |bound: Option<usize>| bound.map(|it| it.to_string()).unwrap_or_default();
    match (before.is_empty() || before.ends_with('\n'), last_line, end) {
        (true, Some(_), _) | (true, _, None) => {
            format!(r#""lines":"{}-{}""#, memchr::memchr_iter(b'\n', before.as_bytes()).count() + 1, open(last_line))
        }
        _ => format!(r#""bytes":"{}-{}""#, before.len(), open(end)),
    }
}

impl Notice {
    /// Adds it to a result's content, and says the same to programs.
    pub fn close(&self, mut result: Object, mut content: Vec<Json>) -> Object {
        content.push(mcp::text_part(&self.to_string()));
        let rest = Json::parse(self.handle.arguments(&self.rest)).unwrap_or(Json::NULL);
        result.edit("_meta", |all| all.set(meta::REST, rest));
        result.with("content", Json::array(&content))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { handle, budget, left_out, rest, remark } = self;
        let (budget, tokenizer, call) = (budget.get(), tokenizer::NAME, handle.call(rest));
        write!(out, "[Cut to {budget} {tokenizer} tokens; about {left_out} left out. For the rest: {call}. {remark}]")
    }
}
