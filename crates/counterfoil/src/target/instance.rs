//! One tenant's process of a server, or its session with a remote one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use counterfoil_core::json::Object;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::DropGuard;

use super::connection::Connection;
use super::supervisor::{Health, Supervisor};
use super::{Audience, Failure, Hello, Item, Origin, Server, Subscription, bridge};
use crate::mcp::headers::Mirror;
use crate::mcp::{Client, Dialect, Level, List, Message};

/// Dropping this ends the process.
pub struct Instance {
    supervisor: Arc<Supervisor>,
    _stop: DropGuard,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Other servers' answers are being held up.
    Shared,
    /// Only this server will do.
    Full,
}

/// How an instance is doing, for people.
pub struct Report {
    pub hello: Option<Arc<Hello>>,
    /// Why it is not running, if it has failed.
    pub failure: Option<Failure>,
    pub problems: Vec<String>,
    pub stderr: Vec<String>,
}

impl Instance {
    pub(super) fn new(
        server: Arc<Server>,
        dialect: Dialect,
        audience: Arc<Audience>,
        replaced: Option<&Self>,
    ) -> Arc<Self> {
        // Subscriptions outlast a change to the server's config.
        let subscribers = replaced.map(|old| old.supervisor.subscribers.clone()).unwrap_or_default();
        let supervisor = Supervisor::new(server, dialect, audience, subscribers);
        supervisor.subscribers.move_to(&supervisor);
        Arc::new(Self { _stop: supervisor.stop.clone().drop_guard(), supervisor })
    }

    pub fn server(&self) -> &Arc<Server> {
        &self.supervisor.server
    }

    pub fn name(&self) -> &str {
        &self.server().config.name
    }

    /// What the server said of itself when it last started, or else when it was pinned.
    pub fn hello(&self) -> Option<Arc<Hello>> {
        self.supervisor.last_hello.lock().clone().or_else(|| self.server().pin().map(|pin| Hello::pinned(&pin).into()))
    }

    pub fn is_up(&self) -> bool {
        self.supervisor.connection().is_some()
    }

    /// Why it last failed to start, unless it has started since.
    pub fn failure(&self) -> Option<Failure> {
        self.supervisor.health.borrow().failure().cloned()
    }

    /// Starts the server if need be.
    pub async fn live_hello(&self) -> Result<Arc<Hello>, Failure> {
        Ok(self.connection().await?.hello())
    }

    pub fn items(&self, list: List) -> Vec<Arc<Item>> {
        self.supervisor.lists.get(list).borrow().content.items.clone()
    }

    pub fn held(&self, list: List) -> Vec<Arc<Item>> {
        self.supervisor.lists.get(list).borrow().content.held.clone()
    }

    /// Whether the list is from the server as it is running now.
    pub fn is_live(&self, list: List) -> bool {
        self.supervisor.connection().is_some_and(|it| self.supervisor.lists.get(list).borrow().is_true_of(&it))
    }

    pub fn is_known(&self, list: List) -> bool {
        self.supervisor.lists.get(list).borrow().is_known()
    }

    pub fn is_outdated(&self, list: List) -> bool {
        self.supervisor.lists.get(list).borrow().is_outdated()
    }

    /// Changes when the items of any list do.
    pub fn version(&self) -> u64 {
        self.supervisor.lists.version()
    }

    /// Changes when clients should be told that this list has.
    pub fn revision(&self, list: List) -> u64 {
        self.supervisor.lists.get(list).borrow().revision
    }

    pub fn report(&self) -> Report {
        let problems = List::ALL.map(|list| self.supervisor.lists.get(list).borrow().content.problems.clone());
        Report {
            hello: self.hello(),
            failure: self.failure(),
            problems: problems.concat(),
            stderr: self.supervisor.stderr.lines(),
        }
    }

    /// Starts the server if need be, and brings a list up to date, as far as is worth waiting for.
    pub async fn freshen(&self, list: List, patience: Patience) {
        if patience == Patience::Full
            && let Ok(connection) = self.connection().await
        {
            // If this fails, the report says why.
            let _ = self.live_list(list, &connection).await;
        }
        let mut listing = self.supervisor.lists.get(list).subscribe();
        // A notice that came during the first fetch calls for a second.
        for _ in 0..2 {
            let until = self.supervisor.want(list);
            let has_settled = timeout_at(until, listing.wait_for(|listing| listing.is_settled())).await.is_ok();
            if !has_settled || !listing.borrow().is_outdated() {
                return;
            }
        }
    }

    /// Checks that a pinned server offers this just as it is pinned.
    async fn confirm(&self, connection: &Connection, list: List, name: &str) -> Result<(), Failure> {
        let listing = self.supervisor.lists.get(list);
        if !self.server().config.pin || !list.is_pinned() {
            return Ok(());
        }
        if !listing.borrow().is_true_of(connection) {
            Box::pin(self.live_list(list, connection)).await?;
        }
        match listing.borrow() {
            listing if listing.has(name) => Ok(()),
            listing if listing.content.held.iter().any(|item| item.name == name) => Err(self.holding(list)),
            _ => Err(Failure::NotSent(format!("it no longer has this {}", list.kind()))),
        }
    }

    pub fn holding(&self, list: List) -> Failure {
        let how = self.server().how_to_accept();
        Failure::Refused(format!(
            "the {} is held, as it is new or has changed since it was pinned; to see and accept, {how}",
            list.kind()
        ))
    }

