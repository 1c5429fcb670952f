//! The first stage: a call must be well formed, name something, and pass its token and the rules.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use counterfoil_core::json::{Ambiguity, Json};
use counterfoil_core::rules::{Decision, Ruling};
use jiff::Timestamp;

use super::call::check_params;
use super::pipeline::Stop;
use super::routing::{NoRoute, Route};
use super::tasks::Task;
use super::{Access, Call, Method};
use crate::files::LocalPaths;
use crate::mcp::RpcError;
use crate::target::Instance;
use crate::target::context::Reading;

/// What a call says that it is for. This is what is judged, and what its receipt records.
pub struct Aim {
    /// Empty if the call names nothing.
    pub name: String,
    pub arguments: Json,
    pub task: Option<Arc<Task>>,
}

pub struct Admitted {
    pub call: Call,
    pub aim: Aim,
    pub route: Route,
    pub target: Target,
    pub reason: String,
    pub is_read_only: bool,
    _made_only_here: (),
}

pub enum Target {
    Server(Arc<Instance>),
    Context(Reading),
}

impl Aim {
    pub fn of(access: &Access, Call { method, params, .. }: &Call) -> Self {
        let name = params.str(method.list().name_key()).unwrap_or_default().into_owned();
        let arguments = match method {
            Method::CallTool | Method::GetPrompt => params.get("arguments").filter(|it| **it != Json::NULL).cloned(),
            Method::ReadResource => Some(serde_json::json!({"uri": name}).into()),
            Method::Task(_) => {
                let task = access.gateway.tasks.get(&access.caller.agent, &params.str("taskId").unwrap_or_default());
                let (name, arguments) = task.as_ref().map(|task| (task.tool.clone(), task.arguments.clone())).unzip();
                return Self {
                    name: name.unwrap_or_default(),
                    arguments: arguments.unwrap_or(Json::EMPTY_OBJECT),
                    task,
                };
            }
        };
        Self { name, arguments: arguments.unwrap_or(Json::EMPTY_OBJECT), task: None }
    }
}

impl Access {
    pub(super) async fn admit(&self, call: Call, aim: Aim) -> Result<Admitted, Stop> {
        self.check_form(&call, &aim)?;
        let list = call.method.list();
        let subject = list.subject(&aim.name);
        if let Some(token) = &self.caller.token {
            token.check_time(Timestamp::now()).map_err(|expired| refused(expired, String::new()))?;
            if !token.covers(&subject) {
                let advice = match token.grants(subject.kind) {
                    grants if grants.patterns().is_empty() => format!("The token grants no {}s.", subject.kind),
                    grants => format!("The token grants {}s that match {grants}.", subject.kind),
                };
                return Err(refused(format_args!("the token does not grant this {}", subject.kind), advice));
            }
        }

        let route = self.route(list, &aim.name).await.map_err(|no_route| match no_route {
            NoRoute::Unknown(error) => Stop::Invalid { reason: format!("unknown {}", subject.kind), error },
            NoRoute::Unavailable(error) => Stop::Unavailable(error),
            NoRoute::Held { server, failure } => Stop::Failed { server, failure },
        })?;
        let (setup, subject) =
            (&route.catalog.setup, subject.also_known_as(&route.natural_name).with_schema(route.input_schema()));
        let target = match (&aim.task, &route.member) {
            (Some(task), _) => Target::Server(task.instance.upgrade().ok_or_else(|| invalid("the task has expired"))?),
            (None, Some(member)) => Target::Server(member.instance.clone()),
            (None, None) => Target::Context(Reading::new(&setup.context_roots, &aim.arguments)),
        };
        let paths = LocalPaths::new(if let Target::Context(reading) = &target { Some(reading.base()) } else { None });
        let ruling = setup.rules.decide(&self.caller.agent, &subject, &aim.arguments, &paths);
        let Ruling { decision, reason } = ruling.map_err(ambiguous)?;
        if decision != Decision::Allow {
            let (advice, rules) = (setup.rules.advice(&self.caller.agent, &subject), Some(setup.rules.digest()));
            return Err(Stop::Refused { decision, reason, advice, rules });
        }

        let is_listed = |member: &super::catalog::Member| member.mount.read_only.matches(&route.real_name);
        let is_read_only = call.method == Method::CallTool && route.member.as_ref().is_none_or(is_listed);
        Ok(Admitted { call, aim, route, target, reason, is_read_only, _made_only_here: () })
    }

    fn check_form(&self, call: &Call, aim: &Aim) -> Result<(), Stop> {
        let limits = self.gateway.limits();
        if self.gateway.open_calls.load(Ordering::Relaxed) > limits.open_calls {
            let reason = format_args!("{} calls are open already (limits.open_calls)", limits.open_calls);
            return Err(refused(reason, "Try again when some have finished.".into()));
        }
        if self.gateway.open_bytes.load(Ordering::Relaxed) > limits.open_bytes.max(aim.arguments.text().len()) {
            let reason = format_args!("open calls hold {} bytes already (limits.open_bytes)", limits.open_bytes);
            return Err(refused(reason, "Try again when some have finished.".into()));
        }
        check_params(&call.params).map_err(ambiguous)?;
        match call.method {
            Method::Task(_) if aim.task.is_none() => Err(invalid("unknown task")),
            method if aim.name.is_empty() && call.params.str(method.list().name_key()).is_none() => {
                Err(invalid(format_args!("`{}` must be a string", method.list().name_key())))
            }
            _ if !aim.arguments.is_object() => Err(invalid("`arguments` must be an object")),
            _ => aim.arguments.check_strict(limits.argument_depth).map_err(ambiguous),
        }
    }
}

fn invalid(cause: impl ToString) -> Stop {
    Stop::Invalid { reason: cause.to_string(), error: RpcError::invalid_params(cause.to_string()) }
}

fn ambiguous(ambiguity: Ambiguity) -> Stop {
    let reason = match &ambiguity {
        Ambiguity::DuplicateKey(_) => "a key appears twice".into(),
        other => other.to_string(),
    };
    Stop::Invalid { reason, error: RpcError::invalid_params(ambiguity) }
}

fn refused(reason: impl ToString, advice: String) -> Stop {
    Stop::Refused { decision: Decision::Deny, reason: reason.to_string(), advice, rules: None }
}
