//! One message to a remote agent, and what becomes of its task.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use counterfoil_core::json::{Json, Object};

use super::super::events::{Bookmark, Events};
use super::Peer;
use crate::a2a::{self, State};
use crate::mcp::headers::{self, EVENTS};
use crate::mcp::{Message, RpcError};
use crate::target::{Failure, Invocation};

const MAX_POLL: Duration = Duration::from_secs(1);
const CANCEL_WAIT: Duration = Duration::from_secs(2);

/// Dropping this cancels the task, unless that has come to rest.
pub struct Exchange<'a> {
    peer: &'a Arc<Peer>,
    call: &'a Invocation<'a>,
    pub task: Option<String>,
    pub state: State,
    /// The agent's last word on the task.
    pub message: Object,
    /// Those that came with the task itself, and not as updates.
    pub artifacts: Vec<Object>,
    streamed: HashSet<String>,
}

impl<'a> Exchange<'a> {
    pub fn new(peer: &'a Arc<Peer>, call: &'a Invocation<'a>) -> Self {
        Self {
            peer,
            call,
            task: None,
            state: State::Submitted,
            message: Object::default(),
            artifacts: Vec::new(),
            streamed: HashSet::new(),
        }
    }

    pub async fn stream(&mut self, params: Object) -> Result<(), Failure> {
        let is_follow_up = params.object("message").get("taskId").is_some();
        let response = self.peer.post("SendStreamingMessage", self.call.id, params, &self.call.meta).await?;
        if !headers::has_type(response.headers(), EVENTS) {
            self.take(self.peer.result_in(response).await?).await?;
            return self.poll().await;
        }
        let (mut events, mut is_first) = (Events::new(response, self.peer.host.limits().message_bytes), true);
        while !self.state.is_settled() {
            let event = match events.next(&mut Bookmark::default()).await.map_err(Failure::Lost)? {
                Ok(Message::Response { answer, .. }) => answer.map_err(|error| self.peer.refusal(error))?,
                _ => return Err(Failure::Lost("its stream has an event that is no JSON-RPC response".into())),
            };
            let is_snapshot = std::mem::take(&mut is_first) && event.get("task").is_some();
            self.take(event).await?;
            // A stream begins with the task as it was before our message.
            if is_follow_up && is_snapshot && !self.state.is_terminal() {
                (self.state, self.message, self.artifacts) = (State::Working, Object::default(), Vec::new());
            }
        }
        Ok(())
    }

    /// For an agent that does not stream. Its task's id is wanted at once, so that it can be cancelled.
    pub async fn send(&mut self, params: Object) -> Result<(), Failure> {
        // At once, a task that was waiting for this message may not have stirred yet.
        let is_new = params.object("message").get("taskId").is_none();
        let params = params.with("configuration", Object::default().with("returnImmediately", Json::of(&is_new)));
        self.take(self.request("SendMessage", params).await?).await?;
        self.poll().await
    }

    pub async fn cancel(&mut self, task: &str) -> Result<State, Failure> {
        let task = self.request("CancelTask", Object::default().with("id", task)).await?;
        Ok(task.at(&["status", "state"]).and_then(|state| state.decode()).unwrap_or(State::Unspecified))
    }

    async fn poll(&mut self) -> Result<(), Failure> {
        let started = Instant::now();
        while let Some(task) = self.task.clone().filter(|_| !self.state.is_settled()) {
            tokio::time::sleep((started.elapsed() / 4).min(MAX_POLL)).await;
            let params = Object::default().with("id", task.as_str()).with("historyLength", Json::of(&0));
            match self.request("GetTask", params).await {
                Ok(task) => self.take(Object::default().with("task", task).into()).await?,
                Err(Failure::Error(error)) => return Err(Failure::Lost(error.to_string())),
                // Asking again is harmless, and the call's time-out ends it.
                Err(_) => tokio::time::sleep(MAX_POLL).await,
            }
        }
        if self.state.is_settled() {
            Ok(())
        } else {
            Err(Failure::Lost("it answered with neither a task nor a message".into()))
        }
    }

    async fn request(&self, method: &str, params: Object) -> Result<Json, Failure> {
        self.peer.result_in(self.peer.post(method, self.call.id, params, &self.call.meta).await?).await
    }

    async fn take(&mut self, event: Json) -> Result<(), Failure> {
        let event = event.as_object().unwrap_or_default();
        let Some((kind, body)) = ["message", "task", "statusUpdate", "artifactUpdate"]
            .into_iter()
            .find_map(|kind| Some((kind, event.get(kind)?.as_object()?)))
        else {
            return Ok(());
        };
        self.call.origin.trail.iter().for_each(|trail| trail.link(&body.object("metadata")));
        let is_first = self.task.is_none();
        self.task = self.task.take().or(body.str(if kind == "task" { "id" } else { "taskId" }).map(String::from));
        match kind {
            "message" if !is_first => self.call.report(&a2a::text_of(&body)).await,
            "message" => (self.state, self.message) = (State::Completed, body),
            "artifactUpdate" => {
                // What the task began with comes first, and may be what is being appended to.
                for artifact in std::mem::take(&mut self.artifacts) {
                    self.emit(&artifact, false).await?;
                }
                self.emit(&body.object("artifact"), body.get("append") == Some(&Json::TRUE)).await?;
            }
            _ => {
                let (status, before) = (body.object("status"), std::mem::take(&mut self.message));
                self.state = status.get("state").and_then(Json::decode).unwrap_or(State::Unspecified);
                self.message = status.object("message");
                if kind == "task" {
                    let is_new =
                        |artifact: &Object| !self.streamed.contains(&*artifact.str("artifactId").unwrap_or_default());
                    self.artifacts =
                        body.list("artifacts").filter_map(|artifact| artifact.as_object()).filter(is_new).collect();
                }
                if !self.state.is_settled() && (is_first || kind != "task" || self.message != before) {
                    self.call.report(&a2a::text_of(&self.message)).await;
                }
            }
        }
        Ok(())
    }

    async fn emit(&mut self, artifact: &Object, appends: bool) -> Result<(), Failure> {
        self.streamed.insert(artifact.str("artifactId").unwrap_or_default().into());
        self.call.emit_parts(&artifact.str("artifactId").unwrap_or_default(), a2a::content_of(artifact), appends).await
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if let Some(task) =
            self.task.take().filter(|_| !self.state.is_settled() && tokio::runtime::Handle::try_current().is_ok())
        {
            let (peer, id, params) = (self.peer.clone(), self.call.id, Object::default().with("id", task.as_str()));
            let cancel = async move { peer.post("CancelTask", id, params, &Object::default()).await };
            self.peer.host.supervisors.spawn(tokio::time::timeout(CANCEL_WAIT, cancel));
        }
    }
}

impl Peer {
    /// A2A's codes mean other things in MCP, so a client is given only the words.
    pub(super) fn refusal(&self, error: RpcError) -> Failure {
        Failure::Error(RpcError::internal(format_args!(
            "The agent answered: {}",
            self.host.masks.text(&error.to_string())
        )))
    }
}
