//! What goes into the pipeline, and what comes out.

use std::sync::Arc;

use counterfoil_core::evidence::Evidence;
use counterfoil_core::json::{Ambiguity, Json, Object};
use counterfoil_core::receipt::{Hop, Outcome};
use counterfoil_core::text::clip;
use uuid::Uuid;

use crate::mcp::{self, Answer, Client, Level, List, Nobody};

const MAX_REQUEST_ID: usize = 128;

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
    /// Streamed text stays in its chunks, and is not joined.
    pub keeps_chunks: bool,
    pub(super) source: Hop,
    /// What could not be read of it, which refuses it.
    pub(super) unreadable: Option<String>,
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
        let (unreadable, evidence) = (evidence.as_ref().err().map(ToString::to_string), evidence.unwrap_or_default());
        let source = Hop { protocol: "library".into(), receipt: evidence.receipt.map(String::from), ..Hop::default() };
        Self {
            method,
            params,
            evidence,
            client,
            log_level: None,
            waits: Waits::IfAnyoneIsThere,
            keeps_chunks: false,
            source,
            unreadable,
        }
    }

    /// Says for its receipt which edge it came by, and under which id.
    pub fn via(mut self, protocol: &str, request: Option<&str>) -> Self {
        (self.source.protocol, self.source.request) =
            (protocol.into(), request.map(|id| clip(id, MAX_REQUEST_ID).into()));
        self
    }

    /// For a call that its edge could not read all of. It is refused, on record.
    pub fn spoilt(self, cause: &str) -> Self {
        Self { unreadable: Some(cause.into()), ..self }
    }

    /// A call from a client that cannot be asked or told anything meanwhile.
    pub fn tool(name: &str, arguments: impl Into<Json>) -> Self {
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

impl Reply {
    /// Its result; or its error, as a result that a model can read.
    pub fn result(&self) -> Object {
        match &self.answer {
            Ok(result) => result.as_object().unwrap_or_default(),
            Err(error) => mcp::error_result(&error.to_string()),
        }
    }

    /// The text of its result, or of its error.
    pub fn text(&self) -> String {
        self.result()
            .list("content")
            .filter_map(|part| part.get("text")?.decode::<String>())
            .collect::<Vec<_>>()
            .join("\n")
    }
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
