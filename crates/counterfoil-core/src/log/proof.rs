//! A C2SP `tlog-proof` that carries its receipt, so that it can be checked with only a key.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::{Checkpoint, Flaw, checkpoint, merkle};
use crate::digest::Digest;
use crate::keys::VerifierKey;
use crate::receipt::Entry;

const HEADER: &str = "c2sp.org/tlog-proof@v1";

#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    /// The signed entry, which is the leaf.
    pub entry: String,
    pub index: u64,
    pub path: Vec<Digest>,
    /// The signed note.
    pub checkpoint: String,
}

impl Proof {
    /// The key is the checkpoint's, which vouches for the entry even if an earlier key signed that.
    pub fn verify(&self, key: &VerifierKey) -> Result<Entry, Flaw> {
        let Checkpoint { size, root } = Checkpoint::verify(&self.checkpoint, key)?;
        if merkle::root_from_path(self.entry.as_bytes(), self.index, size, &self.path) != Some(root) {
            return Err(Flaw::BadProof);
        }
        Entry::read_unverified(&self.entry).map_err(|cause| Flaw::BadEntry { index: self.index, cause })
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{HEADER}\nextra {}\nindex {}", BASE64.encode(&self.entry), self.index)?;
        self.path.iter().try_for_each(|hash| writeln!(out, "{}", BASE64.encode(hash.0)))?;
        write!(out, "\n{}", self.checkpoint)
    }
}

impl FromStr for Proof {
    type Err = Flaw;

    fn from_str(text: &str) -> Result<Self, Flaw> {
        let mut lines = text.lines().map(str::trim_end);
        let mut parse = || {
            lines.next().filter(|line| *line == HEADER)?;
            let entry = String::from_utf8(BASE64.decode(lines.next()?.strip_prefix("extra ")?).ok()?).ok()?;
            let index = lines.next()?.strip_prefix("index ")?.parse().ok()?;
            let hashes = lines.by_ref().take_while(|line| !line.is_empty());
            let path = hashes.map(checkpoint::hash).collect::<Option<_>>()?;
            Some(Self { entry, index, path, checkpoint: lines.by_ref().flat_map(|line| [line, "\n"]).collect() })
        };
        parse().ok_or(Flaw::Malformed("tlog-proof with a receipt on its `extra` line"))
    }
}
