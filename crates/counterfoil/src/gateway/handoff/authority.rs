//! The token and the child run that a capsule carries.

use std::sync::Arc;

use counterfoil_core::budget::Budget;
use counterfoil_core::capsule::{Capsule, CapsuleError, Spend};
use counterfoil_core::jws;
use counterfoil_core::period::Period;
use counterfoil_core::rules::{Kind, Subject};
use counterfoil_core::run::{Allowance, Exposure};
use counterfoil_core::token::Token;
use counterfoil_store::{Carried, Filed, Posting};
use jiff::Timestamp;

use super::{Desk, Familiar, Result};
use crate::gateway::{Caller, RunWish};
use crate::handoff::{Fault, Operation};
use crate::runs::Live;
use crate::tokens::Wish;

impl Desk {
    pub(super) async fn lend(
        &self,
        mut ceiling: Allowance,
        posting: &Posting,
        parent: Option<Familiar>,
    ) -> Result<Carried> {
        let (gateway, Capsule { budget, class, .. }) = (&self.gateway, &posting.whole.0);
        let (lender, above) = self.lender(parent).await?;
        self.check_affordable(&lender, &above, &ceiling, budget.left)?;
        // Whoever works in the child run knows what the capsule says.
        let exposure = Exposure { class: *class, source: "a capsule".into() };
        gateway.expose(&above, self.caller.agent(), exposure).await?;

        let time = budget.left.seconds.map(|seconds| Period::seconds(seconds.try_into().unwrap_or(u32::MAX)));
        // A run ends with its parent anyway.
        let time = time.filter(|time| above.run.expires.is_none_or(|end| time.after(Timestamp::now()) < end));
        ceiling.time = ceiling.time.into_iter().chain(time).min();
        let wish = RunWish { ceiling, parent: Some(above.run.id), ..RunWish::default() };
        let run = gateway.start_run(&lender, wish).await?.run.id;

        let (agent, budget) =
            (Some(posting.recipient.clone()), Budget { money: budget.left.money, ..Budget::default() });
        Ok(Carried { token: self.delegate(&lender, Wish { agent, budget, run: Some(run), ..Wish::default() })?, run })
    }

    /// The bearer of what the capsule's parent lent to the sender, if it lent anything; or else the sender itself.
    async fn lender(&self, parent: Option<Familiar>) -> Result<(Caller, Arc<Live>)> {
        let received = parent.map(|parent| parent.filed).filter(|filed| filed.recipient == self.address);
        let Some(Filed { carried: Some(Carried { token, run }), letter, .. }) = received else {
            return Ok((self.caller.clone(), self.run.clone()));
        };
        let taking = Subject::new(Kind::Tool, Operation::Take.name());
        let could_hold = |own: &Token| own.last().may_delegate && own.could_cover(&taking);
        if letter.attempts == 0 || !self.caller.token.as_deref().is_none_or(could_hold) {
            return Err(
                Fault::Refused.because("to lend from a capsule, take it first, with a token that may be delegated")
            );
        }
        let lender = self.gateway.authenticate_without_http(&token, None).await?;
        self.gateway.check(&lender)?;
        Ok(self.gateway.resume(&lender, run).map(|run| (lender, run))?)
    }

    /// A lender with no token gets a first link in its name, so that its rules go on holding.
    fn delegate(&self, lender: &Caller, wish: Wish) -> Result<String> {
        if lender.token.is_some() {
            return Ok(self.gateway.delegate(lender, wish)?);
        }
        let (key, bounds) = (&self.gateway.store.standing()?.key, self.gateway.limits().token());
        let first = Wish { run: wish.run, ..Wish::default() }.first_link(lender.agent(), key.public().name());
        Ok(Token::delegate(&jws::sign(&first, key), wish.link_after(&first), key, bounds)?)
    }

    fn check_affordable(&self, lender: &Caller, above: &Live, ceiling: &Allowance, left: Spend) -> Result<()> {
        let (store, now) = (&self.gateway.store, Timestamp::now());
        let charges = lender.token.as_ref().map(|token| token.charges(left.money, now)).transpose();
        for charge in charges.map_err(|error| Fault::Refused.because(error))?.into_iter().flatten() {
            let (unit, asked) =
                if charge.is_money { ("money", Some(charge.amount)) } else { ("calls", ceiling.max_calls) };
            if !charge.is_renewed && asked > Some(charge.limit.saturating_sub(store.balance(&charge, now)?.spent)) {
                return Err(CapsuleError::OverBudget(unit).into());
            }
        }
        match above.calls_left(store)? {
            Some(calls) if ceiling.max_calls > Some(calls) => Err(CapsuleError::OverBudget("calls").into()),
            _ if left.seconds == Some(0) => Err(Fault::Refused.because("there is no time left to lend")),
            _ => Ok(()),
        }
    }
}
