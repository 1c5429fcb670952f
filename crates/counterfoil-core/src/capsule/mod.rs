//! Capsules: a task for another agent, signed, and named by the digest of what was signed.

mod account;
mod contents;
mod parcel;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

pub use account::{Account, Spend};
pub use contents::{Contents, Note, Reference};
pub use parcel::Parcel;

use crate::content::{ContentId, schema};
use crate::digest::Digest;
use crate::jws::{Document, Envelope, JwsError};
use crate::keys::PublicKey;
use crate::plan::Class;
use crate::run::Allowance;
use crate::token::Effort;

pub const MAX_BYTES: usize = 64 << 10;
const MAX_TASK_BYTES: usize = 8 << 10;
const MAX_ADDRESS_BYTES: usize = 1024;

schema!(CapsuleSchema = "counterfoil.capsule/1");

/// It holds no time of sending, so that sending it again makes the same capsule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capsule {
    pub schema: CapsuleSchema,
    pub from: String,
    pub signed_by: Signer,
    pub recipients: BTreeSet<String>,
    pub task: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub contents: Contents,
    /// With one, `contents` has only what differs from that capsule's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<ContentId>,
    pub class: Class,
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Account,
    /// The ceiling of the run that its recipient is given a token for. The token travels beside it.
    #[serde(default, deserialize_with = "modest_allowance", skip_serializing_if = "Option::is_none")]
    pub authority: Option<Allowance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    pub chain: Chain,
    /// Tells apart capsules that are otherwise the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signer {
    Sender,
    /// In the name of a sender that it has authenticated.
    Gateway,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chain {
    /// That of its first capsule, which cannot hold its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<ContentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ContentId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_reply: bool,
    /// Who began it.
    pub owner: String,
    /// The agent that answers for the owner.
    pub payer: String,
    pub hop: u32,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CapsuleError {
    #[error("the capsule is not valid: {0}")]
    Invalid(#[from] JwsError),
    #[error("the capsule is not valid: {0}")]
    Malformed(&'static str),
    #[error("the capsule is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("a `task` is 1 to {MAX_TASK_BYTES} bytes; put the rest in a note or a file")]
    Task,
    #[error("the capsule expired at {0}")]
    Expired(Timestamp),
    #[error("the capsule does not allow the recipient {0}")]
    NotAllowed(String),
    #[error("a chain has at most {0} hops (handoff.max_hops)")]
    TooFar(u32),
    #[error("the budget of {0} is more than its parent has left")]
    OverBudget(&'static str),
}

impl Document for Capsule {
    const TYPE: &'static str = "counterfoil-capsule";
}

impl Capsule {
    /// Signing it again leaves its id as it is.
    pub fn id_of(signed: &str) -> Result<ContentId, CapsuleError> {
        Ok(ContentId(Digest::of(&[&Self::envelope(signed)?.payload()?])))
    }

    /// `key` is the one that is pinned for its signer. Any that it brings is ignored.
    pub fn verify(signed: &str, key: PublicKey) -> Result<Self, CapsuleError> {
        Ok(Self::envelope(signed)?.verify(key)?)
    }

    pub fn read_unverified(signed: &str) -> Result<Self, CapsuleError> {
        Ok(Self::envelope(signed)?.read()?)
    }

    fn envelope(signed: &str) -> Result<Envelope<'_>, CapsuleError> {
        if signed.len() > MAX_BYTES { Err(CapsuleError::TooLong) } else { Ok(Envelope::open(signed)?) }
    }

    /// Whether it may be queued for this recipient, wherever it is from.
    pub fn check(&self, recipient: &str, max_hops: u32, now: Timestamp) -> Result<(), CapsuleError> {
        let is_address = |name: &String| {
            (1..=MAX_ADDRESS_BYTES).contains(&name.len())
                && !name.contains(char::is_control)
                && name.trim() == name
                && !name.starts_with('@')
        };
        let Chain { id, parent, is_reply, hop, .. } = self.chain;
        match self.expires {
            _ if self.task.trim().is_empty() || self.task.len() > MAX_TASK_BYTES => Err(CapsuleError::Task),
            _ if !self.recipients.iter().chain([&self.from]).all(is_address) => Err(CapsuleError::Malformed(
                "an agent's name is empty or too long, begins with @, or has stray blanks or controls",
            )),
            _ if id.is_some() != parent.is_some() || is_reply && parent.is_none() => {
                Err(CapsuleError::Malformed("only the first of a chain has no `chain.id` and no `chain.parent`"))
            }
            _ if is_reply && self.authority.is_some() => Err(CapsuleError::Malformed("a reply carries no `authority`")),
            _ if self.authority.as_ref().is_some_and(Allowance::names_everything) => Err(CapsuleError::Malformed(
                r#"its `authority` must name what it lends, such as "tools": ["files__read_*"]"#,
            )),
            _ if !self.recipients.contains(recipient) => Err(CapsuleError::NotAllowed(recipient.into())),
            _ if hop > max_hops && !is_reply => Err(CapsuleError::TooFar(max_hops)),
            Some(expires) if expires <= now => Err(CapsuleError::Expired(expires)),
            _ => Ok(()),
        }
    }

    /// The capsule that it would be with no base. `base` is whole itself.
    pub fn resolved(self, base: Option<&Self>) -> Self {
        let contents = base.map(|base| base.contents.clone()).unwrap_or_default().changed_by(self.contents);
        Self { contents, base: None, ..self }
    }
}

impl Chain {
    pub fn begun_by(owner: &str, payer: &str) -> Self {
        Self { id: None, parent: None, is_reply: false, owner: owner.into(), payer: payer.into(), hop: 1 }
    }

    /// A reply is no further hop, so the last agent of the longest chain can still answer.
    pub fn after(&self, parent: ContentId, is_reply: bool) -> Self {
        let hop = self.hop.saturating_add(u32::from(!is_reply));
        Self { id: self.id.or(Some(parent)), parent: Some(parent), is_reply, hop, ..self.clone() }
    }
}

/// The name of a caller's inbox. A sub-agent chooses its own name, so its address begins with those above it.
pub fn address(agents: &[String]) -> String {
    let mut names: Vec<_> = agents.iter().map(|name| name.replace('%', "%25").replace('>', "%3E")).collect();
    names.dedup();
    names.join(">")
}

/// Its globs come from an agent, and are counted before they are compiled.
pub fn modest_allowance<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Allowance>, D::Error> {
    let value = Value::deserialize(input)?;
    Effort::default().add(&json!({"grants": [value]})).map_err(D::Error::custom)?;
    serde_json::from_value(value).map_err(D::Error::custom)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests;
