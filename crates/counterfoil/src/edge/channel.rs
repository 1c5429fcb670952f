//! The way from a server back to a connected client.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use counterfoil_core::json::{Json, Object};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::mcp::{Answer, Client, Level, Message, Outbox, Request, RpcError, meta};

/// What a session's channels share.
pub struct Peer {
    /// Carries what belongs to no request, or to one whose own stream has ended.
    standing: Outbox,
    /// The handshake era's level, which holds for the whole session.
    pub log_level: Mutex<Option<Level>>,
    questions: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    last_id: AtomicU64,
    has_hung_up: AtomicBool,
}

impl Peer {
    pub fn new(standing: Outbox) -> Arc<Self> {
        Arc::new(Self {
            standing,
            log_level: Mutex::default(),
            questions: Mutex::default(),
            last_id: 0.into(),
            has_hung_up: false.into(),
        })
    }

    pub fn answer(&self, id: &Json, answer: Answer) {
        if let Some(question) = id.decode().and_then(|id| self.questions.lock().remove(&id)) {
            let _ = question.send(answer);
        }
    }

    pub fn hang_up(&self) {
        self.has_hung_up.store(true, Ordering::Relaxed);
        self.questions.lock().clear();
    }
}

pub struct Channel {
    pub outbox: Outbox,
    era: Era,
    pub reason_for_cancelling: OnceLock<Json>,
    has_left: AtomicBool,
}

/// Held by whatever is to deliver the answer. Dropping it says that nothing will.
pub struct Presence(pub Arc<Channel>);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.has_left.store(true, Ordering::Relaxed);
    }
}

impl Channel {
    pub fn new(outbox: Outbox, era: Era) -> Arc<Self> {
        Arc::new(Self { outbox, era, reason_for_cancelling: OnceLock::new(), has_left: false.into() })
    }

    fn open_outbox(&self) -> &Outbox {
        match &self.era {
            Era::Handshake(peer) if self.outbox.is_closed() => &peer.standing,
            _ => &self.outbox,
        }
    }
}

pub enum Era {
    Handshake(Arc<Peer>),
    /// A request gets log messages only if it asks for them.
    Stateless {
        log_level: Option<Level>,
        peer: Arc<Peer>,
    },
    /// A `subscriptions/listen` stream, whose every message names it.
    Listening {
        id: Json,
    },
}

impl Client for Channel {
    fn notify<'a>(&'a self, method: &'a str, mut params: Object) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let least = match &self.era {
                Era::Handshake(peer) => Some(peer.log_level.lock().unwrap_or(Level::Debug)),
                Era::Stateless { log_level, .. } => *log_level,
                Era::Listening { id } => {
                    params.edit("_meta", |meta| meta.set(meta::SUBSCRIPTION, id.clone()));
                    None
                }
            };
            let level = || params.get("level").and_then(Json::decode).unwrap_or(Level::Emergency);
            if method != "notifications/message" || least.is_some_and(|least| level() >= least) {
                self.open_outbox().send(Message::notification(method, params)).await;
            }
        })
    }

    fn ask<'a>(&'a self, method: &'a str, params: Object) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let Era::Handshake(peer) = &self.era else { return Err(RpcError::unknown_method(method)) };
            let (id, (sender, answer)) = (peer.last_id.fetch_add(1, Ordering::Relaxed) + 1, oneshot::channel());
            peer.questions.lock().insert(id, sender);
            let _withdrawal = Withdrawal { peer, outbox: self.open_outbox(), id };
            let gone = || RpcError::internal("the client cannot be reached");
            if !self
                .open_outbox()
                .send(Message::Request(Request { id: Json::of(&id), method: method.into(), params }))
                .await
            {
                return Err(gone());
            }
            answer.await.unwrap_or_else(|_| Err(gone()))
        })
    }

    fn has_left(&self) -> bool {
        let (Era::Handshake(peer) | Era::Stateless { peer, .. }) = &self.era else { return false };
        self.has_left.load(Ordering::Relaxed) || peer.has_hung_up.load(Ordering::Relaxed)
    }

    fn reason_for_cancelling(&self) -> Option<Json> {
        self.reason_for_cancelling.get().cloned()
    }

    fn room(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.outbox.room())
    }
}

/// Tells the client if a question is given up before it is answered.
struct Withdrawal<'a> {
    peer: &'a Peer,
    outbox: &'a Outbox,
    id: u64,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        if self.peer.questions.lock().remove(&self.id).is_some() {
            self.outbox.send_later(Message::cancellation(Json::of(&self.id), None));
        }
    }
}
