//! The one way in: every edge turns its requests into operations on an [`Access`].

mod admission;
mod call;
mod caller;
mod catalog;
mod delivery;
mod greeting;
mod listing;
mod pipeline;
mod record;
mod reload;
mod routing;
mod setup;
mod tasks;
mod views;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use counterfoil_core::token::TokenError;
use counterfoil_store::{MissingCheckpoint, Store};
use parking_lot::RwLock;
use tokio::sync::watch;

pub use call::{Call, Method, Reply, Standing};
pub use caller::{Caller, check_agent_name};

use self::caller::Tokens;
use self::catalog::Catalog;
use self::setup::Setup;
use self::tasks::Tasks;
use self::views::{View, Views};
use crate::code::Depot;
use crate::config::{Config, Limits};
use crate::lock::{self, Lock, LockError};
use crate::mcp::{Dialect, RpcError};
use crate::secrets::Masks;
use crate::state::State;
use crate::target::{Host, Server};

pub struct Gateway {
    store: Store,
    host: Arc<Host>,
    setup: RwLock<Arc<Setup>>,
    views: Views,
    tokens: Tokens,
    tasks: Tasks,
    open_calls: AtomicUsize,
    /// The size of those calls' arguments.
    open_bytes: AtomicUsize,
}

/// One caller's way to its servers. They keep running for as long as this is held, and a while longer.
#[derive(Clone)]
pub struct Access {
    gateway: Arc<Gateway>,
    view: Arc<View>,
    caller: Caller,
    dialect: Dialect,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("cannot open the log: {0}")]
    Store(#[from] counterfoil_store::Error),
}

impl Gateway {
    /// Opens and recovers the store. Servers start when they are first needed. Call this within a runtime.
    pub fn open(config: Config, state: State) -> Result<Arc<Self>, OpenError> {
        let host = Arc::new(Host {
            limits: config.limits.into(),
            changes: watch::Sender::new(()),
            lock: Lock::open(config.path.as_ref().map(|path| path.with_file_name(lock::FILE_NAME)), config.is_locked)?,
            depot: Depot::new(state.folder()),
            masks: Masks::default(),
            hidden: RwLock::default(),
            state: state.clone(),
            supervisors: Default::default(),
            stopping: Default::default(),
            capacity: Default::default(),
        });
        let gateway = Arc::new(Self {
            store: state.open_store(MissingCheckpoint::Refuse)?,
            setup: Arc::new(Setup::new(config, &host, None)).into(),
            views: Views::default(),
            tokens: Tokens::default(),
            tasks: Tasks::default(),
            open_calls: 0.into(),
            open_bytes: 0.into(),
            host,
        });
        tokio::spawn(views::expire_idle(Arc::downgrade(&gateway)));
        Ok(gateway)
    }

    pub fn limits(&self) -> Limits {
        self.host.limits()
    }

    pub fn authenticate(&self, token: &str) -> Result<Caller, TokenError> {
        self.tokens.authenticate(token, self.host.state.key().public(), self.limits().token_bytes)
    }

    /// `session` tells apart one agent's clients, where they cannot share servers.
    pub fn access(
        self: &Arc<Self>,
        caller: Caller,
        dialect: Dialect,
        session: Option<u64>,
    ) -> Result<Access, RpcError> {
        let view = self.views.get(self, &caller.agent, &dialect, session)?;
        Ok(Access { gateway: self.clone(), view, caller, dialect })
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.setup().mounts.iter().map(|mount| mount.server.clone()).collect()
    }

    /// Makes sure that there is a lock file, and if asked, drops the servers that the config no longer pins.
    pub fn tidy_lock(&self, drops_unused: bool) -> Result<(), LockError> {
        let servers = self.servers();
        let is_used = |name: &String| servers.iter().any(|server| server.config.pin && server.config.name == *name);
        self.host.lock.edit(|pins| pins.retain(|name, _| !drops_unused || is_used(name)))
    }

    /// Signalled whenever any list may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.host.changes.subscribe()
    }

    /// Resolves if receipts can no longer be stored.
    pub async fn failed(&self) -> counterfoil_store::Error {
        self.store.failed().await
    }

    /// Slows a caller whose arguments pile up faster than servers take them. It does not stop it,
    /// as its next message may be the cancellation or the answer that frees them.
    pub async fn room(&self) {
        let is_crowded = || self.open_bytes.load(Ordering::Relaxed) > self.limits().open_bytes / 8;
        if is_crowded() && self.open_calls.load(Ordering::Relaxed) > 1 {
            wait_while(is_crowded, Duration::from_secs(1)).await;
        }
    }

    /// Gives open calls this long to finish.
    pub async fn drain(&self, grace: Duration) {
        wait_while(|| self.open_calls.load(Ordering::Relaxed) > 0, grace).await;
    }

    /// Ends every server, and signs a last checkpoint.
    pub async fn close(&self) {
        self.host.stopping.cancel();
        self.host.supervisors.close();
        self.host.supervisors.wait().await;
        self.store.close();
    }

    fn setup(&self) -> Arc<Setup> {
        self.setup.read().clone()
    }
}

async fn wait_while(condition: impl Fn() -> bool, limit: Duration) {
    let wait = async {
        while condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let _ = tokio::time::timeout(limit, wait).await;
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.host.stopping.cancel();
    }
}

impl Access {
    pub fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    /// The catalog as it is now. One call uses one catalog's rules throughout.
    fn catalog(&self) -> Arc<Catalog> {
        self.view.catalog(&self.gateway.setup())
    }
}

impl Drop for Access {
    fn drop(&mut self) {
        self.view.touch();
    }
}
