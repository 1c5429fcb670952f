//! What a plugin sends. Anything that its contract or the protocol does not allow ends it.

use std::convert::Infallible;
use std::time::Duration;

use counterfoil_core::json::Json;
use counterfoil_plugin::channel::{Packet, Payload, Reader, while_hashing};
use counterfoil_plugin::{Complete, Frame, Lifecycle, WireError};
use tokio::io::Interest;
use tokio::time::{Instant, sleep};

use super::{Answer, Fault, Session};

const LONGEST_WAIT: Duration = Duration::from_hours(24);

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
        reader.max_frame = contract.max_frame;
        loop {
            while let Some(packet) = reader.take()? {
                if matches!(packet.frame, Frame::Ready { .. } | Frame::Heartbeat { .. }) {
                    patience.as_mut().reset(Instant::now() + grace);
                }
                self.hear(packet, &mut reported)?;
            }
            // Reading comes first, so that our own delay is not taken for its silence.
            tokio::select! {
                biased;
                read = self.socket.async_io(Interest::READABLE, |socket| reader.fill(socket)) => if !read.unwrap_or(false) {
                    reader.finish()?;
                    return Err(Fault::Exited);
                },
                () = &mut patience => return Err(match reported.lifecycle {
                    Lifecycle::Handshaking => Fault::LateStart(startup),
                    _ => Fault::Silence(grace),
                }),
            }
        }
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
