//! The `[handoff]` table.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use counterfoil_core::keys::{PublicKey, VerifierKey};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Handoff {
    /// The most capsules in one inbox.
    pub inbox: u64,
    pub max_hops: u32,
    /// All that one capsule refers to.
    #[serde(deserialize_with = "super::limits::bytes")]
    pub content_bytes: usize,
    /// The agents that sign for themselves.
    pub keys: BTreeMap<String, Written<PublicKey>>,
    /// Those whose exports may be imported, by what they are called here.
    pub gateways: BTreeMap<String, Written<VerifierKey>>,
}

/// A key as one word.
#[derive(Debug)]
pub struct Written<T>(pub T);

impl Default for Handoff {
    fn default() -> Self {
        Self { inbox: 128, max_hops: 8, content_bytes: 16 << 20, keys: BTreeMap::new(), gateways: BTreeMap::new() }
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Written<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(D::Error::custom)
    }
}
