//! What a client's message does to its task: it makes a call, or answers whatever the task was waiting for.

use std::sync::Arc;

use counterfoil_core::evidence;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::receipt::Outcome;
use counterfoil_core::text::clip;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::card::HOW_TO_CALL;
use super::task::{Progress, Task};
use crate::a2a::{self, State};
use crate::gateway::{Access, Call, Method, Reply, Standing};
use crate::handoff::Operation;
use crate::mcp::{Answer, Client, RpcError, meta};

/// The evidence that is for one call. The rest, its run and its token above all, holds for the whole task.
const ONE_USE: [&str; 7] = ["idempotency_key", "nonce", "proof", "approval", "approvals", "proposal", "plan"];

const MAX_TASK: usize = 500;

pub enum Awaiting {
    Nothing,
    /// A message that names a tool.
    Call,
    /// Any message, once people have approved the call with these params.
    Approval(Object),
    /// The answer to a form of the running tool's.
    Form {
        schema: Object,
        answer: oneshot::Sender<Json>,
    },
    /// The answer to a remote agent, which goes in a call with these params.
    Agent(Object),
}

/// A client's message, with the evidence that came with it.
pub struct Turn {
    pub id: String,
    pub message: Object,
    pub meta: Object,
    /// The agent that it is a task for, if it is not a call of a tool.
    pub inbox: Option<String>,
}

impl Turn {
    /// Returns the params of the call that it makes, if it makes one.
    pub fn take(&self, task: &Task) -> Result<Option<Object>, RpcError> {
        let mut outcome = Err(());
        if task.progress.borrow().history.iter().any(|earlier| self.repeats(earlier)) {
            return Ok(None);
        }
        task.update(|progress| {
            let params = match std::mem::replace(&mut progress.awaiting, Awaiting::Nothing) {
                Awaiting::Nothing => return,
                Awaiting::Call => self.call().ok_or((Awaiting::Call, HOW_TO_CALL)).map(Some),
                Awaiting::Approval(params) => Ok(Some(params)),
                Awaiting::Agent(mut params) => {
                    let text = Some(a2a::text_of(&self.message)).filter(|text| !text.is_empty());
                    let arguments =
                        params.object("arguments").with_some("message", text.as_deref()).with_some("data", self.data());
                    params.set("arguments", arguments);
                    Ok(Some(params))
                }
                Awaiting::Form { schema, answer } => match self.filled(&schema) {
                    Some(form) => Ok(answer.send(form).ok().and(None)),
                    None => Err((Awaiting::Form { schema, answer }, "Answer with a data part that fits the schema.")),
                },
            };
            progress.remember(self.message.clone().merged(&task.named()).into());
            outcome = Ok(match params {
                Ok(params) => {
                    task.set_status(progress, State::Working, &[]);
                    params.map(|params| self.with_evidence(params))
                }
                Err((awaiting, advice)) => {
                    ask(task, progress, State::InputRequired, awaiting, &[a2a::text_part(advice)]);
                    None
                }
            });
        });
        outcome.map_err(|()| a2a::Error::UnsupportedOperation.saying("The task is not waiting for a message"))
    }

    /// Whether it is this message, sent again. That must not be taken for the answer to the next question.
    pub fn repeats(&self, earlier: &Json) -> bool {
        let is_same = |key| {
            earlier.get(key).zip(self.message.get(key)).is_some_and(|(one, other)| crate::lock::is_same(&one, other))
        };
        is_same("messageId") && is_same("parts")
    }

    /// A call that is made again keeps its key, and whatever evidence this message does not replace.
    fn with_evidence(&self, params: Object) -> Object {
        let ours = Object::default().with(meta::IDEMPOTENCY_KEY, self.id.as_str()).with(meta::PROGRESS, "task");
        let meta = ours.merged(&params.object("_meta")).merged(&self.meta);
        params.with("_meta", meta)
    }

    pub fn call(&self) -> Option<Object> {
        if let Some(to) = &self.inbox {
            return Some(Object::default().with("name", Operation::Send.name()).with("arguments", self.handoff(to)));
        }
        let wish = self.data().or_else(|| Json::parse(a2a::text_of(&self.message)).ok())?.as_object()?;
        let name = wish.get("tool").filter(|_| wish.check_distinct().is_ok())?.clone();
        let is_plain = wish.iter().all(|(key, _)| key == "tool" || key == "arguments");
        is_plain.then(|| Object::default().with("name", name).with_some("arguments", wish.get("arguments").cloned()))
    }

    /// Its first line is the task, and the whole of a longer message is a note.
    fn handoff(&self, to: &str) -> Object {
        let text = a2a::text_of(&self.message);
        let task =
            clip(text.trim().lines().next().or(self.data().and(Some("See the data."))).unwrap_or_default(), MAX_TASK);
        let data = self.message.list("parts").filter_map(|part| part.get("data")).map(Json::with_whole_numbers);
        let files: Object =
            (1..).zip(data).map(|(number, data)| (format!("data-{number}.json"), Json::from(data.text()))).collect();
        let notes =
            Object::default().with_some("details", Some(&*text).filter(|text| !text.is_empty() && *text != task));
        let sending = Object::default().with("to", to).with("task", &*task).with("notes", notes).with("files", files);
        sending.with("nonce", self.id.as_str()).with("wait", "1h")
    }

