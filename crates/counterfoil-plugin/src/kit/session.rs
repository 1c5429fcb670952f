//! A plugin's side of the protocol, from Hello to its exit.

use std::collections::HashMap;
use std::error::Error;
use std::io::stdin;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{process, thread};

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};

use super::relay::Relay;
use super::{Call, Plugin};
use crate::channel::{Packet, Payload, Reader, Writer};
use crate::{Complete, Failure, Frame, Invoke, Lifecycle, MAX_FRAME, MAX_INLINE, clock, content_id};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const MAX_MESSAGE: usize = 16 << 10;

struct Session {
    plugin: Plugin,
    socket: OwnedFd,
    max_frame: usize,
    relay: Relay,
    reader: Mutex<Reader>,
    writer: Mutex<Writer>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    /// Each with whether it has been cancelled.
    open: HashMap<u64, Arc<AtomicBool>>,
    is_draining: bool,
}

pub fn exit(outcome: Result) -> ! {
    process::exit(outcome.inspect_err(|error| eprintln!("{error}")).is_err().into())
}

pub fn serve(plugin: Plugin) -> Result {
    let (relay, reader, writer, calls) = (Relay::new(), Mutex::default(), Mutex::default(), Mutex::default());
    // A program that a tool starts must not inherit the socket.
    let socket = stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let mut session = Session { plugin, socket, max_frame: MAX_FRAME, relay, reader, writer, calls };
    let greeting = session
        .receive()
        .map_err(|error| format!("this is a plugin, which a Counterfoil config names with `plugin =` ({error})"));
    let Frame::Hello { manifest, nonce, .. } = greeting?.frame else {
        return Err("the first frame is not Hello".into());
    };
    let contract = manifest.contract;
    (session.max_frame, session.reader.get_mut().max_frame) = (contract.max_frame, contract.max_frame);
    let tools: Vec<_> = session.plugin.tools.values().map(|(definition, _)| definition).collect();
    let (_, description) = Payload::new(&serde_json::to_vec(&serde_json::json!({"tools": tools}))?.into())?;
    session.push(&Frame::Ready { nonce, process: process::id().into() }, description)?;

    // Twice as often as promised, as the grace may be no longer than the interval.
    let pause = Duration::from_millis(contract.heartbeat_interval_ms).min(Duration::from_mins(1)) / 2;
    let session = Arc::new(session);
    for sequence in 1.. {
        session.push(&Frame::Heartbeat { sequence, time: clock::now() }, Payload::NONE)?;
        session.flush()?;
        let next = Instant::now() + pause;
        while session.relay.watch(next) {
            let session = session.clone();
            thread::Builder::new().spawn(move || session.attend().unwrap_or_else(|error| exit(Err(error))))?;
        }
    }
    Ok(())
}

impl Session {
    /// Reads and answers, until another thread has taken over.
    fn attend(&self) -> Result {
        self.flush()?;
        loop {
            match self.receive()? {
                Packet { frame: Frame::Invoke(invoke), payload } => {
                    let (call, mut outcome) = (self.open(&invoke), Ok(()));
                    let is_still_reader = self.relay.step_away(|| outcome = self.answer(&invoke, payload, call));
                    outcome?;
                    if !is_still_reader {
                        return self.flush();
                    }
                }
                Packet { frame: Frame::Cancel { request, .. }, .. } => {
                    self.calls.lock().open.get(&request).inspect(|cancelled| cancelled.store(true, Ordering::Relaxed));
                }
                Packet { frame: Frame::Shutdown { .. }, .. } => {
                    self.push(&Frame::Ack { request: None, lifecycle: Lifecycle::Draining }, Payload::NONE)?;
                    self.settle(|calls| calls.is_draining = true)?;
                }
                Packet { frame, .. } => return Err(format!("the gateway sent {} out of turn", frame.name()).into()),
            }
        }
    }

