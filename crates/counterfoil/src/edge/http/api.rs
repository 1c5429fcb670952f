//! The routes under `/v1`: plain JSON, for callers with a token.

use std::sync::Arc;

use counterfoil_core::content;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::plan::Task;
use counterfoil_core::run::Allowance;
use counterfoil_core::token::Effort;
use http::request::Parts;
use http::{Method as Verb, StatusCode};
use hyper::body::Incoming;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use uuid::Uuid;

use super::Edge;
use super::post::read;
use super::response::{self, Refusal, Response};
use crate::approvals::{AnswerError, view};
use crate::gateway::{Access, Call, Caller, Denial, Method, RunWish};
use crate::mcp::{Dialect, Nobody, RpcError};
use crate::runs::Unusable;

pub const PREFIX: &str = "/v1/";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signed {
    signature: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewRun {
    #[serde(default)]
    ceiling: Allowance,
    parent: Option<Uuid>,
    #[serde(rename = "task")]
    _read_apart: Option<IgnoredAny>,
}

impl Edge {
    pub(super) async fn api(&self, route: &str, head: &Parts, body: Incoming) -> Result<Response, Refusal> {
        let (gateway, caller) = (&self.gateway, self.authenticate(head, None).await?);
        gateway.check(&caller)?;
        let (limits, route): (_, Vec<_>) = (gateway.limits(), route.trim_end_matches('/').split('/').collect());
        let answer: Json = match (&head.method, &route[..]) {
            (&Verb::POST, ["tokens"]) => {
                let token =
                    gateway.delegate(&caller, decode(&json(body, limits.token_bytes).await?)?).map_err(|denial| {
                        match denial {
                            Denial::Token(error) => Refusal::new(StatusCode::FORBIDDEN, error),
                            other => other.into(),
                        }
                    })?;
                Object::default().with("token", token.as_str()).into()
            }
            (&Verb::POST, ["preflight"]) => {
                let (access, call) = self.call_in(caller, body).await?;
                Object::from(access.preflight(call).await?).into()
            }
            (&Verb::POST, ["plan"]) => {
                let (access, call) = self.call_in(caller, body).await?;
                access.explain(call).await?.into()
            }
            (verb, ["runs", rest @ ..]) => self.runs(&caller, verb, rest, body).await?,
            (&Verb::GET, ["approvals"]) => {
                Object::default().with("approvals", Json::array(&self.proposals(&caller, None)?)).into()
            }
            (&Verb::GET, ["approvals", id]) => {
                let id = parse_id(id)?;
                self.proposals(&caller, Some(id))?.pop().ok_or(AnswerError::Unknown(id))?
            }
            (&Verb::POST, ["approvals", id]) => {
                let Signed { signature } = decode(&json(body, limits.token_bytes).await?)?;
                // Whoever brings a signature is not thereby entitled to the arguments.
                let state = view::json(&gateway.answer(parse_id(id)?, signature).await?);
                ["id", "state", "approved_by"]
                    .into_iter()
                    .filter_map(|key| Some((key, state.get(key)?.clone())))
                    .collect::<Object>()
                    .into()
            }
            _ => return Err(no_route()),
        };
        Ok(response::json(StatusCode::OK, answer))
    }

    async fn runs(&self, caller: &Caller, verb: &Verb, route: &[&str], body: Incoming) -> Result<Json, Refusal> {
        let gateway = &self.gateway;
        let live = match (verb, route) {
            (&Verb::GET, []) => {
                let all = gateway.runs_of(caller)?.into_iter().map(|live| Ok(gateway.describe_run(&live)?.into()));
                return Ok(Object::default()
                    .with("runs", Json::array(&all.collect::<Result<Vec<_>, Unusable>>()?))
                    .into());
            }
            (&Verb::POST, []) => {
                let body = json(body, gateway.limits().token_bytes).await?;
                let NewRun { ceiling, parent, .. } = decode(&body)?;
                let task = body.get("task").map(|task| Task::parse(&task)).transpose();
                let task =
                    task.map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, format_args!("task: {cause}")))?;
                gateway.start_run(caller, RunWish { ceiling, task, parent, ..RunWish::default() }).await?
            }
            (&Verb::GET, [id]) => gateway.run(caller, parse_id(id)?)?,
            (&Verb::POST, [id, "resume"]) => gateway.resume(caller, parse_id(id)?)?,
            (&Verb::POST, [id, "close"]) => gateway.close_run(caller, parse_id(id)?).await?,
            _ => return Err(no_route()),
        };
        Ok(gateway.describe_run(&live)?.into())
    }

    /// The caller's access, and the call that a body with the params of a `tools/call` stands for.
    async fn call_in(&self, caller: Caller, body: Incoming) -> Result<(Access, Call), Refusal> {
        let params = json(body, self.gateway.limits().message_bytes).await?.as_object().unwrap_or_default();
        Ok((
            self.gateway.access(caller, Dialect::default(), None)?,
            Call::new(Method::CallTool, params, Arc::new(Nobody)),
        ))
    }

    fn proposals(&self, caller: &Caller, only: Option<Uuid>) -> Result<Vec<Json>, AnswerError> {
        let all = self.gateway.proposals_for(caller)?.into_iter();
        Ok(all.filter(|it| only.is_none_or(|id| id == it.proposal.id)).map(|it| view::json(&it).into()).collect())
    }
}

impl From<RpcError> for Refusal {
    fn from(error: RpcError) -> Self {
        let status = match error.code() {
            Some(RpcError::REFUSED) => StatusCode::FORBIDDEN,
            Some(RpcError::INVALID_PARAMS) => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::of(status, Json::NULL, error)
    }
}

impl From<Unusable> for Refusal {
    fn from(error: Unusable) -> Self {
        let status = match &error {
            Unusable::Unknown(_) => StatusCode::NOT_FOUND,
            Unusable::Closed(_) | Unusable::Expired(_) | Unusable::Drifted { .. } => StatusCode::CONFLICT,
            Unusable::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        };
        Self::new(status, error)
    }
}

impl From<AnswerError> for Refusal {
    fn from(error: AnswerError) -> Self {
        let status = match &error {
            AnswerError::Unknown(_) => StatusCode::NOT_FOUND,
            AnswerError::Rejected(_) | AnswerError::Store(counterfoil_store::Error::Unmet(_)) => StatusCode::CONFLICT,
            AnswerError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        };
        Self::new(status, error)
    }
}

async fn json(body: Incoming, limit: usize) -> Result<Json, Refusal> {
    Json::parse(read(body, limit).await?)
        .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, format_args!("the body is {error}")))
}

fn decode<T: DeserializeOwned>(body: &Json) -> Result<T, Refusal> {
    let bad = |cause: String| Refusal::new(StatusCode::BAD_REQUEST, cause);
    body.check_strict(32).map_err(|error| bad(error.to_string()))?;
    Effort::default().add(&body.decode().unwrap_or_default()).map_err(|error| bad(error.to_string()))?;
    content::decode(body.text().as_bytes()).map_err(bad)
}

fn no_route() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such route, or not with this method")
}

fn parse_id(text: &str) -> Result<Uuid, Refusal> {
    text.parse().map_err(|_| Refusal::new(StatusCode::NOT_FOUND, "that is not an id"))
}
