//! What the log holds of each call.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::budget::Money;
use crate::content::ContentId;
use crate::digest::Digest;
use crate::event::Event;
use crate::json::Json;
use crate::jws::{self, Document, JwsError};
use crate::max_tokens::TokenCount;
use crate::rules::Decision;

/// What is known of a call before it is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub id: Uuid,
    pub time: Timestamp,
    pub agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Uuid>,
    /// Absent for the commonest, `tools/call`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Absent for a resource, whose URI is an argument so that it can be erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// What was enforced on a local server, or "off".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    pub arguments: Digest,
    /// The digest of the readable arguments, where they are not the whole arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Digest>,
    pub rules: Digest,
    pub decision: Decision,
    /// Names rules and arguments, never their values, since it cannot be erased.
    pub reason: String,
    #[serde(flatten)]
    pub grounds: Grounds,
}

/// What a call came with, and what it spent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grounds {
    /// How it came to the gateway. Its request and receipt ids are the caller's word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Hop>,
    /// Its W3C `traceparent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// The call with the same idempotency key, whose answer this one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<ContentId>,
    /// Which of a route's targets it went to last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Those that it went to before, and how each ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<(String, Outcome)>,
    /// Who delegated its token, the first first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<Delegator>,
    /// The thumbprint of the key that it proved possession of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<NamedModel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<Money>,
    /// What the outside decision service said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorized: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
    /// The call whose approval and payment cover this one, which answers its question or asks after its task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<Uuid>,
    /// The digest of the readable evidence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Digest>,
    /// How many refusals share this receipt. The rest of it is of the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegator {
    pub agent: String,
    pub token: Uuid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NamedModel {
    /// The caller says so, and nothing has checked it.
    Asserted(String),
    FixedByToken(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    #[serde(flatten)]
    pub intent: Intent,
    pub outcome: Outcome,
    /// The digest of the result or error as it was delivered; absent if nothing was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Digest>,
    /// Its length. Where no tokens were counted, this shows which tools could do with a budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Only a result that has a budget is counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<TokenCount>,
    /// Each request that was sent for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hops: Vec<Hop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Streamed>,
    /// Absent if the gateway died during the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_us: Option<u64>,
}

/// The output that a target sent in pieces, as far as it got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Streamed {
    pub chunks: u64,
    pub bytes: u64,
    /// Of the result's salt, and then each chunk with a line feed.
    pub digest: Digest,
    pub complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    /// Absent for the hop that a call came by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    pub protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The id of the other gateway's receipt, or the salted digest of a plugin's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Error,
    Cancelled,
    Timeout,
    /// The call may or may not have run.
    Unknown,
    NotRun,
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// The readable part of a call. It is stored beside the log, where it can be erased.
#[derive(Clone, Debug, PartialEq)]
pub struct Payload {
    pub salt: Salt,
    pub arguments: Json,
    pub evidence: Option<Json>,
}

impl Payload {
    pub fn belongs_to(&self, intent: &Intent) -> bool {
        self.salt.digest_arguments(&self.arguments) == intent.kept.unwrap_or(intent.arguments)
            && self.evidence_digest() == intent.grounds.evidence
    }

    pub fn evidence_digest(&self) -> Option<Digest> {
        self.evidence.as_ref().map(|evidence| self.salt.digest_arguments(evidence))
    }
}

/// Whether an argument with this name is likely to say what a call was done to.
pub fn names_a_place(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["path", "file", "source", "destination", "dir", "uri", "url", "command"].iter().any(|place| key.contains(place))
}

/// Keeps guessable arguments from being read out of their digest. Arguments and result use
/// half each, so that one can be disclosed without the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Salt(pub [u8; 32]);

impl Salt {
    pub fn of_arguments(&self) -> &[u8] {
        &self.0[..16]
    }

    pub fn of_result(&self) -> &[u8] {
        &self.0[16..]
    }

    pub fn digest_arguments(&self, arguments: &Json) -> Digest {
        Digest::of(&[self.of_arguments(), arguments.text().as_bytes()])
    }

    pub fn digest_result(&self, result: &Json) -> Digest {
        Digest::of(&[self.of_result(), result.text().as_bytes()])
    }
}

impl Receipt {
    /// Of a call that has delivered nothing.
    pub fn unanswered(intent: Intent, outcome: Outcome) -> Self {
        Self {
            intent,
            outcome,
            result: None,
            bytes: None,
            tokens: None,
            hops: Vec::new(),
            stream: None,
            duration_us: None,
        }
    }
}

impl Document for Receipt {
    const TYPE: &'static str = "counterfoil-receipt";
}

/// The content of one leaf of the log.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Entry {
    Receipt(Box<Receipt>),
    Event(Event),
}

impl Entry {
    pub fn read_unverified(signed: &str) -> Result<Self, JwsError> {
        match jws::read_unverified(signed) {
            Err(JwsError::WrongType) => jws::read_unverified(signed).map(Self::Event),
            other => other.map(|receipt| Self::Receipt(Box::new(receipt))),
        }
    }

    pub fn id(&self) -> Uuid {
        match self {
            Self::Receipt(receipt) => receipt.intent.id,
            Self::Event(event) => event.id,
        }
    }
}
