//! How much of a model's context one result may take, and how much it took.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct MaxTokens(u32);

#[derive(Debug, thiserror::Error)]
#[error("a budget is a whole number of tokens, and at least {}, to leave room for the notice of a cut", MaxTokens::LEAST.0)]
pub struct TooSmall;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenCount {
    pub tokenizer: Tokenizer,
    pub delivered: u64,
    /// What is left out is never counted, as that could take far longer than the call.
    pub left_out_estimate: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tokenizer {
    O200k,
}

impl MaxTokens {
    pub const LEAST: Self = Self(100);
    /// For what is always shown under a budget, where none is set.
    pub const USUAL: Self = Self(10_000);

    pub fn get(self) -> usize {
        self.0 as usize
    }
}

impl TryFrom<u32> for MaxTokens {
    type Error = TooSmall;

    fn try_from(tokens: u32) -> Result<Self, TooSmall> {
        Some(Self(tokens)).filter(|budget| *budget >= Self::LEAST).ok_or(TooSmall)
    }
}

impl FromStr for MaxTokens {
    type Err = TooSmall;

    fn from_str(text: &str) -> Result<Self, TooSmall> {
        text.parse::<u32>().or(Err(TooSmall))?.try_into()
    }
}
