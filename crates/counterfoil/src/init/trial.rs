//! Pins a server and starts it as the gateway will, before any client depends on that.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexSet;

use crate::config::Config;
use crate::gateway::Gateway;
use crate::mcp::{Dialect, List};
use crate::state::State;
use crate::target::{Patience, Server, Update};

/// What a server turned out to have.
#[derive(Default)]
pub struct Offer {
    /// By their own names, with those that only some clients are shown.
    pub tools: IndexSet<String>,
    pub has_prompts: bool,
    /// A glob for each scheme of its URIs.
    pub resources: Vec<String>,
}

pub async fn start(config: Config, name: &str, update: Update, state: &State) -> Result<Offer> {
    let gateway = Gateway::open(config, state.clone())?;
    let server = gateway.servers().into_iter().find(|server| server.config.name == name);
    let server = server.context("it is not in the config")?;
    let offer = survey(&server, update).await;
    server.notes.lock().iter().for_each(|note| tracing::warn!("{name}: {note}"));
    gateway.close().await;
    offer
}

async fn survey(server: &Arc<Server>, update: Update) -> Result<Offer> {
    let mut offer = Offer::default();
    if server.config.pin {
        let locked = server.lock(update).await.map_err(|failure| anyhow!("{failure}"))?;
        let is_accepted = update == Update::Yes || locked.changes.is_empty();
        ensure!(is_accepted, "it has changed since it was pinned; to accept that, {}", server.how_to_accept());
        offer.tools.extend(locked.pin.definitions(List::Tools).filter_map(|tool| tool.name()));
        offer.has_prompts = locked.pin.capabilities.0.get("prompts").is_some();
        if locked.pin.capabilities.0.get("resources").is_none() {
            return Ok(offer);
        }
    }
    // What the lock does not hold, only the running server can tell.
    let instance = server.instance(&Dialect::default(), &Arc::default(), None);
    for list in List::ALL {
        instance.freshen(list, Patience::Full).await;
        instance.report().failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))?;
    }
    offer.tools.extend(instance.items(List::Tools).iter().map(|tool| tool.name.clone()));
    offer.has_prompts |= !instance.items(List::Prompts).is_empty();
    let uris = [List::Resources, List::Templates].map(|list| instance.items(list)).concat();
    let is_plain = |scheme: &&str| scheme.chars().all(|char| char.is_ascii_alphanumeric() || "+-._".contains(char));
    let schemes: IndexSet<_> = uris.iter().filter_map(|uri| uri.name.split(':').next()).filter(is_plain).collect();
    offer.resources = schemes.into_iter().map(|scheme| format!("{scheme}:*")).collect();
    Ok(offer)
}
