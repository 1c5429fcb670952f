//! The log as a stranger sees it: an RFC 6962 Merkle tree, in the formats of C2SP.

mod audit;
mod checkpoint;
pub mod merkle;
mod proof;
mod reasons;
pub mod tiles;

pub use audit::Audit;
pub use checkpoint::Checkpoint;
pub use proof::Proof;
pub use reasons::{Archive, Reasons};

use crate::jws::JwsError;

/// Why a log, or a piece of one, is not to be believed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("not a well-formed {0}")]
    Malformed(&'static str),
    #[error(
        "the checkpoint has no valid signature from this key of {0}; if the key was rotated, use the one of that time"
    )]
    UnsignedCheckpoint(String),
    #[error("entry {index} was changed: {cause}")]
    BadEntry { index: u64, cause: JwsError },
    #[error("entry {0} was removed")]
    Missing(u64),
    #[error("entry {0} is not the one that was stored there: entries were replaced, removed or reordered")]
    Misplaced(u64),
    #[error("the readable arguments of entry {0} were changed")]
    ChangedPayload(u64),
    #[error("the readable arguments of entry {0} are gone, and no erasure covers them")]
    MissingPayload(u64),
    #[error("the log has {found} entries, but a checkpoint signed {signed}: its tail was cut, or it was rolled back")]
    Cut { found: u64, signed: u64 },
    #[error("the first {0} entries are not those that a checkpoint signed: the log was rewritten or rolled back")]
    Forked(u64),
    #[error("entry {index} cannot be accounted for: {cause}")]
    Unexplained { index: u64, cause: String },
    #[error("the log's keys are not those that its rotations name")]
    OtherKeys,
    #[error("the proof does not lead from its receipt to its checkpoint")]
    BadProof,
}

#[cfg(test)]
mod tests;
