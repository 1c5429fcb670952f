//! The gateway as an A2A agent: each JSON-RPC method, as an operation on a task.

pub mod card;
mod task;
mod tasks;
mod turns;

use std::sync::Arc;

use counterfoil_core::content;
use counterfoil_core::json::{Json, Object};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::task::{Extent, Task};
use self::tasks::Tasks;
use self::turns::{Awaiting, Turn};
use super::Background;
use crate::a2a::{self, Error, State};
use crate::gateway::{Access, Call, Method, Waits};
use crate::mcp::{Dialect, Nobody, RpcError};

const MAX_ID: usize = 256;

#[derive(Default)]
pub struct Agent {
    pub tasks: Tasks,
}

pub enum Response {
    One(Json),
    Stream(BoxStream<'static, Json>),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Configuration {
    history_length: Option<usize>,
    return_immediately: Option<bool>,
    task_push_notification_config: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct About {
    id: String,
    history_length: Option<usize>,
}

/// What tools are told of a client of this edge: that it can fill in forms.
pub fn dialect() -> Dialect {
    Dialect { capabilities: Object::default().with("elicitation", Json::EMPTY_OBJECT).into(), ..Dialect::default() }
}

impl Agent {
    /// `meta` is the evidence that came outside the request. With an `inbox`, messages are tasks for that agent.
    pub async fn answer(
        &self,
        access: Access,
        inbox: Option<&str>,
        method: &str,
        params: &Object,
        meta: Object,
        background: &Background,
    ) -> Result<Response, RpcError> {
        let about =
            || decode::<About>(params).and_then(|about| Ok((self.tasks.find(access.caller(), &about.id)?, about)));
        let extent = |about: About| Extent { history: about.history_length.unwrap_or(usize::MAX), artifacts: true };
        Ok(match method {
            "SendMessage" | "SendStreamingMessage" => {
                self.send(access, params, read_turn(params, meta, inbox)?, method != "SendMessage", background).await?
            }
            "GetTask" => about().map(|(task, about)| Response::One(task.snapshot(extent(about))))?,
            "ListTasks" => Response::One(self.tasks.list(access.caller(), &decode(params)?)?.into()),
            "CancelTask" => about().and_then(|(task, about)| {
                cancel(&task, &access, background).map(|()| Response::One(task.snapshot(extent(about))))
            })?,
            "SubscribeToTask" => match about()? {
                (task, _) if task.state().is_terminal() => {
                    return Err(Error::UnsupportedOperation.saying("The task has ended"));
                }
                (task, about) => Response::Stream(task.follow(extent(about), State::is_terminal).boxed()),
            },
            "GetExtendedAgentCard" => {
                return Err(Error::UnsupportedOperation.saying("The card is the caller's own already"));
            }
            "CreateTaskPushNotificationConfig"
            | "GetTaskPushNotificationConfig"
            | "ListTaskPushNotificationConfigs"
            | "DeleteTaskPushNotificationConfig" => return Err(no_push()),
            _ => return Err(RpcError::unknown_method(method)),
        })
    }

    async fn send(
        &self,
        access: Access,
        params: &Object,
        turn: Turn,
        streams: bool,
        background: &Background,
    ) -> Result<Response, RpcError> {
        let configuration: Configuration = decode(&params.object("configuration"))?;
        if configuration.task_push_notification_config.is_some() {
            return Err(no_push());
        }
        let task = self.task_for(&access, &turn)?;
        if let Some(call) = turn.take(&task)? {
            background.spawn(turns::run(access, task.clone(), turn.id, call));
        }
        let extent = Extent { history: configuration.history_length.unwrap_or(0), artifacts: true };
        if streams {
            return Ok(Response::Stream(task.follow(extent, State::is_settled).boxed()));
        }
        if configuration.return_immediately != Some(true) {
            let _ = task.progress.subscribe().wait_for(|progress| progress.state.is_settled()).await;
        }
        Ok(Response::One(Object::default().with("task", task.snapshot(extent)).into()))
    }

    fn task_for(&self, access: &Access, turn: &Turn) -> Result<Arc<Task>, RpcError> {
        let [id, context] =
            ["taskId", "contextId"].map(|key| turn.message.str(key).filter(|id| !id.is_empty()).map(String::from));
        let Some(id) = id else { return Ok(self.tasks.open(access.caller(), turn, context)) };
        let task =
            Some(self.tasks.find(access.caller(), &id)?).filter(|task| context.is_none_or(|it| it == task.context));
        task.ok_or_else(|| RpcError::invalid_params("that task is in another context"))
    }
}

/// The call that a message would make, for a caller that is being turned away.
pub fn call_in(params: &Object, inbox: Option<&str>) -> Option<Call> {
    let turn = read_turn(params, Object::default(), inbox).ok()?;
    Some(Call::new(Method::CallTool, turn.call()?, Arc::new(Nobody)).via(a2a::PROTOCOL, Some(&turn.id)))
}

fn read_turn(params: &Object, meta: Object, inbox: Option<&str>) -> Result<Turn, RpcError> {
    let mut message = params.object("message");
    let id = message.str("messageId").filter(|id| (1..=MAX_ID).contains(&id.len())).map(String::from);
    let id = id.ok_or_else(|| {
        RpcError::invalid_params(format_args!("a `message` needs a `messageId` of at most {MAX_ID} bytes"))
    })?;
    if message.str("role").as_deref() != Some("ROLE_USER") || message.list("parts").next().is_none() {
        return Err(RpcError::invalid_params("a `message` needs the `role` ROLE_USER, and some `parts`"));
    }
    if message.get("contextId").is_some_and(|context| context.text().len() > MAX_ID) {
        return Err(RpcError::invalid_params(format_args!("a `contextId` is at most {MAX_ID} bytes")));
    }
    if message.list("parts").any(|part| part.get("text").or_else(|| part.get("data")).is_none()) {
        return Err(Error::ContentTypeNotSupported.saying("Only text and data parts are understood"));
    }
    // It may hold a token, which the task's history must not keep.
    let given = [params.get("metadata").cloned(), message.remove("metadata")].into_iter().flatten();
    let meta = given.filter_map(|it| it.with_whole_numbers().as_object()).fold(meta, |all, more| all.merged(&more));
    Ok(Turn { id, message, meta, inbox: inbox.map(String::from) })
}

fn cancel(task: &Task, access: &Access, background: &Background) -> Result<(), RpcError> {
    let mut outcome = Err(Error::TaskNotCancelable.saying("The task has ended"));
    task.update(|progress| {
        if let Awaiting::Agent(params) = std::mem::replace(&mut progress.awaiting, Awaiting::Nothing) {
            let (access, arguments) = (access.clone(), params.object("arguments").with("cancel", Json::TRUE));
            let mut call = Call::new(Method::CallTool, params.with("arguments", arguments), Arc::new(Nobody))
                .via(a2a::PROTOCOL, None);
            call.waits = Waits::Never;
            background.spawn(async move { access.call(call).await });
        }
        task.set_status(progress, State::Canceled, &[]);
        outcome = Ok(());
    });
    task.cancelled.cancel();
    outcome
}

fn decode<T: DeserializeOwned>(params: &Object) -> Result<T, RpcError> {
    content::decode(params.to_json().text().as_bytes()).map_err(RpcError::invalid_params)
}

fn no_push() -> RpcError {
    Error::PushNotificationNotSupported.saying("Push notifications are not supported")
}
