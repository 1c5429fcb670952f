//! The requests that one connection is waiting on, under ids of our own, since callers' ids collide.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use counterfoil_core::json::Json;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Failure;
use crate::mcp::{Client, Nobody};

const MAX_LINGERING: usize = 1024;
/// How long a server is taken to be at work on a request that it never answers.
const LINGER: Duration = Duration::from_mins(10);

pub type Reply = Result<Json, Failure>;

pub struct Open {
    pub reply: oneshot::Sender<Reply>,
    pub caller: Option<Caller>,
    pub last_progress: Instant,
    /// A request that stays open to carry notifications.
    pub is_stream: bool,
    /// Its work goes on after its reply.
    pub is_task: bool,
    /// How many of the server's requests are being put to its client.
    pub questions: usize,
}

#[derive(Clone)]
pub struct Caller {
    pub agent: Arc<str>,
    pub client: Arc<dyn Client>,
    pub progress_token: Option<Json>,
}

/// Whose a message from the server is.
pub enum Addressee {
    Caller(u64, Caller),
    /// No call is open.
    Anyone,
    /// It could belong to one agent or another, who must not see each other's.
    Unclear,
}

#[derive(Default)]
pub struct OpenRequests {
    open: BTreeMap<u64, Open>,
    /// Requests that are over for us, though the server may still be at work on them.
    lingering: BTreeMap<u64, (Caller, Instant)>,
    last_id: u64,
    last_closed: Option<Instant>,
    /// A reply came that named no request. It was for one of those up to this id.
    garbled: Option<(u64, String)>,
}

impl OpenRequests {
    pub fn insert(&mut self, open: Open) -> u64 {
        self.last_id += 1;
        self.open.insert(self.last_id, open);
        self.last_id
    }

    pub fn contains(&self, id: u64) -> bool {
        self.open.contains_key(&id)
    }

    pub fn remove(&mut self, id: u64) -> Option<Open> {
        let Some(removed) = self.open.remove(&id) else {
            // A late reply says that the work is over.
            self.lingering.remove(&id);
            return None;
        };
        self.last_closed = Some(Instant::now());
        if removed.is_task {
            self.linger(id, removed.caller.clone());
        }
        self.blame_last_suspect();
        Some(removed)
    }

    /// Removes a request that was given up, if it is still open.
    pub fn abandon(&mut self, id: u64) -> Option<Open> {
        let abandoned = self.contains(id).then(|| self.remove(id))??;
        // Its agent is remembered, but its client is told no more.
        let caller = abandoned.caller.as_ref().filter(|_| !abandoned.is_stream);
        self.linger(id, caller.map(|it| Caller { progress_token: None, client: Arc::new(Nobody), ..it.clone() }));
        Some(abandoned)
    }

    fn linger(&mut self, id: u64, caller: Option<Caller>) {
        self.lingering.extend(caller.map(|caller| (id, (caller, Instant::now()))));
        if self.lingering.len() > MAX_LINGERING {
            self.lingering.pop_first();
        }
    }

    pub fn idle_since(&self) -> Option<Instant> {
        self.last_closed.filter(|_| self.open.values().all(|open| open.is_stream))
    }

    pub fn is_stream(&self, id: u64) -> bool {
        self.open.get(&id).is_some_and(|open| open.is_stream)
    }

    pub fn count_questions(&mut self, id: u64, change: isize) {
        self.open.entry(id).and_modify(|open| open.questions = open.questions.saturating_add_signed(change));
    }

    pub fn last_progress(&self, id: u64) -> Option<Instant> {
        self.open.get(&id).map(|open| open.last_progress)
    }

    pub fn note_progress(&mut self, id: u64) -> Option<Caller> {
        let Some(open) = self.open.get_mut(&id) else {
            return self.lingering.get(&id).map(|(caller, _)| caller.clone());
        };
        open.last_progress = Instant::now();
        open.caller.clone()
    }

    /// A pipe does not say which call a message belongs to, so it goes with the newest that is not
    /// waiting for an answer already.
    pub fn addressee(&self, within: Option<u64>) -> Addressee {
        let open = || self.open.iter().filter(|(id, open)| within.map_or(!open.is_stream, |only| only == **id));
        let callers = || open().filter_map(|(id, open)| Some((*id, open.caller.as_ref()?, open.questions == 0)));
        let lingering = self.lingering.values().filter(|(_, since)| within.is_none() && since.elapsed() < LINGER);
        let mut suspects = callers().map(|(_, caller, _)| caller).chain(lingering.map(|(caller, _)| caller));
        match callers().max_by_key(|(id, _, is_free)| (*is_free, *id)) {
            None if within.is_none() => Addressee::Anyone,
            Some((id, caller, _)) if suspects.all(|other| other.agent == caller.agent) => {
                Addressee::Caller(id, caller.clone())
            }
            _ => Addressee::Unclear,
        }
    }

    /// Whichever open request is left when the others have been answered has lost its reply.
    pub fn note_garbled(&mut self, reason: String) {
        self.garbled = Some((self.last_id, reason));
        self.blame_last_suspect();
    }

    fn blame_last_suspect(&mut self) {
        let Some((newest, reason)) = self.garbled.take() else { return };
        let mut suspects = self.open.range(..=newest).filter(|(_, open)| !open.is_stream).map(|(id, _)| *id);
        match (suspects.next(), suspects.next()) {
            (Some(id), None) => self.settle(id, Err(Failure::Lost(reason))),
            (Some(_), Some(_)) => self.garbled = Some((newest, reason)),
            (None, _) => {}
        }
    }

    /// A second reply, or one to a request that was given up, finds nothing.
    pub fn settle(&mut self, id: u64, reply: Reply) {
        if let Some(open) = self.remove(id) {
            let _ = open.reply.send(reply);
        }
    }

    pub fn fail_all(&mut self, reason: &str) {
        for open in std::mem::take(&mut self.open).into_values() {
            let _ = open.reply.send(Err(Failure::Lost(reason.into())));
        }
    }
}
