//! A server's lists: fetched whole, kept, and fetched again when there is reason to doubt them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use counterfoil_core::json::{Json, Object};
use tokio::sync::watch;
use tokio::time::Instant;

use super::connection::Connection;
use super::{Failure, Item};
use crate::mcp::{List, RpcError};

/// How long a client waits for a list that is unknown, or known to be out of date.
const WAIT: Duration = Duration::from_secs(5);
/// How long it waits when the list that we have is probably right.
const BRIEF_WAIT: Duration = Duration::from_millis(250);
/// Past this age a list is still served, while a new one is fetched.
const MAX_AGE: Duration = Duration::from_secs(5);
/// Empty pages are legal, but not for ever.
const MAX_FRUITLESS_PAGES: u32 = 50;
const MAX_PROBLEMS: usize = 20;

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
    pub items: Vec<Arc<Item>>,
    pub problems: Vec<String>,
    /// Grows whenever clients should be told of a change.
    pub revision: u64,
    /// When the items were asked for; `None` until they have first arrived.
    fetched: Option<Instant>,
    calls_seen: u64,
    /// The server has said that the list changed, and it has not been asked for since.
    is_noticed: bool,
    fetch: Option<Fetch>,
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
    pub fn want(&self, list: List, starting_since: Option<Instant>) -> (bool, Instant) {
        let (now, calls, mut plan) = (Instant::now(), self.calls.load(Ordering::Relaxed), None);
        self.get(list).send_if_modified(|listing| {
            let until = match (listing.fetch, listing.fetched) {
                (Some(fetch), _) => {
                    plan = Some((false, fetch.worth_waiting_until));
                    return false;
                }
                // One wait covers the handshake and all the first lists of a server that is slow to start.
                (_, None) => starting_since.unwrap_or(now) + WAIT,
                _ if listing.is_noticed => now + WAIT,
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
        let items = match fetch_pages(list, connection, &mut problems).await {
            Ok(items) => Some(items),
            Err(failure) if failure.code() == Some(RpcError::UNKNOWN_METHOD) => Some(Vec::new()),
            Err(failure) => {
                problems.push(format!("{} failed: {failure}", list.method()));
                None
            }
        };
        let is_done = items.is_some();
        self.get(list).send_modify(|listing| {
            for problem in problems.iter().filter(|problem| !listing.problems.contains(problem)) {
                tracing::warn!("{}: {problem}", connection.name());
            }
            listing.problems = problems;
            let Some(fetch) = &mut listing.fetch else { return };
            let Some(items) = items else { return fetch.has_failed = true };
            let is_awaited = !fetch.has_failed && Instant::now() < fetch.worth_waiting_until;
            let is_expected = is_awaited && (fetch.is_announced || listing.fetched.is_none());
            if items != listing.items || !listing.is_known() {
                listing.revision += u64::from(!is_expected && items != listing.items);
                listing.items = items;
                self.version.fetch_add(1, Ordering::Release);
            }
            (listing.fetch, listing.fetched) = (None, Some(asked));
        });
        self.changes.send_replace(());
        is_done
    }

    /// The server could not be started, so nobody should wait for its lists.
    pub fn note_failed_start(&self) {
        for listing in &self.each {
            listing.send_modify(|listing| listing.fetch.iter_mut().for_each(|fetch| fetch.has_failed = true));
        }
    }
}

async fn fetch_pages(
    list: List,
    connection: &Arc<Connection>,
    problems: &mut Vec<String>,
) -> Result<Vec<Arc<Item>>, Failure> {
    let (mut items, mut names) = (Vec::new(), HashSet::new());
    if !connection.hello().may_have(list) {
        return Ok(items);
    }
    let (limits, method) = (connection.limits(), list.method());
    let (mut params, mut fruitless, mut bytes) = (Object::default(), 0, 0);
    loop {
        let page = connection.request_for_self(method, params.clone()).await?.detached();
        let listed = page.get(list.key());
        let listed = listed.as_ref().and_then(Json::as_array);
        let count_before = items.len();
        for json in listed.ok_or_else(|| Failure::Lost(format!("its reply has no list of {}", list.key())))? {
            problems.truncate(MAX_PROBLEMS);
            match Item::check(list, &json, connection.needs_mirrors(), problems)
                .filter(|item| names.insert(item.name.clone()))
            {
                Some(_) if items.len() == limits.tools => {
                    problems.push(format!("only its first {} {} are listed (limits.tools)", limits.tools, list.key()));
                    return Ok(items);
                }
                item => items.extend(item.map(Arc::new)),
            }
        }
        let Some(cursor) = page.get("nextCursor").filter(Json::is_string) else { return Ok(items) };
        fruitless = if items.len() == count_before { fruitless + 1 } else { 0 };
        bytes += page.text().len();
        if fruitless > 0 && params.get("cursor") == Some(&cursor) || fruitless > MAX_FRUITLESS_PAGES {
            problems.push(format!("the pages of {method} never end"));
            return Ok(items);
        }
        if bytes > limits.message_bytes {
            problems.push(format!("{method} was cut at {} bytes (limits.message_bytes)", limits.message_bytes));
            return Ok(items);
        }
        params.set("cursor", cursor);
    }
}
