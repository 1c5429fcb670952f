//! How messages reach a server: pipes, streamable HTTP, or the older HTTP+SSE.

mod endpoint;
mod events;
mod http;
mod stdio;

use std::sync::Arc;

pub use self::endpoint::Endpoint;
use self::http::HttpWire;
use self::stdio::Process;
pub use self::stdio::StderrTail;
use super::Failure;
use super::connection::Connection;
use super::launcher::Plan;
use crate::mcp::headers::Mirror;
use crate::mcp::{Message, Outbox};

pub enum Wire {
    Pipes(Outbox),
    Http(HttpWire),
}

/// What has to be cleared away when a connection ends.
pub struct Running(Option<Process>);

impl Wire {
    pub fn open(
        plan: &Plan,
        connect: impl FnOnce(Self) -> Arc<Connection>,
    ) -> Result<(Arc<Connection>, Running), Failure> {
        match plan {
            Plan::Process { launch, .. } => {
                let (outbox, letters) = Outbox::new();
                let connection = connect(Self::Pipes(outbox));
                connection.supervisor.server.host.capacity.admit(&connection, connection.limits())?;
                let process = Process::start(launch, &connection, letters)?;
                Ok((connection, Running(Some(process))))
            }
            Plan::Remote(endpoint) => Ok((connect(Self::Http(HttpWire::new(endpoint.clone()))), Running(None))),
        }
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

    fn http(&self) -> Option<&HttpWire> {
        if let Self::Http(wire) = self { Some(wire) } else { None }
    }
}

impl Running {
    /// Returns what is known of how the server ended, to follow a sentence that says that it did.
    pub async fn end(self, connection: &Connection) -> String {
        connection.close("it has been stopped");
        if let Some(wire) = connection.wire.http() {
            wire.end_session().await;
        }
        match self.0 {
            Some(process) => process.end().await,
            None => String::new(),
        }
    }
}
