//! One life of a server, as a JSON-RPC peer. This is what we send; `inbound` is what it sends.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use counterfoil_core::json::{Json, Object};
use counterfoil_core::keys::PublicKey;
use futures_util::future::AbortHandle;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::bridge::Parked;
use super::launcher::Plan;
use super::open_requests::{Caller, Open, OpenRequests};
use super::subscriptions::Watches;
use super::supervisor::Supervisor;
use super::wire::{Running, Wire};
use super::{Failure, Hello, Origin, Target};
use crate::config::Limits;
use crate::lock::Pin;
use crate::mcp::headers::Mirror;
use crate::mcp::{self, Dialect, Level, Message, Request, Version, meta};
use crate::secrets::Masks;

pub const RETIRED: &str = "it made way for another process";

pub struct Connection {
    pub supervisor: Arc<Supervisor>,
    /// Tells it from the server's other connections.
    pub life: u64,
    pub started_by: OnceLock<Arc<Pin>>,
    /// Of a plugin: who signed it, whether it has been sent a call, and whether it is finishing some after its end.
    pub publisher: OnceLock<PublicKey>,
    pub has_served: AtomicBool,
    pub is_lingering: AtomicBool,
    has_tried_widening: AtomicBool,
    pub wire: Wire,
    pub requests: Mutex<OpenRequests>,
    /// The server's own requests that a client has yet to answer.
    pub questions: Mutex<HashMap<Json, AbortHandle>>,
    pub parked: Parked,
    pub watches: Watches,
    pub closing: CancellationToken,
    ending: OnceLock<String>,
    hello: OnceLock<Arc<Hello>>,
    log_level: Mutex<Option<Level>>,
}

impl Connection {
    pub fn open(supervisor: &Arc<Supervisor>, plan: &Plan) -> Result<(Arc<Self>, Running), Failure> {
        static LIVES: AtomicU64 = AtomicU64::new(0);
        Wire::open(plan, |wire| {
            Arc::new(Self {
                supervisor: supervisor.clone(),
                life: LIVES.fetch_add(1, Ordering::Relaxed),
                started_by: OnceLock::new(),
                publisher: OnceLock::new(),
                has_served: false.into(),
                is_lingering: false.into(),
                has_tried_widening: false.into(),
                wire,
                requests: Mutex::default(),
                questions: Mutex::default(),
                parked: Parked::default(),
                watches: Watches::default(),
                closing: CancellationToken::new(),
                ending: OnceLock::new(),
                hello: OnceLock::new(),
                log_level: Mutex::default(),
            })
        })
    }

    pub fn name(&self) -> &str {
        &self.supervisor.server.config.name
    }

    pub fn limits(&self) -> Limits {
        self.supervisor.server.limits()
    }

    /// The dialect of the tenant that this connection is for.
    pub fn dialect(&self) -> &Dialect {
        &self.supervisor.dialect
    }

    pub fn offered(&self, capabilities: &Json) -> Json {
        self.supervisor.server.offered(capabilities)
    }

    /// Whether the server was told in a handshake that its client has this capability.
    pub fn may_use(&self, capability: &str) -> bool {
        !self.is_stateless() && self.dialect().declares(capability)
    }

    pub fn hello(&self) -> Arc<Hello> {
        self.hello.get().cloned().unwrap_or_default()
    }

    pub fn is_greeted(&self) -> bool {
        self.hello.get().is_some()
    }

    /// Once is enough to find out, and each try starts the server again.
    pub fn may_widen_pin(&self) -> bool {
        !self.has_tried_widening.swap(true, Ordering::Relaxed)
    }

    pub fn masks(&self) -> &Masks {
        &self.supervisor.server.host.masks
    }

    pub fn set_hello(&self, hello: Hello) {
        self.wire.set_version(&hello.version);
        let _ = self.hello.set(hello.into());
    }

    pub fn is_stateless(&self) -> bool {
        self.hello.get().is_some_and(|hello| hello.is_stateless())
    }

    pub fn needs_mirrors(&self) -> bool {
        self.is_stateless() && self.wire.answers_each_request_apart()
    }

    pub fn is_retired(&self) -> bool {
        self.ending.get().is_some_and(|ending| ending == RETIRED)
    }

    pub fn is_closed(&self) -> bool {
        self.ending.get().is_some()
    }

    pub async fn closed(&self) -> String {
        self.closing.cancelled().await;
        self.ending.get().cloned().unwrap_or_default()
    }

    /// Takes no more requests, and fails those that can no longer be answered.
    pub fn close(&self, reason: &str) {
        let _ = self.ending.set(reason.into());
        self.closing.cancel();
        if !self.wire.answers_each_request_apart() {
            self.requests.lock().fail_all(reason);
        }
    }

    pub fn idle_since(&self) -> Option<Instant> {
        self.requests.lock().idle_since().filter(|_| self.is_greeted())
    }

    /// Ends the process until it is next needed.
    pub fn retire(&self) {
        self.close(RETIRED);
    }