    fn data(&self) -> Option<Json> {
        self.message.list("parts").find_map(|part| part.get("data")).map(Json::with_whole_numbers)
    }

    /// Text will do for a form with one field of text.
    fn filled(&self, schema: &Object) -> Option<Json> {
        let fields = schema.object("properties");
        let content = match (self.data(), &fields.iter().collect::<Vec<_>>()[..]) {
            (Some(data), _) if data.get("action").is_some() && fields.get("action").is_none() => return Some(data),
            (Some(data), _) => data.as_object()?,
            (None, [(name, field)]) if field.get("type")?.text() == "\"string\"" => {
                Object::default().with(name, a2a::text_of(&self.message).as_str())
            }
            (None, _) => return None,
        };
        Some(Object::default().with("action", "accept").with("content", content).into())
    }
}

/// Makes the call, and settles the task by its answer.
pub async fn run(access: Access, task: Arc<Task>, message_id: String, params: Object) {
    let mut call = Call::new(Method::CallTool, params.clone(), task.clone()).via(a2a::PROTOCOL, Some(&message_id));
    call.keeps_chunks = true;
    // The call comes first, as even one that is cancelled at once gets its receipt.
    tokio::select! {
        biased;
        reply = access.call(call) => task.update(|progress| settle(&task, progress, &reply, params)),
        () = task.cancelled.cancelled() => {}
    }
}

fn settle(task: &Task, progress: &mut Progress, reply: &Reply, params: Object) {
    let result = reply.result();
    let (meta, mut parts) =
        (result.object("_meta"), result.list("content").map(|block| a2a::part_of(&block)).collect::<Vec<_>>());
    parts.extend(result.get("structuredContent").cloned().map(a2a::data_part));
    let pending = meta.get(meta::PENDING).filter(|_| reply.standing == Standing::Waiting).cloned();
    progress.metadata = Object::default()
        .with_some(meta::RECEIPT, reply.receipt.as_ref().map(Json::of))
        .with_some(meta::PENDING, pending);
    progress.awaiting = Awaiting::Nothing;
    match (reply.standing, reply.outcome, meta.get(meta::INPUT)) {
        (Standing::Waiting, ..) => ask(task, progress, State::AuthRequired, Awaiting::Approval(params), &parts),
        (_, Outcome::Ok, Some(arguments)) => {
            // The last part tells a model how to answer, which our client does by sending a message.
            parts.pop_if(|last| last.text().contains("task_id"));
            progress.close_turn();
            let next =
                Object::default().with_some("name", params.get("name").cloned()).with("arguments", arguments.clone());
            let mut lasting = params.object("_meta");
            ONE_USE.iter().for_each(|name| drop(lasting.remove(&[evidence::PREFIX, name].concat())));
            let next = next.with("_meta", lasting);
            ask(task, progress, State::InputRequired, Awaiting::Agent(next), &parts);
        }
        (_, Outcome::Ok, None) => {
            progress.set_parts(parts);
            task.set_status(progress, State::Completed, &[]);
        }
        (Standing::Invalid | Standing::Refused, Outcome::NotRun, _) => {
            task.set_status(progress, State::Rejected, &parts)
        }
        _ => task.set_status(progress, State::Failed, &parts),
    }
}

fn ask(task: &Task, progress: &mut Progress, state: State, awaiting: Awaiting, question: &[Json]) {
    progress.awaiting = awaiting;
    task.set_status(progress, state, question);
}

impl Client for Task {
    fn notify<'a>(&'a self, method: &'a str, params: Object) -> BoxFuture<'a, ()> {
        let text = params.str("message").filter(|text| !text.is_empty());
        self.update(|progress| match (params.object("_meta").get(meta::CHUNK), text) {
            _ if method != "notifications/progress" || progress.state != State::Working => {}
            (Some(chunk), _) => progress.add_part(a2a::part_of(chunk)),
            (None, Some(text)) => self.set_status(progress, State::Working, &[a2a::text_part(&text)]),
            (None, None) => {}
        });
        Box::pin(async {})
    }

    fn ask<'a>(&'a self, method: &'a str, params: Object) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            if method != "elicitation/create" {
                return Err(RpcError::unknown_method(method));
            }
            let (schema, (answer, answered)) = (params.object("requestedSchema"), oneshot::channel());
            let question = [a2a::text_part(&params.str("message").unwrap_or_default()), a2a::data_part(schema.clone())];
            // A task asks one thing at a time.
            let _ = self.progress.subscribe().wait_for(|progress| progress.state != State::InputRequired).await;
            self.update(|progress| {
                ask(self, progress, State::InputRequired, Awaiting::Form { schema, answer }, &question)
            });
            let late = tokio::time::timeout(super::tasks::MAX_AGE.unsigned_abs(), answered).await;
            late.ok().and_then(Result::ok).ok_or_else(|| RpcError::internal("the client did not answer"))
        })
    }
}
