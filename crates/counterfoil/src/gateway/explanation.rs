//! Says what would become of a call, without making it. The same state gives the same bytes.

use counterfoil_core::json::{Json, Object};
use counterfoil_core::rules::{Decision, Verdict};
use serde_json::{Value, json};

use super::admission::Aim;
use super::planning::Woken;
use super::rehearsal::Rehearsal;
use super::stop::Stop;
use super::{Access, Call, delivery};
use crate::files::LocalPaths;
use crate::mcp::RpcError;

impl Access {
    /// A refusal is an explanation too. An error is for a call that cannot be judged.
    pub async fn explain(&self, call: Call) -> Result<Object, RpcError> {
        let Rehearsal { access, call, aim, judged } = self.rehearse(call).await;
        let judged = judged.and_then(|judged| judged.check_affordable(&self.gateway.store).map(|()| judged));
        let head = Object::default().with("tool", aim.name.as_str()).with("call", Json::of(&aim.digest()));
        let verdict = |decision: Decision, reason: &str| {
            head.clone().with("decision", Json::of(&decision)).with("reason", reason)
        };
        let judged = match judged {
            Ok(judged) => judged,
            // Rules are the business of those whose calls got as far as them.
            Err(Stop::Refused { reason, advice, rules }) => {
                let matched = if rules.is_some() { access.matching_rules(&aim, None).await } else { Vec::new() };
                return Ok(verdict(Decision::Deny, &reason)
                    .with("advice", advice.as_str())
                    .with("rules", json!(matched)));
            }
            Err(stop) => return Err(delivery::explain(stop).error),
        };

        let (planning, stored) = access.view.plans.derive(access.weigh(&call, &aim, &judged, &Woken::default()), &call);
        let explained = match &stored {
            None => verdict(Decision::Deny, "no target can serve it"),
            Some(_) if judged.asking.is_needed() => verdict(Decision::Ask, &judged.asking.reasons.join("; ")),
            Some(_) => verdict(Decision::Allow, &judged.reason),
        };
        let candidates = planning.inputs.candidates.iter().map(|candidate| {
            let place = stored.as_ref().and_then(|it| it.plan.targets().position(|target| target.name == candidate.name));
            let (standing, why) = match (place, planning.choice.excluded.get(&candidate.name)) {
                (_, Some(exclusion)) => ("excluded", exclusion.to_string()),
                (Some(0), _) if call.evidence.target.is_some() => ("selected", "the caller chose it".into()),
                (Some(0), _) => ("selected", planning.choice.reason.to_string()),
                (Some(place), _) => ("fallback", format!("it is number {}", place + 1)),
                (None, _) => ("unused", "it could serve, and will not be tried".into()),
            };
            json!({"target": candidate.name, "standing": standing, "why": why, "cost": candidate.cost, "manifest": candidate.manifest})
        });
        let requires: Vec<_> = judged.requirements.iter().map(|(requirement, _)| requirement).collect();
        let rules = access.matching_rules(&aim, judged.reading.as_ref().map(|it| it.base())).await;
        Ok(explained
            .with("rules", json!(rules))
            .with("requires", json!(requires))
            .with("candidates", json!(candidates.collect::<Vec<_>>()))
            .with("plan_id", Json::of(&stored.as_ref().map(|stored| stored.id)))
            .with("plan", Json::of(&stored.as_ref().map(|stored| &stored.plan))))
    }

    async fn matching_rules(&self, aim: &Aim, base: Option<&std::path::Path>) -> Vec<Value> {
        let Ok(route) = self.route(aim.method.list(), &aim.name).await else { return Vec::new() };
        let (subject, rules) = (route.subject(aim.method.list(), &aim.name), &route.catalog.setup.rules);
        let matched = rules.matching(&self.caller.agents, &subject, &aim.arguments, &LocalPaths::new(base)).into_iter();
        matched.map(|(rule, verdict)| json!({"rule": rule.label, "decision": rule.decision, "certain": verdict == Verdict::Yes})).collect()
    }
}
