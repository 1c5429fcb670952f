//! What a server sends: replies, notifications, and requests of its own.

use std::sync::Arc;
use std::time::Duration;

use counterfoil_core::json::{Json, Object};
use futures_util::future::abortable;

use super::Failure;
use super::connection::Connection;
use super::open_requests::Addressee;
use crate::mcp::{Answer, Incoming, List, Malformed, Message, Request, RpcError, Shape, meta};

/// How many of a server's requests may wait for answers at once.
const MAX_QUESTIONS: usize = 256;
const QUOTED_REPLY_WAIT: Duration = Duration::from_secs(1);

impl Connection {
    /// `within` is the request on whose stream this came. This waits while the client that it is
    /// for is not reading, which slows the server as a direct connection would.
    pub async fn receive(self: &Arc<Self>, incoming: Incoming, within: Option<u64>) {
        let masks = self.masks();
        let mask =
            |message: Message| if masks.is_empty() { message } else { message.map_body(|body| masks.json(body)) };
        match incoming.map(mask) {
            Ok(Message::Response { id, answer }) => self.take_reply(&id, answer, within).await,
            Ok(Message::Notification { method, params }) => self.take_notification(&method, params, within).await,
            Ok(Message::Request(request)) => self.take_request(request, within),
            Err(malformed) => self.take_malformed(malformed, within),
        }
    }

    async fn take_reply(&self, id: &Json, answer: Answer, within: Option<u64>) {
        match (our_id(id), answer) {
            (Some(id), answer) => {
                let open = self.requests.lock().remove(id);
                let Some(open) = open else { return };
                let _ = open.reply.send(answer.map_err(Failure::Error));
                if let Some(caller) = open.caller.filter(|_| within.is_none()) {
                    caller.client.room().await;
                }
            }
            (None, Err(error)) => match (within, error.code()) {
                (Some(id), _) => self.requests.lock().settle(id, Err(error.into())),
                (None, Some(RpcError::PARSE | RpcError::INVALID_REQUEST)) if *id == Json::NULL => {
                    self.requests.lock().note_garbled(format!("it could not read the request: {error}"));
                }
                (None, _) => {}
            },
            (None, Ok(_)) => {}
        }
    }

    fn take_malformed(self: &Arc<Self>, malformed: Malformed, within: Option<u64>) {
        let reason = format!("its reply cannot be used: {}", malformed.error);
        match (malformed.shape, malformed.id.as_ref().map(our_id), within) {
            (Shape::Request, Some(_), _) => self.send_later(malformed.into_reply()),
            (Shape::QuotedResponse, Some(Some(id)), _) => {
                // It may be another conversation's, so it is not believed; but no other may be coming.
                let connection = self.clone();
                self.spawn(async move {
                    tokio::time::sleep(QUOTED_REPLY_WAIT).await;
                    connection
                        .requests
                        .lock()
                        .settle(id, Err(Failure::Lost("it wrote other text on the line of its reply".into())));
                });
            }
            (_, Some(Some(id)), _) | (Shape::Response, None, Some(id)) => {
                self.requests.lock().settle(id, Err(Failure::Lost(reason)))
            }
            (Shape::Response, None, None) => self.requests.lock().note_garbled(reason),
            // Most often a log line that went to the wrong stream.
            _ => tracing::debug!("{}: ignored a line: {}", self.name(), malformed.error),
        }
    }

    async fn take_notification(&self, method: &str, mut params: Object, mut within: Option<u64>) {
        let stream = params.edit("_meta", |meta| meta.remove(meta::SUBSCRIPTION));
        within = stream.as_ref().and_then(our_id).or(within);
        match method {
            "notifications/progress" => {
                let id = params.get(meta::PROGRESS).and_then(our_id);
                let caller = id.and_then(|id| self.requests.lock().note_progress(id));
                if let Some((token, caller)) = caller.and_then(|it| Some((it.progress_token.clone()?, it))) {
                    caller.client.notify(method, params.with(meta::PROGRESS, token)).await;
                }
            }
            "notifications/cancelled" => {
                let question = params.get("requestId").and_then(|id| self.questions.lock().remove(id));
                question.inspect(|question| question.abort());
                // This is also how a stateless server on a pipe ends a stream.
                let mut requests = self.requests.lock();
                if let Some(id) = params.get("requestId").and_then(our_id).filter(|id| requests.is_stream(*id)) {
                    requests.settle(id, Err(Failure::Lost("it ended the stream".into())));
                }
            }
            "notifications/resources/updated" => self.supervisor.subscribers.notify(method, params).await,
            // It carries a task's result, which may leave only with a receipt.
            "notifications/tasks" => {}
            _ if method.ends_with("/list_changed") => {
                let changed = List::ALL.into_iter().filter(|list| list.notice() == method);
                changed.for_each(|list| self.supervisor.lists.note_change(list));
            }
            _ => {
                let addressee = self.requests.lock().addressee(within);
                let clients = match addressee {
                    Addressee::Caller(_, caller) => vec![caller.client],
                    Addressee::Anyone => self.supervisor.audience.members(),
                    Addressee::Unclear => Vec::new(),
                };
                for client in clients {
                    client.notify(method, params.clone()).await;
                }
            }
        }
    }

