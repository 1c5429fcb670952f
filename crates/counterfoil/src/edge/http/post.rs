//! One POST: a message in, and its answer out, as JSON unless something has to come before it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use counterfoil_core::json::Json;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::ACCEPT;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, sleep, timeout_at};

use super::Edge;
use super::response::{self, KEEP_ALIVE, Refusal, Response};
use super::sessions::Named;
use crate::edge::channel::Presence;
use crate::edge::methods::Exchange;
use crate::edge::session::{Session, Work};
use crate::gateway::{Call, Caller, Denial, Method};
use crate::mcp::headers::{self, EVENTS, JSON};
use crate::mcp::{Answer, Letters, Message, Nobody, Outbox, Oversized, Request, RpcError, Version, meta};

/// How long a client may stall its server, which its agent's other clients may be using too.
const STALL_PATIENCE: Duration = Duration::from_secs(10);
/// The longest pause within a body.
const BODY_PAUSE: Duration = Duration::from_secs(30);
/// How long a body that is past the limit is read and thrown away, so that its sender hears why.
const DISCARD_TIME: Duration = Duration::from_secs(2);

type Found = Result<Option<Arc<Named>>, Refusal>;

impl Edge {
    pub(super) async fn post(
        &self,
        caller: Caller,
        named: Found,
        headers: &HeaderMap,
        body: Incoming,
    ) -> Result<Response, Refusal> {
        // A web page can post other types without asking the browser first.
        if !headers::has_type(headers, JSON) {
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the Content-Type must be application/json"));
        }
        match Message::parse(read(body, self.gateway.limits().message_bytes).await?) {
            Ok(Message::Request(request)) => self.request(caller, named, headers, request).await,
            other => match named?.map_or_else(|| self.passing_session(), |named| named.session.clone()).take(other) {
                Some(error) => Err(Refusal(StatusCode::BAD_REQUEST, error.into())),
                None => Ok(response::empty(StatusCode::ACCEPTED)),
            },
        }
    }

    /// A call by someone whom we know gets its receipt, though their token or proof is no good.
    pub(super) async fn refuse_on_record(&self, caller: Caller, denial: Denial, body: Incoming) {
        let body = read(body, self.gateway.limits().message_bytes).await.unwrap_or_default();
        if let Ok(Message::Request(request)) = Message::parse(body)
            && let Some(method) = Method::parse(&request.method)
        {
            self.gateway
                .refuse(
                    caller,
                    denial,
                    Call::new(method, request.params, Arc::new(Nobody)).via(crate::mcp::PROTOCOL, None),
                )
                .await;
        }
    }

    /// For a message that belongs to no session.
    fn passing_session(&self) -> Arc<Session> {
        Session::new(self.gateway.clone(), Outbox::new().0)
    }

    async fn request(
        &self,
        caller: Caller,
        named: Found,
        headers: &HeaderMap,
        mut request: Request,
    ) -> Result<Response, Refusal> {
        let (id, trace) = (request.id.clone(), super::trace_context(headers));
        if !trace.is_empty() {
            request.params.edit("_meta", |meta| *meta = trace.merged(meta));
        }
        let refuse =
            |error: RpcError| Refusal::of(status_of(&error).unwrap_or(StatusCode::BAD_REQUEST), id.clone(), error);
        let is_stateless = check_version(headers, &request).map_err(refuse)?;
        let is_handshake = !is_stateless && request.method == "initialize";
        let named = match () {
            () if is_stateless => None,
            () if is_handshake => Some(self.sessions.open(&self.gateway, &caller)?),
            () => named?,
        };
        let session = named.as_ref().map_or_else(|| self.passing_session(), |named| named.session.clone());
        let (outbox, letters) = Outbox::with_patience(STALL_PATIENCE);
        let exchange = session.begin(caller, &request, outbox, is_stateless).map_err(|error| {
            named.iter().filter(|_| is_handshake).for_each(|named| self.sessions.end(named));
            refuse(error)
        })?;
        if is_stateless {
            check_mirrors(&exchange, headers, &request).await.map_err(refuse)?;
        }

        let presence = (!is_stateless).then(|| Presence(exchange.channel.clone()));
        let work = session.run(exchange, request);
        let work: Pin<Box<dyn Work>> = if is_stateless {
            Box::pin(work)
        } else {
            // In this era, hanging up does not cancel.
            let work = self.background.spawn(work);
            Box::pin(work.map(move |outcome| (outcome.ok().flatten().flatten(), presence).0))
        };
        let accepts = |accepted: &str| accepted.contains(EVENTS) || accepted.contains("*/*");
        let takes_events = headers.get_all(ACCEPT).iter().any(|accepted| accepted.to_str().is_ok_and(accepts));
        let mut response = deliver(id, work, takes_events.then_some(letters), is_stateless).await;
        if let Some(id) = named.filter(|_| is_handshake).and_then(|named| named.id.parse().ok()) {
            response.headers_mut().insert(headers::SESSION, id);
        }
        Ok(response)
    }
}

