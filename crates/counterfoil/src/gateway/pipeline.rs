//! The way of a call. Each stage returns a type that only it can make and that the next one needs.

use counterfoil_core::digest::Digest;
use counterfoil_core::json::Object;
use counterfoil_core::rules::Decision;

use super::admission::{Admitted, Aim, Target};
use super::record::{Record, Recorded};
use super::{Access, Call, Method, Reply, delivery};
use crate::mcp::RpcError;
use crate::target::Failure;

/// Why a call has no result.
pub enum Stop {
    /// The reason is for the receipt, and holds nothing that may need erasing.
    Invalid {
        reason: String,
        error: RpcError,
    },
    Refused {
        decision: Decision,
        reason: String,
        advice: String,
        /// The rules that decided, if it got as far as them.
        rules: Option<Digest>,
    },
    /// Its server has never started, so there is no tool to judge it against.
    Unavailable(RpcError),
    Unrecorded(counterfoil_store::Error),
    Failed {
        server: String,
        failure: Failure,
    },
}

impl Access {
    /// Dropping the future cancels the call, which still gets its receipt.
    pub async fn call(&self, call: Call) -> Reply {
        let (method, aim) = (call.method, Aim::of(self, &call));
        let mut record = Record::open(self, method, &aim);
        let ending = async {
            let admitted = self.admit(call, aim).await?;
            let recorded = record.intend(admitted).await?;
            self.dispatch(recorded).await
        };
        let ending = ending.await;
        let reply = delivery::shape(ending, method, &self.dialect, &mut record);
        record.close(reply).await
    }

    async fn dispatch(&self, recorded: Recorded) -> Result<Object, Stop> {
        let Admitted { call, aim, route, target, .. } = recorded.into_admitted();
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
            self.gateway.tasks.note(&self.caller.agent, &instance, &aim, &mut result);
        }
        if route.catalog.members.len() > 1 {
            self.view.links.note(&route, &mut result);
        }
        Ok(result)
    }
}
