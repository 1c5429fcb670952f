//! What targets tell a call's receipt while the call is under way.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil_core::digest::{Digest, Hasher};
use counterfoil_core::json::{Json, Object};
use counterfoil_core::receipt::{Hop, Salt, Streamed};
use counterfoil_core::text::clip;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::mcp::meta;

/// These keep an entry within what a tile allows, however many rounds a call takes.
const MAX_HOPS: usize = 32;
const MAX_NAME: usize = 128;

pub struct Trail {
    /// The id that the call's receipt will have.
    pub receipt: Uuid,
    /// The id of the caller's token. A target is never told more of it.
    pub token: Option<Uuid>,
    salt: Salt,
    progress: Mutex<Progress>,
}

/// How streamed output reaches the caller.
#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub is_relayed: bool,
    pub keeps_chunks: bool,
}

#[derive(Default)]
pub struct Notes {
    pub hops: Vec<Hop>,
    /// In base64.
    pub plugin_receipts: Vec<String>,
    pub stream: Option<Streamed>,
}

#[derive(Default)]
struct Progress {
    notes: Notes,
    target: String,
    flow: Flow,
    hasher: Option<Box<Hasher>>,
}

impl Trail {
    pub fn new(receipt: Uuid, token: Option<Uuid>, salt: Salt) -> Self {
        Self { receipt, token, salt, progress: Mutex::default() }
    }

    /// Says which target the next hops are to.
    pub fn aim(&self, target: &str, flow: Flow) {
        let mut progress = self.progress.lock();
        (progress.target, progress.flow) = (clip(target, MAX_NAME).into(), flow);
    }

    /// Adds to a request's `_meta` what a target may know of the call.
    pub(super) fn introduce(&self, meta: &mut Object, may_keep_receipts: bool) {
        self.token.inspect(|token| meta.set(meta::TOKEN_REF, Json::of(token)));
        if may_keep_receipts {
            meta.set(meta::RECEIPT, Json::of(&self.receipt));
        }
    }

    pub(super) fn depart(&self, protocol: &str, request: u64) {
        let Progress { notes, target, .. } = &mut *self.progress.lock();
        let (target, protocol, request) =
            (Some(target.clone()), clip(protocol, MAX_NAME).into(), Some(request.to_string()));
        notes.hops.truncate(MAX_HOPS - 1);
        notes.hops.push(Hop { target, protocol, request, receipt: None });
    }

    /// The last request turned out not to have been sent.
    pub(super) fn turn_back(&self) {
        self.progress.lock().notes.hops.pop();
    }

    /// Notes the receipt that this metadata names, if the target is another gateway.
    pub fn link(&self, metadata: &Object) {
        if let Some(theirs) =
            metadata.get(meta::RECEIPT).and_then(Json::decode::<Uuid>).filter(|id| *id != self.receipt)
        {
            self.progress.lock().notes.hops.last_mut().map(|hop| hop.receipt.get_or_insert(theirs.to_string()));
        }
    }

    /// The target's own account of the call. It may hold anything, so only its salted digest is signed.
    pub(super) fn bind(&self, receipt: &[u8], may_be_kept: bool) {
        let notes = &mut self.progress.lock().notes;
        notes.plugin_receipts.extend(may_be_kept.then(|| BASE64_STANDARD.encode(receipt)));
        notes.hops.last_mut().map(|hop| hop.receipt.insert(Digest::of(&[self.salt.of_result(), receipt]).to_string()));
    }

    pub(super) fn flow(&self) -> Flow {
        self.progress.lock().flow
    }

    pub(super) fn note_chunk(&self, chunk: &Json) {
        let Progress { notes, hasher, .. } = &mut *self.progress.lock();
        let stream =
            notes.stream.get_or_insert(Streamed { chunks: 0, bytes: 0, digest: Digest([0; 32]), complete: false });
        let salt = if stream.chunks == 0 { self.salt.of_result() } else { &[] };
        hasher.get_or_insert_default().update(&[salt, chunk.text().as_bytes(), b"\n"]);
        (stream.chunks, stream.bytes) = (stream.chunks + 1, stream.bytes + chunk.text().len() as u64);
    }

    pub(super) fn note_end_of_stream(&self) {
        self.progress.lock().notes.stream.iter_mut().for_each(|stream| stream.complete = true);
    }

    pub fn has_streamed(&self) -> bool {
        self.progress.lock().notes.stream.is_some()
    }

    pub fn take(&self) -> Notes {
        let Progress { mut notes, hasher, .. } = std::mem::take(&mut *self.progress.lock());
        notes.stream.iter_mut().zip(hasher).for_each(|(stream, hasher)| stream.digest = hasher.finish());
        notes
    }
}
