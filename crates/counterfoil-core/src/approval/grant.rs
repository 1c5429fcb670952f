//! A standing answer: "allow calls like this".

use std::collections::{BTreeMap, BTreeSet};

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
    /// The rules that asked. It does not answer for one that its approver was not shown.
    pub askers: BTreeSet<Digest>,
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
        question.askers.as_ref().is_some_and(|askers| askers.is_subset(&self.askers))
            && now < self.expires
            && (&self.agents, &self.tool, self.pin) == (&question.agents, &question.name, question.pin)
            && question.is_met_by(&[&self.approver])
            && places(arguments).keys().all(|name| self.scope.args.contains_key(name))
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

/// By dotted name, the values at any depth that could aim a call: by their names, or by looking like a path or a URL.
pub fn places(arguments: &Json) -> BTreeMap<String, Vec<Json>> {
    let (mut found, mut pending) = (BTreeMap::<_, Vec<_>>::new(), vec![(String::new(), arguments.clone())]);
    while let Some((name, value)) = pending.pop() {
        let dotted = |key: &str| if name.is_empty() { key.into() } else { format!("{name}.{key}") };
        let key = name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        let is_named_so = names_a_place(&key)
            || ["cmd", "cwd", "script", "folder", "host", "args"].iter().any(|word| key.contains(word));
        let looks_so =
            |text: &str| !text.contains(char::is_whitespace) && (text.starts_with(['/', '~']) || text.contains("://"));
        match (value.as_object(), value.as_array()) {
            (Some(object), _) => pending.extend(object.iter().map(|(key, inner)| (dotted(&key), inner.clone()))),
            (_, Some(elements)) => pending.extend(elements.map(|element| (name.clone(), element))),
            _ if value.as_str().is_some_and(|text| is_named_so || looks_so(&text)) => {
                found.entry(name).or_default().push(value.clone())
            }
            _ => {}
        }
    }
    found
}
