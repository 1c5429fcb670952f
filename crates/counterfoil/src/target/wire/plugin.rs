//! A plugin's session, as a target.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use counterfoil_core::json::{Json, Object};
use counterfoil_plugin::Lifecycle;
use counterfoil_sandbox::Launch;
use futures_util::future::BoxFuture;

use super::Running;
use super::process::Process;
use crate::mcp::{self, meta};
use crate::plugin::{Answer, Fault, Package, Request, Session};
use crate::target::connection::Connection;
use crate::target::{Failure, Invocation, Target, Trail};

/// Its session is set once the process has been given room to start.
#[derive(Default)]
pub struct Plugin(OnceLock<Arc<Session>>);

impl Plugin {
    pub fn start(&self, launch: &Launch, package: &Package, connection: &Arc<Connection>) -> io::Result<Running> {
        let (session, tree, reports) =
            Session::start(launch, &package.executable, package.manifest.clone(), connection.limits())?;
        let _ = connection.publisher.set(package.publisher);
        let (watched, closed) = (self.0.get_or_init(|| session.clone()).clone(), connection.clone());
        connection.spawn(async move { closed.close(&watched.reaches(Lifecycle::Draining).await.to_string()) });
        Ok(Running::Plugin(Process::follow(tree, reports, &connection.supervisor), session))
    }

    fn session(&self) -> Result<&Arc<Session>, Failure> {
        self.0.get().ok_or_else(|| Failure::NotSent("it has not started".into()))
    }
}

impl Target for Plugin {
    fn protocol(&self) -> &str {
        "bpc2"
    }

    fn tools(&self) -> BoxFuture<'_, Result<Vec<Json>, Failure>> {
        Box::pin(async {
            let session = self.session()?;
            let is_declared = |tool: &&Json| {
                tool.get("name")
                    .and_then(|it| it.decode::<String>())
                    .is_some_and(|name| session.manifest.declares(&name))
            };
            let described = session.tools().await.map_err(|fault| Failure::NotSent(fault.to_string()))?;
            Ok(described.iter().filter(is_declared).cloned().collect())
        })
    }

    fn call<'a>(&'a self, call: &'a Invocation<'a>) -> BoxFuture<'a, Result<Json, Failure>> {
        Box::pin(async move {
            let (session, trail, mut invocation) = (self.session()?, call.origin.trail.as_ref(), [0; 32]);
            invocation
                .iter_mut()
                .zip(
                    trail
                        .iter()
                        .flat_map(|it| [it.receipt, it.token.unwrap_or_default()])
                        .flat_map(uuid::Uuid::into_bytes),
                )
                .for_each(|(to, from)| *to = from);
            let request = Request {
                id: call.id,
                invocation,
                capability: call.tool,
                arguments: call.arguments.clone().into_bytes(),
            };
            let mut queued = Queued(trail);
            let sent = session.call(request).await;
            queued.0 = None;
            let Answer { output, receipt } = match sent {
                Ok(sent) => {
                    call.connection.has_served.store(true, Ordering::Relaxed);
                    sent.answer().await.map_err(|fault| match fault {
                        Fault::Overdue(_) => Failure::TimedOut(fault.to_string()),
                        _ => Failure::Lost(fault.to_string()),
                    })?
                }
                Err(Fault::Draining) => {
                    // So that the call goes to its successor.
                    let reason = session.reaches(Lifecycle::Draining).await.to_string();
                    call.connection.close(&reason);
                    return Err(Failure::NotSent(reason));
                }
                Err(fault) => return Err(Failure::NotSent(fault.to_string())),
            };
            let text = String::from_utf8_lossy(&receipt);
            trail
                .filter(|_| !receipt.is_empty())
                .inspect(|trail| trail.bind(&receipt, call.connection.masks().text(&text) == text));
            output.or_else(|counterfoil_plugin::Failure { domain, code, message, retryable }| {
                let (text, name) = (format!("{code}: {message}"), serde_json::json!({"domain": domain, "code": code}));
                match retryable {
                    true => Err(Failure::Declined(text)),
                    false => {
                        Ok(mcp::error_result(&text).with("_meta", Object::default().with(meta::FAILURE, name)).into())
                    }
                }
            })
        })
    }
}

/// A call that is given up while it waits for a place has made no hop.
struct Queued<'a>(Option<&'a Arc<Trail>>);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.inspect(|trail| trail.turn_back());
    }
}

/// One that has calls to finish, or is being replaced, leaves while its successor starts.
pub async fn end(mut process: Process, session: Arc<Session>, connection: &Arc<Connection>) -> String {
    let (server, is_retired) = (connection.supervisor.server.clone(), connection.is_retired());
    let (may_linger, host) = (is_retired || session.has_calls(), server.host.clone());
    connection.is_lingering.store(session.has_calls(), Ordering::Relaxed);
    let connection = connection.clone();
    let leaving = async move {
        let reason = if is_retired { "replaced" } else { "stopping" };
        if let Err(fault) = session.dismiss(&mut process.tree, reason, &server.host.stopping).await {
            tracing::warn!("{}: {fault}", server.config.name);
        }
        let last_words = process.end().await;
        connection.is_lingering.store(false, Ordering::Relaxed);
        last_words
    };
    if !may_linger {
        return leaving.await;
    }
    host.supervisors.spawn(leaving);
    String::new()
}
