//! The token and the child run that a capsule carries.

use counterfoil_core::budget::Budget;
use counterfoil_core::capsule::{CapsuleError, Spend};
use counterfoil_core::jws;
use counterfoil_core::period::Period;
use counterfoil_core::rules::{Kind, Subject};
use counterfoil_core::run::{Allowance, Exposure};
use counterfoil_core::token::Token;
use counterfoil_store::{Carried, Posting};
use jiff::Timestamp;

use super::{Desk, Familiar, Result};
use crate::gateway::{Caller, RunWish};
use crate::handoff::{Fault, Operation};
use crate::runs::Live;
use crate::tokens::Wish;

impl Desk {
    /// It comes out of what the capsule's parent lent to the sender, if it lent any, and else out of the sender's own.
    pub(super) async fn lend(
        &self,
        mut ceiling: Allowance,
        posting: &Posting,
        parent: Option<Familiar>,
    ) -> Result<Carried> {
        let (gateway, left) = (&self.gateway, posting.whole.0.budget.left);
        let received = parent.map(|parent| parent.filed).filter(|filed| filed.recipient == self.address);
        let (was_taken, lent) = received.map(|filed| (filed.letter.attempts > 0, filed.carried)).unwrap_or_default();
        let taking = Subject::new(Kind::Tool, Operation::Take.name());
        let could_hold =
            self.caller.token.as_ref().is_none_or(|own| own.last().may_delegate && own.could_cover(&taking));
        if lent.is_some() && !(was_taken && could_hold) {
            return Err(
                Fault::Refused.because("to lend from a capsule, take it first, with a token that may be delegated")
            );
        }
        let (lender, above) = match lent {
            Some(Carried { token, run }) => (gateway.authenticate_without_http(&token, None).await?, run),
            None => (self.caller.clone(), self.run.run.id),
        };
        gateway.check(&lender)?;
        let above = gateway.resume(&lender, above)?;
        self.check_affordable(&lender, &above, &ceiling, left)?;
        // Whoever works in the child run knows what the capsule says.
        gateway
            .expose(&above, self.caller.agent(), Exposure { class: posting.whole.0.class, source: "a capsule".into() })
            .await?;
        let time = left.seconds.map(|seconds| Period::seconds(seconds.try_into().unwrap_or(u32::MAX)));
        // A run ends with its parent anyway.
        let time = time.filter(|time| above.run.expires.is_none_or(|end| time.after(Timestamp::now()) < end));
        ceiling.time = ceiling.time.into_iter().chain(time).min();
        let run = gateway
            .start_run(&lender, RunWish { ceiling, parent: Some(above.run.id), ..RunWish::default() })
            .await?
            .run
            .id;

        let (standing, tied) = (gateway.store.standing()?, || Wish { run: Some(run), ..Wish::default() });
        let wish = Wish {
            agent: Some(posting.recipient.clone()),
            budget: Budget { money: left.money, ..Budget::default() },
            ..tied()
        };
        let token = match lender.token {
            Some(_) => gateway.delegate(&lender, wish)?,
            // With a link in the sender's name, the sender's rules go on holding.
            None => {
                let first = tied().first_link(lender.agent(), standing.key.public().name());
                Token::delegate(
                    &jws::sign(&first, &standing.key),
                    wish.link_after(&first),
                    &standing.key,
                    gateway.limits().token(),
                )?
            }
        };
        Ok(Carried { token, run })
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