async fn deliver(id: Json, mut work: Pin<Box<dyn Work>>, letters: Option<Letters>, is_stateless: bool) -> Response {
    let alone = |id, answer: Option<Answer>| {
        // A cancelled request has no answer, but its POST must end.
        let Some(answer) = answer else { return response::events(stream::empty()) };
        let status = answer.as_ref().err().filter(|_| is_stateless).and_then(status_of);
        response::message(status.unwrap_or(StatusCode::OK), &Message::Response { id, answer })
    };
    let Some(mut letters) = letters else { return alone(id, work.await) };
    let first = tokio::select! {
        biased;
        answer = &mut work => match letters.is_empty() {
            true => return alone(id, answer),
            false => {
                work = Box::pin(async { answer });
                None
            }
        },
        Some(letter) = letters.next() => Some(letter),
        () = sleep(KEEP_ALIVE) => None,
    };
    let rest = stream::unfold(Some((id, work, letters)), async |state| {
        let (id, mut work, mut letters) = state?;
        tokio::select! {
            biased;
            Some(letter) = letters.next() => Some((letter, Some((id, work, letters)))),
            answer = &mut work => match letters.is_empty() {
                true => Some((Message::Response { id, answer: answer? }.to_bytes(), None)),
                false => Some((letters.next().await?, Some((id, Box::pin(async { answer }) as _, letters)))),
            },
        }
    });
    response::events(stream::iter(first).chain(rest))
}

/// The errors that the stateless era also shows in the status.
fn status_of(error: &RpcError) -> Option<StatusCode> {
    match error.code()? {
        RpcError::UNKNOWN_METHOD => Some(StatusCode::NOT_FOUND),
        RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY | RpcError::UNSUPPORTED_VERSION => {
            Some(StatusCode::BAD_REQUEST)
        }
        _ => None,
    }
}

/// Says whether the request is of the stateless era.
fn check_version(headers: &HeaderMap, request: &Request) -> Result<bool, RpcError> {
    let in_header = headers.get(headers::VERSION).map(|version| version.to_str().unwrap_or_default());
    let in_body = request.params.object("_meta").remove(meta::VERSION);
    match in_body.as_ref().and_then(Json::as_str) {
        Some(in_body) if in_header != Some(&in_body) => Err(headers::mismatch(&headers::VERSION)),
        // A handshake settles its version in its body.
        None if request.method == "initialize" => Ok(false),
        _ => Ok(in_header.map(Version::parse).transpose()?.is_some_and(Version::is_stateless)),
    }
}

async fn check_mirrors(exchange: &Exchange, headers: &HeaderMap, request: &Request) -> Result<(), RpcError> {
    headers::check(headers, &headers::METHOD, Some(&Json::of(&request.method)))?;
    let Some(name) = headers::name_in(&request.method, &request.params) else { return Ok(()) };
    headers::check(headers, &headers::NAME, Some(name))?;
    let Some(tool) = name.as_str().filter(|_| request.method == "tools/call") else { return Ok(()) };
    let mirrors = exchange.access.mirrors(&tool).await;
    mirrors
        .iter()
        .try_for_each(|mirror| headers::check(headers, &mirror.header, mirror.value(&request.params).as_ref()))
}

pub(super) async fn read(mut body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut oversized = (announced > limit).then(|| (Oversized::default(), Instant::now() + DISCARD_TIME));
    let mut whole = BytesMut::new();
    while !body.is_end_stream() {
        let deadline = oversized.as_ref().map_or_else(|| Instant::now() + BODY_PAUSE, |(_, deadline)| *deadline);
        let chunk = match timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(None) => break,
            _ if oversized.is_some() => break,
            _ => return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive whole")),
        };
        if oversized.is_some() || whole.len() + chunk.len() > limit {
            let (ends, _) = oversized.get_or_insert_with(|| (Oversized::default(), Instant::now() + DISCARD_TIME));
            ends.push(&std::mem::take(&mut whole));
            ends.push(&chunk);
        } else if whole.is_empty() && body.is_end_stream() {
            return Ok(chunk);
        } else {
            whole.reserve(announced.saturating_sub(whole.len()));
            whole.extend_from_slice(&chunk);
        }
    }
    match oversized {
        Some((ends, _)) => Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, ends.finish(limit).into_reply().into())),
        None => Ok(whole.freeze()),
    }
}