    fn receive(&self) -> Result<Packet> {
        let mut reader = self.reader.lock();
        loop {
            if let Some(packet) = reader.take()? {
                return Ok(packet);
            }
            self.flush()?;
            // A blocked read would also be woken each time that the gateway reads.
            let _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], None);
            if !reader.fill(&self.socket)? {
                exit(reader.finish().map_err(Into::into));
            }
        }
    }

    fn open(&self, Invoke { request, invocation, deadline, .. }: &Invoke) -> Call {
        let cancelled = self.calls.lock().open.entry(*request).or_default().clone();
        Call { invocation: *invocation, receipt: Vec::new(), deadline: *deadline, cancelled }
    }

    fn answer(&self, invoke: &Invoke, payload: Payload, mut call: Call) -> Result {
        // Both are held until the answer has gone, as freeing large ones takes milliseconds.
        let arguments = payload.into_bytes().ok();
        let output = self.run(invoke, arguments.as_deref(), &mut call).map(Bytes::from);
        let (request, outcome) = (invoke.request, output.clone().and_then(|output| Ok(Payload::new(&output)?)));
        let complete = |output, receipt, failure| Frame::Complete(Complete { request, output, receipt, failure });
        let queued = match outcome {
            Ok((id, output)) => self.push(&complete(Some(id), call.receipt, None), output),
            Err(mut failure) => {
                failure.message.truncate(failure.message.floor_char_boundary(MAX_MESSAGE.min(self.max_frame / 2)));
                self.push(&complete(None, call.receipt, Some(failure)), Payload::NONE)
            }
        };
        if let Err(error) = queued {
            eprintln!("{}: {error}", invoke.capability);
            let failure = Failure::of_protocol("unsendable", "its answer fits no frame");
            self.push(&complete(None, Vec::new(), Some(failure)), Payload::NONE)?;
        }
        if invoke.lease.is_some() || output.as_ref().is_ok_and(|output| output.len() > MAX_INLINE) {
            self.flush()?;
        }
        self.settle(|calls| drop(calls.open.remove(&request)))
    }

    fn run(&self, invoke: &Invoke, arguments: Option<&[u8]>, call: &mut Call) -> std::result::Result<Vec<u8>, Failure> {
        let refusal = |code, message| Failure::of_protocol(code, message).retryable();
        let arguments = arguments.filter(|arguments| content_id(arguments) == invoke.payload);
        let arguments =
            arguments.ok_or_else(|| refusal("wrong_content_id", "the payload is not the one that is named"))?;
        let (_, tool) =
            self.plugin.tools.get(&invoke.capability).ok_or_else(|| refusal("unknown_capability", "no such tool"))?;
        if clock::now() >= invoke.deadline {
            return Err(refusal("deadline_exceeded", "its deadline had passed"));
        }
        let panicked = |_| Err(Failure::new("panicked", "the tool panicked"));
        catch_unwind(AssertUnwindSafe(|| tool(arguments, call))).unwrap_or_else(panicked)
    }

    /// Makes a change, and exits if that leaves nothing to drain.
    fn settle(&self, change: impl FnOnce(&mut Calls)) -> Result {
        let mut calls = self.calls.lock();
        change(&mut calls);
        if calls.is_draining && calls.open.is_empty() {
            // It is held to the end, so that no heartbeat follows.
            let mut writer = self.writer.lock();
            let last = Frame::Ack { request: None, lifecycle: Lifecycle::Terminated };
            writer.push(&last.encode(self.max_frame)?, Payload::NONE);
            exit(writer.flush(&self.socket).map_err(Into::into));
        }
        Ok(())
    }

    fn push(&self, frame: &Frame, payload: Payload) -> Result {
        let frame = frame.encode(self.max_frame)?;
        self.writer.lock().push(&frame, payload);
        Ok(())
    }

    fn flush(&self) -> Result {
        Ok(self.writer.lock().flush(&self.socket)?)
    }
}
