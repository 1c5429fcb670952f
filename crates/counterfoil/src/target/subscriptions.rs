//! Change notices and resource updates, asked for in the way of each era.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use counterfoil_core::json::{Json, Object};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::supervisor::Supervisor;
use super::{Failure, Origin};
use crate::mcp::{Client, List};

/// How long a server's start is held up so that its first notices are not missed.
const LISTEN_WAIT: Duration = Duration::from_millis(250);
const SUBSCRIBE_WAIT: Duration = Duration::from_secs(5);
const RELISTEN_PAUSE: Duration = Duration::from_secs(1);

/// Who wants to hear of which resource. It outlasts the connection, and the instance.
#[derive(Default)]
pub struct Subscribers {
    each: Mutex<Vec<Arc<Subscriber>>>,
    supervisor: Mutex<Weak<Supervisor>>,
}

struct Subscriber {
    uri: String,
    alias: String,
    client: Arc<dyn Client>,
}

/// Dropping this unsubscribes.
pub struct Subscription {
    subscribers: Arc<Subscribers>,
    subscriber: Arc<Subscriber>,
}

/// The resources that one connection has subscribed to, each with its stream if it needs one.
#[derive(Default)]
pub struct Watches(Mutex<HashMap<String, Option<AbortOnDropHandle<()>>>>);

impl Subscribers {
    pub fn move_to(&self, supervisor: &Arc<Supervisor>) {
        *self.supervisor.lock() = Arc::downgrade(supervisor);
        if !self.each.lock().is_empty() {
            supervisor.hurry();
        }
    }

    pub fn uris(&self) -> Vec<String> {
        self.each.lock().iter().map(|subscriber| subscriber.uri.clone()).collect()
    }

    pub async fn notify(&self, method: &str, params: Object) {
        let (updated, subscribers) = (params.str("uri").unwrap_or_default(), self.each.lock().clone());
        for Subscriber { uri, alias, client } in subscribers.iter().map(Arc::as_ref) {
            // An update may name a part of the resource.
            let is_part = |rest: &&str| rest.is_empty() || uri.ends_with('/') || rest.starts_with(['/', '#', '?']);
            if let Some(part) = updated.strip_prefix(uri).filter(is_part) {
                client.notify(method, params.clone().with("uri", format!("{alias}{part}").as_str())).await;
            }
        }
    }
}

impl Subscription {
    pub(super) fn new(subscribers: Arc<Subscribers>, uri: &str, alias: &str, client: Arc<dyn Client>) -> Self {
        let subscriber = Arc::new(Subscriber { uri: uri.into(), alias: alias.into(), client });
        subscribers.each.lock().push(subscriber.clone());
        Self { subscribers, subscriber }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscribers = self.subscribers.each.lock();
        subscribers.retain(|other| !Arc::ptr_eq(other, &self.subscriber));
        if subscribers.iter().all(|other| other.uri != self.subscriber.uri)
            && let Some(connection) = self.subscribers.supervisor.lock().upgrade().and_then(|it| it.connection())
        {
            connection.unsubscribe(&self.subscriber.uri);
        }
    }
}

impl Connection {
    pub async fn listen_for_changes(self: &Arc<Self>) {
        if !self.is_stateless() {
            let _ = timeout(LISTEN_WAIT, self.wire.listen(self)).await;
            return;
        }
        let hello = self.hello();
        let promises =
            |list: &List| hello.capabilities.object(list.capability()).get("listChanged") == Some(&Json::TRUE);
        let mut filter = Object::default();
        List::ALL.into_iter().filter(promises).for_each(|list| filter.set(&list.filter_key(), Json::TRUE));
        if !filter.is_empty()
            && let Ok(Some(stream)) = self.listen(filter, LISTEN_WAIT).await
        {
            drop(stream.detach());
        }
    }

    pub async fn subscribe(self: &Arc<Self>, uri: &str) -> Result<(), Failure> {
        if self.watches.0.lock().contains_key(uri) {
            return Ok(());
        }
        let stream = if self.is_stateless() {
            self.listen(Object::default().with("resourceSubscriptions", Json::of(&[uri])), SUBSCRIBE_WAIT).await?
        } else {
            self.request_for_self("resources/subscribe", Object::default().with("uri", uri)).await.map(|_| None)?
        };
        self.watches.0.lock().insert(uri.into(), stream);
        Ok(())
    }

    fn unsubscribe(self: &Arc<Self>, uri: &str) {
        if let Some(None) = self.watches.0.lock().remove(uri) {
            let (connection, params) = (self.clone(), Object::default().with("uri", uri));
            self.spawn(async move { connection.request_for_self("resources/unsubscribe", params).await });
        }
    }

    /// Keeps a `subscriptions/listen` stream open, and waits a while for the server to accept it.
    async fn listen(
        self: &Arc<Self>,
        filter: Object,
        wait: Duration,
    ) -> Result<Option<AbortOnDropHandle<()>>, Failure> {
        let (connection, (verdict, mut verdicts)) = (self.clone(), mpsc::channel(1));
        let client = Arc::new(Acknowledgement(verdict.clone()));
        let origin = Origin { agent: "".into(), dialect: self.dialect().clone(), log_level: None, client, trail: None };
        let stream = self.spawn(async move {
            let params = Object::default().with("notifications", filter);
            loop {
                match connection.request("subscriptions/listen", params.clone(), &[], Some(&origin)).await {
                    Err(refusal @ Failure::Error(_)) => return verdict.try_send(Err(refusal)),
                    _ => sleep(RELISTEN_PAUSE).await,
                }
            }
        });
        let stream = stream.map(AbortOnDropHandle::new);
        timeout(wait, verdicts.recv()).await.ok().flatten().unwrap_or(Ok(())).map(|()| stream)
    }
}

/// The first notification on a stream is the server's acceptance.
struct Acknowledgement(mpsc::Sender<Result<(), Failure>>);

impl Client for Acknowledgement {
    fn notify<'a>(&'a self, _method: &'a str, _params: Object) -> BoxFuture<'a, ()> {
        let _ = self.0.try_send(Ok(()));
        Box::pin(async {})
    }
}
