//! A remote A2A agent, as a target with one tool. Every request goes to the configured URL, whatever its card says.

mod card;
mod exchange;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use counterfoil_core::content;
use counterfoil_core::digest::Digest;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::keys::SigningKey;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use reqwest::Response;
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::Url;

use self::exchange::Exchange;
use super::{Endpoint, body};
use crate::a2a::{self, State};
use crate::mcp::headers::JSON;
use crate::mcp::{self, Message, Request, meta};
use crate::state::new_secret;
use crate::target::{Failure, Host, Invocation, Server, Target};

const MAX_CARD: usize = 4 << 20;

pub struct Agent {
    peer: Arc<Peer>,
    card: Option<Url>,
    streams: AtomicBool,
    key: SigningKey,
}

struct Peer {
    endpoint: Arc<Endpoint>,
    host: Arc<Host>,
    /// What its card says that every request must name.
    tenant: Mutex<Option<Json>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    message: Option<String>,
    #[serde(rename = "data")]
    _relayed_raw: Option<IgnoredAny>,
    conversation: Option<String>,
    task_id: Option<String>,
    cancel: Option<bool>,
}

impl Agent {
    pub fn new(endpoint: Arc<Endpoint>, card: Option<Url>, server: &Server) -> Result<Self, Failure> {
        if card.as_ref().is_some_and(|card| card.origin() != endpoint.url.origin()) {
            return Err(Failure::NotSent("its `card` is on another host, to which its credentials may not go".into()));
        }
        let key = server.host.state.handle_key().map_err(|error| Failure::NotSent(error.to_string()))?;
        Ok(Self {
            peer: Peer { endpoint, host: server.host.clone(), tenant: Mutex::default() }.into(),
            card,
            streams: false.into(),
            key,
        })
    }

    /// Beneath the agent's URL, or else at the root of its host.
    async fn fetch_card(&self) -> Result<Object, Failure> {
        let Peer { endpoint, host, .. } = &*self.peer;
        let get = async |url: &Url| endpoint.send(Method::GET, url, request_headers(JSON), Bytes::new()).await;
        let at = |path: &str| {
            let mut url = endpoint.url.clone();
            url.set_path(&format!("{}/{}", path.trim_end_matches('/'), a2a::CARD));
            url
        };
        let mut response = get(&self.card.clone().unwrap_or_else(|| at(endpoint.url.path()))).await?;
        if self.card.is_none() && [StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED].contains(&response.status()) {
            response = get(&at("")).await?;
        }
        if !response.status().is_success() {
            return Err(Failure::NotSent(format!("its card cannot be had: {}", body::refusal(response, host).await)));
        }
        let card = Json::parse(body::read(response, MAX_CARD).await?).ok().filter(|card| card.check_strict(64).is_ok());
        let card = card.and_then(|card| card.as_object()).filter(|card| card.get("supportedInterfaces").is_some());
        card.ok_or_else(|| Failure::NotSent("its card is not one of A2A 1.0".into()))
    }

    async fn converse(&self, call: &Invocation<'_>) -> Result<Json, Failure> {
        let mut exchange = Exchange::new(&self.peer, call);
        match self.read(call).map_err(Failure::Unfit)? {
            Wish::Cancel(task) => {
                return exchange
                    .cancel(&task)
                    .await
                    .map(|state| mcp::text_result(&format!("The task is {}.", in_words(state))).into());
            }
            Wish::Send(params) if self.streams.load(Ordering::Relaxed) => exchange.stream(params).await?,
            Wish::Send(params) => exchange.send(params).await?,
        }
        let mut content: Vec<_> =
            exchange.artifacts.iter().chain([&exchange.message]).flat_map(a2a::content_of).collect();
        let result = match (exchange.state, &exchange.task) {
            (State::Completed, _) => Object::default(),
            (State::InputRequired | State::AuthRequired, Some(task)) => {
                let input = Object::default().with("task_id", self.handle(call, task).as_str()).to_json();
                content.push(mcp::text_part(&format!(
                    "The agent waits for your answer. Call this tool again with it, and {input}."
                )));
                Object::default().with("_meta", Object::default().with(meta::INPUT, input))
            }
            (state, _) => {
                content.push(mcp::text_part(&format!("The agent's task ended as {}.", in_words(state))));
                Object::default().with("isError", Json::TRUE)
            }
        };
        Ok(result.with("content", Json::array(&content)).into())
    }

