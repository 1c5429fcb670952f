//! What goes into the pipeline, and what comes out.

use std::sync::Arc;

use counterfoil_core::evidence::{Evidence, EvidenceError};
use counterfoil_core::json::{Ambiguity, Json, Object};
use counterfoil_core::receipt::Outcome;
use uuid::Uuid;

use crate::mcp::{Answer, Client, Level, List, Nobody};

/// The requests that are judged and get receipts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    CallTool,
    GetPrompt,
    ReadResource,
    /// A request about a task, which is judged as the call that made the task.
    Task(&'static str),
}

impl Method {
    pub fn parse(name: &str) -> Option<Self> {
        let tasks = ["tasks/get", "tasks/result", "tasks/update", "tasks/cancel"].map(Self::Task);
        [Self::CallTool, Self::GetPrompt, Self::ReadResource].into_iter().chain(tasks).find(|it| it.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            Self::Task(name) => name,
        }
    }

    pub(super) fn list(self) -> List {
        match self {
            Self::CallTool | Self::Task(_) => List::Tools,
            Self::GetPrompt => List::Prompts,
            Self::ReadResource => List::Resources,
        }
    }
}

pub struct Call {
    pub method: Method,
    /// As they arrived, with any members that we do not know, and without the evidence.
    pub params: Object,
    pub evidence: Evidence,
    pub client: Arc<dyn Client>,
    pub log_level: Option<Level>,
    pub waits: Waits,
    /// Evidence that could not be read refuses the call.
    pub(super) unreadable: Option<EvidenceError>,
}

/// How long a call that needs approval stays open.
#[derive(Clone, Copy, PartialEq)]
pub enum Waits {
    Never,
    /// For `approvals.wait`, if a person can be reached.
    IfAnyoneIsThere,
    UntilDeadline,
}

impl Call {
    /// Every edge makes its calls here, so that none can drop or rebuild any evidence.
    pub fn new(method: Method, mut params: Object, client: Arc<dyn Client>) -> Self {
        let evidence = Evidence::take_from(&mut params);
        let (unreadable, evidence) = (evidence.as_ref().err().cloned(), evidence.unwrap_or_default());
        Self { method, params, evidence, client, log_level: None, waits: Waits::IfAnyoneIsThere, unreadable }
    }

    /// A call from a client that cannot be asked or told anything meanwhile.
    pub fn tool(name: &str, arguments: Json) -> Self {
        let params = Object::default().with("name", name).with("arguments", arguments);
        Self::new(Method::CallTool, params, Arc::new(Nobody))
    }
}

pub struct Reply {
    /// Exactly as its receipt has it.
    pub answer: Answer,
    pub standing: Standing,
    pub outcome: Outcome,
    /// Absent if no receipt could be stored, in which case no result is given either.
    pub receipt: Option<Uuid>,
}

/// How far a call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is malformed, or names nothing.
    Invalid,
    /// A rule, a token or a limit stood in its way.
    Refused,
    /// People have been asked, and have yet to answer.
    Waiting,
    /// Nothing was wrong with it, whether or not it then worked.
    Sound,
}

/// Checks that a server cannot read another name or other arguments than the ones that we judge.
pub(super) fn check_params(params: &Object) -> Result<(), Ambiguity> {
    params.check_distinct()?;
    let judged = ["name", "arguments", "uri", "taskId", "ref", "type", "_meta"];
    judged.into_iter().try_for_each(|key| params.check_case(key))
}
