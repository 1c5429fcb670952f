//! Checks that each receipt's run and plan are what it says, from what is stored alone.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use uuid::Uuid;

use crate::content::{Blob, ContentId};
use crate::keys::VerifierKey;
use crate::plan::{Plan, Task};
use crate::receipt::Intent;
use crate::run::Run;

/// Past this, what has been checked is forgotten, and checked again if need be.
const MAX_REMEMBERED: usize = 10_000;

pub trait Archive {
    fn blob(&self, id: ContentId) -> Option<Blob>;
    fn signed_run(&self, id: Uuid) -> Option<String>;
}

#[derive(Default)]
pub struct Reasons {
    /// Each with its ceiling, and its tasks as a plan binds them.
    runs: HashMap<Uuid, (ContentId, Vec<Task>)>,
    plans: HashMap<ContentId, Plan>,
}

impl Reasons {
    /// An error says what is wrong.
    pub fn check(&mut self, intent: &Intent, keys: &[VerifierKey], archive: &dyn Archive) -> Result<(), String> {
        if self.runs.len() + self.plans.len() > MAX_REMEMBERED {
            *self = Self::default();
        }
        let grounds = &intent.grounds;
        if let Some(id) = grounds.run.filter(|id| !self.runs.contains_key(id)) {
            self.runs.insert(id, check_run(id, keys, archive)?);
        }
        let Some(id) = grounds.plan else { return Ok(()) };
        if let Entry::Vacant(unchecked) = self.plans.entry(id) {
            unchecked.insert(Plan::verify(id, &|id| archive.blob(id))?.0);
        }
        let is_its_own = |(plan, (ceiling, tasks)): (&Plan, &(ContentId, Vec<Task>))| {
            let admitted = &plan.admission;
            (&admitted.agent, admitted.token, admitted.rules, admitted.ceiling)
                == (&intent.agent, intent.token, intent.rules, *ceiling)
                && plan.tasks.starts_with(tasks)
                && plan.tasks.last().map(|task| &task.id) == grounds.task.as_ref()
                && grounds.target.as_ref().is_none_or(|used| plan.targets().any(|target| target.name == *used))
        };
        let run = grounds.run.and_then(|id| self.runs.get(&id));
        if self.plans.get(&id).zip(run).is_some_and(is_its_own) {
            Ok(())
        } else {
            Err("its plan is another call's".into())
        }
    }
}

fn check_run(id: Uuid, keys: &[VerifierKey], archive: &dyn Archive) -> Result<(ContentId, Vec<Task>), String> {
    let signed = archive.signed_run(id).ok_or("its run is gone")?;
    let (run, binding) = Run::verify(&signed, keys).map_err(|error| format!("its run was changed: {error}"))?;
    let is_intact = |part: &ContentId| archive.blob(*part).is_some_and(|blob| blob.id == *part);
    if run.id != id || ![binding.catalog, binding.lock].iter().all(is_intact) {
        return Err("what its run was bound to is gone, or was changed".into());
    }
    Ok((binding.ceiling, run.tasks.iter().map(Task::bound).collect()))
}
