//! One client's connection, whatever carries it, in either era.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use counterfoil_core::json::{Json, Object};
use futures_util::future::{AbortHandle, Abortable};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::channel::{Channel, Era, Peer};
use super::methods::Exchange;
use crate::gateway::{Access, Caller, Gateway, Method};
use crate::mcp::{Answer, Client, Dialect, Level, Message, Outbox, Request, RpcError, Shape, meta};
use crate::target::Subscription;

static SERIAL: AtomicU64 = AtomicU64::new(0);

pub struct Session {
    pub gateway: Arc<Gateway>,
    pub peer: Arc<Peer>,
    /// Carries what belongs to no request.
    pub standing: Arc<dyn Client>,
    pub subscriptions: Mutex<HashMap<String, Subscription>>,
    /// Ends the streams that would otherwise stay open for ever.
    pub ending: CancellationToken,
    serial: u64,
    /// What the client said in its handshake.
    dialect: Mutex<Option<Dialect>>,
    /// Keeps the client's servers running while it is connected.
    pub held: Mutex<Option<Access>>,
    running: Mutex<HashMap<u64, Cancellable>>,
}

struct Cancellable {
    id: Json,
    channel: Arc<Channel>,
    handle: AbortHandle,
}

/// The answer to a request, or `None` if the client has cancelled it.
pub trait Work: Future<Output = Option<Answer>> + Send + 'static {}

impl<F: Future<Output = Option<Answer>> + Send + 'static> Work for F {}

impl Session {
    pub fn new(gateway: Arc<Gateway>, standing: Outbox) -> Arc<Self> {
        let peer = Peer::new(standing.clone());
        Arc::new(Self {
            standing: Channel::new(standing, Era::Handshake(peer.clone())),
            subscriptions: Mutex::default(),
            ending: CancellationToken::new(),
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            dialect: Mutex::default(),
            held: Mutex::default(),
            running: Mutex::default(),
            gateway,
            peer,
        })
    }

    /// Works out who is asking and in which era. This does not wait, so that a request that
    /// follows a handshake at once is seen in its light.
    pub fn begin(
        self: &Arc<Self>,
        caller: Caller,
        request: &Request,
        outbox: Outbox,
        must_be_stateless: bool,
    ) -> Result<Exchange, RpcError> {
        let meta = request.params.object("_meta");
        let is_stateless_method = matches!(&*request.method, "server/discover" | "subscriptions/listen");
        let (dialect, era, log_level) = match Dialect::of_request(&meta, must_be_stateless || is_stateless_method)? {
            Some(dialect) => {
                let log_level = meta.get(meta::LOG_LEVEL).map(Level::parse).transpose()?;
                (dialect, Era::Stateless { log_level, peer: self.peer.clone() }, log_level)
            }
            None => {
                let mut dialect = self.dialect.lock();
                if request.method == "initialize" {
                    *dialect = Some(Dialect::of_handshake(&request.params)?);
                }
                (dialect.clone().unwrap_or_default(), Era::Handshake(self.peer.clone()), *self.peer.log_level.lock())
            }
        };
        let access = self.gateway.access(caller, dialect, Some(self.serial))?;
        let mut held = self.held.lock();
        if request.method == "initialize" || self.dialect.lock().is_none() {
            *held = Some(access.clone());
        }
        Ok(Exchange { session: self.clone(), access, log_level, channel: Channel::new(outbox, era) })
    }

    /// From now on the request can be cancelled by its id.
    pub fn run(self: &Arc<Self>, exchange: Exchange, request: Request) -> impl Work + use<> {
        let (serial, (handle, registration)) = (SERIAL.fetch_add(1, Ordering::Relaxed), AbortHandle::new_pair());
        self.running
            .lock()
            .insert(serial, Cancellable { id: request.id.clone(), channel: exchange.channel.clone(), handle });
        let guard = Running { session: self.clone(), serial };
        let mut work = Box::pin(exchange.answer(request));
        async move {
            let _guard = guard;
            // A call that is cancelled at once must still begin, or it would leave no receipt.
            if let std::task::Poll::Ready(answer) = std::future::poll_fn(|cx| work.as_mut().poll(cx).into()).await {
                return Some(answer);
            }
            Abortable::new(work, registration).await.ok()
        }
    }

    /// Takes a notification. An error is for one that looks like a request that lost its id.
    fn notice(&self, method: &str, params: &Object) -> Result<(), RpcError> {
        match method {
            "notifications/cancelled" => {
                let is_named = |id: &Json| params.get("requestId").is_some_and(|named| is_same_id(named, id));
                for request in self.running.lock().values().filter(|request| is_named(&request.id)) {
                    params.get("reason").map(|reason| request.channel.reason_for_cancelling.set(Json::clone(reason)));
                    request.handle.abort();
                }
            }
            "notifications/roots/list_changed" => self.held.lock().iter().for_each(Access::note_roots_changed),
            _ if Method::parse(method).is_some() => {
                return Err(RpcError::invalid_request(format_args!("{method} needs an `id`, so it was not run")));
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes any message but a request, and returns the error to send back, if any.
    pub fn take(&self, incoming: crate::mcp::Incoming) -> Option<Message> {
        match incoming {
            Ok(Message::Request(_)) => None,
            Ok(Message::Response { id, answer }) => {
                self.peer.answer(&id, answer);
                None
            }
            Ok(Message::Notification { method, params }) => self
                .notice(&method, &params)
                .err()
                .map(|error| Message::Response { id: Json::NULL, answer: Err(error) }),
            Err(malformed) => {
                if let Some(id) = malformed.id.as_ref().filter(|_| malformed.shape == Shape::Response) {
                    self.peer.answer(id, Err(malformed.error.clone()));
                }
                Some(malformed.into_reply())
            }
        }
    }

    /// The client will say no more. Its calls may still finish.
    pub fn hang_up(&self) {
        self.ending.cancel();
        self.peer.hang_up();
    }

    pub fn cancel_all(&self) {
        self.hang_up();
        self.running.lock().values().for_each(|request| request.handle.abort());
    }

    pub fn is_busy(&self) -> bool {
        !self.running.lock().is_empty()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.ending.cancel();
    }
}

struct Running {
    session: Arc<Session>,
    serial: u64,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.session.running.lock().remove(&self.serial);
    }
}

/// The number 1 and the string "1" are different ids; two spellings of one string are not.
fn is_same_id(one: &Json, other: &Json) -> bool {
    one == other || one.is_string() && one.as_str().is_some() && one.as_str() == other.as_str()
}
