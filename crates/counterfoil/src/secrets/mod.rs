//! Secrets: where they come from, and how they are kept out of everything that leaves the gateway.

mod guess;
mod masks;
mod source;

pub use guess::looks_secret;
pub use masks::Masks;
pub use source::{Setting, Source};
