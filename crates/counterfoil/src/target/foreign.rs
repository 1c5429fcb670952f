//! Targets that do not speak MCP. They are supervised, listed, pinned and receipted as servers are.

use std::panic::AssertUnwindSafe;

use counterfoil_core::json::{Json, Object};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::connection::Connection;
use super::stream::Stream;
use super::{Failure, Origin};

/// The tools behind one protocol.
pub trait Target: Send + Sync {
    /// What receipts call the protocol.
    fn protocol(&self) -> &str;

    /// Each as MCP defines a tool.
    fn tools(&self) -> BoxFuture<'_, Result<Vec<Json>, Failure>>;

    /// Returns an MCP tool result, whose content follows whatever was [emitted](Invocation::emit). Dropping the future cancels the call.
    fn call<'a>(&'a self, call: &'a Invocation<'a>) -> BoxFuture<'a, Result<Json, Failure>>;
}

/// One call that has been admitted, planned and put on record.
pub struct Invocation<'a> {
    pub tool: &'a str,
    pub arguments: Json,
    /// The caller's `_meta` without its evidence, and with the ids of the receipt and of the caller's token.
    pub meta: Object,
    /// The request id that its receipt names.
    pub id: u64,
    pub origin: &'a Origin,
    pub(super) connection: &'a Connection,
    pub(super) stream: Mutex<Stream>,
}

impl Connection {
    pub(super) async fn invoke(
        &self,
        target: &dyn Target,
        id: u64,
        params: &Object,
        origin: Option<&Origin>,
    ) -> Result<Json, Failure> {
        let (Some(tool), Some(origin)) = (params.str("name"), origin) else {
            return Err(Failure::NotSent("it has only tools".into()));
        };
        let arguments = params.get("arguments").filter(|it| it.is_object()).cloned().unwrap_or(Json::EMPTY_OBJECT);
        let (meta, stream, masks) = (params.object("_meta"), Mutex::default(), self.masks());
        let call = Invocation { tool: &tool, arguments, meta, id, origin, connection: self, stream };
        // An embedding program may unwind, which would take other calls with it.
        let panicked = |_| Err(Failure::Lost("it panicked".into()));
        match AssertUnwindSafe(async { target.call(&call).await }).catch_unwind().await.unwrap_or_else(panicked) {
            Ok(result) => Ok(masks.json(call.with_streamed(result).await)),
            Err(Failure::Declined(cause)) => Err(Failure::Declined(masks.text(&cause).into())),
            Err(failure) => Err(failure),
        }
    }
}

/// Such a target's result is final: it asks nothing of the client, and makes no task.
pub fn as_final(mut result: Object) -> Object {
    for key in ["resultType", "inputRequests", "requestState", "task"] {
        result.remove(key);
    }
    result.set_default("content", Json::array([]));
    result
}
