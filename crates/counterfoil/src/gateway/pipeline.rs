//! The way of a call. Each stage returns a type that only it can make and that the next one needs.

use std::sync::Arc;

use counterfoil_core::token::TokenError;

use super::admission::Aim;
use super::approval::Asker;
use super::planning::Woken;
use super::record::Record;
use super::{Access, Call, Caller, Denial, Gateway, Reply, delivery};
use crate::mcp::Dialect;

impl Gateway {
    /// Gives a receipt to a call that its edge is turning away.
    pub async fn refuse(self: &Arc<Self>, caller: Caller, denial: Denial, call: Call) {
        if let Ok(access) = self.access(Caller { flaw: Some(denial), ..caller }, Dialect::default(), None) {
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
        let (mut asker, mut woken, mut aim) = (Asker::new(self, &mut call), Woken::default(), Aim::of(self, &call));
        aim.earlier = self.gateway.continuations.take(&self.caller, &call, &aim);
        let mut record = Record::open(self, &call, &aim);
        let ending = async {
            self.check_form(&call, &aim)?;
            let planned = loop {
                let admitted = self.admit(&call, &aim, &mut asker, &mut record).await?;
                if let Some(planned) = self.plan(&call, &aim, admitted, &mut woken, &mut record).await? {
                    break planned;
                }
            };
            let recorded = record.intend(&aim, planned).await?;
            let dispatched = self.dispatch(&call, &aim, &recorded, &mut record).await;
            self.fit(dispatched, call.method, recorded.planned(), &mut record).await
        };
        let ending = ending.await;
        let reply = delivery::shape(ending, call.method, &self.dialect, &mut record);
        record.close(reply).await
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
