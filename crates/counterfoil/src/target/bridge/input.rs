//! An older client with a stateless server: `input_required` becomes requests to the client, and a retry.

use std::time::Duration;

use counterfoil_core::json::{Json, Object};
use futures_util::future::try_join_all;

use super::Relay;
use crate::mcp::RpcError;
use crate::state::new_secret;
use crate::target::Failure;

const MAX_ROUNDS: u32 = 100;
/// A server that asks for nothing is saying "not yet".
const EMPTY_ROUND_PAUSE: Duration = Duration::from_millis(50);

impl Relay<'_> {
    pub(super) async fn answering_input(self, mut params: Object) -> Result<Object, Failure> {
        params.remove("task");
        match self.answering_rounds(params.clone()).await {
            Err(failure) if super::tasks::demands_tasks(&failure) => self.offering_tasks(params).await,
            outcome => self.polling_task(outcome?).await,
        }
    }

    pub(super) async fn answering_rounds(self, mut params: Object) -> Result<Object, Failure> {
        let mut result = self.send(params.clone()).await?;
        for round in 0..MAX_ROUNDS {
            if result.str("resultType").as_deref() != Some("input_required") {
                return Ok(result);
            }
            params.remove("inputResponses");
            params.remove("requestState");
            match self.gather_input(&result.object("inputRequests")).await? {
                responses if responses.is_empty() => tokio::time::sleep(EMPTY_ROUND_PAUSE * round).await,
                responses => params.set("inputResponses", responses),
            }
            result.get("requestState").inspect(|state| params.set("requestState", Json::clone(state)));
            result = self.follow_up(self.method, params.clone()).await?;
        }
        Err(RpcError::internal(format_args!("the server still asked for input after {MAX_ROUNDS} rounds")).into())
    }

    /// Puts each request to the client, and returns the answers under the same keys.
    pub(super) async fn gather_input(self, requests: &Object) -> Result<Object, RpcError> {
        self.check_input_requests(&Object::default().with("inputRequests", requests.clone()))?;
        let answers = requests.iter().map(|(key, request)| async move {
            let request = request.as_object().unwrap_or_default();
            let mut params = request.object("params");
            if params.str("mode").as_deref() == Some("url") {
                params.set_default("elicitationId", new_secret().as_str());
            }
            let method = request.str("method").unwrap_or_default();
            Ok((key, self.connection.within_grants(&method, self.origin.client.ask(&method, params).await?)))
        });
        try_join_all(answers.collect::<Vec<_>>()).await.map(Object::from_iter)
    }
}
