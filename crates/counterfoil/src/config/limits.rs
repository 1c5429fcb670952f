//! The `[limits]` table.

use std::time::Duration;

use counterfoil_core::period::Period;
use counterfoil_core::token::Bounds;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "bytes")]
    pub message_bytes: usize,
    #[serde(deserialize_with = "argument_depth")]
    pub argument_depth: usize,
    pub tools: usize,
    #[serde(deserialize_with = "bytes")]
    pub token_bytes: usize,
    pub token_links: usize,
    /// How long a call may go without progress.
    #[serde(deserialize_with = "duration")]
    pub call_timeout: Duration,
    /// How much of a call's arguments is kept readable beside its receipt.
    #[serde(deserialize_with = "bytes")]
    pub kept_argument_bytes: usize,
    #[serde(deserialize_with = "duration")]
    pub start_timeout: Duration,
    /// How long a session, or a process, outlives its last use.
    #[serde(deserialize_with = "duration")]
    pub idle_timeout: Duration,
    pub sessions: usize,
    pub processes: usize,
    pub open_calls: usize,
    /// The calls that may wait for one of a plugin process's places.
    pub plugin_queue: usize,
    /// The arguments of all open calls together.
    #[serde(deserialize_with = "bytes")]
    pub open_bytes: usize,
    /// For one agent and all that it has delegated to, as is the next.
    pub pending_approvals: usize,
    /// Further refusals share a counted receipt.
    pub refusals_per_hour: u64,
    /// The arguments of a call that people are asked to approve.
    #[serde(deserialize_with = "bytes")]
    pub approval_bytes: usize,
    /// How long the whole of a result that was cut is kept, and how much of all such.
    pub original_age: Period,
    #[serde(deserialize_with = "bytes")]
    pub original_bytes: usize,
}

impl Limits {
    pub fn token(&self) -> Bounds {
        Bounds { bytes: self.token_bytes, links: self.token_links }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes: 64 << 20,
            argument_depth: 128,
            tools: 10_000,
            token_bytes: 64 << 10,
            token_links: 16,
            call_timeout: Duration::from_mins(10),
            kept_argument_bytes: 4 << 10,
            start_timeout: Duration::from_mins(1),
            idle_timeout: Duration::from_mins(30),
            sessions: 10_000,
            processes: 256,
            open_calls: 10_000,
            plugin_queue: 1024,
            open_bytes: 256 << 20,
            pending_approvals: 20,
            refusals_per_hour: 1000,
            approval_bytes: 1 << 20,
            original_age: Period::seconds(24 * 3600),
            original_bytes: 256 << 20,
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Period::deserialize(input).map(Period::duration)
}

pub fn bytes<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    bytesize::ByteSize::deserialize(input)?.as_u64().try_into().map_err(D::Error::custom)
}

/// Constraints recurse into lists, so the stack bounds what can be allowed.
fn argument_depth<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    Some(usize::deserialize(input)?).filter(|depth| *depth <= 1024).ok_or(D::Error::custom("the most is 1024"))
}
