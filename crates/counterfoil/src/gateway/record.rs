//! Keeps a call on record: its intent before it is sent, and its receipt before it is answered.

use std::sync::atomic::Ordering;
use std::time::Instant;

use counterfoil_core::digest::Digest;
use counterfoil_core::json::Json;
use counterfoil_core::receipt::{Intent, Outcome, Payload, Receipt, Salt, names_a_place};
use counterfoil_core::rules::Decision;
use counterfoil_core::text::clip;
use counterfoil_store::{Durability, Queued};
use jiff::Timestamp;
use uuid::Uuid;

use super::admission::{Admitted, Aim};
use super::pipeline::Stop;
use super::{Access, Gateway, Method, Reply};
use crate::mcp::RpcError;
use crate::state::new_id;

/// These keep an entry far below the 65,535 bytes that a tile allows.
const MAX_NAME: usize = 256;
const MAX_REASON: usize = 1024;

/// However a call ends, dropping this included, it gets one receipt.
pub struct Record<'a> {
    gateway: &'a Gateway,
    receipt: Receipt,
    payload: Payload,
    started: Instant,
    bytes: usize,
    is_queued: bool,
    is_store_failing: bool,
}

/// An admitted call whose intent has been stored.
pub struct Recorded(Admitted);

impl Recorded {
    pub fn into_admitted(self) -> Admitted {
        self.0
    }
}

impl<'a> Record<'a> {
    pub fn open(Access { gateway, caller, .. }: &'a Access, method: Method, aim: &Aim) -> Self {
        let bytes = aim.arguments.text().len();
        gateway.open_calls.fetch_add(1, Ordering::Relaxed);
        gateway.open_bytes.fetch_add(bytes, Ordering::Relaxed);
        let (started, time, salt) = (Instant::now(), Timestamp::now(), Salt(rand::random()));
        let kept = readable(gateway, &aim.arguments, names_a_place);
        let intent = Intent {
            id: new_id(time),
            time,
            agent: clip(&caller.agent, MAX_NAME).into(),
            token: caller.token.as_ref().map(|token| token.id),
            method: (method != Method::CallTool).then(|| method.name().into()),
            tool: (method != Method::ReadResource).then(|| clip(&aim.name, MAX_NAME).into()),
            server: None,
            sandbox: None,
            arguments: salt.digest_arguments(&aim.arguments),
            kept: (kept != aim.arguments).then(|| salt.digest_arguments(&kept)),
            rules: gateway.setup().rules.digest(),
            decision: Decision::Deny,
            reason: "given up before it was judged".into(),
        };
        let receipt = Receipt { intent, outcome: Outcome::NotRun, result: None, duration_us: None };
        let payload = Payload { salt, arguments: kept };
        Self { gateway, receipt, payload, started, bytes, is_queued: false, is_store_failing: false }
    }

    pub fn id(&self) -> Uuid {
        self.receipt.intent.id
    }

    pub fn note_decision(&mut self, decision: Decision, reason: &str) {
        (self.receipt.intent.decision, self.receipt.intent.reason) = (decision, clip(reason, MAX_REASON).into());
    }

    pub fn note_rules(&mut self, rules: Digest) {
        self.receipt.intent.rules = rules;
    }

    pub async fn intend(&mut self, admitted: Admitted) -> Result<Recorded, Stop> {
        self.note_decision(Decision::Allow, &admitted.reason);
        let intent = &mut self.receipt.intent;
        intent.rules = admitted.route.catalog.setup.rules.digest();
        if let Some(schema) =
            admitted.route.input_schema().and_then(|schema| schema.get("properties")).filter(|_| intent.kept.is_some())
        {
            // Now that the tool is known, so are the arguments that it will read.
            self.payload.arguments = readable(self.gateway, &admitted.aim.arguments, |key| schema.get(key).is_some());
            intent.kept = Some(self.payload.salt.digest_arguments(&self.payload.arguments));
        }
        intent.server = admitted.route.member.as_ref().map(|member| clip(member.instance.name(), MAX_NAME).into());
        intent.sandbox = admitted.route.member.as_ref().and_then(|member| member.instance.server().confinement());
        // If a power cut takes the intent of a call that changes nothing, nothing is unaccounted for.
        let durability = if admitted.is_read_only { Durability::Written } else { Durability::Flushed };
        let stored = self.gateway.store.begin_call(intent, self.payload.clone(), durability);
        if let Err(error) = stored.wait(self.is_alone()).await {
            self.is_store_failing = true;
            return Err(Stop::Unrecorded(error));
        }
        self.receipt.outcome = Outcome::Cancelled;
        Ok(Recorded(admitted))
    }

    /// Lets the reply go once its receipt is on disk.
    pub async fn close(mut self, reply: Reply) -> Reply {
        let error;
        let delivered: &Json = match &reply.answer {
            Ok(result) => result,
            Err(RpcError(object)) => {
                error = object.to_json();
                &error
            }
        };
        (self.receipt.outcome, self.receipt.result) = (reply.outcome, Some(self.payload.salt.digest_result(delivered)));
        if self.is_store_failing {
            // Nothing ran, so the caller need not wait for the store to fail again.
            return reply;
        }
        match self.queue().wait(self.is_alone()).await {
            Ok(()) => Reply { receipt: Some(self.id()), ..reply },
            Err(error) => {
                tracing::error!("a receipt could not be stored: {error}");
                let fate = if reply.outcome == Outcome::NotRun { "was not made" } else { "may have run" };
                let message = format_args!("the call {fate}, and gets no answer without its receipt: {error}");
                Reply { answer: Err(RpcError::internal(message)), ..reply }
            }
        }
    }

    fn queue(&mut self) -> Queued<'a> {
        self.is_queued = true;
        self.receipt.duration_us = self.started.elapsed().as_micros().try_into().ok();
        self.gateway.store.finish_call(&self.receipt, self.payload.clone())
    }

    fn is_alone(&self) -> bool {
        self.gateway.open_calls.load(Ordering::Relaxed) == 1
    }
}

/// Masked before they are cut, so that no part of a secret is left.
fn readable(gateway: &Gateway, arguments: &Json, matters: impl Fn(&str) -> bool) -> Json {
    gateway.host.masks.json(arguments.clone()).abridged(gateway.limits().kept_argument_bytes, matters)
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if !self.is_queued {
            drop(self.queue());
        }
        self.gateway.open_calls.fetch_sub(1, Ordering::Relaxed);
        self.gateway.open_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
