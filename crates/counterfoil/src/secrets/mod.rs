//! Secrets: where they come from, and how they are kept out of everything that leaves the gateway.

mod masks;
mod source;

pub use masks::{Masks, looks_secret};
pub use source::{Setting, Source};
