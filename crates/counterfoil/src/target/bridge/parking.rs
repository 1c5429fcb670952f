//! A stateless client with an older server: the server's request to the client becomes
//! `input_required`, and the call stays open, parked behind a secret, until the client retries.

use std::collections::HashMap;
use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Relay;
use crate::mcp::{Answer, Client, Dialect, RpcError, meta};
use crate::state::new_secret;
use crate::target::{Failure, Origin};

#[derive(Default)]
pub struct Parked(Mutex<HashMap<String, (Call, AbortOnDropHandle<()>)>>);

struct Call {
    identity: Identity,
    reply: BoxFuture<'static, Result<Object, Failure>>,
    stand_in: Arc<StandIn>,
    questions: mpsc::UnboundedReceiver<Question>,
    unanswered: Vec<(String, Question)>,
}

/// What a retry must repeat, since its receipt will say that this is what ran.
#[derive(PartialEq)]
struct Identity {
    agent: Arc<str>,
    method: &'static str,
    params: [Option<Json>; 3],
}

struct Question {
    request: Json,
    answer: oneshot::Sender<Answer>,
}

/// The server's client, whichever of the real client's requests is open at the moment.
struct StandIn {
    leg: Mutex<Option<Leg>>,
    dialect: Dialect,
    questions: mpsc::UnboundedSender<Question>,
}

#[derive(Clone)]
struct Leg {
    client: Arc<dyn Client>,
    progress_token: Option<Json>,
}

impl Relay<'_> {
    pub(super) async fn parking(self, mut params: Object) -> Result<Object, Failure> {
        let (state, responses) = (params.remove("requestState"), params.remove("inputResponses"));
        let progress_token = params.object("_meta").remove(meta::PROGRESS);
        let identity = Identity {
            agent: self.origin.agent.clone(),
            method: self.method,
            params: ["name", "uri", "arguments"].map(|key| params.get(key).cloned()),
        };
        let mut call = match state {
            None => self.begin(identity, params),
            Some(state) => self.resume(&identity, &state)?,
        };
        *call.stand_in.leg.lock() = Some(Leg { client: self.origin.client.clone(), progress_token });
        call.answer(&responses.and_then(|responses| responses.as_object()).unwrap_or_default());
        if call.unanswered.is_empty() {
            tokio::select! {
                biased;
                outcome = &mut call.reply => return outcome,
                Some(question) = call.questions.recv() => call.unanswered.push((new_secret(), question)),
            }
        }
        Ok(self.park(call))
    }

    fn begin(self, identity: Identity, params: Object) -> Call {
        let (sender, questions) = mpsc::unbounded_channel();
        let stand_in = Arc::new(StandIn { leg: None.into(), dialect: self.origin.dialect.clone(), questions: sender });
        let origin = Origin { client: stand_in.clone(), ..self.origin.clone() };
        let (connection, method) = (self.connection.clone(), self.method);
        let reply = Box::pin(async move {
            Relay { connection: &connection, method, mirrors: &[], origin: &origin }.awaiting_task(params).await
        });
        Call { identity, reply, stand_in, questions, unanswered: Vec::new() }
    }

    fn resume(self, identity: &Identity, state: &Json) -> Result<Call, RpcError> {
        let (mut parked, state) = (self.connection.parked.0.lock(), state.as_str().unwrap_or_default());
        let is_ours = parked.get(&*state).is_some_and(|(call, _)| call.identity == *identity);
        let call = is_ours.then(|| parked.remove(&*state)).flatten().map(|(call, _)| call);
        call.ok_or_else(|| RpcError::invalid_params("that requestState is unknown, used, expired or another call's"))
    }

    fn park(self, mut call: Call) -> Object {
        *call.stand_in.leg.lock() = None;
        call.unanswered.extend(std::iter::from_fn(|| call.questions.try_recv().ok()).map(|it| (new_secret(), it)));
        let requests: Object = call.unanswered.iter().map(|(key, it)| (key, it.request.clone())).collect();
        let (state, connection) = (new_secret(), self.connection.clone());
        let result = Object::default().with("resultType", "input_required").with("inputRequests", requests);
        let result = result.with("requestState", state.as_str());
        let key = state.clone();
        let expiry = tokio::spawn(async move {
            let _ = tokio::time::timeout(connection.limits().call_timeout, connection.closed()).await;
            let expired = connection.parked.0.lock().remove(&key);
            drop(expired);
        });
        self.connection.parked.0.lock().insert(state, (call, AbortOnDropHandle::new(expiry)));
        result
    }
}

impl Call {
    fn answer(&mut self, responses: &Object) {
        for (key, question) in std::mem::take(&mut self.unanswered) {
            match responses.get(&key).filter(|response| response.is_object()) {
                Some(response) => drop(question.answer.send(Ok(response.clone()))),
                None if question.answer.is_closed() => {}
                None => self.unanswered.push((key, question)),
            }
        }
    }
}

impl Client for StandIn {
    fn notify<'a>(&'a self, method: &'a str, mut params: Object) -> BoxFuture<'a, ()> {
        let leg = self.leg.lock().clone();
        Box::pin(async move {
            let Some(Leg { client, progress_token }) = leg else { return };
            if method == "notifications/progress" {
                let Some(token) = progress_token else { return };
                params.set(meta::PROGRESS, token);
            }
            client.notify(method, params).await;
        })
    }

    fn ask<'a>(&'a self, method: &'a str, params: Object) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            if !method.split('/').next().is_some_and(|capability| self.dialect.declares(capability)) {
                return Err(RpcError::unknown_method(method));
            }
            let (answer, answered) = oneshot::channel();
            let request = Object::default().with("method", method).with("params", params).into();
            let _ = self.questions.send(Question { request, answer });
            answered.await.unwrap_or_else(|_| Err(RpcError::internal("the client did not come back with an answer")))
        })
    }

    fn reason_for_cancelling(&self) -> Option<Json> {
        self.leg.lock().as_ref()?.client.reason_for_cancelling()
    }

    fn room(&self) -> BoxFuture<'_, ()> {
        let leg = self.leg.lock().clone();
        Box::pin(async move {
            if let Some(leg) = leg {
                leg.client.room().await;
            }
        })
    }
}
