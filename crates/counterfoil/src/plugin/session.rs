//! One plugin process, held to its contract. This is what we send; `hearing` is what it sends.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use counterfoil_core::json::Json;
use counterfoil_plugin::channel::{Payload, Writer};
use counterfoil_plugin::{Failure, Frame, Hash, Invoke, Lifecycle, MAX_FRAME, Manifest, Teardown, clock};
use counterfoil_sandbox::{Image, Launch, ProcessTree, Reports};
use parking_lot::Mutex;

use tokio::net::unix::pipe;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Executable, Fault};
use crate::config::Limits;

/// No publisher may hold up the gateway's exit for longer.
const MAX_TEARDOWN_MS: u64 = 30_000;

pub struct Session {
    pub manifest: Manifest,
    pub(super) limits: Limits,
    /// A socket, but watched only for reading, as a pipe is. Otherwise each of the plugin's reads would wake us.
    pub(super) socket: pipe::Receiver,
    pub(super) nonce: Hash,
    pub(super) tools: OnceLock<Vec<Json>>,
    pub(super) traffic: Mutex<Traffic>,
    /// With the reason for its last move.
    lifecycle: watch::Sender<(Lifecycle, Fault)>,
    has_mail: Notify,
    places: Arc<Semaphore>,
    /// The calls that someone waits for, whether they are queued or in flight.
    awaited: TaskTracker,
}

#[derive(Default)]
pub(super) struct Traffic {
    writer: Writer,
    /// A cancelled call keeps its place until it is complete.
    pub open: HashMap<u64, (oneshot::Sender<Result<Answer, Fault>>, OwnedSemaphorePermit)>,
    pub last_request: u64,
}

pub struct Request<'a> {
    pub id: u64,
    pub invocation: Hash,
    pub capability: &'a str,
    pub arguments: Bytes,
}

pub struct Answer {
    pub output: Result<Json, Failure>,
    pub receipt: Vec<u8>,
}

impl Session {
    /// Starts the process, and greets it.
    pub fn start(
        launch: &Launch,
        executable: &Executable,
        manifest: Manifest,
        limits: Limits,
    ) -> io::Result<(Arc<Self>, ProcessTree, Reports)> {
        let ((ours, theirs), contract) = (UnixStream::pair()?, manifest.contract);
        let kill_grace = if contract.teardown == Teardown::KillAtOnce { 0 } else { contract.kill_grace_ms };
        let kill_grace = Duration::from_millis(kill_grace.min(MAX_TEARDOWN_MS));
        let (tree, reports) =
            launch.spawn_image(Image { file: executable.file.clone(), socket: theirs.into(), kill_grace })?;
        ours.set_nonblocking(true)?;
        let session = Arc::new(Self {
            socket: pipe::Receiver::from_owned_fd_unchecked(ours.into())?,
            nonce: rand::random(),
            tools: OnceLock::new(),
            traffic: Mutex::default(),
            lifecycle: watch::Sender::new((Lifecycle::Handshaking, Fault::Draining)),
            has_mail: Notify::new(),
            places: Semaphore::new(contract.max_in_flight.min(limits.open_calls)).into(),
            awaited: TaskTracker::new(),
            manifest: manifest.clone(),
            limits,
        });
        let hello = Frame::Hello { manifest, nonce: session.nonce, deadline: clock::after(contract.startup_ms) };
        session.post(&hello.encode(MAX_FRAME).map_err(io::Error::other)?, Payload::NONE);
        tokio::spawn(session.clone().run());
        Ok((session, tree, reports))
    }

    async fn run(self: Arc<Self>) {
        let fault = tokio::select! {
            biased;
            fault = self.listen() => fault,
            never = self.write() => match never {},
            fault = self.reaches(Lifecycle::Terminated) => fault,
        };
        self.advance(Lifecycle::Terminated, fault);
    }

    async fn write(&self) -> std::convert::Infallible {
        loop {
            self.has_mail.notified().await;
            // Calls that are ready to run share the write. If it fails, the reader finds out why.
            let _ = self.flush().await;
        }
    }

