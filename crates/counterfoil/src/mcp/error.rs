//! JSON-RPC errors. One from a peer is kept as it was written.

use std::fmt;

use counterfoil_core::json::{Json, Object};
use counterfoil_core::text::clip;

#[derive(Clone, Debug, PartialEq)]
pub struct RpcError(pub Object);

impl RpcError {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const UNKNOWN_METHOD: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    /// The handshake era's; the stateless era says `INVALID_PARAMS`.
    pub const UNKNOWN_RESOURCE: i64 = -32002;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// Our own, outside the range that JSON-RPC and MCP reserve.
    pub const REFUSED: i64 = -31000;

    pub fn new(code: i64, message: impl fmt::Display) -> Self {
        Self(Object::default().with("code", Json::of(&code)).with("message", &*clip(&message.to_string(), 8192)))
    }

    pub fn invalid_request(message: impl fmt::Display) -> Self {
        Self::new(Self::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl fmt::Display) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(Self::INTERNAL, message)
    }

    pub fn unknown_method(method: &str) -> Self {
        Self::new(Self::UNKNOWN_METHOD, format_args!("Method not found: {}", clip(method, 128)))
    }

    pub fn with_data(self, data: impl Into<Json>) -> Self {
        Self(self.0.with("data", data))
    }

    pub fn code(&self) -> Option<i64> {
        self.0.get("code")?.decode()
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&clip(&self.0.str("message").unwrap_or_else(|| self.0.to_json().to_string().into()), 8192))
    }
}

impl std::error::Error for RpcError {}
