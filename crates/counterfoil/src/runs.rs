//! A stored run with its ancestors: what can be known and done of it without a config.

use std::sync::Arc;

use counterfoil_core::event::Action;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::run::{Binding, Drift, Export, Run, RunError, View};
use counterfoil_core::{content, jws};
use counterfoil_store::{Standing, Store};
use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use crate::state::actor;

pub const MAX_DEPTH: usize = 16;

pub struct Live {
    pub run: Run,
    pub binding: Binding,
    pub parent: Option<Arc<Live>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    /// One that is somebody else's is unknown too.
    #[error("there is no run {0} for this caller")]
    Unknown(Uuid),
    #[error("this caller is tied to the run {0}, and cannot leave it")]
    Tied(Uuid),
    #[error("the run {0} has been closed")]
    Closed(Uuid),
    #[error("the run {0} is out of time")]
    Expired(Uuid),
    #[error(
        "the run {run} has drifted: {drift}\nIt never moves to a newer catalog by itself. \
         Restore the config and the lock, or start a successor: counterfoil run start --after {run}"
    )]
    Drifted { run: Uuid, drift: Box<Drift> },
    #[error("runs nest at most {MAX_DEPTH} deep")]
    TooDeep,
    #[error("only the owner can {0}")]
    OwnersOnly(&'static str),
    #[error(transparent)]
    Refused(#[from] RunError),
    #[error(transparent)]
    Store(#[from] counterfoil_store::Error),
}

impl Live {
    pub fn load(store: &Store, id: Uuid) -> Result<Arc<Self>, Unusable> {
        let signed = store.signed_run(id)?.ok_or(Unusable::Unknown(id))?;
        let (run, binding) = Run::verify(&signed, &store.standing()?.keys)?;
        let parent = run.parent.map(|parent| Self::load(store, parent)).transpose()?;
        Some(Arc::new(Self { run, binding, parent })).filter(|live| live.run.id == id).ok_or(Unusable::Unknown(id))
    }

    /// Itself first.
    pub fn lineage(&self) -> impl Iterator<Item = &Run> {
        std::iter::successors(Some(self), |live| live.parent.as_deref()).map(|live| &live.run)
    }

    pub fn check_open(&self, standing: &Standing, now: Timestamp) -> Result<(), Unusable> {
        match self.lineage().find(|run| standing.has_ended(run.handle())) {
            Some(closed) => Err(Unusable::Closed(closed.id)),
            None if self.run.expires.is_some_and(|expires| expires <= now) => Err(Unusable::Expired(self.run.id)),
            None => Ok(()),
        }
    }

    /// Its children close with it, and the open calls of all of them are cancelled. Blocks.
    pub fn close(&self, store: &Store, agent: &str) -> counterfoil_store::Result<()> {
        match store.standing()?.has_ended(self.run.handle()) {
            true => Ok(()),
            false => store.enact(&actor(agent), Action::Close { run: self.run.handle() }),
        }
    }

    /// What it was bound to.
    pub fn view(&self, store: &Store) -> Option<View> {
        let part = |id| store.blob(id).ok().flatten().map(|blob| blob.bytes);
        Some(View {
            catalog: content::decode(&part(self.binding.catalog)?).ok()?,
            lock: content::decode(&part(self.binding.lock)?).ok()?,
        })
    }

    pub fn export(&self, store: &Store) -> Result<String, Unusable> {
        let standing = store.standing()?;
        self.check_open(&standing, Timestamp::now())?;
        let run = Run { parent: None, binding: jws::sign(&self.binding, &standing.key), ..self.run.clone() };
        let view = self.view(store).ok_or(RunError::OtherCatalog)?;
        let export = Export { exposure: store.exposure(run.family)?, calls_left: self.calls_left(store)?, run, view };
        Ok(jws::sign(&export, &standing.key))
    }

    pub fn describe(&self, store: &Store) -> counterfoil_store::Result<Object> {
        let (run, exposure) = (&self.run, store.exposure(self.run.family)?);
        let state = match self.check_open(&*store.standing()?, Timestamp::now()) {
            Err(Unusable::Closed(_)) => "closed",
            Err(_) => "expired",
            Ok(()) if run.process.as_ref().is_some_and(|process| !store.is_alive(process)) => "ended",
            Ok(()) => "open",
        };
        let members = [
            ("id", json!(run.id)),
            ("state", json!(state)),
            ("started", json!(run.started)),
            ("implicit", json!(run.is_implicit)),
            ("agent", json!(run.agents.last())),
            ("token", json!(run.token)),
            ("parent", json!(run.parent)),
            ("after", json!(run.after)),
            ("expires", json!(run.expires)),
            ("calls_left", json!(self.calls_left(store)?)),
            ("class", json!(exposure.class)),
            ("read_from", json!(Some(exposure.source).filter(|source| !source.is_empty()))),
            ("ceiling", json!(run.ceiling.allowance)),
            ("tasks", json!(run.tasks)),
            ("generation", json!(self.binding.generation)),
            ("binding", json!(self.binding)),
            ("binding_jws", json!(run.binding)),
        ];
        Ok(members.into_iter().map(|(key, value)| (key, Json::from(value))).collect())
    }

    pub fn calls_left(&self, store: &Store) -> counterfoil_store::Result<Option<u64>> {
        let now = Timestamp::now();
        let left = self
            .lineage()
            .filter_map(|run| run.charge(now))
            .map(|it| Ok(it.limit.saturating_sub(store.balance(&it, now)?.spent)));
        Ok(left.collect::<counterfoil_store::Result<Vec<_>>>()?.into_iter().min())
    }
}
