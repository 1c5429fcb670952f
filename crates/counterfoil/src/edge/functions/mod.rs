//! Function calling: tools as a model provider takes them, and its calls as it makes them.

mod definitions;
mod items;
mod requests;

use std::collections::HashMap;
use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::requests::Batch;
use self::requests::Wanted;
use crate::gateway::{Access, Call, Method};
use crate::mcp::{List, Nobody, meta};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// The Responses API.
    Openai,
    /// Chat Completions.
    OpenaiChat,
    /// The Messages API.
    Anthropic,
}

/// Both lists are in the order of the calls.
#[derive(Serialize, JsonSchema)]
pub struct Answers {
    /// To be appended to the conversation. For Anthropic they are the content of the next user message.
    pub items: Vec<Json>,
    pub receipts: Vec<ReceiptRef>,
}

#[derive(Serialize, JsonSchema)]
pub struct ReceiptRef {
    pub call_id: String,
    /// Null if no receipt could be stored, in which case the item holds no result either.
    pub receipt_ref: Option<Uuid>,
    /// If the call waits for approval: its proposal's `id`, `deadline` and signed `proposal`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<Json>,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Openai, Self::OpenaiChat, Self::Anthropic];

    pub fn name(self) -> &'static str {
        match self {
            Self::Openai => "openai",
            Self::OpenaiChat => "openai-chat",
            Self::Anthropic => "anthropic",
        }
    }

    pub async fn tools(self, access: &Access) -> Vec<Json> {
        access.list(List::Tools).await.iter().filter_map(|tool| definitions::of(self, tool)).collect()
    }
}

impl Batch {
    /// Makes all of its calls at once. None can spoil another.
    pub async fn run(self, access: &Access) -> Answers {
        let (format, mut seen) = (self.format, HashMap::<String, u32>::new());
        let calls = self.calls.into_iter().map(|wanted| {
            // Some local models give every call in a response the same id.
            let key = match seen.entry(wanted.id.clone()).and_modify(|earlier| *earlier += 1).or_default() {
                0 => wanted.id.clone(),
                _ if wanted.id.is_empty() => String::new(),
                earlier => format!("{}#{earlier}", wanted.id),
            };
            answer(access, format, self.meta.clone().with(meta::IDEMPOTENCY_KEY, key.as_str()), wanted)
        });
        let (items, receipts) = join_all(calls.collect::<Vec<_>>()).await.into_iter().unzip();
        Answers { items, receipts }
    }
}

async fn answer(
    access: &Access,
    format: Format,
    shared: Object,
    Wanted { id, name, arguments, meta, flaw }: Wanted,
) -> (Json, ReceiptRef) {
    let params = Object::default().with("name", name).with("arguments", arguments).with("_meta", shared.merged(&meta));
    let mut call = Call::new(Method::CallTool, params, Arc::new(Nobody)).via(format.name(), Some(&id));
    call.keeps_chunks = true;
    let reply = access.call(flaw.iter().fold(call, |call, flaw| call.spoilt(flaw))).await;
    let result = reply.result();
    let pending =
        result.object("_meta").remove(meta::PENDING).filter(|_| reply.standing == crate::gateway::Standing::Waiting);
    (items::of(format, &id, &result), ReceiptRef { call_id: id, receipt_ref: reply.receipt, pending })
}
