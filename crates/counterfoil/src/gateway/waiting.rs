//! Keeps a call open while people decide, if any can be reached.

use std::sync::Arc;
use std::time::Duration;

use counterfoil_core::approval::OWNER;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::rules::Decision;
use counterfoil_store::{Pending, Standing};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::judgement::Judged;
use super::stop::Stop;
use super::{Access, Call, Waits, elicitation};
use crate::approvals::{self, view};
use crate::mcp::meta;

const POLL: Duration = Duration::from_millis(50);
/// Clients give up on a call that is silent for long.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// One call's wait, however many proposals it goes through.
#[derive(Default)]
pub struct Wait {
    /// The proposal that the owner has been shown in their client, which is not shown again.
    pub shown: Option<Uuid>,
    until: Option<Instant>,
    progress: u32,
}

pub struct Open<'a> {
    pub access: &'a Access,
    pub call: &'a Call,
    pub judged: &'a Judged,
    pub pending: Pending,
    /// The command of the config has been told of it.
    pub is_announced: bool,
    /// As it was before the proposal was read.
    pub standing: Arc<Standing>,
}

impl Wait {
    /// Returns once anything has happened that could settle it.
    pub async fn on(&mut self, open: Open<'_>) -> Result<(), Stop> {
        let Open { access, call, judged, pending, .. } = &open;
        let (settings, proposal) = (&judged.route.catalog.setup.approvals, &pending.proposal);
        let is_owners = proposal.question.is_met_by(&[OWNER]) && settings.in_client;
        let elicits = is_owners && access.can_ask_owner() && self.shown.replace(proposal.id) != Some(proposal.id);
        if elicits && access.dialect.version.is_stateless() {
            let question = Some(elicitation::as_result(pending));
            return Err(Stop::Waiting { question, advice: String::new(), pending: open.pending.into() });
        }
        let (is_seen_elsewhere, lasts) = match call.waits {
            Waits::Never => (false, settings.wait),
            Waits::IfAnyoneIsThere => {
                (open.is_announced || approvals::is_watched(&access.gateway.host.state), settings.wait)
            }
            Waits::UntilDeadline => (true, settings.deadline),
        };
        let deadline = judged.run.run.expires.map_or(proposal.deadline, |end| end.min(proposal.deadline));
        let left = Timestamp::now().duration_until(deadline).unsigned_abs().saturating_sub(POLL);
        let until = *self.until.get_or_insert(Instant::now() + lasts.duration().min(left));
        let asking = async {
            let is_answered = elicits && {
                let response = call.client.ask(elicitation::METHOD, elicitation::question(pending)).await;
                access.take_owners_answer(pending.clone(), &response.unwrap_or(Json::NULL)).await
            };
            if !is_answered && is_seen_elsewhere {
                std::future::pending::<()>().await;
            }
            is_answered
        };
        let is_news = tokio::select! {
            biased;
            is_answered = asking => is_answered,
            settled = timeout_at(until, self.watch(&open)) => settled.is_ok(),
        };
        if is_news && !call.client.has_left() {
            return Ok(());
        }
        Err(Stop::Waiting { advice: open.other_ways(), pending: open.pending.into(), question: None })
    }

    async fn watch(&mut self, open: &Open<'_>) {
        let (Open { access: Access { gateway, .. }, call, pending, .. }, mut next_progress) = (open, Instant::now());
        let mut seen = open.standing.clone();
        while !call.client.has_left() && gateway.setup().rules.digest() == pending.proposal.question.rules {
            if let Some(token) =
                call.params.object("_meta").remove(meta::PROGRESS).filter(|_| Instant::now() >= next_progress)
            {
                (self.progress, next_progress) = (self.progress + 1, Instant::now() + PROGRESS_INTERVAL);
                // Tiny steps, as the tool's own progress must go on from them.
                let (step, message) = (
                    Json::of(&(f64::from(self.progress) / 1e6)),
                    format!("Waiting for approval: {}", view::command(pending)),
                );
                let progress = Object::default()
                    .with(meta::PROGRESS, token)
                    .with("progress", step)
                    .with("message", message.as_str());
                call.client.notify("notifications/progress", progress).await;
            }
            sleep(POLL).await;
            // Every vote, grant and revocation is an event.
            let Ok(now) = gateway.store.standing() else { return };
            if !Arc::ptr_eq(&std::mem::replace(&mut seen, now), &seen) && !open.is_undecided(&seen) {
                return;
            }
        }
    }
}

impl Open<'_> {
    fn is_undecided(&self, now: &Standing) -> bool {
        let stored = self.access.gateway.store.proposal(self.pending.proposal.id, Timestamp::now()).ok().flatten();
        let newest_grant = |standing: &Standing| standing.grants.last().map(|grant| grant.id);
        stored.is_some_and(|stored| !stored.is_approved() && stored.rejected_by().is_none())
            && newest_grant(now) == newest_grant(&self.standing)
            && !self.judged.terms.rests_on.iter().any(|(id, _)| now.has_ended(*id))
    }

    /// What the model could do without asking anyone.
    fn other_ways(&self) -> String {
        let (rules, question) = (&self.judged.route.catalog.setup.rules, &self.pending.proposal.question);
        let subject = self.judged.route.subject(self.call.method.list(), &question.name);
        match question.askers.is_some() && rules.best_case(&question.agents, &subject) == Decision::Allow {
            true => format!("Without approval: {}", rules.advice(&question.agents, &subject)),
            false => String::new(),
        }
    }
}
