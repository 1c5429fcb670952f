//! Turns the way that a call ended into the answer that its caller gets.

use counterfoil_core::json::{Json, Object};
use counterfoil_core::receipt::Outcome;
use counterfoil_core::rules::Decision;

use super::pipeline::Stop;
use super::record::Record;
use super::{Method, Reply, Standing};
use crate::mcp::{self, Dialect, RpcError, meta};
use crate::target::Failure;

pub fn shape(ending: Result<Object, Stop>, method: Method, dialect: &Dialect, record: &mut Record) -> Reply {
    let receipt = Json::of(&record.id());
    // The model reads a tool's results, but not always its errors.
    let explain = |error: RpcError| match method {
        Method::CallTool => Ok(mcp::error_result(&error.to_string())),
        _ => Err(error.with_data(Object::default().with(meta::RECEIPT, receipt.clone()))),
    };
    let (standing, outcome, answer) = match ending {
        Ok(result) => {
            let outcome = if result.get("isError") == Some(&Json::TRUE) { Outcome::Error } else { Outcome::Ok };
            (Standing::Sound, outcome, Ok(result))
        }
        Err(Stop::Failed { failure: Failure::Error(error), .. }) => (Standing::Sound, Outcome::Error, Err(error)),
        Err(Stop::Failed { server, failure: Failure::Refused(cause) }) => {
            record.note_decision(Decision::Deny, &format!("its server `{server}` is not as it is pinned"));
            (Standing::Refused, Outcome::NotRun, explain(as_error(&server, Failure::Refused(cause))))
        }
        Err(Stop::Failed { server, failure }) => {
            (Standing::Sound, outcome_of(&failure), explain(as_error(&server, failure)))
        }
        Err(Stop::Unrecorded(error)) => {
            let message = format_args!("the call was not made, as it could not be put on record: {error}");
            (Standing::Sound, Outcome::NotRun, Err(RpcError::internal(message)))
        }
        Err(Stop::Unavailable(error)) => {
            record.note_decision(Decision::Deny, "not judged, as its server is not available");
            (Standing::Sound, Outcome::NotRun, explain(error))
        }
        Err(Stop::Invalid { reason, error }) => {
            record.note_decision(Decision::Deny, &reason);
            (Standing::Invalid, Outcome::NotRun, Err(error))
        }
        Err(Stop::Refused { decision, reason, advice, rules }) => {
            rules.inspect(|rules| record.note_rules(*rules));
            record.note_decision(decision, &reason);
            let why = match decision {
                Decision::Ask => {
                    format!("it needs a person's approval ({reason}), and approvals are not available yet")
                }
                _ => reason,
            };
            let message = format!("Counterfoil refused this call: {why}. {advice}");
            (Standing::Refused, Outcome::NotRun, explain(RpcError::new(RpcError::REFUSED, message.trim_end())))
        }
    };
    let answer = answer.map(|mut result| {
        result.edit("_meta", |meta| meta.set(meta::RECEIPT, receipt));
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

fn outcome_of(failure: &Failure) -> Outcome {
    match failure {
        Failure::NotSent(_) | Failure::Refused(_) => Outcome::NotRun,
        Failure::TimedOut(_) => Outcome::Timeout,
        Failure::Lost(_) => Outcome::Unknown,
        Failure::Status { status, .. } if status.is_server_error() => Outcome::Unknown,
        Failure::Status { .. } | Failure::Error(_) => Outcome::Error,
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
