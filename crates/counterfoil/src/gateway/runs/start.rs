//! Starts a run: binds it to what it can see of the catalog as it is now.

use std::sync::Arc;

use counterfoil_core::content::Blob;
use counterfoil_core::digest::Digest;
use counterfoil_core::jws;
use counterfoil_core::keys::VerifierKey;
use counterfoil_core::names;
use counterfoil_core::plan::Task;
use counterfoil_core::rules::{Kind, Subject};
use counterfoil_core::run::{Allowance, Binding, Ceiling, Export, Exposure, Run, RunError};
use counterfoil_core::terms::{Charge, Terms};
use counterfoil_store::{Durability, NewRun, Standing};
use futures_util::future::join_all;
use jiff::Timestamp;
use uuid::Uuid;

use crate::gateway::edition::Edition;
use crate::gateway::setup::Mount;
use crate::gateway::{Caller, Gateway};
use crate::runs::{Live, MAX_DEPTH, Unusable};
use crate::state::new_id;
use crate::target::Update;

#[derive(Default)]
pub struct RunWish {
    pub ceiling: Allowance,
    pub task: Option<Task>,
    /// For an agent, its own run if it names none.
    pub parent: Option<Uuid>,
    /// The run to succeed, with its ceiling, tasks, class and what it has spent.
    pub after: Option<Uuid>,
    /// Anyone who is given its id may call in it.
    pub is_for_anyone: bool,
}

pub struct Draft {
    pub run: Run,
    pub home: Option<(Digest, Option<Uuid>)>,
    binding: Binding,
    view: [Blob; 2],
    parent: Option<Arc<Live>>,
    past: Option<(Terms, Exposure)>,
}

impl Draft {
    pub fn new(
        edition: &Edition,
        allowance: Allowance,
        parent: Option<Arc<Live>>,
        after: Option<&Live>,
        standing: &Standing,
    ) -> Result<Self, Unusable> {
        let (view, started) = (edition.view(&allowance).blobs(), Timestamp::now());
        let [catalog, lock] = view.each_ref().map(|blob| blob.id);
        let (id, ceiling) = (new_id(started), Ceiling { catalog, allowance });
        let binding = Binding::new(edition.generation, [catalog, lock], &ceiling)?;
        let (above, before) = (parent.as_ref().map(|live| &live.run), after.map(|live| &live.run));
        let run = Run {
            id,
            started,
            is_implicit: false,
            agents: Vec::new(),
            token: None,
            process: None,
            parent: above.map(|run| run.id),
            after: before.map(|run| run.id),
            line: before.map_or(id, |run| run.line),
            family: before.or(above).map_or(id, |run| run.family),
            expires: ceiling
                .allowance
                .time
                .map(|time| time.after(started))
                .into_iter()
                .chain([above, before].into_iter().flatten().filter_map(|run| run.expires))
                .min(),
            tasks: before.or(above).map(|run| run.tasks.clone()).unwrap_or_default(),
            binding: jws::sign(&binding, &standing.key),
            ceiling,
        };
        Ok(Self { run, home: None, binding, view, parent, past: None })
    }
}

impl Gateway {
    pub async fn start_run(&self, caller: &Caller, wish: RunWish) -> Result<Arc<Live>, Unusable> {
        if wish.after.is_some() && caller.token.is_some() {
            return Err(Unusable::OwnersOnly("move a run to a newer catalog"));
        }
        let after = wish.after.map(|id| self.load_run(id)).transpose()?;
        let parent = match &after {
            Some(after) => {
                after.parent.as_ref().map(|it| self.load_run(self.store.last_in_line(it.run.line)?)).transpose()?
            }
            None => wish.parent.or_else(|| self.innermost_tie(caller)).map(|id| self.resume(caller, id)).transpose()?,
        };
        if parent.as_ref().is_some_and(|parent| parent.lineage().count() >= MAX_DEPTH) {
            return Err(Unusable::TooDeep);
        }
        let (mut allowance, now) = (wish.ceiling, Timestamp::now());
        let end = allowance.time.map(|time| time.after(now));
        for Live { run, .. } in [&after, &parent].into_iter().flatten().map(Arc::as_ref) {
            allowance = run.ceiling.allowance.narrowed_to(allowance)?;
            match run.expires {
                Some(expires) if expires <= now => return Err(Unusable::Expired(run.id)),
                Some(expires) if end > Some(expires) => return Err(RunError::Widened("time").into()),
                _ => {}
            }
        }
        self.pin_all_within(&allowance).await;
        let parent = match parent {
            None if caller.token.is_some() => {
                Some(self.implicit_run(caller, &self.edition(), &*self.store.standing()?).await?)
            }
            other => other,
        };

        let mut draft = Draft::new(&self.edition(), allowance, parent, after.as_deref(), &*self.store.standing()?)?;
        (draft.run.agents, draft.run.token) = match &after {
            Some(after) => (after.run.agents.clone(), after.run.token),
            None => (if wish.is_for_anyone { Vec::new() } else { caller.agents.to_vec() }, caller.token_id()),
        };
        draft.run.tasks.extend(wish.task.map(|task| Task { agent: caller.agent().into(), ..task }));
        let id = draft.run.id;
        self.add_run(draft, Durability::Flushed).await?.ok_or(Unusable::Unknown(id))
    }

