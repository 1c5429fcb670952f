//! What a server's tools cost.

use counterfoil_core::budget::{Currency, Money};
use counterfoil_core::json::Json;
use counterfoil_core::rules::Globs;
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::glob_key;
use super::problem::Problem;

pub type PricesTable = IndexMap<Spanned<String>, Price>;

#[derive(Clone, Debug, Default)]
pub struct Prices(Vec<(Globs, Price, Currency)>);

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a price is whole minor units, such as 25, or { argument = \"amount\" }"
)]
pub enum Price {
    Fixed(u64),
    Argument { argument: String },
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its price is its argument `{0}`, which must be a whole number of minor units")]
pub struct UnknownPrice(String);

impl Prices {
    pub(super) fn new(table: PricesTable, currency: Option<Currency>) -> Result<Self, Problem> {
        let entry = |(tools, price): (Spanned<String>, Price)| {
            Ok((
                glob_key(&tools)?,
                price,
                currency.ok_or_else(|| Problem::at(tools.span(), "a server with `prices` needs a `currency`"))?,
            ))
        };
        table.into_iter().map(entry).collect::<Result<_, Problem>>().map(Self)
    }

    pub fn currency(&self) -> Option<Currency> {
        self.0.first().map(|(.., currency)| *currency)
    }

    /// The highest that applies to the tool with this name of its own.
    pub fn of(&self, tool: &str, arguments: &Json) -> Result<Option<Money>, UnknownPrice> {
        let prices = self.0.iter().filter(|(tools, ..)| tools.matches(tool)).map(|(_, price, currency)| {
            let amount = match price {
                Price::Fixed(amount) => *amount,
                Price::Argument { argument } => {
                    amount_in(arguments, argument).ok_or_else(|| UnknownPrice(argument.clone()))?
                }
            };
            Ok(Money { amount, currency: *currency })
        });
        Ok(prices.collect::<Result<Vec<_>, _>>()?.into_iter().max_by_key(|price| price.amount))
    }
}

/// None if a tool could read another amount there than we do.
fn amount_in(arguments: &Json, dotted: &str) -> Option<u64> {
    let step =
        |within: Json, key| within.as_object().filter(|object| object.check_case(key).is_ok())?.get(key).cloned();
    dotted.split('.').try_fold(arguments.clone(), step)?.decode()
}
