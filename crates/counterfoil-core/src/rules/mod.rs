//! Decides whether an agent may make a call.
//!
//! A caller is a line of agents: the first, and each that it has delegated to. Only rules about the
//! first can allow anything, so a sub-agent gains nothing by its name. Rules about any of them can restrict.

mod checks;
mod constraint;
mod globs;
mod index;
mod lint;
mod rule;
mod schema;
mod scope;
mod subject;
mod verdict;

use std::collections::BTreeSet;

pub use checks::{AnyOf, Paths, Readings};
pub use constraint::Constraint;
pub use globs::Globs;
pub use rule::{Decision, Requirement, Rule};
pub use schema::may_declare;
pub use scope::{Scope, UnknownFolder};
pub use subject::{Kind, Subject};
pub use verdict::Verdict;

use self::index::Index;
use crate::approval::Quorum;
use crate::budget::Money;
use crate::digest::Digest;
use crate::json::{Ambiguity, Json};

#[derive(Debug)]
pub struct Rules {
    default: Decision,
    rules: Vec<Rule>,
    digest: Digest,
    by_agent: Index,
    by_name: [Index; 3],
}

#[derive(Debug)]
pub struct Ruling<'a> {
    pub decision: Decision,
    pub reason: String,
    /// The rules that match, or may, and that want evidence, approval or payment.
    pub demands: Vec<&'a Rule>,
    default_asks: bool,
}

/// Why people must approve a call, if they must.
#[derive(Default)]
pub struct Asking {
    pub reasons: Vec<String>,
    pub quorums: BTreeSet<Quorum>,
    pub askers: BTreeSet<Option<Digest>>,
}

impl Rules {
    /// An error comes with the index of its rule.
    pub fn compile(default: Decision, mut rules: Vec<Rule>, paths: &dyn Paths) -> Result<Self, (usize, UnknownFolder)> {
        for (index, rule) in rules.iter_mut().enumerate() {
            rule.label = match rule.label.as_str() {
                "" => format!("rule {}", index + 1),
                name => format!("rule {name:?}"),
            };
            rule.scope.locate_folders(paths).map_err(|folder| (index, folder))?;
        }
        Ok(Self::new(default, rules))
    }

    pub fn allow_all() -> Self {
        Self::new(Decision::Allow, Vec::new())
    }

    fn new(default: Decision, rules: Vec<Rule>) -> Self {
        let (mut by_agent, mut by_name) = (Index::default(), <[Index; 3]>::default());
        for (place, rule) in rules.iter().enumerate() {
            by_agent.add(place, rule.agents.as_ref());
            for (kind, index) in Kind::ALL.into_iter().zip(&mut by_name) {
                if rule.scope.globs(kind).is_some() || rule.scope.is_about_everything() {
                    index.add(place, rule.scope.globs(kind));
                }
            }
        }
        Self { digest: Digest::of_value("rules", &(default, &rules)), default, rules, by_agent, by_name }
    }

