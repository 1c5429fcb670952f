//! Remembers which call made each task, so that what follows can be judged as that call.

use std::sync::{Arc, Weak};

use counterfoil_core::json::{Json, Object};
use futures_util::future::join_all;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::Access;
use super::admission::Aim;
use super::continuations::Earlier;
use crate::mcp::Nobody;
use crate::state::new_secret;
use crate::target::Instance;

/// Past either, the oldest tasks are forgotten.
const MAX_TASKS: usize = 10_000;
const MAX_ARGUMENT_BYTES: usize = 256 << 20;
const MAX_PAGES: usize = 100;

pub struct Task {
    pub tool: String,
    pub arguments: Json,
    pub instance: Weak<Instance>,
    pub real_id: String,
    pub origin: Earlier,
    /// The server's own, unless another server has given the same agent the same one.
    id: String,
}

#[derive(Default)]
pub struct Tasks(Mutex<IndexMap<AgentAndId, Arc<Task>>>);

type AgentAndId = (Arc<str>, String);

impl Tasks {
    pub fn get(&self, agent: &Arc<str>, id: &str) -> Option<Arc<Task>> {
        self.0.lock().get(&(agent.clone(), id.into())).cloned()
    }

    /// Notes the task that a result creates, if any, and has the result name it as the caller knows it.
    pub fn note(
        &self,
        agent: &Arc<str>,
        instance: &Arc<Instance>,
        aim: &Aim,
        origin: &dyn Fn() -> Earlier,
        result: &mut Object,
    ) {
        let rename = |state: &mut Object| {
            let Some(real_id) = state.str("taskId") else { return };
            let id = aim
                .task
                .as_ref()
                .map_or_else(|| self.insert(agent, instance, aim, origin(), &real_id), |it| it.id.clone());
            state.set("taskId", id.as_str());
        };
        if aim.task.is_some() || result.str("resultType").as_deref() == Some("task") {
            rename(result);
        } else if result.object("task").get("taskId").is_some() {
            result.edit("task", rename);
        }
    }

    fn insert(&self, agent: &Arc<str>, instance: &Arc<Instance>, aim: &Aim, origin: Earlier, real_id: &str) -> String {
        let (mut tasks, instance) = (self.0.lock(), Arc::downgrade(instance));
        let mut bytes = tasks.values().map(|task| task.arguments.text().len()).sum::<usize>();
        while tasks.len() >= MAX_TASKS || bytes > MAX_ARGUMENT_BYTES {
            bytes -= tasks.shift_remove_index(0).map_or(bytes, |(_, task)| task.arguments.text().len());
        }
        // A server that has restarted may give an old id to another agent's task.
        tasks.retain(|_, task| task.real_id != real_id || !task.instance.ptr_eq(&instance));
        let is_live = |task: &Arc<Task>| task.instance.strong_count() > 0;
        let is_taken = tasks.get(&(agent.clone(), real_id.into())).is_some_and(is_live);
        let id = if is_taken { format!("{real_id}-{}", new_secret()) } else { real_id.into() };
        let (tool, arguments) = (aim.name.clone(), aim.arguments.detached());
        let task = Task { tool, arguments, instance, origin, real_id: real_id.into(), id: id.clone() };
        tasks.insert((agent.clone(), id.clone()), task.into());
        id
    }

    fn id_of(&self, agent: &Arc<str>, instance: &Arc<Instance>, real_id: &str) -> Option<String> {
        let is_it = |task: &Task| task.real_id == real_id && task.instance.as_ptr() == Arc::as_ptr(instance);
        self.0.lock().iter().find(|((owner, _), task)| owner == agent && is_it(task)).map(|(_, task)| task.id.clone())
    }
}

impl Access {
    /// The handshake era's `tasks/list`: the tasks that this agent made, as their servers see them.
    pub async fn list_tasks(&self) -> Vec<Json> {
        let catalog = self.catalog();
        let can_list = |instance: &&Arc<Instance>| {
            instance.hello().is_some_and(|it| it.capabilities.object("tasks").get("list").is_some())
        };
        let able = catalog.members.iter().map(|member| &member.instance).filter(can_list);
        join_all(able.map(|instance| self.tasks_of(instance))).await.concat()
    }

    async fn tasks_of(&self, instance: &Arc<Instance>) -> Vec<Json> {
        let (origin, mut params, mut tasks) = (self.origin(Arc::new(Nobody), None), Object::default(), Vec::new());
        for _ in 0..MAX_PAGES {
            let Ok(page) = instance.request("tasks/list", params.clone(), &[], &origin).await else { break };
            tasks.extend(page.get("tasks").into_iter().filter_map(Json::as_array).flatten().filter_map(|task| {
                let task = task.as_object()?;
                let id = self.gateway.tasks.id_of(&self.caller.identity, instance, &task.str("taskId")?)?;
                Some(task.with("taskId", id.as_str()).to_json())
            }));
            let Some(cursor) = page.get("nextCursor").filter(|cursor| cursor.is_string()) else { break };
            params.set("cursor", cursor.clone());
        }
        tasks
    }
}
