//! Reaches the server that is being measured, and opens sessions on it.

use std::time::Duration;

use tokio::process::Child;

use crate::edge::Edge;
use crate::protocol::{SESSIONFUL, STATELESS};
use crate::session::{Session, Transport};
use crate::{Result, cycle, http_client::HttpClient, stdio_client::StdioClient};

const EXIT_GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "endpoint")]
pub struct Options {
    /// Streamable HTTP endpoint. For a gateway's /v1/handoffs or a redis:// URL, a call is a send, a take and an ack.
    #[arg(long, required_unless_present = "command", conflicts_with = "command")]
    url: Option<hyper::Uri>,
    /// Extra HTTP header; may be repeated.
    #[arg(long, value_name = "K:V", conflicts_with = "command")]
    header: Vec<String>,
    /// The MCP revision to speak.
    #[arg(long, default_value = SESSIONFUL, value_parser = [SESSIONFUL, STATELESS])]
    protocol: String,
    /// Call by another edge than MCP. The URL is then that edge's, and the tool's name is taken as it is.
    #[arg(long, conflicts_with = "command")]
    edge: Option<Edge>,
    /// Count a request as failed after this many seconds.
    #[arg(long, default_value_t = 30)]
    timeout: u32,
    /// A stdio server to start.
    #[arg(last = true)]
    command: Vec<String>,
}

pub struct Endpoint {
    peer: Peer,
    protocol: String,
    edge: Option<Edge>,
    timeout: Duration,
}

enum Peer {
    Http { url: hyper::Uri, headers: Vec<String> },
    Stdio { client: StdioClient, child: Child, initialized: bool },
}

impl Endpoint {
    pub fn start(options: Options) -> Result<Self> {
        let peer = match options.url {
            Some(url) => Peer::Http { url, headers: options.header },
            None => {
                let (client, child) = StdioClient::spawn(&options.command)?;
                Peer::Stdio { client, child, initialized: false }
            }
        };
        Ok(Self {
            peer,
            protocol: options.protocol,
            edge: options.edge,
            timeout: Duration::from_secs(options.timeout.into()),
        })
    }

    pub fn child_pid(&self) -> Option<u32> {
        match &self.peer {
            Peer::Http { .. } => None,
            Peer::Stdio { child, .. } => child.id(),
        }
    }

    /// Over HTTP each session has its own handshake; over stdio they all share the first one's.
    pub async fn open(&mut self) -> Result<Session> {
        let (transport, initialized) = match &mut self.peer {
            Peer::Http { url, .. } if url.scheme_str() == Some("redis") => {
                (Transport::Stream(cycle::join_group(&url.to_string()).await?), false)
            }
            Peer::Http { url, headers } if url.path() == "/v1/handoffs" => {
                (Transport::Inbox(HttpClient::new(url, headers, &self.protocol)?.into()), false)
            }
            Peer::Http { url, headers } => {
                (Transport::Http(HttpClient::new(url, headers, &self.protocol)?.into()), false)
            }
            Peer::Stdio { client, initialized, .. } => {
                (Transport::Stdio(client.clone()), std::mem::replace(initialized, true))
            }
        };
        let mut session =
            Session { transport, edge: self.edge, stateless: self.protocol == STATELESS, timeout: self.timeout };
        if !initialized && session.speaks_mcp() {
            session.initialize().await?;
        }
        Ok(session)
    }

    /// Ends the sessions, and waits for a child to exit by itself.
    pub async fn close(self, sessions: impl IntoIterator<Item = Session>) -> Result<()> {
        for session in sessions {
            session.close().await;
        }
        let Peer::Stdio { client, mut child, .. } = self.peer else {
            return Ok(());
        };
        drop(client);
        match tokio::time::timeout(EXIT_GRACE, child.wait()).await {
            Ok(status) => match status? {
                status if status.success() => Ok(()),
                status => Err(format!("the server ended with {status}").into()),
            },
            // Dropping the child kills it.
            Err(_) => Err(format!("the server was still running {EXIT_GRACE:?} after its input closed").into()),
        }
    }
}
