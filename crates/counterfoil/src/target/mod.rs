//! What calls are sent to: MCP servers, and [`Target`]s of other protocols.
//!
//! A [`Server`] of the config has an [`Instance`] for each tenant. An instance keeps one connection
//! alive over a wire, and the bridge translates when client and server are of different eras.

mod audience;
mod bridge;
mod capacity;
mod connection;
mod definition;
mod foreign;
mod handshake;
mod inbound;
mod instance;
mod launcher;
mod life;
mod lists;
mod open_requests;
mod pages;
mod pinning;
mod roots;
mod schema;
mod screening;
mod server;
mod stream;
mod subscriptions;
mod supervisor;
mod tools;
mod trail;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use counterfoil_core::keys::PublicKey;
use http::StatusCode;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use audience::Audience;
pub use definition::{Item, fit_to_handshake_era};
pub use foreign::{Invocation, Target};
pub use handshake::Hello;
pub use instance::{Instance, Patience, Report};
pub use pinning::{Locked, Update};
pub use server::Server;
pub use subscriptions::Subscription;
pub use tools::Tools;
pub use trail::{Flow, Trail};

use crate::code::Depot;
use crate::config::Limits;
use crate::lock::Lock;
use crate::mcp::{Client, Dialect, Level, RpcError};
use crate::secrets::Masks;
use crate::state::State;

/// What all of a gateway's servers share.
pub struct Host {
    pub limits: RwLock<Limits>,
    /// Signalled whenever any list may have changed.
    pub changes: watch::Sender<()>,
    pub state: State,
    pub lock: Lock,
    pub depot: Depot,
    pub masks: Masks,
    /// What no server may reach, whatever it is granted.
    pub hidden: RwLock<Vec<PathBuf>>,
    /// The keys whose plugins may run.
    pub publishers: RwLock<Vec<PublicKey>>,
    pub supervisors: TaskTracker,
    pub stopping: CancellationToken,
    pub capacity: capacity::Capacity,
}

impl Host {
    pub fn limits(&self) -> Limits {
        *self.limits.read()
    }
}

/// Who a request is made for, and the way back to them.
#[derive(Clone)]
pub struct Origin {
    pub agent: Arc<str>,
    pub dialect: Dialect,
    /// The least severe log message that the client has asked for.
    pub log_level: Option<Level>,
    pub client: Arc<dyn Client>,
    /// Absent for a request that gets no receipt.
    pub trail: Option<Arc<Trail>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The server's own answer.
    #[error("{0}")]
    Error(RpcError),
    /// The request did not reach the server, so it is safe to send again.
    #[error("{0}")]
    NotSent(String),
    /// The arguments cannot be put to the target, so nothing was sent.
    #[error("{0}")]
    Unfit(String),
    /// The target says that it did nothing, so another may be tried.
    #[error("{0}")]
    Declined(String),
    /// Its pin, or its signature, stands in the way.
    #[error("{0}")]
    Refused(String),
    #[error("it answered HTTP {status}{detail}")]
    Status { status: StatusCode, detail: String },
    /// The request may have run.
    #[error("{0}")]
    Lost(String),
    #[error("{0}")]
    TimedOut(String),
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Self {
        Self::Error(error)
    }
}

impl Failure {
    fn code(&self) -> Option<i64> {
        if let Self::Error(error) = self { error.code() } else { None }
    }
}
