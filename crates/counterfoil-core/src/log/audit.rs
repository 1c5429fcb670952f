//! Checks a whole log, entry by entry, trusting only a key.

use jiff::Timestamp;
use uuid::Uuid;

use super::merkle::Frontier;
use super::{Checkpoint, Flaw};
use crate::digest::Digest;
use crate::jws;
use crate::keys::VerifierKey;
use crate::receipt::{Entry, Payload};

pub struct Audit<'a> {
    key: &'a VerifierKey,
    tree: Frontier,
    /// Those not yet reached, the nearest last.
    checkpoints: Vec<Checkpoint>,
    /// Receipts without payloads that no erasure has covered yet.
    bare: Vec<(u64, Uuid, Timestamp)>,
}

impl<'a> Audit<'a> {
    /// The log must extend each of the checkpoints.
    pub fn new(key: &'a VerifierKey, mut checkpoints: Vec<Checkpoint>) -> Self {
        checkpoints.sort_by_key(|checkpoint| std::cmp::Reverse(checkpoint.size));
        Self { key, tree: Frontier::default(), checkpoints, bare: Vec::new() }
    }

    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    /// Checks the next entry. Returns it with the hashes that it completes.
    pub fn entry(&mut self, signed: &str) -> Result<(Entry, Vec<Digest>), Flaw> {
        let size = self.size();
        while let Some(reached) = self.checkpoints.pop_if(|checkpoint| checkpoint.size == size) {
            reached.check(&self.tree)?;
        }
        Ok((verify_entry(signed, size, self.key)?, self.tree.push(signed.as_bytes())))
    }

    /// Checks what a store holds beside the entry that was just checked.
    pub fn payload(&mut self, entry: &Entry, payload: Option<&Payload>) -> Result<(), Flaw> {
        let index = self.size().saturating_sub(1);
        match (entry, payload) {
            (Entry::Receipt(receipt), Some(payload)) if payload.belongs_to(&receipt.intent) => {}
            (Entry::Receipt(receipt), None) => self.bare.push((index, receipt.intent.id, receipt.intent.time)),
            (Entry::Erasure(erasure), None) => self.bare.retain(|(_, id, time)| !erasure.erased.covers(*id, *time)),
            (_, Some(_)) => return Err(Flaw::ChangedPayload(index)),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Checkpoint, Flaw> {
        self.checkpoints.iter().try_for_each(|checkpoint| checkpoint.check(&self.tree))?;
        match self.bare.first() {
            Some((index, ..)) => Err(Flaw::MissingPayload(*index)),
            None => Ok(Checkpoint::of(&self.tree)),
        }
    }
}

pub(super) fn verify_entry(signed: &str, index: u64, key: &VerifierKey) -> Result<Entry, Flaw> {
    let entry = jws::check_signature(signed, key).and_then(|()| Entry::read_unverified(signed));
    entry.map_err(|cause| Flaw::BadEntry { index, cause })
}
