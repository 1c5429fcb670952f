//! The sessions of the handshake era.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::response::{self, Refusal, Response};
use crate::edge::session::Session;
use crate::gateway::{Caller, Gateway};
use crate::mcp::{Letters, Outbox, headers};
use crate::state::new_secret;

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Arc<Named>>>);

/// A session with an id, which only the agent that opened it can use.
pub struct Named {
    pub id: String,
    pub session: Arc<Session>,
    identity: Arc<str>,
    /// What belongs to no request waits here for a GET.
    letters: tokio::sync::Mutex<Letters>,
    listener: Mutex<CancellationToken>,
    last_used: Mutex<Instant>,
}

impl Sessions {
    pub fn open(&self, gateway: &Arc<Gateway>, caller: &Caller) -> Result<Arc<Named>, Refusal> {
        let (mut sessions, limit) = (self.0.lock(), gateway.limits().sessions);
        if sessions.len() >= limit {
            let cause = format_args!("the gateway is at its limit of {limit} sessions (limits.sessions)");
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        let (standing, letters) = Outbox::with_patience(Duration::ZERO);
        let named = Arc::new(Named {
            id: new_secret(),
            session: Session::new(gateway.clone(), standing),
            identity: caller.identity.clone(),
            letters: letters.into(),
            listener: Mutex::default(),
            last_used: Instant::now().into(),
        });
        sessions.insert(named.id.clone(), named.clone());
        Ok(named)
    }

    pub fn named_in(&self, headers: &HeaderMap, caller: &Caller) -> Result<Option<Arc<Named>>, Refusal> {
        let Some(id) = headers.get(headers::SESSION) else { return Ok(None) };
        let named =
            self.0.lock().get(id.to_str().unwrap_or_default()).filter(|it| it.identity == caller.identity).cloned();
        let named =
            named.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "that session is unknown, or has expired"))?;
        *named.last_used.lock() = Instant::now();
        Ok(Some(named))
    }

    pub fn end(&self, named: &Named) {
        self.0.lock().remove(&named.id);
        named.session.cancel_all();
    }

    pub fn end_all(&self) {
        self.0.lock().drain().for_each(|(_, named)| named.session.cancel_all());
    }

    pub fn expire(&self, limit: Duration) {
        self.0.lock().retain(|_, named| {
            let mut last_used = named.last_used.lock();
            // An open stream holds the session too.
            if Arc::strong_count(named) > 1 || named.session.is_busy() {
                *last_used = Instant::now();
            }
            last_used.elapsed() < limit
        });
    }
}

impl Named {
    /// A new GET takes over from the last, whose client may be gone without our knowing.
    pub fn listen(self: Arc<Self>, caller: &Caller) -> Response {
        let lapse = self.session.gateway.lapse_of(caller);
        let turn = self.session.ending.child_token();
        std::mem::replace(&mut *self.listener.lock(), turn.clone()).cancel();
        let messages = stream::unfold(self, async |named| {
            let message = named.letters.lock().await.next().await?;
            Some((message, named))
        });
        response::events(messages.take_until(turn.cancelled_owned()).take_until(lapse))
    }
}
