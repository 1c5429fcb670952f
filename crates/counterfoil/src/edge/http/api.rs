//! The routes under `/v1`: plain JSON, for callers with a token.

use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use counterfoil_core::text::clip;
use http::request::Parts;
use http::{Method as Verb, StatusCode};
use hyper::body::Incoming;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::Edge;
use super::post::read;
use super::response::{self, Refusal, Response};
use crate::approvals::{AnswerError, view};
use crate::gateway::{Call, Caller, Denial, Method};
use crate::mcp::{Dialect, Nobody, RpcError};

pub const PREFIX: &str = "/v1/";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signed {
    signature: String,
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
                self.preflight(caller, &json(body, limits.message_bytes).await?).await?.into()
            }
            (&Verb::GET, ["approvals"]) => {
                Object::default().with("approvals", Json::array(&self.proposals(&caller, None)?)).into()
            }
            (&Verb::GET, ["approvals", id]) => {
                let id = proposal_id(id)?;
                self.proposals(&caller, Some(id))?.pop().ok_or(AnswerError::Unknown(id))?
            }
            (&Verb::POST, ["approvals", id]) => {
                let Signed { signature } = decode(&json(body, limits.token_bytes).await?)?;
                // Whoever brings a signature is not thereby entitled to the arguments.
                let state = view::json(&gateway.answer(proposal_id(id)?, signature).await?);
                ["id", "state", "approved_by"]
                    .into_iter()
                    .filter_map(|key| Some((key, state.get(key)?.clone())))
                    .collect::<Object>()
                    .into()
            }
            _ => return Err(Refusal::new(StatusCode::NOT_FOUND, "there is no such route, or not with this method")),
        };
        Ok(response::json(StatusCode::OK, answer))
    }

    async fn preflight(&self, caller: Caller, params: &Json) -> Result<Object, Refusal> {
        let refusal = |error: RpcError| {
            let status = match error.code() {
                Some(RpcError::REFUSED) => StatusCode::FORBIDDEN,
                Some(RpcError::INVALID_PARAMS) => StatusCode::BAD_REQUEST,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            Refusal::of(status, Json::NULL, error)
        };
        let call = Call::new(Method::CallTool, params.as_object().unwrap_or_default(), Arc::new(Nobody));
        let access = self.gateway.access(caller, Dialect::default(), None).map_err(refusal)?;
        Ok(access.preflight(call).await.map_err(refusal)?.into())
    }

    fn proposals(&self, caller: &Caller, only: Option<Uuid>) -> Result<Vec<Json>, AnswerError> {
        let all = self.gateway.proposals_for(caller)?.into_iter();
        Ok(all.filter(|it| only.is_none_or(|id| id == it.proposal.id)).map(|it| view::json(&it).into()).collect())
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
    let bad = |cause: String| Refusal::new(StatusCode::BAD_REQUEST, clip(&cause, 500));
    body.check_strict(32).map_err(|error| bad(error.to_string()))?;
    serde_json::from_str(body.text()).map_err(|error| bad(error.to_string()))
}

fn proposal_id(text: &str) -> Result<Uuid, Refusal> {
    text.parse().map_err(|_| Refusal::new(StatusCode::NOT_FOUND, "that is not the id of a proposal"))
}