    /// Changes with what the rules say, not with how their file is laid out.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    /// The arguments must have passed [`Json::check_strict`].
    pub fn decide(
        &self,
        agents: &[String],
        subject: &Subject,
        arguments: &Json,
        paths: &dyn Paths,
    ) -> Result<Ruling<'_>, Ambiguity> {
        let (mut strongest, mut demands, mut has_match) = (None::<(&Rule, Verdict)>, Vec::new(), false);
        for (rule, binds_first) in self.binding(agents, subject) {
            let verdict = rule.scope.judge(subject, arguments, paths)?;
            if verdict != Verdict::No && rule.has_demands() {
                demands.push(rule);
            }
            if rule.applies(verdict) && (binds_first || rule.decision != Decision::Allow) {
                has_match |= binds_first;
                strongest = strongest.filter(|(so_far, _)| so_far.decision >= rule.decision).or(Some((rule, verdict)));
            }
        }
        let default = self.default_for(subject);
        let (decision, reason) = match strongest.filter(|(rule, _)| has_match || rule.decision > default) {
            Some((rule, Verdict::Yes)) => (rule.decision, rule.label.clone()),
            Some((rule, _)) => (rule.decision, format!("{}, which could not be ruled out", rule.label)),
            None if subject.needs_no_grant => (default, "it shows only what the caller may see already".into()),
            None => (default, format!("no rule matches, and the default is {default}")),
        };
        Ok(Ruling { decision, reason, demands, default_asks: !has_match && default == Decision::Ask })
    }

    fn default_for(&self, subject: &Subject) -> Decision {
        if subject.needs_no_grant { Decision::Allow } else { self.default }
    }

    /// Every rule that matches, or that cannot be ruled out, for explaining.
    pub fn matching(
        &self,
        agents: &[String],
        subject: &Subject,
        arguments: &Json,
        paths: &dyn Paths,
    ) -> Vec<(&Rule, Verdict)> {
        let judge = |rule: &Rule| rule.scope.judge(subject, arguments, paths).unwrap_or(Verdict::Unclear);
        self.binding(agents, subject)
            .map(|(rule, _)| (rule, judge(rule)))
            .filter(|(_, verdict)| *verdict != Verdict::No)
            .collect()
    }

    /// The most lenient decision that any arguments could get.
    pub fn best_case(&self, agents: &[String], subject: &Subject) -> Decision {
        let (mut certain, mut possible) = (Decision::Allow, self.default_for(subject));
        for (rule, binds_first) in self.binding(agents, subject) {
            let applies = rule.applies(rule.scope.names(subject));
            if applies && rule.scope.args.is_empty() {
                certain = certain.max(rule.decision);
            }
            if binds_first && (applies || rule.scope.could_name(subject)) {
                possible = possible.min(rule.decision);
            }
        }
        certain.max(possible)
    }

    /// Tells a caller that was refused what would be allowed instead.
    pub fn advice(&self, agents: &[String], subject: &Subject) -> String {
        let kind = subject.kind;
        let allowing = |rule: &&Rule| rule.decision == Decision::Allow;
        if self.best_case(agents, subject) != Decision::Allow {
            let own = self.iter().filter(allowing).filter(|rule| agents.first().is_some_and(|first| rule.binds(first)));
            let globs = own.filter_map(|rule| rule.scope.globs(kind));
            let others: BTreeSet<&str> = globs.flat_map(Globs::patterns).map(String::as_str).collect();
            let others = others.into_iter().take(20).collect::<Vec<_>>().join(", ");
            let more =
                if others.is_empty() { others } else { format!(" Other rules allow {kind}s that match: {others}.") };
            return format!("No arguments would allow this {kind}.{more}");
        }
        let counted = self.binding(agents, subject).filter(|(rule, binds_first)| *binds_first || !allowing(rule));
        let relevant = counted.map(|(rule, _)| rule).filter(|rule| rule.applies(rule.scope.names(subject)));
        let (allows, limits): (Vec<&Rule>, Vec<&Rule>) = relevant.partition(allowing);
        let conditions =
            |rules: &[&Rule]| rules.iter().map(|rule| rule.scope.conditions()).collect::<Vec<_>>().join(", or when ");
        let mut advice = String::from("It is allowed");
        if allows.iter().all(|rule| !rule.scope.args.is_empty()) {
            advice += &format!(" when {}", conditions(&allows));
        }
        if !limits.is_empty() {
            advice += &format!(", except when {}", conditions(&limits));
        }
        advice + "."
    }

    /// In order, the rules about these agents that could be about this subject, each with whether it binds the first.
    fn binding(&self, agents: &[String], subject: &Subject) -> impl Iterator<Item = (&Rule, bool)> {
        let [tools, resources, prompts] = &self.by_name;
        let by_name = match subject.kind {
            Kind::Tool => tools,
            Kind::Resource => resources,
            Kind::Prompt => prompts,
        };
        let size = |lists: &Vec<&[usize]>| lists.iter().map(|list| list.len()).sum::<usize>();
        let named = subject.spellings().map(|names| names.flat_map(|name| by_name.find(name)).collect());
        let of_agents = agents.iter().flat_map(|agent| self.by_agent.find(agent)).collect();
        let mut places = named.into_iter().chain([of_agents]).min_by_key(size).unwrap_or_default().concat();
        places.sort_unstable();
        places.dedup();
        let rules = places.into_iter().filter_map(|place| self.rules.get(place));
        rules.filter_map(|rule| Some((rule, agents.iter().position(|agent| rule.binds(agent))? == 0)))
    }
}

impl Ruling<'_> {
    /// `most` is what the call's intent says that it may come to. Nothing holds a call with no price to that,
    /// so then, as with another currency, no threshold can be ruled out.
    pub fn asking(&self, price: Option<Money>, most: Option<Money>) -> Asking {
        let mut asking = Asking::default();
        if self.default_asks {
            asking.add(
                "no rule matches, and the default is ask".into(),
                Quorum::owner(),
                Some(Digest::of_value("default", &())),
            );
        }
        for rule in &self.demands {
            let is_under =
                |from| price.is_some() && price.into_iter().chain(most).all(|it| it.is_known_to_be_under(from));
            match rule.ask_from {
                Some(from) if !is_under(from) => {
                    asking.add(format!("{}, which asks from {from}", rule.label), rule.quorum.clone(), None)
                }
                None if rule.decision == Decision::Ask => {
                    asking.add(rule.label.clone(), rule.quorum.clone(), Some(rule.identity))
                }
                _ => {}
            }
        }
        asking
    }
}

impl Asking {
    /// Without an `asker`, people are asked each time: no grant can answer it ahead.
    pub fn add(&mut self, reason: String, quorum: Quorum, asker: Option<Digest>) {
        self.reasons.push(reason);
        self.quorums.insert(quorum);
        self.askers.insert(asker);
    }

    pub fn is_needed(&self) -> bool {
        !self.quorums.is_empty()
    }
}

#[cfg(test)]
mod tests;
