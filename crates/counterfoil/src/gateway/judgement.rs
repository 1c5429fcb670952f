//! What a call's token, its run, the rules and its evidence say of it at one moment. Nothing is spent here.

use std::sync::Arc;

use counterfoil_core::receipt::Grounds;
use counterfoil_core::rules::{Asking, Decision, Kind, Requirement, Subject};
use counterfoil_core::run::Exposure;
use counterfoil_core::terms::{ALL_CALLS, Ending, Terms, Unmet};
use counterfoil_core::token::Excess;
use counterfoil_store::Standing;
use jiff::Timestamp;
use tokio::sync::watch;

use super::admission::Aim;
use super::demands::Offer;
use super::edition::Edition;
use super::routing::{NoRoute, Route};
use super::stop::Stop;
use super::{Access, Call};
use crate::context::{BuiltIn, Reading};
use crate::files::LocalPaths;
use crate::mcp::List;
use crate::runs::Live;

pub struct Judged {
    pub route: Route,
    pub edition: Arc<Edition>,
    pub run: Arc<Live>,
    /// For `context__read`, the file that was judged.
    pub reading: Option<Reading>,
    /// The rule that decided.
    pub reason: String,
    /// Who approved it, for its receipt.
    pub leave: Option<String>,
    pub terms: Terms,
    /// Hears of the events that come after it was judged.
    pub events: watch::Receiver<()>,
    pub asking: Asking,
    /// One for each of the route's legs, unless an earlier call has chosen among them.
    pub offers: Vec<Offer>,
    pub exposure: Exposure,
    /// People are asked to let what the run has read go where it may not.
    pub is_class_waived: bool,
    /// Each with the rule that has it.
    pub requirements: Vec<(Requirement, String)>,
}

impl Access {
    pub(super) async fn judge(&self, call: &Call, aim: &Aim, grounds: &mut Grounds) -> Result<Judged, Stop> {
        let (gateway, caller, list) = (&self.gateway, &self.caller, call.method.list());
        let named =
            aim.earlier.as_ref().and_then(|it| it.run).or(call.evidence.run).or_else(|| gateway.innermost_tie(caller));
        caller.check_against(&*gateway.store.standing()?)?;

        // By name first, so that no server is started for a call that cannot be allowed.
        let bound = named.map(|id| gateway.resume(caller, id)).transpose()?;
        let routed = match self.check_names(call, aim, bound.as_deref()) {
            Ok(()) => self.route(list, &aim.name).await.map_err(|no_route| match no_route {
                NoRoute::Unknown(error) => Stop::Invalid { reason: format!("unknown {}", list.kind()), error },
                NoRoute::Unavailable(error) => Stop::Unavailable(error),
                NoRoute::Held { server, failure } => Stop::Failed { server, failure },
            }),
            Err(stop) => Err(stop),
        };
        // That may have taken long, and pinned a server.
        let setup = routed.as_ref().map_or_else(|_| gateway.setup(), |route| route.catalog.setup.clone());
        let (edition, standing) = (setup.edition(&gateway.host.lock), gateway.store.standing()?);
        let run = gateway.run_for(caller, named, &edition, &standing).await?;
        grounds.run = Some(run.run.id);
        let (route, terms) =
            (routed?, Terms { claim: self.claim(call, aim, &run), ..self.standing_terms(&run, &standing)? });

        let reading =
            (route.built_in() == Some(BuiltIn::Read)).then(|| Reading::new(&setup.context_roots, &aim.arguments));
        let (subject, paths) = (route.subject(list, &aim.name), paths_for(reading.as_ref()));
        if let Some(token) = &caller.token {
            token.check_grants(&subject, Some((&aim.arguments, &paths))).map_err(|it| beyond_token(it, list.kind()))?;
        }
        let ruling = setup.rules.decide(&caller.agents, &subject, &aim.arguments, &paths)?;
        if ruling.decision == Decision::Deny {
            let (advice, rules) = (setup.rules.advice(&caller.agents, &subject), Some(setup.rules.digest()));
            return Err(Stop::Refused { reason: ruling.reason, advice, rules });
        }
        let mut judged = Judged {
            exposure: gateway.exposure(&run.run, &standing)?,
            reason: String::new(),
            leave: None,
            events: gateway.events.subscribe(),
            asking: Asking::default(),
            offers: Vec::new(),
            is_class_waived: false,
            requirements: Vec::new(),
            route,
            edition,
            run,
            reading,
            terms,
        };
        if aim.earlier.is_some() {
            return Ok(Judged { reason: "it goes on with an earlier call".into(), ..judged });
        }
        let demands = judged.add_demands(&ruling, caller, call, aim, &standing, grounds);
        self.check_not_repeat(&judged, demands.is_err())?;
        demands.map(|()| Judged { reason: ruling.reason, ..judged })
    }

