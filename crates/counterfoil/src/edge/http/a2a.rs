//! A2A's JSON-RPC binding, and the card beneath it.

use futures_util::StreamExt;
use http::header::{CACHE_CONTROL, ETAG, HOST, LAST_MODIFIED};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use hyper::body::Incoming;

use super::post::read;
use super::response::{self, Refusal, Response};
use super::{Edge, trace_context};
use crate::a2a;
use crate::edge::a2a::{self as agent, card};
use crate::gateway::{Access, Denial};
use crate::mcp::headers::{self, JSON};
use crate::mcp::{List, Message, Request, RpcError};

pub const PREFIX: &str = "/a2a/";
const TOOLS: &str = "tools";

impl Edge {
    pub(super) async fn a2a(&self, path: &str, head: &Parts, body: Incoming) -> Result<Response, Refusal> {
        let (gateway, caller) = (&self.gateway, self.authenticate(head, None).await?);
        let rest = path.strip_prefix(PREFIX).unwrap_or_default();
        let (segment, beneath) = rest.split_once('/').unwrap_or((rest, ""));
        let name = percent_encoding::percent_decode_str(segment).decode_utf8_lossy();
        let inbox = Some(&*name).filter(|name| *name != TOOLS);
        if let Err(denial) = gateway.check(&caller) {
            if let Some(call) =
                self.request_in(head, body).await.ok().and_then(|request| agent::call_in(&request.params, inbox))
            {
                gateway.refuse(caller, denial.clone(), call).await;
            }
            return Err(denial.into());
        }
        let access = gateway.access(caller, agent::dialect(), None)?;
        let exists = inbox.is_none_or(|name| !name.is_empty() && gateway.has_inboxes());
        match (&head.method, beneath) {
            (&Method::GET, a2a::CARD) if exists => self.card(&access, head, segment, inbox).await,
            (&Method::POST, "") if exists => {
                self.exchange(access, inbox, head, self.request_in(head, body).await?).await
            }
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                format_args!(
                    "POST to {PREFIX}{TOOLS}, or with [handoff] to {PREFIX}AGENT; the card is {} beneath it",
                    a2a::CARD
                ),
            )),
        }
    }

    async fn card(
        &self,
        access: &Access,
        head: &Parts,
        segment: &str,
        inbox: Option<&str>,
    ) -> Result<Response, Refusal> {
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let scheme = header("x-forwarded-proto").filter(|scheme| *scheme == "https").unwrap_or("http");
        let url = format!("{scheme}://{}{PREFIX}{segment}", header(HOST.as_str()).unwrap_or_default());
        let about = match inbox {
            Some(name) => card::of_inbox(name),
            None => card::of_tools(&access.list(List::Tools).await),
        };
        let card = card::signed(&self.gateway, &url, about).map_err(Denial::from)?;
        let tag = format!("\"{}\"", counterfoil_core::digest::Digest::of(&[card.text().as_bytes()])).parse();
        let mut response = response::json(StatusCode::OK, card);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, max-age=60"));
        let now = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&jiff::Timestamp::now());
        let about = [(ETAG, tag.ok()), (LAST_MODIFIED, now.ok().and_then(|now| now.parse().ok()))];
        response.headers_mut().extend(about.into_iter().filter_map(|(name, value)| Some((name, value?))));
        Ok(response)
    }

    async fn request_in(&self, head: &Parts, body: Incoming) -> Result<Request, Refusal> {
        if !headers::has_type(&head.headers, JSON) && !headers::has_type(&head.headers, "application/a2a+json") {
            let error = a2a::Error::ContentTypeNotSupported.saying("The Content-Type must be application/json");
            return Err(Refusal::of(StatusCode::UNSUPPORTED_MEDIA_TYPE, counterfoil_core::json::Json::NULL, error));
        }
        match Message::parse(read(body, self.gateway.limits().message_bytes).await?) {
            Ok(Message::Request(request)) => Ok(request),
            Ok(_) => Err(Refusal::new(StatusCode::OK, "a request needs a `method` and an `id`")),
            Err(malformed) => Err(Refusal(StatusCode::OK, malformed.into_reply().into())),
        }
    }

    async fn exchange(
        &self,
        access: Access,
        inbox: Option<&str>,
        head: &Parts,
        Request { id, method, params }: Request,
    ) -> Result<Response, Refusal> {
        let refusal = |error| Refusal::of(StatusCode::OK, id.clone(), error);
        check_version(head).map_err(refusal)?;
        let (lapse, meta) = (access.clone(), trace_context(&head.headers));
        Ok(match self.agent.answer(access, inbox, &method, &params, meta, &self.background).await.map_err(refusal)? {
            agent::Response::One(result) => {
                response::message(StatusCode::OK, &Message::Response { id, answer: Ok(result) })
            }
            agent::Response::Stream(events) => {
                let messages =
                    events.map(move |event| Message::Response { id: id.clone(), answer: Ok(event) }.to_bytes());
                response::events(messages.take_until(lapse.lapse()))
            }
        })
    }
}

fn check_version(head: &Parts) -> Result<(), RpcError> {
    let in_query = || head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix("A2A-Version="));
    let version = head.headers.get(a2a::VERSION_HEADER).and_then(|value| value.to_str().ok()).or_else(in_query);
    match version.and_then(|version| version.strip_prefix(a2a::VERSION)) {
        Some(patch) if patch.is_empty() || patch.starts_with('.') => Ok(()),
        _ => Err(a2a::Error::VersionNotSupported.saying("Only A2A 1.0 is spoken; send the header `A2A-Version: 1.0`")),
    }
}
