//! The first stage: a call must be well formed, name something, pass its token and the rules, and have their leave.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use counterfoil_core::digest::Digest;
use counterfoil_core::evidence::call_digest;
use counterfoil_core::json::Json;

use super::approval::Asker;
use super::call::check_params;
use super::continuations::Earlier;
use super::judgement::Judged;
use super::record::Record;
use super::stop::Stop;
use super::tasks::Task;
use super::{Access, Call, Method};

/// What a call says that it is for. This is what is judged, and what its receipt records.
pub struct Aim {
    pub method: Method,
    /// Empty if the call names nothing.
    pub name: String,
    pub arguments: Json,
    pub task: Option<Arc<Task>>,
    /// The call that this goes on with, which has met the requirements, been approved, and paid.
    pub earlier: Option<Earlier>,
    digest: OnceLock<Digest>,
}

pub struct Admitted {
    pub judged: Judged,
    _made_only_here: (),
}

impl Aim {
    pub fn of(access: &Access, Call { method, params, .. }: &Call) -> Self {
        let (mut name, mut task) = (params.str(method.list().name_key()).unwrap_or_default().into_owned(), None);
        let arguments = match method {
            Method::CallTool | Method::GetPrompt => params.get("arguments").filter(|it| **it != Json::NULL).cloned(),
            Method::ReadResource => Some(serde_json::json!({"uri": name}).into()),
            Method::Task(_) => {
                task = access.gateway.tasks.get(&access.caller.identity, &params.str("taskId").unwrap_or_default());
                name = task.as_ref().map(|task| task.tool.clone()).unwrap_or_default();
                task.as_ref().map(|task| task.arguments.clone())
            }
        };
        Self {
            method: *method,
            name,
            arguments: arguments.unwrap_or(Json::EMPTY_OBJECT),
            task,
            earlier: None,
            digest: OnceLock::new(),
        }
    }

    /// Most calls never need it.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| call_digest(self.method.name(), &self.name, &self.arguments))
    }
}

impl Access {
    pub(super) async fn admit(
        &self,
        call: &Call,
        aim: &Aim,
        asker: &mut Asker<'_>,
        record: &mut Record<'_>,
    ) -> Result<Admitted, Stop> {
        // Whatever may have changed while people were being asked is judged again.
        loop {
            let mut judged = self.judge(call, aim, record.grounds()).await?;
            judged.check_requirements(&self.caller, &call.evidence, true)?;
            if call.evidence.authorization.is_some() {
                Box::pin(self.consult(call, aim, &judged, record.grounds())).await?;
            }
            if !judged.involves_people(call, aim) || Box::pin(asker.seek(call, aim, &mut judged, record)).await? {
                return Ok(Admitted { judged, _made_only_here: () });
            }
        }
    }

    pub(super) fn check_form(&self, call: &Call, aim: &Aim) -> Result<(), Stop> {
        let limits = self.gateway.limits();
        if self.gateway.open_calls.load(Ordering::Relaxed) > limits.open_calls {
            let reason = format_args!("{} calls are open already (limits.open_calls)", limits.open_calls);
            return Err(Stop::refused(reason, "Try again when some have finished."));
        }
        if self.gateway.open_bytes.load(Ordering::Relaxed) > limits.open_bytes.max(aim.arguments.text().len()) {
            let reason = format_args!("open calls hold {} bytes already (limits.open_bytes)", limits.open_bytes);
            return Err(Stop::refused(reason, "Try again when some have finished."));
        }
        check_params(&call.params)?;
        match (call.method, &call.unreadable) {
            (_, Some(error)) => Err(Stop::invalid(error)),
            (Method::Task(_), _) if aim.task.is_none() => Err(Stop::invalid("unknown task")),
            (method, _) if aim.name.is_empty() && call.params.str(method.list().name_key()).is_none() => {
                Err(Stop::invalid(format_args!("`{}` must be a string", method.list().name_key())))
            }
            _ if !aim.arguments.is_object() => Err(Stop::invalid("`arguments` must be an object")),
            _ => Ok(aim.arguments.check_strict(limits.argument_depth)?),
        }
    }
}
