//! The protocol's conformance cases. Each has a process of its own, which is held to its contract throughout.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use counterfoil_core::json::Json;
use counterfoil_plugin::channel::Payload;
use counterfoil_plugin::{Carriage, Failure, Frame, Header, Invoke, Lifecycle, MAX_INLINE, Manifest, Teardown, clock};
use counterfoil_sandbox::{Launch, ProcessTree};
use futures_util::future::{LocalBoxFuture, try_join_all};
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::session::Sent;
use super::{Executable, Fault, Request, Session};
use crate::config::Limits;
use crate::mcp::List;
use crate::target::Item;

const MAX_STDERR: u64 = 4096;

pub struct Subject {
    pub launch: Launch,
    pub executable: Executable,
    pub manifest: Manifest,
}

pub struct Case {
    pub name: &'static str,
    pub demand: &'static str,
    run: for<'a> fn(&'a mut Trial) -> LocalBoxFuture<'a, Result<()>>,
}

macro_rules! cases {
    ($($name:ident: $demand:literal,)*) => {
        &[$(Case { name: stringify!($name), demand: $demand, run: |trial| Box::pin(trial.$name()) }),*]
    };
}

pub const CASES: &[Case] = cases! {
    handshake: "Ready repeats the nonce in time, and describes every capability",
    heartbeats: "heartbeats keep coming, and rise",
    every_tool: "each capability completes a call with no arguments, once",
    unknown_capability: "another capability fails",
    wrong_content_id: "a payload that is not the one named fails",
    sealed_payload: "a large payload is read from sealed memory, and checked",
    late_call: "a call whose deadline has passed fails",
    bad_arguments: "a payload that is not JSON is answered",
    calls_in_flight: "as many calls as the contract allows, in one write, are all answered",
    split_frames: "a packet that comes a byte at a time is understood",
    cancel: "a cancelled call completes once, and a late Cancel is ignored",
    shutdown: "on Shutdown it completes its calls and exits with 0",
    hang_up: "it exits when its socket closes",
    oversized_frame: "it exits on a length past the limit, without waiting for the bytes",
    trailing_bytes: "it exits on a frame with trailing bytes",
};

struct Trial {
    session: Arc<Session>,
    tree: ProcessTree,
    last_request: AtomicU64,
}

impl Subject {
    /// An error ends with what the plugin wrote.
    pub async fn run(&self, case: &Case) -> Result<()> {
        self.with_trial(async |trial| (case.run)(trial).await).await
    }

    /// The names of the tools that it describes.
    pub async fn tool_names(&self) -> Result<Vec<String>> {
        self.with_trial(async |trial| trial.tool_names().await).await
    }

    async fn with_trial<T>(&self, work: impl AsyncFnOnce(&mut Trial) -> Result<T>) -> Result<T> {
        let (session, tree, mut reports) =
            Session::start(&self.launch, &self.executable, self.manifest.clone(), Limits::default())?;
        let stderr = tokio::spawn(async move {
            let mut start = Vec::new();
            let _ = (&mut reports.stderr).take(MAX_STDERR).read_to_end(&mut start).await;
            let _ = tokio::io::copy(&mut reports.stderr, &mut tokio::io::sink()).await;
            String::from_utf8_lossy(&start).into_owned()
        });
        let mut trial = Trial { session, tree, last_request: 0.into() };
        let outcome = async {
            trial.session.tools().await?;
            work(&mut trial).await
        };
        let outcome = outcome.await;
        trial.session.advance(Lifecycle::Terminated, Fault::Exited);
        trial.tree.end().await?;
        let stderr = stderr.await?;
        outcome.map_err(|error| anyhow!("{}", format!("{error}\n{stderr}").trim_end()))
    }
}

impl Trial {
    async fn handshake(&mut self) -> Result<()> {
        let names = self.tool_names().await?;
        match self.session.manifest.capabilities.iter().find(|capability| !names.contains(capability)) {
            Some(missing) => bail!("it describes no tool `{missing}`"),
            None => Ok(()),
        }
    }

    async fn heartbeats(&mut self) -> Result<()> {
        let grace = Duration::from_millis(self.session.manifest.contract.heartbeat_grace_ms);
        match timeout(grace.saturating_add(grace / 4), self.session.reaches(Lifecycle::Draining)).await {
            Ok(fault) => Err(fault.into()),
            Err(_) => Ok(()),
        }
    }

    async fn every_tool(&mut self) -> Result<()> {
        for capability in &self.session.manifest.capabilities {
            let answer = self.send(capability, "{}".into(), |_| ()).await?.answer().await?;
            match answer.output {
                Ok(result) => ensure!(
                    result.get("content").is_some_and(|it| it.as_array().is_some()),
                    "`{capability}` gave no `content`"
                ),
                Err(failure) => {
                    ensure!(failure.domain != Failure::PROTOCOL, "`{capability}` failed with {}", failure.code)
                }
            }
        }
        self.unknown_capability().await
    }

    async fn unknown_capability(&mut self) -> Result<()> {
        self.expect("unknown_capability", "{}".into(), to_nowhere).await
    }

    async fn wrong_content_id(&mut self) -> Result<()> {
        self.expect("wrong_content_id", "{}".into(), |invoke| invoke.payload = [0; 32]).await
    }

