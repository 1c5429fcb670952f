//! Gets people's leave for a call: from signatures that it carries, from those that are stored, or by asking.

use counterfoil_core::approval::{self, Answer, OWNER, Proposal, Question};
use counterfoil_core::budget::Money;
use counterfoil_core::digest::Digest;
use counterfoil_core::evidence::{Evidence, StatedIntent};
use counterfoil_core::json::Json;
use counterfoil_core::jws;
use counterfoil_core::terms::Ending;
use counterfoil_store::{Pending, Standing};
use jiff::Timestamp;

use super::admission::Aim;
use super::elicitation::EarlyAnswer;
use super::judgement::Judged;
use super::record::Record;
use super::stop::Stop;
use super::waiting::{Open, Wait};
use super::{Access, Call, Method};
use crate::approvals;
use crate::state::new_id;

/// One call's dealings with people, however often it is judged.
pub struct Asker<'a> {
    access: &'a Access,
    early_answer: Option<EarlyAnswer>,
    wait: Wait,
}

impl<'a> Asker<'a> {
    pub fn new(access: &'a Access, call: &mut Call) -> Self {
        let early_answer = access.caller.speaks_for_owner.then(|| EarlyAnswer::take_from(&mut call.params)).flatten();
        let mut wait = Wait::default();
        wait.shown = early_answer.as_ref().map(|answer| answer.proposal);
        Self { access, early_answer, wait }
    }

    /// Adds the approval to the call's terms and returns true; or waits, and returns false if it should be judged again.
    pub async fn seek(
        &mut self,
        call: &Call,
        aim: &Aim,
        judged: &mut Judged,
        record: &mut Record<'_>,
    ) -> Result<bool, Stop> {
        if !judged.asking.is_needed() {
            return Err(Stop::refused("it came with an approval, and needs none", "Send it without."));
        }
        let (store, now) = (&self.access.gateway.store, Timestamp::now());
        judged.check_affordable(store)?;
        let (question, standing) = (self.question(call, aim, judged, record.grounds().price)?, store.standing()?);
        let pending = self.answers_so_far(&question, &call.evidence, &standing, record).await?;
        if let Some(approved) = pending.as_ref().filter(|pending| pending.is_approved()) {
            judged.terms.tickets.push(approved.proposal.ticket());
            judged.leave =
                Some(format!("{}; approved by {}", question.reason, record.note_approval(approved).join(", ")));
            return Ok(true);
        }
        let subject = judged.route.subject(call.method.list(), &aim.name);
        if let Some(grant) =
            standing.grants.iter().find(|it| it.answers(&question, &subject, &aim.arguments, &judged.paths(), now))
        {
            judged.terms.rests_on.push((grant.id, Ending::Revoked));
            judged.leave = Some(format!("{}; allowed ahead by {}", question.reason, grant.approver));
            (record.grounds().grant, record.grounds().approved_by) = (Some(grant.id), vec![grant.approver.clone()]);
            return Ok(true);
        }

        let (pending, is_announced) = match pending {
            Some(pending) => (pending, !judged.route.catalog.setup.approvals.command.is_empty()),
            None => self.propose(question, aim, judged, &standing).await?,
        };
        record.note_waiting(&pending);
        self.wait.on(Open { access: self.access, call, judged, pending, is_announced, standing }).await.map(|()| false)
    }

    /// The proposal that asks this, with the votes that the call carries, or else those that are stored.
    async fn answers_so_far(
        &mut self,
        question: &Question,
        evidence: &Evidence,
        standing: &Standing,
        record: &mut Record<'_>,
    ) -> Result<Option<Pending>, Stop> {
        let gateway = &self.access.gateway;
        let find = || gateway.store.proposal_asking(question.digest(), Timestamp::now());
        if let Some((answer, asked)) =
            self.early_answer.take().zip(find()?).filter(|(it, asked)| it.proposal == asked.proposal.id)
        {
            self.access.take_owners_answer(asked, &answer.response).await;
        }
        let mut pending = find()?;
        record.grounds().proposal = pending.as_ref().map(|pending| pending.proposal.id);
        let is_carried = evidence.proposal.is_some() || !evidence.approvals.is_empty();
        if is_carried && pending.as_ref().and_then(Pending::rejected_by).is_none() {
            let carried = pending.insert(carried(evidence, question, pending.clone(), standing)?);
            if let Some(veto) = carried.votes.iter().find(|vote| vote.answer == Answer::Reject) {
                // It holds for the next attempt too, which may leave it out.
                let _ = gateway.answer(carried.proposal.id, veto.signature.clone()).await;
            }
        }
        match pending.as_ref().and_then(Pending::rejected_by) {
            Some(approver) => Err(Stop::refused(
                format_args!("{}, and {approver} rejected it", question.reason),
                "Do not try it again.",
            )),
            None if is_carried && !pending.as_ref().is_some_and(Pending::is_approved) => {
                Err(Stop::refused(format_args!("its approvals fall short of {}", question.who_decides()), ""))
            }
            None => Ok(pending),
        }
    }

    fn question(&self, call: &Call, aim: &Aim, judged: &Judged, price: Option<Money>) -> Result<Question, Stop> {
        let (Access { gateway, caller, .. }, setup, asking) =
            (self.access, &judged.route.catalog.setup, &judged.asking);
        let mut known = setup.approvers.clone();
        if asking.quorums.iter().any(|quorum| quorum.approvers.contains(OWNER)) {
            let owner = gateway.host.state.owner_key().map_err(counterfoil_store::Error::from)?;
            known.insert(OWNER.into(), vec![owner.public().key().into()]);
        }
        let holders: Vec<_> = caller.token.iter().flat_map(|it| it.links()).filter_map(|it| it.link.holder()).collect();
        let (eligible, barred) = approval::eligible(&known, &asking.quorums, &caller.agents, &holders);
        let versions: Vec<_> =
            judged.route.legs.iter().map(|leg| judged.edition.version_of(&leg.name, leg.server())).collect();
        let masked = |intent: &StatedIntent| StatedIntent {
            purpose: gateway.host.masks.text(&intent.purpose).into(),
            ..*intent
        };
        let question = Question {
            agents: caller.agents.to_vec(),
            token: caller.token_id(),
            method: call.method.name().into(),
            name: aim.name.clone(),
            pin: Digest::of_value("pin", &(versions, &call.evidence.target)),
            call: aim.digest(),
            intent: call.evidence.intent.as_ref().map(masked),
            rules: setup.rules.digest(),
            askers: asking.askers.iter().copied().collect::<Option<_>>().filter(|_| call.method == Method::CallTool),
            reason: asking.reasons.join("; "),
            quorums: asking.quorums.clone(),
            price,
            eligible,
            barred,
        };
        if !question.is_met_by(&known.keys().map(String::as_str).collect::<Vec<_>>()) {
            let (reason, deciders) = (&question.reason, question.who_decides());
            return Err(Stop::refused(
                format_args!("{reason} needs {deciders}, and nobody may approve their own call"),
                "",
            ));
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
    Ok(Pending { proposal, signed, arguments: Json::NULL, votes })
}
