//! One version of the config, with its servers.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use counterfoil_core::approval::Approvers;
use counterfoil_core::rules::{Globs, Rules};
use parking_lot::Mutex;

use super::authorization::Service;
use crate::config::{Approvals, Config, Naming, Prices, ServerConfig, Transport};
use crate::secrets::{Setting, Source};
use crate::state::State;
use crate::target::{Host, Server, context};

pub struct Setup {
    /// Grows with each reload.
    pub generation: u64,
    pub rules: Rules,
    pub mounts: Vec<Arc<Mount>>,
    pub context_roots: Vec<PathBuf>,
    pub approvers: Approvers,
    pub approvals: Approvals,
    pub authorization: Option<Service>,
    /// The config's.
    pub folder: PathBuf,
    warned: Mutex<HashSet<String>>,
}

/// A server, and how the config presents it.
pub struct Mount {
    pub server: Arc<Server>,
    pub naming: Naming,
    pub read_only: Globs,
    pub prices: Prices,
}

impl Setup {
    /// A server whose own settings have not changed keeps running.
    pub fn new(config: Config, host: &Arc<Host>, previous: Option<&Self>) -> Self {
        guard_secrets(&config, host);
        let mount = |ServerConfig { upstream, naming, read_only, prices }| {
            let running = previous.iter().flat_map(|setup| &setup.mounts).find(|it| it.server.config == upstream);
            let server = running.map_or_else(|| Server::new(upstream, host.clone()), |mount| mount.server.clone());
            Arc::new(Mount { server, naming, read_only, prices })
        };
        Self {
            generation: previous.map_or(0, |setup| setup.generation + 1),
            folder: config.folder().into(),
            approvers: config.approvers,
            approvals: config.approvals,
            authorization: config.authorization.map(Service::new),
            rules: config.rules,
            mounts: config.servers.into_iter().map(mount).collect(),
            context_roots: config.context_roots,
            warned: Mutex::default(),
        }
    }

    pub fn prefixes(&self) -> Vec<&str> {
        let built_in = (!self.context_roots.is_empty()).then_some(context::PREFIX);
        self.mounts.iter().map(|mount| mount.naming.prefix()).chain(built_in).collect()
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
        if let Transport::Http(remote) = &upstream.transport {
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
