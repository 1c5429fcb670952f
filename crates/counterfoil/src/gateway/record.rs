//! Keeps a call on record: its intent before it is sent, and its receipt before it is answered.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use counterfoil_core::content::ContentId;
use counterfoil_core::digest::Digest;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::max_tokens::TokenCount;
use counterfoil_core::plan::Stored;
use counterfoil_core::receipt::{
    Delegator, Grounds, Intent, NamedModel, Outcome, Payload, Receipt, Salt, names_a_place,
};
use counterfoil_core::rules::Decision;
use counterfoil_core::terms::{Terms, Unmet};
use counterfoil_core::text::clip;
use counterfoil_core::token::Token;
use counterfoil_store::{Belongings, Durability, Error, Original, Pending, Queued, Settlement};
use jiff::Timestamp;
use uuid::Uuid;

use super::admission::Aim;
use super::catalog::Leg;
use super::judgement::Judged;
use super::planning::Planned;
use super::stop::Stop;
use super::{Access, Call, Caller, Gateway, Method, Reply};
use crate::context::BuiltIn;
use crate::mcp::RpcError;
use crate::state::new_id;
use crate::target::Trail;

/// These keep an entry far below the 65,535 bytes that a tile allows.
const MAX_NAME: usize = 256;
const MAX_REASON: usize = 1024;

const MAX_QUEUE_POLL: Duration = Duration::from_millis(50);

/// However a call ends, dropping this included, it gets one receipt.
pub struct Record<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    receipt: Receipt,
    payload: Payload,
    trail: Arc<Trail>,
    started: Instant,
    bytes: usize,
    /// What its intent spends, and until that is written, its plan.
    with: Belongings,
    /// Its receipt's id and write, if that is shared with other refusals.
    shared: Option<(Uuid, Queued<'a>)>,
    is_counted: bool,
    is_queued: bool,
    is_store_failing: bool,
}

/// A planned call whose intent has been stored.
pub struct Recorded(Planned);

