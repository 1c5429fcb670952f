//! The last stage: sends a recorded call, to one target after another as far as that is safe.

use std::future::pending;
use std::sync::Arc;

use counterfoil_core::json::Object;
use counterfoil_core::receipt::Outcome;
use counterfoil_core::run::Exposure;
use jiff::Timestamp;

use super::admission::Aim;
use super::catalog::{Leg, Member};
use super::continuations::Earlier;
use super::planning::Planned;
use super::record::{Record, Recorded};
use super::stop::Stop;
use super::{Access, Call, Method, delivery};
use crate::a2a;
use crate::context::Output;
use crate::mcp::meta;

use crate::target::{Failure, Flow, Origin, Trail};

impl Access {
    pub(super) async fn dispatch(
        &self,
        call: &Call,
        aim: &Aim,
        recorded: &Recorded,
        record: &mut Record<'_>,
    ) -> Result<Output, Stop> {
        let planned @ Planned { judged, .. } = recorded.planned();
        let run = &judged.run.run;
        let overdue = async {
            let left = run.expires.map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default());
            match run.ceiling.allowance.call_time.map(|time| time.duration()).into_iter().chain(left).min() {
                Some(limit) => tokio::time::sleep(limit).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            outcome = self.try_in_turn(call, aim, planned, record) => outcome,
            ending = self.gateway.end_of(&judged.terms.rests_on, judged.events.clone()) => Err(Stop::Interrupted(ending)),
            () = overdue => Err(Stop::Overdue),
        }
    }

    async fn try_in_turn(
        &self,
        call: &Call,
        aim: &Aim,
        planned @ Planned { judged, order, .. }: &Planned,
        record: &mut Record<'_>,
    ) -> Result<Output, Stop> {
        let mut legs = order.iter().filter_map(|name| judged.route.leg(name));
        let mut leg = legs.next().ok_or_else(|| Stop::invalid("the call that it goes on with has lost its target"))?;
        loop {
            if leg.manifest.source > judged.exposure.class {
                let exposure = Exposure { class: leg.manifest.source, source: leg.server().into() };
                Box::pin(self.gateway.expose(&judged.run, self.caller.agent(), exposure)).await?;
            }
            let Some(member) = &leg.member else { return Box::pin(self.run_built_in(aim, planned, record)).await };
            let failure = match self.send(call, aim, planned, (leg, member), record.trail()).await {
                Ok(result) => return Ok(result.into()),
                Err(failure) => failure,
            };
            let outcome = delivery::outcome_of(&failure);
            // An error is the tool's answer. Silence is not, and after it only what changes nothing may be sent again.
            let is_harmless = matches!(failure, Failure::Declined(_)) || leg.is_read_only && outcome != Outcome::Error;
            let may_go_on = (outcome == Outcome::NotRun || is_harmless) && !record.trail().has_streamed();
            let Some(next) = legs.next().filter(|_| may_go_on) else {
                return Err(Stop::Failed { server: leg.server().into(), failure });
            };
            Box::pin(record.redirect(outcome, judged, next)).await?;
            leg = next;
        }
    }

    async fn send(
        &self,
        call: &Call,
        aim: &Aim,
        Planned { judged, max_tokens, .. }: &Planned,
        (leg, member): (&Leg, &Member),
        trail: &Arc<Trail>,
    ) -> Result<Object, Failure> {
        let (instance, params, mirrors) = match &aim.task {
            Some(task) => {
                let instance =
                    task.instance.upgrade().ok_or(crate::mcp::RpcError::invalid_params("the task has expired"))?;
                (instance, call.params.clone().with("taskId", task.real_id.as_str()), &[][..])
            }
            None => {
                let params = call.params.clone().with(call.method.list().name_key(), leg.real_name.as_str());
                (member.instance.clone(), params, leg.mirrors())
            }
        };
        let origin = Origin { trail: Some(trail.clone()), ..self.origin(call.client.clone(), call.log_level) };
        // Under a budget, only the result that has been cut to it may reach the caller.
        trail.aim(&leg.name, Flow { is_relayed: max_tokens.is_none(), keeps_chunks: call.keeps_chunks });
        let mut result = instance.request(call.method.name(), params, mirrors, &origin).await?;
        let about = result.object("_meta");
        trail.link(&about);
        // Any other tool could have the next message call it again, with arguments of its own choosing.
        if about.get(meta::INPUT).is_some()
            && !instance.hello().is_some_and(|it| it.is_gateway || it.version == a2a::PROTOCOL)
        {
            result.edit("_meta", |about| about.remove(meta::INPUT));
        }
        let earlier = || Earlier {
            receipt: trail.receipt,
            target: leg.name.clone(),
            run: Some(&judged.run.run).filter(|run| !run.is_implicit).map(|run| run.id),
            max_tokens: *max_tokens,
            rounds: aim.earlier.as_ref().map_or(0, |it| it.rounds + 1),
        };
        if call.method == Method::ReadResource {
            delivery::restore_uris(&mut result, &aim.name, &leg.real_name);
        } else {
            self.gateway.tasks.note(&self.caller.identity, &instance, aim, &earlier, &mut result);
        }
        self.gateway.continuations.note(&self.caller, aim, &result, earlier);
        if judged.route.catalog.members.len() > 1 {
            self.view.links.note(&judged.route.catalog, leg, &mut result);
        }
        Ok(result)
    }
}
