//! One rule of the config.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Constraint, Globs, Kind, Paths, Subject, Verdict, may_declare};
use crate::json::{Ambiguity, Json};

/// In order of strength: of the rules that match, the greatest decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

impl fmt::Display for Decision {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// What refusals and receipts call this rule; its number by default.
    #[serde(default, rename = "name")]
    pub(super) label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) agents: Option<Globs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tools: Option<Globs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) resources: Option<Globs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prompts: Option<Globs>,
    #[serde(default)]
    pub(super) args: IndexMap<String, Constraint>,
    pub(super) decision: Decision,
}

impl Rule {
    pub(super) fn binds(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.matches(agent))
    }

    pub(super) fn globs(&self, kind: Kind) -> Option<&Globs> {
        match kind {
            Kind::Tool => self.tools.as_ref(),
            Kind::Resource => self.resources.as_ref(),
            Kind::Prompt => self.prompts.as_ref(),
        }
    }

    /// A rule that names no tool, resource or prompt is about all of them.
    pub(super) fn names(&self, subject: &Subject) -> Verdict {
        match self.globs(subject.kind) {
            Some(globs) => subject.matches(globs),
            None => (self.tools.is_none() && self.resources.is_none() && self.prompts.is_none()).into(),
        }
    }

    pub(super) fn judge(&self, subject: &Subject, arguments: &Json, paths: &dyn Paths) -> Result<Verdict, Ambiguity> {
        match self.names(subject) {
            Verdict::No => Ok(Verdict::No),
            named => self.args.iter().try_fold(named, |so_far, (name, constraint)| {
                // An argument that the tool ignores is a decoy for those that it reads.
                let is_read = subject.input_schema.is_none_or(|schema| may_declare(schema, name));
                let at_most = if is_read { so_far } else { so_far.min(Verdict::Unclear) };
                Ok(at_most.min(constraint.judge(name, arguments, paths)?))
            }),
        }
    }

    pub(super) fn applies(&self, verdict: Verdict) -> bool {
        verdict == Verdict::Yes || verdict == Verdict::Unclear && self.decision != Decision::Allow
    }

    /// Such as "`path` is an absolute path under /notes and `lines` is at most 100".
    pub(super) fn conditions(&self) -> String {
        let each = self.args.iter().map(|(name, constraint)| format!("`{name}` is {constraint}"));
        each.collect::<Vec<_>>().join(" and ")
    }
}