impl Recorded {
    pub fn planned(&self) -> &Planned {
        &self.0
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
            grounds: grounds(gateway, caller, call, aim),
        };
        let receipt = Receipt::unanswered(intent, Outcome::NotRun);
        let payload = Payload { salt, arguments: kept, evidence: None };
        let mut record = Self {
            trail: Trail::new(receipt.intent.id, caller.token_id(), salt).into(),
            gateway,
            caller,
            receipt,
            payload,
            started,
            bytes,
            with: Belongings::default(),
            shared: None,
            is_counted: false,
            is_queued: false,
            is_store_failing: false,
        };
        record.keep_evidence(call.evidence.readable(&salt));
        record
    }

    pub fn trail(&self) -> &Arc<Trail> {
        &self.trail
    }

    pub fn grounds(&mut self) -> &mut Grounds {
        &mut self.receipt.intent.grounds
    }

    /// Once the decision is known. In a flood of refusals, it is the id of the receipt that they share.
    pub fn final_id(&mut self) -> Uuid {
        let (Gateway { store, refusals, .. }, intent) = (self.gateway, &self.receipt.intent);
        // A repeat spends nothing either, so no budget bounds their number.
        let is_free = intent.decision != Decision::Allow || intent.grounds.repeats.is_some();
        if is_free && !std::mem::replace(&mut self.is_counted, true) {
            let most = self.gateway.limits().refusals_per_hour;
            // Apart, so that no refusal shares a receipt that says `allow`.
            let tally =
                [self.caller.first_agent(), if intent.grounds.repeats.is_some() { "\0repeats" } else { "" }].concat();
            self.shared = refusals.count(store, &tally, most, intent, &self.payload);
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
        self.keep_evidence(
            self.evidence().with("proposal", approved.signed.as_str()).with("approvals", Json::of(&signatures)),
        );
        let (grounds, approvers) = (self.grounds(), approved.votes.iter().map(|vote| vote.approver.clone()));
        (grounds.proposal, grounds.approved_by) =
            (Some(approved.proposal.id), BTreeSet::from_iter(approvers).into_iter().collect());
        &grounds.approved_by
    }

    /// A plain digest could give away a short file, so it goes where it can be erased.
    pub fn note_read(&mut self, file: ContentId) {
        self.keep_evidence(self.evidence().with("read", Json::of(&file)));
    }

    pub fn note_repeat(&mut self, first: Uuid) {
        self.note_decision(Decision::Allow, &Unmet::Claimed.to_string());
        let intent = &mut self.receipt.intent;
        (intent.grounds.repeats, intent.grounds.price, intent.grounds.nonce, intent.sandbox) =
            (Some(first), None, None, None);
    }

    pub fn note_fitted(&mut self, tokens: Option<TokenCount>, original: Option<Original>) {
        (self.receipt.tokens, self.with.original) = (tokens, original.map(Arc::new));
    }

    fn evidence(&self) -> Object {
        self.payload.evidence.as_ref().and_then(Json::as_object).unwrap_or_default()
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

    pub fn note_admitted(&mut self, judged: &Judged) {
        self.note_decision(Decision::Allow, judged.leave.as_ref().unwrap_or(&judged.reason));
        self.note_rules(judged.route.catalog.setup.rules.digest());
        if let [only] = &judged.route.legs[..] {
            self.aim_at(judged, only);
        }
    }

    /// Nothing ran, so the caller need not wait for the store to fail again.
    pub fn note_store_failing(&mut self) {
        self.is_store_failing = true;
    }

    pub async fn intend(&mut self, aim: &Aim, planned: Planned) -> Result<Recorded, Stop> {
        let (judged, intent) = (&planned.judged, &mut self.receipt.intent);
        if let Some(schema) =
            judged.route.input_schema().filter(|_| intent.kept.is_some()).and_then(|it| it.get("properties"))
        {
            // Now that the tool is known, so are the arguments that it will read.
            self.payload.arguments = readable(self.gateway, &aim.arguments, |key| schema.get(key).is_some());
            intent.kept = Some(self.payload.salt.digest_arguments(&self.payload.arguments));
        }
        if let Some(Stored { id, plan, .. }) = planned.plan.as_deref() {
            (intent.grounds.plan, intent.grounds.task) = (Some(*id), plan.tasks.last().map(|task| task.id.clone()));
        }
        let mut legs = planned.order.iter().filter_map(|name| judged.route.leg(name));
        // If a power cut takes the intent of a call that changes and spends nothing, nothing is unaccounted for.
        let is_read_only =
            legs.next().inspect(|first| self.aim_at(judged, first)).is_some_and(|first| first.is_read_only);
        let is_harmless =
            is_read_only && aim.task.is_none() && !judged.terms.spends() && self.caller.proven_call.is_none();
        // What a handoff does follows its intent in one write-ahead log, so no power cut can keep it and lose that.
        let stays_in_store = matches!(judged.route.built_in(), Some(BuiltIn::Handoff(_)));
        let durability = if is_harmless || stays_in_store { Durability::Written } else { Durability::Flushed };
        self.with = Belongings {
            terms: Some(judged.terms.clone().into()),
            blobs: planned.plan.as_ref().map(|stored| stored.blobs.clone()).unwrap_or_default(),
            ..Belongings::default()
        };
        loop {
            let stored = self.gateway.store.begin_call(
                &self.receipt.intent,
                self.payload.clone(),
                self.with.clone(),
                durability,
            );
            let may_wait = || {
                self.started.elapsed() < self.gateway.limits().call_timeout
                    && judged.run.run.expires.is_none_or(|at| Timestamp::now() < at)
            };
            match stored.wait(self.gateway.is_alone()).await {
                Ok(()) => break,
                // The place that frees may be another process's, so there is nothing to be woken by.
                Err(Error::Unmet(Unmet::Crowded)) if may_wait() => {
                    tokio::time::sleep((self.started.elapsed() / 8).min(MAX_QUEUE_POLL)).await
                }
                Err(Error::Unmet(unmet)) => {
                    (self.with, self.grounds().plan) = (Belongings::default(), None);
                    return Err(judged
                        .terms
                        .claim
                        .filter(|_| unmet == Unmet::Claimed)
                        .map_or(unmet.into(), Stop::Repeat));
                }
                Err(error) => return Err(error.into()),
            }
        }
        (self.receipt.outcome, self.with.blobs) = (Outcome::Cancelled, Arc::default());
        Ok(Recorded(planned))
    }

    /// Puts a fallback on record before it is tried.
    pub async fn redirect(&mut self, so_far: Outcome, judged: &Judged, next: &Leg) -> Result<(), Stop> {
        let tried = self.grounds().target.take().map(|target| (target, so_far));
        self.grounds().tried.extend(tried);
        self.aim_at(judged, next);
        let durability = if next.is_read_only { Durability::Written } else { Durability::Flushed };
        let stored = self.gateway.store.begin_call(
            &self.receipt.intent,
            self.payload.clone(),
            Belongings::default(),
            durability,
        );
        Ok(stored.wait(self.gateway.is_alone()).await?)
    }

    fn aim_at(&mut self, judged: &Judged, leg: &Leg) {
        let (intent, instance) = (&mut self.receipt.intent, leg.member.as_ref().map(|member| &member.instance));
        intent.server = instance.map(|instance| clip(instance.name(), MAX_NAME).into());
        intent.sandbox = instance.and_then(|instance| instance.server().confinement());
        intent.grounds.target = (judged.route.legs.len() > 1).then(|| leg.name.clone());
        let mut offers = judged.route.legs.iter().zip(&judged.offers);
        intent.grounds.price =
            offers.find(|(other, _)| other.name == leg.name).and_then(|(_, offer)| *offer.as_ref().ok()?);
    }

    /// All that it spent, if nothing was sent; else what it set aside for a dearer target that it did not need.
    fn given_back(&mut self) -> Option<Arc<Terms>> {
        let (terms, grounds) = (self.with.terms.take()?, &self.receipt.intent.grounds);
        if !terms.spends() && terms.places.is_empty() {
            return None;
        }
        match (was_nothing_tried(grounds), self.receipt.outcome) {
            (true, Outcome::NotRun) => Some(terms),
            (true, _) => {
                Some(Arc::unwrap_or_clone(terms).lower_price(grounds.price.map_or(0, |price| price.amount)).into())
            }
            (false, _) => Some(Arc::default()),
        }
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
        self.receipt.outcome = if self.grounds().repeats.is_some() { Outcome::NotRun } else { reply.outcome };
        self.receipt.result = Some(self.payload.salt.digest_result(delivered));
        self.receipt.bytes = Some(delivered.text().len() as u64);
        if self.is_store_failing {
            return reply;
        }
        let has_claim = self.with.terms.as_ref().is_some_and(|terms| terms.claim.is_some());
        let answer =
            Some(delivered.clone()).filter(|answer| has_claim && self.gateway.answers.take(answer.text().len()));
        self.settle_claim(answer.map(if reply.answer.is_ok() { Ok } else { Err }));
        let id = self.final_id();
        match self.queue().wait(self.gateway.is_alone()).await {
            Ok(()) => Reply { receipt: reply.receipt.or(Some(id)), ..reply },
            Err(error) => {
                tracing::error!("a receipt could not be stored: {error}");
                let fate = if reply.outcome == Outcome::NotRun { "was not made" } else { "may have run" };
                let message = format_args!("the call {fate}, and gets no answer without its receipt: {error}");
                Reply { answer: Err(RpcError::internal(message)), receipt: None, ..reply }
            }
        }
    }

    fn settle_claim(&mut self, answer: Option<Result<Json, Json>>) {
        self.with.settlement = self.with.terms.as_ref().and_then(|terms| terms.claim).map(|_| {
            match self.receipt.outcome == Outcome::NotRun && was_nothing_tried(&self.receipt.intent.grounds) {
                true => Settlement::Release,
                false => Settlement::Keep { answer, now: Timestamp::now() },
            }
        });
    }

    fn queue(&mut self) -> Queued<'a> {
        self.is_queued = true;
        self.receipt.duration_us = self.started.elapsed().as_micros().try_into().ok();
        if let Some((_, counted)) = self.shared.take() {
            return counted;
        }
        let notes = self.trail.take();
        (self.receipt.hops, self.receipt.stream) = (notes.hops, notes.stream);
        if !notes.plugin_receipts.is_empty() {
            self.keep_evidence(self.evidence().with("plugin_receipts", Json::of(&notes.plugin_receipts)));
        }
        let with = Belongings { terms: self.given_back(), ..self.with.clone() };
        self.gateway.store.finish_call(&self.receipt, self.payload.clone(), with)
    }
}

