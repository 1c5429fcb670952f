//! Counterfoil's formats and decisions.
//!
//! Nothing here does I/O, reads a clock or draws random numbers: time, salts and the file system
//! are passed in, so every decision can be repeated.

pub mod approval;
pub mod budget;
pub mod capsule;
pub mod content;
pub mod digest;
pub mod event;
pub mod evidence;
pub mod inbox;
pub mod json;
pub mod jws;
pub mod keys;
pub mod log;
pub mod max_tokens;
pub mod names;
pub mod period;
pub mod plan;
pub mod receipt;
pub mod rules;
pub mod run;
mod schemas;
pub mod terms;
pub mod text;
pub mod token;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
