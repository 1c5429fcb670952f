//! The `[max_tokens]` table: budgets for tools, by their listed names.

use counterfoil_core::max_tokens::MaxTokens;
use counterfoil_core::rules::Globs;
use indexmap::IndexMap;
use toml::Spanned;

use super::glob_key;
use super::problem::Problem;

pub type MaxTokensTable = IndexMap<Spanned<String>, MaxTokens>;

#[derive(Debug, Default)]
pub struct ToolBudgets(Vec<(Globs, MaxTokens)>);

impl ToolBudgets {
    pub(super) fn new(table: MaxTokensTable) -> Result<Self, Problem> {
        let entry = |(tools, budget)| Ok((glob_key(&tools)?, budget));
        table.into_iter().map(entry).collect::<Result<_, Problem>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The least that applies.
    pub fn of(&self, tool: &str) -> Option<MaxTokens> {
        self.0.iter().filter(|(tools, _)| tools.matches(tool)).map(|(_, budget)| *budget).min()
    }

    /// The globs that match none of these names.
    pub fn unused<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a Globs> {
        self.0.iter().map(|(tools, _)| tools).filter(|tools| !names.iter().any(|name| tools.matches(name)))
    }
}