    async fn sealed_payload(&mut self) -> Result<()> {
        let large = format!("{{{}}}", " ".repeat(16 * MAX_INLINE));
        self.expect("wrong_content_id", large.clone(), |invoke| invoke.payload = [0; 32]).await?;
        self.expect("unknown_capability", large, to_nowhere).await
    }

    async fn late_call(&mut self) -> Result<()> {
        self.expect("deadline_exceeded", "{}".into(), |invoke| invoke.deadline = clock::now() - 1).await
    }

    async fn bad_arguments(&mut self) -> Result<()> {
        self.send_first("{\"".into(), |_| ()).await?.answer().await?;
        self.unknown_capability().await
    }

    async fn calls_in_flight(&mut self) -> Result<()> {
        let calls = (0..self.session.manifest.contract.max_in_flight.min(256))
            .map(|_| self.expect("unknown_capability", "{}".into(), to_nowhere));
        try_join_all(calls).await.map(drop)
    }

    async fn split_frames(&mut self) -> Result<()> {
        let frame = Frame::Cancel { request: 1, deadline: clock::now() }.encode(usize::MAX)?;
        let header = Header { frame: frame.len(), payload: Carriage::Inline(0) };
        for byte in header.encode().into_iter().chain(frame) {
            self.write(&[byte])?;
            sleep(Duration::from_millis(2)).await;
        }
        self.unknown_capability().await
    }

    async fn cancel(&mut self) -> Result<()> {
        let sent = self.send_first("{}".into(), |_| ()).await?;
        let (id, patience) = (sent.id, Duration::from_millis(self.session.manifest.contract.teardown_ms));
        self.session.cancel(id);
        timeout(patience, sent.answer()).await.or(Err(Fault::IgnoredCancel(patience)))??;
        self.session.cancel(id);
        self.unknown_capability().await
    }

    async fn shutdown(&mut self) -> Result<()> {
        let contract = self.session.manifest.contract;
        if contract.teardown == Teardown::KillAtOnce || contract.kill_grace_ms == contract.teardown_ms {
            return self.unknown_capability().await;
        }
        let sent = self.send_first("{}".into(), |_| ()).await?;
        self.session.dismiss(&mut self.tree, "check", &CancellationToken::new()).await?;
        sent.answer().await.map_err(|fault| anyhow!("it left a call open ({fault})"))?;
        match (self.session.reaches(Lifecycle::Terminated).await, self.tree.exit().await?) {
            (Fault::Exited, status) if status.success() => Ok(()),
            (Fault::Exited, status) => bail!("it ended with {status}"),
            (fault, _) => Err(fault.into()),
        }
    }

    async fn hang_up(&mut self) -> Result<()> {
        rustix::net::shutdown(&self.session.socket, rustix::net::Shutdown::Write)?;
        self.exits().await
    }

    async fn oversized_frame(&mut self) -> Result<()> {
        self.write(
            &Header { frame: self.session.manifest.contract.max_frame + 1, payload: Carriage::Inline(0) }.encode(),
        )?;
        self.exits().await
    }

    async fn trailing_bytes(&mut self) -> Result<()> {
        let frame = Frame::Cancel { request: 1, deadline: clock::now() }.encode(usize::MAX)?;
        self.session.post(&[&frame[..], &[0]].concat(), Payload::NONE);
        self.exits().await
    }

    async fn tool_names(&self) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        let check = |tool: &Json| Some(Item::check(List::Tools, tool, false, &mut problems)?.name);
        let names: Vec<_> = self.session.tools().await?.iter().filter_map(check).collect();
        ensure!(problems.is_empty(), "{}", problems.join("; "));
        ensure!(!names.is_empty(), "it describes no tool");
        Ok(names)
    }

    async fn expect(&self, code: &str, arguments: String, alter: fn(&mut Invoke)) -> Result<()> {
        match self.send_first(arguments, alter).await?.answer().await?.output {
            Err(failure) if failure.domain == Failure::PROTOCOL && failure.code == code => {
                failure.retryable.then_some(()).ok_or_else(|| anyhow!("its {code} is not retryable"))
            }
            Err(Failure { domain, code: other, .. }) => bail!("it failed with {domain}/{other}, not bpc2/{code}"),
            Ok(_) => bail!("it ran the call, and should have failed with bpc2/{code}"),
        }
    }

    async fn send_first(&self, arguments: String, alter: fn(&mut Invoke)) -> Result<Sent> {
        self.send(self.session.manifest.capabilities.first().map_or("", String::as_str), arguments, alter).await
    }

    async fn send(&self, capability: &str, arguments: String, alter: fn(&mut Invoke)) -> Result<Sent> {
        let id = self.last_request.fetch_add(1, Ordering::Relaxed) + 1;
        match self
            .session
            .send(Request { id, invocation: rand::random(), capability, arguments: arguments.into() }, alter)
            .await
        {
            Err(Fault::Draining) => Err(self.session.reaches(Lifecycle::Draining).await.into()),
            sent => Ok(sent?),
        }
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        Ok(rustix::io::write(&self.session.socket, bytes).map(drop)?)
    }

    async fn exits(&mut self) -> Result<()> {
        let patience = Duration::from_millis(self.session.manifest.contract.teardown_ms);
        timeout(patience, self.tree.exit())
            .await
            .map(drop)
            .map_err(|_| anyhow!("it was still running after {patience:?}"))
    }
}

fn to_nowhere(invoke: &mut Invoke) {
    invoke.capability = "no such tool".into();
}
