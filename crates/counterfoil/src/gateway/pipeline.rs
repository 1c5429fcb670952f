//! The way of a call. Each stage returns a type that only it can make and that the next one needs.

use std::sync::Arc;

use counterfoil_core::json::Object;
use counterfoil_core::token::TokenError;

use super::admission::{Admitted, Aim, Target};
use super::record::{Record, Recorded};
use super::stop::Stop;
use super::{Access, Call, Caller, Denial, Gateway, Method, Reply, delivery};
use crate::mcp::Dialect;
use crate::target::Failure;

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
        match call.evidence.token.is_some() || call.evidence.proof.is_some() {
            true => Box::pin(async { self.as_presented(&call).await.as_ref().unwrap_or(self).carry(call).await }).await,
            false => self.carry(call).await,
        }
    }

    async fn carry(&self, call: Call) -> Reply {
        let (method, aim) = (call.method, Aim::of(self, &call));
        let mut record = Record::open(self, &call, &aim);
        let ending = async {
            let admitted = self.admit(call, aim, &mut record).await?;
            let terms = admitted.terms.clone();
            let interruption = self.gateway.end_of(&terms.rests_on);
            let recorded = record.intend(admitted).await?;
            tokio::select! {
                biased;
                outcome = self.dispatch(recorded) => outcome,
                unmet = interruption => Err(Stop::Interrupted(unmet)),
            }
        };
        let ending = ending.await;
        let reply = delivery::shape(ending, method, &self.dialect, &mut record);
        record.close(reply).await
    }

    /// A call that brings its own token is made as that token's caller.
    pub(super) async fn as_presented(&self, Call { evidence, .. }: &Call) -> Option<Self> {
        evidence.token.as_ref().or(evidence.proof.as_ref())?;
        let token = evidence.token.as_deref().or(self.caller.token_text.as_deref()).unwrap_or_default();
        let caller = self.gateway.authenticate_without_http(token, evidence.proof.as_deref()).await;
        let access = caller.and_then(|caller| {
            let crowded = TokenError::Broken("the gateway has too many clients (limits.sessions)");
            self.gateway.access(caller, self.dialect.clone(), None).or(Err(crowded.into()))
        });
        Some(access.unwrap_or_else(|flaw| {
            let mut flawed = self.clone();
            flawed.caller.flaw = Some(flaw);
            flawed
        }))
    }

    async fn dispatch(&self, recorded: Recorded) -> Result<Object, Stop> {
        let (Admitted { call, aim, route, target, .. }, receipt) = recorded.into_parts();
        let instance = match target {
            Target::Server(instance) => instance,
            Target::Context(reading) => {
                let (private, limit) =
                    (self.gateway.host.state.folder().to_owned(), self.gateway.limits().message_bytes);
                let read = tokio::task::spawn_blocking(move || reading.run(&private, limit)).await;
                let lost = |_| Stop::Failed { server: "context".into(), failure: Failure::Lost("it stopped".into()) };
                let masks = &self.gateway.host.masks;
                return read.map(|result| masks.json(result.into()).as_object().unwrap_or_default()).map_err(lost);
            }
        };
        let (params, mirrors) = match (&aim.task, call.method) {
            (Some(task), _) => (call.params.with("taskId", task.real_id.as_str()), &[][..]),
            (None, method) => (call.params.with(method.list().name_key(), route.real_name.as_str()), route.mirrors()),
        };
        let origin = self.origin(call.client, call.log_level);
        let outcome = instance.request(call.method.name(), params, mirrors, &origin).await;
        let mut result = outcome.map_err(|failure| Stop::Failed { server: instance.name().into(), failure })?;
        if call.method == Method::ReadResource {
            delivery::restore_uris(&mut result, &aim.name, &route.real_name);
        } else {
            self.gateway.tasks.note(&self.caller.identity, &instance, &aim, receipt, &mut result);
        }
        self.gateway.continuations.note(&self.caller, &aim, &result, receipt);
        if route.catalog.members.len() > 1 {
            self.view.links.note(&route, &mut result);
        }
        Ok(result)
    }
}
