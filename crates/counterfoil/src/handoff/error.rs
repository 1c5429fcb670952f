//! Why a handoff was not done.

use std::fmt::Display;

use counterfoil_core::capsule::CapsuleError;
use counterfoil_core::inbox::InboxError;
use counterfoil_core::token::TokenError;
use serde::{Deserialize, Serialize};

use crate::gateway::Denial;
use crate::runs::Unusable;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct HandoffError {
    pub fault: Fault,
    pub message: String,
}

/// What a program needs to know of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Invalid,
    Refused,
    /// For people to approve it.
    Waiting,
    Unknown,
    /// The capsule is not in the state that this needs.
    Conflict,
    Full,
    Unavailable,
}

impl Fault {
    pub fn because(self, cause: impl Display) -> HandoffError {
        HandoffError { fault: self, message: cause.to_string() }
    }
}

impl From<InboxError> for HandoffError {
    fn from(error: InboxError) -> Self {
        let fault = match error {
            InboxError::Unknown(_) => Fault::Unknown,
            InboxError::Full { .. } => Fault::Full,
            _ => Fault::Conflict,
        };
        fault.because(error)
    }
}

impl From<CapsuleError> for HandoffError {
    fn from(error: CapsuleError) -> Self {
        Fault::Refused.because(error)
    }
}

impl From<TokenError> for HandoffError {
    fn from(error: TokenError) -> Self {
        Fault::Refused.because(error)
    }
}

impl From<counterfoil_store::Error> for HandoffError {
    fn from(error: counterfoil_store::Error) -> Self {
        Fault::Unavailable.because(error)
    }
}

impl From<Unusable> for HandoffError {
    fn from(error: Unusable) -> Self {
        if let Unusable::Store(error) = error { error.into() } else { Fault::Refused.because(error) }
    }
}

impl From<Denial> for HandoffError {
    fn from(denial: Denial) -> Self {
        if let Denial::Store(error) = denial { error.into() } else { Fault::Refused.because(denial) }
    }
}