    /// Runs a task for as long as the connection lasts.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) -> Option<tokio::task::JoinHandle<()>> {
        let task = self.closing.clone().run_until_cancelled_owned(task);
        Some(tokio::runtime::Handle::try_current().ok()?.spawn(async { drop(task.await) }))
    }

    /// Sends a notification or a response.
    pub async fn send(self: &Arc<Self>, message: Message) -> Result<(), Failure> {
        self.wire.send(self, message, &[]).await
    }

    pub fn send_later(self: &Arc<Self>, message: Message) {
        let connection = self.clone();
        self.spawn(async move { connection.send(message).await });
    }

    pub async fn request_for_self(self: &Arc<Self>, method: &str, params: Object) -> Result<Json, Failure> {
        self.request(method, params, &[], None).await
    }

    /// Dropping the future cancels the request.
    pub async fn request(
        self: &Arc<Self>,
        method: &str,
        mut params: Object,
        mirrors: &[Mirror],
        origin: Option<&Origin>,
    ) -> Result<Json, Failure> {
        let mut meta = params.object("_meta");
        let progress_token = meta.get(meta::PROGRESS).filter(|token| **token != Json::NULL).cloned();
        let wants_progress = progress_token.is_some();
        let caller = origin.map(|it| Caller { agent: it.agent.clone(), client: it.client.clone(), progress_token });
        let ((sender, reply), is_stream) = (oneshot::channel(), method == "subscriptions/listen");
        let id = self.requests.lock().insert(Open {
            reply: sender,
            caller,
            last_progress: Instant::now(),
            is_stream,
            is_task: params.get("task").is_some(),
            questions: 0,
        });
        let mut guard = CancelOnDrop { connection: self, id, is_cancellable: false };
        if let Some(reason) = self.ending.get() {
            return Err(Failure::NotSent(reason.clone()));
        }

        if wants_progress {
            meta.set(meta::PROGRESS, Json::of(&id));
        }
        let (target, trail) = (self.wire.target(), origin.and_then(|it| it.trail.as_ref()));
        trail.inspect(|trail| {
            trail.introduce(&mut meta, target.is_some() || self.hello.get().is_some_and(|it| it.is_gateway))
        });
        self.stamp(&mut meta, method, origin);
        params.edit("_meta", |old| *old = meta);
        // Hanging up is how the stateless era cancels over HTTP, and nothing may cancel a handshake.
        guard.is_cancellable = self.is_greeted() && !self.needs_mirrors() && target.is_none();
        let mut exchange = pin!(async {
            // A task may be polled for ever, and the request that made it says enough.
            let trail = trail.filter(|_| method != "tasks/get");
            trail.inspect(|trail| trail.depart(target.map_or(mcp::PROTOCOL, Target::protocol), id));
            let outcome = match target {
                Some(target) => self.invoke(target, id, &params, origin).await,
                None => {
                    async {
                        self.wire
                            .send(
                                self,
                                Message::Request(Request { id: Json::of(&id), method: method.into(), params }),
                                mirrors,
                            )
                            .await?;
                        reply.await.unwrap_or_else(|_| Err(Failure::Lost("its reply was lost".into())))
                    }
                    .await
                }
            };
            trail
                .filter(|_| matches!(outcome, Err(Failure::NotSent(_) | Failure::Unfit(_))))
                .inspect(|trail| trail.turn_back());
            outcome
        });
        if is_stream {
            return exchange.await;
        }
        let (limit, mut since) = (self.limits().call_timeout, Instant::now());
        loop {
            if let Ok(outcome) = timeout_at(since + limit, &mut exchange).await {
                guard.is_cancellable &= matches!(outcome, Err(Failure::Lost(_)));
                return outcome;
            }
            let last_progress = self.requests.lock().last_progress(id);
            since = last_progress
                .filter(|last| *last > since)
                .ok_or_else(|| Failure::TimedOut(format!("it made no progress for {limit:?} (limits.call_timeout)")))?;
        }
    }

    /// Makes `_meta` say what the server's era expects.
    fn stamp(&self, meta: &mut Object, method: &str, origin: Option<&Origin>) {
        if !self.is_stateless() && method != "server/discover" {
            for key in [meta::VERSION, meta::CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL] {
                meta.remove(key);
            }
            return;
        }
        let dialect = origin.map_or(self.dialect(), |origin| &origin.dialect);
        meta.set(meta::VERSION, Version::STATELESS.as_str());
        meta.set(meta::CAPABILITIES, self.offered(&dialect.capabilities));
        meta.set(meta::CLIENT_INFO, dialect.info.clone().unwrap_or_else(mcp::implementation));
        if let Some(origin) = origin.filter(|_| !dialect.version.is_stateless()) {
            // In its own era, a client that has set no level is sent everything.
            meta.set(meta::LOG_LEVEL, Json::of(&origin.log_level.unwrap_or(Level::Debug)));
        }
    }

    /// The handshake era has one level for a connection, so it is the lowest that any client wants.
    pub async fn lower_log_level(self: &Arc<Self>, level: Level) {
        if self.is_stateless() || !self.hello().declares("logging") {
            return;
        }
        {
            let mut current = self.log_level.lock();
            if current.is_some_and(|current| current <= level) {
                return;
            }
            *current = Some(level);
        }
        let request = self.request_for_self("logging/setLevel", Object::default().with("level", Json::of(&level)));
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), request).await;
    }
}

struct CancelOnDrop<'a> {
    connection: &'a Arc<Connection>,
    id: u64,
    is_cancellable: bool,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let abandoned = self.connection.requests.lock().abandon(self.id);
        if let Some(open) = abandoned.filter(|_| self.is_cancellable) {
            let reason = open.caller.and_then(|caller| caller.client.reason_for_cancelling());
            self.connection.send_later(Message::cancellation(Json::of(&self.id), reason));
        }
    }
}
