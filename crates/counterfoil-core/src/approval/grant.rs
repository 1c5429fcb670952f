//! A standing answer: "allow calls like this".

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Question;
use crate::digest::Digest;
use crate::json::Json;
use crate::receipt::names_a_place;
use crate::rules::{Paths, Scope, Subject, Verdict};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub id: Uuid,
    pub approver: String,
    pub expires: Timestamp,
    pub agents: Vec<String>,
    pub tool: String,
    pub pin: Digest,
    /// Constraints alone.
    pub scope: Scope,
}

impl Grant {
    /// It counts as its approver's approval, so it answers only what they could approve alone today.
    pub fn answers(
        &self,
        question: &Question,
        subject: &Subject,
        arguments: &Json,
        paths: &dyn Paths,
        now: Timestamp,
    ) -> bool {
        // An argument that the approver never saw could aim the call somewhere else.
        let is_foreseen = |name: &str| !names_a_place(name) || self.scope.args.contains_key(name);
        question.is_routine
            && now < self.expires
            && (&self.agents, &self.tool, self.pin) == (&question.agents, &question.name, question.pin)
            && question.is_met_by(&[&self.approver])
            && arguments.as_object().is_some_and(|arguments| arguments.iter().all(|(name, _)| is_foreseen(&name)))
            && self.scope.judge(subject, arguments, paths) == Ok(Verdict::Yes)
    }

    /// Such as "files__write_file when `path` is an absolute path under /notes".
    pub fn describe(&self) -> String {
        match self.scope.args.is_empty() {
            true => format!("{} with any arguments", self.tool),
            false => format!("{} when {}", self.tool, self.scope.conditions()),
        }
    }
}
