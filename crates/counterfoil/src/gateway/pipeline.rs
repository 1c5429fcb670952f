//! The way of a call. Each stage returns a type that only it can make and that the next one needs.

use std::sync::Arc;

use counterfoil_core::json::Object;
use counterfoil_core::receipt::Outcome;
use counterfoil_core::token::TokenError;

use super::admission::Aim;
use super::approval::Asker;
use super::planning::Woken;
use super::record::Record;
use super::stop::Stop;
use super::{Access, Call, Caller, Denial, Gateway, Reply, delivery};
use crate::mcp::Dialect;

impl Gateway {
    /// Gives a receipt to a call that its edge is turning away.
    pub async fn refuse(self: &Arc<Self>, caller: Caller, denial: Denial, call: Call) {
        if let Ok(access) = self.access(caller.turned_away(Some(denial)), Dialect::default(), None) {
            access.carry(call).await;
        }
    }
}

impl Access {
    /// Dropping the future cancels the call, which still gets its receipt.
    pub async fn call(&self, call: Call) -> Reply {
        let call = self.without_wrapper(call);
        match call.evidence.token.is_some() || call.evidence.proof.is_some() {
            true => Box::pin(async { self.as_presented(&call).await.as_ref().unwrap_or(self).carry(call).await }).await,
            false => self.carry(call).await,
        }
    }

    async fn carry(&self, mut call: Call) -> Reply {
        let (mut asker, mut aim) = (Asker::new(self, &mut call), Aim::of(self, &call));
        aim.earlier = self.gateway.continuations.take(&self.caller, &call, &aim);
        let mut record = Record::open(self, &call, &aim);
        let ending = loop {
            match self.attempt(&call, &aim, &mut asker, &mut record).await {
                Err(Stop::Repeat(claim)) => match Box::pin(self.replay(claim, &mut record)).await {
                    Ok(Some(reply)) => return record.close(reply).await,
                    Ok(None) => {}
                    Err(stop) => break Err(stop),
                },
                ending => break ending,
            }
        };
        let reply = delivery::shape(ending, call.method, &self.dialect, &mut record);
        record.close(reply).await
    }

    async fn attempt(
        &self,
        call: &Call,
        aim: &Aim,
        asker: &mut Asker<'_>,
        record: &mut Record<'_>,
    ) -> Result<(Outcome, Object), Stop> {
        self.check_form(call, aim)?;
        let mut woken = Woken::default();
        let planned = loop {
            let admitted = self.admit(call, aim, asker, record).await?;
            if let Some(planned) = self.plan(call, aim, admitted, &mut woken, record).await? {
                break planned;
            }
        };
        let recorded = record.intend(aim, planned).await?;
        let dispatched = self.dispatch(call, aim, &recorded, record).await;
        self.fit(dispatched, call.method, recorded.planned(), record).await
    }

    /// A call that brings its own token is made as that token's caller.
    pub(super) async fn as_presented(&self, Call { evidence, .. }: &Call) -> Option<Self> {
        evidence.token.as_ref().or(evidence.proof.as_ref())?;
        let token = evidence.token.as_deref().or(self.caller.token_text.as_deref()).unwrap_or_default();
        let caller = self.gateway.authenticate_without_http(token, evidence.proof.as_deref()).await;
        let access = caller.and_then(|caller| {
            let crowded = TokenError::Broken("the gateway has too many clients (limits.sessions)");
            self.gateway.access(caller.in_run(self.caller.run), self.dialect.clone(), None).or(Err(crowded.into()))
        });
        Some(access.unwrap_or_else(|flaw| {
            let mut flawed = self.clone();
            flawed.caller.flaw = Some(flaw);
            flawed
        }))
    }
}