    /// Waits until a list is known to be what this connection offers.
    async fn live_list(&self, list: List, connection: &Connection) -> Result<(), Failure> {
        let mut listing = self.supervisor.lists.get(list).subscribe();
        let fetched = async {
            // A server may announce a change with every list, and a list asked for since we began is new enough.
            let began = Instant::now();
            while !listing.borrow().is_true_of(connection) && !listing.borrow().is_since(began, connection) {
                self.supervisor.want(list);
                let ended = listing.wait_for(|it| !it.is_fetching() || it.failed_life == Some(connection.life)).await;
                if let Some(failed) = ended.ok().filter(|it| it.is_fetching() && !it.is_true_of(connection)) {
                    return Err(Failure::NotSent(failed.content.problems.concat()));
                }
            }
            Ok(())
        };
        tokio::select! {
            outcome = self.supervisor.within_start_timeout(fetched) => outcome,
            ending = connection.closed() => Err(Failure::NotSent(ending)),
        }
    }

    /// Sends a plugin no more calls once its publisher is no longer trusted.
    pub fn follow_publishers(&self) {
        let is_distrusted = |it: &Arc<Connection>| {
            it.publisher.get().is_some_and(|key| !self.server().host.publishers.read().contains(key))
        };
        self.supervisor.connection().filter(is_distrusted).inspect(|connection| connection.retire());
    }

    /// Takes up a change that another process has made to the lock.
    pub fn follow_lock(&self) {
        let (supervisor, Some(newest)) = (&self.supervisor, self.server().pin()) else { return };
        if let Some(connection) = supervisor.connection() {
            if connection.started_by.get().is_some_and(|pin| pin.code != newest.code) {
                // The new code starts when it is next needed. Only a plugin can finish its calls meanwhile.
                if connection.wire.target().is_some() || connection.idle_since().is_some() {
                    connection.retire();
                }
                return;
            }
            *supervisor.last_hello.lock() = Some(connection.screened_hello());
        }
        for list in [List::Tools, List::Prompts] {
            let listing = supervisor.lists.get(list).borrow();
            let is_stale =
                !listing.is_outdated() && listing.content.pin.as_ref().is_some_and(|pin| !Arc::ptr_eq(pin, &newest));
            let is_stale = is_stale && !listing.is_fetching();
            drop(listing);
            if is_stale {
                supervisor.lists.note_change(list);
            }
        }
    }

    /// Sends a client's request, translated as need be. It is sent again only if it provably never arrived.
    pub async fn request(
        &self,
        method: &'static str,
        params: Object,
        mirrors: &[Mirror],
        origin: &Origin,
    ) -> Result<Object, Failure> {
        let mut tries_left = 2;
        loop {
            let connection = self.connection().await?;
            let attempt = async {
                // It may have restarted, or changed, since the call was admitted.
                if let Some(list) = List::called_by(method) {
                    self.confirm(&connection, list, &params.str("name").unwrap_or_default()).await?;
                }
                bridge::relay(&connection, method, params.clone(), mirrors, origin).await
            };
            match attempt.await {
                // It only waited behind others, so the queue is shorter for the next process.
                Err(Failure::NotSent(_)) if connection.is_closed() && connection.has_served.load(Ordering::Relaxed) => {
                }
                Err(Failure::NotSent(_)) if connection.is_closed() && tries_left > 0 => tries_left -= 1,
                outcome => {
                    if method == "tools/call" {
                        self.supervisor.lists.note_call();
                    }
                    return outcome;
                }
            }
        }
    }

    /// Tells `client` of updates to a resource, which it knows as `alias`, across restarts too.
    pub async fn subscribe(&self, uri: &str, alias: &str, client: Arc<dyn Client>) -> Result<Subscription, Failure> {
        let subscription = Subscription::new(self.supervisor.subscribers.clone(), uri, alias, client);
        self.connection().await?.subscribe(uri).await?;
        Ok(subscription)
    }

    pub async fn lower_log_level(&self, level: Level) {
        if let Some(connection) = self.supervisor.connection() {
            connection.lower_log_level(level).await;
        }
    }

    pub fn note_roots_changed(&self) {
        if let Some(connection) = self.supervisor.connection().filter(|it| it.may_use("roots")) {
            connection.send_later(Message::notification("notifications/roots/list_changed", Object::default()));
        }
    }

    /// Waits for the server to be up, or for one more attempt to start it to fail.
    async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        if let Some(connection) = self.supervisor.connection() {
            return Ok(connection);
        }
        let mut health = self.supervisor.health.subscribe();
        self.supervisor.hurry();
        let wait = async {
            while health.changed().await.is_ok() {
                match &*health.borrow_and_update() {
                    Health::Up(connection) if !connection.is_closed() => return Ok(connection.clone()),
                    Health::Failed(reason) => return Err(reason.clone()),
                    _ => self.supervisor.hurry(),
                }
            }
            Err(Failure::NotSent("it has stopped".into()))
        };
        let limit = self.supervisor.server.limits().start_timeout;
        let late = |_| Err(Failure::NotSent(format!("it did not start within {limit:?} (limits.start_timeout)")));
        timeout(limit, wait).await.unwrap_or_else(late)
    }
}
