//! Gets people's leave for a call: from signatures that it carries, from those that are stored, or by asking.

use std::sync::Arc;
use std::time::Duration;

use counterfoil_core::approval::{self, Answer, OWNER, Proposal, Question};
use counterfoil_core::evidence::Evidence;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::jws;
use counterfoil_core::rules::{Asking, Decision};
use counterfoil_store::{Pending, Standing};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::admission::Aim;
use super::elicitation::{self, EarlyAnswer};
use super::judgement::Judged;
use super::record::Record;
use super::stop::Stop;
use super::{Access, Call, Method, Waits};
use crate::approvals::{self, view};
use crate::mcp::meta;
use crate::state::new_id;

const POLL: Duration = Duration::from_millis(50);
/// Clients give up on a call that is silent for long.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// One call's dealings with people, however often it is judged.
pub struct Asker<'a> {
    access: &'a Access,
    early_answer: Option<EarlyAnswer>,
    /// The proposal that the owner has been shown in their client, which is not shown again.
    shown: Option<Uuid>,
    waits_until: Option<Instant>,
    progress: u32,
}

impl<'a> Asker<'a> {
    pub fn new(access: &'a Access, call: &mut Call) -> Self {
        let early_answer = access.caller.speaks_for_owner.then(|| EarlyAnswer::take_from(&mut call.params)).flatten();
        Self {
            access,
            shown: early_answer.as_ref().map(|answer| answer.proposal),
            early_answer,
            waits_until: None,
            progress: 0,
        }
    }

    /// Adds the approval to the call's terms and returns true; or waits, and returns false if it should be judged again.
    pub async fn seek(
        &mut self,
        call: &Call,
        aim: &Aim,
        judged: &mut Judged,
        record: &mut Record<'_>,
    ) -> Result<bool, Stop> {
        let Some(asking) = judged.asking.take() else {
            return Err(Stop::refused("it came with an approval, and needs none", "Send it without."));
        };
        let (store, now) = (&self.access.gateway.store, Timestamp::now());
        let (question, standing) = (self.question(asking, call, aim, judged)?, store.standing()?);
        let mut pending = store.proposal_asking(question.digest(), now)?;
        if let Some((answer, asked)) =
            self.early_answer.take().zip(pending.clone()).filter(|(it, asked)| it.proposal == asked.proposal.id)
        {
            self.access.take_owners_answer(asked, &answer.response).await;
            pending = store.proposal_asking(question.digest(), now)?;
        }
        record.grounds().proposal = pending.as_ref().map(|pending| pending.proposal.id);
        if let Some(approver) = pending.as_ref().and_then(Pending::rejected_by) {
            return Err(Stop::refused(
                format_args!("{}, and {approver} rejected it", question.reason),
                "Do not try it again.",
            ));
        }
        if call.evidence.proposal.is_some() || !call.evidence.approvals.is_empty() {
            pending = Some(carried(&call.evidence, &question, pending, &standing)?);
        }
        if let Some(approved) = pending.as_ref().filter(|pending| pending.is_approved()) {
            judged.terms.tickets.push(approved.proposal.ticket());
            judged.reason = format!("{}; approved by {}", question.reason, record.note_approval(approved).join(", "));
            return Ok(true);
        }
        let (subject, paths) = (judged.route.subject(call.method.list(), &aim.name), judged.target.paths());
        if let Some(grant) =
            standing.grants.iter().find(|it| it.answers(&question, &subject, &aim.arguments, &paths, now))
        {
            judged.terms.rests_on.push(grant.id);
            judged.reason = format!("{}; allowed ahead by {}", question.reason, grant.approver);
            (record.grounds().grant, record.grounds().approved_by) = (Some(grant.id), vec![grant.approver.clone()]);
            return Ok(true);
        }

        let (pending, is_announced) = match pending {
            Some(pending) => (pending, !judged.route.catalog.setup.approvals.command.is_empty()),
            None => self.propose(question, aim, judged, &standing).await?,
        };
        record.note_waiting(&pending);
        self.wait(call, judged, pending, is_announced, standing).await.map(|()| false)
    }

