//! The life of one capsule in one inbox.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::capsule::Signer;
use crate::content::ContentId;
use crate::max_tokens::Tokenizer;

pub const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    #[serde(flatten)]
    pub state: State,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// What its last holder gave as the reason for giving it up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum State {
    Ready,
    Leased(Lease),
    Dead { cause: Cause },
    Acknowledged,
    Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    #[serde(rename = "lease")]
    pub id: Uuid,
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Attempts,
    Expired,
    Quarantined,
    Unreadable,
}

#[derive(Clone, Debug)]
pub enum Change {
    Extend(Lease),
    Ack { lease: Uuid },
    Nack { lease: Uuid, reason: Option<String>, quarantines: bool },
    Requeue,
    Drop,
}

/// What the log is told. It has nothing that an agent wrote, as the log cannot be erased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    Sent {
        parent: Option<ContentId>,
        is_reply: bool,
        hop: u32,
        signed_by: Signer,
    },
    /// With no `until`, it was acknowledged by being taken.
    Delivered {
        attempt: u32,
        until: Option<Timestamp>,
        delivery: Delivery,
    },
    Extended {
        until: Timestamp,
    },
    Acknowledged,
    Returned,
    Lapsed,
    DeadLettered {
        cause: Cause,
    },
    Requeued,
    Dropped,
}

/// Of the exact text that a recipient is given.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub digest: ContentId,
    pub bytes: u64,
    pub tokens: u64,
    pub tokenizer: Tokenizer,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InboxError {
    /// One that is somebody else's is unknown too.
    #[error("there is no capsule {0} for this agent")]
    Unknown(ContentId),
    #[error("that is not the capsule's live lease; it is {0}")]
    Stale(State),
    #[error("only a dead letter can be requeued or dropped; it is {0}")]
    NotDead(State),
    #[error("the capsule has expired, so it can only be dropped")]
    Expired,
    #[error("the inbox of {recipient} is full: it holds {held} capsules, dead letters included (handoff.inbox)")]
    Full { recipient: String, held: u64 },
}

impl Letter {
    pub fn new(expires: Option<Timestamp>) -> Self {
        Self { state: State::Ready, attempts: 0, expires, reason: None }
    }

    /// When time alone will next change it. Its holder may finish with one that expires meanwhile.
    pub fn due(&self) -> Option<Timestamp> {
        match self.state {
            State::Ready => self.expires,
            State::Leased(lease) => Some(lease.until),
            _ => None,
        }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.state, State::Acknowledged | State::Dropped)
    }

    /// For one that is due.
    pub fn lapse(&mut self) -> Step {
        match self.state {
            State::Ready => self.bury(Cause::Expired),
            State::Leased(_) => self.give_back(Step::Lapsed),
            _ => self.bury(Cause::Unreadable),
        }
    }

    /// For one that is ready.
    pub fn deliver(&mut self, lease: Option<Lease>, delivery: Delivery) -> Step {
        (self.attempts, self.state) = (self.attempts + 1, lease.map_or(State::Acknowledged, State::Leased));
        Step::Delivered { attempt: self.attempts, until: lease.map(|lease| lease.until), delivery }
    }

    pub fn bury(&mut self, cause: Cause) -> Step {
        self.enter(State::Dead { cause }, Step::DeadLettered { cause })
    }

    /// For one that is not due.
    pub fn change(&mut self, change: Change, now: Timestamp) -> Result<Step, InboxError> {
        match (&change, self.state) {
            (Change::Requeue | Change::Drop, State::Dead { .. }) => {}
            (Change::Requeue | Change::Drop, state) => return Err(InboxError::NotDead(state)),
            (
                Change::Extend(Lease { id: lease, .. }) | Change::Ack { lease } | Change::Nack { lease, .. },
                State::Leased(live),
            ) if live.id == *lease => {}
            (_, state) => return Err(InboxError::Stale(state)),
        }
        Ok(match change {
            Change::Extend(lease) => self.enter(State::Leased(lease), Step::Extended { until: lease.until }),
            Change::Ack { .. } => self.enter(State::Acknowledged, Step::Acknowledged),
            Change::Nack { reason, quarantines, .. } => {
                self.reason = reason;
                if quarantines { self.bury(Cause::Quarantined) } else { self.give_back(Step::Returned) }
            }
            Change::Requeue if self.expires.is_some_and(|expires| expires <= now) => return Err(InboxError::Expired),
            Change::Requeue => {
                *self = Self::new(self.expires);
                Step::Requeued
            }
            Change::Drop => self.enter(State::Dropped, Step::Dropped),
        })
    }

    fn give_back(&mut self, step: Step) -> Step {
        if self.attempts < MAX_ATTEMPTS { self.enter(State::Ready, step) } else { self.bury(Cause::Attempts) }
    }

    fn enter(&mut self, state: State, step: Step) -> Step {
        self.state = state;
        step
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ready => out.write_str("waiting to be taken"),
            Self::Leased(lease) => write!(out, "leased until {:.0}", lease.until),
            Self::Dead { cause } => write!(out, "a dead letter, as {cause}"),
            Self::Acknowledged => out.write_str("acknowledged"),
            Self::Dropped => out.write_str("dropped"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Attempts => write!(out, "{MAX_ATTEMPTS} attempts failed"),
            Self::Expired => out.write_str("it expired"),
            Self::Quarantined => out.write_str("its holder quarantined it"),
            Self::Unreadable => out.write_str("it could not be read"),
        }
    }
}