    fn take_request(self: &Arc<Self>, request: Request, within: Option<u64>) {
        let mut questions = self.questions.lock();
        if questions.len() >= MAX_QUESTIONS || questions.contains_key(&request.id) {
            return tracing::debug!("{}: ignored a request, as too many are open", self.name());
        }
        let (connection, id, addressee) = (self.clone(), request.id.clone(), self.requests.lock().addressee(within));
        let asked = Asked::new(self, &addressee);
        let (task, handle) = abortable(async move {
            let _asked = asked;
            let answer = connection.answer(&request.method, request.params, addressee).await;
            let answer = answer.map(|answer| connection.within_grants(&request.method, answer));
            let _ = connection.send(Message::Response { id: request.id.clone(), answer }).await;
            connection.questions.lock().remove(&request.id);
        });
        questions.insert(id, handle);
        self.spawn(task);
    }

    async fn answer(&self, method: &str, params: Object, addressee: Addressee) -> Answer {
        if method == "ping" {
            return Ok(Json::EMPTY_OBJECT);
        }
        self.check_question(method)?;
        match addressee {
            Addressee::Caller(id, caller) => {
                // A call that waits for a person is not stuck.
                let keep_alive = async {
                    let pause = (self.limits().call_timeout / 2).min(Duration::from_secs(1));
                    while self.requests.lock().contains(id) {
                        self.requests.lock().note_progress(id);
                        tokio::time::sleep(pause).await;
                    }
                    std::future::pending().await
                };
                tokio::select! { answer = caller.client.ask(method, params) => answer, never = keep_alive => never }
            }
            Addressee::Anyone => match self.supervisor.audience.members().pop() {
                Some(client) => client.ask(method, params).await,
                None => Err(RpcError::internal("there is no client to ask outside a call")),
            },
            Addressee::Unclear => Err(RpcError::internal("it is unclear which agent's call this belongs to")),
        }
    }

    pub fn within_grants(&self, method: &str, answer: Json) -> Json {
        match self.supervisor.server.config.sandbox() {
            Some(sandbox) if method == "roots/list" => super::roots::within(sandbox, answer),
            _ => answer,
        }
    }

    /// Whether the server may put this request to a client.
    pub fn check_question(&self, method: &str) -> Result<(), RpcError> {
        let config = &self.supervisor.server.config;
        match method {
            "sampling/createMessage" if !config.sampling => Err(RpcError::new(
                RpcError::REFUSED,
                format_args!("the server `{}` may not ask the client's model: it needs `sampling = true`", config.name),
            )),
            "roots/list" if config.shared && !self.is_stateless() => Err(RpcError::unknown_method(method)),
            "sampling/createMessage" | "elicitation/create" | "roots/list" => Ok(()),
            "tasks/get" | "tasks/result" | "tasks/cancel" if !self.is_stateless() => Ok(()),
            _ => Err(RpcError::unknown_method(method)),
        }
    }
}

/// Marks a call as waiting for its client's answer.
struct Asked(Arc<Connection>, u64);

impl Asked {
    fn new(connection: &Arc<Connection>, addressee: &Addressee) -> Option<Self> {
        let Addressee::Caller(id, _) = addressee else { return None };
        connection.requests.lock().count_questions(*id, 1);
        Some(Self(connection.clone(), *id))
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.0.requests.lock().count_questions(self.1, -1);
    }
}

/// Some servers return a numeric id as a string.
fn our_id(id: &Json) -> Option<u64> {
    id.text().trim_matches('"').parse().ok()
}
