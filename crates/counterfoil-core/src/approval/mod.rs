//! Approvals by people: a signed proposal, and their signatures over it.

mod grant;
mod signature;
mod ssh;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use grant::{Grant, places};
pub use signature::{Answer, ApproverKey};

use crate::budget::Money;
use crate::digest::Digest;
use crate::evidence::StatedIntent;
use crate::jws::Document;
use crate::keys::PublicKey;
use crate::terms::Ticket;

/// The approver who owns the state folder.
pub const OWNER: &str = "owner";

pub type Approvers = BTreeMap<String, Vec<ApproverKey>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quorum {
    pub needed: usize,
    pub approvers: BTreeSet<String>,
}

/// All that an approval is for. If any of it changes, people are asked again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub agents: Vec<String>,
    pub token: Option<Uuid>,
    pub method: String,
    /// A tool, a prompt or a URI.
    pub name: String,
    pub pin: Digest,
    /// See [`crate::evidence::call_digest`].
    pub call: Digest,
    pub intent: Option<StatedIntent>,
    pub price: Option<Money>,
    pub rules: Digest,
    pub reason: String,
    /// Each must be met.
    pub quorums: BTreeSet<Quorum>,
    pub eligible: Approvers,
    /// Those in a quorum who may be the requester. They can only reject.
    pub barred: Approvers,
    /// The rules that ask, if a standing grant could answer them.
    pub askers: Option<BTreeSet<Digest>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proposal {
    pub id: Uuid,
    pub time: Timestamp,
    pub deadline: Timestamp,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vote {
    pub approver: String,
    pub answer: Answer,
    pub signature: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ApprovalError {
    #[error("it is not a signature over this proposal by anyone who may approve it")]
    NotEligible,
    #[error("the proposal's deadline passed at {0}")]
    Late(Timestamp),
}

impl Document for Proposal {
    const TYPE: &'static str = "counterfoil-proposal";
}

impl Quorum {
    pub fn owner() -> Self {
        Self { needed: 1, approvers: [OWNER.into()].into() }
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.approvers.len() > 1 {
            write!(out, "{} of ", self.needed)?;
        }
        out.write_str(&self.approvers.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
    }
}

/// Those in the quorums, and apart from them the requester: anyone with the name of one of its agents, or the key of one of its links.
pub fn eligible(
    known: &Approvers,
    quorums: &BTreeSet<Quorum>,
    agents: &[String],
    holders: &[PublicKey],
) -> (Approvers, Approvers) {
    let is_requester = |name: &str, keys: &[ApproverKey]| {
        name != OWNER && agents.iter().any(|agent| agent.to_lowercase() == name.to_lowercase())
            || holders.iter().any(|holder| keys.contains(&(*holder).into()))
    };
    let is_asked = |name: &String| quorums.iter().any(|quorum| quorum.approvers.contains(name));
    known.clone().into_iter().filter(|(name, _)| is_asked(name)).partition(|(name, keys)| !is_requester(name, keys))
}

impl Question {
    pub fn digest(&self) -> Digest {
        Digest::of_value("question", self)
    }

    /// Each person counts once, however often they are named.
    pub fn is_met_by(&self, approvers: &[&str]) -> bool {
        let counts = |name: &&String| approvers.contains(&name.as_str()) && self.eligible.contains_key(*name);
        self.quorums.iter().all(|quorum| quorum.approvers.iter().filter(counts).count() >= quorum.needed)
    }

    pub fn is_approved_by(&self, votes: &[Vote]) -> bool {
        votes.iter().all(|vote| vote.answer == Answer::Approve)
            && self.is_met_by(&votes.iter().map(|vote| vote.approver.as_str()).collect::<Vec<_>>())
    }

    /// Such as "2 of ana, bo, cy".
    pub fn who_decides(&self) -> String {
        self.quorums.iter().map(Quorum::to_string).collect::<Vec<_>>().join(" and ")
    }
}

impl Proposal {
    /// `signed` is this proposal as the gateway signed it, which is what people sign in turn.
    pub fn vote(&self, signed: &str, signature: &str, now: Timestamp) -> Result<Vote, ApprovalError> {
        if now >= self.deadline {
            return Err(ApprovalError::Late(self.deadline));
        }
        let vote = self.question.eligible.iter().chain(&self.question.barred).find_map(|(name, keys)| {
            let may_give = |answer: &Answer| *answer == Answer::Reject || self.question.eligible.contains_key(name);
            let answer = keys.iter().find_map(|key| key.answer(signed, signature)).filter(may_give)?;
            Some(Vote { approver: name.clone(), answer, signature: signature.trim().into() })
        });
        vote.ok_or(ApprovalError::NotEligible)
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { id: self.id, kind: "approval", expires: self.deadline }
    }
}

#[cfg(test)]
mod tests;
