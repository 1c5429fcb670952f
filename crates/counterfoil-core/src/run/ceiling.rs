//! The most that a run may do.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::RunError;
use crate::content::{ContentId, schema};
use crate::digest::Digest;
use crate::json::Json;
use crate::max_tokens::MaxTokens;
use crate::period::Period;
use crate::rules::{Globs, Kind, Subject, Verdict};

const MAX_BYTES: usize = 16 << 10;

schema!(CeilingSchema = "counterfoil.ceiling/1");

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ceiling {
    /// What its globs were matched against.
    pub catalog: ContentId,
    pub allowance: Allowance,
}

/// What is absent is unlimited; or in what a child asks for, as its parent has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Allowance {
    /// With none of these three it has everything, and otherwise only what they name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Globs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Globs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompts: Option<Globs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_write: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checks: Option<BTreeSet<Check>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_time: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<MaxTokens>,
}

/// What stays on, whatever the config says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    /// Of every call that may write.
    Approval,
    /// Of every local server.
    Sandbox,
}

impl Ceiling {
    pub fn id(&self) -> Result<ContentId, RunError> {
        let (domain, encoded) = (Json::of(&CeilingSchema::Current), Json::of(self));
        let id = ContentId(Digest::of(&[domain.text().trim_matches('"').as_bytes(), b"\n", encoded.text().as_bytes()]));
        if encoded.text().len() <= MAX_BYTES { Ok(id) } else { Err(RunError::TooLong) }
    }
}

impl Allowance {
    /// What a child that asks for this gets. Asking for more is an error, never clamped.
    pub fn narrowed_to(&self, asked: Self) -> Result<Self, RunError> {
        fn narrow<T: Clone>(
            dimension: &'static str,
            own: &Option<T>,
            asked: Option<T>,
            is_within: fn(&T, &T) -> bool,
        ) -> Result<Option<T>, RunError> {
            match own.as_ref().zip(asked.as_ref()) {
                Some((own, asked)) if !is_within(asked, own) => Err(RunError::Widened(dimension)),
                _ => Ok(asked.or(own.clone())),
            }
        }
        let named = if asked.names_everything() { self } else { &asked };
        for (kind, dimension) in Kind::ALL.into_iter().zip(["tools", "resources", "prompts"]) {
            let is_within = |asked| self.names_everything() || self.globs(kind).is_some_and(|own| own.include(asked));
            named.globs(kind).is_none_or(is_within).then_some(()).ok_or(RunError::Widened(dimension))?;
        }
        Ok(Self {
            tools: named.tools.clone(),
            resources: named.resources.clone(),
            prompts: named.prompts.clone(),
            may_write: narrow("may_write", &self.may_write, asked.may_write, PartialOrd::le)?,
            checks: narrow("checks", &self.checks, asked.checks, BTreeSet::is_superset)?,
            max_calls: narrow("max_calls", &self.max_calls, asked.max_calls, PartialOrd::le)?,
            max_parallel: narrow("max_parallel", &self.max_parallel, asked.max_parallel, PartialOrd::le)?,
            call_time: narrow("call_time", &self.call_time, asked.call_time, PartialOrd::le)?,
            time: narrow("time", &self.time, asked.time, PartialOrd::le)?,
            max_tokens: narrow("max_tokens", &self.max_tokens, asked.max_tokens, PartialOrd::le)?,
        })
    }

    pub fn names(&self, subject: &Subject) -> bool {
        subject.needs_no_grant
            || self.names_everything()
            || self.globs(subject.kind).is_some_and(|globs| subject.matches(globs) == Verdict::Yes)
    }

    pub fn could_name(&self, subject: &Subject) -> bool {
        subject.needs_no_grant
            || self.names_everything()
            || self.globs(subject.kind).is_some_and(|globs| subject.could_match(globs))
    }

    /// Whether it could name anything of a server whose names begin so.
    pub fn could_reach(&self, start: &str) -> bool {
        let mut named = [&self.tools, &self.prompts].into_iter().flatten();
        self.reaches_resources() || named.any(|globs| globs.could_start_with(start))
    }

    pub fn reaches_resources(&self) -> bool {
        self.names_everything() || self.resources.is_some()
    }

    pub fn keeps(&self, check: Check) -> bool {
        self.checks.as_ref().is_some_and(|checks| checks.contains(&check))
    }

    pub fn globs(&self, kind: Kind) -> Option<&Globs> {
        match kind {
            Kind::Tool => self.tools.as_ref(),
            Kind::Resource => self.resources.as_ref(),
            Kind::Prompt => self.prompts.as_ref(),
        }
    }

    pub fn names_everything(&self) -> bool {
        Kind::ALL.into_iter().all(|kind| self.globs(kind).is_none())
    }
}
