//! What a store must find true, and then spend, in the same commit as a call's intent.

use jiff::Timestamp;
use uuid::Uuid;

use crate::digest::Digest;
use crate::period::Period;

/// Ended for as long as all calls are stopped.
pub const ALL_CALLS: Uuid = Uuid::max();

#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub now: Timestamp,
    /// None of these may have been ended. Each comes with what its end would mean.
    pub rests_on: Vec<(Uuid, Ending)>,
    pub tickets: Vec<Ticket>,
    pub charges: Vec<Charge>,
    /// Runs, each with the most calls that it may have open. A call holds its places until its receipt.
    pub places: Vec<(Uuid, u64)>,
    pub claim: Option<Claim>,
}

/// A call's idempotency key. Of calls that make the same claim, one is sent.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub key: Uuid,
    /// A claim with none is the same as one in any scope.
    pub scope: Option<Uuid>,
}

impl Claim {
    /// From the call's answer.
    pub const LASTS: Period = Period::seconds(600);
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Ending {
    #[error("all calls have been stopped")]
    Stopped,
    #[error("its authority has been revoked")]
    Revoked,
    #[error("its run has been closed")]
    Closed,
}

/// Something that is good for one use.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub id: Uuid,
    /// Such as "nonce".
    pub kind: &'static str,
    /// After this it is refused anyway, and can be forgotten.
    pub expires: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Charge {
    pub account: Digest,
    pub name: String,
    pub amount: u64,
    pub limit: u64,
    /// When the account's balance lapses, if this charge opens it.
    pub until: Timestamp,
    pub is_renewed: bool,
    pub is_money: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Balance {
    pub spent: u64,
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unmet {
    #[error(transparent)]
    Ended(#[from] Ending),
    #[error("its run has as many calls open as it may (max_parallel)")]
    Crowded,
    #[error("it repeats an earlier call")]
    Claimed,
    #[error("the {0} has been used already")]
    Used(&'static str),
    #[error("{name} has {left} left")]
    Spent { name: String, left: u64, renews: Option<Timestamp> },
}

impl Terms {
    pub fn spends(&self) -> bool {
        !self.tickets.is_empty() || !self.charges.is_empty()
    }

    /// Lowers what is charged in money to this, and returns the difference.
    pub fn lower_price(&mut self, price: u64) -> Self {
        let dearer = self.charges.iter_mut().filter(|charge| charge.is_money && charge.amount > price);
        let lower = |charge: &mut Charge| Charge {
            amount: std::mem::replace(&mut charge.amount, price) - price,
            ..charge.clone()
        };
        Self { charges: dearer.map(lower).collect(), ..Self::default() }
    }

    /// An account is charged once, however many budgets name it, and the tightest of them holds.
    pub fn add_charges(&mut self, charges: Vec<Charge>) {
        for charge in charges {
            match self.charges.iter_mut().find(|other| other.account == charge.account) {
                Some(other) if charge.limit < other.limit => *other = charge,
                Some(_) => {}
                None => self.charges.push(charge),
            }
        }
    }
}

impl Charge {
    /// The account's balance after this charge.
    pub fn against(&self, stored: Option<Balance>, now: Timestamp) -> Result<Balance, Unmet> {
        let Balance { spent, until } = self.current(stored, now);
        match spent.checked_add(self.amount).filter(|total| *total <= self.limit.min(i64::MAX.unsigned_abs())) {
            Some(spent) => Ok(Balance { spent, until }),
            None => Err(Unmet::Spent {
                name: self.name.clone(),
                left: self.limit.saturating_sub(spent),
                renews: (self.is_renewed && self.amount <= self.limit).then_some(until),
            }),
        }
    }

    pub fn current(&self, stored: Option<Balance>, now: Timestamp) -> Balance {
        stored.filter(|balance| now < balance.until).unwrap_or(Balance { spent: 0, until: self.until })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_balance_fills_to_its_limit_and_lapses() {
        let at = |second| Timestamp::constant(second, 0);
        let charge = |amount, until| Charge {
            account: Digest([0; 32]),
            name: "it".into(),
            amount,
            limit: 10,
            until,
            is_renewed: true,
            is_money: false,
        };
        let balance = charge(6, at(60)).against(None, at(0)).ok();
        assert_eq!(charge(4, at(70)).against(balance, at(10)), Ok(Balance { spent: 10, until: at(60) }));
        let spent = Unmet::Spent { name: "it".into(), left: 4, renews: Some(at(60)) };
        assert_eq!(charge(5, at(70)).against(balance, at(10)), Err(spent));
        assert_eq!(charge(5, at(120)).against(balance, at(60)), Ok(Balance { spent: 5, until: at(120) }));
        assert!(charge(u64::MAX, at(70)).against(balance, at(10)).is_err());
    }
}
