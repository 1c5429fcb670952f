//! Decides whether an agent may make a call.

mod checks;
mod constraint;
mod globs;
mod lint;
mod rule;
mod schema;
mod subject;
mod verdict;

use std::collections::BTreeSet;

pub use checks::{Paths, Readings};
pub use constraint::Constraint;
pub use globs::Globs;
pub use rule::{Decision, Rule};
pub use schema::may_declare;
pub use subject::{Kind, Subject};
pub use verdict::Verdict;

use crate::digest::Digest;
use crate::json::{Ambiguity, Json};

#[derive(Debug)]
pub struct Rules {
    default: Decision,
    rules: Vec<Rule>,
    digest: Digest,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Ruling {
    pub decision: Decision,
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the folder {folder:?} cannot be resolved")]
pub struct UnknownFolder {
    /// The index of the rule that names it.
    pub rule: usize,
    folder: String,
}

impl Rules {
    pub fn compile(default: Decision, mut rules: Vec<Rule>, paths: &dyn Paths) -> Result<Self, UnknownFolder> {
        for (index, rule) in rules.iter_mut().enumerate() {
            rule.label = match rule.label.as_str() {
                "" => format!("rule {}", index + 1),
                name => format!("rule {name:?}"),
            };
            let mut folders = rule.args.values_mut().flat_map(Constraint::folders);
            folders.try_for_each(|it| it.locate(paths)).map_err(|folder| UnknownFolder { rule: index, folder })?;
        }
        Ok(Self::new(default, rules))
    }

    pub fn allow_all() -> Self {
        Self::new(Decision::Allow, Vec::new())
    }

    fn new(default: Decision, rules: Vec<Rule>) -> Self {
        Self { digest: Digest::of(&[Json::of(&(default, &rules)).text().as_bytes()]), default, rules }
    }

    /// Changes with what the rules say, not with how their file is laid out.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The arguments must have passed [`Json::check_strict`].
    pub fn decide(
        &self,
        agent: &str,
        subject: &Subject,
        arguments: &Json,
        paths: &dyn Paths,
    ) -> Result<Ruling, Ambiguity> {
        let mut strongest: Option<(&Rule, Verdict)> = None;
        for rule in self.binding(agent) {
            let verdict = rule.judge(subject, arguments, paths)?;
            if rule.applies(verdict) && strongest.is_none_or(|(so_far, _)| rule.decision > so_far.decision) {
                strongest = Some((rule, verdict));
            }
        }
        let (decision, reason) = match strongest {
            Some((rule, Verdict::Yes)) => (rule.decision, rule.label.clone()),
            Some((rule, _)) => (rule.decision, format!("{}, which could not be ruled out", rule.label)),
            None => (self.default, format!("no rule matches, and the default is {}", self.default)),
        };
        Ok(Ruling { decision, reason })
    }

    /// The most lenient decision that any arguments could get.
    pub fn best_case(&self, agent: &str, subject: &Subject) -> Decision {
        let (mut certain, mut possible) = (Decision::Allow, self.default);
        for rule in self.binding(agent) {
            let applies = rule.applies(rule.names(subject));
            if applies && rule.args.is_empty() {
                certain = certain.max(rule.decision);
            }
            if applies || rule.globs(subject.kind).is_some_and(|globs| subject.could_match(globs)) {
                possible = possible.min(rule.decision);
            }
        }
        certain.max(possible)
    }

    /// Tells a caller that was refused what would be allowed instead.
    pub fn advice(&self, agent: &str, subject: &Subject) -> String {
        let kind = subject.kind;
        let allowing = |rule: &&Rule| rule.decision == Decision::Allow;
        let relevant = || self.binding(agent).filter(|rule| rule.applies(rule.names(subject)));
        if self.best_case(agent, subject) != Decision::Allow {
            let globs = self.binding(agent).filter(allowing).filter_map(|rule| rule.globs(kind));
            let others: BTreeSet<&str> = globs.flat_map(Globs::patterns).map(String::as_str).collect();
            let others = others.into_iter().take(20).collect::<Vec<_>>().join(", ");
            let more =
                if others.is_empty() { others } else { format!(" Other rules allow {kind}s that match: {others}.") };
            return format!("No arguments would allow this {kind}.{more}");
        }
        let (allows, limits): (Vec<&Rule>, Vec<&Rule>) = relevant().partition(allowing);
        let conditions =
            |rules: &[&Rule]| rules.iter().map(|rule| rule.conditions()).collect::<Vec<_>>().join(", or when ");
        let mut advice = String::from("It is allowed");
        if allows.iter().all(|rule| !rule.args.is_empty()) {
            advice += &format!(" when {}", conditions(&allows));
        }
        if !limits.is_empty() {
            advice += &format!(", except when {}", conditions(&limits));
        }
        advice + "."
    }

    fn binding(&self, agent: &str) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.binds(agent))
    }
}

#[cfg(test)]
mod tests;
