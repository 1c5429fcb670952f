//! The log's entries that are not calls: what people did to the gateway.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::content::ContentId;
use crate::inbox::Step;
use crate::jws::Document;
use crate::keys::VerifierKey;
use crate::plan::Class;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: Uuid,
    pub time: Timestamp,
    /// A local agent, or an approver.
    pub agent: String,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    /// Says which earlier payloads were erased, so that any other that is missing is known to be tampering.
    Erase {
        erased: Erased,
    },
    Revoke {
        token: Uuid,
    },
    Stop,
    Resume,
    /// The last entry that a key signs names the next.
    Rotate {
        key: VerifierKey,
        keeps_tokens: bool,
    },
    Approve {
        proposal: Uuid,
    },
    Reject {
        proposal: Uuid,
    },
    Grant {
        grant: Uuid,
        to: String,
        tool: String,
        expires: Timestamp,
    },
    Close {
        run: Uuid,
    },
    /// From now on this run's family has the class of what it has read.
    Expose {
        run: Uuid,
        class: Class,
        source: String,
    },
    Withdraw {
        grant: Uuid,
    },
    Handoff {
        capsule: ContentId,
        chain: ContentId,
        to: String,
        #[serde(flatten)]
        step: Box<Step>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Erased {
    All,
    Before(Timestamp),
    Receipt(Uuid),
}

impl Document for Event {
    const TYPE: &'static str = "counterfoil-event";
}

impl Erased {
    pub fn covers(&self, id: Uuid, time: Timestamp) -> bool {
        match self {
            Self::All => true,
            Self::Before(limit) => time < *limit,
            Self::Receipt(only) => id == *only,
        }
    }
}
