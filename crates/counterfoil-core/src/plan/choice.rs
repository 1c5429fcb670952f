//! The planner: drops what cannot serve, and ranks the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Candidate, Class, Condition, Inputs};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub reason: Reason,
    /// The best first.
    pub ranked: Vec<String>,
    pub excluded: BTreeMap<String, Exclusion>,
}

/// What put the first ahead of the second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NoneLeft,
    OnlyOne,
    Cost,
    Latency,
    Quality,
    Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exclusion {
    Held,
    Failing,
    NotPermitted(String),
    RunClass(Class),
    DataClass,
    Remote,
    Region,
    Model,
    Cost,
    Latency,
    Quality,
}

/// Unknown sorts last in each.
type Rank = ((bool, Option<u64>), (bool, Option<u64>), Reverse<Option<u8>>);

impl Inputs {
    pub fn choose(&self) -> Choice {
        let (mut usable, mut excluded) = (Vec::new(), BTreeMap::new());
        for candidate in &self.candidates {
            match self.exclusion(candidate) {
                Some(exclusion) => drop(excluded.insert(candidate.name.clone(), exclusion)),
                None => usable.push((rank(candidate), &candidate.name)),
            }
        }
        usable.sort();
        let reason = match &usable[..] {
            [] => Reason::NoneLeft,
            [_] => Reason::OnlyOne,
            [(first, _), (second, _), ..] if first.0 != second.0 => Reason::Cost,
            [(first, _), (second, _), ..] if first.1 != second.1 => Reason::Latency,
            [(first, _), (second, _), ..] if first.2 != second.2 => Reason::Quality,
            _ => Reason::Name,
        };
        Choice { reason, ranked: usable.into_iter().map(|(_, name)| name.clone()).collect(), excluded }
    }

    fn exclusion(&self, candidate: &Candidate) -> Option<Exclusion> {
        let unproven = || self.tasks.iter().find_map(|task| task.unproven_by(candidate));
        match &candidate.condition {
            Condition::NotPermitted(cause) => Some(Exclusion::NotPermitted(cause.clone())),
            _ if self.class > candidate.manifest.may_see && !self.is_class_waived => {
                Some(Exclusion::RunClass(self.class))
            }
            Condition::Held => unproven().or(Some(Exclusion::Held)),
            Condition::Failing => unproven().or(Some(Exclusion::Failing)),
            Condition::Ready => unproven(),
        }
    }
}

fn rank(Candidate { cost, manifest, .. }: &Candidate) -> Rank {
    let rising = |value: Option<u64>| (value.is_none(), value);
    (rising(cost.map(|cost| cost.amount)), rising(manifest.latency_ms), Reverse(manifest.quality))
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::NoneLeft => "none is left",
            Self::OnlyOne => "it is the only one that can serve",
            Self::Cost => "it costs least",
            Self::Latency => "it is the fastest at that cost",
            Self::Quality => "it is the best at that cost and speed",
            Self::Name => "nothing tells them apart, and its name comes first",
        })
    }
}

impl fmt::Display for Exclusion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Held => "it is not as it is pinned",
            Self::Failing => "it is failing",
            Self::NotPermitted(cause) => cause,
            Self::RunClass(class) => return write!(out, "it may not see the {class} data that the run has read"),
            Self::DataClass => "it may not see the task's class of data",
            Self::Remote => "it is not local",
            Self::Region => "it is not known to be in one of the task's regions",
            Self::Model => "it is not known to use one of the task's models",
            Self::Cost => "it is not known to be within the task's cost",
            Self::Latency => "it is not known to be within the task's latency",
            Self::Quality => "it is not known to reach the task's quality",
        })
    }
}
