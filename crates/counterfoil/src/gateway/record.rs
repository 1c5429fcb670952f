//! Keeps a call on record: its intent before it is sent, and its receipt before it is answered.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use counterfoil_core::digest::Digest;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::receipt::{
    Delegator, Grounds, Intent, NamedModel, Outcome, Payload, Receipt, Salt, names_a_place,
};
use counterfoil_core::rules::Decision;
use counterfoil_core::terms::Terms;
use counterfoil_core::text::clip;
use counterfoil_core::token::Token;
use counterfoil_store::{Durability, Pending, Queued};
use jiff::Timestamp;
use uuid::Uuid;

use super::admission::{Admitted, Aim};
use super::stop::Stop;
use super::{Access, Call, Caller, Gateway, Method, Reply};
use crate::mcp::RpcError;
use crate::state::new_id;

/// These keep an entry far below the 65,535 bytes that a tile allows.
const MAX_NAME: usize = 256;
const MAX_REASON: usize = 1024;

/// However a call ends, dropping this included, it gets one receipt.
pub struct Record<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    receipt: Receipt,
    payload: Payload,
    started: Instant,
    bytes: usize,
    /// What its intent spent, to be given back if nothing is sent.
    spent: Option<Arc<Terms>>,
    /// Its receipt's id and write, if that is shared with other refusals.
    shared: Option<(Uuid, Queued<'a>)>,
    is_counted: bool,
    is_queued: bool,
    is_store_failing: bool,
}

/// An admitted call whose intent has been stored.
pub struct Recorded(Admitted, Uuid);

impl Recorded {
    /// With the id of its receipt.
    pub fn into_parts(self) -> (Admitted, Uuid) {
        (self.0, self.1)
    }
}

impl<'a> Record<'a> {
    pub fn open(Access { gateway, caller, .. }: &'a Access, call: &Call, aim: &Aim) -> Self {
        let (method, bytes) = (call.method, aim.arguments.text().len());
        gateway.open_calls.fetch_add(1, Ordering::Relaxed);
        gateway.open_bytes.fetch_add(bytes, Ordering::Relaxed);
        let (started, time, salt) = (Instant::now(), Timestamp::now(), Salt(rand::random()));
        let kept = readable(gateway, &aim.arguments, names_a_place);
        let intent = Intent {
            id: new_id(time),
            time,
            agent: clip(caller.agent(), MAX_NAME).into(),
            token: caller.token_id(),
            method: (method != Method::CallTool).then(|| method.name().into()),
            tool: (method != Method::ReadResource).then(|| clip(&aim.name, MAX_NAME).into()),
            server: None,
            sandbox: None,
            arguments: salt.digest_arguments(&aim.arguments),
            kept: (kept != aim.arguments).then(|| salt.digest_arguments(&kept)),
            rules: gateway.setup().rules.digest(),
            decision: Decision::Deny,
            reason: "given up before it was judged".into(),
            grounds: grounds(caller, call),
        };
        let receipt = Receipt { intent, outcome: Outcome::NotRun, result: None, duration_us: None };
        let payload = Payload { salt, arguments: kept, evidence: None };
        let mut record = Self {
            gateway,
            caller,
            receipt,
            payload,
            started,
            bytes,
            spent: None,
            shared: None,
            is_counted: false,
            is_queued: false,
            is_store_failing: false,
        };
        record.keep_evidence(call.evidence.readable(&salt));
        record
    }

    pub fn grounds(&mut self) -> &mut Grounds {
        &mut self.receipt.intent.grounds
    }

    /// Once the decision is known. In a flood of refusals, it is the id of the receipt that they share.
    pub fn final_id(&mut self) -> Uuid {
        let (Gateway { store, refusals, .. }, intent) = (self.gateway, &self.receipt.intent);
        if intent.decision != Decision::Allow && !std::mem::replace(&mut self.is_counted, true) {
            let most = self.gateway.limits().refusals_per_hour;
            self.shared = refusals.count(store, self.caller.first_agent(), most, intent, &self.payload);
        }
        self.shared.as_ref().map_or(intent.id, |(id, _)| *id)
    }

