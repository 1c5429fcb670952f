//! Finds out which MCP a server speaks. The client's own era is tried first, as it needs no translation.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use counterfoil_core::json::{Json, Object};
use http::StatusCode;
use tokio::time::timeout;

use super::Failure;
use super::connection::Connection;
use super::supervisor::Supervisor;
use crate::config::Transport;
use crate::mcp::{self, List, Message, Version, meta};

/// Some older servers never answer a method that they do not know.
const DISCOVERY_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Hello {
    /// As the server named it, which may be a version that we have not heard of.
    pub version: String,
    pub capabilities: Object,
    pub instructions: Option<String>,
    pub info: Option<Json>,
    /// It is another of us, whose receipts can name ours.
    pub is_gateway: bool,
}

impl Hello {
    fn new(version: &str, result: &Json, info: Option<Json>) -> Self {
        Self {
            version: version.into(),
            capabilities: result.get("capabilities").and_then(|it| it.detached().as_object()).unwrap_or_default(),
            instructions: result.get("instructions").and_then(|it| it.decode()).filter(|it: &String| !it.is_empty()),
            is_gateway: info.as_ref().and_then(|info| info.get("name")) == mcp::implementation().get("name"),
            info: info.filter(Json::is_object).as_ref().map(Json::detached),
        }
    }

    pub fn is_stateless(&self) -> bool {
        self.version == Version::STATELESS.as_str()
    }

    pub fn declares(&self, capability: &str) -> bool {
        self.capabilities.get(capability).is_some_and(|value| *value != Json::NULL)
    }

    /// A server that declares nothing at all is asked for its tools anyway, as most clients would.
    pub fn may_have(&self, list: List) -> bool {
        self.declares(list.capability()) || list == List::Tools && self.capabilities.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Discover,
    Initialize,
    /// The HTTP+SSE transport of 2024-11-05.
    EventStream,
}

impl Opening {
    pub fn first(supervisor: &Supervisor) -> Self {
        if supervisor.dialect.version.is_stateless() { Self::Discover } else { Self::Initialize }
    }

    /// What is still worth trying, on a new connection, after this failure.
    pub fn after(self, failure: &Failure, connection: &Connection) -> Option<Self> {
        match (self, failure, &connection.supervisor.server.config.transport) {
            _ if connection.is_greeted() || connection.wire.target().is_some() => None,
            // Some older servers exit on a method that they do not know.
            (Self::Discover, Failure::Lost(_), Transport::Stdio(_)) => Some(Self::Initialize),
            (Self::Discover | Self::Initialize, Failure::Status { status, .. }, _) => {
                let suggests_old = [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED];
                suggests_old.contains(status).then_some(Self::EventStream)
            }
            _ => None,
        }
    }
}

pub async fn shake(connection: &Arc<Connection>, opening: Opening) -> Result<(), Failure> {
    if let Some(target) = connection.wire.target() {
        target.tools().await?;
        let capabilities = Object::default().with("tools", Json::EMPTY_OBJECT);
        connection.set_hello(Hello { version: target.protocol().into(), capabilities, ..Hello::default() });
        return Ok(());
    }
    let is_refusal = |failure: &Failure| matches!(failure, Failure::Error(_) | Failure::Status { .. });
    let hello = match opening {
        Opening::EventStream => {
            connection.open_event_stream().await?;
            initialize(connection).await?
        }
        Opening::Initialize => match initialize(connection).await {
            Err(failure) if is_refusal(&failure) => discover(connection).await.or(Err(failure))?,
            outcome => outcome?,
        },
        Opening::Discover => {
            let mut discovery = pin!(discover(connection));
            match timeout(DISCOVERY_WAIT, &mut discovery).await {
                Ok(Err(failure)) if is_refusal(&failure) => initialize(connection).await?,
                Ok(outcome) => outcome?,
                // It may only be slow to start. If it then accepts both, the later one holds.
                Err(_) => match initialize(connection).await {
                    Err(failure) if is_refusal(&failure) => discovery.await.or(Err(failure))?,
                    outcome => outcome?,
                },
            }
        }
    };
    let is_stateless = hello.is_stateless();
    connection.set_hello(hello);
    if !is_stateless {
        connection.send(Message::notification("notifications/initialized", Object::default())).await?;
    }
    connection.listen_for_changes().await;
    Ok(())
}

async fn initialize(connection: &Arc<Connection>) -> Result<Hello, Failure> {
    let dialect = connection.dialect();
    let params = Object::default()
        .with("protocolVersion", Version::for_handshake(dialect.version.as_str()).as_str())
        .with("capabilities", connection.offered(&dialect.capabilities))
        .with("clientInfo", dialect.info.clone().unwrap_or_else(mcp::implementation));
    let result = connection.request_for_self("initialize", params).await?;
    // A server that only repeats what it was told has still shaken hands.
    let version = result.get("protocolVersion").and_then(|version| version.decode::<String>());
    let version = version.filter(|version| version != Version::STATELESS.as_str());
    Ok(Hello::new(version.as_deref().unwrap_or(Version::HANDSHAKE.as_str()), &result, result.get("serverInfo")))
}

async fn discover(connection: &Arc<Connection>) -> Result<Hello, Failure> {
    let result = connection.request_for_self("server/discover", Object::default()).await?;
    let versions: Vec<String> = result.get("supportedVersions").and_then(|it| it.decode()).unwrap_or_default();
    if !versions.iter().any(|version| version == Version::STATELESS.as_str()) {
        return Err(mcp::RpcError::internal(format_args!("it speaks only {versions:?}")).into());
    }
    Ok(Hello::new(Version::STATELESS.as_str(), &result, result.at(&["_meta", meta::SERVER_INFO])))
}
