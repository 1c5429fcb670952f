//! Each tenant's own instances of the servers, and their expiry.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use counterfoil_core::json::Json;
use parking_lot::Mutex;

use super::planning::Plans;
use super::routing::Links;
use super::{Catalog, Gateway, Setup};
use crate::mcp::{Dialect, RpcError, Version};
use crate::target::Audience;

/// Callers that may share a process: one agent's clients, if a server could not tell them apart.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Tenant {
    agent: Arc<str>,
    version: Version,
    capabilities: Json,
    /// Present for a client that can be asked things, as an older server does not say whom it is asking.
    session: Option<u64>,
}

pub struct View {
    pub audience: Arc<Audience>,
    pub links: Links,
    pub plans: Plans,
    dialect: Dialect,
    catalog: Mutex<Arc<Catalog>>,
    last_used: Mutex<Instant>,
}

#[derive(Default)]
pub struct Views(Mutex<HashMap<Tenant, Arc<View>>>);

impl View {
    pub fn catalog(&self, setup: &Arc<Setup>) -> Arc<Catalog> {
        let mut catalog = self.catalog.lock();
        if !catalog.is_current(setup) {
            let newest = if setup.serial > catalog.setup.serial { setup } else { &catalog.setup };
            *catalog = Catalog::new(newest.clone(), &self.dialect, &self.audience, Some(&catalog));
        }
        catalog.clone()
    }

    pub fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    /// When it was last used, if nothing but the table of views holds it.
    fn idle_since(self: &Arc<Self>) -> Option<Instant> {
        (Arc::strong_count(self) == 1).then(|| *self.last_used.lock())
    }
}

impl Views {
    pub fn get(
        &self,
        gateway: &Gateway,
        agent: &Arc<str>,
        dialect: &Dialect,
        session: Option<u64>,
    ) -> Result<Arc<View>, RpcError> {
        let can_be_asked = || ["roots", "elicitation", "sampling"].into_iter().any(|it| dialect.declares(it));
        let session = session.filter(|_| !dialect.version.is_stateless() && can_be_asked());
        let tenant = Tenant {
            agent: agent.clone(),
            version: dialect.version,
            capabilities: dialect.capabilities.clone(),
            session,
        };
        let mut views = self.0.lock();
        if let Some(view) = views.get(&tenant) {
            return Ok(view.clone());
        }
        let (setup, limits) = (gateway.setup(), gateway.limits());
        while views.len() >= limits.sessions {
            let idle = views.iter().filter_map(|(tenant, view)| Some((view.idle_since()?, tenant)));
            let oldest = idle.min_by_key(|(since, _)| *since).map(|(_, tenant)| tenant.clone());
            let full = format!("the gateway is at its limit of {} clients (limits.sessions)", limits.sessions);
            views.remove(&oldest.ok_or_else(|| RpcError::new(RpcError::REFUSED, full))?);
        }
        let (dialect, audience) = (dialect.detached(), Arc::default());
        let catalog = Catalog::new(setup, &dialect, &audience, None).into();
        let tenant = Tenant { capabilities: dialect.capabilities.clone(), ..tenant };
        let view = Arc::new(View {
            audience,
            links: Links::default(),
            plans: Plans::default(),
            dialect,
            catalog,
            last_used: Instant::now().into(),
        });
        views.insert(tenant, view.clone());
        Ok(view)
    }

    pub fn all(&self) -> Vec<Arc<View>> {
        self.0.lock().values().cloned().collect()
    }
}

pub async fn expire_idle(gateway: Weak<Gateway>) {
    while let Some(gateway) = gateway.upgrade() {
        let limit = gateway.limits().idle_timeout;
        // Nobody can come back to the servers of a session that has ended.
        let has_expired = |tenant: &Tenant, since: Instant| tenant.session.is_some() || since.elapsed() > limit;
        gateway
            .views
            .0
            .lock()
            .retain(|tenant, view| !view.idle_since().is_some_and(|since| has_expired(tenant, since)));
        drop(gateway);
        tokio::time::sleep((limit / 4).min(Duration::from_secs(1))).await;
    }
}
