//! The requests that one connection is waiting on, under ids of our own, since callers' ids collide.

use std::collections::BTreeMap;
use std::sync::Arc;

use counterfoil_core::json::Json;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Failure;
use crate::mcp::Client;

pub type Reply = Result<Json, Failure>;

pub struct Open {
    pub reply: oneshot::Sender<Reply>,
    pub caller: Option<Caller>,
    pub last_progress: Instant,
    /// A request that stays open to carry notifications.
    pub is_stream: bool,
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
    last_id: u64,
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
        let removed = self.open.remove(&id);
        self.blame_last_suspect();
        removed
    }

    pub fn last_progress(&self, id: u64) -> Option<Instant> {
        self.open.get(&id).map(|open| open.last_progress)
    }

    pub fn note_progress(&mut self, id: u64) -> Option<Caller> {
        let open = self.open.get_mut(&id)?;
        open.last_progress = Instant::now();
        open.caller.clone()
    }

    /// A pipe does not say which call a message belongs to, so it goes with the newest.
    pub fn addressee(&self, within: Option<u64>) -> Addressee {
        let calls = self.open.iter().rev().filter(|(id, open)| within.map_or(!open.is_stream, |only| only == **id));
        let mut callers = calls.filter_map(|(id, open)| Some((*id, open.caller.as_ref()?)));
        match callers.next() {
            None if within.is_some() => Addressee::Unclear,
            None => Addressee::Anyone,
            Some((id, newest)) if callers.all(|(_, other)| other.agent == newest.agent) => {
                Addressee::Caller(id, newest.clone())
            }
            Some(_) => Addressee::Unclear,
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
