//! Checks a whole log, entry by entry, trusting only its keys.

use jiff::Timestamp;
use uuid::Uuid;

use super::merkle::Frontier;
use super::{Checkpoint, Flaw};
use crate::digest::Digest;
use crate::event::{Action, Event};
use crate::jws::{Envelope, JwsError};
use crate::keys::VerifierKey;
use crate::receipt::{Entry, Payload};

pub struct Audit<'a> {
    /// The key of the next entry, and those that are to follow it.
    keys: &'a [VerifierKey],
    tree: Frontier,
    /// Those not yet reached, the nearest last.
    checkpoints: Vec<Checkpoint>,
    /// Receipts without payloads that no erasure has covered yet.
    bare: Vec<(u64, Uuid, Timestamp)>,
}

impl<'a> Audit<'a> {
    /// The log must extend each of the checkpoints, and pass from each key to the next.
    pub fn new(keys: &'a [VerifierKey], mut checkpoints: Vec<Checkpoint>) -> Self {
        checkpoints.sort_by_key(|checkpoint| std::cmp::Reverse(checkpoint.size));
        Self { keys, tree: Frontier::default(), checkpoints, bare: Vec::new() }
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
        let (key, later) = self.keys.split_first().ok_or(Flaw::OtherKeys)?;
        let entry = verify_entry(signed, size, key)?;
        if let Entry::Event(Event { action: Action::Rotate { key: next, .. }, .. }) = &entry {
            self.keys = Some(later).filter(|later| later.first() == Some(next)).ok_or(Flaw::OtherKeys)?;
        }
        Ok((entry, self.tree.push(signed.as_bytes())))
    }

    /// Checks what a store holds beside the entry that was just checked.
    pub fn payload(&mut self, entry: &Entry, payload: Option<&Payload>) -> Result<(), Flaw> {
        let index = self.size().saturating_sub(1);
        match (entry, payload) {
            (Entry::Receipt(receipt), Some(payload)) if payload.belongs_to(&receipt.intent) => {}
            (Entry::Receipt(receipt), None) => self.bare.push((index, receipt.intent.id, receipt.intent.time)),
            (Entry::Event(Event { action: Action::Erase { erased }, .. }), None) => {
                self.bare.retain(|(_, id, time)| !erased.covers(*id, *time))
            }
            (Entry::Event(_), None) => {}
            (_, Some(_)) => return Err(Flaw::ChangedPayload(index)),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Checkpoint, Flaw> {
        self.checkpoints.iter().try_for_each(|checkpoint| checkpoint.check(&self.tree))?;
        match self.bare.first() {
            Some((index, ..)) => Err(Flaw::MissingPayload(*index)),
            None if self.keys.len() != 1 => Err(Flaw::OtherKeys),
            None => Ok(Checkpoint::of(&self.tree)),
        }
    }
}

fn verify_entry(signed: &str, index: u64, key: &VerifierKey) -> Result<Entry, Flaw> {
    let is_signed = Envelope::open(signed).is_ok_and(|envelope| envelope.is_signed_by(key.key()));
    let entry = if is_signed { Entry::read_unverified(signed) } else { Err(JwsError::BadSignature) };
    entry.map_err(|cause| Flaw::BadEntry { index, cause })
}
