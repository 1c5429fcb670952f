//! What a call, or a whole run, is for, and what it demands of its targets.

use serde::{Deserialize, Serialize};

use super::{Candidate, Class, Exclusion};
use crate::budget::Money;
use crate::content::{self, Blob, ContentId};
use crate::json::Json;
use crate::max_tokens::MaxTokens;

const MAX_BYTES: usize = 8 << 10;
const MAX_ID: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub id: String,
    /// In a plan, which cannot be erased, this is the id of the text.
    pub intent: String,
    /// Who gave it. The gateway fills this in.
    #[serde(default)]
    pub agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_class: Option<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_only: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<Money>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_latency_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_quality: Option<u8>,
    /// What its agent was handed to work from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<ContentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<MaxTokens>,
}

impl Task {
    pub fn parse(json: &Json) -> Result<Self, String> {
        if json.text().len() > MAX_BYTES {
            return Err("it is longer than 8 KiB".into());
        }
        let task: Self = content::decode(json.text().as_bytes())?;
        let ids = [Some(&task.id), task.trace.as_ref(), task.project.as_ref()];
        if !ids.into_iter().flatten().all(|id| (1..=MAX_ID).contains(&id.len())) {
            return Err(format!("an id is 1 to {MAX_ID} bytes"));
        }
        if task.min_quality > Some(100) {
            return Err("quality is from 0 to 100".into());
        }
        if task.agent.is_empty() { Ok(task) } else { Err("its `agent` is whoever gives it".into()) }
    }

    /// As a plan holds it.
    pub fn bound(&self) -> Self {
        Self { intent: Blob::new(self.intent.clone().into()).id.to_string(), ..self.clone() }
    }

    /// The first of its demands that this candidate cannot be shown to meet.
    pub(super) fn unproven_by(&self, Candidate { manifest, cost, .. }: &Candidate) -> Option<Exclusion> {
        let is_among = |allowed: &Vec<String>, own: &Option<String>| {
            allowed.iter().any(|it| own.as_ref().is_some_and(|own| it.eq_ignore_ascii_case(own)))
        };
        let proofs = [
            (self.data_class.is_none_or(|class| class <= manifest.may_see), Exclusion::DataClass),
            (self.local_only != Some(true) || manifest.is_local, Exclusion::Remote),
            (self.regions.as_ref().is_none_or(|regions| is_among(regions, &manifest.region)), Exclusion::Region),
            (self.models.as_ref().is_none_or(|models| is_among(models, &manifest.model)), Exclusion::Model),
            (self.max_cost.is_none_or(|most| cost.is_some_and(|cost| most.covers(cost))), Exclusion::Cost),
            (
                self.max_latency_ms.is_none_or(|most| manifest.latency_ms.is_some_and(|own| own <= most)),
                Exclusion::Latency,
            ),
            (self.min_quality.is_none_or(|least| manifest.quality >= Some(least)), Exclusion::Quality),
        ];
        proofs.into_iter().find(|(is_proven, _)| !is_proven).map(|(_, exclusion)| exclusion)
    }
}
