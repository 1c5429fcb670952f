//! The ways in which a plugin can break its contract, or be unable to take a call.

use std::time::Duration;

use counterfoil_plugin::{Lifecycle, WireError};

/// Each message begins with the fault's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("startup_deadline: it was not ready within {0:?}")]
    LateStart(Duration),
    #[error("wrong_nonce: its Ready does not repeat the nonce of our Hello")]
    WrongNonce,
    #[error("invalid_description: the payload of its Ready is not {{\"tools\": […]}}")]
    Description,
    #[error("unexpected_frame: it sent {0} while {1:?}")]
    Unexpected(&'static str, Lifecycle),
    #[error("illegal_move: it went from {0:?} to {1:?}")]
    IllegalMove(Lifecycle, Lifecycle),
    #[error("stale_heartbeat: its sequence number did not rise")]
    StaleHeartbeat,
    #[error("silence: it sent no heartbeat for {0:?}")]
    Silence(Duration),
    #[error("mismatched_response: it answered request {0}, which was never made")]
    Mismatched(u64),
    #[error("doubled_response: it answered request {0} again")]
    Doubled(u64),
    #[error("wrong_content_id: its output is not the one that it names")]
    WrongContentId,
    #[error("oversized_output: its output is longer than {0} bytes (limits.message_bytes)")]
    OversizedOutput(usize),
    #[error("invalid_output: its output is not a JSON object")]
    InvalidOutput,
    #[error("request_deadline: it did not answer within {0:?}")]
    Overdue(Duration),
    #[error("ignored_cancel: it did not complete a cancelled call within {0:?}")]
    IgnoredCancel(Duration),
    #[error("refused_to_exit: it was still running {0:?} after Shutdown")]
    RefusedToExit(Duration),
    #[error("exited: it closed its socket")]
    Exited,
    #[error("draining: it takes no more calls")]
    Draining,
    #[error("undeclared_capability: its manifest does not declare this tool")]
    Undeclared,
    #[error("queue_full: {0} calls wait for it already (limits.plugin_queue)")]
    QueueFull(usize),
    #[error("queue_timeout: it had no place for the call within {0:?} (limits.call_timeout)")]
    NoPlace(Duration),
    #[error("no_memory: shared memory for the arguments cannot be had ({0})")]
    NoMemory(std::io::ErrorKind),
}
