//! What targets tell a call's receipt while the call is under way.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil_core::digest::Digest;
use counterfoil_core::receipt::{Hop, Salt};
use parking_lot::Mutex;
use uuid::Uuid;

/// This keeps an entry within what a tile allows, however many rounds a call takes.
const MAX_HOPS: usize = 32;

pub struct Trail {
    /// The id that the call's receipt will have.
    pub receipt: Uuid,
    salt: Salt,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    pub hops: Vec<Hop>,
    /// In base64.
    pub plugin_receipts: Vec<String>,
}

impl Trail {
    pub fn new(receipt: Uuid, salt: Salt) -> Self {
        Self { receipt, salt, notes: Mutex::default() }
    }

    pub(super) fn depart(&self, protocol: &str, request: u64) {
        let hops = &mut self.notes.lock().hops;
        hops.truncate(MAX_HOPS - 1);
        hops.push(Hop { protocol: protocol.into(), request: request.to_string(), receipt: None });
    }

    /// The last request turned out not to have been sent.
    pub(super) fn turn_back(&self) {
        self.notes.lock().hops.pop();
    }

    /// The target is another gateway, and names its own receipt.
    pub fn link(&self, receipt: Uuid) {
        self.notes.lock().hops.last_mut().map(|hop| hop.receipt.insert(receipt.to_string()));
    }

    /// The target's own account of the call. It may hold anything, so only its salted digest is signed.
    pub fn bind(&self, receipt: &[u8]) {
        let mut notes = self.notes.lock();
        notes.plugin_receipts.push(BASE64_STANDARD.encode(receipt));
        notes.hops.last_mut().map(|hop| hop.receipt.insert(Digest::of(&[self.salt.of_result(), receipt]).to_string()));
    }

    pub fn take(&self) -> Notes {
        std::mem::take(&mut self.notes.lock())
    }
}
