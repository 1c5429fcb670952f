//! SHA-256 digests, written as hex.

use std::fmt;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use crate::json::Json;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    /// The digest of the parts laid end to end.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(parts);
        hasher.finish()
    }

    /// The digest of one of our own values, which no value of another kind shares.
    pub fn of_value(kind: &str, value: &impl Serialize) -> Self {
        Self::of(&[kind.as_bytes(), b"\n", Json::of(value).text().as_bytes()])
    }

    /// The first half, for things that are named by their content.
    pub fn as_id(&self) -> Uuid {
        uuid::Builder::from_custom_bytes(self.0.first_chunk().copied().unwrap_or_default()).into_uuid()
    }

    /// The first four bytes: enough to tell names and keys apart, not to resist a forger.
    pub fn short(&self) -> [u8; 4] {
        let [a, b, c, d, ..] = self.0;
        [a, b, c, d]
    }
}

/// For parts that come over time.
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.0.update(part));
    }

    pub fn finish(self) -> Digest {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.0.finish().as_ref());
        Digest(bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).or(Err(fmt::Error))?;
        out.write_str(str::from_utf8(&text).or(Err(fmt::Error))?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
