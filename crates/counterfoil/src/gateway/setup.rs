//! One version of the config, with its servers.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use counterfoil_core::approval::Approvers;
use counterfoil_core::content::ContentId;
use counterfoil_core::json::Json;
use counterfoil_core::plan::{Class, Manifest};
use counterfoil_core::rules::{Globs, Rules};
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::authorization::Service;
use super::edition::{Edition, id_of};
use crate::config::{Approvals, Config, Handoff, Naming, Prices, RouteConfig, ServerConfig, ToolBudgets};
use crate::context::{self, BuiltIn};
use crate::handoff::{self, Operation};
use crate::lock::Lock;
use crate::secrets::{Setting, Source};
use crate::state::State;
use crate::target::{Host, Server};

pub struct Setup {
    /// Grows with each reload.
    pub serial: u64,
    /// Of all in the config that shapes the catalog.
    pub layout: ContentId,
    pub routes: IndexMap<String, RouteConfig>,
    pub built_in: Vec<BuiltIn>,
    pub max_tokens: ToolBudgets,
    pub rules: Rules,
    pub mounts: Vec<Arc<Mount>>,
    pub context_roots: Vec<PathBuf>,
    pub context_source: Class,
    pub handoff: Handoff,
    pub approvers: Approvers,
    pub approvals: Approvals,
    pub authorization: Option<Service>,
    /// The config's.
    pub folder: PathBuf,
    edition: Mutex<Option<Arc<Edition>>>,
    warned: Mutex<HashSet<String>>,
}

/// A server, and how the config presents it.
pub struct Mount {
    pub server: Arc<Server>,
    pub naming: Naming,
    pub read_only: Globs,
    pub prices: Prices,
    pub manifest: Manifest,
}

impl Setup {
    /// A server whose own settings have not changed keeps running.
    pub fn new(config: Config, host: &Arc<Host>, previous: Option<&Self>) -> Self {
        guard_secrets(&config, host);
        let mount = |ServerConfig { upstream, naming, read_only, prices, manifest }| {
            let running = previous.iter().flat_map(|setup| &setup.mounts).find(|it| it.server.config == upstream);
            let server = running.map_or_else(|| Server::new(upstream, host.clone()), |mount| mount.server.clone());
            Arc::new(Mount { server, naming, read_only, prices, manifest })
        };
        let shape = |it: &ServerConfig| {
            Json::of(&(&it.upstream.name, it.upstream.pin, it.naming.prefix(), &it.read_only, &it.manifest))
        };
        let (reads, searches) = (!config.context_roots.is_empty(), config.tool_search);
        let built_in =
            [(BuiltIn::Read, reads), (BuiltIn::Expand, true), (BuiltIn::Search, searches), (BuiltIn::Call, searches)];
        let hands_off = config.handoff.is_some();
        let built_in =
            built_in.into_iter().chain(Operation::ALL.map(|operation| (BuiltIn::Handoff(operation), hands_off)));
        let servers: Vec<_> = config.servers.iter().map(shape).collect();
        let layout = id_of("layout", &(servers, &config.routes, reads, config.context_source, hands_off));
        host.lock.publish(layout);
        Self {
            serial: previous.map_or(0, |setup| setup.serial + 1),
            built_in: built_in.filter_map(|(tool, is_on)| is_on.then_some(tool)).collect(),
            edition: Mutex::default(),
            layout,
            folder: config.folder().into(),
            handoff: config.handoff.unwrap_or_default(),
            approvers: config.approvers,
            approvals: config.approvals,
            authorization: config.authorization.map(Service::new),
            rules: config.rules,
            routes: config.routes,
            mounts: config.servers.into_iter().map(mount).collect(),
            context_roots: config.context_roots,
            context_source: config.context_source,
            max_tokens: config.max_tokens,
            warned: Mutex::default(),
        }
    }

    /// The same `Arc` until the lock changes.
    pub fn edition(&self, lock: &Lock) -> Arc<Edition> {
        let (content, mut known) = (lock.content(), self.edition.lock());
        known.take_if(|edition| !Arc::ptr_eq(&edition.lock, &content));
        known.get_or_insert_with(|| Edition::new(self, content).into()).clone()
    }

    /// None sends anything anywhere, but for a capsule, which takes its class with it.
    pub fn manifest_of(&self, tool: BuiltIn) -> Manifest {
        let source = if tool == BuiltIn::Read { self.context_source } else { Class::Public };
        Manifest { is_local: true, may_see: Class::Restricted, source, ..Manifest::default() }
    }

    pub fn prefixes(&self) -> Vec<&str> {
        let built_in = (!self.context_roots.is_empty()).then_some(context::PREFIX);
        self.mounts
            .iter()
            .map(|mount| mount.naming.prefix())
            .chain(built_in)
            .chain(self.has_handoff_tools().then_some(handoff::PREFIX))
            .collect()
    }

    pub fn has_handoff_tools(&self) -> bool {
        self.built_in.contains(&BuiltIn::Handoff(Operation::Send))
    }

    pub fn warn_once(&self, warning: String) {
        let mut warned = self.warned.lock();
        if !warned.contains(&warning) {
            tracing::warn!("{warning}");
            warned.insert(warning);
        }
    }
}

/// Masks every secret that can be known without running anything, and hides the files that hold any.
/// Both only grow, as a server that is still running may know an earlier config's.
fn guard_secrets(config: &Config, host: &Host) {
    config.secrets.0.iter().for_each(|(name, secret)| host.masks.add(name, secret));
    let ours = [config.path.clone(), host.lock.path(), Some(host.state.folder().into())];
    // Another gateway of this user's may be using these.
    let usual = [Config::default_path(), State::usual_folder()].map(|path| path.filter(|path| path.exists()));
    let mut hidden: Vec<_> = ours.into_iter().chain(usual).flatten().collect();
    let upstreams = || config.servers.iter().map(|server| &server.upstream);
    for upstream in upstreams() {
        if let Some(remote) = upstream.remote() {
            remote.oauth.client_secret.iter().for_each(|secret| host.masks.add("client_secret", secret));
        }
    }
    let of_service = config.authorization.iter().flat_map(|service| service.remote.settings());
    for (name, setting) in upstreams().flat_map(|upstream| upstream.settings()).chain(of_service) {
        match setting {
            Setting::Plain(value) => host.masks.add_guesses(name, value),
            Setting::Secret { source, .. } => {
                source.peek(config.folder()).iter().for_each(|it| host.masks.add(name, it))
            }
        }
        if let Some(Source::File(path)) = setting.source() {
            hidden.push(config.folder().join(path));
        }
    }
    let mut all = host.hidden.write();
    all.extend(hidden);
    all.sort();
    all.dedup();
}
