//! One version of the config, with its servers.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use counterfoil_core::rules::{Globs, Rules};
use parking_lot::Mutex;

use crate::config::{Config, Naming, ServerConfig};
use crate::target::{Host, Server, context};

pub struct Setup {
    /// Grows with each reload.
    pub generation: u64,
    pub rules: Rules,
    pub mounts: Vec<Arc<Mount>>,
    pub context_roots: Vec<PathBuf>,
    warned: Mutex<HashSet<String>>,
}

/// A server, and how the config presents it.
pub struct Mount {
    pub server: Arc<Server>,
    pub naming: Naming,
    pub read_only: Globs,
}

impl Setup {
    /// A server whose own settings have not changed keeps running.
    pub fn new(config: Config, host: &Arc<Host>, previous: Option<&Self>) -> Self {
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let mount = |ServerConfig { upstream, naming, read_only }| {
            let running = previous.iter().flat_map(|setup| &setup.mounts).find(|it| it.server.config == upstream);
            let server = running.map_or_else(|| Server::new(upstream, host.clone()), |mount| mount.server.clone());
            Arc::new(Mount { server, naming, read_only })
        };
        Self {
            generation: previous.map_or(0, |setup| setup.generation + 1),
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
