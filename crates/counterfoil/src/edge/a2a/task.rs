//! One task as its client sees it, now or as it changes.

use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::turns::Awaiting;
use crate::a2a::State;
use crate::gateway::Caller;
use crate::state::new_id;

const MAX_HISTORY: usize = 100;

pub struct Task {
    pub id: Uuid,
    pub context: String,
    pub progress: watch::Sender<Progress>,
    pub cancelled: CancellationToken,
    /// Another token of the same agent may grant less, so it is another owner.
    owner: (Arc<str>, Option<Uuid>),
}

pub struct Progress {
    pub state: State,
    pub time: Timestamp,
    pub metadata: Object,
    pub awaiting: Awaiting,
    pub history: Vec<Json>,
    message: Option<Json>,
    /// Of its one artifact.
    parts: Vec<Json>,
    /// How many of those are from earlier calls.
    closed: usize,
    /// Grows with each new status.
    statuses: u64,
    /// Grows each time that the parts are replaced.
    drafts: u64,
}

/// How much of a task a client wants.
#[derive(Clone, Copy)]
pub struct Extent {
    pub history: usize,
    pub artifacts: bool,
}

impl Task {
    pub fn new(caller: &Caller, context: Option<String>) -> Arc<Self> {
        let (time, (metadata, history, parts)) = (Timestamp::now(), Default::default());
        let progress = Progress {
            state: State::Submitted,
            awaiting: Awaiting::Call,
            message: None,
            closed: 0,
            statuses: 0,
            drafts: 0,
            time,
            metadata,
            history,
            parts,
        };
        Arc::new(Self {
            id: new_id(time),
            context: context.unwrap_or_else(|| new_id(time).into()),
            progress: watch::Sender::new(progress),
            cancelled: CancellationToken::new(),
            owner: (caller.identity.clone(), caller.token_id()),
        })
    }

    pub fn is_owned_by(&self, caller: &Caller) -> bool {
        self.owner.0 == caller.identity && self.owner.1 == caller.token_id()
    }

    pub fn state(&self) -> State {
        self.progress.borrow().state
    }

    /// A task that has ended never changes.
    pub fn update(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_if_modified(|progress| (!progress.state.is_terminal()).then(|| change(progress)).is_some());
    }

    /// With parts, the status has a message of ours.
    pub fn set_status(&self, progress: &mut Progress, state: State, parts: &[Json]) {
        (progress.state, progress.time, progress.statuses) = (state, Timestamp::now(), progress.statuses + 1);
        progress.message = (!parts.is_empty()).then(|| {
            let message = self.named().with("messageId", Json::of(&new_id(progress.time)));
            message.with("role", "ROLE_AGENT").with("parts", Json::array(parts)).into()
        });
        progress
            .message
            .clone()
            .filter(|_| state.is_settled())
            .into_iter()
            .for_each(|message| progress.remember(message));
    }

    pub fn named(&self) -> Object {
        Object::default().with("taskId", Json::of(&self.id)).with("contextId", self.context.as_str())
    }

    pub fn snapshot(&self, extent: Extent) -> Json {
        self.describe(&self.progress.borrow(), extent)
    }

    fn describe(&self, progress: &Progress, extent: Extent) -> Json {
        let history = progress.history.split_at(progress.history.len().saturating_sub(extent.history)).1;
        let artifacts = Some(&progress.parts).filter(|parts| !parts.is_empty()).map(|parts| artifact(parts));
        let task = Object::default().with("id", Json::of(&self.id)).with("contextId", self.context.as_str());
        task.with("status", progress.status())
            .with_some("artifacts", extent.artifacts.then(|| Json::array(&artifacts)))
            .with_some("history", (!history.is_empty()).then(|| Json::array(history)))
            .with_some("metadata", (!progress.metadata.is_empty()).then(|| progress.metadata.clone()))
            .into()
    }

    /// The task as it is now, and then each change, until its state is one that `ends`. A slow reader holds up
    /// nothing: it gets every part, and the latest status.
    pub fn follow(self: Arc<Self>, extent: Extent, ends: fn(State) -> bool) -> impl Stream<Item = Json> + Send {
        let mut changes = self.progress.subscribe();
        let (first, told) = {
            let progress = changes.borrow_and_update();
            (Object::default().with("task", self.describe(&progress, extent)).into(), Told::of(&progress))
        };
        let rest = stream::unfold((self, changes, told), move |(task, mut changes, told)| async move {
            (!ends(told.state)).then_some(())?;
            changes.changed().await.ok()?;
            let (events, told) = {
                let progress = changes.borrow_and_update();
                (task.events_since(&told, &progress), Told::of(&progress))
            };
            Some((stream::iter(events), (task, changes, told)))
        });
        stream::iter([first]).chain(rest.flatten())
    }

    fn events_since(&self, told: &Told, progress: &Progress) -> Vec<Json> {
        let known = if told.drafts == progress.drafts { told.parts } else { 0 };
        let chunks = progress.parts.iter().enumerate().skip(known).map(|(place, part)| {
            let is_last = place + 1 == progress.parts.len() && progress.state.is_terminal();
            let update = self.named().with("artifact", artifact(std::slice::from_ref(part)));
            ("artifactUpdate", update.with("append", Json::of(&(place > 0))).with("lastChunk", Json::of(&is_last)))
        });
        let status = || {
            ("statusUpdate", self.named().with("status", progress.status()).with("metadata", progress.metadata.clone()))
        };
        let events = chunks.chain((told.statuses != progress.statuses).then(status));
        events.map(|(kind, event)| Object::default().with(kind, event).into()).collect()
    }
}

impl Progress {
    pub fn remember(&mut self, message: Json) {
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY - 1));
        self.history.push(message);
    }

    pub fn add_part(&mut self, part: Json) {
        self.parts.push(part);
    }

    /// What has been streamed is not sent again, if it is how these begin.
    pub fn set_parts(&mut self, mut parts: Vec<Json>) {
        parts.splice(..0, self.parts.iter().take(self.closed).cloned());
        self.drafts += u64::from(!parts.starts_with(&self.parts));
        self.parts = parts;
    }

    /// What has been streamed so far stays, whatever the next call gives.
    pub fn close_turn(&mut self) {
        self.closed = self.parts.len();
    }

    pub fn bytes(&self) -> usize {
        self.history.iter().chain(&self.parts).map(|json| json.text().len()).sum()
    }

    fn status(&self) -> Object {
        let status = Object::default().with("state", Json::of(&self.state)).with_some("message", self.message.clone());
        status.with("timestamp", format!("{:.3}", self.time).as_str())
    }
}

/// How much of a task one stream has carried.
struct Told {
    state: State,
    statuses: u64,
    drafts: u64,
    parts: usize,
}

impl Told {
    fn of(Progress { state, statuses, drafts, parts, .. }: &Progress) -> Self {
        Self { state: *state, statuses: *statuses, drafts: *drafts, parts: parts.len() }
    }
}

fn artifact(parts: &[Json]) -> Json {
    Object::default().with("artifactId", "result").with("parts", Json::array(parts)).into()
}
