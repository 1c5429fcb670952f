//! What a capsule's sender has used, and what it leaves to the recipient.

use serde::{Deserialize, Serialize};

use super::{CapsuleError, is_default};
use crate::budget::Money;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Account {
    #[serde(skip_serializing_if = "is_default")]
    pub used: Spend,
    #[serde(skip_serializing_if = "is_default")]
    pub left: Spend,
}

/// What is absent from `used` is unknown, and from `left` unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spend {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub money: Option<Money>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<u64>,
}

impl Account {
    /// Takes what it does not state from its parent, less what was used. Asking for more is an error, never clamped.
    pub fn within(self, parent: Spend) -> Result<Self, CapsuleError> {
        let Self { used, left } = self;
        let narrow = |unit, given: Option<u64>, used: Option<u64>, asked: Option<u64>| match given
            .map(|given| given.saturating_sub(used.unwrap_or(0)))
        {
            Some(rest) if asked > Some(rest) => Err(CapsuleError::OverBudget(unit)),
            rest => Ok(asked.or(rest)),
        };
        let currency = parent.money.or(left.money).map(|money| money.currency);
        if [used.money, left.money].iter().flatten().any(|money| currency.is_some_and(|it| it != money.currency)) {
            return Err(CapsuleError::Malformed("a chain's money is all in one currency"));
        }
        let [given, spent, asked] = [parent, used, left].map(|spend| spend.money.map(|money| money.amount));
        let left = Spend {
            tokens: narrow("tokens", parent.tokens, used.tokens, left.tokens)?,
            money: narrow("money", given, spent, asked)?
                .zip(currency)
                .map(|(amount, currency)| Money { amount, currency }),
            seconds: narrow("seconds", parent.seconds, used.seconds, left.seconds)?,
        };
        Ok(Self { used, left })
    }
}
