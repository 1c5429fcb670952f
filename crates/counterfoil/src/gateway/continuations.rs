//! Knows the requests that go on with an earlier call, so that one call is approved and paid for once.

use counterfoil_core::digest::Digest;
use counterfoil_core::json::Object;
use indexmap::IndexMap;
use parking_lot::Mutex;
use uuid::Uuid;

use super::admission::Aim;
use super::{Call, Caller};

/// Past this the oldest is forgotten, and its retry is judged as a new call.
const MAX_OPEN: usize = 10_000;

/// The calls whose servers have asked for input, each with its receipt.
#[derive(Default)]
pub struct Continuations(Mutex<IndexMap<Digest, Uuid>>);

impl Continuations {
    pub fn note(&self, caller: &Caller, aim: &Aim, result: &Object, receipt: Uuid) {
        if aim.task.is_none() && result.str("resultType").as_deref() == Some("input_required") {
            let mut open = self.0.lock();
            if open.len() == MAX_OPEN {
                open.shift_remove_index(0);
            }
            open.insert(key(caller, aim, result), receipt);
        }
    }

    /// The receipt of the call that this one goes on with. Each question is good for one answer.
    pub fn take(&self, caller: &Caller, call: &Call, aim: &Aim) -> Option<Uuid> {
        if let Some(task) = &aim.task {
            return Some(task.receipt);
        }
        call.params.get("requestState").or(call.params.get("inputResponses"))?;
        self.0.lock().shift_remove(&key(caller, aim, &call.params))
    }
}

fn key(caller: &Caller, aim: &Aim, message: &Object) -> Digest {
    Digest::of_value("continuation", &(&caller.identity, caller.token_id(), aim.digest(), message.str("requestState")))
}
