//! The operations that a gateway needs of its storage, and how durable each is.

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use counterfoil_core::json::Json;
use counterfoil_core::jws;
use counterfoil_core::keys::SigningKey;
use counterfoil_core::receipt::{Erasure, Intent, Payload, Receipt};
use parking_lot::Mutex;

use crate::commit::{Committer, Queued};
use crate::database::{Database, Write};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives the end of this process, but perhaps not a power cut.
    Written,
    /// Survives both.
    Flushed,
}

/// What to do about a log that has entries but no checkpoint file.
#[derive(Clone, Copy, Debug)]
pub enum MissingCheckpoint {
    Refuse,
    Accept,
}

pub struct Store {
    key: Arc<SigningKey>,
    committer: Arc<Committer>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Store {
    /// Opens the store in this folder, making it if need be, and recovers it.
    pub fn open(folder: &Path, key: Arc<SigningKey>, if_missing: MissingCheckpoint) -> Result<Self> {
        let committer = Arc::new(Committer::new(Database::open(folder, key.clone(), if_missing)?));
        let shared = committer.clone();
        let writer = thread::Builder::new().name("store".into()).spawn(move || shared.run())?;
        Ok(Self { key, committer, writer: Some(writer).into() })
    }

    /// Records that a call is about to be sent. If this process dies before [`Self::finish_call`],
    /// another gives the call a receipt whose outcome is `unknown`.
    pub fn begin_call(&self, intent: &Intent, payload: Payload, durability: Durability) -> Queued<'_> {
        self.committer.enqueue(Write::Intent { id: intent.id, intent: Json::of(intent), payload }, durability)
    }

    /// Signs a receipt and appends it to the log, closing its intent in the same commit, which is flushed.
    pub fn finish_call(&self, receipt: &Receipt, payload: Payload) -> Queued<'_> {
        let signed = jws::sign(receipt, &self.key);
        let write = Write::Entry { id: receipt.intent.id, signed, payload: Some(payload) };
        self.committer.enqueue(write, Durability::Flushed)
    }

    /// Logs the erasure, then removes the payloads that it covers from every file of the store.
    /// Blocks, and returns how many there were.
    pub fn erase(&self, erasure: &Erasure) -> Result<u64> {
        self.committer.database.lock().erase(erasure)
    }

    /// Resolves if a flush fails or the log is found to have been tampered with.
    pub async fn failed(&self) -> Error {
        let mut fatal = self.committer.fatal.subscribe();
        fatal.wait_for(Option::is_some).await.ok().and_then(|error| error.clone()).unwrap_or(Error::Closed)
    }

    /// Commits what is queued and signs a last checkpoint. Later writes fail.
    pub fn close(&self) {
        self.committer.close();
        if let Some(writer) = self.writer.lock().take() {
            let _ = writer.join();
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}