    pub fn note_waiting(&mut self, pending: &Pending) {
        self.note_decision(Decision::Ask, &pending.proposal.question.reason);
        self.note_rules(pending.proposal.question.rules);
        self.grounds().proposal = Some(pending.proposal.id);
    }

    /// Keeps the signatures, so that anyone who is shown them can check them. Returns who gave them.
    pub fn note_approval(&mut self, approved: &Pending) -> &[String] {
        let signatures: Vec<_> = approved.votes.iter().map(|vote| &vote.signature).collect();
        let evidence = self.payload.evidence.as_ref().and_then(Json::as_object).unwrap_or_default();
        self.keep_evidence(
            evidence.with("proposal", approved.signed.as_str()).with("approvals", Json::of(&signatures)),
        );
        let (grounds, approvers) = (self.grounds(), approved.votes.iter().map(|vote| vote.approver.clone()));
        (grounds.proposal, grounds.approved_by) =
            (Some(approved.proposal.id), BTreeSet::from_iter(approvers).into_iter().collect());
        &grounds.approved_by
    }

    fn keep_evidence(&mut self, evidence: Object) {
        self.payload.evidence = (!evidence.is_empty()).then(|| self.gateway.host.masks.json(evidence.into()));
        self.receipt.intent.grounds.evidence = self.payload.evidence_digest();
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
        // If a power cut takes the intent of a call that changes and spends nothing, nothing is unaccounted for.
        let is_harmless = admitted.is_read_only && !admitted.terms.spends() && self.caller.proven_call.is_none();
        let durability = if is_harmless { Durability::Written } else { Durability::Flushed };
        self.spent = admitted.terms.spends().then(|| admitted.terms.clone());
        let stored = self.gateway.store.begin_call(intent, self.payload.clone(), admitted.terms.clone(), durability);
        if let Err(stop) = stored.wait(self.is_alone()).await.map_err(Stop::from) {
            self.is_store_failing = matches!(stop, Stop::Unrecorded(_));
            return Err(stop);
        }
        self.receipt.outcome = Outcome::Cancelled;
        Ok(Recorded(admitted, self.receipt.intent.id))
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
        let id = self.final_id();
        match self.queue().wait(self.is_alone()).await {
            Ok(()) => Reply { receipt: Some(id), ..reply },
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
        if let Some((_, counted)) = self.shared.take() {
            return counted;
        }
        let refund = self.spent.take().filter(|_| self.receipt.outcome == Outcome::NotRun);
        self.gateway.store.finish_call(&self.receipt, self.payload.clone(), refund)
    }

    fn is_alone(&self) -> bool {
        self.gateway.open_calls.load(Ordering::Relaxed) == 1
    }
}

fn grounds(caller: &Caller, call: &Call) -> Grounds {
    let (token, asserted) = (caller.token.as_deref(), call.evidence.model.as_ref().map(|model| model.id.as_str()));
    let fixed = token.and_then(Token::fixed_model).filter(|fixed| asserted.is_none_or(|asserted| asserted == *fixed));
    let delegators = token.into_iter().flat_map(Token::ancestors);
    Grounds {
        via: delegators.map(|named| Delegator { agent: named.link.agent.clone(), token: named.id }).collect(),
        holder: token.and_then(Token::holder).filter(|_| caller.flaw.is_none()).map(|key| key.thumbprint()),
        model: fixed
            .map(|id| NamedModel::FixedByToken(id.into()))
            .or(asserted.map(|id| NamedModel::Asserted(id.into()))),
        ..Grounds::default()
    }
}

/// Masked before they are cut, so that no part of a secret is left.
fn readable(gateway: &Gateway, arguments: &Json, matters: impl Fn(&str) -> bool) -> Json {
    gateway.host.masks.json(arguments.clone()).abridged(gateway.limits().kept_argument_bytes, matters)
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if !self.is_queued {
            self.final_id();
            drop(self.queue());
        }
        self.gateway.open_calls.fetch_sub(1, Ordering::Relaxed);
        self.gateway.open_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
