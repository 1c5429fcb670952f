//! Which MCP a client speaks.

use counterfoil_core::json::{Json, Object};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{RpcError, meta};

/// A client's description of itself is kept for as long as its servers run.
const MAX_DESCRIPTION: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Version(&'static str);

impl Version {
    /// No handshake, no session, and no requests from the server.
    pub const STATELESS: Self = Self("2026-07-28");
    /// The newest of the era that has all three.
    pub const HANDSHAKE: Self = Self("2025-11-25");
    pub const ALL: [Self; 5] =
        [Self::STATELESS, Self::HANDSHAKE, Self("2025-06-18"), Self("2025-03-26"), Self("2024-11-05")];

    pub fn parse(text: &str) -> Result<Self, RpcError> {
        Self::ALL.into_iter().find(|version| version.0 == text).ok_or_else(|| {
            let data = json!({"supported": Self::ALL, "requested": text});
            RpcError::new(RpcError::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(data)
        })
    }

    /// The version to use in a handshake in which the other side named this one.
    pub fn for_handshake(text: &str) -> Self {
        Self::parse(text).ok().filter(|version| !version.is_stateless()).unwrap_or(Self::HANDSHAKE)
    }

    pub fn is_stateless(self) -> bool {
        self == Self::STATELESS
    }

    pub fn as_str(self) -> &'static str {
        self.0
    }
}

#[derive(Clone, Debug)]
pub struct Dialect {
    pub version: Version,
    pub capabilities: Json,
    pub info: Option<Json>,
}

impl Default for Dialect {
    fn default() -> Self {
        Self { version: Version::HANDSHAKE, capabilities: Json::EMPTY_OBJECT, info: None }
    }
}

impl Dialect {
    pub fn of_handshake(params: &Object) -> Result<Self, RpcError> {
        let version = Version::for_handshake(&params.str("protocolVersion").unwrap_or_default());
        let capabilities =
            params.get("capabilities").filter(|it| it.is_object()).unwrap_or(&Json::EMPTY_OBJECT).clone();
        Ok(Self::checked(version, capabilities, params.get("clientInfo"))?.detached())
    }

    /// What a request of the stateless era says in its `_meta`. `None` for one of the other era.
    pub fn of_request(meta: &Object, must_be_stateless: bool) -> Result<Option<Self>, RpcError> {
        let missing = |key| RpcError::invalid_params(format_args!("`_meta` needs \"{key}\""));
        match meta.str(meta::VERSION).as_deref().map(Version::parse).transpose()? {
            Some(Version::STATELESS) => {}
            _ if must_be_stateless => return Err(missing(meta::VERSION)),
            None if meta.get(meta::CAPABILITIES).is_some() => return Err(missing(meta::VERSION)),
            _ => return Ok(None),
        }
        let capabilities = meta.get(meta::CAPABILITIES).filter(|it| it.is_object());
        let capabilities = capabilities.ok_or_else(|| missing(meta::CAPABILITIES))?.clone();
        Self::checked(Version::STATELESS, capabilities, meta.get(meta::CLIENT_INFO)).map(Some)
    }

    fn checked(version: Version, capabilities: Json, info: Option<&Json>) -> Result<Self, RpcError> {
        if capabilities.text().len() + info.map_or(0, |info| info.text().len()) > MAX_DESCRIPTION {
            return Err(RpcError::invalid_params("the client's capabilities and info are longer than 64 KiB"));
        }
        Ok(Self { version, capabilities, info: info.filter(|info| info.is_object()).cloned() })
    }

    /// A copy that does not keep its message in memory.
    pub fn detached(&self) -> Self {
        Self { capabilities: self.capabilities.detached(), info: self.info.as_ref().map(Json::detached), ..*self }
    }

    pub fn declares(&self, capability: &str) -> bool {
        self.capabilities.get(capability).is_some_and(|value| value.is_object())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl Level {
    pub fn parse(level: &Json) -> Result<Self, RpcError> {
        level.decode().ok_or_else(|| RpcError::invalid_params("that is not a log level"))
    }
}
