//! The control frames. Encoding and decoding apply the same checks.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::error::check;
use crate::{Hash, Lifecycle, Manifest, WireError};

pub const MAX_FRAME: usize = 1 << 20;
pub const MAX_RECEIPT: usize = 256 << 10;
const MAGIC: &[u8] = b"BPC2";

/// Every `deadline` is in milliseconds on the supervisor's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Frame {
    Hello { manifest: Manifest, nonce: Hash, deadline: u64 },
    Ready { nonce: Hash, process: u64 },
    Invoke(Invoke),
    Complete(Complete),
    Heartbeat { sequence: u64, time: u64 },
    Cancel { request: u64, deadline: u64 },
    Shutdown { reason: String, deadline: u64 },
    Ack { request: Option<u64>, lifecycle: Lifecycle },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invoke {
    pub request: u64,
    pub invocation: Hash,
    pub capability: String,
    pub payload: Hash,
    pub lease: Option<String>,
    pub deadline: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Complete {
    pub request: u64,
    pub output: Option<Hash>,
    pub receipt: Vec<u8>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub domain: String,
    pub code: String,
    pub message: String,
    /// Nothing was done, so the call may go to another target.
    pub retryable: bool,
}

/// What `b3sum` prints for the payload.
pub fn content_id(payload: &[u8]) -> Hash {
    blake3::hash(payload).into()
}

impl Frame {
    pub fn encode(&self, limit: usize) -> Result<Vec<u8>, WireError> {
        self.check(limit)?;
        let mut bytes = Vec::with_capacity(128);
        bytes.extend(MAGIC);
        let bytes = postcard::to_extend(self, bytes)?;
        check_length(bytes.len(), limit).map(|()| bytes)
    }

    pub fn decode(bytes: &[u8], limit: usize) -> Result<Self, WireError> {
        check_length(bytes.len(), limit)?;
        let fields = bytes.strip_prefix(MAGIC).ok_or(WireError::Invalid("it does not begin with BPC2"))?;
        match postcard::take_from_bytes::<Self>(fields)? {
            (frame, []) => frame.check(limit).map(|()| frame),
            (_, rest) => Err(WireError::Trailing(rest.len())),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Hello { .. } => "Hello",
            Self::Ready { .. } => "Ready",
            Self::Invoke(_) => "Invoke",
            Self::Complete(_) => "Complete",
            Self::Heartbeat { .. } => "Heartbeat",
            Self::Cancel { .. } => "Cancel",
            Self::Shutdown { .. } => "Shutdown",
            Self::Ack { .. } => "Ack",
        }
    }

    fn check(&self, limit: usize) -> Result<(), WireError> {
        let is_set = |time: &u64| (*time > 0, "a deadline or a time is zero");
        match self {
            Self::Hello { manifest, deadline, .. } => {
                manifest.check()?;
                let is_within = manifest.contract.max_frame <= limit.min(MAX_FRAME);
                check([is_set(deadline), (is_within, "the manifest allows larger frames than the limit")])
            }
            Self::Ready { process, .. } => check([(*process > 0, "the process id is zero")]),
            Self::Invoke(Invoke { capability, deadline, .. }) => {
                check([is_set(deadline), (!capability.is_empty(), "the capability is empty")])
            }
            Self::Complete(Complete { output, receipt, failure, .. }) => check([
                (output.is_some() != failure.is_some(), "it needs exactly one of an output and a failure"),
                (receipt.len() <= MAX_RECEIPT, "its receipt is longer than 256 KiB"),
                (
                    failure.iter().all(|failure| !failure.domain.is_empty() && !failure.code.is_empty()),
                    "its failure has no domain or no code",
                ),
            ]),
            Self::Heartbeat { time, .. } | Self::Cancel { deadline: time, .. } => check([is_set(time)]),
            Self::Shutdown { reason, deadline } => check([is_set(deadline), (!reason.is_empty(), "it has no reason")]),
            Self::Ack { request, lifecycle } => {
                check([(request.is_none() || *lifecycle != Lifecycle::Terminated, "Terminated names a request")])
            }
        }
        .map_err(WireError::Invalid)
    }
}

pub fn check_length(length: usize, limit: usize) -> Result<(), WireError> {
    let limit = limit.min(MAX_FRAME);
    if length <= limit { Ok(()) } else { Err(WireError::Oversized { length, limit }) }
}

impl Failure {
    /// The domain of the failures that the protocol itself names.
    pub const PROTOCOL: &str = "bpc2";

    /// A tool's own failure. The model reads the message.
    pub fn new(code: &str, message: impl ToString) -> Self {
        Self { domain: "tool".into(), code: code.into(), message: message.to_string(), retryable: false }
    }

    pub fn of_protocol(code: &str, message: impl ToString) -> Self {
        Self { domain: Self::PROTOCOL.into(), ..Self::new(code, message) }
    }

    /// Says that nothing was done, so that the gateway may try the plan's next target.
    pub fn retryable(self) -> Self {
        Self { retryable: true, ..self }
    }
}

/// So that `?` works in a tool.
impl<E: core::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new("failed", error)
    }
}