fn was_nothing_tried(grounds: &Grounds) -> bool {
    grounds.tried.iter().all(|(_, outcome)| *outcome == Outcome::NotRun)
}

fn grounds(gateway: &Gateway, caller: &Caller, call: &Call, aim: &Aim) -> Grounds {
    let (token, asserted) = (caller.token.as_deref(), call.evidence.model.as_ref().map(|model| model.id.as_str()));
    // A later link may be the caller's own work, and so says no more than the caller does.
    let fixed =
        token.and_then(|token| token.first().link.fixed_model()).filter(|it| asserted.is_none_or(|other| other == *it));
    let asserted =
        asserted.or(token.and_then(Token::fixed_model)).map(|id| clip(&gateway.host.masks.text(id), MAX_NAME).into());
    let delegators = token.into_iter().flat_map(Token::ancestors);
    Grounds {
        source: Some(call.source.clone()),
        trace: call.evidence.trace_parent.clone(),
        via: delegators.map(|named| Delegator { agent: named.link.agent.clone(), token: named.id }).collect(),
        holder: token.and_then(Token::holder).filter(|_| caller.flaw.is_none()).map(|key| key.thumbprint()),
        model: fixed
            .map(|id| NamedModel::FixedByToken(clip(id, MAX_NAME).into()))
            .or(asserted.map(NamedModel::Asserted)),
        continues: aim.earlier.as_ref().map(|earlier| earlier.receipt),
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
            self.settle_claim(None);
            drop(self.queue());
        }
        self.gateway.open_calls.fetch_sub(1, Ordering::Relaxed);
        self.gateway.open_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