    fn question(&self, asking: Asking, call: &Call, aim: &Aim, judged: &Judged) -> Result<Question, Stop> {
        let (Access { gateway, caller, .. }, setup) = (self.access, &judged.route.catalog.setup);
        let mut known = setup.approvers.clone();
        if asking.quorums.iter().any(|quorum| quorum.approvers.contains(OWNER)) {
            let owner = gateway.host.state.owner_key().map_err(counterfoil_store::Error::from)?;
            known.insert(OWNER.into(), vec![owner.public().key().into()]);
        }
        let holders: Vec<_> = caller.token.iter().flat_map(|it| it.links()).filter_map(|it| it.link.holder()).collect();
        let question = Question {
            eligible: approval::eligible(&known, &asking.quorums, &caller.agents, &holders),
            agents: caller.agents.to_vec(),
            token: caller.token_id(),
            method: call.method.name().into(),
            name: aim.name.clone(),
            pin: judged.route.pin(call.method.list()),
            call: aim.digest(),
            intent: call.evidence.intent.clone(),
            price: judged.price,
            rules: setup.rules.digest(),
            is_routine: call.method == Method::CallTool && !asking.is_for_the_amount,
            reason: asking.reason,
            quorums: asking.quorums,
        };
        if !question.is_met_by(&known.keys().map(String::as_str).collect::<Vec<_>>()) {
            let reason = format_args!(
                "{} needs {}, and nobody may approve their own call",
                question.reason,
                question.who_decides()
            );
            return Err(Stop::refused(reason, ""));
        }
        Ok(question)
    }

    /// Returns the proposal, and whether the command of the config has been told of it.
    async fn propose(
        &self,
        question: Question,
        aim: &Aim,
        judged: &Judged,
        standing: &Standing,
    ) -> Result<(Pending, bool), Stop> {
        let (gateway, setup, time) = (&self.access.gateway, &judged.route.catalog.setup, Timestamp::now());
        let (limits, reason, id) = (gateway.limits(), question.reason.clone(), new_id(time));
        if aim.arguments.text().len() > limits.approval_bytes {
            let cause = format_args!(
                "{reason}, and nobody can review over {} bytes (limits.approval_bytes)",
                limits.approval_bytes
            );
            return Err(Stop::refused(cause, "Send less at a time."));
        }
        let proposal = Proposal { id, time, deadline: setup.approvals.deadline.after(time), question };
        let (signed, arguments) = (jws::sign(&proposal, &standing.key), gateway.host.masks.json(aim.arguments.clone()));
        let new = Pending { proposal, signed, arguments, votes: Vec::new() };
        let pending =
            gateway.blocking(move |store| store.propose(new, limits.pending_approvals)).await?.ok_or_else(|| {
                let cause = format!(
                    "{reason}, and {} of its calls wait for approval already (limits.pending_approvals)",
                    limits.pending_approvals
                );
                Stop::refused(cause, "Try again when a person has answered those.")
            })?;
        let command = &setup.approvals.command;
        let is_announced = match pending.proposal.id == id {
            true => approvals::run_command(command, &setup.folder, &pending, setup.approvals.deadline.duration()),
            false => !command.is_empty(),
        };
        Ok((pending, is_announced))
    }

    /// Returns once anything has happened that could settle it.
    async fn wait(
        &mut self,
        call: &Call,
        judged: &Judged,
        pending: Pending,
        is_announced: bool,
        standing: Arc<Standing>,
    ) -> Result<(), Stop> {
        let (access, setup) = (self.access, &judged.route.catalog.setup);
        let is_owners = pending.proposal.question.is_met_by(&[OWNER]) && setup.approvals.in_client;
        let elicits =
            is_owners && access.can_ask_owner() && self.shown.replace(pending.proposal.id) != Some(pending.proposal.id);
        if elicits && access.dialect.version.is_stateless() {
            return Err(Stop::Waiting {
                question: Some(elicitation::as_result(&pending)),
                advice: String::new(),
                pending: pending.into(),
            });
        }
        let (is_seen_elsewhere, lasts) = match call.waits {
            Waits::Never => (false, setup.approvals.wait),
            Waits::IfAnyoneIsThere => {
                (is_announced || approvals::is_watched(&access.gateway.host.state), setup.approvals.wait)
            }
            Waits::UntilDeadline => (true, setup.approvals.deadline),
        };
        let left = Timestamp::now().duration_until(pending.proposal.deadline).unsigned_abs().saturating_sub(POLL);
        let until = *self.waits_until.get_or_insert(Instant::now() + lasts.duration().min(left));
        let asking = async {
            let response = if elicits {
                call.client.ask(elicitation::METHOD, elicitation::question(&pending)).await.ok()
            } else {
                None
            };
            let is_answered = access.take_owners_answer(pending.clone(), &response.unwrap_or(Json::NULL)).await;
            if !is_answered && is_seen_elsewhere {
                std::future::pending::<()>().await;
            }
            is_answered
        };
        let is_news = tokio::select! {
            biased;
            is_answered = asking => is_answered,
            settled = timeout_at(until, self.watch(call, &pending, judged, standing)) => settled.is_ok(),
        };
        if is_news {
            return Ok(());
        }
        let (agents, subject) =
            (&access.caller.agents, judged.route.subject(call.method.list(), &pending.proposal.question.name));
        let has_other_ways =
            pending.proposal.question.is_routine && setup.rules.best_case(agents, &subject) == Decision::Allow;
        let advice = if has_other_ways {
            format!("Without approval: {}", setup.rules.advice(agents, &subject))
        } else {
            String::new()
        };
        Err(Stop::Waiting { pending: pending.into(), advice, question: None })
    }

