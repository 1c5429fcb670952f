//! Which run a call belongs to, and whether it still may.

mod implicit;
mod start;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use counterfoil_core::run::{Exposure, Run};
use counterfoil_store::Standing;
use jiff::Timestamp;
use parking_lot::Mutex;
use uuid::Uuid;

pub use start::RunWish;

use super::edition::Edition;
use super::{Access, Caller, Gateway};
use crate::mcp::List;
use crate::runs::{Live, Unusable};
use crate::state::actor;

/// Past this, a cache starts again.
const MAX_CACHED: usize = 4096;

#[derive(Default)]
pub struct Runs {
    loaded: Mutex<HashMap<Uuid, Checked>>,
    /// By family, as they were at this standing.
    exposures: Mutex<(Weak<Standing>, HashMap<Uuid, Exposure>)>,
    homes: implicit::Homes,
}

/// A run, and the edition that it was last found to agree with.
type Checked = (Arc<Live>, Weak<Edition>);

impl Gateway {
    fn load_run(&self, id: Uuid) -> Result<Arc<Live>, Unusable> {
        let cached = self.runs.loaded.lock().get(&id).map(|(live, _)| live.clone());
        cached.map_or_else(|| Live::load(&self.store, id).inspect(|live| self.remember(live, Weak::new())), Ok)
    }

    fn remember(&self, live: &Arc<Live>, agreed: Weak<Edition>) {
        let mut loaded = self.runs.loaded.lock();
        if loaded.len() == MAX_CACHED {
            loaded.clear();
        }
        loaded.insert(live.run.id, (live.clone(), agreed));
    }

    /// Computes its binding again, for each new edition.
    fn check_drift(&self, live: &Arc<Live>, edition: &Arc<Edition>) -> Result<(), Unusable> {
        let now = Arc::downgrade(edition);
        if self.runs.loaded.lock().get(&live.run.id).is_some_and(|(_, agreed)| agreed.ptr_eq(&now)) {
            return Ok(());
        }
        let view = edition.view(&live.run.ceiling.allowance);
        if let Some(drift) = live.binding.drift(edition.generation, &view, || live.view(&self.store)) {
            return Err(Unusable::Drifted { run: live.run.id, drift: drift.into() });
        }
        self.remember(live, now);
        Ok(())
    }

    pub(super) fn edition(&self) -> Arc<Edition> {
        self.setup().edition(&self.host.lock)
    }

    pub(super) fn exposure(&self, run: &Run, standing: &Arc<Standing>) -> counterfoil_store::Result<Exposure> {
        let (as_of, known) = &mut *self.runs.exposures.lock();
        if as_of.as_ptr() != Arc::as_ptr(standing) || known.len() == MAX_CACHED {
            (*as_of, *known) = (Arc::downgrade(standing), HashMap::new());
        }
        if let Some(exposure) = known.get(&run.family) {
            return Ok(exposure.clone());
        }
        self.store.exposure(run.family).inspect(|exposure| drop(known.insert(run.family, exposure.clone())))
    }

    /// Before the data is read, so that no crash can leave a run knowing more than its class says.
    pub(super) async fn expose(&self, live: &Arc<Live>, agent: &str, new: Exposure) -> counterfoil_store::Result<()> {
        if new.class <= self.exposure(&live.run, &self.store.standing()?)?.class {
            return Ok(());
        }
        let (live, agent) = (live.clone(), agent.to_owned());
        self.blocking(move |store| store.expose(&actor(&agent), &live.run, &new)).await
    }

    /// A run that this caller may see. It may have ended.
    pub fn run(&self, caller: &Caller, id: Uuid) -> Result<Arc<Live>, Unusable> {
        let live = self.load_run(id)?;
        if let Some(tie) = caller.ties().find(|tie| !self.inherits_from(&live, *tie)) {
            return Err(Unusable::Tied(tie));
        }
        if may_enter(caller, &live) { Ok(live) } else { Err(Unusable::Unknown(id)) }
    }

    /// Of the runs that a caller is tied to, the one that is within all the others.
    pub fn innermost_tie(&self, caller: &Caller) -> Option<Uuid> {
        let has_several = caller.ties().nth(1).is_some();
        caller.ties().find(|tie| has_several && self.run(caller, *tie).is_ok()).or(caller.ties().last())
    }

