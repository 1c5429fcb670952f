//! MCP over streamable HTTP in both eras, A2A, and the routes under `/v1`.

mod a2a;
mod api;
mod guard;
mod handoffs;
mod openapi;
mod post;
mod response;
mod routes;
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

use self::response::{Refusal, Response};
use self::sessions::Sessions;
use super::a2a::Agent;
use super::{Background, STOP_GRACE};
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
    agent: Agent,
    background: Background,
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
    let (sessions, agent, background) = Default::default();
    let edge = Arc::new(Edge { gateway: gateway.clone(), options, is_loopback, sessions, agent, background });
    stop.run_until_cancelled(futures_util::future::join(edge.accept(listener), edge.expire())).await;

    edge.gateway.drain(STOP_GRACE).await;
    // The last answers are on their way to their sockets.
    tokio::time::sleep(Duration::from_millis(20)).await;
    edge.sessions.end_all();
    edge.background.end().await;
    Ok(())
}

impl Edge {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(self.background.spawn(self.clone().connect(socket))),
                // Most likely we are out of descriptors, which only time can mend.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    async fn expire(&self) {
        loop {
            let limit = self.gateway.limits().idle_timeout;
            tokio::time::sleep((limit / 4).min(Duration::from_secs(1))).await;
            self.sessions.expire(limit);
            self.agent.tasks.trim();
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
        match head.uri.path().trim_end_matches('/') {
            PATH => {}
            path if path.starts_with(routes::PREFIX) => {
                return Ok(Box::pin(self.api(path, &head, body)).await.unwrap_or_else(Refusal::into_plain_response));
            }
            path if path.starts_with(a2a::PREFIX) => return Box::pin(self.a2a(path, &head, body)).await,
            openapi::PATH if head.method == Method::GET => {
                return Ok(response::json(StatusCode::OK, openapi::document()));
            }
            _ => {
                let map = format_args!(
                    "MCP is served at {PATH}, A2A at {}tools, and {} has the rest",
                    a2a::PREFIX,
                    openapi::PATH
                );
                return Err(Refusal::new(StatusCode::NOT_FOUND, map));
            }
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

/// The W3C trace context of a request, as keys of `_meta`.
fn trace_context(headers: &http::HeaderMap) -> counterfoil_core::json::Object {
    ["traceparent", "tracestate"]
        .into_iter()
        .filter_map(|name| Some((name, headers.get(name)?.to_str().ok()?.into())))
        .collect()
}
