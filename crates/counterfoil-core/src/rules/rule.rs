//! One rule of the config.

use std::fmt;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Constraint, Globs, Scope, Verdict, globs};
use crate::approval::{OWNER, Quorum};
use crate::budget::{Budget, Money, OtherCurrency, Purse};
use crate::digest::Digest;
use crate::terms::Charge;

/// In order of strength: of the rules that match, the greatest decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

/// Evidence that a rule can demand of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    Proof,
    Nonce,
    Intent,
    Authorization,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct Rule {
    /// What refusals and receipts call this rule.
    pub label: String,
    pub(super) agents: Option<Globs>,
    pub(super) scope: Scope,
    pub decision: Decision,
    pub require: Vec<Requirement>,
    budget: Budget,
    pub(super) ask_from: Option<Money>,
    pub quorum: Quorum,
    /// Its name, or else what it is about, so that moving it changes nothing for its budget or for grants.
    #[serde(skip)]
    pub(super) identity: Digest,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    name: String,
    agents: Option<Globs>,
    tools: Option<Globs>,
    resources: Option<Globs>,
    prompts: Option<Globs>,
    #[serde(default)]
    args: IndexMap<String, Constraint>,
    decision: Decision,
    #[serde(default, deserialize_with = "globs::one_or_many")]
    require: Vec<Requirement>,
    #[serde(default)]
    budget: Budget,
    ask_from: Option<Money>,
    approvers: Option<Vec<String>>,
    quorum: Option<usize>,
}

impl TryFrom<Written> for Rule {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let Written { name, agents, tools, resources, prompts, args, decision, require, budget, ask_from, .. } =
            written;
        let names_approvers = written.approvers.is_some() || written.quorum.is_some();
        let approvers = written.approvers.unwrap_or(vec![OWNER.into()]).into_iter().collect();
        let quorum = Quorum { needed: written.quorum.unwrap_or(1), approvers };
        match decision {
            Decision::Deny
                if !require.is_empty() || budget != Budget::default() || ask_from.is_some() || names_approvers =>
            {
                return Err("a rule that denies takes no `require`, `budget`, `ask_from` or `approvers`");
            }
            Decision::Allow if names_approvers && ask_from.is_none() => {
                return Err("`approvers` are asked only with decision = \"ask\", or with `ask_from`");
            }
            Decision::Ask if ask_from.is_some() => {
                return Err("`ask_from` goes with decision = \"allow\": this rule asks at any amount");
            }
            _ if !(1..=quorum.approvers.len()).contains(&quorum.needed) => {
                return Err("`quorum` must be from 1 to the number of `approvers`");
            }
            _ if budget.per.is_some() && budget.calls.is_none() && budget.money.is_none() => {
                return Err("a budget's `per` needs `calls` or `money`");
            }
            _ => {}
        }
        let scope = Scope { tools, resources, prompts, args };
        let identity = match name.is_empty() {
            true => Digest::of_value("unnamed rule", &(&agents, &scope)),
            false => Digest::of_value("named rule", &name),
        };
        Ok(Self { label: name, agents, scope, decision, require, budget, ask_from, quorum, identity })
    }
}

impl Rule {
    /// A sub-agent that is only named like those the rule is about does not spend from their budget, but from a copy.
    pub fn charges(
        &self,
        first_agent: &str,
        price: Option<Money>,
        now: Timestamp,
    ) -> Result<Vec<Charge>, OtherCurrency> {
        let id =
            [&self.identity.0[..], if self.binds(first_agent) { &[][..] } else { first_agent.as_bytes() }].concat();
        self.budget.charges(&Purse { id: &id, name: &self.label, expires: Timestamp::MAX }, price, now)
    }

    pub(super) fn binds(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.matches(agent))
    }

    pub(super) fn applies(&self, verdict: Verdict) -> bool {
        verdict == Verdict::Yes || verdict == Verdict::Unclear && self.decision != Decision::Allow
    }

    /// Whether it wants more of a call than to match.
    pub fn has_demands(&self) -> bool {
        self.decision == Decision::Ask
            || !self.require.is_empty()
            || !self.budget.is_unlimited()
            || self.ask_from.is_some()
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}
