//! Keeps one instance connected: starts it, notices its end, and starts it again with backoff.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, RETIRED};
use super::lists::Lists;
use super::subscriptions::Subscribers;
use super::wire::StderrTail;
use super::{Audience, Failure, Hello, Server};
use crate::mcp::{Dialect, List};
use crate::secrets::Source;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
/// The longest backoff while a call is waiting.
const HURRIED_BACKOFF: Duration = Duration::from_secs(1);
/// A server that ran this long is not crashing in a loop.
const STABLE: Duration = Duration::from_secs(10);

pub enum Health {
    Starting,
    Up(Arc<Connection>),
    /// The last attempt to start it failed. Another will follow.
    Failed(Failure),
}

impl Health {
    pub fn failure(&self) -> Option<&Failure> {
        if let Self::Failed(reason) = self { Some(reason) } else { None }
    }
}

pub struct Supervisor {
    pub server: Arc<Server>,
    pub dialect: Dialect,
    pub audience: Arc<Audience>,
    pub health: watch::Sender<Health>,
    pub last_hello: Mutex<Option<Arc<Hello>>>,
    pub lists: Lists,
    pub subscribers: Arc<Subscribers>,
    pub stderr: Arc<StderrTail>,
    pub stop: CancellationToken,
    /// Since when it has been wanted. `None` before its first use, and after it has made way for another.
    awake_since: Mutex<Option<Instant>>,
    is_wanted: Notify,
}

impl Supervisor {
    pub fn new(
        server: Arc<Server>,
        dialect: Dialect,
        audience: Arc<Audience>,
        subscribers: Arc<Subscribers>,
    ) -> Arc<Self> {
        Arc::new(Self {
            health: watch::Sender::new(Health::Starting),
            last_hello: Mutex::default(),
            lists: Lists::new(server.host.changes.clone()),
            subscribers,
            stderr: Arc::default(),
            stop: server.host.stopping.child_token(),
            awake_since: Mutex::default(),
            is_wanted: Notify::new(),
            server,
            dialect,
            audience,
        })
    }

    pub fn connection(&self) -> Option<Arc<Connection>> {
        match &*self.health.borrow() {
            Health::Up(connection) if !connection.is_closed() => Some(connection.clone()),
            _ => None,
        }
    }

    /// Starts the server, or cuts its backoff short.
    pub fn hurry(self: &Arc<Self>) {
        self.start();
        self.is_wanted.notify_one();
    }

    /// Fetches a list in the background if it is in doubt. Returns until when that is worth waiting for.
    pub fn want(self: &Arc<Self>, list: List) -> Instant {
        if self.awake_since.lock().is_none() && self.knows_without_asking(list) {
            return Instant::now();
        }
        let (started, connection) = (self.start(), self.connection());
        if connection.is_none() {
            self.knows_without_asking(list);
        }
        let (must_fetch, until) = self.lists.want(list, connection.as_deref(), started);
        if must_fetch {
            if self.health.borrow().failure().is_some() {
                self.lists.note_failed_start();
            }
            tokio::spawn(self.stop.clone().run_until_cancelled_owned(self.clone().fetch(list)));
        }
        until
    }

    fn knows_without_asking(&self, list: List) -> bool {
        let listing = self.lists.get(list);
        let is_known = listing.borrow().is_known() && !listing.borrow().is_outdated();
        is_known || self.pinned_list(list).map(|pinned| self.lists.seed(list, pinned)).is_some()
    }

    fn start(self: &Arc<Self>) -> Instant {
        *self.awake_since.lock().get_or_insert_with(|| {
            self.server.host.supervisors.spawn(self.clone().supervise());
            Instant::now()
        })
    }

    async fn fetch(self: Arc<Self>, list: List) {
        let (mut health, mut backoff) = (self.health.subscribe(), FIRST_BACKOFF);
        loop {
            match self.connection() {
                Some(connection) if self.lists.fetch(list, &connection).await => return,
                Some(_) => sleep(next(&mut backoff)).await,
                None => drop(health.changed().await),
            }
        }
    }

    async fn supervise(self: Arc<Self>) {
        let (name, mut backoff) = (&self.server.config.name, FIRST_BACKOFF);
        while !self.stop.is_cancelled() {
            let began = Instant::now();
            let mut waits_for_a_call = false;
            match self.run_once().await {
                _ if self.stop.is_cancelled() => break,
                Ok((ending, _)) if ending == RETIRED => {
                    *self.awake_since.lock() = None;
                    // A call that came meanwhile wakes it again.
                    self.health.send_replace(Health::Starting);
                    return;
                }
                Ok((ending, last_words)) => {
                    tracing::warn!("{name}: {ending}{last_words}; it will be started again");
                    self.health.send_replace(Health::Starting);
                    if began.elapsed() > STABLE {
                        backoff = FIRST_BACKOFF;
                    }
                }
                Err(failure) => {
                    if self.health.borrow().failure().is_none() {
                        tracing::warn!("{name} did not start: {failure}");
                    }
                    // Trying again unasked would be of no use, or would have a password manager ask its user.
                    let runs_a_command = self.server.config.sources().any(|it| matches!(it, Source::Command(_)));
                    waits_for_a_call = runs_a_command || matches!(failure, Failure::Refused(_));
                    self.health.send_replace(Health::Failed(failure));
                    self.lists.note_failed_start();
                }
            }
            self.pause(next(&mut backoff), waits_for_a_call).await;
        }
        self.health.send_replace(Health::Failed(Failure::NotSent("it has been stopped".into())));
    }

    /// Returns why the server ended and its last words, or why it never began.
    async fn run_once(self: &Arc<Self>) -> Result<(String, String), Failure> {
        let found = self.stop.run_until_cancelled(self.server.pin_to_start_by()).await;
        let (pin, code) = &found.unwrap_or(Err(Failure::NotSent("it has been stopped".into())))?;
        let serve = |connection: Arc<Connection>| async move {
            let pin = match pin {
                None if self.server.config.pin => Some(self.server.pin_on_first_use(&connection, code.clone()).await?),
                _ => pin.clone(),
            };
            pin.map(|pin| connection.started_by.set(pin));
            self.welcome(&connection);
            Ok(connection.closed().await)
        };
        match self.live(code.as_ref(), serve).await {
            // Nothing is pinned yet, so code that has been mended since the last attempt is no change.
            Err(Failure::Refused(_)) if pin.is_none() && self.server.first_code.lock().await.take().is_some() => {
                Box::pin(self.run_once()).await
            }
            outcome => outcome,
        }
    }

    fn welcome(self: &Arc<Self>, connection: &Arc<Connection>) {
        *self.last_hello.lock() = Some(connection.screened_hello());
        self.health.send_replace(Health::Up(connection.clone()));
        for list in List::ALL.into_iter().filter(|list| self.lists.get(*list).borrow().is_known()) {
            self.want(list);
        }
        for uri in self.subscribers.uris() {
            let connection = connection.clone();
            tokio::spawn(async move { connection.subscribe(&uri).await });
        }
    }

    async fn pause(&self, backoff: Duration, waits_for_a_call: bool) {
        let soonest = Instant::now() + backoff.min(HURRIED_BACKOFF);
        tokio::select! {
            () = sleep(backoff), if !waits_for_a_call => {}
            () = async { self.is_wanted.notified().await; sleep_until(soonest).await } => {}
            () = self.stop.cancelled() => {}
        }
    }
}

fn next(backoff: &mut Duration) -> Duration {
    std::mem::replace(backoff, (*backoff * 2).min(MAX_BACKOFF))
}
