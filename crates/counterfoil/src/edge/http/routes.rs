//! The table of routes under `/v1`, from which both the dispatch and the OpenAPI document come.

use counterfoil_core::json::Json;
use counterfoil_core::plan::Task;
use counterfoil_core::run::Allowance;
use http::Method;
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::edge::functions::Answers;
use crate::gateway::Preflight;
use crate::handoff::{Draft, Extension, Held, Return, Sealed, Taking};
use crate::tokens::Wish;

pub const PREFIX: &str = "/v1/";

pub struct Route {
    pub operation: Operation,
    pub verb: Method,
    /// After the prefix. It has at most one `{parameter}`.
    pub path: &'static str,
    pub summary: &'static str,
    pub body: Option<Describe>,
    pub answer: Describe,
}

type Describe = fn(&mut SchemaGenerator) -> Schema;

macro_rules! routes {
    ($($operation:ident: $verb:ident $path:literal $(($body:ty))? -> $answer:ty, $summary:literal;)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Operation {
            $($operation),*
        }

        pub const ROUTES: &[Route] = &[$(Route {
            operation: Operation::$operation,
            verb: Method::$verb,
            path: $path,
            summary: $summary,
            body: routes!(@describe $($body)?),
            answer: SchemaGenerator::subschema_for::<$answer>,
        }),*];
    };
    (@describe) => { None };
    (@describe $body:ty) => { Some(SchemaGenerator::subschema_for::<$body>) };
}

routes! {
    ListTools: GET "{format}/tools" -> Vec<Document>, "The caller's tools, ready to pass to the provider";
    RunCalls: POST "{format}/calls" (ModelResponse) -> Answers, "Make the calls in a model's response";
    Delegate: POST "tokens" (Wish) -> Delegated, "Make a child of the caller's token";
    Preflight: POST "preflight" (ToolCall) -> Preflight, "Judge a call without making it, and get a nonce for it";
    Plan: POST "plan" (ToolCall) -> Document, "Explain a call without making it";
    ListRuns: GET "runs" -> Runs, "The caller's newest 200 runs";
    StartRun: POST "runs" (NewRun) -> Document, "Start a child of the caller's run";
    GetRun: GET "runs/{id}" -> Document, "One run";
    ResumeRun: POST "runs/{id}/resume" -> Document, "Check that a run has not drifted or ended";
    CloseRun: POST "runs/{id}/close" -> Document, "Close a run and its children";
    ListApprovals: GET "approvals" -> Approvals, "The proposals that the caller waits for, or may answer";
    GetApproval: GET "approvals/{id}" -> Document, "One proposal";
    AnswerApproval: POST "approvals/{id}" (Signed) -> Document, "Hand in an approver's signature";
    SendHandoff: POST "handoffs" (Sending) -> Document, "Put a capsule in an agent's inbox";
    TakeHandoff: POST "handoffs/take" (Taking) -> Document, "Take the next capsule from the caller's inbox";
    ListHandoffs: GET "handoffs" -> Document, "The caller's inbox, with its dead letters";
    GetHandoff: GET "handoffs/{id}" -> Document, "A capsule that the caller sent or was sent";
    ReplyToHandoff: POST "handoffs/{id}/reply" (Sending) -> Document, "Answer a capsule";
    AckHandoff: POST "handoffs/{id}/ack" (Held) -> Document, "Mark a capsule as done";
    NackHandoff: POST "handoffs/{id}/nack" (Return) -> Document, "Give a capsule back, or quarantine it";
    ExtendHandoff: POST "handoffs/{id}/extend" (Extension) -> Document, "Extend a lease";
    RequeueHandoff: POST "handoffs/{id}/requeue" -> Document, "Put a dead letter back in the inbox";
    DropHandoff: POST "handoffs/{id}/drop" -> Document, "Discard a dead letter";
    GetBlob: GET "blobs/{id}" -> Document, "A note or file of one of the caller's capsules, in base64";
}

/// An object whose members the manual describes.
type Document = IndexMap<String, Json>;

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it is relayed raw, and this only describes it")]
enum ModelResponse {
    /// The response as it came, or its message, or one call. Its `_meta` holds evidence for every call.
    Whole(Document),
    /// Its output items, tool calls or content blocks. Each may have a `_meta` of its own.
    Items(Vec<Document>),
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is relayed raw, and this only describes it")]
struct ToolCall {
    name: String,
    arguments: Option<Document>,
    /// Evidence, under keys that begin with `counterfoil/`.
    _meta: Option<Document>,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it is relayed raw, and this only describes it")]
enum Sending {
    Draft(Box<Draft>),
    Sealed(Sealed),
}

#[derive(Serialize, JsonSchema)]
pub struct Delegated {
    pub token: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    #[serde(default)]
    pub ceiling: Allowance,
    pub parent: Option<Uuid>,
    #[serde(rename = "task")]
    #[schemars(with = "Option<Task>")]
    _read_apart: Option<IgnoredAny>,
}

#[derive(Serialize, JsonSchema)]
pub struct Runs {
    pub runs: Vec<Json>,
}

#[derive(Serialize, JsonSchema)]
pub struct Approvals {
    pub approvals: Vec<Json>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signed {
    pub signature: String,
}

/// The operation, and the value of its parameter.
pub fn find<'a>(verb: &Method, path: &'a str) -> Option<(Operation, &'a str)> {
    let path = path.strip_prefix(PREFIX)?;
    ROUTES.iter().filter(|route| route.verb == verb).find_map(|route| {
        let parameter =
            match route.path.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?.1))) {
                Some((start, end)) => {
                    path.strip_prefix(start)?.strip_suffix(end).filter(|value| !value.contains('/'))?
                }
                None => path.strip_prefix(route.path).filter(|rest| rest.is_empty())?,
            };
        Some((route.operation, parameter))
    })
}