    async fn watch(&mut self, call: &Call, pending: &Pending, judged: &Judged, mut standing: Arc<Standing>) {
        let (gateway, mut next_progress) = (&self.access.gateway, Instant::now());
        loop {
            if let Some(token) =
                call.params.object("_meta").remove(meta::PROGRESS).filter(|_| Instant::now() >= next_progress)
            {
                (self.progress, next_progress) = (self.progress + 1, Instant::now() + PROGRESS_INTERVAL);
                // Tiny steps, as the tool's own progress must go on from them.
                let progress = Object::default()
                    .with(meta::PROGRESS, token)
                    .with("progress", Json::of(&(f64::from(self.progress) / 1e6)));
                let message = format!("Waiting for approval: {}", view::command(pending));
                call.client.notify("notifications/progress", progress.with("message", message.as_str())).await;
            }
            sleep(POLL).await;
            let Ok(now) = gateway.store.standing() else { return };
            // Every vote, grant and revocation is an event.
            let before = std::mem::replace(&mut standing, now);
            let is_undecided = || {
                let stored = gateway.store.proposal(pending.proposal.id, Timestamp::now()).ok().flatten();
                stored.is_some_and(|stored| !stored.is_approved() && stored.rejected_by().is_none())
                    && standing.grants.last().map(|grant| grant.id) == before.grants.last().map(|grant| grant.id)
                    && !judged.terms.rests_on.iter().any(|id| standing.has_ended(*id))
            };
            if !Arc::ptr_eq(&before, &standing) && !is_undecided()
                || gateway.setup().rules.digest() != pending.proposal.question.rules
            {
                return;
            }
        }
    }
}

/// The proposal with exactly the approvals that the call carries, every one of which must count.
fn carried(
    evidence: &Evidence,
    question: &Question,
    stored: Option<Pending>,
    standing: &Standing,
) -> Result<Pending, Stop> {
    let refusal = |cause: &dyn std::fmt::Display| Stop::refused(cause, "Call without approvals to get a new proposal.");
    let (proposal, signed) = match (&evidence.proposal, stored) {
        (Some(signed), _) => {
            let proposal = jws::verify::<Proposal>(signed, standing.key.public().key());
            (proposal.map_err(|error| refusal(&format_args!("its proposal is not valid: {error}")))?, signed.clone())
        }
        (None, Some(stored)) => (stored.proposal, stored.signed),
        (None, None) => return Err(refusal(&"it came with an approval, and no proposal for it is open")),
    };
    if proposal.question != *question {
        return Err(refusal(&"its proposal is for another call, caller, tool or set of rules"));
    }
    let votes = evidence.approvals.iter().map(|signature| proposal.vote(&signed, signature, Timestamp::now()));
    let votes: Vec<_> = votes
        .collect::<Result<_, _>>()
        .map_err(|error| refusal(&format_args!("an approval does not count: {error}")))?;
    if let Some(vote) = votes.iter().find(|vote| vote.answer == Answer::Reject) {
        return Err(Stop::refused(format_args!("{}, and {} rejected it", question.reason, vote.approver), ""));
    }
    let pending = Some(Pending { proposal, signed, arguments: Json::NULL, votes }).filter(Pending::is_approved);
    pending.ok_or_else(|| Stop::refused(format_args!("its approvals fall short of {}", question.who_decides()), ""))
}