    /// Takes in a run from another machine, if its binding holds here. `keys` are those that may have signed it.
    pub async fn import_run(&self, signed: &str, keys: &[VerifierKey]) -> Result<Arc<Live>, Unusable> {
        let (standing, edition) = (self.store.standing()?, self.edition());
        let keys = [keys, &standing.keys].concat();
        let export = jws::verify_with_any(signed, &keys).map_err(|cause| RunError::Invalid("export", cause))?;
        let Export { run, view, exposure, calls_left } = export;
        let (id, binding, now) = (run.id, run.verify_binding(&keys)?, edition.view(&run.ceiling.allowance));
        if let Some(drift) = binding.drift(edition.generation, &now, || Some(view)) {
            return Err(Unusable::Drifted { run: id, drift: drift.into() });
        }
        let mut spent = Terms::default();
        if let Some((charge, left)) = run.charge(run.started).zip(calls_left) {
            let here = self.store.balance(&charge, run.started)?.spent;
            spent.charges.push(Charge { amount: charge.limit.saturating_sub(left).saturating_sub(here), ..charge });
        }
        let past = Some((spent, exposure));
        // Tokens and processes are of the gateway that it left.
        let run =
            Run { binding: jws::sign(&binding, &standing.key), is_implicit: false, token: None, process: None, ..run };
        self.add_run(Draft { run, home: None, binding, view: now.blobs(), parent: None, past }, Durability::Flushed)
            .await?;
        self.resume(&Caller::local(""), id)
    }

    /// Returns none if another process was quicker.
    pub(super) async fn add_run(&self, draft: Draft, durability: Durability) -> Result<Option<Arc<Live>>, Unusable> {
        let Draft { run, home, binding, view, parent, past } = draft;
        let new = NewRun { signed: jws::sign(&run, &self.store.standing()?.key), run, view, home, past };
        let (is_added, run) =
            self.blocking(move |store| store.add_run(&new, durability).map(|it| (it, new.run))).await?;
        Ok(is_added.then(|| Arc::new(Live { run, binding, parent })))
    }

    /// Otherwise a server's first use, or its first abler client, would be drift.
    async fn pin_all_within(&self, allowance: &Allowance) {
        let setup = self.setup();
        let routes = || setup.routes.iter().filter(|(name, _)| allowance.names(&Subject::new(Kind::Tool, name)));
        let is_unsettled = |Mount { server, naming, .. }: &Mount| {
            let is_routed = routes().flat_map(|(_, route)| &route.targets).any(|it| it.server == server.config.name);
            (is_routed || allowance.could_reach(&names::natural(naming.prefix(), "")))
                && server.config.pin
                && !self.host.lock.is_frozen
                && server.pin().is_none_or(|pin| !pin.seen_with.is_empty())
        };
        let unsettled: Vec<_> =
            setup.mounts.iter().filter(|mount| is_unsettled(mount)).map(|mount| &mount.server).collect();
        for (server, outcome) in unsettled.iter().zip(join_all(unsettled.iter().map(|it| it.lock(Update::No))).await) {
            if let Err(failure) = outcome {
                tracing::warn!(
                    "{} could not be pinned, and the run will drift when it is: {failure}",
                    server.config.name
                );
            }
        }
    }
}