    fn read(&self, call: &Invocation) -> Result<Wish, String> {
        let Arguments { message, conversation, task_id, cancel, .. } =
            content::decode(call.arguments.text().as_bytes())?;
        // Models fill optional strings with nothing.
        let [message, conversation, handle] =
            [message, conversation, task_id].map(|text| text.filter(|it| !it.is_empty()));
        let unseal = |handle: String| {
            let task = handle.rsplit_once('.').map(|(task, _)| task.to_owned());
            task.filter(|task| self.handle(call, task) == handle).ok_or("that `task_id` was not given to this caller")
        };
        let (task, data) =
            (handle.map(unseal).transpose()?, call.arguments.get("data").filter(|data| *data != Json::NULL));
        if cancel == Some(true) {
            return Ok(Wish::Cancel(task.ok_or("`cancel` needs a `task_id`")?));
        }
        let parts: Vec<_> =
            message.as_deref().map(a2a::text_part).into_iter().chain(data.map(a2a::data_part)).collect();
        if parts.is_empty() {
            return Err("it needs a `message`, or `data`".into());
        }
        let context = conversation
            .filter(|_| task.is_none())
            .map(|name| Json::of(&self.seal(call, "conversation", &name).as_id()));
        let id = call.origin.trail.as_ref().map_or_else(new_secret, |trail| trail.receipt.to_string());
        let message = Object::default()
            .with("messageId", id.as_str())
            .with("role", "ROLE_USER")
            .with("parts", Json::array(&parts));
        let ours =
            [meta::RECEIPT, meta::TOKEN_REF].into_iter().filter_map(|key| Some((key, call.meta.get(key)?.clone())));
        let message = message.with_some("taskId", task.as_deref()).with_some("contextId", context);
        Ok(Wish::Send(Object::default().with("message", message).with("metadata", ours.collect::<Object>())))
    }

    fn handle(&self, call: &Invocation, task: &str) -> String {
        format!("{task}.{:.20}", self.seal(call, "task", task).to_string())
    }

    /// To the agent, all of our callers are one client. This keeps each out of the others' tasks and conversations.
    fn seal(&self, call: &Invocation, kind: &str, name: &str) -> Digest {
        let subject = Digest::of_value(
            kind,
            &(call.connection.name(), &call.origin.agent, call.origin.trail.as_ref().map(|it| it.token), name),
        );
        Digest::of(&[self.key.sign(&subject.0).as_ref()])
    }
}

enum Wish {
    Send(Object),
    Cancel(String),
}

impl Target for Agent {
    fn protocol(&self) -> &str {
        a2a::PROTOCOL
    }

    fn tools(&self) -> BoxFuture<'_, Result<Vec<Json>, Failure>> {
        Box::pin(async {
            let card = self.fetch_card().await?;
            self.streams.store(card.object("capabilities").get("streaming") == Some(&Json::TRUE), Ordering::Relaxed);
            let is_ours = |interface: &Json| interface.get("protocolBinding") == Some("JSONRPC".into());
            *self.peer.tenant.lock() = card.list("supportedInterfaces").find(is_ours).and_then(|it| it.get("tenant"));
            Ok(vec![card::as_tool(&card)])
        })
    }

    fn call<'a>(&'a self, call: &'a Invocation<'a>) -> BoxFuture<'a, Result<Json, Failure>> {
        Box::pin(self.converse(call))
    }
}

impl Peer {
    async fn post(&self, method: &str, id: u64, params: Object, meta: &Object) -> Result<Response, Failure> {
        let mut headers = request_headers("application/json, text/event-stream");
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        for name in ["traceparent", "tracestate"] {
            meta.str(name).and_then(|value| value.parse().ok()).map(|value| headers.insert(name, value));
        }
        let params = params.with_some("tenant", self.tenant.lock().clone());
        let request = Message::Request(Request { id: Json::of(&id), method: method.into(), params });
        match self.endpoint.send(Method::POST, &self.endpoint.url, headers, request.to_bytes()).await? {
            response if response.status().is_success() => Ok(response),
            response => Err(body::refusal(response, &self.host).await),
        }
    }

    async fn result_in(&self, response: Response) -> Result<Json, Failure> {
        match Message::parse(body::read(response, self.host.limits().message_bytes).await?) {
            Ok(Message::Response { answer, .. }) => answer.map_err(|error| self.refusal(error)),
            _ => Err(Failure::Lost("its reply is no JSON-RPC response".into())),
        }
    }
}

fn in_words(state: State) -> String {
    format!("{state:?}").to_lowercase()
}

fn request_headers(accept: &'static str) -> HeaderMap {
    [(ACCEPT, accept), (a2a::VERSION_HEADER, a2a::VERSION)]
        .map(|(name, value)| (name, HeaderValue::from_static(value)))
        .into_iter()
        .collect()
}