    /// The run that is named, or else its implicit one.
    pub(super) async fn run_for(
        &self,
        caller: &Caller,
        named: Option<Uuid>,
        edition: &Arc<Edition>,
        standing: &Standing,
    ) -> Result<Arc<Live>, Unusable> {
        match named {
            Some(id) => self.resume_on(caller, id, edition),
            None => self.implicit_run(caller, edition, standing).await,
        }
    }

    /// A run that can be called in, on this catalog.
    pub fn resume(&self, caller: &Caller, id: Uuid) -> Result<Arc<Live>, Unusable> {
        self.resume_on(caller, id, &self.edition())
    }

    fn resume_on(&self, caller: &Caller, id: Uuid, edition: &Arc<Edition>) -> Result<Arc<Live>, Unusable> {
        let live = self.run(caller, id)?;
        live.check_open(&*self.store.standing()?, Timestamp::now())?;
        self.check_drift(&live, edition).map(|()| live)
    }

    /// Whether a run is that one, or comes from it by any chain of children and successors.
    pub(super) fn inherits_from(&self, live: &Live, source: Uuid) -> bool {
        let Ok(line) = self.load_run(source).map(|source| source.run.line) else { return false };
        let mut earlier = live
            .lineage()
            .filter(|run| run.line == line)
            .flat_map(|run| std::iter::successors(Some(run.id), |id| self.load_run(*id).ok()?.run.after));
        earlier.any(|id| id == source)
    }

    /// The newest first.
    pub fn runs_of(&self, caller: &Caller) -> Result<Vec<Arc<Live>>, Unusable> {
        let mut ids = self.store.runs(Some(caller.first_agent()), 200)?;
        ids.extend(self.innermost_tie(caller).filter(|tie| !ids.contains(tie)));
        Ok(ids.into_iter().filter_map(|id| self.run(caller, id).ok()).collect())
    }

    pub fn describe_run(&self, live: &Live) -> Result<counterfoil_core::json::Object, Unusable> {
        Ok(live.describe(&self.store)?)
    }

    /// An agent closes only what it, or a sub-agent, has started. Closing its own run would shed its class.
    pub async fn close_run(&self, caller: &Caller, id: Uuid) -> Result<Arc<Live>, Unusable> {
        let (live, agent) = (self.run(caller, id)?, caller.agent().to_owned());
        let is_its_own =
            !live.run.is_implicit && live.run.token.is_some() && live.run.agents.starts_with(&caller.agents);
        if caller.token.is_some() && !is_its_own {
            return Err(Unusable::OwnersOnly("close a run that this agent did not start"));
        }
        self.blocking(move |store| Ok(live.close(store, &agent).map(|()| live)?)).await
    }
}

impl Access {
    /// The run that all of this caller's calls are in, if it is tied to one.
    pub(super) fn home_run(&self) -> Option<Arc<Live>> {
        self.gateway.load_run(self.gateway.innermost_tie(&self.caller)?).ok()
    }

    /// If its run has drifted, the names of what is still as it was. Those stay listed, so that a call can say why it is refused.
    pub(super) fn undrifted(&self, list: List) -> Option<HashSet<String>> {
        let (live, edition) = (self.home_run().filter(|_| list.is_pinned())?, self.gateway.edition());
        self.gateway.check_drift(&live, &edition).err()?;
        let views = [live.view(&self.gateway.store).unwrap_or_default(), edition.view(&live.run.ceiling.allowance)];
        let [then, now] = views.map(|view| if list == List::Tools { view.catalog.tools } else { view.catalog.prompts });
        Some(then.into_iter().filter(|(name, id)| now.get(name) == Some(id)).map(|(name, _)| name).collect())
    }
}

/// A token's bearer has the runs that the owner gave it, and those that grew from its own.
fn may_enter(caller: &Caller, live: &Live) -> bool {
    let (Some(token), Some(root)) = (&caller.token, live.lineage().last()) else { return true };
    let is_given = caller.run.or(token.first().link.run).is_some()
        || !root.is_implicit && root.agents.iter().all(|agent| agent == caller.first_agent());
    let is_kin = |run: &Run| {
        run.token.is_none() || run.agents.starts_with(&caller.agents) || caller.agents.starts_with(&run.agents)
    };
    (is_given || root.token == Some(token.first().id)) && live.lineage().all(is_kin)
}
