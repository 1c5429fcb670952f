//! The MCP wire, shared by the side that faces clients and the side that faces servers.

mod client;
mod dialect;
mod error;
pub mod headers;
mod lines;
mod list;
mod message;
mod outbox;
mod salvage;

use counterfoil_core::json::{Json, Object};
use serde_json::json;

pub use client::{Client, Nobody};
pub use dialect::{Dialect, Level, Version};
pub use error::RpcError;
pub use lines::{LineReader, write_lines};
pub use list::List;
pub use message::{Answer, Incoming, Malformed, Message, Request, Shape};
pub use outbox::{Letters, Outbox};
pub use salvage::Oversized;

/// What receipts call it.
pub const PROTOCOL: &str = "mcp";

/// Keys of `_meta`.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS: &str = "progressToken";
    pub const RECEIPT: &str = "counterfoil/receipt";
    /// In a result that was cut, the arguments with which `context__expand` returns the rest.
    pub const REST: &str = "counterfoil/rest";
    /// In the error of a `handoff__` tool, its kind.
    pub const FAULT: &str = "counterfoil/fault";
    pub const PENDING: &str = "counterfoil/pending";
    /// What a target is told of the caller's token.
    pub const TOKEN_REF: &str = "counterfoil/token_ref";
    /// In a progress notification, a piece of streamed output.
    pub const CHUNK: &str = "counterfoil/chunk";
    /// In a result, how many of its parts were streamed, where they are kept apart.
    pub const CHUNKS: &str = "counterfoil/chunks";
    /// In a result, the arguments that go with the answer which an agent is waiting for.
    pub const INPUT: &str = "counterfoil/input";
    pub const IDEMPOTENCY_KEY: &str = "counterfoil/idempotency_key";
    /// The domain and code of a plugin's failure.
    pub const FAILURE: &str = "counterfoil/failure";
}

/// How we name ourselves to clients and servers.
pub fn implementation() -> Json {
    json!({"name": "counterfoil", "version": env!("CARGO_PKG_VERSION")}).into()
}

/// A tool's result that is just this text.
pub fn text_result(text: &str) -> Object {
    Object::default().with("content", Json::array([&text_part(text)]))
}

pub fn text_part(text: &str) -> Json {
    Object::default().with("type", "text").with("text", text).into()
}

/// A result that tells the model why its call did not work.
pub fn error_result(text: &str) -> Object {
    text_result(text).with("isError", Json::TRUE)
}

pub fn is_error(result: &Object) -> bool {
    result.get("isError") == Some(&Json::TRUE)
}

/// Says how the stateless era may cache a result: never for others, as rules differ by caller.
pub fn mark_private(result: &mut Object) {
    result.set_default("ttlMs", Json::of(&0));
    result.set("cacheScope", "private");
}
