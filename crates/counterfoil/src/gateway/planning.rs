//! The second stage: chooses among an admitted call's targets, and says why.

use std::collections::HashMap;
use std::sync::Arc;

use counterfoil_core::content::ContentId;
use counterfoil_core::json::Json;
use counterfoil_core::max_tokens::MaxTokens;
use counterfoil_core::plan::{Admission, Candidate, Condition, Exclusion, Inputs, Plan, Planning, Stored, Task};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::admission::{Admitted, Aim};
use super::catalog::Leg;
use super::judgement::Judged;
use super::record::Record;
use super::stop::Stop;
use super::{Access, Call, Method};
use crate::mcp::List;
use crate::target::Failure;

/// Past this, the cache starts again.
const MAX_PLANS: usize = 32;

pub struct Planned {
    pub judged: Judged,
    /// Absent for a request that goes on with an earlier call.
    pub plan: Option<Arc<Stored>>,
    /// The names of the legs to try.
    pub order: Vec<String>,
    pub max_tokens: Option<MaxTokens>,
    _made_only_here: (),
}

/// Each tool's latest plan. A plan follows from its inputs alone, and most calls have the same as the one before.
#[derive(Default)]
pub struct Plans(Mutex<HashMap<Option<String>, Derived>>);

type Derived = (Arc<Planning>, Option<Arc<Stored>>);

/// The targets whose servers this call has waited for, each with why it did not start, if it did not.
#[derive(Default)]
pub struct Woken(Vec<(String, Option<Failure>)>);

impl Access {
    /// Returns none if it has had to wait for a server, after which the call must be admitted again.
    /// So nothing is spent, and no rule goes stale, while a server starts.
    pub(super) async fn plan(
        &self,
        call: &Call,
        aim: &Aim,
        Admitted { mut judged, .. }: Admitted,
        woken: &mut Woken,
        record: &mut Record<'_>,
    ) -> Result<Option<Planned>, Stop> {
        record.note_admitted(&judged);
        if let Some(earlier) = &aim.earlier {
            return Ok(Some(Planned {
                judged,
                plan: None,
                order: vec![earlier.target.clone()],
                max_tokens: earlier.max_tokens,
                _made_only_here: (),
            }));
        }
        let (planning, stored) = self.view.plans.derive(self.weigh(call, aim, &judged, woken), call);
        let is_needed = |leg: &Leg| match &stored {
            Some(stored) => stored.plan.target.name == leg.name,
            None => matches!(planning.choice.excluded.get(&leg.name), Some(Exclusion::Failing | Exclusion::Held)),
        };
        let asleep =
            |leg: &&Leg| leg.member.as_ref().is_some_and(|it| !it.instance.is_up()) && woken.outcome(leg).is_none();
        let waking: Vec<_> = judged.route.legs.iter().filter(|leg| is_needed(leg)).filter(asleep).collect();
        if !waking.is_empty() {
            let wake =
                async |leg: &Leg| Some((leg.name.clone(), leg.member.as_ref()?.instance.live_hello().await.err()));
            let attempts: Vec<_> = waking.into_iter().map(wake).collect();
            woken.0.extend(Box::pin(join_all(attempts)).await.into_iter().flatten());
            return Ok(None);
        }
        let stored = stored.ok_or_else(|| none_left(&planning, call, &judged, woken))?;
        let Stored { id, plan, .. } = &*stored;
        call.evidence.plan.iter().try_for_each(|handed| check_handed_back(handed, *id, plan, aim))?;
        judged.terms.lower_price(plan.targets().filter_map(|target| Some(target.cost?.amount)).max().unwrap_or(0));
        let order = plan.targets().map(|target| target.name.clone()).collect();
        Ok(Some(Planned { judged, max_tokens: plan.context_budget, plan: Some(stored), order, _made_only_here: () }))
    }

