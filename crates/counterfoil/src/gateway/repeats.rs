//! A call that is sent again with the same idempotency key gets the first one's answer, and its tool runs once.

use std::time::{Duration, Instant};

use counterfoil_core::digest::Digest;
use counterfoil_core::receipt::Outcome;
use counterfoil_core::terms::Claim;
use counterfoil_store::Claimant;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::admission::Aim;
use super::judgement::Judged;
use super::record::Record;
use super::stop::Stop;
use super::{Access, Call, Reply, Standing};
use crate::mcp::{self, RpcError};
use crate::runs::Live;

const MAX_POLL: Duration = Duration::from_millis(50);

/// Answers up to this size are always kept, as they take little more than their receipts.
const SMALL_ANSWER: usize = 16 << 10;
const ROOM: usize = 512 << 20;

/// Bounds the disk that larger answers take: when this process began to count them, and their bytes since.
#[derive(Default)]
pub struct AnswerRoom(Mutex<Option<(Instant, usize)>>);

impl AnswerRoom {
    pub fn take(&self, bytes: usize) -> bool {
        bytes <= SMALL_ANSWER || {
            let mut counted = self.0.lock();
            counted.take_if(|(since, _)| since.elapsed() > Claim::LASTS.duration());
            let (_, taken) = counted.get_or_insert((Instant::now(), 0));
            (*taken + bytes <= ROOM).then(|| *taken += bytes).is_some()
        }
    }
}

impl Access {
    pub(super) fn claim(&self, call: &Call, aim: &Aim, run: &Live) -> Option<Claim> {
        let key = call.evidence.idempotency_key.as_ref().filter(|_| aim.task.is_none())?;
        // Each round of a server's questions is a call of its own.
        let round = ["requestState", "inputResponses"].map(|key| call.params.get(key));
        let key = Digest::of_value("claim", &(run.run.line, &self.caller.identity, key, aim.digest(), round));
        let scope = call.evidence.idempotency_scope.as_ref().map(|scope| Digest::of(&[scope.as_bytes()]).as_id());
        Some(Claim { key: key.as_id(), scope })
    }

    /// The intent's commit finds every repeat. This is for one that would not get so far, as its first has used up
    /// the approval or the nonce; or for which a server would be started in vain.
    pub(super) fn check_not_repeat(&self, judged: &Judged, is_refused: bool) -> Result<(), Stop> {
        let is_asleep = || judged.route.legs.iter().flat_map(|leg| &leg.member).any(|member| !member.instance.is_up());
        match judged.terms.claim.filter(|_| is_refused || judged.asking.is_needed() || is_asleep()) {
            Some(claim) if self.gateway.store.claimant(&claim, judged.terms.now)?.is_some() => Err(Stop::Repeat(claim)),
            _ => Ok(()),
        }
    }

    /// Returns none if the first call turns out not to have been sent, so that this one may be.
    pub(super) async fn replay(&self, claim: Claim, record: &mut Record<'_>) -> Result<Option<Reply>, Stop> {
        let started = Instant::now();
        let Claimant { call, answer, .. } = loop {
            match self.gateway.store.claimant(&claim, Timestamp::now())? {
                None => return Ok(None),
                Some(first) if !first.is_open => break first,
                Some(_) if started.elapsed() > self.gateway.limits().call_timeout => {
                    return Err(Stop::refused("it repeats a call that is still running", "Send it again later."));
                }
                // It may be another process's, so there is nothing to be woken by.
                Some(_) => tokio::time::sleep((started.elapsed() / 8).min(MAX_POLL)).await,
            }
        };
        self.check()?;
        record.note_repeat(call);
        let answer = answer.ok_or_else(|| {
            Stop::refused(
                format_args!("it repeats the call {call}, which may have run, and whose answer is not kept"),
                "Find out whether it did. To run it again, use a new key.",
            )
        })?;
        let answer = answer.map_err(|error| RpcError(error.as_object().unwrap_or_default()));
        let is_ok = answer.as_ref().is_ok_and(|result| !mcp::is_error(&result.as_object().unwrap_or_default()));
        let outcome = if is_ok { Outcome::Ok } else { Outcome::Error };
        Ok(Some(Reply { answer, standing: Standing::Sound, outcome, receipt: Some(call) }))
    }
}
