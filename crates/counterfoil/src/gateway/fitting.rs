//! Holds a tool's result to its plan's budget, and keeps what was cut.

use counterfoil_core::json::{Json, Object};
use counterfoil_core::receipt::Outcome;
use counterfoil_store::Original;
use jiff::Timestamp;

use super::planning::Planned;
use super::record::Record;
use super::stop::Stop;
use super::{Access, Method};
use crate::context::{self, Output};
use crate::mcp::{self, List};
use crate::target::Failure;

impl Access {
    /// The outcome is the tool's own, whatever the cut has made of its result.
    pub(super) async fn fit(
        &self,
        dispatched: Result<Output, Stop>,
        method: Method,
        Planned { judged, max_tokens, .. }: &Planned,
        record: &mut Record<'_>,
    ) -> Result<(Outcome, Object), Stop> {
        let mut output = match (dispatched, max_tokens.filter(|_| method == Method::CallTool)) {
            (Err(Stop::Failed { server, failure: Failure::Error(error) }), Some(budget)) => {
                // Clients show a model errors too, and only a result can carry a notice.
                let text = error.0.to_json();
                let fit = move || context::fit(mcp::error_result(text.text()), None, budget);
                Some(off_the_relay(fit).await?)
                    .filter(|fitted| fitted.original.is_some())
                    .ok_or(Stop::Failed { server, failure: Failure::Error(error) })?
            }
            (dispatched, _) => dispatched?,
        };
        let outcome = if mcp::is_error(&output.result) { Outcome::Error } else { Outcome::Ok };
        if let Some(budget) = max_tokens.filter(|_| method.list() == List::Tools && output.tokens.is_none()) {
            let schema = judged.route.output_schema().cloned();
            let fit = move || match output
                .result
                .get("result")
                .and_then(Json::as_object)
                .filter(|_| method == Method::Task("tasks/get"))
            {
                None => context::fit(output.result, schema.as_ref(), budget),
                Some(of_task) => {
                    let fitted = context::fit(of_task, schema.as_ref(), budget);
                    Output { result: output.result.with("result", fitted.result), ..fitted }
                }
            };
            output = off_the_relay(fit).await?;
        }
        let (limits, run) = (self.gateway.limits(), judged.run.run.id);
        let original = output.original.map(|(blob, budget)| {
            let until = limits.original_age.after(Timestamp::now());
            Original { blob, run, budget, until, room: limits.original_bytes as u64 }
        });
        record.note_fitted(output.tokens, original);
        Ok((outcome, output.result))
    }
}

/// Reading, parsing and counting would hold up every other call.
pub async fn off_the_relay<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Stop> {
    let stopped = |_| Stop::Failed { server: context::PREFIX.into(), failure: Failure::Lost("it stopped".into()) };
    tokio::task::spawn_blocking(work).await.map_err(stopped)
}
