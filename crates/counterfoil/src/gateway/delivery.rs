//! Turns the way that a call ended into the answer that its caller gets.

use counterfoil_core::json::{Json, Object};
use counterfoil_core::receipt::Outcome;
use counterfoil_core::rules::Decision;
use counterfoil_core::terms::Unmet;
use serde_json::json;

use super::record::Record;
use super::stop::Stop;
use super::{Method, Reply, Standing};
use crate::approvals::view;
use crate::mcp::{self, Dialect, RpcError, meta};
use crate::target::Failure;

/// A call that has no result, as its caller and its receipt have it.
pub struct Explained {
    pub error: RpcError,
    standing: Standing,
    outcome: Outcome,
    /// The reason for its receipt, if it was refused.
    denial: Option<String>,
    /// It is ours to word, and the model should read it. A model reads a tool's results, but not always its errors.
    is_for_the_model: bool,
}

pub fn shape(ending: Result<(Outcome, Object), Stop>, method: Method, dialect: &Dialect, record: &mut Record) -> Reply {
    let mut ours = Object::default();
    let (standing, outcome, answer) = match ending {
        Ok((outcome, result)) => (Standing::Sound, outcome, Ok(result)),
        Err(Stop::Waiting { question: Some(question), .. }) => (Standing::Waiting, Outcome::NotRun, Ok(question)),
        Err(stop) => {
            match &stop {
                Stop::Refused { rules: Some(rules), .. } => record.note_rules(*rules),
                Stop::Waiting { pending, .. } => {
                    let proposal = &pending.proposal;
                    ours.set(
                        meta::PENDING,
                        json!({"id": proposal.id, "deadline": proposal.deadline, "proposal": pending.signed}),
                    );
                }
                Stop::Unrecorded(_) => record.note_store_failing(),
                _ => {}
            }
            let Explained { error, standing, outcome, denial, is_for_the_model } = explain(stop);
            denial.inspect(|reason| record.note_decision(Decision::Deny, reason));
            let is_result = is_for_the_model && method == Method::CallTool;
            (
                standing,
                outcome,
                if is_result { Ok(mcp::error_result(&error.to_string())) } else { Err((error, is_for_the_model)) },
            )
        }
    };
    ours.set(meta::RECEIPT, Json::of(&record.final_id()));
    let answer = answer.map_err(|(error, is_ours)| if is_ours { error.with_data(ours.clone()) } else { error });
    let answer = answer.map(|mut result| {
        result.edit("_meta", |meta| ours.iter().for_each(|(key, value)| meta.set(&key, value.clone())));
        if dialect.version.is_stateless() {
            result.set_default("resultType", "complete");
            if method == Method::ReadResource && result.get("contents").is_some() {
                mcp::mark_private(&mut result);
            }
        }
        result.into()
    });
    Reply { answer, standing, outcome, receipt: None }
}

pub fn explain(stop: Stop) -> Explained {
    let not_run =
        |standing, error| Explained { error, standing, outcome: Outcome::NotRun, denial: None, is_for_the_model: true };
    let refusal = |message: String| RpcError::new(RpcError::REFUSED, message.trim_end());
    match stop {
        Stop::Failed { failure: Failure::Error(error), .. } => {
            Explained { outcome: Outcome::Error, is_for_the_model: false, ..not_run(Standing::Sound, error) }
        }
        Stop::Failed { server, failure: failure @ Failure::Refused(_) } => Explained {
            denial: Some(format!("its server `{server}` is not as it is pinned or signed")),
            ..not_run(Standing::Refused, as_error(&server, failure))
        },
        Stop::Failed { server, failure } => {
            Explained { outcome: outcome_of(&failure), ..not_run(Standing::Sound, as_error(&server, failure)) }
        }
        Stop::Unrecorded(error) => {
            let message = format_args!("the call was not made, as it could not be put on record: {error}");
            Explained { is_for_the_model: false, ..not_run(Standing::Sound, RpcError::internal(message)) }
        }
        Stop::Unavailable(error) => Explained {
            denial: Some("not judged, as its server is not available".into()),
            ..not_run(Standing::Sound, error)
        },
        Stop::Invalid { reason, error } => {
            Explained { denial: Some(reason), is_for_the_model: false, ..not_run(Standing::Invalid, error) }
        }
        Stop::Refused { reason, advice, .. } => {
            let error = refusal(format!("Counterfoil refused this call: {reason}. {advice}"));
            Explained { denial: Some(reason), ..not_run(Standing::Refused, error) }
        }
        Stop::Interrupted(unmet) => {
            let error = refusal(format!("Counterfoil cancelled this call, which may have run in part: {unmet}."));
            Explained { outcome: Outcome::Cancelled, ..not_run(Standing::Refused, error) }
        }
        Stop::Repeat(_) => explain(Unmet::Claimed.into()),
        Stop::Overdue => {
            let error = refusal(
                "Counterfoil cancelled this call, which may have run in part: its run allows it no more time.".into(),
            );
            Explained { outcome: Outcome::Timeout, ..not_run(Standing::Refused, error) }
        }
        Stop::Waiting { pending, advice, .. } => {
            let (question, command) = (&pending.proposal.question, view::command(&pending));
            let message = format!(
                "This call has not been made: it needs the approval of {} ({}). A person can give it with: {command}\n\
                 Tell them so, and do not run that yourself. Then make exactly the same call again. {advice}",
                question.who_decides(),
                question.reason,
            );
            not_run(Standing::Waiting, refusal(message))
        }
    }
}

pub fn outcome_of(failure: &Failure) -> Outcome {
    match failure {
        Failure::NotSent(_) | Failure::Unfit(_) | Failure::Refused(_) => Outcome::NotRun,
        Failure::TimedOut(_) => Outcome::Timeout,
        Failure::Lost(_) => Outcome::Unknown,
        Failure::Status { status, .. } if status.is_server_error() => Outcome::Unknown,
        Failure::Status { .. } | Failure::Error(_) | Failure::Declined(_) => Outcome::Error,
    }
}

pub fn as_error(server: &str, failure: Failure) -> RpcError {
    let fate = match (outcome_of(&failure), &failure) {
        (_, Failure::Error(error)) => return error.clone(),
        (_, Failure::Refused(cause)) => {
            return RpcError::new(
                RpcError::REFUSED,
                format_args!("Counterfoil refused this call to the server `{server}`: {cause}."),
            );
        }
        (_, Failure::Unfit(_)) => "The call was not made, as its arguments do not suit `{}`",
        (Outcome::NotRun, _) => "The call was not made, as the server `{}` is not available",
        (Outcome::Error, _) => "The server `{}` turned the call down",
        _ => "The call may or may not have run, as the server `{}` did not answer it",
    };
    RpcError::internal(format_args!("{}: {failure}", fate.replace("{}", server)))
}

/// Gives the contents of a resource the prefix that it was asked for with, if any.
pub fn restore_uris(result: &mut Object, asked: &str, real: &str) {
    let Some(prefix) = asked.strip_suffix(real).filter(|prefix| !prefix.is_empty()) else { return };
    let restore = |part: Json| {
        let part = part.as_object().unwrap_or_default();
        let uri = format!("{prefix}{}", part.str("uri").unwrap_or(real.into()));
        part.with("uri", uri.as_str()).into()
    };
    let contents = result.get("contents").and_then(|all| Some(all.as_array()?.map(restore).collect::<Vec<Json>>()));
    contents.inspect(|contents| result.set("contents", Json::array(contents)));
}
