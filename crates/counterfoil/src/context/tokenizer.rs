//! Counts tokens with o200k, which is loaded on first use.

use std::collections::HashSet;

use counterfoil_core::max_tokens::{TokenCount, Tokenizer};
use tiktoken_rs::o200k_base_singleton as o200k;

pub const NAME: &str = "o200k";
/// In bytes, so a text of more than this many for each token of a budget is over it.
pub const LONGEST_TOKEN: usize = 128;
/// The end of a window may be tokenized otherwise than the whole text would be.
const UNSETTLED: usize = 16;

#[derive(Clone, Copy)]
pub enum Measure {
    Within {
        tokens: usize,
    },
    /// The budget runs out about here.
    Over {
        at: usize,
    },
}

pub fn count(text: &str) -> usize {
    encode(text).map_or(text.len(), |tokens| tokens.len())
}

/// Looks at little more of the text than the budget covers.
pub fn measure(text: &str, budget: usize) -> Measure {
    let mut window = (budget + UNSETTLED) * 5;
    loop {
        let start = start_of(text, window);
        let Some(tokens) = encode(start) else { return Measure::Over { at: text.floor_char_boundary(budget) } };
        let is_whole = start.len() == text.len();
        if tokens.len() > budget + if is_whole { 0 } else { UNSETTLED } {
            let fitting = o200k().decode_bytes(tokens.get(..budget).unwrap_or_default()).unwrap_or_default();
            return Measure::Over { at: text.floor_char_boundary(fitting.len()) };
        }
        if is_whole {
            return Measure::Within { tokens: tokens.len() };
        }
        window *= 2;
    }
}

/// The tokens in `bytes` of text that is like the sample.
pub fn estimate(sample: &str, bytes: usize) -> usize {
    let sample = start_of(sample, 4096);
    count(sample).saturating_mul(bytes) / sample.len().max(1)
}

/// An estimate of something that there is, to two digits.
pub fn rounded(estimate: usize) -> usize {
    let unit = 10_usize.pow(estimate.max(1).ilog10().saturating_sub(1));
    estimate.max(1).div_ceil(unit) * unit
}

pub fn counted(delivered: usize, left_out: usize) -> TokenCount {
    TokenCount { tokenizer: Tokenizer::O200k, delivered: delivered as u64, left_out_estimate: left_out as u64 }
}

pub fn start_of(text: &str, bytes: usize) -> &str {
    text.split_at(text.floor_char_boundary(bytes)).0
}

/// Fails on a run of a million blanks. No token is shorter than a byte, so callers can still keep to a budget.
fn encode(text: &str) -> Option<Vec<u32>> {
    Some(o200k().encode(text, &HashSet::new()).ok()?.0)
}