    async fn flush(&self) -> io::Result<()> {
        let flush = || self.traffic.lock().writer.flush(&self.socket);
        while flush().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            pipe::Sender::from_owned_fd_unchecked(self.socket.as_fd().try_clone_to_owned()?)?.writable().await?;
        }
        Ok(())
    }

    /// The tools that it describes, declared or not, once it is ready.
    pub async fn tools(&self) -> Result<&[Json], Fault> {
        let fault = self.reaches(Lifecycle::Ready).await;
        self.tools.get().map(Vec::as_slice).ok_or(fault)
    }

    /// Resolves at this state or a later one, with the reason.
    pub async fn reaches(&self, state: Lifecycle) -> Fault {
        let mut lifecycle = self.lifecycle.subscribe();
        lifecycle.wait_for(|(now, _)| *now >= state).await.map_or(Fault::Exited, |reached| reached.1.clone())
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.lifecycle.borrow().0
    }

    pub fn has_calls(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Waits for a place, and sends the call. After an error, nothing has been sent.
    pub async fn call(self: &Arc<Self>, request: Request<'_>) -> Result<Sent, Fault> {
        if !self.manifest.declares(request.capability) {
            return Err(Fault::Undeclared);
        }
        let awaited = self.awaited.token();
        if self.awaited.len() > self.manifest.contract.max_in_flight.saturating_add(self.limits.plugin_queue) {
            return Err(Fault::QueueFull(self.limits.plugin_queue));
        }
        // Sooner than the call's own time-out, which could not say that it never ran.
        let patience = self.limits.call_timeout.mul_f32(0.9);
        let mut sent = timeout(patience, self.send(request, |_| ())).await.or(Err(Fault::NoPlace(patience)))??;
        sent._awaited = Some(awaited);
        Ok(sent)
    }

    /// `alter` is for the conformance cases.
    pub(super) async fn send(self: &Arc<Self>, request: Request<'_>, alter: fn(&mut Invoke)) -> Result<Sent, Fault> {
        let place = self.places.clone().acquire_owned().await.or(Err(Fault::Draining))?;
        let id = request.id;
        let (content, payload) = Payload::new(&request.arguments).map_err(|error| Fault::NoMemory(error.kind()))?;
        let mut invoke = Invoke {
            request: id,
            invocation: request.invocation,
            capability: request.capability.into(),
            payload: content,
            lease: payload.lease(),
            deadline: clock::after(self.manifest.contract.request_ms),
        };
        alter(&mut invoke);
        let (frame, (sender, answer)) =
            (Frame::Invoke(invoke).encode(self.manifest.contract.max_frame)?, oneshot::channel());
        let mut traffic = self.traffic.lock();
        // It may have ended since the place was given.
        if self.places.is_closed() {
            return Err(Fault::Draining);
        }
        traffic.open.insert(id, (sender, place));
        traffic.last_request = traffic.last_request.max(id);
        traffic.writer.push(&frame, payload);
        self.has_mail.notify_one();
        Ok(Sent { session: self.clone(), id, answer, _awaited: None })
    }

    pub(super) fn cancel(&self, request: u64) {
        self.tell(&Frame::Cancel { request, deadline: clock::after(self.manifest.contract.teardown_ms) });
    }

    /// Lets the calls that are in flight finish, unless `stop` comes first; then asks the process to leave, if its
    /// contract has it asked. The caller ends the tree after that.
    pub async fn dismiss(&self, tree: &mut ProcessTree, reason: &str, stop: &CancellationToken) -> Result<(), Fault> {
        self.advance(Lifecycle::Draining, Fault::Draining);
        self.awaited.close();
        stop.run_until_cancelled(self.awaited.wait()).await;
        let (contract, (state, fault)) = (self.manifest.contract, self.lifecycle.borrow().clone());
        let is_sound = state != Lifecycle::Terminated || fault == Fault::Exited;
        let mut outcome = Ok(());
        if contract.teardown == Teardown::GracefulThenKill && is_sound {
            let patience = (contract.teardown_ms - contract.kill_grace_ms).min(MAX_TEARDOWN_MS);
            self.tell(&Frame::Shutdown { reason: reason.into(), deadline: clock::after(patience) });
            let patience = Duration::from_millis(patience);
            // Its last answers may still be in the socket when it has gone.
            let gone = futures_util::future::join(tree.exit(), self.reaches(Lifecycle::Terminated));
            outcome = timeout(patience, gone).await.map(drop).or(if patience.is_zero() {
                Ok(())
            } else {
                Err(Fault::RefusedToExit(patience))
            });
        }
        self.advance(Lifecycle::Terminated, outcome.clone().err().unwrap_or(Fault::Exited));
        outcome
    }

    /// A move that is not legal is one that has been overtaken, and does nothing.
    pub(super) fn advance(&self, next: Lifecycle, reason: Fault) {
        self.lifecycle.send_if_modified(|now| {
            if !now.0.may_become(next) {
                return false;
            }
            if next >= Lifecycle::Draining {
                self.places.close();
            }
            if next == Lifecycle::Terminated {
                self.traffic.lock().open.drain().for_each(|(_, (answer, _))| drop(answer.send(Err(reason.clone()))));
            }
            *now = (next, reason);
            true
        });
    }

    /// For frames that are too short to be past any limit.
    fn tell(&self, frame: &Frame) {
        frame.encode(self.manifest.contract.max_frame).iter().for_each(|frame| self.post(frame, Payload::NONE));
    }

    pub(super) fn post(&self, frame: &[u8], payload: Payload) {
        self.traffic.lock().writer.push(frame, payload);
        self.has_mail.notify_one();
    }
}

/// Dropping this cancels its call, if that is still open.
pub struct Sent {
    session: Arc<Session>,
    pub id: u64,
    answer: oneshot::Receiver<Result<Answer, Fault>>,
    _awaited: Option<TaskTrackerToken>,
}

impl Sent {
    pub async fn answer(mut self) -> Result<Answer, Fault> {
        let limit = Duration::from_millis(self.session.manifest.contract.request_ms);
        timeout(limit, &mut self.answer).await.or(Err(Fault::Overdue(limit)))?.unwrap_or(Err(Fault::Exited))
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        let (session, id) = (self.session.clone(), self.id);
        let is_open = move |session: &Session| session.traffic.lock().open.contains_key(&id);
        let Some(runtime) = is_open(&session).then(tokio::runtime::Handle::try_current).and_then(Result::ok) else {
            return;
        };
        session.cancel(id);
        runtime.spawn(async move {
            let patience = Duration::from_millis(session.manifest.contract.teardown_ms);
            let _ = timeout(patience, session.reaches(Lifecycle::Terminated)).await;
            if is_open(&session) {
                session.advance(Lifecycle::Draining, Fault::IgnoredCancel(patience));
            }
        });
    }
}
