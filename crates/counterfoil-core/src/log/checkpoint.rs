//! The signed head of the log: a C2SP `tlog-checkpoint` in a `signed-note`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::Flaw;
use super::merkle::Frontier;
use crate::digest::Digest;
use crate::keys::{SigningKey, VerifierKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub size: u64,
    pub root: Digest,
}

impl Checkpoint {
    pub fn of(tree: &Frontier) -> Self {
        Self { size: tree.size(), root: tree.root() }
    }

    pub fn sign(&self, key: &SigningKey) -> String {
        let name = key.public().name();
        let body = format!("{name}\n{}\n{}\n", self.size, BASE64.encode(self.root.0));
        let signature = [&key.public().id(), key.sign(body.as_bytes()).as_ref()].concat();
        format!("{body}\n— {name} {}\n", BASE64.encode(signature))
    }

    /// Signatures by other keys, such as a witness's, are ignored.
    pub fn verify(note: &str, key: &VerifierKey) -> Result<Self, Flaw> {
        let malformed = || Flaw::Malformed("checkpoint");
        // Read by lines, so that a note still verifies after an editor has changed their endings.
        let mut lines = note.lines().map(str::trim_end);
        let body: Vec<&str> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let [origin, size, root, ..] = body[..] else { return Err(malformed()) };
        let checkpoint = Self { size: size.parse().or(Err(malformed()))?, root: hash(root).ok_or_else(malformed)? };

        let (signed, ours) = (body.join("\n") + "\n", format!("— {} ", key.name()));
        let mut signatures = lines.filter_map(|line| BASE64.decode(line.strip_prefix(&ours)?).ok());
        let is_valid = |bytes: Vec<u8>| {
            bytes.strip_prefix(&key.id()).is_some_and(|signature| key.key().signed(signed.as_bytes(), signature))
        };
        if origin == key.name() && signatures.any(is_valid) {
            Ok(checkpoint)
        } else {
            Err(Flaw::UnsignedCheckpoint(key.name().into()))
        }
    }

    /// Checks a tree that has been grown to this checkpoint's size, or as near as the log allows.
    pub fn check(&self, tree: &Frontier) -> Result<(), Flaw> {
        if tree.size() < self.size {
            return Err(Flaw::Cut { found: tree.size(), signed: self.size });
        }
        if tree.root() == self.root { Ok(()) } else { Err(Flaw::Forked(self.size)) }
    }
}

pub(super) fn hash(line: &str) -> Option<Digest> {
    BASE64.decode(line).ok()?.try_into().ok().map(Digest)
}
