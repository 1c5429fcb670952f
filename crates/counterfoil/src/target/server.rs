//! A server of the config, and the instances of it that are running.

use std::sync::{Arc, OnceLock, Weak};

use counterfoil_core::json::{Json, Object};
use parking_lot::Mutex;
use serde_json::json;

use super::wire::Endpoint;
use super::{Audience, Failure, Host, Instance};
use crate::config::{Limits, Remote, Upstream};
use crate::mcp::Dialect;

pub struct Server {
    pub config: Upstream,
    pub(super) host: Arc<Host>,
    instances: Mutex<Vec<Weak<Instance>>>,
    endpoint: OnceLock<Result<Arc<Endpoint>, Failure>>,
}

impl Server {
    pub fn new(config: Upstream, host: Arc<Host>) -> Arc<Self> {
        Arc::new(Self { config, host, instances: Mutex::default(), endpoint: OnceLock::new() })
    }

    /// An instance for a tenant: its own, unless the server is shared. It starts on first use,
    /// and ends with its last owner.
    pub fn instance(
        self: &Arc<Self>,
        dialect: &Dialect,
        audience: &Arc<Audience>,
        replaced: Option<&Instance>,
    ) -> Arc<Instance> {
        let mut instances = self.instances.lock();
        instances.retain(|instance| instance.strong_count() > 0);
        let instance = if !self.config.shared {
            Instance::new(self.clone(), dialect.clone(), audience.clone(), replaced)
        } else if let Some(running) = instances.iter().find_map(Weak::upgrade) {
            return running;
        } else {
            // No one agent's roots may steer it, and what it says outside a call is for nobody.
            let capabilities = json!({"elicitation": {}, "sampling": {}}).into();
            Instance::new(self.clone(), Dialect { capabilities, ..Dialect::default() }, Arc::default(), replaced)
        };
        instances.push(Arc::downgrade(&instance));
        instance
    }

    pub fn limits(&self) -> Limits {
        self.host.limits()
    }

    /// A client's capabilities, less what this server may not use.
    pub(super) fn offered(&self, capabilities: &Json) -> Json {
        match capabilities.as_object() {
            Some(mut offered) if !self.config.sampling && offered.get("sampling").is_some() => {
                offered.remove("sampling");
                offered.edit("tasks", |tasks| tasks.edit("requests", |it: &mut Object| it.remove("sampling")));
                offered.into()
            }
            _ => capabilities.clone(),
        }
    }

    /// Instances share one pool of connections and one sign-in.
    pub(super) fn endpoint(&self, remote: &Remote) -> Result<Arc<Endpoint>, Failure> {
        self.endpoint.get_or_init(|| Endpoint::new(&self.config.name, remote, &self.host).map(Arc::new)).clone()
    }
}