    fn check_names(&self, call: &Call, aim: &Aim, run: Option<&Live>) -> Result<(), Stop> {
        let built_in = BuiltIn::named(&aim.name)
            .filter(|tool| call.method.list() == List::Tools && self.gateway.setup().built_in.contains(tool));
        let subject: Subject =
            call.method.list().subject(&aim.name).needing_grant(built_in.is_none_or(BuiltIn::needs_grant));
        if let Some(token) = &self.caller.token {
            if token.holder().is_some() && self.caller.proven_call != Some(aim.digest()) {
                return Err(Stop::refused(
                    "the DPoP proof is not for this call",
                    "Its `call` claim must be this call's digest.",
                ));
            }
            let model = call.evidence.model.as_ref().map(|model| model.id.as_str());
            let for_model = if aim.earlier.is_some() { Ok(()) } else { token.check_model(model) };
            token.check_grants(&subject, None).and(for_model).map_err(|excess| beyond_token(excess, subject.kind))?;
        }
        let Some(run) = run.into_iter().flat_map(Live::lineage).find(|run| !run.ceiling.allowance.names(&subject))
        else {
            return Ok(());
        };
        let (kind, globs) = (subject.kind, run.ceiling.allowance.globs(subject.kind));
        let advice =
            globs.map_or(format!("It allows no {kind}s."), |globs| format!("It allows {kind}s that match {globs}."));
        Err(Stop::refused(format_args!("the ceiling of the run {} does not allow this {kind}", run.id), advice))
    }

    /// What every call rests on, whatever it spends.
    fn standing_terms(&self, run: &Live, standing: &Standing) -> Result<Terms, Stop> {
        let now = Timestamp::now();
        // Budgets lapse with their tokens, so this must be the very time that they are charged at.
        self.caller.token.iter().try_for_each(|token| token.check_time(now)).map_err(|it| Stop::refused(it, ""))?;
        if standing.has_ended(ALL_CALLS) {
            return Err(Unmet::Ended(Ending::Stopped).into());
        }
        let rests_on = self.caller.rests_on().chain(run.lineage().map(|run| (run.handle(), Ending::Closed))).collect();
        let places =
            run.lineage().filter_map(|run| Some((run.line, run.ceiling.allowance.max_parallel?.get()))).collect();
        Ok(Terms { now, rests_on, places, ..Terms::default() })
    }
}

impl Judged {
    pub fn paths(&self) -> LocalPaths<'_> {
        paths_for(self.reading.as_ref())
    }

    pub fn involves_people(&self, Call { evidence, .. }: &Call, aim: &Aim) -> bool {
        aim.earlier.is_none()
            && (self.asking.is_needed() || evidence.proposal.is_some() || !evidence.approvals.is_empty())
    }
}

fn paths_for(reading: Option<&Reading>) -> LocalPaths<'_> {
    LocalPaths::new(reading.map(Reading::base))
}

fn beyond_token(excess: Excess, kind: Kind) -> Stop {
    match excess {
        Excess::Grants(grants) => Stop::refused(
            format_args!("the token does not grant this {kind}"),
            format_args!("The token grants {grants}."),
        ),
        Excess::Model(models) => Stop::refused(
            "the token does not allow this model",
            format_args!("Name one that matches {models} as `counterfoil/model` in `_meta`."),
        ),
        Excess::Ambiguous(ambiguity) => ambiguity.into(),
    }
}