    pub(super) fn weigh(&self, call: &Call, aim: &Aim, judged: &Judged, woken: &Woken) -> Inputs {
        let (route, run, list) = (&judged.route, &judged.run, call.method.list());
        let candidate = |(leg, offer): (&Leg, &super::demands::Offer)| Candidate {
            name: leg.name.clone(),
            version: judged.edition.version_of(&leg.name, leg.server()),
            manifest: leg.manifest.clone(),
            cost: offer.clone().ok().flatten(),
            condition: offer.clone().map_or_else(Condition::NotPermitted, |_| condition(leg, aim, woken)),
        };
        let own_task = call.evidence.task.clone().map(|task| Task { agent: self.caller.agent().into(), ..task });
        let admission = Admission {
            agent: self.caller.agent().into(),
            token: self.caller.token_id(),
            tool: (call.method != Method::ReadResource).then(|| aim.name.clone()),
            rules: route.catalog.setup.rules.digest(),
            reason: judged.reason.clone(),
            needs_approval: judged.asking.is_needed(),
            ceiling: run.binding.ceiling,
        };
        let names =
            [&aim.name].into_iter().chain(route.legs.iter().map(|leg| &leg.name)).filter(|_| list == List::Tools);
        let of_tool = names.filter_map(|name| route.catalog.setup.max_tokens.of(name)).min();
        let in_arguments = route.built_in().and_then(|_| aim.arguments.get("max_tokens")?.decode());
        Inputs {
            admission,
            tasks: run.run.tasks.iter().chain(&own_task).map(Task::bound).collect(),
            class: judged.exposure.class,
            is_class_waived: judged.is_class_waived,
            candidates: route.legs.iter().zip(&judged.offers).map(candidate).collect(),
            max_retries: route.config(list).and_then(|route| route.retries),
            max_tokens: [of_tool, run.run.ceiling.allowance.max_tokens, call.evidence.max_tokens, in_arguments]
                .into_iter()
                .flatten()
                .min(),
        }
    }
}

impl Woken {
    fn outcome(&self, leg: &Leg) -> Option<&Option<Failure>> {
        self.0.iter().find(|(name, _)| *name == leg.name).map(|(_, failure)| failure)
    }

    fn failure(&self, leg: &Leg) -> Option<Failure> {
        self.outcome(leg).cloned().flatten().or_else(|| leg.member.as_ref()?.instance.failure())
    }
}

impl Plans {
    /// The plan is none if no target can serve the call.
    pub fn derive(&self, inputs: Inputs, call: &Call) -> Derived {
        if let Some(target) = &call.evidence.target {
            let planning = Planning::new(inputs);
            let stored = planning.plan_for(target).map(Arc::new);
            return (planning.into(), stored);
        }
        let mut latest = self.0.lock();
        if let Some(same) = latest.get(&inputs.admission.tool).filter(|(planning, _)| planning.inputs == inputs) {
            return same.clone();
        }
        let (tool, planning) = (inputs.admission.tool.clone(), Planning::new(inputs));
        let stored = planning.plan().map(Arc::new);
        if latest.len() == MAX_PLANS {
            latest.clear();
        }
        latest.entry(tool).insert_entry((planning.into(), stored)).get().clone()
    }
}

fn condition(leg: &Leg, aim: &Aim, woken: &Woken) -> Condition {
    let (list, instance) = (aim.method.list(), leg.member.as_ref().map(|member| &member.instance));
    match (woken.failure(leg), instance.filter(|it| leg.item.is_none() && list.is_pinned() && it.is_known(list))) {
        (Some(Failure::Refused(_)), _) => Condition::Held,
        (None, Some(instance)) if instance.held(list).iter().any(|item| item.name == leg.real_name) => Condition::Held,
        (Some(_), _) | (None, Some(_)) => Condition::Failing,
        (None, None) => Condition::Ready,
    }
}

fn none_left(planning: &Planning, call: &Call, judged: &Judged, woken: &Woken) -> Stop {
    let excluded = || {
        planning.choice.excluded.iter().filter(|(name, _)| call.evidence.target.as_ref().is_none_or(|it| it == *name))
    };
    if let ([leg], Some((_, Exclusion::Failing | Exclusion::Held))) = (&judged.route.legs[..], excluded().next())
        && let Some(failure) = woken.failure(leg)
    {
        return Stop::Failed { server: leg.server().into(), failure };
    }
    let causes: Vec<_> = excluded().map(|(name, exclusion)| format!("{name}: {exclusion}")).collect();
    Stop::refused(format_args!("no target can serve it ({})", causes.join("; ")), "")
}

/// It is the plan's id, or all that `plan` said. Whatever it says must be what is found now.
fn check_handed_back(handed: &Json, id: ContentId, plan: &Plan, aim: &Aim) -> Result<(), Stop> {
    let is_same = match handed.as_object() {
        None => handed.decode() == Some(id),
        Some(whole) if whole.get("call").and_then(Json::decode) != Some(aim.digest()) => {
            return Err(Stop::refused(
                "the plan that came with it is for another tool or other arguments",
                "Plan it again.",
            ));
        }
        Some(whole) => {
            whole.get("plan_id").and_then(Json::decode) == Some(id)
                && whole.get("plan").and_then(Json::decode::<Plan>).as_ref() == Some(plan)
        }
    };
    let refusal = || {
        Stop::refused(
            "the plan that came with it is not the one that it would get now",
            format_args!("That is {id}. Plan it again."),
        )
    };
    is_same.then_some(()).ok_or_else(refusal)
}
