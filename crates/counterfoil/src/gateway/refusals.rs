//! Keeps a flood of refusals from filling the disk: past a rate, an agent's share one counted receipt.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use counterfoil_core::receipt::{Intent, Outcome, Payload, Receipt};
use counterfoil_store::{Durability, Queued, Store};
use parking_lot::Mutex;
use uuid::Uuid;

const WINDOW: Duration = Duration::from_hours(1);
const SHARED_FOR: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Refusals(Mutex<HashMap<String, Tally>>);

struct Tally {
    since: Instant,
    count: u64,
    shared: Option<(Instant, Intent, Payload)>,
}

impl Refusals {
    /// Counts a refusal. Past `most`, returns the id of the receipt that it shares, and the write that counts it there.
    /// Until it is closed that receipt is an open intent, so a crash loses nothing of its count.
    pub fn count<'a>(
        &self,
        store: &'a Store,
        agent: &str,
        most: u64,
        intent: &Intent,
        payload: &Payload,
    ) -> Option<(Uuid, Queued<'a>)> {
        let mut tallies = self.0.lock();
        let tally =
            tallies.entry(agent.into()).or_insert_with(|| Tally { since: Instant::now(), count: 0, shared: None });
        tally.count += 1;
        if tally.count <= most {
            return None;
        }
        let (_, shared, payload) =
            tally.shared.get_or_insert_with(|| (Instant::now(), intent.clone(), payload.clone()));
        *shared.grounds.count.get_or_insert(0) += 1;
        Some((shared.id, store.begin_call(shared, payload.clone(), Default::default(), Durability::Flushed)))
    }

    pub fn is_flooding(&self, agent: &str, most: u64) -> bool {
        self.0.lock().get(agent).is_some_and(|tally| tally.count > most)
    }

    /// Puts into the log the shared receipts that are due, or all of them.
    pub fn close(&self, store: &Store, all: bool) {
        self.0.lock().retain(|_, tally| {
            let is_over = tally.since.elapsed() > WINDOW;
            if let Some((_, intent, payload)) =
                tally.shared.take_if(|(since, ..)| all || is_over || since.elapsed() > SHARED_FOR)
            {
                let receipt = Receipt::unanswered(intent, Outcome::NotRun);
                drop(store.finish_call(&receipt, payload, Default::default()));
            }
            !is_over
        });
    }
}
