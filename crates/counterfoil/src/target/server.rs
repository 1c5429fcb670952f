//! A server of the config, and the instances of it that are running.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use counterfoil_core::digest::Digest;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::names;
use counterfoil_sandbox::{Enforced, Sandbox, Unenforceable};
use parking_lot::Mutex;
use serde_json::json;

use super::wire::Endpoint;
use super::{Audience, Failure, Host, Instance};
use crate::code::CodePin;
use crate::config::{Address, Limits, Remote, Upstream};
use crate::lock::Sightings;
use crate::mcp::Dialect;

pub struct Server {
    pub config: Upstream,
    pub sightings: Sightings,
    /// What was worth noting of its code when it last started.
    pub notes: Mutex<Vec<String>>,
    pub(super) host: Arc<Host>,
    /// Its own part of the state folder.
    pub(super) folder: PathBuf,
    /// Its code as it was found on first use, until that is in the lock.
    pub(super) first_code: tokio::sync::Mutex<Option<CodePin>>,
    instances: Mutex<Vec<Weak<Instance>>>,
    endpoint: Mutex<Option<(Address, Arc<Endpoint>)>>,
    enforced: OnceLock<Option<Result<Enforced, Unenforceable>>>,
}

impl Server {
    pub fn new(config: Upstream, host: Arc<Host>) -> Arc<Self> {
        // Two configs may use one name for different servers.
        let tag =
            Digest::of(&[config.folder.as_os_str().as_encoded_bytes(), b"\0", config.name.as_bytes()]).to_string();
        let folder = host.state.folder().join(format!("servers/{}-{tag:.16}", names::prefix_for(&config.name)));
        Arc::new(Self {
            sightings: Sightings { folder: folder.clone() },
            notes: Mutex::default(),
            first_code: Default::default(),
            instances: Mutex::default(),
            endpoint: Mutex::default(),
            enforced: OnceLock::new(),
            config,
            host,
            folder,
        })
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

    pub fn instances(&self) -> Vec<Arc<Instance>> {
        self.instances.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn limits(&self) -> Limits {
        self.host.limits()
    }

    /// What this host enforces of its sandbox, if it has one. It does not start with less.
    pub fn enforced(&self) -> Option<Result<&Enforced, &Unenforceable>> {
        let check = || self.config.sandbox().map(Sandbox::check);
        Some(self.enforced.get_or_init(check).as_ref()?.as_ref())
    }

    /// For receipts. A remote server is not ours to confine.
    pub fn confinement(&self) -> Option<String> {
        self.config.local()?;
        self.enforced().map_or(Some("off".into()), |enforced| Some(enforced.ok()?.to_string()))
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

    /// Instances share one pool of connections and one sign-in, until a secret changes.
    pub(super) async fn endpoint(&self, remote: &Remote) -> Result<Arc<Endpoint>, Failure> {
        let address = remote.address(&self.config.folder, &self.host.masks).await.map_err(Failure::NotSent)?;
        let mut known = self.endpoint.lock();
        if let Some((_, endpoint)) = known.as_ref().filter(|(known, _)| *known == address) {
            return Ok(endpoint.clone());
        }
        let endpoint = Arc::new(Endpoint::new(&self.config.name, address.clone(), remote.oauth.clone(), &self.host)?);
        Ok(known.insert((address, endpoint)).1.clone())
    }
}
