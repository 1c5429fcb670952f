//! How messages reach a server: pipes, streamable HTTP, the older HTTP+SSE, or another protocol altogether.

mod agent;
mod body;
mod endpoint;
mod events;
mod http;
mod plugin;
mod process;
mod stdio;

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

pub use self::agent::Agent;
pub use self::endpoint::Endpoint;
use self::http::HttpWire;
use self::plugin::Plugin;
use self::process::Process;
pub use self::process::StderrTail;
use super::connection::Connection;
use super::launcher::Plan;
use super::{Failure, Target};
use crate::mcp::headers::Mirror;
use crate::mcp::{Message, Outbox};
use crate::plugin::Session;

pub enum Wire {
    Pipes(Outbox),
    Http(HttpWire),
    Foreign(Arc<dyn Target>),
}

/// What has to be cleared away when a connection ends.
pub enum Running {
    Nothing,
    /// With the task that reads its output.
    Server(Process, AbortOnDropHandle<()>),
    Plugin(Process, Arc<Session>),
}

impl Wire {
    pub fn open(
        plan: &Plan,
        connect: impl FnOnce(Self) -> Arc<Connection>,
    ) -> Result<(Arc<Connection>, Running), Failure> {
        let (launch, code) = match plan {
            Plan::Process { launch, code } => (launch, code),
            Plan::Foreign(target) => return Ok((connect(Self::Foreign(target.clone())), Running::Nothing)),
            Plan::Remote(endpoint) => {
                return Ok((connect(Self::Http(HttpWire::new(endpoint.clone()))), Running::Nothing));
            }
        };
        let admitted = |wire| {
            let connection = connect(wire);
            connection.supervisor.server.host.capacity.admit(&connection, connection.limits()).map(|()| connection)
        };
        let (running, connection) = match code.as_ref().and_then(|code| code.plugin.as_ref()) {
            Some(package) => {
                let plugin = Arc::new(Plugin::default());
                admitted(Self::Foreign(plugin.clone())).map(|it| (plugin.start(launch, package, &it), it))?
            }
            None => {
                let (outbox, letters) = Outbox::new();
                admitted(Self::Pipes(outbox)).map(|it| (stdio::start(launch, &it, letters), it))?
            }
        };
        Ok((connection, running.map_err(|error| Failure::NotSent(format!("it cannot be run: {error}")))?))
    }

    /// For a request over streamable HTTP, this lasts until its reply has been received.
    pub async fn send(
        &self,
        connection: &Arc<Connection>,
        message: Message,
        mirrors: &[Mirror],
    ) -> Result<(), Failure> {
        match self {
            Self::Pipes(outbox) => match outbox.send(message).await {
                true => Ok(()),
                false => Err(Failure::NotSent(connection.closed().await)),
            },
            Self::Http(wire) => wire.post(connection, message, mirrors).await,
            Self::Foreign(_) => Err(Failure::NotSent("it does not speak MCP".into())),
        }
    }

    /// Opens the way for what a server of the handshake era says outside any request.
    pub async fn listen(&self, connection: &Arc<Connection>) {
        if self.answers_each_request_apart() {
            http::listen(connection).await;
        }
    }

    pub fn set_version(&self, version: &str) {
        self.http().inspect(|wire| wire.set_version(version));
    }

    pub fn answers_each_request_apart(&self) -> bool {
        self.http().is_some_and(HttpWire::is_streamable)
    }

    pub fn target(&self) -> Option<&dyn Target> {
        if let Self::Foreign(target) = self { Some(&**target) } else { None }
    }

    fn http(&self) -> Option<&HttpWire> {
        if let Self::Http(wire) = self { Some(wire) } else { None }
    }
}

impl Running {
    /// Returns what is known of how the server ended, to follow a sentence that says that it did.
    pub async fn end(self, connection: &Arc<Connection>) -> String {
        connection.close("it has been stopped");
        if let Some(wire) = connection.wire.http() {
            wire.end_session().await;
        }
        match self {
            Self::Nothing => String::new(),
            Self::Server(process, _reading) => process.end().await,
            Self::Plugin(process, session) => plugin::end(process, session, connection).await,
        }
    }
}
