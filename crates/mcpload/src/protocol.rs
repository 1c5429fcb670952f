//! What the driver, its transports and the server share of MCP.

use std::time::Instant;

use serde_json::{Value, json};

pub const SESSIONFUL: &str = "2025-11-25";
pub const STATELESS: &str = "2026-07-28";

/// A JSON-RPC response, or null where a notification has none.
pub struct Received {
    pub message: Value,
    /// When its last byte was read, before any parsing.
    pub at: Instant,
}

/// How the driver and the server name themselves.
pub fn implementation() -> Value {
    json!({"name": "mcpload", "version": env!("CARGO_PKG_VERSION")})
}
