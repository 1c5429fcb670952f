//! Knows the requests that go on with an earlier call, so that one call is approved, planned and paid for once.

use std::time::{Duration, Instant};

use counterfoil_core::digest::Digest;
use counterfoil_core::json::Object;
use counterfoil_core::max_tokens::MaxTokens;
use indexmap::IndexMap;
use parking_lot::Mutex;
use uuid::Uuid;

use super::admission::Aim;
use super::{Call, Caller};

/// Past any of these, a retry is judged as a new call.
const MAX_OPEN: usize = 10_000;
const MAX_ROUNDS: u32 = 100;
const MAX_AGE: Duration = Duration::from_hours(1);

/// The calls whose servers have asked for input.
#[derive(Default)]
pub struct Continuations(Mutex<IndexMap<Digest, Round>>);

struct Round {
    earlier: Earlier,
    since: Instant,
    /// The keys of its questions.
    asked: Vec<String>,
}

#[derive(Clone)]
pub struct Earlier {
    pub receipt: Uuid,
    /// What follows must go to the same place.
    pub target: String,
    /// And be in the same run. An implicit one is left out, as it may have moved to a successor.
    pub run: Option<Uuid>,
    pub max_tokens: Option<MaxTokens>,
    pub rounds: u32,
}

impl Continuations {
    pub fn note(&self, caller: &Caller, aim: &Aim, result: &Object, earlier: impl FnOnce() -> Earlier) {
        if aim.task.is_some() || result.str("resultType").as_deref() != Some("input_required") {
            return;
        }
        let asked = result.object("inputRequests").iter().map(|(key, _)| key.into()).collect();
        let mut open = self.0.lock();
        if open.len() == MAX_OPEN {
            open.shift_remove_index(0);
        }
        open.insert(key(caller, aim, result), Round { earlier: earlier(), since: Instant::now(), asked });
    }

    /// The call that this one goes on with. Each round of questions is good for one retry.
    pub fn take(&self, caller: &Caller, call: &Call, aim: &Aim) -> Option<Earlier> {
        if let Some(task) = &aim.task {
            return Some(task.origin.clone());
        }
        let has_state = call.params.get("requestState").is_some();
        call.params.get("inputResponses").map(drop).or(has_state.then_some(()))?;
        let Round { earlier, since, asked } = self.0.lock().shift_remove(&key(caller, aim, &call.params))?;
        // With neither its state nor its answers, a server would run the tool from the start.
        let answers = call.params.object("inputResponses");
        let goes_on = has_state || !asked.is_empty() && asked.iter().all(|key| answers.get(key).is_some());
        Some(earlier).filter(|earlier| goes_on && earlier.rounds < MAX_ROUNDS && since.elapsed() < MAX_AGE)
    }
}

fn key(caller: &Caller, aim: &Aim, message: &Object) -> Digest {
    Digest::of_value("continuation", &(&caller.identity, caller.token_id(), aim.digest(), message.str("requestState")))
}
