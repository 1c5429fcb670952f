//! Runs: every call belongs to one, which fixes its tools and bounds its powers.

mod binding;
mod ceiling;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use binding::{Binding, CatalogPart, Drift, LockPart, View};
pub use ceiling::{Allowance, Ceiling, Check};

use crate::budget::{Budget, Purse};
use crate::jws::{self, Document, JwsError};
use crate::keys::VerifierKey;
use crate::plan::{Class, Task};
use crate::terms::Charge;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub id: Uuid,
    pub started: Timestamp,
    /// Nobody started it: it is where a caller's calls go when they name no run.
    pub is_implicit: bool,
    /// Whose it is. With none, it is for whomever the owner gives its id to.
    pub agents: Vec<String>,
    pub token: Option<Uuid>,
    /// The gateway process whose client it is for.
    pub process: Option<String>,
    pub parent: Option<Uuid>,
    /// The run that it succeeds.
    pub after: Option<Uuid>,
    /// The first in its line of successors, which all spend from one budget.
    pub line: Uuid,
    /// The first of all its ancestors and predecessors. What one of a family has read, all have.
    pub family: Uuid,
    pub expires: Option<Timestamp>,
    pub ceiling: Ceiling,
    /// Its ancestors' and its own.
    pub tasks: Vec<Task>,
    /// Signed on its own, so that it can be shown without the rest.
    pub binding: String,
}

/// The highest class that a family of runs has read, and where it read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exposure {
    pub class: Class,
    pub source: String,
}

/// A run on its way to another machine.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub run: Run,
    pub view: View,
    pub exposure: Exposure,
    pub calls_left: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RunError {
    #[error("a child run may only narrow its parent's ceiling, and this widens `{0}`")]
    Widened(&'static str),
    #[error("the ceiling is longer than 16 KiB")]
    TooLong,
    #[error("the run's ceiling was made for another catalog")]
    OtherCatalog,
    #[error("the run's ceiling is not the one in its binding")]
    OtherCeiling,
    #[error("the run's {0} is not valid: {1}")]
    Invalid(&'static str, JwsError),
}

impl Document for Run {
    const TYPE: &'static str = "counterfoil-run";
}

impl Document for Export {
    const TYPE: &'static str = "counterfoil-run-export";
}

impl Run {
    pub fn verify(signed: &str, keys: &[VerifierKey]) -> Result<(Self, Binding), RunError> {
        let run: Self = jws::verify_with_any(signed, keys).map_err(|cause| RunError::Invalid("record", cause))?;
        run.verify_binding(keys).map(|binding| (run, binding))
    }

    pub fn verify_binding(&self, keys: &[VerifierKey]) -> Result<Binding, RunError> {
        let binding: Binding =
            jws::verify_with_any(&self.binding, keys).map_err(|cause| RunError::Invalid("binding", cause))?;
        binding.check(&self.ceiling).map(|()| binding)
    }

    /// What is ended to close it. An implicit run's successors are the same run to its caller, so they close together.
    pub fn handle(&self) -> Uuid {
        if self.is_implicit { self.line } else { self.id }
    }

    pub fn has_token_budget(&self) -> bool {
        self.ceiling.allowance.max_tokens.is_some() || self.tasks.iter().any(|task| task.max_tokens.is_some())
    }

    /// What one call takes from it.
    pub fn charge(&self, now: Timestamp) -> Option<Charge> {
        let budget = Budget { calls: Some(self.ceiling.allowance.max_calls?), ..Budget::default() };
        let purse = Purse { id: self.line.as_bytes(), name: &format!("the run {}", self.id), expires: Timestamp::MAX };
        budget.charges(&purse, None, now).ok()?.pop()
    }
}

#[cfg(test)]
mod tests;
