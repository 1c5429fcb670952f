//! What a publisher signs: which executable, what it can do, and how it behaves.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::error::check;
use crate::{Hash, WireError};

const VERSION: u64 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    version: u64,
    pub id: String,
    digest_algorithm: DigestAlgorithm,
    pub executable: Hash,
    pub capabilities: Vec<String>,
    pub contract: Contract,
    signature_algorithm: SignatureAlgorithm,
    pub key_id: String,
    pub signature: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum DigestAlgorithm {
    Blake3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum SignatureAlgorithm {
    Ed25519,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contract {
    pub startup_ms: u64,
    pub request_ms: u64,
    pub heartbeat_interval_ms: u64,
    pub heartbeat_grace_ms: u64,
    pub teardown_ms: u64,
    /// The last part of the teardown, between SIGTERM and SIGKILL.
    pub kill_grace_ms: u64,
    pub max_in_flight: usize,
    pub max_frame: usize,
    pub teardown: Teardown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Teardown {
    GracefulThenKill,
    KillAtOnce,
}

pub fn executable_digest(executable: &[u8]) -> Hash {
    blake3::derive_key("blut.plugin-executable.v1", executable)
}

impl Manifest {
    /// `sign` is given the signing digest, and returns its Ed25519 signature.
    pub fn signed(
        id: String,
        executable: Hash,
        mut capabilities: Vec<String>,
        contract: Contract,
        key_id: String,
        sign: impl FnOnce(&Hash) -> Vec<u8>,
    ) -> Result<Self, WireError> {
        capabilities.sort_unstable();
        capabilities.dedup();
        let (digest_algorithm, signature_algorithm) = (DigestAlgorithm::Blake3, SignatureAlgorithm::Ed25519);
        let mut manifest = Self {
            version: VERSION,
            signature: Vec::new(),
            id,
            digest_algorithm,
            executable,
            capabilities,
            contract,
            signature_algorithm,
            key_id,
        };
        manifest.signature = sign(&manifest.signing_digest()?);
        manifest.check().map(|()| manifest)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        match postcard::take_from_bytes::<Self>(bytes) {
            Ok((manifest, [])) => manifest.check().map(|()| manifest),
            Ok(_) => Err(WireError::Manifest("bytes follow its signature")),
            Err(_) => Err(WireError::Manifest("it is cut short, or is not a BPC2 manifest")),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>, WireError> {
        self.check()?;
        Ok(postcard::to_allocvec(self)?)
    }

    pub fn signing_digest(&self) -> Result<Hash, WireError> {
        Ok(blake3::derive_key("blut.plugin-manifest.v1", &self.unsigned_bytes()?))
    }

    pub(crate) fn unsigned_bytes(&self) -> Result<Vec<u8>, WireError> {
        let mut bytes = postcard::to_allocvec(&Self { signature: Vec::new(), ..self.clone() })?;
        // The signature comes last, and an empty one is just its length.
        bytes.pop();
        Ok(bytes)
    }

    pub fn declares(&self, capability: &str) -> bool {
        self.capabilities.binary_search_by(|own| own.as_str().cmp(capability)).is_ok()
    }

    /// Whether it is normal.
    pub fn check(&self) -> Result<(), WireError> {
        let Self { version, id, capabilities, key_id, signature, .. } = self;
        check([
            (*version == VERSION, "its protocol version is not 2"),
            (!id.is_empty() && !key_id.is_empty(), "its id or its key id is empty"),
            (capabilities.first().is_some_and(|first| !first.is_empty()), "it has no capability, or an empty one"),
            (capabilities.is_sorted_by(|a, b| a < b), "its capabilities are not sorted and unique"),
            (signature.len() == 64, "its signature is not 64 bytes"),
        ])
        .and(self.contract.check())
        .map_err(WireError::Manifest)
    }
}

impl Contract {
    fn check(&self) -> Result<(), &'static str> {
        let times = [self.startup_ms, self.request_ms, self.heartbeat_interval_ms, self.teardown_ms];
        check([
            (!times.contains(&0), "a deadline or the heartbeat interval is zero"),
            (self.max_in_flight > 0, "it allows no call in flight"),
            (self.heartbeat_grace_ms >= self.heartbeat_interval_ms, "its heartbeat grace is less than the interval"),
            (self.kill_grace_ms <= self.teardown_ms, "its kill grace is more than its teardown deadline"),
            (self.max_frame >= 64, "its largest frame is less than 64 bytes"),
        ])
    }
}

impl Default for Contract {
    fn default() -> Self {
        Self {
            startup_ms: 10_000,
            request_ms: 60_000,
            heartbeat_interval_ms: 1000,
            heartbeat_grace_ms: 5000,
            teardown_ms: 3000,
            kill_grace_ms: 1000,
            max_in_flight: 32,
            max_frame: crate::MAX_FRAME,
            teardown: Teardown::GracefulThenKill,
        }
    }
}
