//! The shapes of an HTTP response: nothing, one message, or a stream of them.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use counterfoil_core::json::{Json, Object};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;

use crate::gateway::Denial;
use crate::mcp::headers::{EVENTS, JSON};
use crate::mcp::{Message, RpcError};

/// Proxies and clients give up on a connection that is silent for much longer.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

type Frames = BoxStream<'static, Result<Frame<Bytes>, Infallible>>;
pub type Response = http::Response<Either<Full<Bytes>, StreamBody<Frames>>>;

/// A request that is turned away before it is run.
pub struct Refusal(pub StatusCode, pub Box<Message>);

impl Refusal {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self::of(status, Json::NULL, RpcError::invalid_request(cause))
    }

    pub fn of(status: StatusCode, id: Json, error: RpcError) -> Self {
        Self(status, Message::Response { id, answer: Err(error) }.into())
    }

    pub fn wrong_method() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "use POST; GET and DELETE need a session")
    }

    pub fn into_response(self) -> Response {
        self.challenge(message(self.0, &self.1))
    }

    /// Without JSON-RPC's envelope.
    pub fn into_plain_response(self) -> Response {
        let Message::Response { answer: Err(error), .. } = &*self.1 else { return self.into_response() };
        self.challenge(json(
            self.0,
            Object::default().with("error", Object::default().with("message", error.to_string().as_str())),
        ))
    }

    fn challenge(&self, mut response: Response) -> Response {
        response.headers_mut().extend(match self.0 {
            StatusCode::UNAUTHORIZED => Some((
                WWW_AUTHENTICATE,
                HeaderValue::from_static(r#"Bearer realm="counterfoil", DPoP algs="EdDSA Ed25519""#),
            )),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, HeaderValue::from_static("POST"))),
            _ => None,
        });
        response
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let is_ours = matches!(&denial, Denial::Store(error) if !matches!(error, counterfoil_store::Error::Unmet(_)));
        Self::new(if is_ours { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::UNAUTHORIZED }, denial)
    }
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn message(status: StatusCode, message: &Message) -> Response {
    whole(status, message.to_bytes())
}

pub fn json(status: StatusCode, value: impl Into<Json>) -> Response {
    let mut response = whole(status, value.into().into_bytes());
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn whole(status: StatusCode, json: Bytes) -> Response {
    let mut response = empty(status).map(|_| Either::Left(Full::new(json)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}

/// Takes messages that each end in their line feed.
pub fn events(messages: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let events = stream::unfold(messages.boxed(), async |mut messages| {
        let event = match tokio::time::timeout(KEEP_ALIVE, messages.next()).await {
            Ok(message) => [b"event: message\ndata: ", &*message?, b"\n"].concat().into(),
            Err(_) => Bytes::from_static(b":\n\n"),
        };
        Some((Ok(Frame::data(event)), messages))
    });
    let mut response = Response::new(Either::Right(StreamBody::new(events.boxed())));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(EVENTS));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
