//! The routes of handoffs. Each is a call of a `handoff__` tool, so the same rules and tokens govern both.

use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use http::StatusCode;
use http::request::Parts;
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;

use super::post::read;
use super::response::{self, Refusal, Response};
use super::{Edge, routes, trace_context};
use crate::gateway::{Call, Caller, Method};
use crate::handoff::{Fault, HandoffError, Operation};
use crate::mcp::{self, Dialect, Nobody};

impl routes::Operation {
    pub(super) fn as_handoff(self) -> Option<Operation> {
        Some(match self {
            Self::SendHandoff => Operation::Send,
            Self::TakeHandoff => Operation::Take,
            Self::ListHandoffs => Operation::List,
            Self::GetHandoff => Operation::Show,
            Self::ReplyToHandoff => Operation::Reply,
            Self::AckHandoff => Operation::Ack,
            Self::NackHandoff => Operation::Nack,
            Self::ExtendHandoff => Operation::Extend,
            Self::RequeueHandoff => Operation::Requeue,
            Self::DropHandoff => Operation::Drop,
            Self::GetBlob => Operation::Fetch,
            _ => return None,
        })
    }
}

impl Edge {
    pub(super) async fn handoff(
        &self,
        caller: Caller,
        operation: Operation,
        id: &str,
        head: &Parts,
        body: Incoming,
    ) -> Result<Response, Refusal> {
        let (body, standing) = (read(body, self.gateway.limits().message_bytes).await?, self.gateway.check(&caller));
        let arguments = if body.is_empty() {
            Some(Object::default())
        } else {
            Json::parse(body).ok().and_then(|it| it.as_object())
        };
        let mut arguments =
            arguments.ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, "the body is not a JSON object"))?;
        let key = head.headers.get("idempotency-key").and_then(|key| key.to_str().ok());
        let dead = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
            .find(|(name, _)| name == "dead");
        dead.into_iter().for_each(|(name, value)| arguments.set(&name, Json::of(&(value != "false"))));
        let meta = trace_context(&head.headers)
            .with_some(mcp::meta::IDEMPOTENCY_KEY, key)
            .merged(&arguments.remove("_meta").and_then(|it| it.as_object()).unwrap_or_default());
        let arguments =
            arguments.with_some("id", Some(&*percent_decode_str(id).decode_utf8_lossy()).filter(|id| !id.is_empty()));
        let params = Object::default().with("name", operation.name()).with("arguments", arguments).with("_meta", meta);

        let access = self.gateway.access(caller.turned_away(standing.clone().err()), Dialect::default(), None)?;
        let answer = access.handoff(Call::new(Method::CallTool, params, Arc::new(Nobody)).via("http", None)).await;
        standing?;
        Ok(response::json(StatusCode::OK, answer?))
    }
}

impl From<HandoffError> for Refusal {
    fn from(error: HandoffError) -> Self {
        let status = match error.fault {
            Fault::Invalid => StatusCode::BAD_REQUEST,
            Fault::Refused | Fault::Waiting => StatusCode::FORBIDDEN,
            Fault::Unknown => StatusCode::NOT_FOUND,
            Fault::Conflict => StatusCode::CONFLICT,
            Fault::Full => StatusCode::TOO_MANY_REQUESTS,
            Fault::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}
