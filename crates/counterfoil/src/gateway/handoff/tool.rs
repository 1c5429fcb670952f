//! Handoffs as tools: their results, and how a program reads those back.

use std::sync::Arc;

use counterfoil_core::content::ContentId;
use counterfoil_core::json::{Json, Object};
use counterfoil_store::Durability;

use super::{Desk, Result};
use crate::gateway::{Access, Call, Standing};
use crate::handoff::{Fault, HandoffError, Operation};
use crate::mcp::{self, meta};
use crate::runs::Live;

/// A longer result of a reply is left for `context__expand`.
const MAX_SHOWN_RESULT: u64 = 64 << 10;

impl Access {
    /// Makes a call of a `handoff__` tool, for a program.
    pub async fn handoff(&self, call: Call) -> Result<Object> {
        if !self.gateway.has_inboxes() {
            return Err(Fault::Unknown.because("handoffs are off for agents; add [handoff] to the config"));
        }
        let reply = self.call(call).await;
        let result = reply.result();
        let answer = || Json::parse(result.list("content").last()?.get("text")?.decode::<String>()?).ok()?.as_object();
        let fault = match (reply.standing, answer()) {
            (Standing::Invalid, _) => Fault::Invalid,
            (Standing::Refused, _) => Fault::Refused,
            (Standing::Waiting, _) => Fault::Waiting,
            (Standing::Sound, None) if mcp::is_error(&result) => {
                result.object("_meta").get(meta::FAULT).and_then(Json::decode).unwrap_or(Fault::Unavailable)
            }
            (Standing::Sound, answer) => {
                // Under a token budget it may have been cut.
                let answer = answer.unwrap_or_else(|| Object::default().with("text", reply.text().as_str()));
                return Ok(answer.with("receipt", Json::of(&reply.receipt)));
            }
        };
        Err(fault.because(reply.text()))
    }

    /// The flush of the call's receipt makes its commits durable too, before any answer leaves.
    pub(in crate::gateway) fn desk(&self, run: &Arc<Live>) -> Desk {
        Desk::new(&self.gateway, self.caller.clone(), run.clone(), Durability::Written)
    }
}

impl Desk {
    pub(in crate::gateway) async fn serve(&self, operation: Operation, arguments: &Json) -> Object {
        match self.perform(operation, arguments).await {
            Ok(answer) => {
                let reply = answer.get("capsule").filter(|_| operation == Operation::Send);
                let words = if let Some(reply) = reply { self.words_of(reply).await } else { None };
                let parts =
                    words.iter().map(|words| mcp::text_part(words)).chain([mcp::text_part(answer.to_json().text())]);
                // A wait that ends with no reply has failed, though its capsule was sent.
                let failure = answer.get("reply").map(|_| Json::TRUE);
                Object::default().with("content", Json::array(&Vec::from_iter(parts))).with_some("isError", failure)
            }
            Err(HandoffError { fault, message }) => {
                mcp::error_result(&message).with("_meta", Object::default().with(meta::FAULT, Json::of(&fault)))
            }
        }
    }

    /// What a sender that has waited wants first: the reply's result, or else its summary.
    async fn words_of(&self, reply: &Json) -> Option<String> {
        let result = async {
            let result = reply.at(&["contents", "notes", "result"])?;
            let digest: ContentId = result.get("digest")?.decode()?;
            result.get("bytes")?.decode::<u64>().filter(|bytes| *bytes <= MAX_SHOWN_RESULT)?;
            String::from_utf8(self.content(&digest.0.0).await.ok()??.bytes.into()).ok()
        };
        result.await.or_else(|| reply.get("task")?.decode())
    }
}
