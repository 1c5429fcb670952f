//! Plans: where an admitted call goes and why, in a form that anyone can derive again.

mod choice;
mod target;
mod task;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use choice::{Choice, Exclusion, Reason};
pub use target::{Candidate, Class, Condition, Manifest};
pub use task::Task;

use crate::budget::Money;
use crate::content::{self, Blob, ContentId, schema};
use crate::digest::Digest;
use crate::max_tokens::MaxTokens;

schema!(PlanSchema = "counterfoil.plan/1");
schema!(PlanningSchema = "counterfoil.planning/1");

/// The grounds on which the call was let in. Its arguments are the receipt's to bind, so that calls can share a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Admission {
    pub agent: String,
    pub token: Option<Uuid>,
    /// Absent for a resource.
    pub tool: Option<String>,
    pub rules: Digest,
    pub reason: String,
    pub needs_approval: bool,
    pub ceiling: ContentId,
}

/// All that the planner looks at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inputs {
    pub admission: Admission,
    /// The run's and the call's, [bound](Task::bound). A target must satisfy each.
    pub tasks: Vec<Task>,
    /// What the run has read.
    pub class: Class,
    /// A person is to approve sending that to a target that may not see it.
    pub is_class_waived: bool,
    pub candidates: Vec<Candidate>,
    pub max_retries: Option<usize>,
    /// The least of the tool's, the run's and the call's.
    pub max_tokens: Option<MaxTokens>,
}

/// The planner's evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Planning {
    schema: PlanningSchema,
    pub inputs: Inputs,
    pub choice: Choice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    schema: PlanSchema,
    pub admission: Admission,
    pub tasks: Vec<Task>,
    pub chosen_by: Chooser,
    pub target: Target,
    pub fallbacks: Vec<Target>,
    pub retry_limit: usize,
    pub context: Vec<ContentId>,
    /// Null where there is none.
    #[serde(deserialize_with = "Option::deserialize")]
    pub context_budget: Option<MaxTokens>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Chooser {
    Planner { evidence: ContentId },
    Caller,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub name: String,
    pub version: ContentId,
    pub manifest: ContentId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Money>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quality: Option<u8>,
}

/// A plan with what must be stored for it: its own blob first.
pub struct Stored {
    pub id: ContentId,
    pub plan: Plan,
    pub blobs: Arc<[Blob]>,
}

impl Planning {
    pub fn new(inputs: Inputs) -> Self {
        Self { schema: PlanningSchema::Current, choice: inputs.choose(), inputs }
    }

    /// None if no candidate is left.
    pub fn plan(&self) -> Option<Stored> {
        let evidence = Blob::of(self);
        self.lay_out(&self.choice.ranked, Chooser::Planner { evidence: evidence.id }, Some(evidence))
    }

    /// None unless the planner could have chosen it too.
    pub fn plan_for(&self, target: &str) -> Option<Stored> {
        self.lay_out(
            std::slice::from_ref(self.choice.ranked.iter().find(|name| *name == target)?),
            Chooser::Caller,
            None,
        )
    }

    fn lay_out(&self, order: &[String], chosen_by: Chooser, evidence: Option<Blob>) -> Option<Stored> {
        let Inputs { admission, tasks, candidates, max_retries, max_tokens, .. } = &self.inputs;
        let mut targets = order.iter().filter_map(|name| candidates.iter().find(|it| it.name == *name)).map(Target::of);
        let (target, fallbacks) =
            (targets.next()?, targets.take(max_retries.unwrap_or(usize::MAX)).collect::<Vec<_>>());
        let plan = Plan {
            schema: PlanSchema::Current,
            admission: admission.clone(),
            tasks: tasks.clone(),
            retry_limit: fallbacks.len(),
            context: tasks.iter().flat_map(|task| &task.context).copied().collect(),
            context_budget: tasks.iter().filter_map(|task| task.max_tokens).chain(*max_tokens).min(),
            chosen_by,
            target,
            fallbacks,
        };
        let blob = Blob::of(&plan);
        Some(Stored { id: blob.id, plan, blobs: [blob].into_iter().chain(evidence).collect() })
    }
}

impl Plan {
    /// The first choice, and then the fallbacks.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        [&self.target].into_iter().chain(&self.fallbacks)
    }

    /// Reads a stored plan, and derives it again from its evidence alone. An error says what is wrong with it.
    pub fn verify(
        id: ContentId,
        fetch: &dyn Fn(ContentId) -> Option<Blob>,
    ) -> Result<(Self, Option<Planning>), String> {
        let intact =
            |id, what| fetch(id).filter(|blob| blob.id == id).ok_or(format!("its {what} is gone, or was changed"));
        let plan: Self = content::decode(&intact(id, "plan")?.bytes)?;
        let Chooser::Planner { evidence } = plan.chosen_by else { return Ok((plan, None)) };
        let stored: Planning = content::decode(&intact(evidence, "planner's evidence")?.bytes)?;
        match Planning::new(stored.inputs.clone()).plan() {
            Some(derived) if derived.id == id => Ok((plan, Some(stored))),
            _ => Err("its plan does not follow from its evidence".into()),
        }
    }
}

impl Target {
    fn of(Candidate { name, version, manifest, cost, .. }: &Candidate) -> Self {
        let (latency_ms, quality) = (manifest.latency_ms, manifest.quality);
        let manifest = ContentId(Digest::of_value("counterfoil.manifest/1", manifest));
        Self { name: name.clone(), version: *version, manifest, cost: *cost, latency_ms, quality }
    }
}

#[cfg(test)]
pub(crate) mod tests;
