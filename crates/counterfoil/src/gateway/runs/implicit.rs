//! The runs of callers that name none: one for each stdio gateway, and otherwise one for each agent and token.

use std::collections::HashMap;
use std::sync::Arc;

use counterfoil_core::digest::Digest;
use counterfoil_core::run::{Allowance, Run};
use counterfoil_store::{Durability, Standing};
use jiff::Timestamp;
use parking_lot::Mutex;
use uuid::Uuid;

use super::MAX_CACHED;
use super::start::Draft;
use crate::gateway::edition::Edition;
use crate::gateway::{Caller, Gateway};
use crate::runs::{Live, Unusable};

#[derive(Default)]
pub struct Homes {
    current: Mutex<HashMap<Key, Arc<Live>>>,
    /// So that a burst of first calls makes one run.
    moving: tokio::sync::Mutex<()>,
}

type Key = (Arc<str>, Option<Uuid>, bool);

impl Gateway {
    /// It moves to a linked successor when the catalog changes, and starts afresh once the owner has closed it.
    pub(in crate::gateway) async fn implicit_run(
        &self,
        caller: &Caller,
        edition: &Arc<Edition>,
        standing: &Standing,
    ) -> Result<Arc<Live>, Unusable> {
        let key = (caller.identity.clone(), caller.token_id(), caller.has_own_process);
        let known = self.runs.homes.current.lock().get(&key).cloned();
        let is_current = |live: &Arc<Live>| {
            live.check_open(standing, Timestamp::MIN).and_then(|()| self.check_drift(live, edition)).is_ok()
        };
        if let Some(live) = known.filter(is_current) {
            return Ok(live);
        }
        let live = Box::pin(self.find_home(caller, edition)).await?;
        let mut current = self.runs.homes.current.lock();
        if current.len() == MAX_CACHED {
            current.clear();
        }
        Ok(current.entry(key).insert_entry(live).get().clone())
    }

    async fn find_home(&self, caller: &Caller, edition: &Arc<Edition>) -> Result<Arc<Live>, Unusable> {
        let _turn = self.runs.homes.moving.lock().await;
        let process = caller.has_own_process.then(|| self.store.process().to_owned());
        let first = caller.token.as_ref().map(|token| token.first().id);
        let root = self.settle(vec![caller.first_agent().into()], first, process.clone(), None, edition).await?;
        // A child token's run descends from its first link's, or delegating would shed what the agent has read.
        // And a flood of refusals under new tokens must not fill the disk with runs.
        if first == caller.token_id()
            || self.refusals.is_flooding(caller.first_agent(), self.limits().refusals_per_hour)
        {
            return Ok(root);
        }
        self.settle(caller.agents.to_vec(), caller.token_id(), process, Some(root), edition).await
    }

    async fn settle(
        &self,
        agents: Vec<String>,
        token: Option<Uuid>,
        process: Option<String>,
        parent: Option<Arc<Live>>,
        edition: &Arc<Edition>,
    ) -> Result<Arc<Live>, Unusable> {
        let home = Digest::of_value("home", &(&agents, token, &process));
        loop {
            let (latest, standing) = (self.store.latest_run(home)?, self.store.standing()?);
            let open = latest
                .map(|id| self.load_run(id))
                .transpose()?
                .filter(|it| it.check_open(&standing, Timestamp::MIN).is_ok());
            if let Some(live) = open.as_ref().filter(|live| self.check_drift(live, edition).is_ok()) {
                return Ok(live.clone());
            }
            let mut draft = Draft::new(edition, Allowance::default(), parent.clone(), open.as_deref(), &standing)?;
            draft.run = Run { is_implicit: true, agents: agents.clone(), token, process: process.clone(), ..draft.run };
            draft.home = Some((home, latest));
            // The call that needs it is flushed before it is answered, and this with it.
            if let Some(live) = self.add_run(draft, Durability::Written).await? {
                return Ok(live);
            }
        }
    }
}
