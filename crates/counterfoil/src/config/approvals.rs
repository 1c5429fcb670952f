//! The `[approvers]` and `[approvals]` tables.

use counterfoil_core::approval::{ApproverKey, Approvers, OWNER};
use counterfoil_core::period::Period;
use counterfoil_core::rules::{AnyOf, Rule};
use counterfoil_core::text::nearest;
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::problem::Problem;

pub type ApproversTable = IndexMap<Spanned<String>, AnyOf<ApproverKey>>;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// How long a call waits where a person can be reached. Clients give up after about a minute.
    pub wait: Period,
    /// How long people have to answer, and the caller to come back.
    pub deadline: Period,
    /// Run for each new proposal.
    pub command: Vec<String>,
    /// Whether the owner is asked in their own client.
    pub in_client: bool,
}

impl Default for Approvals {
    fn default() -> Self {
        Self { wait: Period::seconds(45), deadline: Period::seconds(3600), command: Vec::new(), in_client: true }
    }
}

/// A quorum counts people by their names, so no person may have two.
pub fn check_approvers(table: ApproversTable, rules: &[Spanned<Rule>]) -> Result<Approvers, Problem> {
    let mut approvers = Approvers::new();
    for (name, AnyOf(keys)) in table {
        let twin = approvers.iter().find(|(_, others)| keys.iter().any(|key| others.contains(key)));
        let problem = match twin {
            _ if name.get_ref().eq_ignore_ascii_case(OWNER) => format!("`{OWNER}` is whoever owns the state folder"),
            _ if keys.is_empty() => format!("`{name}` has no key"),
            Some((other, _)) => format!("`{name}` and `{other}` have the same key, so one person would count twice"),
            None => {
                approvers.insert(name.into_inner(), keys);
                continue;
            }
        };
        return Err(Problem::at(name.span(), problem));
    }
    for rule in rules {
        let mut named = rule.get_ref().quorum.approvers.iter();
        if let Some(name) = named.find(|name| *name != OWNER && !approvers.contains_key(*name)) {
            let guess = nearest(name, approvers.keys().map(String::as_str));
            let hint = guess.map(|guess| format!("; did you mean `{guess}`?")).unwrap_or_default();
            return Err(Problem::at(rule.span(), format!("`{name}` is not in [approvers]{hint}")));
        }
    }
    Ok(approvers)
}
