//! Counts tokens with o200k, which is loaded on first use.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::OnceLock;

use counterfoil_core::max_tokens::{TokenCount, Tokenizer};
use tiktoken_rs::{CoreBPE, o200k_base_singleton};

pub const NAME: &str = "o200k";
/// In bytes, so a text of more than this many for each token of a budget is over it.
pub const LONGEST_TOKEN: usize = 128;
/// The end of a window may be tokenized otherwise than the whole text would be.
const UNSETTLED: usize = 16;

static O200K: OnceLock<&CoreBPE> = OnceLock::new();

/// A text, or a start of it that is more than a budget covers.
pub struct Tokenized<'a> {
    pub text: Cow<'a, str>,
    tokens: Option<Vec<u32>>,
    is_whole: bool,
}

impl<'a> Tokenized<'a> {
    /// `start` gives all of a text, or more than so many bytes of it.
    pub fn new(start: impl Fn(usize) -> Cow<'a, str>, budget: usize) -> Self {
        let (enough, mut window) = (budget + UNSETTLED, (budget + UNSETTLED) * 9 / 2);
        loop {
            let text = start(window);
            let (tokens, is_whole) = (encode(start_of(&text, window)), text.len() <= window);
            match tokens.as_ref().map(Vec::len).filter(|found| !is_whole && *found <= enough) {
                Some(found) => window += (window * (enough - found) / found.max(1)).min(8 * window) + window / 8,
                None => return Self { text, tokens, is_whole },
            }
        }
    }

    pub fn of(text: &'a str, budget: usize) -> Self {
        Self::new(|_| text.into(), budget)
    }

    /// The tokens of the whole text, if they are at most so many.
    pub fn within(&self, room: usize) -> Option<usize> {
        self.tokens.as_ref().map(Vec::len).filter(|tokens| self.is_whole && *tokens <= room)
    }

    /// About as much of it as so many tokens cover.
    pub fn start(&self, room: usize) -> &str {
        let covered =
            self.tokens.as_ref().and_then(|tokens| o200k().decode_bytes(tokens.get(..room).unwrap_or(tokens)).ok());
        start_of(&self.text, covered.map_or(room, |bytes| bytes.len()))
    }
}

/// Until it is, a count blocks for a tenth of a second.
pub fn is_loaded() -> bool {
    O200K.get().is_some()
}

pub fn count(text: &str) -> usize {
    encode(text).map_or(text.len(), |tokens| tokens.len())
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

fn o200k() -> &'static CoreBPE {
    O200K.get_or_init(o200k_base_singleton)
}

/// Fails on a run of a million blanks. No token is shorter than a byte, so callers can still keep to a budget.
fn encode(text: &str) -> Option<Vec<u32>> {
    Some(o200k().encode(text, &HashSet::new()).ok()?.0)
}
