//! What a plugin sends. Anything that its contract or the protocol does not allow ends it.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::time::Duration;

use counterfoil_core::json::Json;
use counterfoil_plugin::channel::{Packet, Payload, Reader, while_hashing};
use counterfoil_plugin::{Complete, Frame, Lifecycle, WireError};

use tokio::time::{Instant, sleep};

use super::{Answer, Fault, Session};

const LONGEST_WAIT: Duration = Duration::from_hours(24);
/// Enough to empty the socket, in which a heartbeat may be behind other frames.
const MAX_LATE_READS: u32 = 8;
/// After this many packets at once, other tasks get a turn.
const LONG_BURST: u32 = 256;

/// What the plugin has said of itself.
struct Reported {
    lifecycle: Lifecycle,
    heartbeat: Option<u64>,
}

impl Session {
    /// Returns why it must end.
    pub(super) async fn listen(&self) -> Fault {
        let Err(fault) = self.hear_all().await;
        fault
    }

    async fn hear_all(&self) -> Result<Infallible, Fault> {
        let contract = self.manifest.contract;
        let [startup, grace] =
            [contract.startup_ms, contract.heartbeat_grace_ms].map(|ms| Duration::from_millis(ms).min(LONGEST_WAIT));
        let (mut reader, mut reported) =
            (Reader::default(), Reported { lifecycle: Lifecycle::Handshaking, heartbeat: None });
        let mut patience = std::pin::pin!(sleep(startup));
        let mut late_reads = 0;
        reader.max_frame = contract.max_frame;
        loop {
            // Reading comes first, so that our own delay is not taken for its silence.
            let was_due = tokio::select! {
                biased;
                has_more = self.read(&mut reader) => match has_more {
                    true => patience.deadline() <= Instant::now(),
                    false => return reader.finish().map_or_else(|error| Err(error.into()), |()| Err(Fault::Exited)),
                },
                () = &mut patience => true,
            };
            let (mut is_alive, mut packets) = (false, 0);
            while let Some(packet) = reader.take()? {
                (is_alive, packets) =
                    (is_alive || matches!(packet.frame, Frame::Ready { .. } | Frame::Heartbeat { .. }), packets + 1);
                self.hear(packet, &mut reported)?;
            }
            if is_alive {
                patience.as_mut().reset(Instant::now() + grace);
                late_reads = 0;
            }
            late_reads += u32::from(was_due && !is_alive);
            if late_reads > MAX_LATE_READS {
                return Err(if self.tools.get().is_some() { Fault::Silence(grace) } else { Fault::LateStart(startup) });
            }
            if packets > LONG_BURST {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn read(&self, reader: &mut Reader) -> bool {
        while self.socket.readable().await.is_ok() {
            match self.socket.try_io(|| reader.fill(&self.socket)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                has_more => return has_more.unwrap_or(false),
            }
        }
        false
    }

    fn hear(&self, Packet { frame, payload }: Packet, reported: &mut Reported) -> Result<(), Fault> {
        let takes_payload = matches!(frame, Frame::Ready { .. } | Frame::Complete(Complete { output: Some(_), .. }));
        if !takes_payload && !matches!(&payload, Payload::Inline(bytes) if bytes.is_empty()) {
            return Err(WireError::Payload("it came with a frame that has none").into());
        }
        let is_greeted = self.tools.get().is_some();
        match frame {
            Frame::Ready { nonce, .. } if !is_greeted && nonce != self.nonce => Err(Fault::WrongNonce),
            Frame::Ready { .. } if !is_greeted => {
                let tools =
                    self.json_in(payload, None)?.ok().and_then(|it| Some(it.get("tools")?.as_array()?.collect()));
                let _ = self.tools.set(tools.ok_or(Fault::Description)?);
                self.follow(reported, Lifecycle::Ready)
            }
            Frame::Complete(complete) if is_greeted => self.complete(complete, payload),
            Frame::Heartbeat { sequence, .. } if is_greeted => {
                (reported.heartbeat.replace(sequence) < Some(sequence)).then_some(()).ok_or(Fault::StaleHeartbeat)
            }
            Frame::Ack { request: Some(id), .. } if id > self.traffic.lock().last_request => Err(Fault::Mismatched(id)),
            Frame::Ack { lifecycle, .. } if is_greeted || lifecycle != Lifecycle::Ready => {
                self.follow(reported, lifecycle)
            }
            other => Err(Fault::Unexpected(other.name(), reported.lifecycle)),
        }
    }

    fn follow(&self, reported: &mut Reported, next: Lifecycle) -> Result<(), Fault> {
        match std::mem::replace(&mut reported.lifecycle, next) {
            before if before != next && !before.may_become(next) => Err(Fault::IllegalMove(before, next)),
            _ if next == Lifecycle::Terminated => Err(Fault::Exited),
            _ => {
                self.advance(next, Fault::Draining);
                Ok(())
            }
        }
    }

    fn complete(
        &self,
        Complete { request, output, receipt, failure }: Complete,
        payload: Payload,
    ) -> Result<(), Fault> {
        let output = match failure {
            Some(failure) => Ok(Err(failure)),
            None => self.json_in(payload, output)?.map(Ok),
        };
        let mut traffic = self.traffic.lock();
        match traffic.open.remove(&request) {
            Some((answer, _)) => drop(answer.send(output.map(|output| Answer { output, receipt }))),
            None if (1..=traffic.last_request).contains(&request) => return Err(Fault::Doubled(request)),
            None => return Err(Fault::Mismatched(request)),
        }
        Ok(())
    }

    /// The inner error is a tool's mistake, which costs only its own call.
    fn json_in(&self, payload: Payload, id: Option<[u8; 32]>) -> Result<Result<Json, Fault>, Fault> {
        let (bytes, limit) = (payload.into_bytes()?, self.limits.message_bytes);
        if bytes.len() > limit {
            return Ok(Err(Fault::OversizedOutput(limit)));
        }
        let (found, json) = while_hashing(&bytes, || Json::parse(bytes.clone()));
        if id.is_some_and(|id| id != found) {
            return Err(Fault::WrongContentId);
        }
        Ok(json.ok().filter(Json::is_object).ok_or(Fault::InvalidOutput))
    }
}
