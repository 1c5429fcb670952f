//! The routes under `/v1`: plain JSON, for callers with a token.

use std::sync::Arc;

use counterfoil_core::content;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::plan::Task;
use counterfoil_core::token::Effort;
use http::StatusCode;
use http::request::Parts;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::post::read;
use super::response::{self, Refusal, Response};
use super::routes::{self, Approvals, Delegated, NewRun, Operation, Runs, Signed};
use super::{Edge, trace_context};
use crate::approvals::{AnswerError, view};
use crate::edge::functions::{Batch, Format};
use crate::gateway::{Access, Call, Caller, Denial, Method, RunWish};
use crate::mcp::{Dialect, Nobody, RpcError};
use crate::runs::{Live, Unusable};

impl Edge {
    pub(super) async fn api(&self, path: &str, head: &Parts, body: Incoming) -> Result<Response, Refusal> {
        let (gateway, caller) = (&self.gateway, self.authenticate(head, None).await?);
        let (operation, parameter) = routes::find(&head.method, path).ok_or_else(no_route)?;
        if let Some(operation) = operation.as_handoff() {
            return self.handoff(caller, operation, parameter, head, body).await;
        }
        if !matches!(operation, Operation::RunCalls) {
            gateway.check(&caller)?;
        }
        let (limit, id) = (gateway.limits().token_bytes, || parse_id(parameter));
        let described = |live: Arc<Live>| gateway.describe_run(&live).map(Json::from);
        let answer: Json = match operation {
            Operation::ListTools => {
                Json::array(&parse_format(parameter)?.tools(&gateway.access(caller, Dialect::default(), None)?).await)
            }
            Operation::RunCalls => self.run_calls(caller, parse_format(parameter)?, head, body).await?,
            Operation::Delegate => match gateway.delegate(&caller, decode(&json(body, limit).await?)?) {
                Err(Denial::Token(error)) => return Err(Refusal::new(StatusCode::FORBIDDEN, error)),
                token => Json::of(&Delegated { token: token? }),
            },
            Operation::Preflight => {
                let (access, call) = self.call_in(caller, body).await?;
                Json::of(&access.preflight(call).await?)
            }
            Operation::Plan => {
                let (access, call) = self.call_in(caller, body).await?;
                access.explain(call).await?.into()
            }
            Operation::ListRuns => Json::of(&Runs {
                runs: gateway.runs_of(&caller)?.into_iter().map(described).collect::<Result<_, _>>()?,
            }),
            Operation::StartRun => described(gateway.start_run(&caller, run_wish(&json(body, limit).await?)?).await?)?,
            Operation::GetRun => described(gateway.run(&caller, id()?)?)?,
            Operation::ResumeRun => described(gateway.resume(&caller, id()?)?)?,
            Operation::CloseRun => described(gateway.close_run(&caller, id()?).await?)?,
            Operation::ListApprovals => Json::of(&Approvals { approvals: self.proposals(&caller, None)? }),
            Operation::GetApproval => self.proposals(&caller, Some(id()?))?.pop().ok_or(AnswerError::Unknown(id()?))?,
            Operation::AnswerApproval => {
                let Signed { signature } = decode(&json(body, limit).await?)?;
                // Whoever brings a signature is not thereby entitled to the arguments.
                let state = view::json(&gateway.answer(id()?, signature).await?);
                let shown = ["id", "state", "approved_by"].into_iter();
                shown.filter_map(|key| Some((key, state.get(key)?.clone()))).collect::<Object>().into()
            }
            _ => return Err(no_route()),
        };
        Ok(response::json(StatusCode::OK, answer))
    }

    async fn run_calls(&self, caller: Caller, format: Format, head: &Parts, body: Incoming) -> Result<Json, Refusal> {
        let (body, standing) = (json(body, self.gateway.limits().message_bytes).await, self.gateway.check(&caller));
        let batch = body
            .and_then(|body| Batch::read(format, &body).map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause)));
        let mut batch = batch.map_err(|refusal| standing.clone().err().map_or(refusal, Refusal::from))?;
        batch.meta = trace_context(&head.headers).merged(&batch.meta);
        let caller = if batch.has_several_calls() { caller.without_proven_call() } else { caller };
        let access = self.gateway.access(caller.turned_away(standing.clone().err()), Dialect::default(), None)?;
        // Hanging up does not cancel, so that a client that tries again finds the results.
        let answers = self.background.spawn(async move { batch.run(&access).await }).await.ok().flatten();
        standing?;
        Ok(Json::of(&answers.ok_or_else(|| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the gateway is stopping"))?))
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

fn run_wish(body: &Json) -> Result<RunWish, Refusal> {
    let NewRun { ceiling, parent, .. } = decode(body)?;
    let task = body.get("task").filter(|task| *task != Json::NULL).map(|task| Task::parse(&task)).transpose();
    let task = task.map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, format_args!("task: {cause}")))?;
    Ok(RunWish { ceiling, task, parent, ..RunWish::default() })
}

fn parse_format(text: &str) -> Result<Format, Refusal> {
    let format = Format::ALL.into_iter().find(|format| format.name() == text);
    format.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "the formats are openai, openai-chat and anthropic"))
}

fn no_route() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such route, or not with this method")
}

fn parse_id(text: &str) -> Result<Uuid, Refusal> {
    text.parse().map_err(|_| Refusal::new(StatusCode::NOT_FOUND, "that is not an id"))
}
