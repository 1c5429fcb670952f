//! Why a call has no result.

use counterfoil_core::digest::Digest;
use counterfoil_core::json::{Ambiguity, Object};
use counterfoil_core::terms::{Claim, Ending, Unmet};
use counterfoil_store::Pending;

use super::caller::Denial;
use crate::mcp::RpcError;
use crate::runs::Unusable;
use crate::target::Failure;

/// Each `reason` is for the receipt, and holds nothing that may need erasing.
pub enum Stop {
    Invalid {
        reason: String,
        error: RpcError,
    },
    Refused {
        reason: String,
        advice: String,
        /// The rules that decided, if it got as far as them.
        rules: Option<Digest>,
    },
    /// With the question for the owner, if their client takes one only as a result.
    Waiting {
        pending: Box<Pending>,
        advice: String,
        question: Option<Object>,
    },
    /// Another call has its idempotency key.
    Repeat(Claim),
    /// Its server has never started, so there is no tool to judge it against.
    Unavailable(RpcError),
    Unrecorded(counterfoil_store::Error),
    /// Its authority ended after it was sent.
    Interrupted(Ending),
    /// The time that its run allows ran out after it was sent.
    Overdue,
    Failed {
        server: String,
        failure: Failure,
    },
}

impl Stop {
    pub fn invalid(cause: impl ToString) -> Self {
        Self::Invalid { reason: cause.to_string(), error: RpcError::invalid_params(cause.to_string()) }
    }

    pub fn refused(reason: impl ToString, advice: impl ToString) -> Self {
        Self::Refused { reason: reason.to_string(), advice: advice.to_string(), rules: None }
    }
}

impl From<Ambiguity> for Stop {
    fn from(ambiguity: Ambiguity) -> Self {
        let reason = match &ambiguity {
            Ambiguity::DuplicateKey(_) => "a key appears twice".into(),
            other => other.to_string(),
        };
        Self::Invalid { reason, error: RpcError::invalid_params(ambiguity) }
    }
}

impl From<counterfoil_store::Error> for Stop {
    fn from(error: counterfoil_store::Error) -> Self {
        match error {
            counterfoil_store::Error::Unmet(unmet) => unmet.into(),
            other => Self::Unrecorded(other),
        }
    }
}

impl From<Unmet> for Stop {
    fn from(unmet: Unmet) -> Self {
        let advice = match &unmet {
            Unmet::Ended(Ending::Stopped) => "A person can run `counterfoil resume`.".into(),
            Unmet::Spent { renews: Some(time), .. } => format!("It is whole again at {time:.0}."),
            _ => String::new(),
        };
        Self::refused(unmet, advice)
    }
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Token(error) => Self::refused(error, ""),
            Denial::Store(error) => error.into(),
        }
    }
}

impl From<Unusable> for Stop {
    fn from(unusable: Unusable) -> Self {
        match unusable {
            Unusable::Store(error) => error.into(),
            other => {
                let whole = other.to_string();
                let (reason, details) = whole.split_at(whole.find('\n').unwrap_or(whole.len()));
                Self::refused(reason, details)
            }
        }
    }
}
