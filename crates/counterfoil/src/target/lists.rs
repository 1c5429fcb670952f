//! A server's lists: fetched whole, kept, and fetched again when there is reason to doubt them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::connection::Connection;
use super::{Item, pages};
use crate::lock::Pin;
use crate::mcp::List;

/// How long a client waits for a list that is unknown, or known to be out of date.
const WAIT: Duration = Duration::from_secs(5);
/// How long it waits when the list that we have is probably right.
const BRIEF_WAIT: Duration = Duration::from_millis(250);
/// Past this age a list is still served, while a new one is fetched.
const MAX_AGE: Duration = Duration::from_secs(5);

pub struct Lists {
    each: [watch::Sender<Listing>; 4],
    /// Any call may change a list, and many servers do not say when.
    calls: AtomicU64,
    /// Grows whenever the items of any list are replaced.
    version: AtomicU64,
    changes: watch::Sender<()>,
}

#[derive(Default)]
pub struct Listing {
    pub content: Fetched,
    names: HashSet<String>,
    /// The connection that the content came from; `None` if it came from the lock.
    life: Option<u64>,
    /// The last connection that failed to give it.
    pub failed_life: Option<u64>,
    /// Grows whenever clients should be told of a change.
    pub revision: u64,
    /// When the items were asked for; `None` until they have first arrived.
    fetched: Option<Instant>,
    calls_seen: u64,
    /// The server has said that the list changed, and it has not been asked for since.
    is_noticed: bool,
    fetch: Option<Fetch>,
}

#[derive(Default)]
pub struct Fetched {
    pub items: Vec<Arc<Item>>,
    /// Offered, but not as they are pinned.
    pub held: Vec<Arc<Item>>,
    pub problems: Vec<String>,
    /// The pin that they were compared with.
    pub pin: Option<Arc<Pin>>,
}

#[derive(Clone, Copy)]
struct Fetch {
    worth_waiting_until: Instant,
    has_failed: bool,
    /// Clients have been told already of what this will bring.
    is_announced: bool,
}

impl Listing {
    pub fn is_known(&self) -> bool {
        self.fetched.is_some()
    }

    /// Whether this is what that connection offers now, as far as it has said.
    pub fn is_true_of(&self, connection: &Connection) -> bool {
        self.life == Some(connection.life) && !self.is_noticed && self.fetch.is_none_or(|fetch| !fetch.is_announced)
    }

    pub fn is_since(&self, moment: Instant, connection: &Connection) -> bool {
        self.life == Some(connection.life) && self.fetched >= Some(moment)
    }

    pub fn is_fetching(&self) -> bool {
        self.fetch.is_some()
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub fn is_settled(&self) -> bool {
        self.fetch.is_none_or(|fetch| fetch.has_failed)
    }

    pub fn is_outdated(&self) -> bool {
        self.is_noticed || self.fetch.is_some_and(|fetch| fetch.is_announced && !fetch.has_failed)
    }
}

impl Lists {
    pub fn new(changes: watch::Sender<()>) -> Self {
        Self { each: Default::default(), calls: 0.into(), version: 0.into(), changes }
    }

    pub fn get(&self, list: List) -> &watch::Sender<Listing> {
        list.pick(self.each.each_ref())
    }

    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub fn note_call(&self) {
        self.calls.fetch_add(1, Ordering::Relaxed);
    }

    /// The server says that this list has changed.
    pub fn note_change(&self, list: List) {
        self.get(list).send_modify(|listing| (listing.is_noticed, listing.revision) = (true, listing.revision + 1));
        self.changes.send_replace(());
    }

    /// Says whether the caller should start a fetch, and until when a client should wait for one.
    pub fn want(&self, list: List, connection: Option<&Connection>, started: Instant) -> (bool, Instant) {
        let (now, calls, mut plan) = (Instant::now(), self.calls.load(Ordering::Relaxed), None);
        self.get(list).send_if_modified(|listing| {
            let until = match (listing.fetch, listing.fetched) {
                (Some(fetch), _) => {
                    plan = Some((false, fetch.worth_waiting_until));
                    return false;
                }
                // One wait covers the handshake and all the first lists of a server that is slow to start.
                (_, None) => connection.map_or(started, |_| now) + WAIT,
                _ if listing.is_noticed => now + WAIT,
                // It may have come back as another version.
                _ if connection.is_some_and(|it| listing.life != Some(it.life)) => now + BRIEF_WAIT,
                _ if listing.calls_seen != calls => now + BRIEF_WAIT,
                (_, Some(fetched)) if now - fetched > MAX_AGE => now,
                _ => return false,
            };
            let is_announced = std::mem::take(&mut listing.is_noticed);
            listing.fetch = Some(Fetch { worth_waiting_until: until, has_failed: false, is_announced });
            (listing.calls_seen, plan) = (calls, Some((true, until)));
            true
        });
        plan.unwrap_or((false, now))
    }

    /// Ends the fetch that [`Self::want`] asked for, or returns false if it must be tried again.
    pub async fn fetch(&self, list: List, connection: &Arc<Connection>) -> bool {
        let (asked, mut problems) = (Instant::now(), Vec::new());
        let outcome = match pages::fetch(list, connection, &mut problems).await {
            Ok(items) => Ok(connection.screen(list, items, problems).await),
            Err(failure) => Err(vec![format!("{} failed: {failure}", list.method())]),
        };
        let is_done = outcome.is_ok();
        self.get(list).send_modify(|listing| {
            let problems = outcome.as_ref().map_or_else(|problems| problems, |fetched| &fetched.problems);
            for problem in problems.iter().filter(|problem| !listing.content.problems.contains(problem)) {
                tracing::warn!("{}: {problem}", connection.name());
            }
            let Some(fetch) = &mut listing.fetch else { return };
            match outcome {
                Ok(fetched) => {
                    let is_awaited = !fetch.has_failed && Instant::now() < fetch.worth_waiting_until;
                    let is_expected = is_awaited && (fetch.is_announced || listing.fetched.is_none());
                    self.replace(listing, fetched, is_expected);
                    (listing.fetch, listing.fetched, listing.life) = (None, Some(asked), Some(connection.life));
                }
                Err(problems) => {
                    (fetch.has_failed, listing.failed_life, listing.content.problems) =
                        (true, Some(connection.life), problems);
                }
            }
        });
        self.changes.send_replace(());
        is_done
    }

    /// Takes a list from the lock, for a server that is not running.
    pub fn seed(&self, list: List, pinned: Fetched) {
        self.get(list).send_modify(|listing| {
            self.replace(listing, pinned, true);
            (listing.fetched, listing.life, listing.is_noticed) = (Some(Instant::now()), None, false);
        });
    }

    fn replace(&self, listing: &mut Listing, fetched: Fetched, is_expected: bool) {
        let has_changed = fetched.items != listing.content.items;
        if has_changed || !listing.is_known() {
            listing.names = fetched.items.iter().map(|item| item.name.clone()).collect();
            listing.revision += u64::from(has_changed && !is_expected);
            self.version.fetch_add(1, Ordering::Release);
        }
        listing.content = fetched;
    }

    /// The server could not be started, so nobody should wait for its lists.
    pub fn note_failed_start(&self) {
        for listing in &self.each {
            listing.send_modify(|listing| listing.fetch.iter_mut().for_each(|fetch| fetch.has_failed = true));
        }
    }
}
