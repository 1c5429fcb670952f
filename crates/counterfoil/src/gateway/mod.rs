//! The one way in: every edge turns its requests into operations on an [`Access`].

mod admission;
mod approval;
mod authority;
mod authorization;
mod built_in;
mod call;
mod caller;
mod catalog;
mod continuations;
mod delivery;
mod demands;
mod dispatch;
mod edition;
mod elicitation;
mod explanation;
mod fitting;
mod greeting;
mod handoff;
mod judgement;
mod listing;
mod pipeline;
mod planning;
mod record;
mod refusals;
mod rehearsal;
mod reload;
mod repeats;
mod routing;
mod runs;
mod setup;
mod stop;
mod tasks;
mod views;
mod waiting;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use counterfoil_store::{MissingCheckpoint, Store};
use parking_lot::RwLock;
use tokio::sync::watch;

pub use authority::Preflight;
pub use call::{Call, Method, Reply, Standing, Waits};
pub use caller::{Caller, Denial, check_revocations};
pub use handoff::{Desk, summary};
pub use runs::RunWish;

use self::caller::Known;
use self::catalog::Catalog;
use self::continuations::Continuations;
use self::handoff::Bells;
use self::refusals::Refusals;
use self::repeats::AnswerRoom;
use self::runs::Runs;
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
    store: Arc<Store>,
    host: Arc<Host>,
    setup: RwLock<Arc<Setup>>,
    views: Views,
    known: Known,
    tasks: Tasks,
    continuations: Continuations,
    refusals: Refusals,
    answers: AnswerRoom,
    runs: Runs,
    bells: Bells,
    /// Signalled after any process has added an event to the log.
    events: watch::Sender<()>,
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
            publishers: config.publishers.clone().into(),
            state: state.clone(),
            supervisors: Default::default(),
            stopping: Default::default(),
            capacity: Default::default(),
        });
        let gateway = Arc::new(Self {
            store: state.open_store(MissingCheckpoint::Refuse)?.into(),
            setup: Arc::new(Setup::new(config, &host, None)).into(),
            views: Views::default(),
            known: Known::default(),
            continuations: Continuations::default(),
            refusals: Refusals::default(),
            answers: AnswerRoom::default(),
            runs: Runs::default(),
            bells: Bells::default(),
            events: watch::Sender::new(()),
            tasks: Tasks::default(),
            open_calls: 0.into(),
            open_bytes: 0.into(),
            host,
        });
        tokio::spawn(views::expire_idle(Arc::downgrade(&gateway)));
        tokio::spawn(follow_events(Arc::downgrade(&gateway)));
        Ok(gateway)
    }

    pub fn limits(&self) -> Limits {
        self.host.limits()
    }

    /// `session` tells apart one agent's clients, where they cannot share servers.
    pub fn access(
        self: &Arc<Self>,
        caller: Caller,
        dialect: Dialect,
        session: Option<u64>,
    ) -> Result<Access, RpcError> {
        let view = self.views.get(self, &caller.identity, &dialect, session)?;
        Ok(Access { gateway: self.clone(), view, caller, dialect })
    }

    /// For an agent in this process, which is bound by the rules alone.
    pub fn agent(self: &Arc<Self>, name: &str) -> Result<Access, RpcError> {
        self.access(Caller::local(name), Dialect::default(), None)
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
        self.refusals.close(&self.store, true);
        self.store.close();
    }

    fn setup(&self) -> Arc<Setup> {
        self.setup.read().clone()
    }

    /// No call is open but the one that asks.
    fn is_alone(&self) -> bool {
        self.open_calls.load(Ordering::Relaxed) <= 1
    }

    fn is_quiet(&self) -> bool {
        self.open_calls.load(Ordering::Relaxed) == 0
    }

    /// For the store's operations that wait for a flush of their own.
    async fn blocking<T: Send + 'static, E: From<counterfoil_store::Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || work(&store)).await.unwrap_or(Err(counterfoil_store::Error::Closed.into()))
    }
}

/// New calls look for themselves. This is for the calls and streams that are open already.
async fn follow_events(gateway: Weak<Gateway>) {
    let mut seen = Weak::new();
    while let Some(gateway) = gateway.upgrade() {
        if let Some(standing) =
            gateway.store.standing().ok().map(|it| Arc::downgrade(&it)).filter(|it| !it.ptr_eq(&seen))
        {
            seen = standing;
            gateway.events.send_replace(());
        }
        gateway.refusals.close(&gateway.store, false);
        drop(gateway);
        tokio::time::sleep(Duration::from_millis(200)).await;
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
    /// Whether its caller may do anything at this moment.
    pub fn check(&self) -> Result<(), Denial> {
        self.gateway.check(&self.caller)
    }

    /// Resolves when its caller's token expires or is revoked.
    pub fn lapse(&self) -> impl Future<Output = Denial> + use<> {
        self.gateway.lapse_of(&self.caller)
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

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
