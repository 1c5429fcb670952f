//! The tasks that clients can still ask after. Each agent, with its sub-agents, has its own share of them.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use counterfoil_core::json::{Json, Object};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::Deserialize;
use uuid::Uuid;

use super::task::{Extent, Task};
use super::turns::{Awaiting, Turn};
use crate::a2a::{self, State};
use crate::gateway::Caller;
use crate::mcp::RpcError;

/// Past any of these, the oldest that is not running is forgotten.
const MAX_TASKS: usize = 1000;
const MAX_BYTES: usize = 64 << 20;
pub const MAX_AGE: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub struct Tasks {
    by_agent: Mutex<HashMap<String, VecDeque<Arc<Task>>>>,
    /// By caller, inbox and the id of their first message, until they have ended.
    begun_by: Mutex<HashMap<Opening, Weak<Task>>>,
}

type Opening = (Arc<str>, Option<String>, String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    context_id: Option<String>,
    status: Option<State>,
    page_size: Option<usize>,
    page_token: Option<String>,
    history_length: Option<usize>,
    status_timestamp_after: Option<Timestamp>,
    include_artifacts: Option<bool>,
}

impl Tasks {
    /// The task that this very message began, if its call is still under way; or else a new one.
    pub fn open(&self, caller: &Caller, turn: &Turn, context: Option<String>) -> Arc<Task> {
        let mut begun_by = self.begun_by.lock();
        let known = begun_by.entry((caller.identity.clone(), turn.inbox.clone(), turn.id.clone())).or_default();
        let is_it = |task: &Arc<Task>| {
            task.is_owned_by(caller)
                && is_running(task)
                && task.progress.borrow().history.first().is_some_and(|first| turn.repeats(first))
        };
        known.upgrade().filter(is_it).unwrap_or_else(|| {
            let task = Task::new(caller, context);
            *known = Arc::downgrade(&task);
            self.add(caller, task.clone());
            task
        })
    }

    fn add(&self, caller: &Caller, task: Arc<Task>) {
        let mut all = self.by_agent.lock();
        let tasks = all.entry(caller.first_agent().into()).or_default();
        if let Some(oldest) = (tasks.len() >= MAX_TASKS).then(|| tasks.iter().position(is_idle)).flatten() {
            tasks.remove(oldest);
        }
        tasks.push_back(task);
    }

    /// To be called every so often.
    pub fn trim(&self) {
        let now = Timestamp::now();
        self.begun_by.lock().retain(|_, task| task.upgrade().is_some_and(|task| !task.state().is_terminal()));
        self.by_agent.lock().retain(|_, tasks| {
            let mut bytes: usize = tasks.iter().map(|task| task.progress.borrow().bytes()).sum();
            tasks.retain(|task| {
                let is_kept =
                    !is_idle(task) || bytes <= MAX_BYTES && now.duration_since(task.progress.borrow().time) < MAX_AGE;
                bytes -= if is_kept { 0 } else { task.progress.borrow().bytes().min(bytes) };
                is_kept
            });
            !tasks.is_empty()
        });
    }

    pub fn find(&self, caller: &Caller, id: &str) -> Result<Arc<Task>, RpcError> {
        let (id, all) = (id.parse::<Uuid>().ok(), self.by_agent.lock());
        let mut tasks = all.get(caller.first_agent()).into_iter().flatten().rev();
        let found = tasks.find(|task| Some(task.id) == id && task.is_owned_by(caller)).cloned();
        found.ok_or_else(|| a2a::Error::TaskNotFound.saying("This caller has no such task"))
    }

    /// The one that changed last comes first.
    pub fn list(&self, caller: &Caller, query: &Query) -> Result<Object, RpcError> {
        let size = Some(query.page_size.unwrap_or(50)).filter(|size| (1..=100).contains(size));
        let size = size.ok_or_else(|| RpcError::invalid_params("`pageSize` is from 1 to 100"))?;
        let place =
            |token: &str| token.split_once(' ').and_then(|(time, id)| Some((time.parse().ok()?, id.parse().ok()?)));
        let after = query.page_token.as_deref().filter(|token| !token.is_empty()).map(place);
        let after: Option<(Timestamp, Uuid)> =
            after.map(|it| it.ok_or_else(|| RpcError::invalid_params("that `pageToken` is not ours"))).transpose()?;
        let all = self.by_agent.lock().get(caller.first_agent()).cloned().unwrap_or_default();
        let placed = all.iter().map(|task| ((task.progress.borrow().time, task.id), task));
        let mut found: Vec<_> =
            placed.filter(|((time, _), task)| task.is_owned_by(caller) && query.admits(task, *time)).collect();
        found.sort_by_key(|(place, _)| std::cmp::Reverse(*place));
        let total = found.len();
        found.retain(|(place, _)| after.is_none_or(|after| *place < after));
        let next =
            found.get(size).and(found.get(size - 1)).map(|((time, id), _)| format!("{time} {id}")).unwrap_or_default();
        let extent =
            Extent { history: query.history_length.unwrap_or(0), artifacts: query.include_artifacts == Some(true) };
        let page: Vec<_> = found.iter().take(size).map(|(_, task)| task.snapshot(extent)).collect();
        let list = Object::default().with("tasks", Json::array(&page)).with("nextPageToken", next.as_str());
        Ok(list.with("pageSize", Json::of(&size)).with("totalSize", Json::of(&total)))
    }
}

impl Query {
    fn admits(&self, task: &Task, time: Timestamp) -> bool {
        self.context_id.as_ref().is_none_or(|context| context.is_empty() || *context == task.context)
            && self.status.is_none_or(|state| state == State::Unspecified || state == task.state())
            && self.status_timestamp_after.is_none_or(|after| time >= after)
    }
}

fn is_running(task: &Task) -> bool {
    !task.state().is_terminal() && matches!(task.progress.borrow().awaiting, Awaiting::Nothing | Awaiting::Form { .. })
}

/// Its call and its streams each hold it too.
fn is_idle(task: &Arc<Task>) -> bool {
    Arc::strong_count(task) == 1
}
