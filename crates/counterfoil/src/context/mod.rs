//! Gives a model less and loses nothing: budgets for results, and the built-in tools that read, expand and search.
//!
//! What is here may block, and knows nothing of who is calling.

mod boundary;
mod expand;
mod fit;
mod notice;
mod outline;
mod parts;
mod passage;
mod read;
mod search;
mod shrink;
pub mod tokenizer;
mod tools;

use counterfoil_core::content::Blob;
use counterfoil_core::json::Object;
use counterfoil_core::max_tokens::{MaxTokens, TokenCount};

pub use expand::Expansion;
pub use fit::fit;
pub use outline::outline;
pub use read::Reading;
pub use search::{Index, Query};
pub use tools::{BuiltIn, PREFIX};

/// A tool's result, and what its budget has done to it.
pub struct Output {
    pub result: Object,
    /// Absent until it has been held to a budget.
    pub tokens: Option<TokenCount>,
    /// What must be kept for its handle to work, and the budget that cut it.
    pub original: Option<(Blob, MaxTokens)>,
}

impl From<Object> for Output {
    fn from(result: Object) -> Self {
        Self { result, tokens: None, original: None }
    }
}

#[cfg(test)]
mod tests;
