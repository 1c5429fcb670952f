//! What is known of a place that a call could go to.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::budget::Money;
use crate::content::ContentId;

/// In rising order of secrecy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    #[default]
    Public,
    Internal,
    Confidential,
    Restricted,
}

/// What its owner declares. What is not declared is unknown, and proves nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub is_local: bool,
    /// This class and those below it.
    pub may_see: Class,
    /// The class that a run has once it has called this.
    pub source: Class,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<u64>,
    /// From 0 to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quality: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Candidate {
    /// Such as `search__query`. For a resource it is the server's name, as a URI may need erasing.
    pub name: String,
    /// Of its code and definition, as they are pinned.
    pub version: ContentId,
    pub manifest: Manifest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Money>,
    pub condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// One that has not started yet, or is restarting, is ready.
    Ready,
    Held,
    Failing,
    NotPermitted(String),
}

impl fmt::Display for Class {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}
