//! How much a token or a rule lets be spent: calls, money and rate.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::period::Period;
use crate::terms::Charge;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub money: Option<Money>,
    /// Calls and money are whole again this long after they are first spent from. Without it, never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "money in whole minor units, such as { amount = 250, currency = \"USD\" }")]
pub struct Money {
    pub amount: u64,
    pub currency: Currency,
}

/// An ISO 4217 code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Currency([u8; 3]);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    calls: u64,
    per: Period,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the budget of {whose} is in {budget}, and this call's price is in {price}")]
pub struct OtherCurrency {
    whose: String,
    budget: Currency,
    price: Currency,
}

/// Whose budget it is.
pub struct Purse<'a> {
    /// Budgets with the same id share what they have spent.
    pub id: &'a [u8],
    pub name: &'a str,
    pub expires: Timestamp,
}

impl Budget {
    pub fn is_unlimited(&self) -> bool {
        self.calls.is_none() && self.money.is_none() && self.rate.is_none()
    }

    /// What a call at this price takes from it.
    pub fn charges(&self, purse: &Purse, price: Option<Money>, now: Timestamp) -> Result<Vec<Charge>, OtherCurrency> {
        let charge = |unit: &str, amount, limit, per: Option<Period>| {
            let per_text = per.map(|per| format!(" in {per}")).unwrap_or_default();
            Charge {
                account: Digest::of(&[unit.as_bytes(), per_text.as_bytes(), b"\n", purse.id]),
                name: format!("the budget of {} ({limit} {unit}{per_text})", purse.name),
                until: per.map_or(purse.expires, |per| per.after(now).min(purse.expires)),
                is_renewed: per.is_some(),
                is_money: unit != "calls",
                amount,
                limit,
            }
        };
        let money = self.money.zip(price).filter(|(_, price)| price.amount > 0).map(|(budget, price)| {
            if budget.currency != price.currency {
                return Err(OtherCurrency { whose: purse.name.into(), budget: budget.currency, price: price.currency });
            }
            Ok(charge(&format!("minor units of {}", price.currency), price.amount, budget.amount, self.per))
        });
        let calls = self.calls.map(|limit| charge("calls", 1, limit, self.per));
        let rate = self.rate.map(|rate| charge("calls", 1, rate.calls, Some(rate.per)));
        Ok([calls, money.transpose()?, rate].into_iter().flatten().collect())
    }
}

impl Money {
    /// Amounts in different currencies cannot be compared.
    pub fn is_known_to_be_under(self, other: Self) -> bool {
        self.currency == other.currency && self.amount < other.amount
    }

    pub fn covers(self, other: Self) -> bool {
        other.amount == 0 || other == self || other.is_known_to_be_under(self)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} minor units of {}", self.amount, self.currency)
    }
}

/// Reads "250 USD".
impl FromStr for Money {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (amount, currency) = text.split_at(text.find(char::is_alphabetic).unwrap_or_default());
        let money = amount.trim().parse().ok().zip(Currency::try_from(currency.trim().to_owned()).ok());
        let money = money.map(|(amount, currency)| Self { amount, currency });
        money.ok_or("expected whole minor units and a currency, such as 250USD for $2.50")
    }
}

impl TryFrom<String> for Currency {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let code = <[u8; 3]>::try_from(text.to_ascii_uppercase().as_bytes()).ok();
        code.filter(|code| code.iter().all(u8::is_ascii_uppercase))
            .map(Self)
            .ok_or("expected a currency, such as \"USD\"")
    }
}

impl From<Currency> for String {
    fn from(currency: Currency) -> Self {
        currency.to_string()
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (calls, per) = text.split_once('/')?;
            let per = per.trim().parse().or_else(|_| format!("1{}", per.trim()).parse()).ok()?;
            Some(Self { calls: calls.trim().parse().ok()?, per })
        };
        parse().ok_or("expected calls in a length of time, such as \"10/min\" or \"100/12h\"")
    }
}

impl TryFrom<String> for Rate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(Rate { calls, per }: Rate) -> Self {
        format!("{calls}/{per}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_and_rates_are_read_as_people_write_them() {
        assert_eq!("250usd".parse::<Money>(), "250 USD".parse());
        assert!(["2.50 USD", "-1 USD", "250", "USD", "1 dollars"].iter().all(|text| text.parse::<Money>().is_err()));
        for (text, same) in [("10/min", "10/1m"), ("1 / hour", "1/1h"), ("5/7d", "5/168h")] {
            assert_eq!(String::from(text.parse::<Rate>().unwrap()), same);
        }
    }

    #[test]
    fn a_price_in_another_currency_cannot_be_paid() {
        let budget = Budget { money: "100 USD".parse().ok(), ..Budget::default() };
        let purse = Purse { id: b"p", name: "rule 1", expires: Timestamp::MAX };
        let charges =
            |price: &str| budget.charges(&purse, price.parse().ok(), Timestamp::UNIX_EPOCH).map(|it| it.len());
        assert_eq!([charges("5 USD"), charges("0 EUR"), charges("unpriced")], [Ok(1), Ok(0), Ok(0)]);
        assert!(charges("5 EUR").is_err());
    }
}
