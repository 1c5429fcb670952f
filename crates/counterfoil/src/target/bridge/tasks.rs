//! Tools that run only as tasks, for clients whose era has other tasks: we wait for the task, and
//! the client sees an ordinary call.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use counterfoil_core::json::{Json, Object};

use super::Relay;
use crate::mcp::{Dialect, List, RpcError};
use crate::target::connection::Connection;
use crate::target::{Failure, Origin};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";

pub fn demands_tasks(failure: &Failure) -> bool {
    let Failure::Error(error) = failure else { return false };
    let demanded = error.0.get("data").and_then(|data| data.at(&["requiredCapabilities", "extensions", EXTENSION]));
    error.code() == Some(RpcError::MISSING_CAPABILITY) && demanded.is_some()
}

impl Relay<'_> {
    /// With a server of the handshake era, where a tool's definition says that it needs a task.
    pub(super) async fn awaiting_task(self, params: Object) -> Result<Object, Failure> {
        if self.method != "tools/call" || !self.needs_task(&params) {
            return self.send(params).await;
        }
        let created = self.send(params.with("task", Json::EMPTY_OBJECT)).await?;
        let Some(id) = created.object("task").remove("taskId") else { return Ok(created) };
        let task = OpenTask::new(self.connection, self.origin, id);
        let outcome = self.follow_up("tasks/result", task.params.clone()).await;
        task.finish(outcome)
    }

    fn needs_task(self, params: &Object) -> bool {
        let (name, tools) = (params.str("name"), self.connection.supervisor.lists.get(List::Tools));
        self.connection.hello().declares("tasks")
            && tools.borrow().content.items.iter().any(|tool| {
                Some(&*tool.name) == name.as_deref()
                    && tool.definition.object("execution").str("taskSupport").as_deref() == Some("required")
            })
    }

    /// With a stateless server that has refused a call for want of the tasks extension.
    pub(super) async fn offering_tasks(self, params: Object) -> Result<Object, Failure> {
        let mut capabilities = self.origin.dialect.capabilities.as_object().unwrap_or_default();
        capabilities.edit("extensions", |extensions| extensions.set(EXTENSION, Json::EMPTY_OBJECT));
        let dialect = Dialect { capabilities: capabilities.into(), ..self.origin.dialect.clone() };
        let origin = Origin { dialect, ..self.origin.clone() };
        let relay = Relay { origin: &origin, ..self };
        relay.polling_task(relay.answering_rounds(params).await?).await
    }

    /// The output of the task that this result creates, or else the result itself.
    pub(super) async fn polling_task(self, mut state: Object) -> Result<Object, Failure> {
        let is_task = state.str("resultType").as_deref() == Some("task");
        let Some(id) = state.get("taskId").filter(|_| is_task).cloned() else { return Ok(state) };
        let (task, mut answered) = (OpenTask::new(self.connection, self.origin, id), HashSet::new());
        loop {
            let pause = state.get("pollIntervalMs").and_then(Json::decode).unwrap_or(500_u64);
            tokio::time::sleep(Duration::from_millis(pause.clamp(10, 10_000))).await;
            state = self.follow_up("tasks/get", task.params.clone()).await?;
            match state.str("status").as_deref() {
                Some("completed") => return task.finish(Ok(state.object("result"))),
                Some("failed") => return task.finish(Err(RpcError(state.object("error")).into())),
                Some("working" | "input_required") => {}
                _ => return task.finish(Err(RpcError::internal("the server cancelled the task").into())),
            }
            let requests = state.object("inputRequests");
            let fresh = requests.iter().filter(|(key, _)| answered.insert(key.to_string()));
            let fresh: Object = fresh.map(|(key, request)| (key, request.clone())).collect();
            if !fresh.is_empty() {
                let responses = self.gather_input(&fresh).await?;
                self.follow_up("tasks/update", task.params.clone().with("inputResponses", responses)).await?;
            }
        }
    }
}

/// Cancels the task if its call is given up.
struct OpenTask {
    connection: Option<Arc<Connection>>,
    origin: Origin,
    params: Object,
}

impl OpenTask {
    fn new(connection: &Arc<Connection>, origin: &Origin, id: Json) -> Self {
        let origin = Origin { client: Arc::new(crate::mcp::Nobody), trail: None, ..origin.clone() };
        Self { connection: Some(connection.clone()), origin, params: Object::default().with("taskId", id) }
    }

    fn finish(mut self, outcome: Result<Object, Failure>) -> Result<Object, Failure> {
        self.connection.take_if(|_| !matches!(outcome, Err(Failure::TimedOut(_))));
        outcome
    }
}

impl Drop for OpenTask {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            let (canceller, params, origin) = (connection.clone(), self.params.clone(), self.origin.clone());
            connection.spawn(async move { canceller.request("tasks/cancel", params, &[], Some(&origin)).await });
        }
    }
}
