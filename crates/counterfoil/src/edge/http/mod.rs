//! MCP over streamable HTTP, in both eras, and the routes under `/v1`.

mod api;
mod guard;
mod post;
mod response;
mod sessions;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::response::{Refusal, Response};
use self::sessions::Sessions;
use super::STOP_GRACE;
use crate::gateway::{Caller, Gateway};

pub const PATH: &str = "/mcp";
/// How long a connection may sit idle, or take over its headers. Clients close theirs sooner.
const IDLE_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Options {
    /// Who a request without a token acts as. Only for loopback.
    pub anonymous: Option<Caller>,
    /// Host names that the gateway is reached by, besides `localhost` and its addresses.
    pub hosts: Vec<String>,
    /// The run that every call must be within.
    pub run: Option<uuid::Uuid>,
}

struct Edge {
    gateway: Arc<Gateway>,
    options: Options,
    is_loopback: bool,
    sessions: Sessions,
    tasks: TaskTracker,
    abort: CancellationToken,
}

/// Serves until `stop`.
pub async fn serve(
    gateway: &Arc<Gateway>,
    listener: TcpListener,
    options: Options,
    stop: &CancellationToken,
) -> io::Result<()> {
    let is_loopback = listener.local_addr()?.ip().is_loopback();
    if options.anonymous.is_some() && !is_loopback {
        return Err(io::Error::other("callers without a token are served on a loopback address only"));
    }
    let (gateway, sessions, tasks, abort) =
        (gateway.clone(), Sessions::default(), TaskTracker::new(), CancellationToken::new());
    let edge = Arc::new(Edge { gateway, options, is_loopback, sessions, tasks, abort });
    stop.run_until_cancelled(futures_util::future::join(edge.accept(listener), edge.sessions.expire(&edge.gateway)))
        .await;

    edge.gateway.drain(STOP_GRACE).await;
    // The last answers are on their way to their sockets.
    tokio::time::sleep(Duration::from_millis(20)).await;
    edge.sessions.end_all();
    edge.abort.cancel();
    edge.tasks.close();
    edge.tasks.wait().await;
    Ok(())
}

impl Edge {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    drop(self.tasks.spawn(self.abort.clone().run_until_cancelled_owned(self.clone().connect(socket))))
                }
                // Most likely we are out of descriptors, which only time can mend.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    async fn connect(self: Arc<Self>, socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        let respond =
            |request| async { Ok::<_, Infallible>(self.respond(request).await.unwrap_or_else(Refusal::into_response)) };
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        let _ = builder.serve_connection(TokioIo::new(socket), service_fn(respond)).await;
    }

    async fn respond(&self, request: http::Request<Incoming>) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        self.check_host_and_origin(&head.headers)?;
        if let Some(route) = head.uri.path().strip_prefix(api::PREFIX) {
            return Ok(Box::pin(self.api(route, &head, body)).await.unwrap_or_else(Refusal::into_plain_response));
        }
        if head.uri.path().trim_end_matches('/') != PATH {
            return Err(Refusal::new(StatusCode::NOT_FOUND, format_args!("MCP is served at {PATH}")));
        }
        let caller = self.authenticate(&head, self.options.anonymous.as_ref()).await?;
        if let Err(denial) = self.gateway.check(&caller) {
            Box::pin(self.refuse_on_record(caller, denial.clone(), body)).await;
            return Err(denial.into());
        }
        let session = self.sessions.named_in(&head.headers, &caller);
        match head.method {
            Method::POST => self.post(caller, session, &head.headers, body).await,
            Method::GET => Ok(session?.ok_or_else(Refusal::wrong_method)?.listen(&caller)),
            Method::DELETE => {
                let named = session?.ok_or_else(Refusal::wrong_method)?;
                self.sessions.end(&named);
                Ok(response::empty(StatusCode::OK))
            }
            _ => Err(Refusal::wrong_method()),
        }
    }
}
