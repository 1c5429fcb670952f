//! Durable storage for the log and for what calls spend, in one SQLite file that several processes may share.
//!
//! [`Store`] writes and [`Reader`] reads. Opening a store always recovers it: calls that a dead
//! process left open get receipts, and the log is checked against the checkpoint kept beside it.

mod blobs;
mod capsules;
mod checkpoint_file;
mod claims;
mod commit;
mod database;
mod events;
mod handoffs;
mod inbox;
pub mod key_file;
mod ledger;
mod liveness;
mod originals;
mod proposals;
mod reader;
mod runs;
mod schema;
mod standing;
mod store;

use std::io;
use std::sync::Arc;

use counterfoil_core::log::Flaw;
use counterfoil_core::terms::Unmet;

pub use capsules::{Carried, Filed, Posting};
pub use claims::{Claimant, Settlement};
pub use commit::Queued;
pub use inbox::{Done, Order};
pub use originals::{Holding, Original};
pub use proposals::Pending;
pub use reader::{Reader, Row};
pub use runs::NewRun;
pub use standing::Standing;
pub use store::{Actor, Belongings, Durability, MissingCheckpoint, Store, new_id};

pub const DATABASE_FILE: &str = "store.db";
pub const KEY_FILE: &str = "key.jwk";
pub const CHECKPOINT_FILE: &str = "checkpoint";

/// Cloneable, since every call in a batch shares the batch's fate.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was written for this call. It is no fault of the store's.
    #[error(transparent)]
    Unmet(#[from] Unmet),
    #[error("the log is signed by a key that {KEY_FILE} does not hold; restore both from the same backup")]
    OtherKey,
    #[error("the store failed: {0}")]
    Database(Arc<rusqlite::Error>),
    #[error("the store's files cannot be used: {0}")]
    Files(Arc<io::Error>),
    #[error("the disk failed to flush, so nothing more will be stored: {0}")]
    Flush(Arc<io::Error>),
    #[error("the store is busy: another process has held its lock for too long")]
    Busy,
    #[error("the store is closed")]
    Closed,
    #[error("the store has format {0}, from a newer Counterfoil")]
    Newer(u32),
    #[error("the log fails its check: {0}")]
    Flawed(Arc<Flaw>),
    #[error(
        "the log does not match its `checkpoint` file: {0}; if you know why, \
         remove that file and run `counterfoil log checkpoint --accept`"
    )]
    Contradicted(Arc<Flaw>),
    #[error(
        "the log has entries but its checkpoint file is gone, so a rollback cannot be ruled out; \
         restore the file, or run `counterfoil log checkpoint --accept` to trust the log as it is"
    )]
    NoCheckpoint,
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Files(error.into())
    }
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        Self::Flawed(flaw.into())
    }
}

#[cfg(test)]
mod tests;
